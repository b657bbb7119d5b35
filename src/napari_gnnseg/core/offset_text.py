"""Read the offsets of affinities as people type them, on the command line or in a widget."""

import json
from typing import Any

EXAMPLE = "[[-1,0],[0,-1],[-5,0],[0,-5]]"


def parse_offsets(text: str) -> list[Any]:
    """Return the list that ``text`` spells with square or round brackets. Its entries are checked later.

    >>> parse_offsets("[(-1, 0), (0, -1)]")
    [[-1, 0], [0, -1]]
    """
    try:
        offsets = json.loads(text.replace("(", "[").replace(")", "]"))
    except (ValueError, RecursionError):
        offsets = None
    if not isinstance(offsets, list):
        raise ValueError(f'{text} is not a list such as "{EXAMPLE}"')
    return offsets
