"""The names of the properties that can be measured, and of the columns that hold them."""

import difflib
import re
from collections import Counter
from collections.abc import Iterable, Sequence

SHAPE = (
    *("area", "area_bbox", "area_convex", "area_filled", "axis_major_length", "axis_minor_length", "bbox"),
    *("centroid", "centroid_local", "eccentricity", "equivalent_diameter_area", "euler_number", "extent"),
    *("feret_diameter_max", "inertia_tensor", "inertia_tensor_eigvals", "moments", "moments_central", "moments_hu"),
    *("moments_normalized", "num_pixels", "orientation", "perimeter", "perimeter_crofton", "solidity"),
)
"""scikit-image's properties of an object's mask."""
INTENSITY = (
    *("intensity_max", "intensity_mean", "intensity_median", "intensity_min", "intensity_std"),
    *("centroid_weighted", "centroid_weighted_local", "moments_weighted", "moments_weighted_central"),
    *("moments_weighted_hu", "moments_weighted_normalized"),
)
"""scikit-image's properties of an object's pixels in one channel."""
OF_A_CHANNEL = ("total_intensity", *INTENSITY)
PROPERTIES = ("neighbours", "touches_border", *OF_A_CHANNEL, *SHAPE)
ONLY_FLAT = ("eccentricity", "moments_hu", "moments_weighted_hu", "orientation", "perimeter", "perimeter_crofton")

_ALWAYS = ("label", "parent", "i", "t", "z", "y", "x", "volume", "diameter", "within", "within_share")
_LENGTHS = (
    *("z", "y", "x", "diameter", "axis_major_length", "axis_minor_length", "equivalent_diameter_area"),
    *("feret_diameter_max", "perimeter", "perimeter_crofton", "centroid", "centroid_local"),
)
_SIZES = ("area", "volume", "area_bbox", "area_convex", "area_filled")
_ELEMENT = re.compile(r"(-\d+)+")


def check_properties(properties: str | Iterable[str], *, has_image: bool, is_flat: bool) -> tuple[str, ...]:
    """Return each of the ``properties`` once, after checking that it can be measured."""
    names = [properties] if isinstance(properties, str) else list(properties)
    names = [name for name in names if name != "label"]
    for name in names:
        if name not in PROPERTIES:
            # scikit-image's older names, such as max_intensity, have the same words in another order.
            near = [known for known in PROPERTIES if set(known.split("_")) == set(str(name).split("_"))]
            near += difflib.get_close_matches(str(name), PROPERTIES, 1)
            guess = f" Did you mean {near[0]!r}?" if near else ""
            raise ValueError(f"properties has {name!r}, which is unknown.{guess} Pass any of {', '.join(PROPERTIES)}.")
        if name in OF_A_CHANNEL and not has_image:
            raise ValueError(f"properties has {name!r}, which needs the intensities. Pass image too.")
        if name in ONLY_FLAT and not is_flat:
            raise ValueError(
                f"properties has {name!r}, which a volume does not have. "
                'Leave it out, or measure each plane with axes="IYX".'
            )
    return tuple(dict.fromkeys(names))


def channel_suffixes(names: Sequence[str]) -> list[str]:
    """Return what each channel's columns end in. A name that could mean another channel gets its own index too."""
    # Some spreadsheets part a row at these signs, so what follows one could begin a formula.
    plain = [re.sub(r"[\x00-\x1f;,]", "_", name) for name in names]
    uses = Counter([*plain, *(str(index) for index, name in enumerate(plain) if name != str(index))])
    return [f"_{name}" if uses[name] == 1 else f"_{name}_{index}" for index, name in enumerate(plain)]


def foreign_columns(header: Sequence[str]) -> list[str]:
    """Return those columns of a table that measuring does not give."""
    means = [name.removeprefix("mean_intensity") for name in header if re.fullmatch(r"mean_intensity(_.+)?", name)]
    numbered = [suffix for index, suffix in enumerate(means) if suffix in ("", f"_{index}")]
    named = means[len(numbered) :]
    # A name counts only if each channel has one, so that someone's own "mean_intensity_ratio" is not taken for ours.
    all_named = not numbered or (len(named) == len(numbered) and numbered != [""])
    suffixes = [suffix for suffix in means if all_named or re.fullmatch(r"(_\d+)?", suffix)]

    def is_own(column: str) -> bool:
        stems = [column.removesuffix(suffix) for suffix in suffixes if column.endswith(suffix)]
        of_a_channel = any(_ELEMENT.sub("", stem) in ("mean_intensity", *OF_A_CHANNEL) for stem in stems)
        return of_a_channel or _ELEMENT.sub("", column) in (*_ALWAYS, "neighbours", "touches_border", *SHAPE)

    return [column for column in header if not is_own(column)]


def unit_of(column: str, unit: str, *, is_flat: bool) -> str | None:
    """Return the unit of a column, given that of lengths, or None if it has no plain one."""
    name = _ELEMENT.sub("", column)
    if name in _SIZES:
        return unit + ("²" if is_flat else "³")
    return unit if name in _LENGTHS else {"t": "frame", "bbox": "px", "orientation": "rad"}.get(name)
