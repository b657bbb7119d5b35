"""Carrying labels from the pixel grid back to the image's own pixels, with boundaries that follow the image."""

import math

import numba
import numpy as np

from napari_gnnseg.segmentation.scale import resize

# The colour distance, in 8-bit steps, at which a coarse pixel's vote halves.
_COLOUR_SCALE = 20.0
# Clockwise from the pixel above. Even places share a side with the centre.
_RING = ((-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1))


def upsample(labels: np.ndarray, rgb8: np.ndarray) -> np.ndarray:
    """Enlarge int32 ``labels`` to the size of ``rgb8``, which is no smaller along any axis.

    The size doubles step by step. At each step, the pixels on a boundary go to the label whose coarser pixels
    nearby are most like them in colour. A connected label stays connected, and labels that touched still
    touch, so any segment that is connected on the grid is connected in the result.
    """
    if labels.shape == rgb8.shape[:-1]:
        return labels
    if labels.ndim == 3:
        nearest = (np.arange(len(rgb8)) + 0.5) * len(labels) // len(rgb8)
        return np.stack([upsample(labels[int(z)], plane) for z, plane in zip(nearest, rgb8, strict=True)])
    ratio = np.divide(rgb8.shape[:2], labels.shape)
    steps = max(round(math.log2(ratio.max())), int(ratio.max() > 1))
    # From 0, since the kernel has another use for the background's -1.
    pyramid, labels = [rgb8], labels + 1
    for step in reversed(range(steps)):
        pyramid.append(resize(pyramid[-1], np.round(labels.shape * ratio ** (step / steps)).astype(int).tolist()))
    for coarse, fine in zip(pyramid[:0:-1], pyramid[-2::-1], strict=True):
        labels = _snap(np.ascontiguousarray(labels), coarse, fine)
    return labels - 1


@numba.njit(cache=True, nogil=True)
def _snap(labels: np.ndarray, coarse: np.ndarray, fine: np.ndarray) -> np.ndarray:
    """Enlarge ``labels`` from the size of ``coarse`` to that of ``fine``, and move their boundaries by a vote."""
    height, width = fine.shape[:2]
    rows, row_weights = _parents(height, labels.shape[0])
    columns, column_weights = _parents(width, labels.shape[1])
    # A frame of -1 spares the tests for the image's border.
    framed = np.full((height + 2, width + 2), -1, np.int32)
    for y in range(height):
        for x in range(width):
            framed[y + 1, x + 1] = labels[rows[y, 1], columns[x, 1]]

    votes = np.empty(5, np.float32)
    ring = np.empty(8, np.int32)
    for y in range(height):
        for x in range(width):
            own = framed[y + 1, x + 1]
            near = (own, framed[y, x + 1], framed[y + 1, x + 2], framed[y + 2, x + 1], framed[y + 1, x])
            if near[1] == own and near[2] == own and near[3] == own and near[4] == own:
                continue
            votes[:] = 0
            for i in range(3):
                for j in range(3):
                    row, column = rows[y, i], columns[x, j]
                    apart = np.float32(_COLOUR_SCALE**2)
                    for channel in range(3):
                        apart += (np.float32(fine[y, x, channel]) - np.float32(coarse[row, column, channel])) ** 2
                    vote = row_weights[y, i] * column_weights[x, j] / apart
                    for k in range(5):
                        votes[k] += vote * np.float32(labels[row, column] == near[k])
            for k in range(8):
                ring[k] = framed[y + 1 + _RING[k][0], x + 1 + _RING[k][1]]
            best = 0
            for k in range(5):
                # Siding with the pixels around keeps a boundary smooth where the colours are undecided.
                around = 0
                for m in range(8):
                    around += ring[m] == near[k]
                votes[k] *= around
                if votes[k] > votes[best]:
                    best = k
            if best and _can_leave(ring, own):
                framed[y + 1, x + 1] = near[best]
    return framed[1:-1, 1:-1]


@numba.njit(cache=True, nogil=True)
def _parents(fine: int, coarse: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the three coarse pixels around each fine one along an axis, and their weights by distance."""
    index, weights = np.empty((fine, 3), np.int32), np.empty((fine, 3), np.float32)
    for at in range(fine):
        position = (at + 0.5) * coarse / fine
        for k in range(3):
            parent = int(position) + k - 1
            index[at, k] = min(max(parent, 0), coarse - 1)
            weights[at, k] = math.exp(-0.5 * (parent + 0.5 - position) ** 2)
    return index, weights


@numba.njit(cache=True, nogil=True)
def _can_leave(ring: np.ndarray, own: int) -> bool:
    """Whether ``own`` stays in one piece, and keeps all its contacts, without the pixel inside ``ring``."""
    pieces = 0
    for k in range(0, 8, 2):
        if ring[k] == own:
            pieces += not (ring[k - 1] == own and ring[k - 2] == own)
    if pieces != 1:
        return False
    for k in range(0, 8, 2):
        other = ring[k]
        if other != own and other >= 0:
            # The label that takes the pixel touches `own` anyway, but is asked too, which is only stricter.
            touches = False
            for m in range(8):
                touches |= (ring[m] == own and ring[m - 1] == other) or (ring[m] == other and ring[m - 1] == own)
            if not touches:
                return False
    return True
