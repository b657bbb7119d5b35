"""Cutting objects out of clips, and pasting them into others."""

from typing import NamedTuple

import cv2
import numpy as np

from napari_gnnseg.training.recipes.affine import centred_affine, rotation
from napari_gnnseg.training.recipes.views import recolour

_LEAST_AREA = 1000


class Sprite(NamedTuple):
    """An object that was cut out of a clip, or made up."""

    frames: list[np.ndarray]
    """One RGBA image per frame, centred on the object."""
    width: float
    """The square root of its area."""

    def recoloured(self, rng: np.random.Generator) -> "Sprite":
        seed = rng.integers(1 << 62)
        colours = (recolour(np.random.default_rng(seed), frame[..., :3].copy()) for frame in self.frames)
        return self._replace(
            frames=[np.dstack([x, frame[..., 3]]) for x, frame in zip(colours, self.frames, strict=True)]
        )


def cut_out(pictures: np.ndarray, masks: np.ndarray) -> Sprite | None:
    """Cut out the object in ``masks``. Return None if it is tiny, or if the image's border cuts much of it off."""
    areas = masks.sum((1, 2))
    on_border = masks[:, [0, -1]].sum((1, 2)) + masks[:, :, [0, -1]].sum((1, 2))
    if areas.min() < _LEAST_AREA or (on_border > 0.5 * np.sqrt(areas)).any():
        return None
    frames = []
    for picture, mask in zip(pictures, masks, strict=True):
        where = np.argwhere(mask)
        centre = where.mean(0).round().astype(int)
        reach = np.abs(where - centre).max(0) + 3
        whole = np.pad(np.dstack([picture, mask * np.uint8(255)]), [*zip(reach, reach, strict=True), (0, 0)])
        frames.append(whole[*map(slice, centre, centre + 2 * reach + 1)].copy())
    return Sprite(frames, float(np.sqrt(areas.mean())))


def blob(rng: np.random.Generator, texture: np.ndarray, *, thin: bool, even: float) -> Sprite:
    """Make up a random shape, or a ``thin`` bar, filled from ``texture`` or, with the chance ``even``, nearly flat."""
    side = min(texture.shape[:2])
    corners = rng.choice([4, 5, 7, 64, 64])
    angles = np.linspace(0, 2 * np.pi, corners, endpoint=False) + np.pi / 4
    waves = sum(rng.normal(0, 0.25 / k) * np.cos(k * angles + rng.uniform(0, 7)) for k in range(2, 7))
    radii = np.exp(waves * (rng.random() < 0.7))
    outline = np.column_stack([np.cos(angles), np.sin(angles)]) * (radii / radii.max())[:, None]
    outline[:, 0] *= rng.uniform(0.05, 0.2) if thin else rng.uniform(0.5, 1)
    alpha = cv2.fillPoly(np.zeros((side, side), np.uint8), [(side / 2 + (side / 2 - 3) * outline).astype(int)], [255])
    left = rng.integers(texture.shape[1] - side + 1)
    fill = texture[:side, left : left + side]
    if rng.random() < even:
        fill = (fill * 0.15 + rng.uniform(0, 215, 3)).astype(np.uint8)
    return Sprite([np.dstack([fill, alpha])], max(int(np.count_nonzero(alpha)), 1) ** 0.5)


def paste(
    picture: np.ndarray,
    labels: np.ndarray,
    sprite: Sprite,
    label: int,
    *,
    frame: int,
    centre: np.ndarray,
    width: float,
    angle: float = 0.0,
    mirrored: bool = False,
) -> None:
    """Draw one ``frame`` of ``sprite`` into ``picture``, and its ``label`` into ``labels``, in place."""
    image, zoom = sprite.frames[frame % len(sprite.frames)], width / sprite.width
    if zoom < 0.7:
        size = [max(round(side * zoom), 1) for side in image.shape[1::-1]]
        image, zoom = cv2.resize(image, size, interpolation=cv2.INTER_AREA), 1
    linear = zoom * rotation(angle) * [1 - 2 * mirrored, 1]
    move = centred_affine(linear, np.array(image.shape[:2]), centre)
    drawn = cv2.warpAffine(image, move, labels.shape[::-1])
    alpha = cv2.GaussianBlur(drawn[..., 3], (3, 3), 0.6)
    left, top, columns, rows = cv2.boundingRect(alpha)
    box = np.s_[top : top + rows, left : left + columns]
    share = alpha[box][..., None] / np.float32(255)
    picture[box] = picture[box] * (1 - share) + drawn[box][..., :3] * share + 0.5
    labels[box][alpha[box] > 127] = label
