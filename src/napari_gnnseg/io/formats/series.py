"""Choosing one image of a file that holds several."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

Image = TypeVar("Image")
_LISTED = 24


def choose_series(images: Sequence[Image], number: int | None, describe: Callable[[Image], str]) -> Image:
    """Return the image with this ``number``, which may be left out if there is only one. The error lists them."""
    if not images:
        raise ValueError("it holds no image")
    if number is None and len(images) == 1:
        return images[0]
    if number is not None and 0 <= number < len(images):
        return images[number]
    listed = [f"{at}: {describe(image)}" for at, image in enumerate(images[:_LISTED])]
    if len(images) > _LISTED:
        listed.append(f"and so on, up to {len(images) - 1}")
    problem = f"it holds {len(images)} series" if number is None else f"it has no series {number}"
    raise ValueError(f"{problem}. Pass series= or --series with one of these numbers. {'; '.join(listed)}")


def description(name: str | None, dtype: Any, shape: tuple[int, ...]) -> str:
    """Return how a series is listed for the user to choose from."""
    named = f"{name!r}, " if name else ""
    return f"{named}{dtype} of shape {shape}"
