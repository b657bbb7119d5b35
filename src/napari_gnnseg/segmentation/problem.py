"""A scored graph of one image or volume, which is a multicut problem."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from graph_ops import Graph, cut_costs, lifted_multicut, multicut
from graph_ops.passing import edges_of
from napari_gnnseg.segmentation.corrections.constraints import NO_EDGES, Costs, Solution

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

    def arrays(self, prior: float) -> Costs:
        pairs = torch.stack(edges_of(self.graph)).long()
        return Costs(*(x.cpu().numpy() for x in (pairs, self.costs(prior), self.probability)))


@dataclass(frozen=True)
class MulticutProblem:
    base: Edges
    lifted: Edges | None
    paint: Callable[[np.ndarray], np.ndarray]
    """From an int32 label per node, and a last one for the background, to one per pixel."""
    sizes: np.ndarray | None = None
    """Given where there is a background: how much of each node is not part of it, in square or cubic cells."""
    ndim: int = 2
    certainty: np.ndarray | None = None
    """Each node's mean probability of not being background."""
    boundary_map: np.ndarray | None = None
    """The `boundary_map_of` the cells, by which a superpixel is divided if a split lies within it."""

    def solve(self, prior: float, tick: Callable[[], None] | None = None) -> np.ndarray:
        """The labels of the pixels, from 1 without gaps, and 0 for the background."""
        return self.paint(np.append(self.segments(prior, tick), 0).astype(np.int32))

    def nodes(self) -> np.ndarray:
        """Each pixel's node, or -1."""
        return (
            self.paint(np.append(np.arange(self.base.graph.num_nodes()) + 1, 0).astype(np.int32)).astype(np.int32) - 1
        )

    def solved(self, prior: float, frame: int, tick: Callable[[], None] | None) -> Solution:
        lifted = NO_EDGES if self.lifted is None else self.lifted.arrays(prior)
        return Solution(
            self.base.arrays(prior), lifted, self.segments(prior, tick), {frame: self.nodes()}, self.boundary_map
        )

    def segments(self, prior: float, tick: Callable[[], None] | None) -> np.ndarray:
        """The labels of the nodes."""
        if not self.base.graph.num_nodes():
            return np.zeros(0, int)
        if self.lifted is None:
            found = multicut(self.base.graph, self.base.costs(prior), tick=tick)
        else:
            found = lifted_multicut(
                self.base.graph, self.base.costs(prior), self.lifted.graph, self.lifted.costs(prior), tick=tick
            )
        segments = found.numpy()
        if self.sizes is None:
            return segments + 1
        kept = are_objects(segments, self.sizes, self.certainty, self.ndim)
        return (np.cumsum(kept) * kept)[segments]


def are_objects(segments: np.ndarray, sizes: np.ndarray, certainty: np.ndarray | None, ndim: int) -> np.ndarray:
    """For each segment, whether it is large and sure enough not to join the background. The arrays are per node."""
    widths = np.bincount(segments, sizes) ** (1 / ndim)
    kept = widths >= _LEAST_WIDTH
    if certainty is not None:
        kept &= np.bincount(segments, sizes * certainty) > _LEAST_CERTAINTY * widths**ndim
    if kept.any():
        kept &= widths >= _LEAST_SHARE * np.median(widths[kept])
    return kept


def are_seen(known: np.ndarray, sizes: np.ndarray, *, background: bool) -> np.ndarray:
    """What is nearly all in the image's holes was made up there, and goes to the background if there is one."""
    return known > sizes * (0.2 if background else 0)


def boundary_map_of(cut: np.ndarray) -> np.ndarray:
    """The probabilities ``cut`` (ndim, *cells) in one byte a cell, with fine steps among the faint ones."""
    return (255 * np.sqrt(cut.max(0))).astype(np.uint8)
