"""The objects of some frames in a row, as one table from which the linker builds its graph."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from napari_gnnseg.tracking.steps import LinkStep

MAX_GAP = 3
"""An object keeps its id, or is still a mother, if it is missing from at most this many frames in a row."""
_PARTNERS = 2
# Larger crowds, and frames further from the movie's ends, all look alike to the network.
_CROWD, _FAR_FROM_END = 60, 3


class Detections(NamedTuple):
    """One row for each object in each frame, in the order of time. What is not known of an object is 0."""

    rows: np.ndarray
    """The number of each object, which stays the same in a part of the table."""
    t: np.ndarray
    centres: np.ndarray
    """(n, 3): Z, Y and X, less the stage's offset. Z is 0 in a flat movie."""
    reach: np.ndarray
    """The length to judge distances by, if no neighbour is nearer."""
    diameters: np.ndarray
    looks: np.ndarray
    """(n, 3): the logarithm of the size, the brightness and the contrast, each relative to its frame."""
    shapes: np.ndarray
    """(n, 3, 3): the covariance of the pixels, divided by its trace."""
    room: np.ndarray
    """(n, 3): how far this place is within the field of view of the frame before, its own and the next."""
    partners: np.ndarray
    """(n, 2): the ``rows`` of the frame before that it overlaps most, or -1."""
    shared: np.ndarray
    """(n, 2): the share of its pixels that it has in common with each partner."""
    facts: np.ndarray
    """(n, 10): what is known of its movie and frame. See `_facts`."""
    known_parent: np.ndarray
    """Where the tracks are given: the row at which it was last seen, or -1."""
    open_ends: np.ndarray
    """(n, 2): whether a link other than a given one may arrive at it, and leave it."""

    def take(self, which: np.ndarray) -> "Detections":
        """Return a part of the table."""
        return Detections(*(column[which] for column in self))

    def find(self, rows: np.ndarray) -> np.ndarray:
        """Return where each of ``rows`` is in this table, or -1."""
        at = np.searchsorted(self.rows, rows).clip(max=len(self.rows) - 1)
        return np.where(self.rows[at] == rows, at, -1)

    def with_tracks(self, previous: np.ndarray, last: np.ndarray) -> "Detections":
        """Allow only the links from the rows ``previous``, and those from a track's ``last`` row to a first one."""
        facts = self.facts.copy()
        facts[:, -1] = 1
        return self._replace(facts=facts, known_parent=previous, open_ends=np.column_stack([previous < 0, last]))

    def without_image(self) -> "Detections":
        """Return the table as it would be with no image."""
        looks, facts = self.looks.copy(), self.facts.copy()
        looks[:, 1:] = facts[:, -2] = 0
        return self._replace(looks=looks, facts=facts)


def centres_of(step: LinkStep, spacing: Sequence[float]) -> np.ndarray:
    """Return the centroids of a frame's objects, in the unit of the spacing."""
    return step.moments[:, 1:] / step.moments[:, :1] * spacing


def previous_rows(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return for each row the one before it that has the same id, or -1, and whether it is the last with its id."""
    order = np.argsort(ids, kind="stable")
    same = ids[order[1:]] == ids[order[:-1]]
    previous, last = np.full(len(ids), -1), np.ones(len(ids), bool)
    previous[order[1:][same]] = order[:-1][same]
    last[order[:-1][same]] = False
    return previous, last


def tabulate(
    steps: Sequence[LinkStep], offsets: np.ndarray, shape: Sequence[int], spacing: Sequence[float], first_row: int = 0
) -> Detections:
    """Build the table of some frames, which must hold an object. ``offsets`` has the stage's offset in each."""
    counts = np.array([len(step.labels) for step in steps])
    t, ndim = np.arange(len(steps)).repeat(counts), len(spacing)
    filled = [step for step in steps if len(step.labels)]
    moments = np.concatenate([step.moments for step in filled])
    pixels, places = moments[:, 0], moments[:, 1:] / moments[:, :1]
    centres = places * spacing - offsets[t]
    diameters, looks, shapes = np.zeros(len(t)), np.zeros((len(t), 3)), np.zeros((len(t), 3, 3), np.float32)
    products = [step.products for step in filled if step.products is not None]
    intensities = [step.intensities for step in filled if step.intensities is not None]
    if products:
        diameters = (pixels * np.prod(spacing) * 2 * ndim / np.pi) ** (1 / ndim)
        looks[:, 0] = np.log(pixels / np.median(pixels))
        shapes[:, -ndim:, -ndim:] = _shapes(np.concatenate(products) / pixels[:, None], places, spacing)
        low, high = np.multiply(-0.5, spacing), np.multiply(np.subtract(shape, 0.5), spacing)
        reach = 5 * diameters
    else:
        low, high = places.min(0) * spacing, places.max(0) * spacing
        reach = np.full(len(t), np.linalg.norm(high - low) or 1.0)
    if intensities:
        looks[:, 1:] = _appearance(np.concatenate(intensities) / pixels[:, None], t)
    room = np.empty((len(t), 3))
    for lag in (-1, 0, 1):
        seen_at = centres + offsets[np.clip(t + lag, 0, len(steps) - 1)]
        room[:, lag + 1] = np.minimum(seen_at - low, high - seen_at).min(1)
    partners, shared = _partners(steps, counts, first_row)
    jumps = np.linalg.norm(np.diff(offsets, axis=0, prepend=offsets[:1]), axis=1)
    # After a shift, objects overlap others by chance.
    steady = jumps[t] < 0.2 * diameters
    facts = _facts(counts, t, steady, [ndim == 3, bool(products), bool(intensities)])
    return Detections(
        rows=first_row + np.arange(len(t)),
        t=t,
        centres=np.pad(centres, ((0, 0), (3 - ndim, 0))),
        reach=reach,
        diameters=diameters,
        looks=looks,
        shapes=shapes,
        room=room,
        partners=np.where(steady[:, None], partners, -1),
        shared=shared / pixels[:, None],
        facts=facts,
        known_parent=np.full(len(t), -1),
        open_ends=np.ones((len(t), 2), bool),
    )


def _shapes(mean_products: np.ndarray, places: np.ndarray, spacing: Sequence[float]) -> np.ndarray:
    """Return the covariance of each object's pixels, divided by its trace."""
    ndim = len(spacing)
    rows, columns = np.triu_indices(ndim)
    covariances = np.empty((len(places), ndim, ndim))
    covariances[:, rows, columns] = covariances[:, columns, rows] = mean_products - places[:, rows] * places[:, columns]
    # A pixel has an extent of its own, so even a single one has a shape.
    covariances = (covariances + np.eye(ndim) / 12) * np.outer(spacing, spacing)
    return covariances / np.einsum("nii->n", covariances)[:, None, None]


def _appearance(means: np.ndarray, t: np.ndarray) -> np.ndarray:
    """Return each object's brightness and contrast less their means in its frame, in a unit that the movie sets."""
    contrast = np.sqrt(np.maximum(means[:, 1] - means[:, 0] ** 2, 0))
    values = np.column_stack([means[:, 0], contrast])
    frame_means = np.column_stack([np.bincount(t, column)[t] for column in values.T]) / np.bincount(t)[t, None]
    # The brightness itself is no unit, since a camera adds an offset.
    unit = np.hypot(means[:, 0].std(), contrast.mean()) or 1.0
    return np.arcsinh((values - frame_means) / unit)


def _partners(steps: Sequence[LinkStep], counts: np.ndarray, first_row: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows in the frame before that each object overlaps most, and by how many pixels."""
    starts = np.cumsum([0, *counts])
    partners, shared = np.full((starts[-1], _PARTNERS), -1), np.zeros((starts[-1], _PARTNERS))
    found = [
        (
            starts[t - 1] + np.searchsorted(steps[t - 1].labels, step.overlaps[0]),
            starts[t] + np.searchsorted(step.labels, step.overlaps[1]),
            step.overlaps[2],
        )
        for t, step in enumerate(steps)
        if t and step.overlaps is not None
    ]
    if found:
        before, after, pixels = map(np.concatenate, zip(*found, strict=True))
        pairs, which = np.unique(after * starts[-1] + before, return_inverse=True)
        (after, before), pixels = np.divmod(pairs, starts[-1]), np.bincount(which, pixels, len(pairs))
        order = np.lexsort((-pixels, after))
        rank = np.arange(len(after)) - np.searchsorted(after, after)
        best, rank = order[rank < _PARTNERS], rank[rank < _PARTNERS]
        partners[after[best], rank], shared[after[best], rank] = first_row + before[best], pixels[best]
    return partners, shared


def _facts(counts: np.ndarray, t: np.ndarray, steady: np.ndarray, kind: list[bool]) -> np.ndarray:
    """Describe each object's frame and movie. The last two columns say whether an image and the tracks are given."""
    crowds = np.log1p(np.pad(counts, 1, mode="edge"))
    frames = np.arange(len(counts))
    of_frames = [
        np.log1p(np.minimum(counts, _CROWD)) / 2 - 1,
        np.tanh(2 * (crowds[:-2] - crowds[1:-1])),
        np.tanh(2 * (crowds[2:] - crowds[1:-1])),
        np.minimum(frames / _FAR_FROM_END, 1),
        np.minimum(frames[::-1] / _FAR_FROM_END, 1),
    ]
    columns = [np.column_stack(of_frames)[t], steady, np.tile([*kind, False], (len(t), 1))]
    return np.column_stack(columns).astype(np.float32)
