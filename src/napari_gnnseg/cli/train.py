"""``gnnseg train``: adapting a model to labels, or training a shipped one anew."""

import logging
import math
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import napari_gnnseg as gs
from napari_gnnseg.core.devices import CpuFallback, resolve_device
from napari_gnnseg.core.options import CELL_MODEL, MICROSCOPY_MODEL, PHOTO_MODEL, TRAINING_STEPS, check_positive
from napari_gnnseg.core.progress import reporting
from napari_gnnseg.io.image_file import ImageFile
from napari_gnnseg.io.movies import frame_paths, read_mask
from napari_gnnseg.io.registry import read_image
from napari_gnnseg.io.source import check_file_axes
from napari_gnnseg.models.model import Model
from napari_gnnseg.models.store import CONFIG, TENSORS, removed_if_empty
from napari_gnnseg.training.recipes.run import Trained, train_recipe
from napari_gnnseg.training.recipes.settings import RECIPES

log = logging.getLogger(__name__)


def run(
    data: Path, out: Path, *, labels: Path | None, recipe: str | None, budget: float, overwrite: bool, **options: Any
) -> None:
    """Train a model and save it in ``out``. A run that is interrupted leaves a checkpoint there to resume from."""
    if not overwrite and any((out / name).exists() for name in (CONFIG, TENSORS)):
        raise ValueError(f"{out} holds a model. Pass --overwrite to replace it.")
    if options["seed"] < 0:
        raise ValueError(f"seed is {options['seed']}. Pass 0 or more.")
    check_positive("budget", budget)
    work = out / "unfinished-run"
    logging.getLogger("napari_gnnseg.api").setLevel(logging.WARNING)
    with removed_if_empty(work):
        try:
            _train(data, labels, recipe, budget, work, **options).save(out)
        except BaseException:
            # A run that has saved no checkpoint and no features has nothing to resume from.
            if not any(work.glob("*.pt")) and not any(work.glob("*/*.safetensors")):
                shutil.rmtree(work, ignore_errors=True)
            raise
    shutil.rmtree(work)
    log.info("The model is in %s", out)


def _train(data: Path, labels: Path | None, recipe: str | None, budget: float, work: Path, **options: Any) -> Trained:
    leave_out = options.pop("leave_out")
    if labels is not None and recipe is None and not leave_out:
        return _adapt(data, labels, steps=math.ceil(budget * TRAINING_STEPS), checkpoint=work, **options)
    if labels is None and not any(options[name] for name in ("base", "sparse", "axes", "spacing", "channels")):
        return _from_recipe(data, recipe or PHOTO_MODEL, budget, work, leave_out, options["seed"], options["device"])
    raise ValueError(
        "Pass --labels, with any of --base, --sparse, --axes, --spacing and --channels; or --recipe, "
        "by itself or with --leave-out."
    )


def _adapt(data: Path, labels: Path, *, axes: str | None, spacing: Sequence[float] | None, **options: Any) -> Model:
    """Pair the images with their labels by name, check that they fit each other, and adapt a model to them."""
    pairs = [(data, labels)]
    if data.is_dir() != labels.is_dir():
        raise ValueError(f"Pass two files or two folders, not {data} and {labels}.")
    if data.is_dir():
        images = {path.stem: path for path in frame_paths(data)}
        pairs = [(images.get(path.stem, data), path) for path in frame_paths(labels)]
        if lacking := [path for image, path in pairs if image == data]:
            raise ValueError(f"{data} has no image named as {lacking[0]}. Give labels the names of their images.")
    files, truths = [read_image(image) for image, _ in pairs], [read_mask(path) for _, path in pairs]
    for file, (image, _) in zip(files, pairs, strict=True):
        other_voxels = not spacing and abs(_aspect(file) / _aspect(files[0]) - 1) > 0.2
        if other_voxels or (not axes and file.axes != files[0].axes):
            raise ValueError(
                f"{image} differs from {pairs[0][0]} in its axes or its voxels' shape. Pass --axes and --spacing."
            )
    axes = axes or files[0].axes
    for file, truth, (image, path) in zip(files, truths, pairs, strict=True):
        letters = check_file_axes(image, file, axes)
        if truth.shape != tuple(n for n, a in zip(file.data.shape, letters, strict=True) if a != "C"):
            raise ValueError(f"{path} has shape {truth.shape}, but {image} has {file.data.shape}.")
    spacing = spacing or files[0].steps(letters)
    return gs.train(files, truths, axes=axes, spacing=spacing, **options)


def _aspect(file: ImageFile) -> float:
    """Return the ratio of a voxel's depth to its width, or 1 for a flat image."""
    sizes = file.spacing or {}
    return sizes.get("Z", 1) / sizes.get("X", 1) if "Z" in (file.axes or "") else 1


def _from_recipe(
    data: Path, recipe: str, budget: float, work: Path, leave_out: Sequence[str], seed: int, device: str
) -> Trained:
    """Train a shipped model anew, with all its step counts multiplied by ``budget``."""
    if leave_out and recipe not in (MICROSCOPY_MODEL, CELL_MODEL):
        raise ValueError(f"Only the recipes {MICROSCOPY_MODEL} and {CELL_MODEL} can leave sets out.")
    plan = RECIPES[recipe]
    counts = ("pixel_steps", "cached_passes", "region_steps", "region_passes")
    scaled: dict[str, Any] = {name: math.ceil(budget * getattr(plan, name)) for name in counts}
    plan = replace(plan, seed=seed, leave_out=leave_out, **scaled)
    with reporting(True) as report:
        return CpuFallback(device).run(lambda device: train_recipe(plan, data, work, resolve_device(device), report))
