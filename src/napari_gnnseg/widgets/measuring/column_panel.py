"""The controls that colour and filter objects by the columns of their table."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from magicgui import widgets
from qtpy.QtWidgets import QSizePolicy

from napari_gnnseg.widgets.controls import aligned, button, group, narrow, text

_DIGITS, _LARGEST = 4, 1e15


class ColumnPanel:
    """A column, and the range to keep of it. The ranges of several columns apply together."""

    def __init__(self, on_changed: Callable[[], None]) -> None:
        self._on_changed = on_changed
        self._table: Any = None
        self._whole = 0.0, 0.0
        self._ranges: dict[str, tuple[float, float]] = {}
        self.column = narrow(widgets.ComboBox(label="Column", tooltip="The measurement to colour or filter by."))
        self.least = widgets.FloatSpinBox(label="From", tooltip="Keep the objects with at least this value.")
        self.most = widgets.FloatSpinBox(label="To", tooltip="Keep the objects with at most this value.")
        self.colour = widgets.CheckBox(text="Colour by this column", tooltip="Show the values on the image.")
        self.reset = button("Keep all", "Clear the ranges of all columns.", self._reset)
        self.summary = text()
        actions = group(self.colour, self.reset, row=True)
        self.widget = group(aligned(self.column, self.least, self.most), actions, self.summary)
        for field in (self.least, self.most):
            field.native.setKeyboardTracking(False)
            field.native.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
            field.changed.connect(self._on_range)
        self.column.changed.connect(self._on_column)
        self.colour.changed.connect(lambda: on_changed())

    @property
    def is_filtering(self) -> bool:
        return bool(self._ranges)

    def fill(self, table: Any, *, keep_ranges: bool) -> None:
        """Offer the columns of a new ``table``."""
        self._table, chosen = table, self.column.value
        self._ranges = {name: span for name, span in self._ranges.items() if keep_ranges and name in table}
        with self.column.changed.blocked():
            self.column.choices = list(table)
            self.column.value = next(name for name in (chosen, "area", "volume") if name in table)
        self._on_column()

    def kept_rows(self) -> Any:
        """Return the rows that lie in all ranges, and say how many those are."""
        kept = np.ones(len(self._table), bool)
        for name, span in self._ranges.items():
            kept &= self._table[name].astype(float).between(*span).to_numpy()
        self.summary.value = f"Kept {kept.sum():,} of {len(kept):,}, by {', '.join(self._ranges)}."
        self.summary.visible = self.reset.enabled = self.is_filtering
        return self._table[kept]

    def _on_column(self) -> None:
        """Show the column's range, rounded outwards so that it keeps all objects."""
        column = self._table[self.column.value]
        values = column.to_numpy(float)
        low, high = (pick(values[np.isfinite(values)].tolist(), default=0) for pick in (min, max))
        decimals = max(_DIGITS - math.ceil(math.log10(high - low or 1)), 0) if column.dtype.kind == "f" else 0
        whole = math.floor(low * 10**decimals) / 10**decimals, math.ceil(high * 10**decimals) / 10**decimals
        for field, value in zip((self.least, self.most), self._ranges.get(self.column.value, whole), strict=True):
            with field.changed.blocked():
                field.native.setDecimals(decimals)
                field.native.setRange(-_LARGEST, _LARGEST)
                field.native.setValue(value if math.isfinite(value) else whole[value > 0])
        self._whole = whole
        self._on_changed()

    def _on_range(self) -> None:
        """Note the column's range. A field that shows the end of the whole range sets no limit."""
        low = self.least.value if self.least.value != self._whole[0] else -math.inf
        high = self.most.value if self.most.value != self._whole[1] else math.inf
        self._ranges[self.column.value] = low, high
        if (low, high) == (-math.inf, math.inf):
            del self._ranges[self.column.value]
        self._on_changed()

    def _reset(self) -> None:
        self._ranges = {}
        self._on_column()
