"""Change the tracks of a movie, and their parents. A frame ``t`` also says which time-lapse along I is meant."""

from collections.abc import Iterable, Sequence

import numpy as np

from napari_gnnseg.segmentation.corrections.canvas import Canvas
from napari_gnnseg.segmentation.corrections.pieces import diameter_of

# A new track takes up a loose end whose size is within this factor of its own.
_LIKE_SIZE = 2.5


def daughters_of(canvas: Canvas, mother: int) -> list[int]:
    return [child for child, mothers in canvas.parents.items() if mother in mothers]


def detach(canvas: Canvas, label: int, t: int) -> int:
    """Make a track of its own of the part of ``label`` from the frame ``t`` on. Return its id, or 0 if it is empty."""
    frames = canvas.track(label, t)
    later = [frame for frame in frames if frame >= t]
    if len(later) in (0, len(frames)):
        return label if later else 0
    tail = canvas.new_id()
    canvas.rename(label, tail, later)
    canvas.parents |= {child: [tail] for child in daughters_of(canvas, label)}
    return tail


def merge(canvas: Canvas, kept: int, other: int, t: int) -> None:
    """Give the track ``other`` the id ``kept``. The earlier one brings its mother, and the later one its daughters."""
    own, frames = canvas.track(kept, t), canvas.track(other, t)
    canvas.rename(other, kept, frames)
    mothers = canvas.parents.pop(other, None)
    if frames[0] < own[0]:
        canvas.parents.pop(kept, None)
        canvas.parents |= {kept: mothers} if mothers else {}
    canvas.parents |= {child: [kept] for child in daughters_of(canvas, other)}


def part_from_mother(canvas: Canvas, daughter: int, t: int) -> None:
    """Take a daughter from her mother. A sister that is left alone is the mother herself, and gets her id."""
    for mother in canvas.parents.pop(daughter, []):
        sisters = daughters_of(canvas, mother)
        if len(sisters) == 1 and canvas.track(mother, t) and canvas.track(sisters[0], t):
            merge(canvas, mother, sisters[0], t)


def hand_over(canvas: Canvas, first: tuple[int, int], second: tuple[int, int], spacing: Sequence[float]) -> None:
    """Make the track of an object go on as a later object. Each is a frame and an id."""
    (start, head), (stop, tail) = first, second
    own, other = canvas.track(head, start), canvas.track(tail, start)
    if set(own).isdisjoint(other):
        merge(canvas, head, tail, start)
        return

    def step(t: int) -> float:
        return distance(canvas, (max(frame for frame in own if frame < t), head), (t, tail), spacing)

    # The ids were most likely mixed up where the two came nearest. No frame may have one id twice.
    switch = min((t for t in reversed(other) if start < t <= stop), key=step)
    left_over = detach(canvas, head, switch)
    merge(canvas, head, detach(canvas, tail, switch), start)
    if left_over:
        reconnect(canvas, left_over, start, spacing)


def divide(canvas: Canvas, mother: tuple[int, int], daughters: Sequence[tuple[int, int]]) -> None:
    """Make the tracks of two objects the daughters of an earlier one. Each is a frame and an id."""
    t, label = mother
    births = [canvas.track(child, t)[0] for _, child in daughters]
    # A daughter that went on under an older id began when her sister did.
    starts = [
        next((birth for birth in (own, *births) if t < birth <= seen), min(frame for frame, _ in daughters))
        for own, (seen, _) in zip(births, daughters, strict=True)
    ]
    children = [detach(canvas, child, start) for (_, child), start in zip(daughters, starts, strict=True)]
    detach(canvas, label, min(starts))
    for child in daughters_of(canvas, label):
        del canvas.parents[child]
    canvas.parents |= {child: [label] for child in children}


def reconnect(canvas: Canvas, label: int, t: int, spacing: Sequence[float]) -> None:
    """Join a new track to the loose ends that lie where it begins and where it ends."""
    is_new, mothers, daughters = True, {mother for its in canvas.parents.values() for mother in its}, canvas.parents
    for way, own_kin, other_kin in ((-1, daughters, mothers), (1, mothers, daughters)):
        free = [other for other in _loose_ends(canvas, label, t, way, spacing) if other not in other_kin]
        if free and label not in own_kin and set(canvas.track(label, t)).isdisjoint(canvas.track(free[0], t)):
            label, gone = (free[0], label) if is_new else (label, free[0])
            merge(canvas, label, gone, t)
            is_new = False


def find_family(canvas: Canvas, label: int, t: int, spacing: Sequence[float]) -> None:
    """Make a new track a mother if two begin where it ends, and a daughter if it is one of two such."""
    for mother in (label, *_loose_ends(canvas, label, t, -1, spacing)[:1]):
        end = canvas.track(mother, t)[-1]
        orphans = [other for other in _loose_ends(canvas, mother, t, 1, spacing) if other not in canvas.parents]
        daughters = [other for other in orphans if canvas.track(other, t)[0] > end] + daughters_of(canvas, mother)
        if len(daughters) == 2 and label in (mother, *daughters):
            canvas.parents |= {daughter: [mother] for daughter in daughters}


def _loose_ends(canvas: Canvas, label: int, t: int, way: int, spacing: Sequence[float]) -> list[int]:
    """Return the like objects that appear just where a track ends, with the nearest first.

    With ``way=-1``, return those that vanish just where it begins.
    """
    end = canvas.track(label, t)[0 if way < 0 else -1]
    if end + way not in canvas.clip(t):
        return []
    size, near = canvas.sizes[end][label], []
    for other in canvas.sizes[end + way].keys() - canvas.sizes[end].keys():
        if 1 / _LIKE_SIZE < canvas.sizes[end + way][other] / size < _LIKE_SIZE:
            near.append((distance(canvas, (end, label), (end + way, other), spacing), other))
    return [other for apart, other in sorted(near) if apart < diameter_of(size, spacing)]


def distance(canvas: Canvas, first: tuple[int, int], second: tuple[int, int], spacing: Sequence[float]) -> float:
    """Return how far apart the centres of two objects are. Each is a frame and an id."""
    return float(np.linalg.norm((canvas.piece(*first).centre - canvas.piece(*second).centre) * spacing))


def forget_false_parents(canvas: Canvas, changed: set[int], frames: Iterable[int]) -> None:
    """Remove the parents that no longer hold, now that the objects ``changed`` in these ``frames``."""
    clips = {canvas.clip(t).start for t in frames}

    def holds(child: int, mother: int) -> bool:
        tracks = ((canvas.track(mother, t), canvas.track(child, t)) for t in clips)
        return any(before and after and before[-1] < after[0] for before, after in tracks)

    for child, mothers in list(canvas.parents.items()):
        if not changed.isdisjoint((child, *mothers)) and not all(holds(child, mother) for mother in mothers):
            del canvas.parents[child]
