"""Training the classifier that chooses the model and the scale, on views of any kind of image at any zoom."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from napari_gnnseg.core.devices import fast_precision
from napari_gnnseg.core.intensity.normalisation import normalise
from napari_gnnseg.io.registry import read_image
from napari_gnnseg.models.classifier import SIZE_BINS, SUBJECTS, VIEW_SIDE, Classifier, size_bin
from napari_gnnseg.training import made_up, staining
from napari_gnnseg.training.batches import Batches
from napari_gnnseg.training.crops import section, warp
from napari_gnnseg.training.labelled import Labelled
from napari_gnnseg.training.loop import Run, fit, rate_groups
from napari_gnnseg.training.object_crops import ObjectCrops, empty_crop
from napari_gnnseg.training.random_fields import blur, log_uniform, smooth_noise, spots, texture
from napari_gnnseg.training.recipes.microscopy import membrane_examples
from napari_gnnseg.training.recipes.microscopy_sets import CELL_SETS, WALLED_SETS, nuclei_data, read_sets, with_share

# How often each of the subjects is drawn.
_CHANCES = (0.36, 0.34, 0.08, 0.22)
_DIAMETERS = (1.5, 170)
# A size's neighbouring bins are nearly right too. This is the width of its target, in bins.
_SIZE_SPREAD = 0.5


@dataclass(frozen=True)
class Views:
    """Draws the classifier's examples."""

    crops: Sequence[ObjectCrops]
    """The images of each of the `SUBJECTS`."""

    def draw(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return a view, the index of its subject, and its objects' diameter, which is NaN if it has no meaning."""
        subject = int(rng.choice(len(SUBJECTS), p=_CHANCES))
        if SUBJECTS[subject] in ("nuclei", "cells"):
            picture, diameter = _view_of_objects(rng, self.crops[subject])
        else:
            picture, diameter = _view_of_scene(rng, self.crops[subject]), np.nan
        if rng.random() < 0.04:
            staining.add_scale_bar(rng, picture, np.zeros(picture.shape[:2], int))
        return picture, np.array(subject), np.array(diameter, np.float32)


def read_views(data: Path, seed: int) -> Views:
    """Read the training images of all four subjects from the data folder."""
    nuclei = nuclei_data(data, seed)[0]
    # Each set of cells is a kind of its own, so all are drawn equally often. Cellpose has several kinds.
    cells = []
    for one in CELL_SETS:
        cells += with_share(read_sets(data, [one])[0], 3 if one.name == "Cellpose" else 1)
    membranes = [*membrane_examples(data)[0], *read_sets(data, WALLED_SETS)[0]]
    photos = []
    for path in sorted((data / "BSDS500" / "images" / "train").glob("[!.]*.jpg")):
        picture = normalise(read_image(path).data, None, "stains")[0]
        photos.append(Labelled(picture[None], np.zeros((1, *picture.shape[:2]), np.int32)))
    return Views([ObjectCrops(x, VIEW_SIDE, cells=x is cells) for x in (nuclei, cells, membranes, photos)])


def train_classifier(classifier: Classifier, views: Views, run: Run, batch: int) -> None:
    """Fit the classifier to the subjects and the sizes of random views."""
    device = next(classifier.parameters()).device
    batches = Batches(views.draw, batch, run, device)

    def loss_at(step: int, rng: np.random.Generator) -> Tensor:
        pictures, subjects, diameters = (part.to(device) for part in batches.take(step))
        with fast_precision(device):
            subject_logits, size_logits = classifier(pictures)
        apart = torch.arange(SIZE_BINS, device=device) - size_bin(diameters.nan_to_num(1))[:, None]
        sizes = (-0.5 * (apart / _SIZE_SPREAD) ** 2).softmax(1) * diameters.isfinite()[:, None]
        return F.cross_entropy(subject_logits, subjects, label_smoothing=0.02) + F.cross_entropy(size_logits, sizes)

    groups = rate_groups(classifier.encoder, rate=2e-4, decay=0.05) + rate_groups(
        classifier.head, rate=2e-3, decay=0.05
    )
    fit(classifier, groups, loss_at, run, stage="classifier")


def _view_of_objects(rng: np.random.Generator, crops: ObjectCrops) -> tuple[np.ndarray, float]:
    chance = rng.random()
    if chance < 0.1 and not crops.cells:
        # An empty image counts as one of tiny objects, so that it is never shrunk until its patches look like some.
        return empty_crop(rng, VIEW_SIDE, finest=4).picture, _DIAMETERS[0]
    example = crops.pick(rng)
    usual = example.diameter if example.diameter > 0 else 20
    diameter = log_uniform(rng, *_DIAMETERS) if rng.random() < 0.55 else usual * log_uniform(rng, 0.25, 1.3)
    if chance > 0.78 and diameter > 2.5:
        if rng.random() < 0.3:
            layout = made_up.lattice_layout(rng, VIEW_SIDE, diameter)
        else:
            layout = made_up.random_layout(rng, VIEW_SIDE, diameter, cells=crops.cells)
        return _with_large_blob(rng, crops.make_up(rng, layout, diameter), layout, diameter), diameter

    picture, labels, steps = section(rng, example, diameter / usual, stretched=True)
    picture, labels = warp(rng, picture, labels, steps, VIEW_SIDE, mirrored=True)
    if diameter > 1.3 * usual and rng.random() < 0.8:
        picture = _with_fine_detail(rng, picture, labels)
    is_tissue = not crops.cells and not np.array_equal(picture[..., 0], picture[..., 2])
    if is_tissue and rng.random() < 0.4:
        picture = _with_dark_cytoplasm(rng, picture, labels, diameter)
    if not crops.cells and not is_tissue and rng.random() < 0.3:
        picture = _with_few_photons(rng, picture)
    picture = _with_large_blob(rng, picture, labels, diameter)
    return crops.restain(rng, picture, labels, max(diameter, 6)), diameter if example.diameter > 0 else np.nan


def _view_of_scene(rng: np.random.Generator, crops: ObjectCrops) -> np.ndarray:
    example = crops.pick(rng)
    # A small image that is shrunk and mirrored makes a regular pattern, which would pass for a sign of its subject.
    least_zoom = min(max(0.2, 0.6 * VIEW_SIDE / max(example.labels.shape)), 1)
    picture, labels, steps = section(rng, example, log_uniform(rng, least_zoom, 1.5), stretched=True)
    image = warp(rng, picture, labels, steps, VIEW_SIDE, mirrored=True)[0] * np.float32(1 / 255)
    if rng.random() < 0.4:
        image = staining.as_grey(image)
    return staining.degrade(rng, image, strength=0.6)


def _with_few_photons(rng: np.random.Generator, picture: np.ndarray) -> np.ndarray:
    """Show grey nuclei as they look deep in a tissue: hazy and very noisy, or smoothed as a noisy volume is."""
    image = picture[..., 0] / np.float32(255)
    image += blur(image, 10) * rng.uniform(0, 1) + texture(rng, image.shape, 0.3) * rng.uniform(0, 0.3)
    counted = blur(rng.poisson(image * log_uniform(rng, 3, 40)), rng.choice([0, 1.3]))
    return cv2.convertScaleAbs(staining.combine(rng, [counted]), alpha=255)


def _with_large_blob(rng: np.random.Generator, picture: np.ndarray, labels: np.ndarray, diameter: float) -> np.ndarray:
    """Now and then add one large object among many small ones, which must not set the scale."""
    if diameter > 20 or rng.random() > 0.3 or len(np.unique(labels)) < 8:
        return picture
    mask = np.zeros(labels.shape, np.uint8)
    radii = min(diameter * log_uniform(rng, 1.5, 8), 45) * rng.uniform(0.8, 1.2, 2)
    cv2.ellipse(mask, rng.integers(VIEW_SIDE, size=2).tolist(), radii.astype(int).tolist(), 0, 0, 360, 1, -1)
    share = blur(mask, rng.uniform(0.3, 1.5))[..., None]
    shade = picture[labels > 0].mean(0) * texture(rng, labels.shape, rng.choice([0, 0.2]))[..., None]
    return (picture * (1 - share) + shade * rng.uniform(0.9, 1.8) * share).clip(0, 255).astype(np.uint8)


def _with_fine_detail(rng: np.random.Generator, picture: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Give an enlarged picture the grain and granules that a higher magnification would show inside the objects."""
    granules = spots(rng, labels.shape, log_uniform(rng, 5e-4, 0.02), log_uniform(rng, 0.7, 3.5))
    detail = texture(rng, labels.shape, rng.uniform(0, 0.3)) - 1 + granules * rng.uniform(-0.6, 1.5)
    return (picture * (1 + detail * (labels > 0))[..., None]).clip(0, 255).astype(np.uint8)


def _with_dark_cytoplasm(
    rng: np.random.Generator, picture: np.ndarray, labels: np.ndarray, diameter: float
) -> np.ndarray:
    """Stain the cytoplasm of the crowded parts of a tissue, as an antibody does, until the nuclei are faint."""
    absorbed = -np.log(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY) / np.float32(300) + 0.15)
    inside = blur(labels > 0, 0.7)
    crowding = blur(inside, max(diameter * 0.7, 1)) + 0.05 * smooth_noise(rng, labels.shape, max(3 * diameter, 8))
    stained = ((crowding - np.quantile(crowding, rng.uniform(0.1, 0.7))) * 15).clip(0, 1)
    brown = stained * (absorbed + rng.uniform(0, 0.5)) * (1 - rng.uniform(0.3, 1) * inside) * rng.uniform(0.8, 2.5)
    blue = absorbed * rng.uniform(0.2, 0.7) * np.sqrt(inside + 0.3)
    image = staining.combine(rng, staining.transmitted_light(rng, blue, brown))
    return cv2.convertScaleAbs(image, alpha=255)
