"""A drawing of lineage trees, with time from left to right. It knows nothing of layers."""

from collections.abc import Callable
from typing import Any

import numpy as np
from qtpy.QtCore import QLineF, QPointF, QRectF, Qt, Signal
from qtpy.QtGui import QColor, QPainter, QPen
from qtpy.QtWidgets import QAbstractScrollArea

from napari_gnnseg.tracking.tree_layout import TreeLayout

_ROW, _RULER, _MARGIN = 22, 22, 10
"""The height of a row and of the frame numbers above the rows, and the space at the sides, in pixels."""
_TICK_SPACE = 44
_CURSOR = QColor("#4fa8ff")


class TreeView(QAbstractScrollArea):
    """Paints only the rows that are in view. A click emits ``picked`` with a track's index, or -1, and a frame."""

    picked = Signal(int, int)

    def __init__(self) -> None:
        super().__init__()
        self.tree = TreeLayout.of(np.zeros((0, 4)), {})
        self.length, self.frame, self.selected = 1, 0, 0
        self.colours: Callable[[np.ndarray], np.ndarray] = lambda ids: np.ones((len(ids), 4))
        """Gives RGBA from 0 to 1 for some ids."""
        self._canvas: Any = self.viewport()
        self._bar: Any = self.verticalScrollBar()
        self.setMinimumHeight(_RULER + 5 * _ROW)
        self.setToolTip("Click a track to select its object and go to it. Drag along the top to move through time.")

    def show_tree(self, tree: TreeLayout, length: int) -> None:
        """Draw this ``tree`` of a movie with ``length`` frames."""
        self.tree, self.length = tree, length
        self._fit_bar()
        self.redraw()

    def select(self, label: int) -> None:
        """Highlight the track with this id, and scroll to it if it is out of view."""
        self.selected = label
        if (track := self.tree.index_of(label)) is not None:
            y, height = self.y_of(self.tree.rows[track]), self._canvas.height()
            if not _RULER < y < height:
                self._bar.setValue(self._bar.value() + int(y - (height + _RULER) / 2))
        self.redraw()

    def redraw(self) -> None:
        self._canvas.update()

    def x_of(self, frames: Any) -> Any:
        """Return where the middle of each frame is drawn."""
        return _MARGIN + (frames + 0.5) * self._frame_width()

    def y_of(self, rows: Any) -> Any:
        """Return where the line of each row is drawn. Its id stands above it."""
        return _RULER + (rows + 0.75) * _ROW - self._bar.value()

    def resizeEvent(self, _: Any) -> None:
        self._fit_bar()

    def mousePressEvent(self, event: Any) -> None:
        x, y = event.pos().x(), event.pos().y()
        starts, ends = self._spans()
        beside = np.maximum(np.maximum(starts - x, x - ends), 0)
        distances = np.hypot(beside, self.y_of(self.tree.rows) - _ROW / 8 - y)
        is_on_track = y > _RULER and distances.min(initial=_ROW) <= _ROW / 2
        self.picked.emit(int(distances.argmin()) if is_on_track else -1, self._frame_at(x))

    def mouseMoveEvent(self, event: Any) -> None:
        if event.buttons() & Qt.MouseButton.LeftButton and (frame := self._frame_at(event.pos().x())) != self.frame:
            self.picked.emit(-1, frame)

    def paintEvent(self, _: Any) -> None:
        if not len(self.tree.ids):
            return
        painter, font = QPainter(self._canvas), self.font()
        font.setPixelSize(11)
        painter.setFont(font)
        ink = self.palette().color(self.foregroundRole())
        self._paint_ruler(painter, ink)
        painter.setClipRect(0, _RULER, self._canvas.width(), self._canvas.height())
        self._paint_divisions(painter, ink)
        self._paint_tracks(painter, ink)
        painter.end()

    def _paint_ruler(self, painter: QPainter, ink: QColor) -> None:
        """Paint round frame numbers along the top, and a line at the present frame."""
        steps = (digit * 10**power for power in range(12) for digit in (1, 2, 5))
        step = next(one for one in steps if one * self._frame_width() >= _TICK_SPACE)
        painter.setPen(ink)
        for frame in range(0, self.length, step):
            x = self.x_of(frame)
            painter.drawText(QRectF(x - 30, 0, 60, _RULER - 5), Qt.AlignmentFlag.AlignCenter, str(frame))
            painter.drawLine(QLineF(x, _RULER - 5, x, _RULER - 1))
        painter.setPen(QPen(_CURSOR, 2))
        painter.drawLine(QLineF(self.x_of(self.frame), _RULER - 6, self.x_of(self.frame), self._canvas.height()))

    def _paint_divisions(self, painter: QPainter, ink: QColor) -> None:
        """Join the end of each mother to the start of her daughters."""
        (starts, ends), y = self._spans(), self.y_of(self.tree.rows)
        daughters = np.flatnonzero(self.tree.mothers >= 0)
        mothers = self.tree.mothers[daughters]
        top, bottom = np.minimum(y[daughters], y[mothers]), np.maximum(y[daughters], y[mothers])
        in_view = (bottom > 0) & (top < self._canvas.height())
        painter.setPen(QPen(ink, 1))
        for daughter, mother in zip(daughters[in_view], mothers[in_view], strict=True):
            painter.drawLine(QLineF(ends[mother], y[mother], ends[mother], y[daughter]))
            painter.drawLine(QLineF(ends[mother], y[daughter], starts[daughter], y[daughter]))

    def _paint_tracks(self, painter: QPainter, ink: QColor) -> None:
        """Paint each track in its label's colour. Its id is left out if it would cover a daughter's."""
        (starts, ends), y = self._spans(), self.y_of(self.tree.rows)
        in_view = np.flatnonzero((y > 0) & (y < self._canvas.height() + _ROW))
        has_daughters = np.isin(in_view, self.tree.mothers)
        for track, rgba, is_mother in zip(in_view, self.colours(self.tree.ids[in_view]), has_daughters, strict=True):
            line, name = QLineF(starts[track], y[track], ends[track], y[track]), str(self.tree.ids[track])
            if is_selected := self.tree.ids[track] == self.selected:
                painter.setPen(QPen(ink, 9))
                painter.drawLine(line)
            # A layer that shows only its selected label makes the others transparent.
            colour = QColor.fromRgbF(*rgba[:3]) if rgba[3] else QColor("grey")
            painter.setPen(QPen(colour, 4, cap=Qt.PenCapStyle.FlatCap))
            painter.drawLine(line)
            width = painter.fontMetrics().horizontalAdvance(name) + 3
            if is_selected or not is_mother or width < line.length():
                painter.setPen(ink)
                painter.drawText(QPointF(min(starts[track] + 3, self._canvas.width() - width), y[track] - 6), name)

    def _spans(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the left and right end of each track's line, which is at least a few pixels long."""
        starts = self.x_of(self.tree.first - 0.5)
        return starts, np.maximum(self.x_of(self.tree.last + 0.5), starts + 2)

    def _frame_width(self) -> float:
        return max(self._canvas.width() - 2 * _MARGIN, 1) / self.length

    def _frame_at(self, x: float) -> int:
        return int(np.clip((x - _MARGIN) // self._frame_width(), 0, self.length - 1))

    def _fit_bar(self) -> None:
        height = self._canvas.height() - _RULER
        self._bar.setRange(0, max(int(self.tree.rows.max(initial=0) + 1) * _ROW - height, 0))
        self._bar.setPageStep(height)
        self._bar.setSingleStep(_ROW)
