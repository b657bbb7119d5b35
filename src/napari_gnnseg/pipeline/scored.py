"""A scored graph of one image or volume, which is a multicut problem."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from graph_ops import Graph, cut_costs, lifted_multicut, multicut

# Where there is a background, a segment must have this many cells along each axis, and this share of the usual
# object's width.
_LEAST_WIDTH, _LEAST_SHARE = 4.0, 0.25
_LEAST_CERTAINTY = 0.8


@dataclass(frozen=True)
class Edges:
    graph: Graph
    probability: Tensor
    weights: Tensor | float = 1.0

    def costs(self, prior: float) -> Tensor:
        return self.weights * cut_costs(self.probability, prior=prior)


@dataclass(frozen=True)
class Scored:
    base: Edges
    lifted: Edges | None
    paint: Callable[[np.ndarray], np.ndarray]
    """From an int32 label per node, and a last one for the background, to one per pixel."""
    sizes: np.ndarray | None = None
    """Given where there is a background: how much of each node is not part of it, in square or cubic cells."""
    ndim: int = 2
    certainty: np.ndarray | None = None
    """Each node's mean probability of not being background."""

    def solve(self, prior: float) -> np.ndarray:
        """The labels of the pixels, from 1 without gaps, and 0 for the background."""
        if not self.base.graph.num_nodes():
            return self.paint(np.zeros(1, np.int32))
        if self.lifted is None:
            found = multicut(self.base.graph, self.base.costs(prior))
        else:
            found = lifted_multicut(
                self.base.graph, self.base.costs(prior), self.lifted.graph, self.lifted.costs(prior)
            )
        segments = found.numpy()
        if self.sizes is None:
            return self.paint(np.append(segments + 1, 0).astype(np.int32))
        widths = np.bincount(segments, self.sizes) ** (1 / self.ndim)
        kept = widths >= _LEAST_WIDTH
        if self.certainty is not None:
            kept &= np.bincount(segments, self.sizes * self.certainty) > _LEAST_CERTAINTY * widths**self.ndim
        if kept.any():
            kept &= widths >= _LEAST_SHARE * np.median(widths[kept])
        return self.paint(np.append((np.cumsum(kept) * kept)[segments], 0).astype(np.int32))
