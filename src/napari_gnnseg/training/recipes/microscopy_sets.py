"""The public sets that `nuclei`, `cells` and the classifier learn from, and how often each is drawn."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from napari_gnnseg.core.intensity.normalisation import normalise
from napari_gnnseg.io.registry import read_image
from napari_gnnseg.training.labelled import UNKNOWN, Labelled
from napari_gnnseg.training.recipes import synthetic
from napari_gnnseg.training.recipes.microscopy import Split

# One image in so many is kept for choosing settings. Of DSB2018 it is the last 64.
_HELD_OUT, _HELD_OUT_OF_DSB = 8, 64
_VOLUMES = 24


@dataclass(frozen=True)
class DataSet:
    folder: str
    """Below the data folder. It has ``train/images`` and ``train/labels``."""
    share: float
    """How often its crops are drawn, compared with those of the other sets."""
    variants: Sequence[Sequence[int] | None] = (None,)
    """The choices of channels that it is shown with. None is all of them."""
    spacing: Sequence[float] = (1.0, 1.0, 1.0)

    @property
    def name(self) -> str:
        return Path(self.folder).name


_NUCLEI, _CELLS, _MEMBRANES = (f"microscopy/{kind}/" for kind in ("nuclei", "cells", "membranes"))
NUCLEI_SETS = (
    DataSet("DSB2018", 27),
    DataSet(_NUCLEI + "S-BSST265", 12),
    DataSet(_NUCLEI + "U2OS", 2),
    DataSet(_NUCLEI + "DeepCell", 3),
    DataSet(_NUCLEI + "MoNuSeg", 15),
    DataSet(_NUCLEI + "CoNSeP", 11),
    DataSet(_NUCLEI + "brain-tumour", 5),
    DataSet(_NUCLEI + "BBBC050-3D", 8, spacing=(1.75, 0.8, 0.8)),
)
CELL_SETS = (
    # Red is the nuclear stain, and green the cytoplasm.
    DataSet(_CELLS + "Cellpose", 19, variants=(None, [1])),
    DataSet(_CELLS + "LIVECell", 15),
    # The nuclear stain is read as a second channel.
    DataSet(_CELLS + "DeepCell", 11, variants=(None, [0])),
    DataSet(_CELLS + "Usiigaci", 10),
    DataSet(_CELLS + "T-cells", 7),
    DataSet(_CELLS + "particles", 8),
    DataSet(_CELLS + "pebbles", 3.5),
    DataSet(_CELLS + "powder", 2),
    DataSet(_CELLS + "cornea", 2),
    DataSet(_CELLS + "epithelium", 2.5),
    DataSet(_CELLS + "E-coli", 3),
    DataSet(_CELLS + "Omnipose", 3.5),
    DataSet(_CELLS + "bacteria-fluorescent", 1.5),
    DataSet(_CELLS + "yeast-phase", 3),
    DataSet(_CELLS + "yeast-traps", 1.5),
)
WALLED_SETS = (DataSet(_MEMBRANES + "C-elegans-3D", 2), DataSet(_MEMBRANES + "plant-3D", 1))
"""Volumes of cells with stained membranes."""


def nuclei_data(data: Path, seed: int) -> Split:
    """Return the real sets of nuclei, and made-up volumes."""
    training, validation = read_sets(data, NUCLEI_SETS)
    with ThreadPoolExecutor() as pool:
        volumes = list(pool.map(lambda index: synthetic.nuclei(np.random.default_rng([seed, index])), range(_VOLUMES)))
    return [*training, *with_share(volumes, 13)], validation


def cell_data(data: Path, seed: int) -> Split:
    """Return the sets of cells, and a few of nuclei, since a cell with only a nuclear stain is its nucleus."""
    training, validation = read_sets(data, [*CELL_SETS, *WALLED_SETS])
    nuclei = read_sets(data, [one for one in NUCLEI_SETS if one.name in ("S-BSST265", "BBBC050-3D")])[0]
    return [*training, *with_share(nuclei, 4)], validation


def read_sets(data: Path, sets: Sequence[DataSet]) -> Split:
    """Return the examples to fit weights on, and a part of each set to choose settings on."""
    training: list[Labelled] = []
    validation: list[Labelled] = []
    with ThreadPoolExecutor() as pool:
        for one in sets:
            folder = data / one.folder / "train"
            if not (paths := sorted((folder / "images").glob("[!.]*"))):
                raise ValueError(f"{folder / 'images'} holds no image.")
            held = [_is_held_out(one, index, len(paths)) for index in range(len(paths))]
            examples = list(pool.map(partial(_read_variants, one), paths))
            validation += [variants[0] for variants, out in zip(examples, held, strict=True) if out]
            own = [x for variants, out in zip(examples, held, strict=True) if not out for x in variants]
            training += with_share(own, one.share)
    return training, validation


def with_share(examples: Sequence[Labelled], share: float) -> list[Labelled]:
    """Scale the weights of the ``examples`` so that they add up to ``share``."""
    total = sum(example.weight for example in examples)
    return [replace(example, weight=share * example.weight / total) for example in examples]


def _is_held_out(one: DataSet, index: int, count: int) -> bool:
    if one.name == "DSB2018":
        return index >= count - min(_HELD_OUT_OF_DSB, count // 2)
    return count > _HELD_OUT // 2 + 1 and index % _HELD_OUT == _HELD_OUT // 2


def _read_variants(one: DataSet, path: Path) -> list[Labelled]:
    folder = path.parents[1]
    labels = read_image(next((folder / "labels").glob(f"{path.stem}.*")), ids=True).data.astype(np.int32)
    image = read_image(path).data.reshape(*labels.shape, -1)[..., :3]
    for nuclear in (folder / "nuclear").glob(f"{path.stem}.*"):
        image = np.dstack([image, read_image(nuclear).data])
    for known in (folder / "known").glob(f"{path.stem}.*"):
        labels[(read_image(known).data == 0) & (labels == 0)] = UNKNOWN
    labels = labels.reshape(-1, *labels.shape[-2:])

    # An image with more objects has more to teach, but not in proportion.
    weight = (np.count_nonzero(np.bincount(labels[labels > 0])) + 5) ** 0.4
    pictures = (normalise(image if x is None else image[..., x], None, "stains")[0] for x in one.variants)
    return [Labelled(x.reshape(*labels.shape, 3), labels, one.spacing, weight, one.name) for x in pictures]
