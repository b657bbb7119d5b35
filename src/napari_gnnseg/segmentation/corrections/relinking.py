"""Change the links through time, so that strokes in different frames hold."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from napari_gnnseg.segmentation.corrections.strokes import ContradictoryStrokes, Strokes

ObjectInFrame = tuple[int, int]
"""A frame, and a label in it."""


def relink(tables: Sequence[np.ndarray], strokes: Strokes, labels: np.ndarray, first_frame: int) -> None:
    """Change ``tables``, which map each frame's labels to track ids, so that the ``strokes`` hold.

    ``labels`` has the label under each point of the strokes. The tracks that strokes lie on are taken apart and linked
    again, except where a link would undo a split or put two objects of one frame together. The links just before a
    later stroke are tried last, so that is where a track changes.
    """
    points = np.column_stack([strokes.frames - first_frame, labels, strokes.classes])
    marks = np.unique(points[labels > 0], axis=0).tolist()
    paths = [
        [(t, int(label)) for t, table in enumerate(tables) for label in np.flatnonzero(table == track)]
        for track in {int(tables[t][label]) for t, label, _ in marks}
    ]
    tracks = DisjointSet(one for path in paths for one in path)
    by_class: dict[int, list[ObjectInFrame]] = {}
    for t, label, stroke_class in marks:
        by_class.setdefault(stroke_class, []).append((t, label))

    def undoes_a_split(first: ObjectInFrame, second: ObjectInFrame) -> bool:
        members = tracks.subset(first) | tracks.subset(second)
        return bool(strokes.conflicts({one for one, marked in by_class.items() if not members.isdisjoint(marked)}))

    change_frames = [max(by_class[a][0][0], by_class[b][0][0]) for a, b in strokes.conflicts(set(by_class))]
    for stroke_class in strokes.joined & set(by_class):
        for first, second in pairwise(by_class[stroke_class]):
            change_frames.append(second[0])
            if not tracks.connected(first, second) and undoes_a_split(first, second):
                raise ContradictoryStrokes(
                    "The strokes contradict each other: joins lead from one side of a split to the other."
                )
            tracks.merge(first, second)
    links = [link for path in paths for link in pairwise(path)]
    links.sort(key=lambda link: -min((abs(link[1][0] - t) for t in change_frames), default=0))
    for first, second in links:
        shared_frames = {t for t, _ in tracks.subset(first)} & {t for t, _ in tracks.subset(second)}
        if not shared_frames and not undoes_a_split(first, second):
            tracks.merge(first, second)
    first_free = max(int(table.max()) for table in tables) + 1
    for track, members in enumerate(tracks.subsets(), first_free):
        for t, label in members:
            tables[t][label] = track
