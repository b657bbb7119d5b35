"""Training clips: parts of real sequences, changed at random, with objects and distractors pasted in."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from napari_gnnseg.core.flow import optical_flow
from napari_gnnseg.core.intensity.normalisation import to_rgb8
from napari_gnnseg.segmentation.scale import resize
from napari_gnnseg.training.recipes.affine import centred_affine, rotation, warp
from napari_gnnseg.training.recipes.footage import Footage
from napari_gnnseg.training.recipes.pasting import blob, paste
from napari_gnnseg.training.recipes.views import recolour
from napari_gnnseg.video.camera import camera_flow

IGNORED = 255
RESTING = 128
"""This is added to an object's label in the frames in which it stands still."""
_FLOW_SHRINK = 4
# A camera counts as travelling if its flow exceeds this many pixels per frame.
_TRAVELS = 0.7
# One clip in this many has a plain background.
_PLAIN_EVERY = 9


class Clip(NamedTuple):
    pictures: np.ndarray
    """(T, Y, X, 3) uint8"""
    labels: np.ndarray
    """(T, Y, X) uint8: the moving objects, 0 for all else, or `IGNORED`."""


def whole_clip(source: Footage, size: Sequence[int]) -> Clip:
    """Return a sequence as it is, with frames of ``size``."""
    labels = [cv2.resize(ids, size[::-1], interpolation=cv2.INTER_NEAREST_EXACT) for ids in source.labels]
    return Clip(np.stack([resize(picture, size) for picture in source.pictures]), np.stack(labels))


def draw_clip(
    footage: Sequence[Footage], index: int, size: Sequence[int], seed: int, length: int, *, crowded: bool = False
) -> Clip:
    """Draw clip number ``index`` of an endless, seeded sequence, with up to ``length`` frames of ``size``.

    A ``crowded`` one always has several objects, many of which touch.
    """
    rng = np.random.default_rng([seed, 5, index, length])
    source = footage[index % len(footage)]
    stride = 2 if rng.random() < 0.15 and len(source.labels) > 2 * length else 1
    start = rng.integers(max(len(source.labels) - stride * (length - 1), 1))
    span = slice(start, start + stride * length, stride)
    pictures, labels = source.pictures[span].copy(), source.labels[span].copy()
    plain = index % _PLAIN_EVERY == _PLAIN_EVERY - 1
    frozen = rng.random() < 0.15 or plain
    if plain:
        pictures[:], labels[:] = _plain_ground(rng, pictures[0]), 0
    elif frozen:  # A fixed camera. The clip's own objects stand still, and might or might not have moved before.
        pictures[:], labels[:] = pictures[0], IGNORED * (labels[0] > 0)
    if frozen or crowded or rng.random() < 0.6:
        stage = _Stage(rng, Clip(pictures, labels), footage, frozen=frozen, blobs=0.7 if plain else 0.15)
        stage.fill(crowded=crowded)
    way = rng.choice([-1, 1])
    clip = _film(rng, Clip(pictures[::way], labels[::way]), np.array(size), shake=rng.random() < 0.4)
    sheet = recolour(rng, clip.pictures.reshape(-1, *clip.pictures.shape[2:]))
    if frozen or rng.random() < 0.2:
        sheet = cv2.add(sheet, rng.standard_normal(sheet.shape, np.float32) * rng.uniform(0, 5), dtype=cv2.CV_8U)
    if plain and rng.random() < 0.5:
        sheet = cv2.cvtColor(cv2.cvtColor(sheet, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    if rng.random() < (0.6 if plain else 0.1):  # As in a small, noisy movie that has been enlarged.
        small = resize(sheet, [side // 2 for side in sheet.shape[:2]])
        noise = rng.standard_normal((*small.shape[:2], 1), np.float32).repeat(3, 2) * rng.uniform(0, 15 if plain else 4)
        sheet = to_rgb8(resize(cv2.add(small, noise, dtype=cv2.CV_8U), sheet.shape[:2]))
    return Clip(sheet.reshape(clip.pictures.shape), clip.labels)


def _plain_ground(rng: np.random.Generator, picture: np.ndarray) -> np.ndarray:
    """Make a background like an arena or a dish: one colour, with a faint and blurred trace of ``picture``."""
    blurred = cv2.GaussianBlur(picture, (0, 0), rng.uniform(2, 20))
    share = rng.uniform(0, 0.4) * rng.integers(2)
    return blurred * share + (1 - share) * (rng.uniform(0, 215) + rng.uniform(0, 40, 3))


class _Stage:
    """Pastes things into a clip. Those that move or stop are objects, and those that fidget, stand or hide are not."""

    def __init__(
        self, rng: np.random.Generator, clip: Clip, footage: Sequence[Footage], *, frozen: bool, blobs: float
    ) -> None:
        self._rng, self._clip, self._footage, self._blobs = rng, clip, footage, blobs
        self._sprites = [sprite for one in footage for sprite in one.sprites]
        self._shape, self._middle = np.array(clip.labels.shape[1:]), len(clip.labels) // 2
        self._ground = np.zeros((len(clip.labels) - 1, 2, 1, 1)) if frozen else _camera_motion(clip.pictures)
        own = (clip.labels[self._middle] > 0) & (not frozen)
        self._own_width = np.sqrt(own.sum())
        self._occupied = [np.argwhere(own[::8, ::8]) * 8]
        self._label = 0 if frozen else int(clip.labels.max())

    def fill(self, *, crowded: bool) -> None:
        rng, (pictures, labels) = self._rng, self._clip
        if self._own_width and rng.random() < 0.5:
            own = labels > 0
            in_front = pictures[own], labels[own]
            for _ in range(rng.integers(1, 7)):
                self._add("fidgets", touching=0.5)
            pictures[own], labels[own] = in_front
        movers = 1 + crowded if crowded or not self._own_width else rng.integers(2)
        others = rng.choice(["moves", "stops", "stands", "hides"], rng.integers(4), p=[0.25, 0.2, 0.2, 0.35])
        for kind in sorted(rng.permutation([*["moves"] * movers, *others]), key=lambda kind: kind == "hides"):
            self._add(kind, touching=1 if kind == "hides" else 0.7 if crowded else 0.45)

    def _add(self, kind: str, touching: float) -> None:
        """Paste one thing, which with the chance ``touching`` is near another in the middle of the clip."""
        rng, clip = self._rng, self._clip
        texture = self._footage[int(rng.integers(len(self._footage)))].pictures[0]
        made_up = kind == "hides" or not self._sprites or rng.random() < self._blobs
        if made_up:
            sprite = blob(rng, texture, thin=kind == "hides" and rng.random() < 0.7, even=self._blobs)
        else:
            sprite = self._sprites[rng.integers(len(self._sprites))]
        if rng.random() < 0.5:
            sprite = sprite.recoloured(rng)
        width, clock = self._width(kind), self._clock(kind)
        middle = rng.uniform(0.12, 0.88, 2) * self._shape
        near = self._occupied[rng.integers(len(self._occupied))]
        if len(near) and rng.random() < touching:
            middle = near[rng.integers(len(near))] + rng.normal(size=2) * width * (0.3 if kind == "hides" else 0.6)
        self._occupied.append(middle[None])
        is_object, travels = kind in ("moves", "stops"), np.abs(self._ground).mean() > _TRAVELS
        # Scenery that is near the camera passes faster than the rest, and an object that it follows does not pass.
        nearness = 1 + rng.uniform(0, 1.5) * rng.integers(2) * (kind == "hides")
        followed = kind == "moves" and travels and rng.random() < 0.5
        path = self._fixed_in_scene(middle, nearness * (not followed))
        velocity = rng.normal(size=2) * [0.5, 1]
        velocity *= np.exp(rng.uniform(0, 2 if followed else 3)) / np.linalg.norm(velocity)
        if kind == "fidgets":
            path += np.sin(clock * rng.uniform(0.2, 0.7) + rng.uniform(0, 7))[:, None] * rng.normal(0, 1.5, 2)
        else:
            path += (clock - clock[self._middle])[:, None] * velocity
        self._label += is_object
        resting = np.gradient(clock) == 0
        labels = (self._label + RESTING * resting) * is_object
        if is_object and made_up and travels:  # It could be parallax, so it is left out of the loss.
            labels[:] = IGNORED
        tilt, spin, growth = rng.normal(size=3) * [0.2, 0.015, 0.008] * [1, is_object, is_object]
        mirrored, liveliness = rng.random() < 0.5, (rng.random() < 0.7) * (1 if is_object else 0.5)
        last = max(len(sprite.frames) - 1, 1)
        for t, moved in enumerate(clock):
            paste(
                clip.pictures[t],
                clip.labels[t],
                sprite,
                labels[t],
                frame=abs(int(moved * liveliness) % (2 * last) - last),
                centre=path[t],
                width=width * (1 + moved * growth),
                angle=tilt + moved * spin,
                mirrored=mirrored,
            )

    def _width(self, kind: str) -> float:
        """Draw a thing's width. Beside a real object, others are not much smaller, and bystanders are."""
        rng, height = self._rng, self._shape[0]
        if kind == "hides":
            return height * rng.uniform(0.15, 0.35)
        if kind == "fidgets":
            return max(self._own_width * rng.uniform(0.15, 0.6), 8)
        return max(height * np.exp(rng.uniform(-2.8, -0.9)), self._own_width * rng.uniform(0.3, 0.5))

    def _clock(self, kind: str) -> np.ndarray:
        """Return the time that a thing has spent moving by each frame."""
        frames = np.arange(len(self._clip.labels))
        if kind == "stops":
            start, pause = self._rng.integers(1, self._middle + 1, 2)
            return frames - np.clip(frames - start, 0, pause + 1)
        return frames * (kind in ("moves", "fidgets"))

    def _fixed_in_scene(self, middle: np.ndarray, nearness: float) -> np.ndarray:
        """Return the places (T, 2) of a point that the camera's motion carries, given that in the middle frame."""
        y, x = (middle // _FLOW_SHRINK).clip(0, np.subtract(self._ground.shape[2:], 1)).astype(int)
        travelled = np.vstack([np.zeros(2), self._ground[:, :, y, x].cumsum(0)])
        return middle + nearness * (travelled - travelled[self._middle])


def _camera_motion(pictures: np.ndarray) -> np.ndarray:
    """Return the flow that the camera's motion causes, in pixels, as (T - 1, 2, Y', X') on a coarser grid."""
    small = [cv2.resize(x, None, None, *[1 / _FLOW_SHRINK] * 2, cv2.INTER_AREA) for x in pictures]
    flow = optical_flow(np.stack([cv2.cvtColor(x, cv2.COLOR_RGB2GRAY) for x in small])).forward
    return np.stack([camera_flow(step) for step in flow.numpy()]) * _FLOW_SHRINK


def _film(rng: np.random.Generator, clip: Clip, size: np.ndarray, *, shake: bool) -> Clip:
    """Crop, zoom and turn ``clip`` to ``size``. With ``shake``, the crop drifts as if the camera moved."""
    source = np.array(clip.labels.shape[1:])
    step = (source / size).min() * np.exp(-np.abs(rng.normal(0, 0.25, 1)) - rng.uniform(0, 0.12, 2))
    centre = (source - 1 + rng.uniform(-1, 1, 2) * (source - size * step)) / 2
    angle, side = rng.normal(0, 0.07) * rng.integers(2), rng.choice([-1, 1])
    drift = rng.normal(size=4) * [2, 4, 0.004, 0.006] * shake
    pictures, labels = list[np.ndarray](), list[np.ndarray]()
    for t, (picture, ids) in enumerate(zip(*clip, strict=True), -len(clip.labels) // 2):
        linear = rotation(angle + t * drift[2]) * (step[::-1] * [side, 1] * (1 + t * drift[3]))
        to_source = centred_affine(linear, size, centre + t * drift[:2])
        smooth = cv2.GaussianBlur(picture, (3, 3), max(0.4 * step[0], 0.1))
        pictures.append(warp(smooth, to_source, size, cv2.INTER_LINEAR))
        labels.append(warp(ids, to_source, size, cv2.INTER_NEAREST))
    return Clip(np.stack(pictures), np.stack(labels))
