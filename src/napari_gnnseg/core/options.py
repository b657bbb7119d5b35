"""The choices and limits that the API, the command line and the widgets share. Quick to import."""

import math
from numbers import Real
from pathlib import Path
from typing import Literal

METHODS = ("regions", "pixels", "lifted")
KINDS = ("labels", "probabilities")
WINDOW = 32
PHOTO_MODEL, MICROSCOPY_MODEL, PARTITION_MODEL, VIDEO_MODEL = "photo", "nuclei", "membranes", "video"
CELL_MODEL = "cells"
PROTOCOLS = ("ids", "foreground", "unsupervised")
TRAINING_STEPS = 200
MAX_PIXELS, MAX_TOTAL = 1 << 28, 1 << 30
"""In one image or volume, and in all the frames of a call."""
MAX_RESULT = 1 << 32
"""Pixels in all the frames of a result, where the input is read one frame at a time."""

Channels = Literal["photo", "rgb", "stains"]
"""How a model takes an image's channels.

``"photo"``
    Three channels are the colours of a photograph, and share one range. Padding is a part of the scene.
``"rgb"``
    Empty channels are left out, and padding is missing. Three channels that are all in use share one range.
``"stains"``
    The same, but each channel always has its own range, and their order does not matter.
"""

# A wheel has the weights inside the package, and a checkout has them at its top.
_PACKAGE = Path(__file__).parents[1]
WEIGHTS = _PACKAGE / "weights" if (_PACKAGE / "weights").is_dir() else _PACKAGE.parents[1] / "weights"


def shipped_models() -> list[str]:
    return sorted(config.parent.name for config in WEIGHTS.glob("*/config.json"))


def check_detail(detail: object) -> float:
    if not 0 <= (value := _number("detail", detail)) <= 1:
        raise ValueError(f"detail is {detail}. Pass a number from 0 (few objects) to 1 (many).")
    return value


def check_trust(trust: object) -> float:
    if not 0 <= (value := _number("trust", trust)) <= 1:
        raise ValueError(f"trust is {trust}. Pass a number from 0 (redraw the outlines) to 1 (keep them).")
    return value


def check_positive(name: str, length: object) -> float:
    if not 0 < (value := _number(name, length)) < math.inf:
        raise ValueError(f"{name} has the value {length}. Pass a finite number above 0.")
    return value


def _number(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} has the value {value!r}. Pass a number.")
    return float(value)
