"""Tracing outlines along the edges of pixels, so that filling them gives the labels back exactly.

The point (0, 0) is the top left corner of the first pixel. Pixels that meet only at a corner are separate pieces. So no
ring crosses or touches itself, as the Simple Features standard demands.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from napari_gnnseg.io.exports.planes import Plane

Ring = list[list[int]]
"""Corners as (x, y). The first is repeated at the end."""
Polygon = list[Ring]
"""The outer ring of one piece, and then those of its holes, which run the other way round."""


def outlines_of(plane: Plane) -> Iterator[list[Polygon]]:
    """Yield the pieces of each object of the plane."""
    if not len(plane.ids):
        return
    pieces = _pieces(plane)
    piece, y, x, weights = _corners(plane, pieces)
    # Along a row, and down a column, the corners of a piece pair up into edges. They are in the order of rows now.
    # Where a piece touches itself, there are two corners. The left one goes on up or down, around the background.
    is_second = np.zeros(len(x), bool)
    is_second[1:] = (piece[1:] == piece[:-1]) & (y[1:] == y[:-1]) & (x[1:] == x[:-1])
    by_column = np.lexsort((is_second ^ (weights > 0), y, x, piece))
    vertical = np.empty(len(x), int)
    vertical[by_column] = by_column[np.arange(len(x)) ^ 1]
    points = np.column_stack([x, y])
    corner_bounds = np.searchsorted(piece, np.arange(piece[-1] + 2)).tolist()
    piece_bounds = [*pieces[np.searchsorted(plane.objects, np.arange(len(plane.ids)))].tolist(), piece[-1] + 1]

    def polygon(number: int) -> Polygon:
        first, last = corner_bounds[number : number + 2]
        return _rings(points[first:last].tolist(), (vertical[first:last] - first).tolist())

    for number in range(len(plane.ids)):
        yield [polygon(one) for one in range(*piece_bounds[number : number + 2])]


def _pieces(plane: Plane) -> np.ndarray:
    """Number the connected pieces in the order of their first runs, and return that of each run."""
    height, width = plane.rows.max() + 2, plane.stops.max() + 1
    row_starts = (plane.objects * height + plane.rows) * width
    starts, stops = row_starts + plane.starts, row_starts + plane.stops
    # The runs that each one touches in the next row follow one another.
    firsts, lasts = np.searchsorted(stops, starts + width, "right"), np.searchsorted(starts, stops + width, "left")
    bounds = np.concatenate([[0], np.cumsum(lasts - firsts)])
    below = np.arange(bounds[-1]) + np.repeat(firsts - bounds[:-1], lasts - firsts)
    contacts = sparse.csr_array((np.ones(len(below)), below, bounds), (len(starts), len(starts)))
    return connected_components(contacts, directed=False)[1].astype(np.int64)


def _corners(plane: Plane, pieces: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the piece, y, x and weight of each corner, in that order.

    The corners of a run weigh 1 at its top left and bottom right, and -1 at the other two. Along a straight edge they
    cancel. Where two pixels meet at a corner they add up to 2 or -2, and that corner is listed twice.
    """
    height, width = plane.rows.max() + 2, plane.stops.max() + 1
    tops = (pieces * height + plane.rows) * width
    keys = [tops + plane.starts, tops + width + plane.stops, tops + plane.stops, tops + width + plane.starts]
    distinct, which = np.unique(np.concatenate(keys), return_inverse=True)
    weights = np.bincount(which, np.repeat([1, -1], 2 * len(tops)))
    copies = np.abs(weights).astype(int)
    rest, x = np.divmod(np.repeat(distinct, copies), width)
    return *np.divmod(rest, height), x, np.repeat(weights, copies)


def _rings(points: Ring, vertical: list[int]) -> Polygon:
    """Walk along the edges of one piece. Its first corner is the top left one, which is on the outer ring."""
    rings: Polygon = []
    seen = [False] * (len(points) // 2)
    for edge in range(len(seen)):
        ring: Ring = []
        at = 2 * edge
        while not seen[at // 2]:
            seen[at // 2] = True
            ring += points[at], points[at ^ 1]
            at = vertical[at ^ 1]
        if ring:
            ring.append(ring[0])
            rings.append(ring[::-1] if rings else ring)
    return rings
