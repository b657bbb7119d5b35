"""The geometry of drawn lines: the sides into which one cuts an object, and what a closed one surrounds."""

from itertools import pairwise

import numpy as np
from scipy import ndimage
from skimage.draw import line_nd

from napari_gnnseg.core.boxes import grown
from napari_gnnseg.segmentation.corrections.pieces import Piece

# A line that parts less than this share from an object only grazes it.
_LEAST_SHARE = 0.08
# A line is closed if its ends are within this share of its extent of each other.
_GAP = 0.3


def normal_of(places: np.ndarray) -> int | None:
    """Return the axis across the plane of a volume that a stroke lies in, or None if it lies in none."""
    return int(flat[0]) if len(flat := np.flatnonzero(np.ptp(places, axis=0) == 0)) else None


def connected(places: np.ndarray) -> np.ndarray:
    """Return a stroke's pixels. Points that do not hang together are the corners of a line, in order."""
    if ndimage.label(Piece.of(places).mask, np.ones((3,) * places.shape[1]))[1] == 1:
        return places
    stretches = (np.transpose(line_nd(a, b, endpoint=True)) for a, b in pairwise(places))
    return np.vstack(list(stretches))


def prolonged(line: np.ndarray, length: float) -> np.ndarray:
    """Return a line that goes straight on for ``length`` at both its ends. It may leave the frame."""
    centred = line - line.mean(0)
    direction = np.linalg.eigh(centred.T @ centred)[1][:, -1]
    along = centred @ direction
    ends = (line[along.argmin()], -direction), (line[along.argmax()], direction)
    more = (np.transpose(line_nd(end, np.round(end + length * way), endpoint=True)) for end, way in ends)
    return np.vstack([line, *more])


def sides_of(line: np.ndarray, piece: Piece) -> np.ndarray | None:
    """Number the sides into which a line cuts ``piece``, within the line's plane. Return None if it does not."""
    mask = piece.mask
    if mask.ndim == 3:
        normal, mask = normal_of(line), np.zeros_like(mask)
        assert normal is not None
        plane = (slice(None),) * normal + (line[0, normal] - piece.corner[normal],)
        mask[plane] = piece.mask[plane]
    drawn = Piece.of(line).seen_in(piece.box)
    parts = ndimage.label(mask & ~drawn)[0]
    sizes = np.bincount(parts.ravel())
    # Parts that were apart before, as after a join, go with the nearest side.
    beside = np.bincount(parts[ndimage.binary_dilation(drawn & mask)], minlength=len(sizes)) > 0
    beside[0] = False
    is_side = beside & (sizes >= _LEAST_SHARE * sizes[beside].sum())
    return (np.cumsum(is_side) * is_side)[parts] if is_side.sum() > 1 else None


def surrounded(places: np.ndarray, shape: tuple[int, ...]) -> Piece | None:
    """Return what a closed stroke surrounds in its plane, up to the middle of the stroke. Return None if it is open."""
    normal = normal_of(places) if len(shape) == 3 else None
    if len(places) < 4 or (len(shape) == 3 and normal is None):
        return None
    line = connected(places)
    if np.linalg.norm(places[0] - places[-1]) <= _GAP * np.ptp(places, axis=0).max():
        line = np.vstack([line, np.transpose(line_nd(places[0], places[-1]))])
    box = grown(Piece.of(line).box, [int(axis != normal) for axis in range(len(shape))], shape)
    drawn = Piece.of(line).seen_in(box)
    flat = drawn if normal is None else drawn.squeeze(normal)
    whole = ndimage.binary_fill_holes(flat)
    inside = whole & ~flat
    # The holes of a scribble are small beside the scribble.
    if 4 * inside.sum() < flat.sum():
        return None
    nearer = ndimage.distance_transform_edt(~inside) <= ndimage.distance_transform_edt(whole) + 0.5
    return Piece(box, (whole & nearer).reshape(drawn.shape))
