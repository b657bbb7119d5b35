"""`ImageFile`, which every format reads into and writes from, and the spellings of units and axes in files."""

import html
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from napari_gnnseg.core.tracked import Parents, check_parents

UNITS = {
    "m": ("meter", 1),
    "cm": ("centimeter", 1e-2),
    "mm": ("millimeter", 1e-3),
    "µm": ("micrometer", 1e-6),
    "nm": ("nanometer", 1e-9),
    "Å": ("angstrom", 1e-10),
    "pm": ("picometer", 1e-12),
}
"""By symbol: the name, and the length in metres."""
_SYMBOLS = {name: symbol for symbol, (name, _) in UNITS.items()}
_SYMBOLS |= {symbol.lower(): symbol for symbol in UNITS}
# The third has a Greek mu. The last two are UTF-8 that was read as Latin-1.
_SYMBOLS |= dict.fromkeys(("micron", "um", "μm", "µ", "μ", "mum", "âµm", "î¼m"), "µm")
_SYMBOLS |= {"in": "inch", "inche": "inch", "inch": "inch", "pixel": "pixel", "px": "pixel"}
NO_UNITS = ("pixel", "", "reference frame")
"""What files and layers put in the place of a unit if they have none."""
_SECONDS = {
    **dict.fromkeys(("µs", "us", "microsecond"), 1e-6),
    **dict.fromkeys(("ms", "msec", "millisecond"), 1e-3),
    **dict.fromkeys(("s", "sec", "second"), 1.0),
    **dict.fromkeys(("min", "minute"), 60.0),
    **dict.fromkeys(("h", "hr", "hour"), 3600.0),
    **dict.fromkeys(("d", "day"), 86400.0),
}
_LETTERS = {"x": "X", "y": "Y", "z": "Z", "t": "T", "time": "T", "c": "C", "channel": "C", "i": "I"}


@dataclass(frozen=True)
class ImageFile:
    """A file's pixels in their stored order, with their axes and calibration."""

    data: Any
    """An array, which may be lazy."""
    axes: str | None = None
    """None if the file does not say, or if it is a plain grey, RGB or RGBA picture."""
    spacing: dict[str, float] | None = None
    """By the letter of a spatial axis."""
    unit: str | None = None
    orientation: int = 1
    """The EXIF code by which a camera says how to turn the picture upright."""
    interval: float | None = None
    """Seconds from one frame to the next."""
    origin: dict[str, float] | None = None
    """Where the first pixel lies, in the same ``unit``."""
    coarser: tuple[Any, ...] = ()
    """The other levels of a pyramid."""
    opacity: bool = False
    """Whether the channels are RGB or RGBA, so that a fourth is opacity, although the axes have names."""
    provenance: dict[str, Any] | None = None
    """In labels that we wrote: the input, model and options that made them, and any `parents`, as JSON values."""
    compact: bool = False
    """Whether a TIFF may hold these ids in 16 bits if they fit, and not in their own dtype."""
    axes_question: str | None = None
    """The error for a caller who gives no axes, if this is a folder whose file names leave its first axis in doubt."""
    channel_names: tuple[str, ...] | None = None
    """The name of each channel, if the file gives any."""

    @property
    def parents(self) -> Parents | None:
        """The parents of a movie's tracks, if the labels' record has them."""
        recorded = (self.provenance or {}).get("parents")
        return check_parents(recorded) if isinstance(recorded, dict) else None

    def recording(self, parents: Parents | None) -> Self:
        """Return the labels with these ``parents`` in their record, or with none."""
        record = {key: value for key, value in (self.provenance or {}).items() if key != "parents"}
        if parents is not None:
            record["parents"] = {str(child): mothers for child, mothers in parents.items()}
        return replace(self, provenance=record or None)

    def steps(self, axes: str) -> list[float]:
        """Return the spacing along each spatial axis of ``axes``. A size that is unknown is taken as that along X."""
        known = self.spacing or {}
        width = known.get("X", known.get("Y", known.get("Z", 1.0)))
        return [known.get(letter, width) for letter in axes if letter in "ZYX"]

    def geometry(self, axes: str) -> tuple[tuple[float, ...], tuple[float, ...], tuple[str | None, ...]]:
        """Return the scale, the translation and the unit's name along each of ``axes``, as viewers need them.

        A spatial axis whose step is unknown is drawn with that of X, and has no unit.
        """
        steps = dict(zip("ZYX", self.steps("ZYX"), strict=True)) | {"T": self.interval or 1.0}
        units = {"T": "second"} if self.interval else {}
        if self.unit is not None and self.unit in UNITS:
            units |= dict.fromkeys(self.spacing or (), UNITS[self.unit][0])
        scale = tuple(steps.get(letter, 1.0) for letter in axes)
        translation = tuple((self.origin or {}).get(letter, 0.0) for letter in axes)
        return scale, translation, tuple(map(units.get, axes))


def provenance_text(provenance: dict[str, Any]) -> str:
    """Return the record as one line of ASCII, which any format can hold whatever the names in it."""
    return json.dumps({"gnnseg": provenance})


def provenance_in(text: object) -> dict[str, Any] | None:
    """Return the record that `provenance_text` wrote, or None for any other value."""
    try:
        record = json.loads(text)["gnnseg"] if isinstance(text, str) else None
    except (ValueError, LookupError, TypeError):
        return None
    return record if isinstance(record, dict) else None


def symbol_of(unit: str) -> str:
    """Return the usual symbol of a unit of length however it is spelled, or else the unit as it is."""
    plain = _unescaped(unit)
    name = plain.lower().replace("metre", "meter")
    return _SYMBOLS.get(name, _SYMBOLS.get(name.removesuffix("s"), plain) if len(name) > 3 else plain)


def _unescaped(text: str) -> str:
    """Decode the escapes of Java, in which ImageJ writes, and those of XML."""
    decoded = re.sub(r"\\+(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2}))", lambda code: chr(int(code[1] or code[2], 16)), text)
    return html.unescape(decoded).strip()


def seconds(step: float | None, unit: str | None) -> float | None:
    """Return a time ``step`` in seconds, or None if the step or its unit is unknown."""
    unit = _unescaped(str(unit)).replace("μ", "µ")
    return step * _SECONDS[unit] if step and unit in _SECONDS else None


def letter_of(name: object) -> str | None:
    """Return the letter of an axis with a name such as "z" or "time", or None for an unknown name."""
    return _LETTERS.get(str(name).lower())


def axes_named(names: Iterable[object]) -> str | None:
    """Return the letters of the axes with these ``names``, or None unless all are known, distinct and include YX."""
    axes = "".join(letter_of(name) or "?" for name in names)
    return axes if "?" not in axes and len(set(axes)) == len(axes) and {"Y", "X"} <= set(axes) else None


def channels_named(names: Iterable[object]) -> tuple[str, ...] | None:
    """Return the names that a file gives its channels, or None if it gives none. One without a name gets its index."""
    texts = ["" if name is None else str(name).strip() for name in names]
    return tuple(text or str(index) for index, text in enumerate(texts)) if any(texts) else None


def in_one_unit(lengths: Mapping[str, float], units: Mapping[str, str], unit: str) -> dict[str, float]:
    """Convert the ``lengths`` along each axis from their own ``units`` to ``unit``."""
    if strange := [own for own in units.values() if own != unit and not {own, unit} <= set(UNITS)]:
        raise ValueError(f"its pixel sizes are in both {unit} and {strange[0]}")
    return {
        axis: size if (own := units.get(axis, unit)) == unit else size * UNITS[own][1] / UNITS[unit][1]
        for axis, size in lengths.items()
    }
