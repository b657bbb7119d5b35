"""A whole training run, from a recipe and a data set to a calibrated model."""

import json
from dataclasses import asdict
from pathlib import Path

import torch

from napari_gnnseg.atomic import atomic
from napari_gnnseg.bsds import examples
from napari_gnnseg.models.config import Config
from napari_gnnseg.models.efficientnet import EfficientNetB0
from napari_gnnseg.models.model import Model
from napari_gnnseg.progress import Report
from napari_gnnseg.training.calibration import calibrate
from napari_gnnseg.training.features import EncodedViews
from napari_gnnseg.training.pixels import train_pixels
from napari_gnnseg.training.recipes import Recipe
from napari_gnnseg.training.regions import train_regions
from napari_gnnseg.training.views import Views


def train(recipe: Recipe, data: Path, work: Path, device: torch.device, report: Report) -> Model:
    """Fit weights on the train split of ``data`` and priors on its val split, resuming from the folder ``work``."""
    training, validation = examples(data, "train"), examples(data, "val")
    _claim(work, {"recipe": asdict(recipe), "images": [example.image_path.name for example in training]})
    torch.manual_seed(recipe.seed)
    model = Model(recipe.config).eval()
    if isinstance(model.encoder, EfficientNetB0):
        model.encoder.load_pretrained()
    model.to(device)
    plain, cache = Views(training, recipe.config, recipe.seed), work / "features"
    if recipe.teacher is None:
        views, teacher = EncodedViews(plain, model, cache, recipe.cached_passes), None
    else:
        views = EncodedViews(plain, model, cache, cached_passes=0)
        teacher = EncodedViews(plain, Model(Config(recipe.teacher)).to(device), cache, recipe.cached_passes)
    train_pixels(views, teacher, recipe, work / "pixels.pt", report)
    train_regions(views, recipe, work / "regions.pt", report)
    calibrate(model, validation, report)
    return model


def _claim(work: Path, run: dict[str, object]) -> None:
    """Refuse to resume from what another run left."""
    path, text = work / "run.json", json.dumps(run)
    if not path.exists():
        with atomic(path) as partial:
            partial.write_text(text)
    elif path.read_text() != text:
        raise ValueError(f"{work} holds an unfinished run with other settings or images. Repeat those, or delete it.")
