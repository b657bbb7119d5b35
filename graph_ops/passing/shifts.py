"""Grids on shifted tensor slices."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from graph_ops.passing.base import Passing

Window = tuple[slice, ...]


class Grid(Passing):
    """A grid graph that stores no edges, and so runs on whichever device its tensors are on.

    Nodes are in C order. Edges are ordered by offset, then by their first node.

    Parameters
    ----------
    shape : sequence of int
    offsets : sequence of sequences of int, optional
        Each node is joined to the nodes at these offsets. The default is one step along each axis.
    """

    def __init__(self, shape: Sequence[int], offsets: Sequence[Sequence[int]] | None = None) -> None:
        self.shape = tuple(int(size) for size in shape)
        if not self.shape or min(self.shape) < 1:
            raise ValueError(f"shape is {self.shape}. Pass one positive size per axis.")
        ndim = len(self.shape)
        steps = torch.eye(ndim, dtype=torch.long).tolist() if offsets is None else offsets
        self.offsets = tuple(tuple(int(step) for step in offset) for offset in steps)
        if not self.offsets or any(len(offset) != ndim or not any(offset) for offset in self.offsets):
            raise ValueError(f"offsets are {self.offsets}. Pass non-zero offsets of {ndim} steps each.")
        self._extents = [
            tuple(max(size - abs(step), 0) for size, step in zip(self.shape, offset, strict=True))
            for offset in self.offsets
        ]
        self._windows = [
            (_window([-step for step in offset], extent), _window(offset, extent))
            for offset, extent in zip(self.offsets, self._extents, strict=True)
        ]

    def num_nodes(self) -> int:
        return math.prod(self.shape)

    def num_edges(self) -> int:
        return sum(map(math.prod, self._extents))

    def edges(self) -> tuple[Tensor, Tensor]:
        return self.ends(torch.arange(self.num_nodes()))

    def by_offset(self, values: Tensor) -> list[Tensor]:
        """Arrange the values of the edges as images.

        Parameters
        ----------
        values : (E, ...) tensor
            The values of each edge.

        Returns
        -------
        list of tensors
            One image for each offset, which is smaller than the grid by that offset.
        """
        parts = values.split([math.prod(extent) for extent in self._extents])
        return [part.unflatten(0, extent) for part, extent in zip(parts, self._extents, strict=True)]

    def _directions(self, forward: Tensor, backward: Tensor) -> Iterator[tuple[Window, Window, Tensor]]:
        """Yield the senders, the receivers and the edge values of each offset, in each direction."""
        for (u, v), part in zip(self._windows, self.by_offset(forward), strict=True):
            yield u, v, part
        for (u, v), part in zip(self._windows, self.by_offset(backward), strict=True):
            yield v, u, part

    def ends(self, x: Tensor) -> tuple[Tensor, Tensor]:
        image, last = x.unflatten(0, self.shape), len(self.shape) - 1
        first, second = (torch.cat([image[pair[end]].flatten(0, last) for pair in self._windows]) for end in (0, 1))
        return first, second

    def softmax(self, scores: Tensor, *, loop: float) -> tuple[Tensor, Tensor]:
        directions = list(self._directions(scores, scores))
        top = scores.new_full(self.shape, loop)
        for _, receiver, part in directions:
            top[receiver].clamp_(min=part.detach())
        own = (loop - top).exp()
        arriving = [(receiver, (part - top[receiver]).exp()) for _, receiver, part in directions]
        total = own.clone()
        for receiver, part in arriving:
            total[receiver].add_(part)
        weights = torch.cat([(part / total[receiver]).flatten() for receiver, part in arriving])
        return weights.view(2, len(scores)), (own / total).flatten()

    def weighted_sum(self, x: Tensor, weights: Tensor) -> Tensor:
        image = x.unflatten(0, self.shape)
        total = torch.zeros_like(image)
        for sender, receiver, part in self._directions(*weights.to(x.dtype)):
            total[receiver].addcmul_(image[sender], part[..., None])
        return total.reshape(x.shape)

    def edge_sum(self, values: Tensor) -> Tensor:
        total = values.new_zeros(*self.shape, values.shape[1])
        for _, receiver, part in self._directions(values, values):
            total[receiver].add_(part)
        return total.flatten(0, -2)

    def incoming_sum(self, values: Tensor) -> Tensor:
        return self._sum_at(1, values)

    def outgoing_sum(self, values: Tensor) -> Tensor:
        return self._sum_at(0, values)

    def _sum_at(self, end: int, values: Tensor) -> Tensor:
        total = values.new_zeros(*self.shape, values.shape[1])
        for pair, part in zip(self._windows, self.by_offset(values), strict=True):
            total[pair[end]].add_(part)
        return total.flatten(0, -2)

    def min_plus(self, distance: Tensor, lengths: Tensor) -> Tensor:
        image = distance.unflatten(0, self.shape)
        best = image.clone()
        for sender, receiver, part in self._directions(lengths, lengths):
            offer = image[sender] + part[..., None]
            best[receiver] = torch.where(offer < best[receiver], offer, best[receiver])
        return best.reshape(distance.shape)


def _window(offset: Sequence[int], extent: Sequence[int]) -> Window:
    return tuple(slice(max(step, 0), max(step, 0) + size) for step, size in zip(offset, extent, strict=True))
