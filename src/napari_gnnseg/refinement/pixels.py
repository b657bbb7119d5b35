"""Operations on the pixels of a window (T, Z, Y, X) that torch lacks: boxes, dilation and connected pieces."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

# Pieces are found in about so many pixels at a time, to save memory.
_BATCH = 1 << 22


class Pieces(NamedTuple):
    """The connected pieces of every frame. Row 0 of each table stands for the background."""

    numbers: Tensor
    """(T, Z, Y, X): each pixel's piece."""
    starts: Tensor
    """The flat index at which each run of equal pixels begins."""
    frame: np.ndarray
    id: np.ndarray
    area: np.ndarray
    runs: np.ndarray
    """How many runs along X the piece consists of."""
    centre: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    """With ``start``, the bounding box."""


def find_pieces(labels: Tensor) -> Pieces:
    """Find the connected pieces of each id in each frame, by joining the runs along X that touch."""
    numbers, count = torch.zeros_like(labels, dtype=torch.int32), _BATCH // labels[0].numel() + 1
    all_starts, tables, found = [], [], 0
    for t in range(0, len(labels), count):
        some, flat = labels[t : t + count], numbers[t : t + count].view(-1)
        begins = torch.ones_like(some, dtype=torch.bool)
        torch.ne(some[..., 1:], some[..., :-1], out=begins[..., 1:])
        starts = begins.flatten().nonzero()[:, 0]
        all_starts.append(starts + t * labels[0].numel())
        lengths, ids = starts.diff(append=starts.new_tensor([len(flat)])), some.flatten()[starts]
        own = ids.nonzero()[:, 0]
        places = torch.stack(torch.unravel_index(starts[own], some.shape), 1)
        piece = _join_runs(some, places, starts[own], ids[own])
        # Each run starts with the change from the number before it, so a running sum fills in the rest.
        flat[starts[own]] = (found + 1 + piece).int()
        flat[starts[1:]] = flat[starts].diff()
        flat.cumsum_(0)
        places[:, 0] += t
        tables.append(_measure(*(x.cpu().numpy() for x in (piece, places, lengths[own], ids[own]))))
        found += len(tables[-1][0])
    columns = (np.insert(np.concatenate(column), 0, 0, axis=0) for column in zip(*tables, strict=True))
    return Pieces(numbers, torch.cat(all_starts), *columns)


def _join_runs(labels: Tensor, places: Tensor, starts: Tensor, ids: Tensor) -> Tensor:
    """Number the pieces from 0, given where each run starts, as (t, z, y, x) and as a flat index, and its id."""
    # If two runs touch, the first pixel of one has the other next to it or behind it.
    box = (3 if labels.shape[1] > 1 else 1, 3, 2)
    around = box_index(labels.shape, places - places.new_tensor([0, 1, 1, 1]), box).flatten(1)
    run, side = (labels.flatten()[around] == ids[:, None]).nonzero().unbind(1)
    touched = torch.searchsorted(starts, around[run, side], right=True) - 1
    return connect(run, touched, len(starts)).unique(return_inverse=True)[1]


def _measure(piece: np.ndarray, places: np.ndarray, lengths: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the tables of `Pieces`, from the piece, the place (t, z, y, x), the length and the id of each run."""
    order, runs = np.argsort(piece, kind="stable"), np.bincount(piece)
    firsts, start, length = runs.cumsum() - runs, places[order, 1:], lengths[order, None]
    stop = start + 1 + (length - 1) * [0, 0, 1]
    area = np.add.reduceat(length, firsts)
    centre = np.add.reduceat(length * (start + stop - 1) / 2, firsts) / area
    box = np.minimum.reduceat(start, firsts), np.maximum.reduceat(stop, firsts)
    return places[order[firsts], 0], ids[order[firsts]].astype(int), area[:, 0], runs, centre, *box


def connect(u: Tensor, v: Tensor, count: int) -> Tensor:
    """Return the lowest node that each of ``count`` nodes is connected to, by the edges from ``u`` to ``v``."""
    roots = torch.arange(count, device=u.device)
    while (apart := u != v).any():
        u, v = u[apart], v[apart]
        roots[torch.maximum(u, v)] = torch.minimum(u, v)
        while not torch.equal(roots, higher := roots[roots]):
            roots = higher
        u, v = roots[u], roots[v]
    return roots


def box_index(shape: Sequence[int], corners: Tensor, size: Sequence[int]) -> Tensor:
    """Return the flat index (N, Z, Y, X) of boxes at ``corners`` (N, 4). Outside a frame, its border is repeated."""
    index = corners[:, 0]
    for axis, side in enumerate(size, 1):
        places = (corners[:, axis, None] + torch.arange(side, device=corners.device)).clamp_(0, shape[axis] - 1)
        index = index[..., None] * shape[axis] + places.view(-1, *[1] * (axis - 1), side)
    return index


def dilate(mask: Tensor, *sides: int) -> Tensor:
    """Dilate ``mask`` by a box with these ``sides`` along its last axes. Pooling takes many times as long."""
    grown = mask.byte()
    for axis, side in enumerate(sides, -len(sides)):
        before, size = grown.clone(), mask.shape[axis]
        for step in range(max(-(side // 2), 1 - size), min((side + 1) // 2, size)):
            if step:
                shifted = before.narrow(axis, max(step, 0), size - abs(step))
                grown.narrow(axis, max(-step, 0), size - abs(step)).bitwise_or_(shifted)
    return grown.bool()
