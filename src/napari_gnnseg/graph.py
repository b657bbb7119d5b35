"""An image's scored graph, which can be cut at any level of detail."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import expit, logit

from napari_gnnseg.inputs import Layout
from napari_gnnseg.options import MAX_RESULT, check_detail
from napari_gnnseg.pipeline.scored import Scored
from napari_gnnseg.tracking.linking import link

# The change in the cut prior's logit from detail 0 to detail 1.
_DETAIL_SPAN = 8.0


def prior_at(detail: float, default: float) -> float:
    """The cut prior for ``detail``, which is ``default`` at 0.5."""
    return float(expit(logit(default) + _DETAIL_SPAN * (detail - 0.5)))


def check_result(layout: Layout) -> None:
    if (count := math.prod(layout.shape)) > MAX_RESULT:
        raise ValueError(
            f"image has {count:,} pixels, and the limit for labels in memory is {MAX_RESULT:,}. "
            "Take them one frame at a time from build_graph(...).frames(), or use the gnnseg command."
        )


class SegmentationGraph:
    """The result of `build_graph`: all that the networks found, ready to be cut."""

    streams = False
    """Whether `frames` holds only one frame's labels at a time."""

    def __init__(
        self,
        layout: Layout,
        spacing: Sequence[float],
        frames: Sequence[tuple[Scored, np.ndarray | None]],
        prior: float,
        model: str,
    ) -> None:
        self._layout, self._spacing, self._frames, self._prior = layout, spacing, frames, prior
        self.shape = layout.shape
        """That of the labels."""
        self.model = model
        """Says which model scored it."""

    def cut(self, *, detail: float = 0.5) -> np.ndarray:
        """Solve the multicut of each image or volume, and link the objects through time.

        Parameters
        ----------
        detail : float
            From 0 (few objects) to 1 (many).

        Returns
        -------
        uint32 array
            The labels that `segment` gives at this ``detail``.
        """
        prior = prior_at(check_detail(detail), self._prior)
        labels = np.zeros(self._layout.shape, np.uint32)
        outs = self._layout.frames_of(labels)
        for (scored, missing), out in zip(self._frames, outs, strict=True):
            out[...] = scored.solve(prior)
            if missing is not None:
                sizes = np.bincount(out.ravel())
                out[missing] = 0
                # What is nearly all in the holes was made up there, and goes to the background if there is one.
                kept = np.bincount(out.ravel(), minlength=len(sizes)) > sizes * (0 if scored.sizes is None else 0.2)
                kept[0] = False
                out[...] = (np.cumsum(kept) * kept)[out]
        used, length = 0, self._layout.length
        for first in range(0, len(outs), length):
            clip = outs[first : first + length]
            tables = link(clip, self._spacing) if length > 1 else [np.arange(clip[0].max() + 1)]
            if used or length > 1:
                for out, table in zip(clip, tables, strict=True):
                    out[...] = np.where(table > 0, table + used, 0).astype(np.uint32)[out]
            used += max(int(table.max()) for table in tables)
        return labels

    def frames(self, *, detail: float = 0.5) -> Iterator[np.ndarray]:
        """Each image or volume of `cut` in turn."""
        return iter(self._layout.frames_of(self.cut(detail=detail)))

    def __repr__(self) -> str:
        return f"SegmentationGraph(shape={self._layout.shape}, axes={self._layout.axes!r}, model={self.model!r})"
