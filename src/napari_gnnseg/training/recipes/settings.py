"""How each shipped model is trained."""

from functools import partial

from napari_gnnseg.models.config import Config
from napari_gnnseg.training.recipes.run import (
    Recipe,
    train_on_clicks,
    train_on_masks,
    train_on_membranes,
    train_on_movies,
    train_on_objects,
    train_on_photos,
    train_on_subjects,
    train_on_tracks,
)

_LARGE = "sam2.1-tiny+dinov2-small"
_OBJECTS = Config(
    "resnet18",
    head="objects",
    background=True,
    scale="objects",
    diameter=32.0,
    pixel_rounds=0,
    region_channels=48,
    region_rounds=4,
)
RECIPES = {
    "photo": Recipe(
        train_on_photos,
        Config("efficientnet-b0"),
        pixel_steps=7000,
        region_passes=10,
        frozen_stages=2,
        teacher=_LARGE,
        cached_passes=9,
    ),
    "photo-large": Recipe(
        train_on_photos,
        Config(_LARGE, decoder_channels=(16, 48, 96, 128)),
        pixel_steps=5000,
        region_passes=9,
        cached_passes=9,
    ),
    "paper": Recipe(
        train_on_photos,
        Config("vgg16", pixel_rounds=5, method="pixels", betas=(1, 3, 5)),
        pixel_steps=1500,
        region_steps=1000,
        region_passes=1,
        cached_passes=3,
    ),
    "video": Recipe(
        train_on_movies,
        Config(f"{_LARGE}-quick", area=320 * 569, head="motion", background=True),
        pixel_steps=2600,
        region_steps=800,
        cached_passes=8,
    ),
    "nuclei": Recipe(
        partial(train_on_objects, cells=False),
        _OBJECTS,
        pixel_steps=11_500,
        region_steps=3000,
        region_passes=3,
        region_batch=16,
    ),
    "cells": Recipe(
        partial(train_on_objects, cells=True),
        _OBJECTS,
        pixel_steps=13_000,
        region_steps=3000,
        region_passes=8,
        region_batch=12,
    ),
    "classifier": Recipe(train_on_subjects, _OBJECTS, pixel_steps=3000, batch=96),
    "linker": Recipe(train_on_tracks, _OBJECTS, pixel_steps=4000),
    "outliner": Recipe(train_on_clicks, _OBJECTS, pixel_steps=3400),
    "refiner": Recipe(train_on_masks, _OBJECTS, pixel_steps=3000, cached_passes=2),
    "membranes": Recipe(
        train_on_membranes,
        Config("small-cnn", head="maps", scale=1.0, diameter=40.0, pixel_rounds=0),
        pixel_steps=4000,
        region_steps=1500,
        region_passes=16,
        region_batch=3,
    ),
}
