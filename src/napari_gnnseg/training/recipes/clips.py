"""Short training clips: real ones, changed at random, with other objects pasted in and moved."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from napari_gnnseg.core.flow import optical_flow
from napari_gnnseg.core.intensity.normalisation import to_rgb8
from napari_gnnseg.io.movies import frame_paths, read_mask
from napari_gnnseg.io.registry import read_image
from napari_gnnseg.segmentation.scale import resize
from napari_gnnseg.training.recipes.affine import centred_affine, rotation, warp
from napari_gnnseg.training.recipes.pasting import Sprite, blob, cut_out, paste
from napari_gnnseg.training.recipes.views import recolour
from napari_gnnseg.video.camera import camera_flow

LENGTH = 5
IGNORED = 255
_FLOW_SHRINK = 4
# A camera counts as travelling if its flow exceeds this many pixels per frame.
_TRAVELS = 0.7
# One clip in this many has a plain background.
_PLAIN_EVERY = 11


class Clip(NamedTuple):
    pictures: np.ndarray
    """(T, Y, X, 3) uint8"""
    labels: np.ndarray
    """(T, Y, X) uint8: the moving objects, 0 for all else, or `IGNORED`."""


class Footage:
    """The first `LENGTH` frames of an annotated sequence."""

    def __init__(self, frames: Path, annotations: Path) -> None:
        paths = frame_paths(frames)[:LENGTH]
        if len(paths) < LENGTH:
            raise ValueError(f"{frames} has {len(paths)} frames, and training needs {LENGTH}.")
        self.pictures = to_rgb8(np.stack([np.atleast_3d(read_image(path).data) for path in paths]))
        labels = np.stack([read_mask(annotations / f"{path.stem}.png") for path in paths])
        self.labels = np.searchsorted(np.union1d(labels, 0), labels).astype(np.uint8)

    @cached_property
    def sprites(self) -> list[Sprite]:
        found = (cut_out(self.pictures, self.labels == one) for one in range(1, self.labels.max() + 1))
        return [sprite for sprite in found if sprite is not None]

    @cached_property
    def ground(self) -> np.ndarray:
        """The flow that the camera's motion causes, in pixels, as (T - 1, 2, Y', X') on a coarser grid."""
        small = [cv2.resize(x, None, None, *[1 / _FLOW_SHRINK] * 2, cv2.INTER_AREA) for x in self.pictures]
        flow = optical_flow(np.stack([cv2.cvtColor(x, cv2.COLOR_RGB2GRAY) for x in small]), fine=True).forward
        return np.stack([camera_flow(step) for step in flow.numpy()]) * _FLOW_SHRINK


def read_footage(data: Path) -> list[Footage]:
    """Read the start of every sequence in ``data``, a folder in the layout of DAVIS."""
    if not (folders := sorted(x for x in (data / "JPEGImages" / "480p").glob("*") if x.is_dir())):
        raise ValueError(f"{data} has no sequence in JPEGImages/480p.")
    return [Footage(folder, data / "Annotations" / "480p" / folder.name) for folder in folders]


def draw_clip(footage: Sequence[Footage], index: int, size: Sequence[int], seed: int, *, crowded: bool = False) -> Clip:
    """Draw clip number ``index`` of an endless, seeded sequence, with frames of ``size``.

    A ``crowded`` one always has several objects, most of which touch.
    """
    rng = np.random.default_rng([seed, 5, index])
    source = footage[index % len(footage)]
    pictures, labels, ground = source.pictures.copy(), source.labels.copy(), source.ground
    plain = index % _PLAIN_EVERY == _PLAIN_EVERY - 1
    frozen = rng.random() < 0.17 or plain
    if plain:
        pictures[:], labels[:], ground = _plain_ground(rng, pictures[0]), 0, 0 * ground
    elif frozen:  # A fixed camera. The clip's own objects stand still, and might or might not have moved before.
        t = rng.integers(LENGTH)
        pictures[:], labels[:], ground = pictures[t], IGNORED * (labels[t] > 0), 0 * ground
    if frozen or crowded or rng.random() < 0.55:
        _add_objects(rng, Clip(pictures, labels), ground, footage, 0.7 if plain else 0.25, crowded)
    order = np.arange(0, LENGTH, 2 if rng.random() < 0.15 else 1)[:: rng.choice([-1, 1])]
    clip = _film(rng, Clip(pictures[order], labels[order]), np.array(size), shake=rng.random() < 0.4)
    sheet = recolour(rng, clip.pictures.reshape(-1, *clip.pictures.shape[2:]))
    if frozen or rng.random() < 0.2:
        sheet = cv2.add(sheet, rng.standard_normal(sheet.shape, np.float32) * rng.uniform(0, 5), dtype=cv2.CV_8U)
    if plain and rng.random() < 0.5:
        sheet = cv2.cvtColor(cv2.cvtColor(sheet, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    if plain and rng.random() < 0.6:  # As in a small, noisy movie that has been enlarged.
        small = resize(sheet, [side // 2 for side in sheet.shape[:2]])
        noise = rng.standard_normal((*small.shape[:2], 1), np.float32).repeat(3, 2) * rng.uniform(0, 15)
        sheet = to_rgb8(resize(cv2.add(small, noise, dtype=cv2.CV_8U), sheet.shape[:2]))
    return Clip(sheet.reshape(clip.pictures.shape), clip.labels)


def _plain_ground(rng: np.random.Generator, picture: np.ndarray) -> np.ndarray:
    """Make a background like an arena or a dish: one colour, with a faint and blurred trace of ``picture``."""
    blurred = cv2.GaussianBlur(picture, (0, 0), rng.uniform(2, 20))
    share = rng.uniform(0, 0.4) * rng.integers(2)
    return blurred * share + (1 - share) * (rng.uniform(0, 215) + rng.uniform(0, 40, 3))


def _add_objects(
    rng: np.random.Generator, clip: Clip, ground: np.ndarray, footage: Sequence[Footage], blobs: float, crowded: bool
) -> None:
    """Paste objects that move, stop or stand still into ``clip``, and bars that hide parts of them."""
    shape, label = np.array(clip.labels.shape[1:]), int(clip.labels[clip.labels != IGNORED].max(initial=0))
    sprites = [sprite for one in footage for sprite in one.sprites]
    occupied = [np.argwhere(clip.labels[0, ::8, ::8] > 0) * 8]
    kinds = [
        *["moves"] * (1 + crowded),
        *rng.choice(["moves", "stops", "stands", "hides"], rng.integers(4), p=[0.4, 0.15, 0.25, 0.2]),
    ]
    for kind in sorted(rng.permutation(kinds), key=lambda kind: kind == "hides"):
        texture = footage[int(rng.integers(len(footage)))].pictures[0]
        made_up = kind == "hides" or not sprites or rng.random() < blobs
        sprite = (
            blob(rng, texture, thin=kind == "hides", even=blobs) if made_up else sprites[rng.integers(len(sprites))]
        )
        if rng.random() < 0.5:
            sprite = sprite.recoloured(rng)
        if kind == "hides":
            width, scatter = shape[0] * rng.uniform(0.15, 0.3), 0.1
        else:
            width, scatter = shape[0] * np.exp(rng.uniform(-2.4 if crowded else -2.9, -0.9)), 0.5
        start = rng.uniform(0.12, 0.88, 2) * shape
        near = occupied[rng.integers(len(occupied))]
        if len(near) and (kind == "hides" or rng.random() < (0.8 if crowded else 0.45)):
            start = near[rng.integers(len(near))] + rng.normal(size=2) * width * scatter
        occupied.append(start[None])
        # The time that the object has spent moving.
        clock = np.arange(LENGTH) * (kind in ("moves", "stops"))
        if kind == "stops":
            clock = clock.clip(max=rng.integers(1, 3))
        velocity = rng.normal(size=2) * [0.5, 1]
        velocity *= np.exp(rng.uniform(0, 3.1)) / np.linalg.norm(velocity)
        tilt, spin, growth = rng.normal(size=3) * [0.2, 0.02, 0.01]
        mirrored, lively, place = rng.random() < 0.5, rng.random() < 0.7, start
        label += bool(clock.any())
        # If the camera travels, a moving patch of scenery could be parallax, so it is left out of the loss.
        vague = made_up and np.abs(ground).mean() > _TRAVELS
        for t, moved in enumerate(clock):
            paste(
                clip.pictures[t],
                clip.labels[t],
                sprite,
                (IGNORED if vague else label) * bool(clock.any()),
                frame=int(moved * lively),
                centre=place + moved * velocity,
                width=width * (1 + moved * growth),
                angle=tilt + moved * spin,
                mirrored=mirrored,
            )
            if t < len(ground):
                y, x = (place // _FLOW_SHRINK).clip(0, np.subtract(ground.shape[2:], 1)).astype(int)
                place = place + ground[t, :, y, x]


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
