"""How each shipped model is trained."""

from dataclasses import dataclass

from napari_gnnseg.core.options import METHODS
from napari_gnnseg.models.config import Config


@dataclass(frozen=True)
class Recipe:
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
    data: str | None = None
    """The microscopy data set, which the remaining fields are about. None is BSDS500, or for a movie model DAVIS."""
    crop: int = 128
    jitter: float = 0.35
    diameters: tuple[float, float] | None = None


_LARGE = "sam2.1-tiny+dinov2-small"
RECIPES = {
    "photo": Recipe(
        Config("efficientnet-b0"), pixel_steps=7000, region_passes=10, frozen_stages=2, teacher=_LARGE, cached_passes=9
    ),
    "photo-large": Recipe(
        Config(_LARGE, decoder_channels=(16, 48, 96, 128)),
        pixel_steps=5000,
        region_passes=9,
        cached_passes=9,
    ),
    "paper": Recipe(
        Config("vgg16", pixel_rounds=5, method="pixels", betas=(1, 3, 5)),
        pixel_steps=1500,
        region_steps=1000,
        region_passes=1,
        cached_passes=3,
    ),
    "video": Recipe(
        Config(f"{_LARGE}-quick", area=320 * 569, head="motion", background=True, priors=dict.fromkeys(METHODS, 0.67)),
        pixel_steps=3600,
        region_steps=1500,
        region_passes=3,
        cached_passes=14,
    ),
    "nuclei": Recipe(
        Config("small-cnn", head="maps", background=True, scale="objects", diameter=28.0, pixel_rounds=0),
        pixel_steps=9000,
        region_steps=2000,
        region_passes=3,
        region_batch=4,
        data="nuclei",
        diameters=(8, 44),
    ),
    "membranes": Recipe(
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
