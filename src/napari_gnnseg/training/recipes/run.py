"""A whole training run, from a recipe and a data set to a calibrated model."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

import torch

from napari_gnnseg.benchmarking.bsds import examples
from napari_gnnseg.core.progress import Report
from napari_gnnseg.io.outputs.resuming import claim
from napari_gnnseg.models.classifier import Classifier
from napari_gnnseg.models.config import Config
from napari_gnnseg.models.encoders.efficientnet import EfficientNetB0
from napari_gnnseg.models.linker import Linker
from napari_gnnseg.models.model import Model
from napari_gnnseg.models.refiner import Refiner
from napari_gnnseg.segmentation.corrections.outliner import Outliner
from napari_gnnseg.training.crops import Crops
from napari_gnnseg.training.loop import Run
from napari_gnnseg.training.maps import train_maps
from napari_gnnseg.training.object_crops import ObjectCrops
from napari_gnnseg.training.object_maps import train_object_maps
from napari_gnnseg.training.recipes.calibration import calibrate_microscopy, calibrate_scenes
from napari_gnnseg.training.recipes.classifier import read_views, train_classifier
from napari_gnnseg.training.recipes.feature_cache import EncodedViews
from napari_gnnseg.training.recipes.footage import find_footage
from napari_gnnseg.training.recipes.left_out import leave_out, score_left_out
from napari_gnnseg.training.recipes.linker import train_linker
from napari_gnnseg.training.recipes.microscopy import membrane_data
from napari_gnnseg.training.recipes.microscopy_sets import cell_data, nuclei_data
from napari_gnnseg.training.recipes.movies import MovieNetworks, train_movie_networks
from napari_gnnseg.training.recipes.object_regions import make_graphs, train_object_regions
from napari_gnnseg.training.recipes.outliner import read_parts, train_outliner
from napari_gnnseg.training.recipes.photo_pixels import train_pixels
from napari_gnnseg.training.recipes.refiner import train_refiner
from napari_gnnseg.training.recipes.refiner_clips import find_sequences
from napari_gnnseg.training.recipes.region_stage import microscopy_example, scene_example, train_regions
from napari_gnnseg.training.recipes.track_clips import read_movies
from napari_gnnseg.training.recipes.views import Views

Trained = Model | Classifier | Linker | Outliner | Refiner | MovieNetworks


@dataclass(frozen=True)
class Recipe:
    """A model's config, the function that trains it from scratch, and that function's settings."""

    train: Callable[["Recipe", Path, Path, torch.device, Run], Trained]
    """Called with the recipe, the data set's folder, the work folder, the device and the pixel stage's `Run`."""
    config: Config
    pixel_steps: int
    region_steps: int = 3000
    region_passes: int = 6
    """The region stage learns from this many views of each image."""
    frozen_stages: int | None = None
    """The encoder is fine-tuned from this stage on. None freezes all of it."""
    teacher: str | None = None
    """A frozen encoder whose features the fine-tuned one learns to predict."""
    cached_passes: int = 0
    """A frozen encoder, the model's or the teacher, runs on only this many views of each image, kept on disk."""
    seed: int = 0
    region_batch: int = 2
    batch: int = 48
    """The crops in each step of the pixel stage of `nuclei` and `cells`, or the views in one of the classifier."""
    leave_out: Sequence[str] = ()
    """The names of data sets that `nuclei` or `cells` does not learn from, and is scored on at the end."""


def train_recipe(recipe: Recipe, data: Path, work: Path, device: torch.device, report: Report) -> Trained:
    """Fit weights on the training part of ``data`` and priors on its validation part, resuming from ``work``."""
    return recipe.train(recipe, data, work, device, Run(recipe.pixel_steps, recipe.seed, work, report))


def train_on_photos(recipe: Recipe, data: Path, work: Path, device: torch.device, run: Run) -> Model:
    """Train and calibrate a model on BSDS500."""
    training, validation = examples(data, "train"), examples(data, "val")
    model = _start(recipe, work, images=[example.image_path.name for example in training]).eval()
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
    # The region stage gets views that the pixel stage has not seen, unless the views are cached and so repeat.
    unseen = 2 * recipe.pixel_steps + recipe.cached_passes * len(training)
    count, run = recipe.region_passes * len(training), replace(run, steps=recipe.region_steps)
    train_regions(model, lambda index: scene_example(views, unseen + index), count, run, recipe.region_batch)
    calibrate_scenes(model, validation, run.report)
    return model


def train_on_objects(recipe: Recipe, data: Path, work: Path, device: torch.device, run: Run, *, cells: bool) -> Model:
    """Train and calibrate a model on the sets of whole ``cells``, or on those of nuclei."""
    split = (cell_data if cells else nuclei_data)(data, recipe.seed)
    training, validation, left_out = leave_out(split, recipe.leave_out)
    model = _start(recipe, work, images=len(training))
    model.encoder.load_pretrained()
    model.to(device)
    crops = ObjectCrops(training, 192, cells=cells, with_cytoplasm=not cells)
    train_object_maps(model, crops, run, recipe.batch)
    graphs = make_graphs(model, crops, recipe.region_passes * len(training), run)
    train_object_regions(model, graphs, replace(run, steps=recipe.region_steps), recipe.region_batch)
    calibrate_microscopy(model, validation, run.report)
    score_left_out(model, left_out, run.report)
    return model


def train_on_subjects(recipe: Recipe, data: Path, work: Path, device: torch.device, run: Run) -> Classifier:
    """Train the classifier on the sets of all the models that it chooses among."""
    views = read_views(data, recipe.seed)
    _claim(recipe, work, images=[len(crops.examples) for crops in views.crops])
    classifier = Classifier()
    classifier.encoder.load_pretrained()
    train_classifier(classifier.to(device), views, run, recipe.batch)
    return classifier


def train_on_tracks(recipe: Recipe, data: Path, work: Path, device: torch.device, run: Run) -> Linker:
    """Train the linker on simulations, and on the tables of real tracks in ``tracks/train``."""
    movies = read_movies(data / "tracks" / "train")
    _claim(recipe, work, movies=[movie.name for movie in movies])
    linker = Linker()
    train_linker(linker.to(device), movies, run)
    return linker


def train_on_clicks(recipe: Recipe, data: Path, work: Path, device: torch.device, run: Run) -> Outliner:
    """Train the outliner on simulated clicks in the training images of `nuclei` and `cells`."""
    parts = read_parts(data, run)
    _claim(recipe, work, parts=len(parts))
    outliner = Outliner()
    train_outliner(outliner.to(device), parts, run, recipe.batch)
    return outliner


def train_on_masks(recipe: Recipe, data: Path, work: Path, device: torch.device, run: Run) -> Refiner:
    """Train the filters of `refine` on damaged masks of the sequences in ``DAVIS-train``, and of made-up cells."""
    sequences = find_sequences(data)
    _claim(recipe, work, sequences=[masks.name for _, masks in sequences])
    refiner = Refiner()
    train_refiner(refiner.to(device), sequences, recipe.cached_passes, run)
    return refiner


def train_on_membranes(recipe: Recipe, data: Path, work: Path, device: torch.device, run: Run) -> Model:
    """Train and calibrate a model on images that membranes divide."""
    training, validation = membrane_data(data, recipe.seed)
    model = _start(recipe, work, images=len(training)).to(device)
    crops = Crops(training, 96, [1] * len(training), jitter=0.4, any_stain=True)
    train_maps(model, crops, run, rate=3e-3)
    example = partial(microscopy_example, model, replace(crops, side=2 * crops.side), run.seed)
    count, run = recipe.region_passes * len(training), replace(run, steps=recipe.region_steps)
    train_regions(model, example, count, run, recipe.region_batch)
    calibrate_microscopy(model, validation, run.report)
    return model


def train_on_movies(recipe: Recipe, data: Path, work: Path, device: torch.device, run: Run) -> MovieNetworks:
    """Train a model and a selector on whole sequences. The model keeps the priors of the recipe's config."""
    footage = find_footage(data)
    model = _start(recipe, work, sequences=[one.name for one in footage]).eval().to(device)
    return train_movie_networks(model, footage, recipe.cached_passes, run, recipe.region_steps)


def _start(recipe: Recipe, work: Path, **data: object) -> Model:
    """Claim the folder ``work``, and return the untrained model."""
    _claim(recipe, work, **data)
    return Model(recipe.config)


def _claim(recipe: Recipe, work: Path, **data: object) -> None:
    """Seed the weights that are made next. Raise if ``work`` holds a run with another recipe or other ``data``."""
    settings = {name: value for name, value in asdict(recipe).items() if name != "train"}
    claim(work, {"recipe": settings, **data})
    torch.manual_seed(recipe.seed)
