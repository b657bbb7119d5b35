"""Cutting objects out of clips, and pasting them into others."""

from typing import NamedTuple

import cv2
import numpy as np

from napari_gnnseg.training.recipes.views import recolour

_LEAST_AREA = 1000


class Sprite(NamedTuple):
    poses: list[np.ndarray]
    """RGBA, centred on the object."""
    width: float
    """The root of its area."""

    def recoloured(self, rng: np.random.Generator) -> "Sprite":
        seed = rng.integers(1 << 62)
        colours = (recolour(np.random.default_rng(seed), pose[..., :3].copy()) for pose in self.poses)
        return self._replace(poses=[np.dstack([x, pose[..., 3]]) for x, pose in zip(colours, self.poses, strict=True)])


def cut_out(pictures: np.ndarray, masks: np.ndarray) -> Sprite | None:
    """The object in ``masks``, unless it is tiny or the picture's border cuts much of it off."""
    areas = masks.sum((1, 2))
    on_border = masks[:, [0, -1]].sum((1, 2)) + masks[:, :, [0, -1]].sum((1, 2))
    if areas.min() < _LEAST_AREA or (on_border > 0.5 * np.sqrt(areas)).any():
        return None
    poses = []
    for picture, mask in zip(pictures, masks, strict=True):
        where = np.argwhere(mask)
        centre = where.mean(0).round().astype(int)
        reach = np.abs(where - centre).max(0) + 3
        whole = np.pad(np.dstack([picture, mask * np.uint8(255)]), [*zip(reach, reach, strict=True), (0, 0)])
        poses.append(whole[*map(slice, centre, centre + 2 * reach + 1)].copy())
    return Sprite(poses, float(np.sqrt(areas.mean())))


def blob(rng: np.random.Generator, texture: np.ndarray, *, thin: bool, even: float) -> Sprite:
    """A shape of no class, or a ``thin`` bar, filled from ``texture`` or, at the chance ``even``, with one colour."""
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
    name: int,
    *,
    pose: int,
    centre: np.ndarray,
    width: float,
    angle: float = 0.0,
    mirrored: bool = False,
) -> None:
    """Draw ``sprite`` into ``picture``, and its ``name`` into ``labels``."""
    image, zoom = sprite.poses[pose % len(sprite.poses)], width / sprite.width
    if zoom < 0.7:
        image, zoom = (
            cv2.resize(image, [max(round(n * zoom), 1) for n in image.shape[1::-1]], interpolation=cv2.INTER_AREA),
            1,
        )
    linear = zoom * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * [1 - 2 * mirrored, 1]
    move = np.column_stack([linear, centre[::-1] - linear @ (np.array(image.shape[1::-1]) - 1) / 2])
    drawn = cv2.warpAffine(image, move, labels.shape[::-1])
    alpha = cv2.GaussianBlur(drawn[..., 3], (3, 3), 0.6)
    left, top, columns, rows = cv2.boundingRect(alpha)
    box = np.s_[top : top + rows, left : left + columns]
    share = alpha[box][..., None] / np.float32(255)
    picture[box] = picture[box] * (1 - share) + drawn[box][..., :3] * share + 0.5
    labels[box][alpha[box] > 127] = name
