"""An image's scored graph, which can be cut at any level of detail."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit, logit

from napari_gnnseg.inputs import Layout
from napari_gnnseg.options import check_detail
from napari_gnnseg.pipeline.methods import Plane

# The change in the cut prior's logit from detail 0 to detail 1.
_DETAIL_SPAN = 8.0


def prior_at(detail: float, default: float) -> float:
    """The cut prior for ``detail``, which is ``default`` at 0.5."""
    return float(expit(logit(default) + _DETAIL_SPAN * (detail - 0.5)))


class SegmentationGraph:
    """The result of `build_graph`: all that the networks found, ready to be cut."""

    def __init__(self, layout: Layout, planes: Sequence[tuple[Plane, np.ndarray | None]], prior: float) -> None:
        self._layout, self._planes, self._prior = layout, planes, prior

    def cut(self, *, detail: float = 0.5) -> np.ndarray:
        """Solve the multicut.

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
        used = 0
        for (plane, missing), out in zip(self._planes, self._layout.planes_of(labels), strict=True):
            painted = plane.paint(plane.solve(prior) + np.int32(used + 1))
            if missing is None:
                out[...] = painted
            else:
                # Segments that lie wholly in the holes would leave gaps in the ids.
                kept = painted[~missing] - used
                out[~missing] = (used + np.cumsum(np.bincount(kept) > 0)).astype(np.uint32)[kept]
            used = max(used, int(out.max()))
        return labels

    def __repr__(self) -> str:
        return f"SegmentationGraph(shape={self._layout.shape}, axes={self._layout.axes!r})"
