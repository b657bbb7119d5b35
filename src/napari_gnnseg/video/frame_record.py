"""All that is kept of a frame: its outline, and the part of the region graph inside it."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch

from graph_ops import EdgeList
from napari_gnnseg.models.decoder import DESCRIPTOR
from napari_gnnseg.segmentation.problem import Edges, MulticutProblem
from napari_gnnseg.segmentation.upsample import upsample
from napari_gnnseg.video.outline import outline
from napari_gnnseg.video.spacetime_graph import VELOCITY, Links, ScoredFrame

_LOGIT_RANGE = 10
# The affinity in time of what stands still. The region stage took it for background, so knows nothing of it.
_SURE = 5.0


class Packed:
    """An array that is mostly runs of one value, compressed."""

    def __init__(self, array: np.ndarray) -> None:
        self._bytes, self._shape, self._dtype = zlib.compress(array.tobytes(), 1), array.shape, array.dtype

    def __call__(self) -> np.ndarray:
        return np.frombuffer(zlib.decompress(self._bytes), self._dtype).reshape(self._shape)


@dataclass(frozen=True)
class FrameRecord:
    """Lengths are in cells. Its N nodes are the superpixels in the foreground."""

    outline: Packed
    nodes: Packed
    """Each cell's nearest node."""
    sizes: np.ndarray
    centres: np.ndarray
    """(N, 2), in a frame that moves with the scene."""
    appearance: np.ndarray
    """(N, C): the sketches, and the colour."""
    speeds: np.ndarray
    certainty: np.ndarray
    within: Links
    back: Links

    def paint(self, ids: np.ndarray, shape: Sequence[int]) -> np.ndarray:
        """The frame's labels at ``shape``, with ``ids`` for its nodes."""
        if not ids.any():
            return np.zeros(shape, np.uint32)
        inside = cv2.resize(self.outline().astype(np.float32), shape[::-1]) > 0
        if ids.min() == ids.max():
            return inside * np.uint32(ids[0])
        cells = ids.astype(np.int32)[self.nodes()]
        if (np.array(shape) > cells.shape).all():
            # On a blank picture this only rounds the steps between objects.
            return upsample(cells, np.zeros((*shape, 3), np.uint8)).view(np.uint32) * inside
        return cv2.resize(cells, shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT).view(np.uint32) * inside

    def repeated(self, *, blank: bool) -> "FrameRecord":
        """That of a next frame which is the same, or in which the objects are there but cannot be seen."""
        nodes = np.arange(len(self.sizes), dtype=np.int16)
        sure = np.full(len(nodes), _SURE, np.float16)
        back = Links(np.stack([nodes, nodes]), sure, self.sizes.astype(np.float16), sure > 0)
        return replace(self, back=back, outline=Packed(np.zeros_like(self.outline())) if blank else self.outline)

    def scored(self, shape: Sequence[int]) -> MulticutProblem:
        """The frame's graph by itself."""
        return MulticutProblem(edges_from(self.within, len(self.sizes)), None, lambda ids: self.paint(ids[:-1], shape))


def edges_from(links: Links, count: int) -> Edges:
    affinity, weights = (torch.from_numpy(x.astype(np.float32)) for x in (links.affinity, links.weights))
    return Edges(EdgeList.from_pairs(links.pairs, count), (-affinity).sigmoid(), weights)


def frame_records(shot: Iterable[ScoredFrame]) -> Iterator[FrameRecord]:
    before, shift = (np.zeros(0, int), np.zeros(0), np.zeros(0, bool)), np.zeros(2)
    for frame in shot:
        inside, regions = frame.moving > 0, frame.regions
        sizes, held, certainty = (
            np.bincount(frame.superpixels[inside], weights[inside], len(regions.sizes))
            for weights in (inside, frame.held, frame.moving.clip(max=_LOGIT_RANGE))
        )
        shares = sizes / regions.sizes.numpy()
        kept = shares > 0.5
        kept[_leading(frame.superpixels, inside)] = True
        now = np.where(kept, np.cumsum(kept) - 1, -1), shares, 2 * held > sizes
        if (step := frame.moment.back) is not None:
            shift = shift + step.camera.mean((1, 2))
        appearance = regions.appearance.numpy()[kept]
        yield FrameRecord(
            Packed(outline(frame.moving, frame.moment.picture)),
            Packed(_nearest(now[0][frame.superpixels], inside)),
            sizes[kept],
            regions.centres.numpy()[kept] + shift,
            np.hstack([regions.descriptors.numpy()[kept, DESCRIPTOR:], appearance[:, :3]]).astype(np.float16),
            np.hypot(*np.sinh(appearance[:, VELOCITY]).T),
            certainty[kept] / sizes[kept],
            _among(frame.within, now, now),
            _among(frame.back, before, now),
        )
        before = now


def _leading(superpixels: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """The superpixel that has the most of each piece of the foreground."""
    pieces = cv2.connectedComponents(inside.view(np.uint8))[1]
    keys, counts = np.unique(pieces[inside].astype(np.int64) << 32 | superpixels[inside], return_counts=True)
    keys = keys[np.argsort(-counts, kind="stable")]
    return keys[np.unique(keys >> 32, return_index=True)[1]] & 0xFFFFFFFF


def _nearest(nodes: np.ndarray, inside: np.ndarray) -> np.ndarray:
    known = (nodes >= 0) & inside
    if not known.any():
        return np.zeros(nodes.shape, np.int16)
    places = cv2.distanceTransformWithLabels((~known).view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL)[1]
    return nodes[known].astype(np.int16)[places - 1]


def _among(links: Links, first: tuple[np.ndarray, ...], second: tuple[np.ndarray, ...]) -> Links:
    """The links between nodes. Each end has its superpixels' nodes, shares in the foreground and being held."""
    nodes, shares, held = (np.stack([a[links.pairs[0]], b[links.pairs[1]]]) for a, b in zip(first, second, strict=True))
    affinity, weights, standing = links.affinity, links.weights * shares.prod(0), held.any(0)
    if first is second:
        affinity, weights = np.where(held.all(0), 1, affinity), np.where(standing, 0.01, 1) * weights
    else:
        affinity = np.where(standing & links.unchanged, _SURE, affinity)
    kept = nodes.min(0) >= 0
    return Links(
        nodes[:, kept].astype(np.int16),
        affinity[kept].astype(np.float16),
        weights[kept].astype(np.float16),
        links.unchanged[kept],
    )
