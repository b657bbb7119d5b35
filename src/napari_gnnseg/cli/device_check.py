"""Running every part on a device, comparing a GPU with the CPU, and measuring the speed, all on sample data."""

import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree
from skimage.segmentation import find_boundaries

import napari_gnnseg as gs
from graph_ops import spectral_filter
from napari_gnnseg.core.options import (
    CELL_MODEL,
    MICROSCOPY_MODEL,
    PARTITION_MODEL,
    PHOTO_MODEL,
    VIDEO_MODEL,
    shipped_models,
)
from napari_gnnseg.io.source import Source
from napari_gnnseg.metrics.regions import region_scores
from napari_gnnseg.models.catalog import megabytes_to_fetch
from napari_gnnseg.plugin import samples
from napari_gnnseg.segmentation.guessing import Guesser
from napari_gnnseg.segmentation.scale import resize

_FRAME = 480, 854


def _rand_index(found: np.ndarray, expected: np.ndarray) -> float:
    return region_scores(found, expected[None]).rand_index


def _rand_index_of_objects(found: np.ndarray, expected: np.ndarray) -> float:
    """Leave the background out, because its many pixels would hide a wrong link."""
    shared = (found > 0) & (expected > 0)
    return _rand_index(found[shared], expected[shared])


def _cosine(found: np.ndarray, expected: np.ndarray) -> float:
    return float(np.vdot(found, expected) / np.linalg.norm(found) / np.linalg.norm(expected))


def _ratio(found: np.ndarray, expected: np.ndarray) -> float:
    smaller, larger = sorted([found.sum(), expected.sum()])
    return float(smaller / larger)


@dataclass(frozen=True)
class Part:
    """One part of the product, and how its results on two devices are compared."""

    run: Callable[..., np.ndarray]
    """It is called with ``device=``."""
    compare: Callable[[np.ndarray, np.ndarray], float] = _rand_index
    """It gives 1 for equal results."""
    least: float = 0.95
    """The least agreement that reduced precision can explain."""
    megabytes: int = 0
    """The size of the download that the part still needs."""

    def check(self, device: torch.device) -> tuple[bool, str]:
        """Return whether the part passes, and the outcome in words. One that needs a download is left out."""
        if self.megabytes:
            return (
                True,
                f"not checked, because it must first download {self.megabytes} MB. Use it once to fetch that.",
            )
        try:
            found = self.run(device=str(device))
        except Exception as error:  # The other parts are still worth checking.
            return False, f"FAILED with {type(error).__name__}: {error}"
        if not np.isfinite(found).all() or found.min() == found.max():
            return False, "FAILED, because its result is blank or not finite"
        if device.type == "cpu":
            return True, "works"
        agreement = self.compare(found, self.run(device="cpu"))
        passed = agreement >= self.least
        return passed, f"{agreement:.4f} (at least {self.least})" + ("" if passed else " FAILED")


def parts() -> dict[str, Part]:
    """Return a check for each shipped model, and for each of the other parts that have a network or use a GPU."""
    logging.getLogger("napari_gnnseg").setLevel(logging.WARNING)
    photo, time_lapse = samples.coffee()[0][0][::4, ::4], samples.time_lapse()[0][0]
    nuclei, dividing = time_lapse[:2, :128, :128], time_lapse[4:8, :128, 128:]
    movie, masks = (layer[0][:8, ::2, ::2] for layer in samples.noisy_masks())
    segment = partial(gs.segment, progress=False)
    by_model = {
        PHOTO_MODEL: partial(segment, np.stack([photo, photo[::-1]]), axes="IYXC"),
        MICROSCOPY_MODEL: partial(segment, samples.nuclei_3d()[0][0][:12, :64, :64], axes="ZYX", spacing=(3, 1, 1)),
        CELL_MODEL: partial(segment, nuclei, axes="IYX"),
        PARTITION_MODEL: partial(segment, _walls()),
        VIDEO_MODEL: partial(segment, movie[:4], axes="TYXC"),
    }
    models = {
        name: Part(partial(by_model.get(name, partial(segment, photo)), model=name), megabytes=megabytes_to_fetch(name))
        for name in shipped_models()
    }
    return models | {
        "choice of model": Part(partial(_votes, nuclei[0]), _cosine),
        "lifted": Part(partial(segment, photo[:60, :80], model=PHOTO_MODEL, method="lifted")),
        "linking": Part(partial(segment, dividing, axes="TYX", model=MICROSCOPY_MODEL), _rand_index_of_objects),
        "corrections": Part(partial(_redrawn, nuclei[0])),
        "refine": Part(partial(gs.refine, masks, image=movie, progress=False)),
        "spectral filter": Part(partial(_filtered, movie), _cosine, 0.999),
        "training nuclei": Part(partial(_losses, nuclei[0], MICROSCOPY_MODEL), _ratio, 0.9),
        "training photo": Part(partial(_losses, photo, PHOTO_MODEL), _ratio, 0.9),
    }


def _walls() -> np.ndarray:
    """Return an image of nine cells that fill it, and have bright walls."""
    rng = np.random.default_rng(0)
    centres = (np.indices((3, 3)).reshape(2, -1).T + rng.uniform(0.3, 0.7, (9, 2))) * 32
    cells = KDTree(centres).query(np.moveaxis(np.indices((96, 96)), 0, -1))[1]
    return gaussian_filter(find_boundaries(cells).astype(float), 0.8) + rng.normal(0, 0.05, cells.shape)


def _votes(image: np.ndarray, *, device: str) -> np.ndarray:
    return np.asarray(Guesser(Source(image, None, None)).votes(torch.device(device)))


def _redrawn(nuclei: np.ndarray, *, device: str) -> np.ndarray:
    """Remove the brightest nucleus, and add it again by a click."""
    graph = gs.build_graph(nuclei, model=MICROSCOPY_MODEL, device=device, progress=False)
    click = np.unravel_index(gaussian_filter(nuclei, 5).argmax(), nuclei.shape)
    session = graph.edit(drop=[click])
    session.apply("add", [click])
    return session.result()


def _filtered(movie: np.ndarray, *, device: str) -> np.ndarray:
    return spectral_filter(torch.from_numpy(movie[..., 1] / np.float32(255)).to(device)).cpu().numpy()


def _losses(image: np.ndarray, base: str, *, device: str) -> np.ndarray:
    """Train a model for a few steps on its own labels, and return the losses."""
    truth, losses = gs.segment(image, model=base, device="cpu", progress=False), list[float]()
    gs.train(image, truth, base=base, steps=3, device=device, progress=False, on_loss=losses.append)
    return np.array(losses)


def throughput(device: torch.device) -> Iterator[tuple[str, float]]:
    """Yield the description and the rate of each speed test."""
    logging.getLogger("napari_gnnseg").setLevel(logging.WARNING)
    count = 8 if device.type == "cpu" else 128
    picture = resize(samples.coffee()[0][0], _FRAME)
    stack = np.stack([np.roll(picture, 5 * shift, 1) for shift in range(count)])
    clip = torch.from_numpy(stack[..., 1] / np.float32(255)).to(device)

    nuclei = samples.time_lapse()[0][0]
    fields = np.stack([np.tile(nuclei[n % len(nuclei)], (4, 4)) for n in range(count // 4)])
    segment = partial(gs.segment, device=str(device), progress=False)

    def rate(amount: float, call: Callable[[], Any]) -> float:
        call()
        start = time.perf_counter()
        call()
        return amount / (time.perf_counter() - start)

    # Reading a value waits for the device.
    yield (
        "frames/s of 480x854 through five spectral iterations",
        rate(count, lambda: float(spectral_filter(clip).sum())),
    )
    yield "images/s of 480x854 with photo", rate(count, partial(segment, stack, axes="IYXC", model=PHOTO_MODEL))
    megapixels = rate(fields.size / 1e6, partial(segment, fields, axes="IYX", model=MICROSCOPY_MODEL))
    yield "megapixels/s with nuclei, in images of 1024x1024", megapixels
