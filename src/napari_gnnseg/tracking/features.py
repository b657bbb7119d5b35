"""The features of objects and of candidate links. None depends on the unit of length."""

import math
from typing import NamedTuple

import numba
import numpy as np

from graph_ops import nearest_neighbours
from napari_gnnseg.models.linker import EDGE_FEATURES
from napari_gnnseg.tracking.detections import Detections

_NEIGHBOURS, _CLOSEST = 8, 4
compiled = numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract", "arcp"}, error_model="numpy")


class Neighbourhoods(NamedTuple):
    """Each object's surroundings in its own frame."""

    neighbours: np.ndarray
    """(n, 8): the nearest first, and then -1 if there are too few."""
    nearest: np.ndarray
    """The distance to the first of them."""
    scale: np.ndarray
    """The mean distance to the closest few, which is the unit of all lengths around the object."""


def neighbourhoods(seen: Detections) -> Neighbourhoods:
    """Find each object's neighbours, and the unit of length that they set."""
    neighbours = nearest_neighbours(seen.centres, seen.centres, _NEIGHBOURS + 1, groups=(seen.t, seen.t))[:, 1:]
    closest = neighbours[:, :_CLOSEST]
    offsets = seen.centres[closest] - seen.centres[:, None]
    distances = np.where(closest < 0, np.inf, np.sqrt(np.einsum("nkd,nkd->nk", offsets, offsets)))
    distances = np.minimum(distances, seen.reach[:, None])
    scale = np.maximum(distances.mean(1), 1e-6 * seen.reach)
    return Neighbourhoods(np.ascontiguousarray(neighbours), distances[:, 0], scale)


def node_features(seen: Detections, around: Neighbourhoods) -> np.ndarray:
    """Describe each object by its crowding, size, shape and appearance, and its distance from the border."""
    has_size = seen.diameters > 0
    diameters = np.where(has_size, seen.diameters, around.scale)
    columns = [
        np.log(around.nearest / around.scale + 0.05),
        np.log(diameters / around.scale),
        np.tanh(seen.looks),
        2 * np.einsum("nij,nij->n", seen.shapes, seen.shapes) - has_size,
        np.tanh(seen.room / around.scale[:, None]),
        np.tanh(seen.room[:, 1] / diameters),
        seen.facts,
    ]
    return np.column_stack(columns).astype(np.float32)


def edge_features(
    seen: Detections, around: Neighbourhoods, u: np.ndarray, v: np.ndarray, earlier: np.ndarray
) -> np.ndarray:
    """Describe each link from ``u`` to ``v``. ``earlier`` is its logit from the first network, or NaN."""
    out = blank_features(len(u), EDGE_FEATURES)
    partners, given = seen.find(seen.partners), seen.find(seen.known_parent)[v] == u
    _describe_motion(out[:, :10], u, v, seen.t, seen.centres, around.scale)
    _describe_looks(out[:, 10:-5], u, v, seen.centres, seen.diameters, seen.looks, seen.shapes)
    _describe_overlap(out[:, -5:-3], u, v, seen.looks, partners, seen.shared)
    out = out[: len(u)]
    out[:, -3], out[:, -2], out[:, -1] = given, np.isnan(earlier), np.nan_to_num(earlier) / 4
    return out


def blank_features(count: int, width: int) -> np.ndarray:
    """Return zeros, with spare rows. Numba would compile anew for the columns of one row, as they are contiguous."""
    return np.zeros((max(count, 2), width), np.float32)


@numba.njit(cache=True, nogil=True, inline="always")
def log_length(squared: float) -> float:
    """Map a squared length, in some unit, to about -1.5 for none and 0.5 for one unit."""
    return 0.25 * math.log(np.float32(squared + 4e-4)) + 0.5


@compiled
def _describe_motion(
    out: np.ndarray, u: np.ndarray, v: np.ndarray, t: np.ndarray, centres: np.ndarray, scale: np.ndarray
) -> None:
    """Write each link's length: in the local unit, per frame, and against the shortest link at either end."""
    squared = np.zeros(len(u))
    shortest = np.full((len(t), 2), np.inf)
    for edge in range(len(u)):
        a, b = u[edge], v[edge]
        for axis in range(3):
            squared[edge] += (centres[b, axis] - centres[a, axis]) ** 2
        shortest[a, 0] = min(shortest[a, 0], squared[edge])
        shortest[b, 1] = min(shortest[b, 1], squared[edge])
    for edge in range(len(u)):
        a, b = u[edge], v[edge]
        lag, unit = t[b] - t[a], scale[a] * scale[b]
        out[edge, 0] = log_length(squared[edge] / unit)
        out[edge, 1] = min(math.sqrt(squared[edge] / unit), 4.0) - 1
        out[edge, 2] = log_length(squared[edge] / unit / lag**2)
        out[edge, 3] = out[edge, 0] - log_length(shortest[a, 0] / unit)
        out[edge, 4] = out[edge, 0] - log_length(shortest[b, 1] / unit)
        out[edge, 5] = 2 * (scale[b] - scale[a]) / (scale[b] + scale[a])
        out[edge, 6] = (centres[b, 0] - centres[a, 0]) ** 2 / (squared[edge] + 1e-4 * unit)
        for missed in range(1, 4):
            out[edge, 6 + missed] = lag > missed


@compiled
def _describe_looks(
    out: np.ndarray,
    u: np.ndarray,
    v: np.ndarray,
    centres: np.ndarray,
    diameters: np.ndarray,
    looks: np.ndarray,
    shapes: np.ndarray,
) -> None:
    """Write each link's length in diameters, how it lies to the long axes, and the changes in size, look and shape."""
    for edge in range(len(u)):
        a, b = u[edge], v[edge]
        if diameters[a] == 0:
            continue
        squared = along_first = along_second = reshaped = 0.0
        for i in range(3):
            step = centres[b, i] - centres[a, i]
            squared += step**2
            for j in range(3):
                product = step * (centres[b, j] - centres[a, j])
                along_first += product * shapes[a, i, j]
                along_second += product * shapes[b, i, j]
                reshaped += (shapes[b, i, j] - shapes[a, i, j]) ** 2
            change = looks[b, i] - looks[a, i]
            out[edge, 2 * i] = max(min(change, 3.0), -3.0)
            out[edge, 2 * i + 1] = log_length(change**2)
        area = diameters[a] ** 2
        out[edge, 6] = log_length(squared / area)
        out[edge, 7] = 2 * along_first / (squared + 1e-4 * area) - 1
        out[edge, 8] = 2 * along_second / (squared + 1e-4 * area) - 1
        out[edge, 9] = log_length(reshaped)


@compiled
def _describe_overlap(
    out: np.ndarray, u: np.ndarray, v: np.ndarray, looks: np.ndarray, partners: np.ndarray, shared: np.ndarray
) -> None:
    """Write the share of the later object, and of the earlier one, that the two have in common."""
    for edge in range(len(u)):
        a, b = u[edge], v[edge]
        for rank in range(partners.shape[1]):
            if partners[b, rank] == a:
                out[edge, 0] = 2 * shared[b, rank]
                out[edge, 1] = 2 * shared[b, rank] * math.exp(looks[b, 0] - looks[a, 0])
