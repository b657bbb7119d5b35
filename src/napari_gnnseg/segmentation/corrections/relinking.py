"""Changing the links through time, so that strokes in different frames hold."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from napari_gnnseg.segmentation.corrections.strokes import Strokes

ObjectInFrame = tuple[int, int]
"""A frame, and a label in it."""


@dataclass
class _Chain:
    members: list[ObjectInFrame]
    classes: set[int] = field(default_factory=set)


def relink(tables: Sequence[np.ndarray], strokes: Strokes, labels: np.ndarray, first_frame: int) -> None:
    """Change ``tables``, which give each frame's labels their ids. The ``strokes``' points are on ``labels``.

    The tracks that strokes lie on are taken apart and linked again, unless a link would undo a split or put two objects
    of one frame together. Links just before a later stroke come last, so that is where a track changes.
    """
    marks = np.unique(
        np.column_stack([strokes.frames - first_frame, labels, strokes.classes])[labels > 0], axis=0
    ).tolist()
    tracks = {int(tables[t][label]) for t, label, _ in marks}
    paths = {
        name: [(t, int(x)) for t, table in enumerate(tables) for x in np.flatnonzero(table == name)] for name in tracks
    }
    chains = {one: _Chain([one]) for path in paths.values() for one in path}
    by_class: dict[int, list[ObjectInFrame]] = {}
    for t, label, kind in marks:
        chains[t, label].classes.add(kind)
        by_class.setdefault(kind, []).append((t, label))

    def merge(a: _Chain, b: _Chain) -> None:
        small, large = sorted((a, b), key=lambda chain: len(chain.members))
        large.members += small.members
        large.classes |= small.classes
        chains.update(dict.fromkeys(small.members, large))

    later = [max(by_class[a][0][0], by_class[b][0][0]) for a, b in strokes.conflicts(set(by_class))]
    for kind in strokes.joined & set(by_class):
        for first, second in pairwise(by_class[kind]):
            later.append(second[0])
            if (a := chains[first]) is not (b := chains[second]):
                if strokes.conflicts(a.classes | b.classes):
                    raise ValueError(
                        "The strokes contradict each other: joins lead from one side of a split to the other."
                    )
                merge(a, b)
    links = [link for path in paths.values() for link in pairwise(path)]
    for first, second in sorted(links, key=lambda link: -min((abs(link[1][0] - t) for t in later), default=0)):
        a, b = chains[first], chains[second]
        overlap = {t for t, _ in a.members} & {t for t, _ in b.members}
        if not overlap and not strokes.conflicts(a.classes | b.classes):
            merge(a, b)
    name = max(int(table.max()) for table in tables)
    for chain in {id(chain): chain for chain in chains.values()}.values():
        name += 1
        for t, label in chain.members:
            tables[t][label] = name
