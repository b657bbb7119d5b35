"""Picking an image's channels by name or by index."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

ChannelChoice = str | int | Sequence[str | int]
"""One name or index, or a list of them."""
COLOURS = ("red", "green", "blue", "alpha")


def check_channels(channels: Any) -> list[str | int]:
    """Return a `ChannelChoice` as a list of plain names and indices."""
    is_list = isinstance(channels, Sequence | np.ndarray) and not isinstance(channels, str)
    choice = list(channels) if is_list else [channels]
    if not choice:
        raise ValueError("channels is empty. Pass at least one name or index, or None for all channels.")
    if any(isinstance(one, bool) or not isinstance(one, str | Integral) for one in choice):
        raise TypeError(f"channels is {channels!r}. Pass a name, an index counted from 0, or a list of them.")
    return [str(one) if isinstance(one, str) else int(one) for one in choice]


def channel_indices(choice: Sequence[str | int], names: Sequence[str] | None, count: int) -> list[int]:
    """Return the index of each chosen channel, in an image with ``count`` channels that may have ``names``."""
    indices = []
    for wanted in choice:
        found = _matches(wanted, names or [], count)
        if len(found) != 1:
            cause = "which is the name of several channels" if found else "which is not a channel of the image"
            raise ValueError(f"channels has {wanted!r}, {cause}. {_offer(names, count)}")
        if found[0] in indices:
            raise ValueError(f"channels is {list(choice)}, which has channel {found[0]} twice. Pass each one once.")
        indices += found
    return indices


def _matches(wanted: str | int, names: Sequence[str], count: int) -> list[int]:
    """Return the channels that ``wanted`` can mean. Digits are an index, unless a channel has them as its name."""
    if isinstance(wanted, int):
        return [wanted] if 0 <= wanted < count else []
    exact = [index for index, name in enumerate(names) if name == wanted]
    in_any_case = [index for index, name in enumerate(names) if name.casefold() == wanted.casefold()]
    by_index = _matches(int(wanted), names, count) if wanted.isdecimal() else []
    return exact or in_any_case or by_index


def _offer(names: Sequence[str] | None, count: int) -> str:
    if names is not None:
        return "Pass a name or an index out of " + ", ".join(f"{name!r} ({n})" for n, name in enumerate(names)) + "."
    if count == 1:
        return "The image has one channel. Leave channels out, or pass axes with a C."
    return f"Its channels have no names. Pass an index from 0 to {count - 1}."


class OneChannel:
    """One channel of an array that may be lazy. It keeps its axis, and the other channels are never asked for."""

    def __init__(self, array: Any, axis: int, channel: int) -> None:
        self._array, self._axis, self._channel = array, axis, channel

    def __getitem__(self, index: tuple[Any, ...]) -> Any:
        """Return a part of the channel. ``index`` has an entry for every axis."""
        own = slice(self._channel, self._channel + 1)
        return self._array[(*index[: self._axis], own, *index[self._axis + 1 :])]
