"""A small plot."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from qtpy.QtCore import QPointF, Qt, Signal
from qtpy.QtGui import QColor, QPainter, QPen, QPolygonF
from qtpy.QtWidgets import QWidget

_CURVE = QColor("#4fa8ff")


class Plot(QWidget):
    """One curve against its index. It is hidden until it has values."""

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
        x, y = np.linspace(1, self.width() - 1, len(self.values)), floor - self.values / top * (floor - line - 2)
        painter.setPen(QPen(_CURVE, 1.5))
        painter.drawPolyline(QPolygonF(list(map(QPointF, x, y))))
        painter.end()

    def mousePressEvent(self, event: Any) -> None:
        self.picked.emit(round(event.pos().x() / self.width() * (len(self.values) - 1)))
