"""A local model of one object's appearance, fitted to the clip's own masks."""

import numba
import numpy as np
from scipy import ndimage

_CODEBOOK_SIZE = 48
# The model is local: to this share of the object's width, and to a few pairs of frames.
_TILE, _PAIRS = 0.35, 2
_SAMPLE = 4096
_ROUNDS = 5
_CERTAIN = 3.0


def _codebook_indices(features: np.ndarray) -> np.ndarray:
    """Cluster the ``features`` (T, C, Z, Y, X) by k-means, and return each pixel's cluster."""
    frames = features.reshape(*features.shape[:2], -1)
    rng = np.random.default_rng(0)
    size = min(_SAMPLE, len(frames) * frames.shape[2] // 16 + _CODEBOOK_SIZE)
    sample = frames[rng.integers(len(frames), size=size), :, rng.integers(frames.shape[2], size=size)]
    centres = _cluster(np.ascontiguousarray(sample.T), _CODEBOOK_SIZE, _ROUNDS)
    return _assign(frames, centres).reshape(len(features), *features.shape[2:])


def local_fit(features: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Score each pixel from -1 to 1 by how often similar ``features`` nearby are inside the ``mask``."""
    codes = _codebook_indices(features)
    # No finer than a twentieth of the box, which bounds the table's size.
    tile = max(_TILE * np.sqrt(np.median(mask.max(1).sum((1, 2)))), max(mask.shape[2:]) / 20, 4)
    counts = _count(codes, mask, tile, _CODEBOOK_SIZE)
    counts = ndimage.gaussian_filter(counts, (_PAIRS, 0.7, 0.7), axes=(1, 2, 3), truncate=2.5)
    pseudocount = 0.003 * tile**2 * 2 * mask.shape[1]
    totals = counts.sum(-1, keepdims=True) + pseudocount
    prior = totals / totals.sum(0)
    # Half of the prior is taken out. With all of it, thin parts would lose to the ground around them.
    outside, inside = np.log(counts + pseudocount * prior) - 0.5 * np.log(prior)
    return _look_up(inside - outside, codes, tile).clip(-_CERTAIN, _CERTAIN) / np.float32(_CERTAIN)


@numba.njit(cache=True, nogil=True)
def _cluster(sample: np.ndarray, count: int, rounds: int) -> np.ndarray:
    centres = sample[:, :count].T.copy()
    for _ in range(rounds):
        sums, sizes = centres * 1e-3, np.full((count, 1), 1e-3)
        for at, code in enumerate(_assign(sample.reshape(1, *sample.shape), centres)[0]):
            sizes[code, 0] += 1
            for channel in range(len(sample)):
                sums[code, channel] += sample[channel, at]
        centres = (sums / sizes).astype(np.float32)
    return centres


@numba.njit(cache=True, nogil=True, fastmath=True)
def _assign(frames: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return the nearest centre to each pixel of ``frames`` (T, C, N). It works in batches that vectorise well."""
    nearest = np.zeros((len(frames), frames.shape[2]), np.int32)
    least, distance = np.empty((2, 1024), np.float32)
    for t in range(len(frames)):
        for start in range(0, frames.shape[2], len(least)):
            out = nearest[t, start : start + len(least)]
            least[:] = 1e30
            for code in range(len(centres)):
                distance[:] = 0
                for channel in range(centres.shape[1]):
                    values, centre = frames[t, channel, start : start + len(out)], centres[code, channel]
                    for k in range(len(out)):
                        distance[k] += (values[k] - centre) * (values[k] - centre)
                for k in range(len(out)):
                    out[k] = np.int32(code) if distance[k] < least[k] else out[k]
                    least[k] = min(distance[k], least[k])
    return nearest


@numba.njit(cache=True, nogil=True)
def _count(codes: np.ndarray, mask: np.ndarray, tile: float, count: int) -> np.ndarray:
    """Count the pixels by (outside or inside the mask, pair of frames, row of tiles, column of tiles, code)."""
    length, depth, height, width = codes.shape
    counts = np.zeros((2, (length + 1) // 2, int(height / tile) + 2, int(width / tile) + 2, count), np.float32)
    columns = (np.arange(width) / tile + 0.5).astype(np.int64)
    for t, z, y in np.ndindex(length, depth, height):
        row = int(y / tile + 0.5)
        for x in range(width):
            counts[0, t // 2, row, columns[x], codes[t, z, y, x]] += 1 - mask[t, z, y, x]
            counts[1, t // 2, row, columns[x], codes[t, z, y, x]] += mask[t, z, y, x]
    return counts


@numba.njit(cache=True, nogil=True)
def _look_up(table: np.ndarray, codes: np.ndarray, tile: float) -> np.ndarray:
    """Read each pixel's code from the ``table``, interpolating between the four tiles around it."""
    out = np.empty(codes.shape, np.float32)
    for t, z, y in np.ndindex(codes.shape[:3]):
        row, down = int(y / tile), y / tile % 1
        above, below = table[t // 2, row], table[t // 2, row + 1]
        for x in range(codes.shape[3]):
            column, code = int(x / tile), codes[t, z, y, x]
            left = (1 - down) * above[column, code] + down * below[column, code]
            right = (1 - down) * above[column + 1, code] + down * below[column + 1, code]
            out[t, z, y, x] = left + (x / tile - column) * (right - left)
    return out
