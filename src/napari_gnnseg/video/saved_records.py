"""A frame's record as a tree of arrays, and back."""

from typing import Any

import numpy as np

from napari_gnnseg.segmentation.saving.archive import Expect
from napari_gnnseg.video.frame_record import TRAITS, FrameRecord, Packed
from napari_gnnseg.video.spacetime_graph import Links

_PER_NODE = ("sizes", "centres", "velocities", "appearance", "traits")


def record_tree(record: FrameRecord) -> dict[str, Any]:
    return {
        "outline": record.outline(),
        "nodes": record.nodes(),
        **{name: getattr(record, name) for name in _PER_NODE},
        "within": record.within._asdict(),
        "back": record.back._asdict(),
    }


def record_of(tree: dict[str, Any], before: FrameRecord | None) -> FrameRecord:
    """Check a `record_tree`, given the record of the frame ``before`` in its shot, and return the record."""
    sizes = Expect("iuf", [None], 0).of(tree["sizes"])
    count, width = len(sizes), None if before is None else before.appearance.shape[1]
    outline = Expect("i", [None, None]).of(tree["outline"])
    nodes = Expect("i", [None, None], 0, max(count - 1, 0)).of(tree["nodes"])
    if not (outline.size and nodes.size):
        raise ValueError("a frame is empty")
    return FrameRecord(
        Packed(outline),
        Packed(nodes),
        sizes,
        Expect("f", [count, 2]).of(tree["centres"]),
        Expect("f", [count, 2]).of(tree["velocities"]),
        Expect("f", [count, width]).of(tree["appearance"]),
        Expect("f", [count, TRAITS]).of(tree["traits"]),
        _links_of(tree["within"], count, count),
        _links_of(tree["back"], 0 if before is None else len(before.sizes), count),
    )


def _links_of(tree: dict[str, Any], *counts: int) -> Links:
    pairs = Expect("i", [2, None], 0).of(tree["pairs"])
    if not (pairs < np.array(counts)[:, None]).all():
        raise ValueError("an edge has no node")
    kinds = {"affinity": "f", "weights": "f", "unchanged": "b"}
    return Links(pairs, *(Expect(kind, pairs.shape[1:]).of(tree[name]) for name, kind in kinds.items()))
