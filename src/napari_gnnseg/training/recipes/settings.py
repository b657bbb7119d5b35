"""How each shipped model is trained."""

from napari_gnnseg.core.options import METHODS
from napari_gnnseg.models.config import Config
from napari_gnnseg.training.recipes.run import Recipe, train_on_microscopy, train_on_movies, train_on_photos

_LARGE = "sam2.1-tiny+dinov2-small"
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
        Config(f"{_LARGE}-quick", area=320 * 569, head="motion", background=True, priors=dict.fromkeys(METHODS, 0.67)),
        pixel_steps=3600,
        region_steps=1500,
        region_passes=3,
        cached_passes=14,
    ),
    "nuclei": Recipe(
        train_on_microscopy,
        Config("small-cnn", head="maps", background=True, scale="objects", diameter=28.0, pixel_rounds=0),
        pixel_steps=9000,
        region_steps=2000,
        region_passes=3,
        region_batch=4,
        data="nuclei",
        diameters=(8, 44),
    ),
    "membranes": Recipe(
        train_on_microscopy,
        Config("small-cnn", head="maps", scale=1.0, diameter=40.0, pixel_rounds=0),
        pixel_steps=4000,
        region_steps=1500,
        region_passes=16,
        region_batch=3,
        data="membranes",
        crop=96,
        jitter=0.4,
    ),
}
