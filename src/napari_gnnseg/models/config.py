"""Everything about a model but its weights."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from napari_gnnseg.core.options import METHODS


@dataclass(frozen=True)
class Config:
    """A model's architecture, scale and calibration, as stored in ``config.json``."""

    encoder: str
    area: int = 320 * 480
    """At the ``scale`` "scene", images are resized to about this many pixels."""
    diameter: float = 120.0
    """The typical object's diameter, in pixels at that size."""
    decoder_channels: Sequence[int] = (16, 32, 64, 96)
    """At 1, 2, 4 and 8 cells. The first is also the width of the pixel MPGNN."""
    pixel_rounds: int = 1
    region_channels: int = 32
    region_rounds: int = 3
    method: str = "regions"
    priors: dict[str, float] = field(default_factory=lambda: dict.fromkeys(METHODS, 0.5))
    """Each method's cut prior at ``detail=0.5``."""
    volume_prior: float | None = None
    """That of "regions" in a volume, if it has its own."""
    head: str = "gnn"
    """What scores the pixel grid: "gnn"; "maps", which also serves volumes; or "motion", for movies."""
    background: bool = False
    """Whether some pixels are in no object."""
    scale: str | float = "scene"
    """The zoom when the caller gives no ``diameter``: "scene", "objects" (by their estimated size), or a number."""
    validation: dict[str, float] | None = None
    """The scores that `train` measured, by their names."""
    betas: Sequence[float] = ()
    """If any, the pixel MPGNN is the published ensemble, with one network for each of these weights in its loss."""

    def prior(self, method: str, ndim: int) -> float:
        return (method == "regions" and ndim == 3 and self.volume_prior) or self.priors[method]

    @property
    def channels(self) -> Literal["photo", "rgb", "stains"]:
        """How the model takes an image's channels when it is normalised."""
        return "rgb" if self.head == "maps" else "photo"

    @property
    def stride(self) -> int:
        """A cell of the pixel grid covers this many pixels along each axis, at the model's scale."""
        return 1 if self.head == "maps" else 2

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
        if len(self.betas) > (16 if self.head == "gnn" else 0):
            raise ValueError(f'betas has {len(self.betas)} values. The head "gnn" may have 16, and the others none')
        if len(self.decoder_channels) != 4:
            raise ValueError(f"decoder_channels is {self.decoder_channels}, and must have four values")
        if self.head not in ("gnn", "maps", "motion"):
            raise ValueError(f'head is {self.head!r}, and must be "gnn", "maps" or "motion"')
        if self.head != "maps" and (self.background != (self.head == "motion") or self.scale == "objects"):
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
