"""``gnnseg train``."""

import logging
import math
import shutil
from dataclasses import replace
from pathlib import Path

from napari_gnnseg.devices import resolve_device
from napari_gnnseg.models.store import CONFIG, TENSORS
from napari_gnnseg.options import check_positive
from napari_gnnseg.progress import reporting
from napari_gnnseg.training.recipes import RECIPES
from napari_gnnseg.training.run import train

log = logging.getLogger(__name__)


def run(data: Path, out: Path, *, recipe: str, seed: int, budget: float, overwrite: bool, device: str) -> None:
    if not overwrite and any((out / name).exists() for name in (CONFIG, TENSORS)):
        raise ValueError(f"{out} holds a model. Pass --overwrite to replace it.")
    if seed < 0:
        raise ValueError(f"seed is {seed}. Pass 0 or more.")
    check_positive("budget", budget)
    plan = RECIPES[recipe]
    plan = replace(
        plan,
        seed=seed,
        pixel_steps=math.ceil(budget * plan.pixel_steps),
        cached_passes=math.ceil(budget * plan.cached_passes),
        region_steps=math.ceil(budget * plan.region_steps),
        region_passes=math.ceil(budget * plan.region_passes),
    )
    work = out / "unfinished-run"
    logging.getLogger("napari_gnnseg.api").setLevel(logging.WARNING)
    with reporting(True) as report:
        train(plan, data, work, resolve_device(device), report).save(out)
    shutil.rmtree(work)
    log.info("The model is in %s", out)
