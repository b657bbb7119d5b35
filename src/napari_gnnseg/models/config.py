"""A model's settings, and the registry of heads. This module does not import torch."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from napari_gnnseg.core.options import METHODS, Channels


@dataclass(frozen=True)
class HeadEntry:
    """Where a head's class is, and what must be known of it without loading torch."""

    path: str
    """The subclass of `Head`, as ``module.Class`` within `napari_gnnseg.models.heads`."""
    stride: int
    """The number of pixels that a node of the pixel grid covers along each axis, at the model's scale."""
    channels: Channels
    """How an image's channels are normalised."""
    takes_volumes: bool = False
    """Whether the head is made for microscopy, where it takes volumes as well as flat images."""
    needs_time: bool = False
    """Whether the head finds moving objects, and so takes only movies."""
    has_descriptors: bool = False
    """Whether the head gives each pixel a vector that says what it looks like."""
    max_betas: int = 0
    """The largest ensemble of pixel MPGNNs that the head can have."""


HEADS = {
    "gnn": HeadEntry("pixel_net.PixelHead", stride=2, channels="photo", has_descriptors=True, max_betas=16),
    "maps": HeadEntry("map_net.MapHead", stride=1, channels="rgb", takes_volumes=True),
    "objects": HeadEntry("object_net.ObjectHead", stride=1, channels="stains", takes_volumes=True),
    "motion": HeadEntry("video_net.VideoHead", stride=2, channels="photo", needs_time=True, has_descriptors=True),
}


@dataclass(frozen=True)
class Config:
    """A model's architecture, scale and calibration, as stored in ``config.json``."""

    encoder: str
    area: int = 320 * 480
    """At the ``scale`` "scene", images are resized to about this many pixels."""
    diameter: float = 120.0
    """The typical object's diameter, in pixels at that size."""
    decoder_channels: Sequence[int] = (16, 32, 64, 96)
    """The widths at strides of 1, 2, 4 and 8 grid nodes. The first is also the width of the pixel MPGNN."""
    pixel_rounds: int = 1
    region_channels: int = 32
    region_rounds: int = 3
    method: str = "regions"
    priors: dict[str, float] = field(default_factory=lambda: dict.fromkeys(METHODS, 0.5))
    """Each method's cut prior at ``detail=0.5``."""
    volume_prior: float | None = None
    """The cut prior of the method "regions" in a volume, if it differs from that in a flat image."""
    head: str = "gnn"
    """A key of `HEADS`."""
    background: bool = False
    """Whether some pixels are in no object."""
    scale: str | float = "scene"
    """The zoom when the caller gives no ``diameter``: "scene", "objects" (by their estimated size), or a number."""
    validation: dict[str, float] | None = None
    """The scores that `train` measured, by their names."""
    betas: Sequence[float] = ()
    """If any, the pixel MPGNN is the published ensemble, with one network for each of these weights in its loss."""

    def prior(self, method: str, ndim: int) -> float:
        """Return the cut prior at ``detail=0.5`` for a method and a number of spatial axes."""
        return (method == "regions" and ndim == 3 and self.volume_prior) or self.priors[method]

    @property
    def channels(self) -> Channels:
        """How an image's channels are normalised."""
        return HEADS[self.head].channels

    @property
    def stride(self) -> int:
        """The number of pixels that a node of the pixel grid covers along each axis, at the model's scale."""
        return HEADS[self.head].stride

    @property
    def takes_volumes(self) -> bool:
        """Whether the model is made for microscopy, where it takes volumes as well as flat images."""
        return HEADS[self.head].takes_volumes

    @property
    def needs_time(self) -> bool:
        """Whether the model finds moving objects, and so takes only movies."""
        return HEADS[self.head].needs_time

    @property
    def has_descriptors(self) -> bool:
        """Whether the model gives each pixel a vector that says what it looks like."""
        return HEADS[self.head].has_descriptors

    def __post_init__(self) -> None:
        # A config may come from a stranger, and is acted on before the weights can be checked against it.
        _check("area", [self.area], int, 1 << 10, 1 << 22)
        _check("diameter", [self.diameter], int | float, 1, 1 << 11)
        _check("decoder_channels", self.decoder_channels, int, 1, 1024)
        _check("region_channels", [self.region_channels], int, 1, 1024)
        _check("pixel_rounds", [self.pixel_rounds], int, 0, 32)
        _check("region_rounds", [self.region_rounds], int, 0, 32)
        object.__setattr__(self, "betas", tuple(self.betas))
        _check("betas", self.betas, int | float, 1e-3, 1e3)
        if not isinstance(self.head, str) or self.head not in HEADS:
            raise ValueError(f"head is {self.head!r}, and must be one of {', '.join(HEADS)}")
        if len(self.betas) > (most := HEADS[self.head].max_betas):
            raise ValueError(f"betas has {len(self.betas)} values, and the head {self.head!r} may have {most}")
        if len(self.decoder_channels) != 4:
            raise ValueError(f"decoder_channels is {self.decoder_channels}, and must have four values")
        if not self.takes_volumes and (self.background != self.needs_time or self.scale == "objects"):
            raise ValueError(f"head is {self.head!r}, which cannot have this background or scale")
        if self.scale not in ("scene", "objects"):
            _check("scale", [self.scale], int | float, 1e-4, 1e4)
        if self.method not in METHODS:
            raise ValueError(f"method is {self.method!r}, and must be one of {', '.join(METHODS)}")
        if not isinstance(self.priors, dict) or set(self.priors) != set(METHODS):
            raise ValueError(f"priors is {self.priors}, and must have a value for each of {', '.join(METHODS)}")
        _check("priors", [*self.priors.values(), *filter(None, [self.volume_prior])], float, 1e-4, 1 - 1e-4)


def _check(name: str, values: Iterable[Any], kind: Any, least: float, most: float) -> None:
    for value in values:
        if not (isinstance(value, kind) and least <= value <= most):
            raise ValueError(f"{name} has the value {value!r}, and must be a number from {least} to {most}")
