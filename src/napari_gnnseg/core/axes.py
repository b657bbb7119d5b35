"""What each axis of an array means."""

from collections.abc import Sequence

SPATIAL = "ZYX"
_LETTERS = "XYZTCI"


def default_axes(shape: Sequence[int]) -> str | None:
    """Return the axes of a grey, RGB or RGBA image, or None if the shape is ambiguous."""
    if len(shape) == 2:
        return "YX"
    return "YXC" if len(shape) == 3 and shape[-1] in (3, 4) else None


def check_axes(shape: tuple[int, ...], axes: str | None) -> str:
    """Return ``axes`` in capitals, or the default axes, after checking that they fit ``shape``."""
    if len(shape) < 2 or 0 in shape:
        raise ValueError(f"image has shape {shape}. Pass an array with at least two axes, none of them empty.")
    if axes is None and (axes := default_axes(shape)) is None:
        if len(shape) == 3:
            raise ValueError(
                f"image has shape {shape}, so its first axis could be depth, time or channel. "
                "Set axes to ZYX, TYX or CYX, or to IYX for unrelated images."
            )
        example = "TYXC" if len(shape) == 4 and shape[-1] in (3, 4) else "TZYX"
        raise ValueError(f'image has shape {shape}. Pass axes with one letter for each, such as "{example}".')
    axes = _letters(axes)
    if len(axes) != len(shape):
        raise ValueError(f"axes is {axes!r}, but image has shape {shape}. Pass one letter per axis.")
    return axes


def check_mask_axes(shape: tuple[int, ...], axes: str | None, name: str = "masks") -> str:
    """Check the axes of masks or labels, which are a movie by default. A ``C`` places an image's channels."""
    if not 2 <= len(shape) <= (4 if axes is None else 5) or 0 in shape:
        raise ValueError(f"{name} has shape {shape}. Pass an array as TYX or TZYX, with no empty axis.")
    axes = ("YX", "TYX", "TZYX")[len(shape) - 2] if axes is None else _letters(axes)
    if len(axes.replace("C", "")) != len(shape):
        raise ValueError(f"axes is {axes!r}, but {name} has shape {shape}. Pass one letter per axis, other than C.")
    return axes


def axes_of_image(shape: tuple[int, ...], masks_shape: tuple[int, ...], axes: str) -> str:
    """Return the axes of an image that fits the masks. Its channels are last, unless ``axes`` has a ``C``."""
    axes = axes.replace("C", "") if len(shape) == len(masks_shape) else axes if "C" in axes else axes + "C"
    if len(shape) != len(axes) or masks_shape != tuple(n for n, a in zip(shape, axes, strict=True) if a != "C"):
        raise ValueError(
            f"image has shape {shape}, but masks has {masks_shape}. "
            "Pass an image of that shape, with any channels last or named by a C in axes."
        )
    return axes


def with_channels(axes: str, own: str | None) -> str:
    """Insert a C into the labels' ``axes`` where their image's ``own`` axes have one, unless there is one already."""
    place = -1 if "C" in axes else (own or "").find("C")
    return axes if place < 0 else axes[:place] + "C" + axes[place:]


def _letters(axes: object) -> str:
    if not isinstance(axes, str):
        raise TypeError(f'axes is {axes!r}. Pass a string such as "YXC".')
    axes = axes.upper()
    if len(set(axes) & set(_LETTERS)) != len(axes) or not {"Y", "X"} <= set(axes):
        raise ValueError(f"axes is {axes!r}. Pass Y and X, and any of Z, T, C and I, each at most once.")
    return axes
