"""Small controls that the widgets share."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from magicgui import widgets
from qtpy.QtCore import QEvent, QObject, QPointF, Qt, Signal
from qtpy.QtGui import QColor, QPainter, QPen, QPolygonF
from qtpy.QtWidgets import (
    QDockWidget,
    QLabel,
    QListView,
    QScrollArea,
    QSizePolicy,
    QStyle,
    QStyledItemDelegate,
    QStyleOptionViewItem,
    QVBoxLayout,
    QWidget,
)

PLUGIN = "napari-gnnseg"
_ROW_WIDTH, _MOST_ROWS, _SPACING = 220, 4, 4
_LEAST_SCROLLING_SIZE = 350, 280


class _WhenShown(QObject):
    """Calls ``action`` with a widget whenever it is shown. Before that, it lacks napari's fonts and margins."""

    def __init__(self, widget: QWidget, action: Callable[[Any], None]) -> None:
        super().__init__(widget)
        self._action = action
        widget.installEventFilter(self)

    def eventFilter(self, watched: Any, event: Any) -> bool:
        if event.type() == QEvent.Type.Show:
            self._action(watched)
        return False


def text() -> widgets.Label:
    """Return a label for messages, which wraps its lines."""
    label = widgets.Label()
    label.native.setWordWrap(True)
    # Messages quote file and layer names, which must not be read as markup.
    label.native.setTextFormat(Qt.TextFormat.PlainText)
    # A long message must not widen the dock, which would move the image.
    policy = QSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
    policy.setHeightForWidth(True)
    label.native.setSizePolicy(policy)
    return label


def button(caption: str, tooltip: str, action: Callable[[], object]) -> widgets.PushButton:
    """Return a button that calls ``action`` with no arguments."""
    made = widgets.PushButton(text=caption, tooltip=tooltip)
    made.clicked.connect(lambda: action())
    return made


def narrow(field: widgets.ComboBox) -> widgets.ComboBox:
    """Keep a long name among the field's choices from widening the dock, and return the field."""
    field.native.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
    return field


def make_scrollable(panel: QWidget) -> None:
    """Put a panel's content into an area that scrolls, so that unfolding its options never makes the window taller."""
    content, area = QWidget(), QScrollArea()
    content.setLayout(panel.layout())
    area.setWidget(content)
    area.setWidgetResizable(True)
    area.setFrameShape(QScrollArea.Shape.NoFrame)
    area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    # With the focus, it would take the arrow keys, which step through napari's frames.
    area.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    column = QVBoxLayout(panel)
    column.setContentsMargins(0, 0, 0, 0)
    column.addWidget(area)
    panel.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)
    panel.setMinimumSize(*_LEAST_SCROLLING_SIZE)


def group(*parts: widgets.Widget, row: bool = False, labels: bool = False) -> widgets.Container:
    """Return a column or a ``row`` of widgets, without margins."""
    made: widgets.Container = widgets.Container(layout="horizontal" if row else "vertical", labels=labels)
    made.extend(parts)
    made.margins = (0, 0, 0, 0)
    made.native.layout().setSpacing(_SPACING)
    return made


def aligned(*fields: widgets.Widget) -> widgets.Container:
    """Return a column of labelled fields that all begin at the same place."""
    made = group(*fields, labels=True)
    _WhenShown(made.native, _widen_labels)
    return made


def _widen_labels(form: QWidget) -> None:
    labels = form.findChildren(QLabel)
    width = max((label.sizeHint().width() for label in labels), default=0)
    for label in labels:
        label.setMinimumWidth(width)


def folded(title: str, *fields: widgets.Widget) -> widgets.Container:
    """Return a button that shows and hides ``fields`` below it."""
    form = aligned(*fields)

    def toggle() -> None:
        form.visible = form.native.isHidden()
        switch.text = f"{'▾' if not form.native.isHidden() else '▸'} {title}"

    switch = button(f"▸ {title}", "Show or hide these options.", toggle)
    switch.native.setStyleSheet("text-align: left; background: none;")
    made = group(switch, form)
    form.visible = False
    return made


class _Ticks(QStyledItemDelegate):
    """Draws a list's selection as ticks."""

    def initStyleOption(self, option: Any, index: Any) -> None:
        super().initStyleOption(option, index)
        is_selected = option.state & QStyle.StateFlag.State_Selected
        option.features |= QStyleOptionViewItem.ViewItemFeature.HasCheckIndicator
        option.checkState = Qt.CheckState.Checked if is_selected else Qt.CheckState.Unchecked
        option.state &= ~(QStyle.StateFlag.State_Selected | QStyle.StateFlag.State_HasFocus)


def tick_list(label: str, tooltip: str, choices: Callable[[Any], list[tuple[str, Any]]]) -> widgets.Select:
    """Return a list in which a click ticks or unticks an entry. Call `fit_list` when its entries have changed."""
    made = widgets.Select(label=label, tooltip=tooltip, choices=choices)
    made.native.setSelectionMode(QListView.SelectionMode.MultiSelection)
    made.native.setItemDelegate(_Ticks(made.native))
    made.native.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    made.native.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
    _WhenShown(made.native, fit_list)
    return made


def fit_list(view: Any) -> None:
    """Put a list's entries side by side if they fit, and else in a few rows that scroll."""
    width = sum(view.sizeHintForIndex(view.model().index(row, 0)).width() for row in range(view.count()))
    fits = width <= _ROW_WIDTH
    view.setFlow(QListView.Flow.LeftToRight if fits else QListView.Flow.TopToBottom)
    rows = 1 if fits else min(view.count(), _MOST_ROWS)
    margins = view.contentsMargins()
    view.setFixedHeight(rows * max(view.sizeHintForRow(0), 0) + margins.top() + margins.bottom())


def refresh_choices(field: Any) -> None:
    """Update a field's choices and keep its value. magicgui alone would lose a layer that was renamed."""
    chosen = field.value
    with field.changed.blocked():
        field.reset_choices()
        if isinstance(field, widgets.Select):
            field.value = [one for one in chosen if one in field.choices]
        elif field.choices:
            field.value = chosen if chosen in field.choices else field.choices[0]


def layer_choices(viewer: Any, kind: Any) -> list[tuple[str, Any]]:
    """Return the names and layers of one ``kind``, from the bottom up, without the widgets' own helper layers."""
    layers = (layer for layer in viewer.layers if isinstance(layer, kind))
    return [(layer.name, layer) for layer in layers if "gnnseg_tool" not in layer.metadata]


def open_panel(viewer: Any, name: str) -> Any:
    """Bring this plugin's widget of that ``name`` to the front, and return it. It is opened if it is not open yet."""
    # napari names a dock "Teach (napari-gnnseg)", or "Teach (GNN Segmentation)" if it was opened from a menu.
    docked = (viewer.window.dock_widgets.get(f"{name} ({plugin})") for plugin in (PLUGIN, "GNN Segmentation"))
    panel = next((one for one in docked if one is not None), None)
    if panel is None:
        panel = viewer.window.add_plugin_dock_widget(PLUGIN, name)[1]
    panel.native.parent().show()
    panel.native.parent().raise_()
    return panel


def dock_below_image(panel: QWidget) -> None:
    """Move a docked ``panel`` under the canvas, as a tab beside others there. The side panels keep their height."""
    dock: Any = panel.parent()
    window, bottom = dock.parent(), Qt.DockWidgetArea.BottomDockWidgetArea
    window.setCorner(Qt.Corner.BottomLeftCorner, Qt.DockWidgetArea.LeftDockWidgetArea)
    window.setCorner(Qt.Corner.BottomRightCorner, Qt.DockWidgetArea.RightDockWidgetArea)
    below = [one for one in window.findChildren(QDockWidget) if window.dockWidgetArea(one) == bottom]
    if others := [one for one in below if one is not dock and one.isVisible()]:
        window.tabifyDockWidget(others[0], dock)
    else:
        window.addDockWidget(bottom, dock)
    dock.show()
    dock.raise_()
    window.resizeDocks([dock], [window.height() // 3], Qt.Orientation.Vertical)


class Plot(QWidget):
    """A plot of values against their index, hidden until it has two. A click emits ``picked`` with an index."""

    picked = Signal(int)

    def __init__(self, title: str, tooltip: str) -> None:
        super().__init__()
        self.title, self.values = title, np.zeros(0)
        self.setFixedHeight(110)
        self.setToolTip(tooltip)
        self.hide()

    def draw(self, values: Sequence[float] | np.ndarray) -> None:
        self.values = np.asarray(values, float)
        self.setVisible(len(self.values) > 1)
        self.update()

    def paintEvent(self, _: Any) -> None:
        if len(self.values) < 2:
            return
        line, top = self.fontMetrics().height(), max(self.values.max(), 1e-9)
        painter = QPainter(self)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.drawText(0, line - 3, f"{self.title} (up to {top:.3g})")
        painter.drawText(0, self.height() - 3, "0")
        painter.drawText(
            self.rect(), Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignBottom, str(len(self.values) - 1)
        )
        floor = self.height() - line - 2
        painter.drawLine(0, floor, self.width(), floor)
        x = np.linspace(1, self.width() - 1, len(self.values))
        y = floor - self.values / top * (floor - line - 2)
        painter.setPen(QPen(QColor("#4fa8ff"), 1.5))
        painter.drawPolyline(QPolygonF(list(map(QPointF, x, y))))
        painter.end()

    def mousePressEvent(self, event: Any) -> None:
        self.picked.emit(round(event.pos().x() / self.width() * (len(self.values) - 1)))
