"""Telling the frames of a movie from unrelated images, by the names of their files."""

import re
from collections.abc import Sequence

_NOT_TIME = re.compile(
    r"wells?|pos|position|fields?|fld|fov|site|series|scene|tile|xy|row|col|column|plate|dish|slide|roi|region|area"
    r"|sample|specimen|patient|mouse|animal|embryo|organoid|condition|control|ctrl|rep|replicate|exp|experiment"
    r"|slice|plane|section|channel|ch|[cpswxyz]",
    re.IGNORECASE,
)
"""Words that number places, specimens, planes or channels."""
_TIME_STAMP = re.compile(r"(19|20)\d\d([-_.]?\d\d){2}([-_.T ]+\d\d([-_.:h]?\d\d){1,2})?|(\d+[dhms]_?){2,}")
"""Such as 2024-05-17_09-30-00, or 01d12h30m."""
_LAST_WORD = re.compile(r"([A-Z]?[a-z]+|[A-Z]+)[-_. #(]*$")


def split_numbers(name: str) -> list[str]:
    """Return the texts and the numbers in a name by turns, so that the numbers are at the odd places."""
    return re.split(r"(\d+)", name)


def are_frames(names: Sequence[str]) -> bool:
    """Return whether the ``names`` differ only in a number that can count time.

    Examples
    --------
    >>> are_frames(["A1_t000", "A1_t001"]), are_frames(["A1_t000", "A2_t000"])
    (True, False)
    """
    pieces = [split_numbers(_TIME_STAMP.sub(_as_time_point, name)) for name in names]
    if len({tuple(one[::2]) for one in pieces}) > 1:
        return False
    texts = pieces[0][::2]
    columns = zip(*(one[1::2] for one in pieces), strict=True)
    varying = [(text, numbers) for text, numbers in zip(texts, columns, strict=False) if len(set(numbers)) > 1]
    if not all(_can_count_time(text, numbers, starts_name=text == texts[0]) for text, numbers in varying):
        return False
    # A first number that repeats, as in 1_1, 1_2, 2_1, makes a grid or several movies.
    return not varying or len(set(varying[0][1])) == len(names)


def _as_time_point(stamp: re.Match[str]) -> str:
    return "_t" + re.sub(r"\D", "", stamp[0])


def _can_count_time(text_before: str, numbers: Sequence[str], *, starts_name: bool) -> bool:
    if (found := _LAST_WORD.search(text_before)) is None:
        return True
    word = found[1]
    if word == "f" and starts_name:  # After another number, as in r01c01f01, it numbers the fields of a well.
        return True
    is_short = max(map(len, numbers)) <= 2
    # The rows of a plate are A to P.
    is_well = re.fullmatch("[A-Pa-p]", word) and (word.isupper() or is_short)
    return not (is_well or _NOT_TIME.fullmatch(word))
