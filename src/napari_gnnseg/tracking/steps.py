"""What the linker needs to know of each frame: its objects' moments, brightness and overlaps with the frame before."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement, repeat

import numpy as np

from napari_gnnseg.core.boxes import Box
from napari_gnnseg.core.labels import Runs, Sums, moments


@dataclass(frozen=True)
class LinkStep:
    """The objects of one frame, or of one box of it, one to a row. All lengths are in pixels."""

    labels: np.ndarray
    """In ascending order."""
    moments: np.ndarray
    """The number of pixels, and the sums of their coordinates. A point counts as one pixel."""
    products: np.ndarray | None = None
    """The sums of the products of each two coordinates. None for points, which have no size or shape."""
    intensities: np.ndarray | None = None
    """The sums of the image and of its square, if there is an image."""
    overlaps: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None
    """A label in the frame before, a label in this one, and the pixels they share. Repeated pairs add up."""

    @staticmethod
    def of(parts: Sequence["LinkStep"]) -> "LinkStep":
        """Add up the boxes of one frame."""

        def added(name: str) -> np.ndarray | None:
            if getattr(parts[0], name) is None:
                return None
            return Sums.of([Sums(part.labels, getattr(part, name)) for part in parts]).values

        whole = Sums.of([Sums(part.labels, part.moments) for part in parts])
        shared = [part.overlaps for part in parts if part.overlaps is not None]
        overlaps = None
        if shared:
            before, after, pixels = map(np.concatenate, zip(*shared, strict=True))
            overlaps = before, after, pixels
        return LinkStep(whole.keys, whole.values, added("products"), added("intensities"), overlaps)


def steps_of(
    frames: Iterable[np.ndarray], box: Box | None = None, images: Iterable[np.ndarray | None] | None = None
) -> Iterator[LinkStep]:
    """Yield what `link` needs to know of each frame of labels, or of the same ``box`` of each.

    Each of ``images`` has the shape of its frame, or channels last.
    """
    before = None
    for frame, image in zip(frames, repeat(None) if images is None else images, strict=False):
        runs = Runs(frame)
        labels, sums = moments(runs, box)
        intensities = None if image is None else _intensities(runs, image)
        overlaps = None if before is None else _overlaps(before, runs)
        yield LinkStep(labels, sums, _products(runs, box), intensities, overlaps)
        before = runs


def steps_of_points(
    points_per_frame: Iterable[np.ndarray], labels_per_frame: Iterable[np.ndarray] | None = None
) -> Iterator[LinkStep]:
    """Yield what `link` needs to know of each frame's points, of shape (n, 2) or (n, 3).

    The points of a frame are labelled 1 to n in their order, unless they have labels of their own.
    """
    for points, given in zip(points_per_frame, repeat(None) if labels_per_frame is None else labels_per_frame):  # noqa: B905
        labels = np.arange(1, len(points) + 1) if given is None else np.asarray(given)
        order = np.argsort(labels)
        yield LinkStep(labels[order], np.column_stack([np.ones(len(points)), points])[order])


def _products(runs: Runs, box: Box | None) -> np.ndarray:
    """Sum the product of each two coordinates over each object."""
    middles = np.array(np.unravel_index(runs.starts, runs.shape), float)
    middles[-1] += (runs.lengths - 1) / 2
    if box:
        middles += [[span.start] for span in box]
    products = [first * second for first, second in combinations_with_replacement(middles, 2)]
    products[-1] += (runs.lengths.astype(float) ** 2 - 1) / 12  # The variance along the run itself.
    return np.column_stack([runs.total(product * runs.lengths) for product in products])


def _intensities(runs: Runs, image: np.ndarray) -> np.ndarray:
    """Sum the mean of the channels, and its square, over each object."""
    grey = np.asarray(image, np.float32).reshape(int(np.prod(runs.shape)), -1).mean(1)
    grey = np.nan_to_num(grey, nan=0, posinf=0, neginf=0).astype(float)
    return np.column_stack([runs.total(np.add.reduceat(values, runs.starts)) for values in (grey, grey**2)])


def _overlaps(first: Runs, second: Runs) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Count the pixels that each two objects share. It pairs the objects' rows, since ids may fill all 64 bits."""
    starts = np.union1d(first.starts, second.starts)
    lengths = np.diff(starts, append=np.prod(first.shape))
    u, v = (runs.rows[np.searchsorted(runs.starts, starts, "right") - 1] for runs in (first, second))
    pairs, which = np.unique(u * len(second.ids) + v, return_inverse=True)
    before, after = first.ids[pairs // len(second.ids)], second.ids[pairs % len(second.ids)]
    both = (before != 0) & (after != 0)
    return before[both], after[both], np.bincount(which, lengths)[both]
