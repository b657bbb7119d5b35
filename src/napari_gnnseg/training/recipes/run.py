"""A whole training run, from a recipe and a data set to a calibrated model."""

from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import torch

from napari_gnnseg.benchmarking.bsds import examples
from napari_gnnseg.core.progress import Report
from napari_gnnseg.io.outputs.resuming import claim
from napari_gnnseg.models.config import Config
from napari_gnnseg.models.encoders.efficientnet import EfficientNetB0
from napari_gnnseg.models.model import Model
from napari_gnnseg.training.crops import Crops
from napari_gnnseg.training.loop import Run
from napari_gnnseg.training.maps import train_maps
from napari_gnnseg.training.recipes.calibration import calibrate_microscopy, calibrate_scenes
from napari_gnnseg.training.recipes.clips import read_footage
from napari_gnnseg.training.recipes.encoded_clips import EncodedClips
from napari_gnnseg.training.recipes.feature_cache import EncodedViews
from napari_gnnseg.training.recipes.microscopy import DATA_SETS
from napari_gnnseg.training.recipes.movie_pixels import train_movie_pixels
from napari_gnnseg.training.recipes.movie_regions import train_movie_regions
from napari_gnnseg.training.recipes.photo_pixels import train_pixels
from napari_gnnseg.training.recipes.region_stage import microscopy_example, scene_example, train_regions
from napari_gnnseg.training.recipes.settings import Recipe
from napari_gnnseg.training.recipes.views import Views


def train_recipe(recipe: Recipe, data: Path, work: Path, device: torch.device, report: Report) -> Model:
    """Fit weights on the training part of ``data`` and priors on its validation part, resuming from ``work``."""
    run = Run(recipe.pixel_steps, recipe.seed, work, report)
    if recipe.config.head == "motion":
        return _train_movies(recipe, data, work, device, run)
    if recipe.data is not None:
        return _train_microscopy(recipe, data, work, device, run)
    training, validation = examples(data, "train"), examples(data, "val")
    claim(work, {"recipe": asdict(recipe), "images": [example.image_path.name for example in training]})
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
    train_pixels(views, teacher, run, recipe.frozen_stages)
    example = partial(scene_example, views, recipe)
    train_regions(
        model,
        example,
        recipe.region_passes * views.per_pass,
        replace(run, steps=recipe.region_steps),
        recipe.region_batch,
    )
    calibrate_scenes(model, validation, report)
    return model


def _train_microscopy(recipe: Recipe, data: Path, work: Path, device: torch.device, run: Run) -> Model:
    training, validation = DATA_SETS[str(recipe.data)](data, recipe.seed)
    claim(work, {"recipe": asdict(recipe), "images": len(training)})
    torch.manual_seed(recipe.seed)
    model = Model(recipe.config).to(device)
    crops = Crops(training, recipe.crop, [1] * len(training), recipe.jitter, recipe.diameters, any_stain=True)
    train_maps(model, crops, run, rate=3e-3)
    example = partial(microscopy_example, model, replace(crops, side=2 * recipe.crop), run.seed)
    train_regions(
        model,
        example,
        recipe.region_passes * len(training),
        replace(run, steps=recipe.region_steps),
        recipe.region_batch,
    )
    calibrate_microscopy(model, validation, run.report)
    return model


def _train_movies(recipe: Recipe, data: Path, work: Path, device: torch.device, run: Run) -> Model:
    footage = read_footage(data)
    claim(work, {"recipe": asdict(recipe), "clips": len(footage)})
    torch.manual_seed(recipe.seed)
    model = Model(recipe.config).eval().to(device)
    count = recipe.cached_passes * len(footage)
    clips = EncodedClips(footage, model, work / "features", recipe.seed, count)
    train_movie_pixels(clips, run)
    fresh = range(count, count + recipe.region_passes * len(footage))
    train_movie_regions(clips, fresh, replace(run, steps=recipe.region_steps))
    return model
