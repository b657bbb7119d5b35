"""Filming simulated cells as a microscope and an imperfect segmentation would, as labels or as points."""

import itertools
import math
from dataclasses import dataclass, replace

import numba
import numpy as np

from graph_ops import nearest_neighbours
from napari_gnnseg.tracking.detections import MAX_GAP
from napari_gnnseg.tracking.steps import LinkStep, steps_of, steps_of_points
from napari_gnnseg.training.recipes.moving_cells import Culture, capsules, live, log_uniform, random_culture
from napari_gnnseg.training.recipes.track_clips import Clip

_FIRST_FALSE_ID = 1_000_000
_LONGEST_SIDE = {2: 200, 3: 48}


@dataclass(frozen=True)
class _Camera:
    """How one movie is seen and segmented. Rates are per object and frame."""

    fill: float
    """The radius of what is seen, such as a nucleus, as a share of the cell's."""
    jitter: np.ndarray
    size_noise: float
    shape_noise: float
    mitotic_size: float
    """The logarithm of the factor by which a cell looks larger just before it divides."""
    newborn_size: float
    misses: float
    ghosts: float
    mergers: float
    wrong_cuts: float
    late_arrivals: float


def simulated_clip(rng: np.random.Generator) -> Clip:
    """Return a clip of a random culture."""
    culture = random_culture(rng)
    length = int(rng.integers(2, 5) if rng.random() < 0.1 else rng.integers(6, 13 if culture.count < 30 else 10))
    if culture.kind == "colony":
        length = min(length, 2 + int(math.log2(130 / culture.count) / culture.division_rate))
    frames = list(itertools.islice(live(culture, rng), 1, length + 1))
    mothers = {int(cell): int(mother) for cells in frames for cell, mother in cells[["id", "mother"]].tolist()}
    camera, ndim = _random_camera(culture, rng), culture.ndim
    low, high = _field_of_view(culture, frames, rng)
    jumps = _stage_jumps(high - low, length, rng)
    objects = _segment(culture, camera, frames, rng)
    for seen, jump in zip(objects, jumps, strict=True):
        seen["place"][:, -ndim:] += jump - low
    offsets = jumps + (_shared_motion(frames)[:, -ndim:] if culture.count > 8 and rng.random() < 0.5 else 0)
    if rng.random() < (0.7 if culture.kind == "embryo" else 0.4):
        steps = _as_points(objects, high - low)
        return Clip(steps, mothers, (1,) * ndim, (1.0,) * ndim, offsets)
    width = max(camera.fill / rng.uniform(3, 5.5) / culture.aspect**0.4, (high - low).max() / _LONGEST_SIDE[ndim])
    spacing = np.array([width * rng.uniform(1, 2), width, width])[-ndim:]
    shape = tuple(np.ceil((high - low) / spacing).astype(int))
    steps = list(steps_of(_as_labels(culture, seen, shape, spacing) for seen in objects))
    if rng.random() < 0.4:
        steps = _with_intensities(steps, objects, rng)
    return Clip(steps, mothers, shape, tuple(spacing), offsets)


def _random_camera(culture: Culture, rng: np.random.Generator) -> _Camera:
    flawed = rng.random() < (0.7 if culture.kind == "few" else 0.4)
    most = 0.1 if culture.kind == "few" else 0.05
    rates = [log_uniform(rng, most / 25, most) * (flawed and rng.random() < 0.6) for _ in range(5)]
    rods = culture.kind == "colony"
    depth_noise = log_uniform(rng, 1, 3) * (culture.ndim == 3)
    noise = 1.0 if rng.random() < 0.85 else 0.1 * rng.random()  # Drawn movies have next to none.
    return _Camera(
        rng.uniform(0.85, 1.15) if rods else rng.uniform(0.55, 1.6 if culture.kind == "sheet" else 1.2),
        noise * log_uniform(rng, 0.01, 0.06 if rods else 0.16) * np.array([depth_noise, 1, 1]),
        noise * log_uniform(rng, 0.01, 0.08 if rods else 0.25),
        noise * log_uniform(rng, 0.01, 0.05 if rods else 0.6),
        0.0 if rods or rng.random() < 0.4 else rng.uniform(-0.6, 0.4),
        0.0 if rods or rng.random() < 0.3 else rng.uniform(-0.5, 0.7),
        *rates,
    )


def _field_of_view(
    culture: Culture, frames: list[np.ndarray], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the corners of a field that holds all the cells, or of one that they enter and leave."""
    places = np.concatenate([np.zeros((1, 3)), *(cells["place"] for cells in frames)])[:, -culture.ndim :]
    if rng.random() < (0.15 if culture.kind in ("colony", "embryo") else 0.4 if culture.kind == "few" else 0.65):
        half = np.maximum(culture.side * rng.uniform(0.38, 0.5, culture.ndim), 3)
        return places.mean(0) - half, places.mean(0) + half
    margin = rng.uniform(1.5, 4)
    return places.min(0) - margin, places.max(0) + margin


def _stage_jumps(extent: np.ndarray, length: int, rng: np.random.Generator) -> np.ndarray:
    """Return the stage's offset in each frame. In some movies it jumps once."""
    jump = rng.uniform(-0.3, 0.3, len(extent)) * extent * (rng.random() < 0.08)
    return (np.arange(length) >= rng.integers(1, length))[:, None] * jump


def _shared_motion(frames: list[np.ndarray]) -> np.ndarray:
    """Return the cells' mean displacement since the first frame, which the linker often takes for the stage's."""
    moves = [np.zeros(3)]
    for before, after in itertools.pairwise(frames):
        _, old, new = np.intersect1d(before["id"], after["id"], return_indices=True)
        moves.append((after["place"][new] - before["place"][old]).sum(0) / max(len(old), 1))
    return np.cumsum(moves, axis=0)


def _segment(culture: Culture, camera: _Camera, frames: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
    """Return what is found in each frame. Two records with one id are two cells that were taken for one."""
    false_ids = itertools.count(_FIRST_FALSE_ID)
    cell_count = max(int(cells["id"].max(initial=0)) for cells in frames) + 1
    # Some cells come into focus only during the movie.
    late = rng.random(cell_count) < camera.late_arrivals * len(frames)
    hidden_until = np.where(
        late & (np.arange(cell_count) <= culture.count), rng.integers(len(frames), size=cell_count), 0
    )
    merged_until, merged_with = np.zeros(cell_count, int), np.zeros(cell_count, int)
    blank = rng.integers(len(frames)) + np.arange(
        rng.choice(4, p=[0.95, 0.03, 0.01, 0.01] if culture.count > 8 else [0.85, 0.09, 0.03, 0.03])
    )
    found = []
    for t, cells in enumerate(frames):
        missed = cells["id"][rng.random(len(cells)) < camera.misses]
        hidden_until[missed] = np.maximum(hidden_until[missed], t + _durations(len(missed), rng))
        seen = _with_noise(culture, camera, cells[(hidden_until[cells["id"]] <= t) & (t not in blank)], rng)
        if camera.mergers and len(seen) > 1:
            pairs = _touching_pairs(culture, seen, 2 * camera.mergers, rng)
            pairs = pairs[(merged_until[pairs] <= t).all(1)]
            merged_until[pairs] = t + _durations(len(pairs), rng)[:, None]
            merged_with[pairs] = pairs[:, :1]
            hosts = merged_with[seen["id"]]
            seen["id"] = np.where((merged_until[seen["id"]] > t) & np.isin(hosts, seen["id"]), hosts, seen["id"])
        false = _false_objects(culture, camera, seen, rng)
        false["id"] = list(itertools.islice(false_ids, len(false)))
        found.append(np.concatenate([seen, false]))
    return found


def _durations(count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw for how many frames each fault lasts."""
    return np.minimum(rng.geometric(0.5, count), MAX_GAP)


def _with_noise(culture: Culture, camera: _Camera, cells: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the cells as they are seen: a little off in place, size and shape, and changed around a division."""
    count, seen = len(cells), cells.copy()
    mitotic = cells["phase"] + 1.5 * culture.division_rate > 1
    change = camera.mitotic_size * mitotic + camera.newborn_size * 0.7 ** cells["age"]
    noise = camera.size_noise * rng.standard_t(5, count)
    seen["place"] += camera.jitter * rng.standard_t(5, (count, 3))
    seen["volume"] *= np.exp(change + noise) * camera.fill**culture.ndim
    seen["aspect"] = 1 + (cells["aspect"] - 1) * np.exp(camera.shape_noise * rng.normal(size=count))
    return seen


def _touching_pairs(culture: Culture, seen: np.ndarray, rate: float, rng: np.random.Generator) -> np.ndarray:
    """Choose some pairs of close neighbours, and return their ids, with the larger cell first."""
    chosen = np.flatnonzero(rng.random(len(seen)) < rate * (4 if culture.kind == "few" else 1))
    pairs = nearest_neighbours(seen["place"], seen["place"][chosen], 2)
    pairs = pairs[np.linalg.norm(seen["place"][pairs[:, 0]] - seen["place"][pairs[:, 1]], axis=1) < 3.2]
    return seen["id"][np.take_along_axis(pairs, np.argsort(-seen["volume"][pairs], axis=1), 1)]


def _false_objects(culture: Culture, camera: _Camera, seen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return specks that are no cells, and pieces that are cut off the cells in ``seen``, which shrink."""
    ghosts = seen[rng.random(len(seen)) < camera.ghosts]
    ghosts["place"][:, -culture.ndim :] += culture.spacing * rng.normal(size=(len(ghosts), culture.ndim))
    ghosts["volume"] *= rng.uniform(0.1, 1, len(ghosts))
    ghosts["brightness"] = rng.normal(-1, 1, len(ghosts))
    cut = np.flatnonzero(rng.random(len(seen)) < camera.wrong_cuts)
    pieces, shares = seen[cut], rng.uniform(0.15, 0.5, len(cut))
    across = pieces["axis"] * np.add(*capsules(culture, pieces))[:, None]
    pieces["place"] += (1 - shares[:, None]) * across
    pieces["volume"] *= shares
    seen["place"][cut] -= shares[:, None] * across
    seen["volume"][cut] *= 1 - shares
    return np.concatenate([ghosts, pieces])


def _as_points(objects: list[np.ndarray], extent: np.ndarray) -> list[LinkStep]:
    """Return one point for each id that is in view."""
    points, labels = [], []
    for seen in objects:
        places = seen["place"][:, -len(extent) :]
        inside = ((places >= 0) & (places <= extent)).all(1)
        ids, which, counts = np.unique(seen["id"][inside], return_inverse=True, return_counts=True)
        sums = np.column_stack([np.bincount(which, column, len(ids)) for column in places[inside].T])
        points.append(sums / counts[:, None])
        labels.append(ids)
    return list(steps_of_points(points, labels))


def _as_labels(culture: Culture, seen: np.ndarray, shape: tuple[int, ...], spacing: np.ndarray) -> np.ndarray:
    """Paint the objects of one frame."""
    flat = 3 - len(shape)
    labels = np.zeros((1,) * flat + shape, np.int32)
    columns = (seen[name].copy() for name in ("id", "place", "axis"))
    _paint(labels, np.concatenate([np.ones(flat), spacing]), *columns, *capsules(culture, seen))
    return labels.reshape(shape)


def _with_intensities(steps: list[LinkStep], objects: list[np.ndarray], rng: np.random.Generator) -> list[LinkStep]:
    """Give each object a brightness and a contrast, which are more or less its own, and may change at a division."""
    variety, noise, contrast = log_uniform(rng, 0.02, 0.5), log_uniform(rng, 0.01, 0.2), log_uniform(rng, 0.03, 0.5)
    mitotic, follows = rng.uniform(-0.3, 0.7, 2) * (rng.random() < 0.6), rng.random()
    lit = []
    for step, seen in zip(steps, objects, strict=True):
        order = np.argsort(seen["id"])
        cells = seen[order[np.searchsorted(seen["id"][order], step.labels)]]
        dividing = (cells["phase"] > 0.96) + 0.5 ** cells["age"]
        logs = variety * cells["brightness"][:, None] * [1, follows] + dividing[:, None] * mitotic
        mean, deviation = (np.exp(logs + noise * rng.normal(size=logs.shape) * [1, 2]) * [1, contrast]).T
        sums = np.column_stack([mean, mean**2 + deviation**2]) * step.moments[:, :1]
        lit.append(replace(step, intensities=sums))
    return lit


@numba.njit(cache=True, nogil=True)
def _paint(
    labels: np.ndarray,
    spacing: np.ndarray,
    ids: np.ndarray,
    places: np.ndarray,
    axes: np.ndarray,
    radii: np.ndarray,
    halves: np.ndarray,
) -> None:
    """Give each pixel to the capsule that it lies deepest in."""
    depths = np.ones(labels.shape, np.float32)
    first, stop = np.zeros(3, np.int64), np.zeros(3, np.int64)
    for cell in range(len(ids)):
        for i in range(3):
            reach = radii[cell] + halves[cell] * abs(axes[cell, i])
            first[i] = max(math.ceil((places[cell, i] - reach) / spacing[i]), 0)
            stop[i] = min(math.floor((places[cell, i] + reach) / spacing[i]) + 1, labels.shape[i])
        for z in range(first[0], stop[0]):
            for y in range(first[1], stop[1]):
                for x in range(first[2], stop[2]):
                    dz, dy = z * spacing[0] - places[cell, 0], y * spacing[1] - places[cell, 1]
                    dx = x * spacing[2] - places[cell, 2]
                    along = dz * axes[cell, 0] + dy * axes[cell, 1] + dx * axes[cell, 2]
                    beyond = max(abs(along) - halves[cell], 0.0)
                    depth = (dz * dz + dy * dy + dx * dx - along**2 + beyond**2) / radii[cell] ** 2
                    if depth < depths[z, y, x]:
                        depths[z, y, x], labels[z, y, x] = depth, ids[cell]
