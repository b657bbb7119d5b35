"""Converting masks of any kind to the labels that are refined, and back."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from scipy import ndimage
from skimage.segmentation import watershed

from graph_ops import fuse_masks, spectral_vote

# Probabilities count as noisy if half of them are this far from the median of their neighbours.
_NOISE = 0.02


class Masks:
    """A window of ``masks`` as labels, after any ``others`` from other tools have voted on the foreground."""

    def __init__(self, masks: np.ndarray, others: Sequence[np.ndarray], kind: str | None, device: torch.device) -> None:
        self._dtype = masks.dtype
        self._ids: np.ndarray | None = None
        self._probability = share = _probability(masks, kind, "masks")
        self.certainty: np.ndarray | None = None
        """Up to 1 for each pixel, or None if it is 1 everywhere."""
        self.noisy = False
        if self._probability is not None:
            share = _denoised(self._probability, device)
            self.noisy, self._probability = share is not self._probability, share
            self.labels = (share > 0.5).view(np.uint8)
        else:
            self.labels = self._numbered(masks)
        if others:
            own = self.labels != 0 if share is None else share
            share = _fuse([own, *(_share(other) for other in others)], device)
            self.labels = _extend(self.labels, share)
            if self._probability is not None:
                self._probability = share
        if share is not None:
            margin = np.abs(2 * share - 1)
            # Relative to the tool's own range: some never go past 0.3 and 0.7.
            usual = np.percentile(margin.ravel()[:: margin.size // 100_000 | 1], 75)
            self.certainty = np.clip(margin / max(usual, 1e-3), 0.25, 1).astype(np.float16)

    def like_input(self, labels: np.ndarray, frames: slice) -> np.ndarray:
        """Convert some ``frames`` of the refined ``labels`` to the kind and dtype of the input."""
        if self._probability is None:
            return labels[frames].astype(self._dtype) if self._ids is None else self._ids[labels[frames]]
        was, now = self._probability > 0.5, labels[frames] > 0
        result = self._probability[frames].astype(np.result_type(self._dtype, np.float32))
        for side in (False, True):
            # A pixel that changes sides gets the usual value of its new side.
            if (changed := (now == side) & (was[frames] != side)).any():
                values = self._probability[was == side]
                result[changed] = np.median(values[:: len(values) // 10_000 + 1]) if len(values) else side
        return (result if self._dtype.kind == "f" else np.rint(result * _full_scale(self._dtype))).astype(self._dtype)

    def _numbered(self, masks: np.ndarray) -> np.ndarray:
        masks = np.nan_to_num(masks) if masks.dtype.kind == "f" else masks
        if masks.min() < 0:
            raise ValueError(f"masks has the id {masks.min()}. Pass 0 for the background, and ids above it.")
        if (largest := int(masks.max())) < 2**31:
            return masks.astype(np.uint8 if largest < 256 else np.int32, copy=False)
        self._ids = np.union1d(masks, np.zeros(1, masks.dtype)).astype(self._dtype)
        return np.searchsorted(self._ids, masks).astype(np.int32)


def _probability(masks: np.ndarray, kind: str | None, name: str) -> np.ndarray | None:
    """Return ``masks`` as values from 0 to 1, or None if they hold ids."""
    if masks.dtype.kind != "f":
        if kind is None and masks.dtype.kind == "u" and _shaded(masks):
            raise ValueError(
                f"{name} has many values that change from pixel to pixel, so it may be probabilities saved as "
                'integers, or a compressed image of a mask. Set kind to "probabilities" or "labels".'
            )
        soft = kind == "probabilities" and masks.dtype != bool
        return (masks / np.float32(_full_scale(masks.dtype))).clip(0, 1) if soft else None
    values = np.where(np.isnan(masks), 0, masks).astype(np.result_type(masks.dtype, np.float32), copy=False)
    low, high = values.min(), values.max()
    if kind != "probabilities" and np.isfinite(high) and np.array_equal(values, np.rint(values)):
        return None
    if kind != "labels" and low > -1e-3 and high < 1 + 1e-3:
        return values.clip(0, 1)
    raise ValueError(f"{name} has values from {low:g} to {high:g}. Pass probabilities from 0 to 1, or whole ids.")


def _full_scale(dtype: np.dtype) -> int:
    return int(np.iinfo(dtype).max) if dtype.itemsize <= 2 else 1


def _shaded(masks: np.ndarray) -> bool:
    """Whether many different values each occur mostly in runs of one pixel. An object is wider than that."""
    rows = masks.reshape(-1, masks.shape[-1])
    rows = rows[:: rows.size // 1_000_000 + 1] % np.uint32(65521)  # Few enough values to count.
    middle = rows[:, 1:-1]
    alone = (middle != rows[:, :-2]) & (middle != rows[:, 2:]) & (rows[:, :-2] != rows[:, 2:])
    counts, lone = (np.bincount(x.ravel().astype(int), minlength=1 << 16)[1:] for x in (middle, middle[alone]))
    shades = np.count_nonzero(2 * lone > counts)
    return bool(shades > 12 and 2 * shades > np.count_nonzero(counts))


def _denoised(probability: np.ndarray, device: torch.device) -> np.ndarray:
    rows = probability.reshape(-1, probability.shape[-1])
    rows = rows[:: rows.size // 100_000 + 1].astype(np.float32)
    if np.percentile(np.abs(rows - ndimage.median_filter(rows, (1, 3))), 75) < _NOISE:
        return probability
    # Within each plane only, for nothing is known of the motion yet.
    planes = torch.from_numpy(probability.reshape(-1, *probability.shape[2:])).float().to(device).clamp(0.01, 0.99)
    return spectral_vote(planes, alpha=0.1, kernel=(1, 5, 5), iterations=1).cpu().numpy().reshape(probability.shape)


def _share(masks: np.ndarray) -> np.ndarray:
    probability = _probability(masks, None, "also")
    return masks > 0 if probability is None else probability


def _fuse(shares: Sequence[np.ndarray], device: torch.device) -> np.ndarray:
    # The first tool breaks ties.
    weights = [2.1] + [2.0] * (len(shares) - 1)
    frames = (torch.from_numpy(np.stack(frame, dtype=np.float32))[None] for frame in zip(*shares, strict=True))
    return np.concatenate([fuse_masks(frame.to(device), weights).cpu().numpy() for frame in frames])


def _extend(labels: np.ndarray, share: np.ndarray) -> np.ndarray:
    """Fit ``labels`` to the pixels whose ``share`` is over a half. Each new pixel takes the nearest id."""
    inside, largest = share > 0.5, int(labels.max())
    if largest in (0, 1, 255) and largest == labels.min(where=labels > 0, initial=largest):
        return inside * np.uint8(max(largest, 1))
    grown = np.stack([watershed(~mask, ids, mask=mask) for ids, mask in zip(labels, inside, strict=True)])
    # An object that only the other tools have in some frame takes its id from the frame before, or after.
    for order in (range(len(grown)), range(len(grown))[::-1]):
        for before, t in pairwise(order):
            if (free := inside[t] & (grown[t] == 0)).any():
                seeds = np.where(np.isin(grown[before], grown[t]), 0, grown[before])
                grown[t] += watershed(~free, seeds, mask=free)
    return grown
