"""The multicut problem of one image or volume: its scored edges, and its solution."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from graph_ops import EdgeList, Graph, cut_costs, edges_of, lifted_multicut, multicut
from napari_gnnseg.models.heads.objects import ObjectRule, are_large_and_certain
from napari_gnnseg.segmentation.painters import Painter


@dataclass(frozen=True)
class Edges:
    """The edges of a graph, each with its probability of being cut and its weight."""

    graph: Graph
    probability: Tensor
    weights: Tensor | float = 1.0
    prior: float = 0.5
    """The cut prior at which the `costs` are taken."""

    @property
    def pairs(self) -> np.ndarray:
        """The two nodes of each edge, as (2, E)."""
        return torch.stack(edges_of(self.graph)).long().cpu().numpy()

    @property
    def costs(self) -> np.ndarray:
        """The cost of cutting each edge. A positive cost attracts."""
        return (self.weights * cut_costs(self.probability, prior=self.prior)).cpu().numpy()

    def at(self, prior: float) -> "Edges":
        """Return the same edges with their costs at another cut prior."""
        return replace(self, prior=prior)

    def take(self, rows: np.ndarray, pairs: np.ndarray | None = None) -> "Edges":
        """Return the edges that an index or a mask selects. With ``pairs``, they get those nodes as their ends."""
        pairs = self.pairs[:, rows] if pairs is None else pairs
        graph = EdgeList.from_pairs(pairs, max(self.graph.num_nodes(), int(pairs.max(initial=-1)) + 1))
        index = torch.from_numpy(rows)
        weights = self.weights[index] if isinstance(self.weights, Tensor) else self.weights
        return Edges(graph, self.probability[index], weights, self.prior)


NO_EDGES = Edges(EdgeList.from_pairs(np.zeros((2, 0), int), 0), torch.zeros(0))


def solve_multicut(base: Edges, lifted: Edges | None, prior: float, tick: Callable[[], None] | None) -> np.ndarray:
    """Return the segment of each node, numbered from 0."""
    if not base.graph.num_nodes():
        return np.zeros(0, int)
    costs = torch.from_numpy(base.at(prior).costs)
    if lifted is None:
        return multicut(base.graph, costs, tick=tick).numpy()
    return lifted_multicut(base.graph, costs, lifted.graph, torch.from_numpy(lifted.at(prior).costs), tick=tick).numpy()


@dataclass(frozen=True)
class MulticutProblem:
    """The scored graph of one image or volume, and the way from its nodes back to the pixels."""

    base: Edges
    lifted: Edges | None
    paint: Painter
    sizes: np.ndarray | None = None
    """Each node's foreground in square or cubic grid pixels. It is None if every segment is an object."""
    ndim: int = 2
    values: np.ndarray | None = None
    """The head's value for each node, which `are_objects` reads."""
    boundary_map: np.ndarray | None = None
    """The result of `boundary_map_of`, along which a superpixel is divided if a split lies within it."""
    are_objects: ObjectRule = are_large_and_certain
    depth_map: np.ndarray | None = None
    """The model's distance from an object's outline, in one byte for each grid pixel. It is kept for corrections."""
    picture: np.ndarray | None = None
    """The result of `picture_of`, at any size that covers the frame. It is kept for corrections."""
    _solutions: dict[float, np.ndarray] = field(default_factory=dict, init=False, repr=False, compare=False)

    def solve(self, prior: float, tick: Callable[[], None] | None = None) -> np.ndarray:
        """Return the labels of the pixels, from 1 without gaps, and 0 for the background."""
        return self._paint(self.segments(prior, tick))

    def nodes(self) -> np.ndarray:
        """Return each pixel's node, or -1."""
        return self._paint(np.arange(self.base.graph.num_nodes()) + 1).astype(np.int32) - 1

    def partition(self, prior: float, tick: Callable[[], None] | None) -> np.ndarray:
        """Return the multicut's segment of each node, numbered from 0. The last solution is remembered."""
        if (found := self._solutions.get(prior)) is None:
            found = solve_multicut(self.base, self.lifted, prior, tick)
            self._solutions.clear()
            self._solutions[prior] = found
        return found

    def segments(self, prior: float, tick: Callable[[], None] | None) -> np.ndarray:
        """Return the labels of the nodes, from 1 without gaps, and 0 for the background."""
        segments = self.partition(prior, tick)
        if self.sizes is None or not len(segments):
            return segments + 1
        return number_kept(self.are_objects(segments, self.sizes, self.values, self.ndim))[segments]

    def chances(self, segments: np.ndarray) -> np.ndarray:
        """Return for each of the nodes' ``segments`` the probability that it is an object. There is a background."""
        assert self.sizes is not None
        if self.are_objects is are_large_and_certain or not len(segments):
            return np.where(are_large_and_certain(segments, self.sizes, self.values, self.ndim), 0.9, 0.1)
        return expit(np.bincount(segments, self.sizes * self.values) / np.bincount(segments, self.sizes))

    def _paint(self, labels: np.ndarray) -> np.ndarray:
        return self.paint(np.append(labels, 0).astype(np.int32))


def number_kept(kept: np.ndarray) -> np.ndarray:
    """Return labels from 1 without gaps for the segments that are kept, and 0 for the others."""
    return np.cumsum(kept) * kept


def are_seen(known: np.ndarray, sizes: np.ndarray, *, background: bool) -> np.ndarray:
    """Return for each segment whether enough of it is ``known``, which means outside the image's missing pixels.

    A segment that lies almost wholly in missing pixels was made up there, and joins the background if there is one.
    """
    return known > sizes * (0.2 if background else 0)


def picture_of(rgb8: np.ndarray) -> np.ndarray:
    """Return a normalised image with its three channels, or with one if they are all the same."""
    is_grey = np.array_equal(rgb8[..., 0], rgb8[..., 1]) and np.array_equal(rgb8[..., 0], rgb8[..., 2])
    return np.array(rgb8[..., :1] if is_grey else rgb8)


def boundary_map_of(cut: np.ndarray) -> np.ndarray:
    """Compress cut probabilities (ndim, *grid) to one byte for each node, with fine steps among the faint ones."""
    return (255 * np.sqrt(cut.max(0))).astype(np.uint8)
