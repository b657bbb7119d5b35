"""What is kept of a frame until the movie is cut: the foreground's outline, and the region graph inside it."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np
import torch
from torch.nn import functional as F

from graph_ops import EdgeList
from napari_gnnseg.core.boxes import Box
from napari_gnnseg.core.labels import contingency_table
from napari_gnnseg.models.decoder import DESCRIPTOR
from napari_gnnseg.segmentation.problem import Edges, MulticutProblem, number_kept
from napari_gnnseg.segmentation.upsample import upsample
from napari_gnnseg.video.motion import SLOW
from napari_gnnseg.video.outline import outline
from napari_gnnseg.video.spacetime_graph import MOVING, VELOCITY, Links, ScoredFrame

TRAITS = 13
_LOGIT_RANGE = 10
# In grid pixels: the centres of superpixels that touch are nearer than this.
_NEAR = 10
# The pixel stage is sure that a superpixel is background if its column `MOVING` is below this.
_BACKGROUND = -0.7
# The affinity in time of what stands still. The region stage took it for background, so knows nothing of it.
_SURE = 5.0


class Packed:
    """A compressed array. Call it to get the array back."""

    def __init__(self, array: np.ndarray) -> None:
        self._bytes, self._shape, self._dtype = zlib.compress(array.tobytes(), 1), array.shape, array.dtype

    def __call__(self) -> np.ndarray:
        return np.frombuffer(zlib.decompress(self._bytes), self._dtype).reshape(self._shape)


@dataclass(frozen=True)
class FrameRecord:
    """One frame's foreground. Its N nodes are superpixels, and its lengths are in grid pixels."""

    outline: Packed
    nodes: Packed
    """Each grid pixel's nearest node."""
    sizes: np.ndarray
    centres: np.ndarray
    """(N, 2), in coordinates that move with the scene."""
    velocities: np.ndarray
    """(N, 2), less the camera's."""
    appearance: np.ndarray
    """(N, C): the descriptors, and the colour."""
    traits: np.ndarray
    """(N, TRAITS): what speaks for or against being on an object."""
    within: Links
    back: Links

    def paint(self, ids: np.ndarray, shape: Sequence[int]) -> np.ndarray:
        """Draw the frame's labels at ``shape``, given the ``ids`` of its nodes."""
        if not ids.any():
            return np.zeros(shape, np.uint32)
        inside = cv2.resize(self.outline().astype(np.float32), shape[::-1]) > 0
        if ids.min() == ids.max():
            return inside * np.uint32(ids[0])
        grid = ids.astype(np.int32)[self.nodes()]
        if (np.array(shape) > grid.shape).all():
            # On a blank image this only rounds the steps between objects.
            return upsample(grid, np.zeros((*shape, 3), np.uint8)).view(np.uint32) * inside
        return cv2.resize(grid, shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT).view(np.uint32) * inside

    def repeated(self, *, blank: bool) -> "FrameRecord":
        """Return the record of a next frame that repeats this one. A ``blank`` one links the objects but draws none."""
        nodes = np.arange(len(self.sizes), dtype=np.int16)
        sure = np.full(len(nodes), _SURE, np.float16)
        back = Links(np.stack([nodes, nodes]), sure, self.sizes.astype(np.float16), sure > 0)
        return replace(self, back=back, outline=Packed(np.zeros_like(self.outline())) if blank else self.outline)

    def scored(self, shape: Sequence[int]) -> MulticutProblem:
        """Return the multicut problem of this frame alone."""
        return MulticutProblem(edges_from(self.within, len(self.sizes)), None, _RecordPainter(self, shape))


@dataclass(frozen=True)
class _RecordPainter:
    """The `Painter` of a frame's record."""

    record: FrameRecord
    shape: Sequence[int]

    def __call__(self, labels: np.ndarray) -> np.ndarray:
        return self.record.paint(labels[:-1], self.shape)

    def nodes_in(self, box: Box) -> np.ndarray:
        return self._nodes[box]

    @cached_property
    def _nodes(self) -> np.ndarray:
        return self.record.paint(np.arange(len(self.record.sizes)) + 1, self.shape).astype(np.int32) - 1


def edges_from(links: Links, count: int) -> Edges:
    """Turn the compact ``links`` among ``count`` nodes into edges for a multicut."""
    affinity, weights = (torch.from_numpy(x.astype(np.float32)) for x in (links.affinity, links.weights))
    return Edges(EdgeList.from_pairs(links.pairs, count), (-affinity).sigmoid(), weights)


def joined_links(frames: Sequence[FrameRecord]) -> tuple[Links, Links, Links]:
    """Return the links in time, those between neighbours, and the long ones, with all nodes in one sequence."""
    starts = np.cumsum([0, *(len(frame.sizes) for frame in frames)])[:, None]
    within = [x.within._replace(pairs=x.within.pairs + starts[t]) for t, x in enumerate(frames)]
    back = [x.back._replace(pairs=x.back.pairs + starts[t : t + 2]) for t, x in enumerate(frames[1:])]
    in_space, centres = concatenated(within), np.vstack([frame.centres for frame in frames])
    near = np.hypot(*np.subtract(*centres[in_space.pairs]).T) < _NEAR
    return concatenated([in_space.take(slice(0)), *back]), in_space.take(near), in_space.take(~near)


def concatenated(links: Iterable[Links]) -> Links:
    return Links(*map(np.hstack, zip(*links, strict=True)))


def frame_records(shot: Iterable[ScoredFrame]) -> Iterator[FrameRecord]:
    """Reduce each frame of a shot to its foreground."""
    before, shift = (np.zeros(0, int), np.zeros(0), np.zeros(0, bool)), np.zeros(2)
    for frame in shot:
        inside, regions = frame.moving > 0, frame.regions
        sizes, held, certainty = (
            np.bincount(frame.superpixels[inside], weights[inside], len(regions.sizes))
            for weights in (inside, frame.held, frame.moving.clip(max=_LOGIT_RANGE) / 4)
        )
        shares = sizes / regions.sizes.numpy()
        kept = shares > 0.5
        kept[_leading(frame.superpixels, inside)] = True
        now = number_kept(kept) - 1, shares, 2 * held > sizes
        if (step := frame.motion.back) is not None:
            shift = shift + step.camera.mean((1, 2))
        appearance = regions.appearance.numpy()[kept]
        traits = [certainty[kept] / sizes[kept], held[kept] / sizes[kept], shares[kept], *_in_context(frame, kept)]
        yield FrameRecord(
            Packed(outline(frame.moving, frame.motion.image)),
            Packed(_nearest(now[0][frame.superpixels], inside)),
            sizes[kept],
            regions.centres.numpy()[kept] + shift,
            np.sinh(appearance[:, VELOCITY]),
            np.hstack([regions.descriptors.numpy()[kept], appearance[:, :3]]).astype(np.float16),
            np.column_stack(traits).astype(np.float16),
            _among(frame.within, now, now),
            _among(frame.back, before, now),
        )
        before = now


def _in_context(frame: ScoredFrame, kept: np.ndarray) -> list[np.ndarray]:
    """Describe the ``kept`` superpixels by how they move against the camera, where they are, and how they stand out."""
    regions, shape = frame.regions, np.array(frame.moving.shape)
    appearance, centres = regions.appearance.numpy()[kept], regions.centres.numpy()[kept]
    velocity, camera = np.sinh(appearance[:, VELOCITY]), frame.motion.camera()[:, *centres.astype(int).T].T
    speed, camera_speed, image_speed = (np.hypot(*x.T) for x in (velocity, camera, velocity + camera))
    # Near scenery moves the way that the camera makes the rest move, and an object that is followed the other way.
    with_camera = (velocity * camera).sum(1) / ((speed + SLOW) * (camera_speed + SLOW))
    # One of a crowd, or a wave, looks like a part of the background.
    unit = F.normalize(regions.descriptors[:, DESCRIPTOR:].unflatten(1, (-1, DESCRIPTOR)), dim=2).numpy()
    background = unit[regions.appearance[:, MOVING].numpy() < _BACKGROUND]
    likeness = (unit[kept].transpose(1, 0, 2) @ background.transpose(1, 2, 0)).max(2, initial=0)
    speeds = (np.log1p(x / SLOW) / 2 for x in (speed, camera_speed, image_speed))
    return [appearance[:, MOVING], *speeds, with_camera, *np.abs(2 * centres / shape - 1).T, *likeness]


def _leading(superpixels: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Return the superpixel that covers most of each connected component of the foreground."""
    pieces = cv2.connectedComponents(inside.view(np.uint8))[1]
    table = contingency_table(pieces[inside], superpixels[inside])
    order = np.argsort(-table.data, kind="stable")
    return table.col[order][np.unique(table.row[order], return_index=True)[1]]


def _nearest(nodes: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Give every grid pixel the node of the nearest pixel that is in the foreground and has one."""
    known = (nodes >= 0) & inside
    if not known.any():
        return np.zeros(nodes.shape, np.int16)
    places = cv2.distanceTransformWithLabels((~known).view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL)[1]
    return nodes[known].astype(np.int16)[places - 1]


def _among(links: Links, first: tuple[np.ndarray, ...], second: tuple[np.ndarray, ...]) -> Links:
    """Keep the links whose ends are both nodes of the foreground.

    ``first`` and ``second`` describe the frames at the two ends. For each superpixel they give its node or -1, its
    share in the foreground, and whether it is there only as part of a still object.
    """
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
