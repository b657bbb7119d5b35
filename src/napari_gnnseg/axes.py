"""What each axis of an array means."""

from collections.abc import Sequence

SPATIAL = "ZYX"
_LETTERS = "XYZTCI"


def default_axes(shape: Sequence[int]) -> str | None:
    """The reading of a shape that has only one: grey, RGB or RGBA."""
    if len(shape) == 2:
        return "YX"
    return "YXC" if len(shape) == 3 and shape[-1] in (3, 4) else None


def check_axes(shape: tuple[int, ...], axes: str | None) -> str:
    """``axes`` in capitals, or the default, once it is known to describe 2D images of this shape."""
    if len(shape) < 2 or 0 in shape:
        raise ValueError(f"image has shape {shape}. Pass an array with at least two axes, none of them empty.")
    if axes is None and (axes := default_axes(shape)) is None:
        if len(shape) == 3:
            raise ValueError(
                f"image has shape {shape}, so its first axis could be depth, time or channel. "
                "Set axes to CYX for channels, or to IYX to segment each plane of a ZYX or TYX stack by itself."
            )
        raise ValueError(f'image has shape {shape}. Pass axes with one letter for each, such as "IYXC".')
    if not isinstance(axes, str):
        raise TypeError(f'axes is {axes!r}. Pass a string such as "YXC".')
    axes = axes.upper()
    if len(axes) != len(shape):
        raise ValueError(f"axes is {axes!r}, but image has shape {shape}. Pass one letter per axis.")
    if len(set(axes) & set(_LETTERS)) != len(axes) or not {"Y", "X"} <= set(axes):
        raise ValueError(f"axes is {axes!r}. Pass Y and X, and any of Z, T, C and I, each at most once.")
    for letter, kind in (("Z", "volumes"), ("T", "movies")):
        if letter in axes and (size := shape[axes.index(letter)]) > 1:
            raise ValueError(
                f"axes is {axes!r} with {size} planes along {letter}, but {kind} are not supported. "
                f"Pass I in place of {letter} to segment each plane by itself."
            )
    return axes
