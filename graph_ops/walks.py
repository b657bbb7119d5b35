"""Breadth-first searches from every node of a graph, given as the ``starts`` and ``neighbours`` of its adjacency."""

import numba
import numpy as np


@numba.njit(cache=True, nogil=True)
def _spread(
    starts: np.ndarray, neighbours: np.ndarray, node: int, hops: int, seen_by: np.ndarray, queue: np.ndarray
) -> tuple[int, int]:
    """Fill ``queue`` with the nodes around ``node``. Returns how many are within one hop, and within ``hops``."""
    queue[0], seen_by[node], head, tail, near = node, node, 0, 1, 1
    for hop in range(hops):
        frontier, head = queue[head:tail], tail
        for reached in frontier:
            for at in range(starts[reached], starts[reached + 1]):
                other = neighbours[at]
                if seen_by[other] != node:
                    seen_by[other], queue[tail] = node, other
                    tail += 1
        near = near if hop else tail
    return near, tail


@numba.njit(cache=True, nogil=True)
def far_pairs(starts: np.ndarray, neighbours: np.ndarray, hops: int) -> tuple[np.ndarray, np.ndarray]:
    """Find the pairs ``u < v`` that are 2 to ``hops`` hops apart. Return their number for each ``u``, and all ``v``."""
    count = len(starts) - 1
    seen_by, queue = np.full(count, -1, np.int64), np.empty(count, np.int64)
    counts, ends, size = np.zeros(count, np.int64), np.empty(count, np.int64), 0
    for node in range(count):
        near, tail = _spread(starts, neighbours, node, hops, seen_by, queue)
        if size + tail > len(ends):
            ends = np.concatenate((ends, np.empty_like(ends)))
        first = size
        for other in queue[near:tail]:
            if other > node:
                ends[size] = other
                size += 1
        ends[first:size].sort()
        counts[node] = size - first
    return counts, ends[:size].copy()


@numba.njit(cache=True, nogil=True)
def colouring(starts: np.ndarray, neighbours: np.ndarray, hops: int) -> np.ndarray:
    """Colour the nodes greedily, so that nodes of one colour are more than ``hops`` apart."""
    count = len(starts) - 1
    colour = np.full(count, count, np.int64)
    seen_by, queue = np.full(count, -1, np.int64), np.empty(count, np.int64)
    taken_for = np.full(count + 1, -1, np.int64)
    for node in range(count):
        for other in queue[1 : _spread(starts, neighbours, node, hops, seen_by, queue)[1]]:
            taken_for[colour[other]] = node
        free = 0
        while taken_for[free] == node:
            free += 1
        colour[node] = free
    return colour
