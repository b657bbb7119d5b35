"""Made-up volumes of nuclei and of walled cells, for labelled 3D data is scarce."""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from napari_gnnseg.core.intensity.normalisation import to_rgb8
from napari_gnnseg.training.labelled import Labelled

SHAPE = (64, 112, 112)


def nuclei(rng: np.random.Generator) -> Labelled:
    """Sparse or packed ellipsoids, with chromatin, nucleoli and haze, under a confocal's blur."""
    radius = _between(rng, 5, 15)
    labels, reach, image = np.zeros(SHAPE, np.int32), np.ones(SHAPE, np.float32), np.zeros(SHAPE, np.float32)
    wobble = _noise(rng, radius * 0.7) * rng.uniform(0, 0.08)
    stretch, spread, rim = rng.uniform(0.03, 0.22), rng.uniform(0.05, 0.45), rng.uniform(-0.5, 0.6)
    nucleolus = rng.choice([0, 1.8, 0.1, 0.4])
    for index, centre in enumerate(_scatter(rng, 2 * radius * rng.uniform(0.8, 1.15), _between(rng, 0.12, 6)), 1):
        axes = radius * np.exp(rng.normal(0, stretch, 3).clip(-0.4, 0.4) + rng.normal(0, 0.08))
        box = tuple(
            slice(max(int(at - 1.2 * axes.max()), 0), min(int(at + 1.2 * axes.max()) + 2, side))
            for at, side in zip(centre, SHAPE, strict=True)
        )
        within = (np.moveaxis(np.mgrid[box], 0, -1) - centre) @ (Rotation.random(random_state=rng).as_matrix() / axes)
        distance = np.linalg.norm(within, axis=-1) + wobble[box]
        shade = np.exp(rng.normal(0, spread)) * (1 + rim * distance**4)
        for _ in range(rng.integers(1, 3) if nucleolus else 0):
            shade[np.linalg.norm(within - rng.normal(0, 0.2, 3), axis=-1) < rng.uniform(0.15, 0.48)] *= nucleolus
        won = distance < reach[box]
        labels[box][won], reach[box][won], image[box][won] = index, distance[won], shade[won]
    image[_walls(labels)] *= rng.uniform(0.3, 0.9)
    image *= np.exp(_noise(rng, _between(rng, 0.8, 3)) * rng.uniform(0, 0.4))
    image += ndimage.uniform_filter(image, int(3 * radius)) * rng.uniform(0, 0.8)
    image += np.exp(_noise(rng, _between(rng, 2, 20)) * 0.5) * _between(rng, 0.01, 0.25)
    return _photograph(rng, image, labels)


def stacked_nuclei(rng: np.random.Generator) -> Labelled:
    """Draw columns of one to three touching nuclei, in planes that are too far apart to show the boundary between."""
    radius = _between(rng, 9, 21)
    thickness = rng.uniform(4.6, min(radius / 1.4, 9))
    shape = (int(7 * radius / thickness), 80, 80)
    places = np.moveaxis(np.indices(shape), 0, -1) * [thickness, 1, 1]
    labels, reach = np.zeros(shape, np.int32), np.ones(shape)
    sideways = rng.choice([0, 0.3, 0.6]) * radius
    for _, y, x in _scatter(rng, 2.3 * radius, 1)[: rng.integers(1, 4)] * 80 / SHAPE[1]:
        centre = np.array([rng.uniform(0, 1.5) * radius, y, x])
        for _ in range(rng.choice([1, 2, 2, 3])):
            axes = radius * np.exp(rng.normal(0, [0.15, 0.07, 0.07]))
            distance = np.linalg.norm((places - centre - [axes[0] / 2, 0, 0]) / axes, axis=-1)
            labels[distance < reach], reach = labels.max() + 1, np.minimum(distance, reach)
            centre += [axes[0] * rng.uniform(1.65, 2.05), *rng.normal(0, sideways, 2)]
    shades = np.exp(rng.normal(0, rng.choice([0, 0.2]), labels.max() + 1))
    image = (labels > 0) * shades[labels] * (1 - rng.uniform(0, 0.6) * reach**4)
    grain = ndimage.gaussian_filter(rng.normal(size=shape), (0, 1.5, 1.5))
    image = ndimage.gaussian_filter(image * np.exp(grain * rng.choice([0, 1.2])), (rng.uniform(0, 0.5), 0.8, 0.8))
    image += rng.normal(0, _between(rng, 0.01, 0.2), shape)
    return Labelled(to_rgb8(image[..., None]), labels, (thickness, 1.0, 1.0))


def cells(rng: np.random.Generator, diameter: float) -> Labelled:
    """Space-filling cells with bright walls of uneven strength, and specks inside."""
    shape = Rotation.random(random_state=rng).as_matrix() * np.exp(rng.normal(0, 0.25, 3))
    bends = (
        np.stack([_noise(rng, min(diameter * 0.6, 25)) for _ in SHAPE], -1) * min(diameter, 40) * rng.uniform(0, 0.12)
    )
    places = np.moveaxis(np.indices(SHAPE), 0, -1) + bends
    labels = (KDTree(_scatter(rng, diameter * 0.6, 1.5) @ shape).query(places @ shape)[1] + 1).astype(np.int32)
    image = ndimage.gaussian_filter(_walls(labels).astype(np.float32), rng.uniform(0.3, 1.2))
    image *= np.exp(_noise(rng, _between(rng, 2, 12)) * rng.uniform(0.1, 0.6))
    image += (_noise(rng, _between(rng, 1.2, 3)) > rng.uniform(1.8, 3.5)) * rng.uniform(0, 0.7)
    image += rng.uniform(0, _between(rng, 0.02, 0.3), labels.max() + 1)[labels]
    return _photograph(rng, image, labels)


def emptiness(rng: np.random.Generator) -> Labelled:
    """Planes of one even shade or of noise, each the inside of one large cell."""
    shades, noise = rng.uniform(-60, 280, (32, 1, 1)), rng.choice([0, 0, 5, 40], (32, 1, 1))
    image = (shades + noise * rng.normal(size=(32, *SHAPE[1:]))).clip(0, 255).astype(np.uint8)
    return Labelled(image[..., None].repeat(3, -1), np.ones(image.shape, np.int32), (100.0, 1.0, 1.0))


def _photograph(rng: np.random.Generator, image: np.ndarray, labels: np.ndarray) -> Labelled:
    blur = _between(rng, 0.4, 1.2)
    image = ndimage.gaussian_filter(image, (blur * rng.uniform(1, 2.5), blur, blur))
    photons = _between(rng, 4, 400)
    image = ndimage.gaussian_filter(rng.poisson(image * photons).astype(np.float32), rng.uniform(0, 0.7))
    return Labelled(to_rgb8(image.reshape(-1, SHAPE[2], 1)).reshape(*SHAPE, 3), labels)


def _scatter(rng: np.random.Generator, apart: float, tries: float) -> np.ndarray:
    """Points that are at least ``apart``, from so many ``tries`` for each cube of that side."""
    points = rng.random((int(tries * np.prod(SHAPE) / apart**3) + 3, 3)) * SHAPE
    kept = np.ones(len(points), bool)
    for index, near in enumerate(KDTree(points).query_ball_point(points, apart)):
        kept[index] = not any(kept[other] for other in near if other < index)
    return points[kept]


def _walls(labels: np.ndarray) -> np.ndarray:
    """The pixels on both sides of a contact between two objects."""
    walls = np.zeros(labels.shape, bool)
    for axis in range(labels.ndim):
        ids, out = np.moveaxis(labels, axis, 0), np.moveaxis(walls, axis, 0)
        contact = (ids[1:] != ids[:-1]) & (ids[1:] > 0) & (ids[:-1] > 0)
        out[1:] |= contact
        out[:-1] |= contact
    return walls


def _noise(rng: np.random.Generator, grain: float) -> np.ndarray:
    """Smooth, with a standard deviation of 1."""
    noise = rng.standard_normal(SHAPE, np.float32)
    for _ in range(2):
        noise = ndimage.uniform_filter(noise, int(2 * grain) | 1, mode="wrap")
    return (noise - noise.mean()) / noise.std()


def _between(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))
