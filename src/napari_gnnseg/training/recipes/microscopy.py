"""The public data sets, and the made-up volumes, that `membranes` learns from."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from skimage.measure import label

from napari_gnnseg.core.intensity.normalisation import to_rgb8
from napari_gnnseg.io.registry import read_image
from napari_gnnseg.training.labelled import Labelled, fill_walls
from napari_gnnseg.training.recipes import synthetic

Split = tuple[list[Labelled], list[Labelled]]
"""The examples to fit weights on, and those to choose settings on."""


def membrane_examples(data: Path) -> Split:
    """``data`` holds FlyEM-gala, ISBI2012 and PlantSeg. A quarter of FlyEM's training volume is held out."""
    fly = _labelled(*(_volume(data / "FlyEM-gala" / f"train-{name}.h5", "stack") for name in ("image", "gt.lzf")))
    fly = replace(fly, labels=fill_walls(fly.labels))
    split = 3 * fly.labels.shape[2] // 4
    train, held = (Labelled(fly.picture[:, :, x], fly.labels[:, :, x], weight=4) for x in np.s_[:split, split:])
    sections = [
        replace(_labelled(image, fill_walls(label(walls > 0, connectivity=1))), weight=0.12)
        for image, walls in _pairs(data / "ISBI2012" / "image", data / "ISBI2012" / "label")
    ]
    ovule = _labelled(*(_volume(data / "PlantSeg" / "sample_ovule.h5", name) for name in ("raw", "label")))
    ovule = replace(ovule, labels=fill_walls(ovule.labels), spacing=(0.235, 0.15, 0.15), weight=0.4)
    return [train, *sections[:-3], ovule], [*sections[-3:], held]


def membrane_data(data: Path, seed: int) -> Split:
    training, validation = membrane_examples(data)
    rng = np.random.default_rng([seed, 3])
    made = [replace(synthetic.cells(rng, size), weight=0.1) for size in np.geomspace(12, 90, 20)]
    made.append(replace(synthetic.emptiness(rng), weight=0.25))
    return [*training, *made], validation


def _pairs(images: Path, labels: Path) -> list[tuple[np.ndarray, np.ndarray]]:
    if not (paths := sorted(images.glob("[!.]*.png"))):
        raise ValueError(f"{images} holds no PNG image.")
    return [(read_image(path).data, read_image(labels / path.name, ids=True).data) for path in paths]


def _volume(path: Path, name: str) -> np.ndarray:
    import h5py

    with h5py.File(path) as file:
        return file[name][()]


def _labelled(image: np.ndarray, labels: np.ndarray) -> Labelled:
    labels = labels.reshape(-1, *labels.shape[-2:])
    sheet = image.reshape(labels.size // labels.shape[2], labels.shape[2], -1)[..., :3]
    return Labelled(to_rgb8(sheet).reshape(*labels.shape, 3), labels.astype(np.int32))
