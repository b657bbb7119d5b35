"""Finding the shift that the objects of a frame share, as when the stage drifts or jumps."""

import numpy as np
from scipy import fft
from scipy.spatial import KDTree

_GLANCE, _SAMPLE, _PEAKS, _REFINEMENTS = 40, 200, 4, 2
_BINS_PER_SPACING = {2: 3.0, 3: 2.0}
_MOST_BINS = 1 << 22
# How well a true match may fit, as the share of random points that fit as well: loosely, or almost exactly.
_FITS = np.array([0.1, 0.02, 0.003])
# A shift must be this much likelier than the best that chance would offer, as a logarithm.
_MARGIN = 1.5
# In a regular sheet many shifts fit fairly well, so the best must have this many times the evidence of any other.
_LEAD = 1.7
# There is no search if a frame fits this well per object, and nearly as well as the frame before did.
_GOOD_FIT, _NEARLY = 0.3, 0.8


class Stage:
    """Follows the field of view from frame to frame."""

    def __init__(self, ndim: int) -> None:
        self._offset, self._shift = np.zeros(ndim), np.zeros(ndim)
        self._before = np.zeros((0, ndim))
        self._usual_fit = np.inf

    def follow(self, centres: np.ndarray) -> np.ndarray:
        """Return how far the objects have shifted together, from the first frame to the one with these ``centres``."""
        if min(len(centres), len(self._before)) > 1:
            self._shift = self._shared_shift(self._before, centres)
            self._offset = self._offset + self._shift
        if len(centres):
            self._before = centres
        return self._offset

    def _shared_shift(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """Return the shift under which far more objects find a partner than with none, or else zeros."""
        tree = KDTree(after, balanced_tree=False)
        glance, sample = (before[:: len(before) // count + 1] for count in (_GLANCE, _SAMPLE))
        shifts = np.stack([np.zeros_like(self._shift), self._shift])
        good_fit = max(_GOOD_FIT, _NEARLY * self._usual_fit)
        if _evidence(tree, glance, shifts[:1])[0] / len(glance) >= good_fit:
            return shifts[0]
        evidence = _evidence(tree, sample, shifts)
        spacing = np.median(tree.query(after[:: len(after) // _GLANCE + 1], 2)[0][:, 1])
        if evidence.max() / len(sample) < good_fit:
            found = np.vstack([self._shift, *_correlation_peaks(before, after, spacing)])
            for _ in range(_REFINEMENTS):
                moved = sample + found[:, None]
                distances, nearest = tree.query(moved)
                weights = 1 / (1 + (distances / (0.3 * spacing or 1)) ** 4)
                found += np.einsum("sn,snd->sd", weights, after[nearest] - moved) / weights.sum(1, keepdims=True)
            shifts, evidence = np.vstack([shifts, found]), np.append(evidence, _evidence(tree, sample, found))
        best = int(evidence.argmax())
        by_chance = max(evidence[0], 0) + np.log(len(before) * len(after))
        rival = evidence[np.linalg.norm(shifts - shifts[best], axis=1) > spacing / 2].max(initial=0)
        if evidence[best] < max(by_chance + _MARGIN, _LEAD * rival):
            best = 0
        self._usual_fit = evidence[best] / len(sample)
        return shifts[best]


def _evidence(tree: KDTree, points: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Return for each shift the log likelihood ratio of "half the points land on a partner" against chance.

    By chance, the ratio of the volumes out to a point's nearest and second nearest is uniform, at any density.
    """
    moved = points + shifts[:, None]
    distances = tree.query(moved, 2)[0] + np.finfo(float).tiny
    ratios = (distances[..., :1] / distances[..., 1:]) ** points.shape[1]
    evidence = np.log((1 + _FITS * (1 + _FITS) / (ratios + _FITS) ** 2) / 2)
    # A point that leaves the view says nothing against a shift. The best fit says nothing for it, as one always fits.
    outside = ((moved < tree.mins) | (moved > tree.maxes)).any(2)
    evidence[outside] = np.maximum(evidence[outside], 0)
    return (evidence.sum(1) - evidence.max(1)).max(1)


def _correlation_peaks(before: np.ndarray, after: np.ndarray, spacing: float) -> list[np.ndarray]:
    """Return the few shifts at which two sets of points correlate best."""
    corners = before.min(0), after.min(0)
    # Half as much again, so that a shift of half the field is not taken for one in the other direction.
    extent = 1.5 * np.maximum(np.ptp(before, axis=0), np.ptp(after, axis=0))
    if not extent.any():
        return []
    width = max(spacing / _BINS_PER_SPACING[len(extent)], extent.max() / _MOST_BINS)
    while np.prod(extent / width + 1) > min(_MOST_BINS, 1000 * len(after)):
        width *= 1.25
    shape = np.array([fft.next_fast_len(int(size) + 1, real=True) for size in extent / width])
    spectra = []
    for points, corner in zip((before, after), corners, strict=True):
        counts = np.zeros(shape, np.float32)
        counts[*((points - corner) / width).astype(int).T] = 1
        spectra.append(fft.rfftn(counts))
    frequencies = np.meshgrid(*map(fft.fftfreq, shape[:-1]), fft.rfftfreq(shape[-1]), indexing="ij", sparse=True)
    squared = sum(part.astype(np.float32) ** 2 for part in frequencies)
    # A band pass: the blur forgives the objects' own motion, and without the slow part a crowd is no peak.
    band = np.exp(-8 * squared) - np.exp(-120 * squared)
    correlation = fft.irfftn(spectra[0].conj() * spectra[1] * band, shape)
    peaks = []
    for _ in range(_PEAKS):
        at = np.array(np.unravel_index(correlation.argmax(), correlation.shape))
        correlation[np.ix_(*((at + np.arange(-1, 2)[:, None]) % shape).T)] = -np.inf
        peaks.append(((at + shape // 2) % shape - shape // 2) * width + corners[1] - corners[0])
    return peaks
