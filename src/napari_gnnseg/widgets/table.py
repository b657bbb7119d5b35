"""A table of measurements that is linked to a Labels layer."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import napari
import numpy as np
from qtpy.QtCore import QAbstractTableModel, Qt
from qtpy.QtWidgets import QAbstractItemView, QFileDialog, QGridLayout, QMessageBox, QPushButton, QTableView, QWidget

from napari_gnnseg.core.columns import unit_of
from napari_gnnseg.io.layers import layer_file
from napari_gnnseg.io.outputs.tables import write_table
from napari_gnnseg.widgets.controls import dock_below_image, text
from napari_gnnseg.widgets.geometry import go_to


class _Rows(QAbstractTableModel):
    """A DataFrame as a Qt model. Qt asks only for the values in view, so many rows cost nothing."""

    def __init__(self, table: Any, unit: str) -> None:
        super().__init__()
        self.table = table
        self._units = {name: unit_of(name, unit, is_flat="volume" not in table) for name in table}

    def rowCount(self, parent: Any = None) -> int:
        return len(self.table)

    def columnCount(self, parent: Any = None) -> int:
        return len(self.table.columns)

    def data(self, index: Any, role: int = Qt.ItemDataRole.DisplayRole) -> str | None:
        if role != Qt.ItemDataRole.DisplayRole:
            return None
        value = self.table.iat[index.row(), index.column()]
        return f"{value:.5g}" if isinstance(value, float) else str(value)

    def headerData(self, section: int, orientation: Any, role: int = Qt.ItemDataRole.DisplayRole) -> str | None:
        if role != Qt.ItemDataRole.DisplayRole or orientation != Qt.Orientation.Horizontal:
            return None
        name = self.table.columns[section]
        return f"{name} ({self._units[name]})" if self._units[name] else name

    def sort(self, column: int, order: Any = Qt.SortOrder.AscendingOrder) -> None:
        self.beginResetModel()
        rising = order == Qt.SortOrder.AscendingOrder
        self.table = self.table.sort_values(self.table.columns[column], ascending=rising, kind="stable")
        self.endResetModel()


class Table(QWidget):
    """A table in which clicking a row goes to its object, and picking an object selects its row.

    It docks itself under the image. ``letters`` name each axis of the layer, and ``spacing`` is the size of a pixel
    along the spatial ones, as the objects are measured.
    """

    def __init__(self, viewer: "napari.viewer.Viewer", layer: Any, letters: str, spacing: Sequence[float]) -> None:
        super().__init__()
        self._viewer, self._layer = viewer, layer
        sizes = dict(zip([letter for letter in letters if letter in "ZYX"], spacing, strict=True))
        self._steps = [(letter.lower(), sizes.get(letter, 1)) for letter in letters]
        # A scale without a unit is in that of the layer's scale, whatever that is.
        self._unit = layer_file(layer, letters).unit or ("px" if spacing[-1] == 1 else "scaled px")
        self.view, self.title, save, grid = QTableView(), text(), QPushButton("Save as CSV…"), QGridLayout(self)
        save.setToolTip("Write the table to a file that a spreadsheet opens.")
        self.view.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        rows: Any = self.view.verticalHeader()
        rows.hide()
        rows.setDefaultSectionSize(22)
        grid.setContentsMargins(4, 2, 4, 2)
        grid.addWidget(self.title.native, 0, 0)
        grid.addWidget(save, 0, 1)
        grid.addWidget(self.view, 1, 0, 1, 2)
        grid.setColumnStretch(0, 1)
        self.view.clicked.connect(self._go_to)
        save.clicked.connect(self._save)
        layer.events.selected_label.connect(self._select)
        name, taken = f"{layer.name} table", viewer.window.dock_widgets
        viewer.window.add_dock_widget(self, name=f"{name} 2" if name in taken else name, area="bottom")
        dock_below_image(self)

    def is_docked(self) -> bool:
        """Return whether the table is still there. The user may have closed it."""
        return any(one is self for one in self._viewer.window.dock_widgets.values())

    def close_dock(self) -> None:
        if self.is_docked():
            self._viewer.window.remove_dock_widget(self)

    def fill(self, table: Any) -> None:
        """Show ``table`` in the order that the user chose last."""
        header: Any = self.view.horizontalHeader()
        order = (header.sortIndicatorSection(), header.sortIndicatorOrder()) if self.view.isSortingEnabled() else None
        self.rows = _Rows(table, self._unit)
        self.view.setModel(self.rows)
        self.view.setSortingEnabled(True)
        self.view.sortByColumn(*order if order and 0 <= order[0] < table.shape[1] else (0, Qt.SortOrder.AscendingOrder))
        for column in range(len(table.columns)):
            header.resizeSection(column, max(header.sectionSizeHint(column), 80))
        self.title.value = f"{self._layer.name}: {table['label'].nunique():,} {'tracks' if 't' in table else 'objects'}"

    def _go_to(self, index: Any) -> None:
        row = self.rows.table.iloc[index.row()]
        go_to(self._viewer, self._layer, [row.get(name, 0) / step for name, step in self._steps])
        self._layer.selected_label = int(self.rows.table["label"].iat[index.row()])

    def _select(self, _: object) -> None:
        """Select the row of the layer's selected label. In a movie, take the row nearest to the shown frame."""
        table = self.rows.table
        rows = np.flatnonzero(table["label"] == self._layer.selected_label)
        if len(rows) and "t" in table:
            time_axis = [name for name, _ in self._steps].index("t")
            frame = self._layer.world_to_data(self._viewer.dims.point)[time_axis]
            self.view.selectRow(int(rows[np.abs(table["t"].to_numpy()[rows] - frame).argmin()]))
        elif len(rows):
            self.view.selectRow(int(rows[0]))

    def _save(self) -> None:
        if name := QFileDialog.getSaveFileName(self, "Save the table", "objects.csv", "CSV (*.csv)")[0]:
            try:
                write_table(Path(name), self.rows.table)
            except OSError as error:
                QMessageBox.warning(self, "Not saved", str(error))
