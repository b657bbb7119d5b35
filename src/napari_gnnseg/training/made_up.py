"""Made-up flat images of nuclei and cells, for the stains and kinds of contrast that the real sets lack.

Each function draws an image for given labels, which are those of a real crop or a `random_layout`.
"""

import cv2
import numpy as np

from napari_gnnseg.training.outlines import Outlines, find_outlines
from napari_gnnseg.training.random_fields import blur, log_uniform, smooth_noise, spots, texture

Channels = list[np.ndarray]
"""Float images with values of 0 or more, and no noise yet."""


def random_layout(rng: np.random.Generator, side: int, diameter: float, *, cells: bool) -> np.ndarray:
    """Return the labels of round or long objects, which lie apart, in clumps or in a sheet."""
    radius = diameter / 2
    stretch = rng.choice([0, 0.5, 1, 4 * cells]) * rng.random()
    width = max(radius / np.sqrt(1 + 1.3 * stretch), 2)
    count = max(int(log_uniform(rng, 0.02, 2.5) * (side / diameter) ** 2), 1)
    spread, apart = rng.uniform(0, 0.25), width * rng.uniform(1.5, 2.1)

    # Each object grows from a line, which may not come too near an earlier one.
    seeds, taken = np.zeros((side, side), np.int32), np.zeros((side, side), np.uint8)
    centres = rng.uniform(0, side, (count, 2))
    if rng.random() < 0.4:
        headings = rng.uniform(0, 2 * np.pi, count // 2)
        centres[1::2] = centres[:-1:2] + 1.1 * apart * np.column_stack([np.sin(headings), np.cos(headings)])
    angles = rng.uniform(0, np.pi, count) * rng.choice([1, 1, 0.2])
    halves = (stretch * width * rng.uniform(0.4, 1.3, count) * [np.sin(angles), np.cos(angles)]).T
    lines = (centres[:, None] + np.linspace(-1, 1, 5)[:, None] * halves[:, None]).clip(0, side - 1).astype(int)
    for index, points in enumerate(lines, 1):
        if not taken[points[:, 1], points[:, 0]].any():
            cv2.line(seeds, points[0].tolist(), points[-1].tolist(), index)
            cv2.line(taken, points[0].tolist(), points[-1].tolist(), 1, int(2 * apart))
    distance, nearest = cv2.distanceTransformWithLabels(
        (seeds == 0).view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    owner = seeds[seeds > 0][nearest - 1]
    confluent = cells and count * diameter**2 > side**2 / 2 and rng.random() < 0.6
    reach = width * np.exp(rng.normal(0, spread, count + 1)) * (rng.uniform(1.2, 2.5) if confluent else 1)
    labels = np.where(distance < reach[owner], owner, 0).astype(np.float32)

    bend = rng.choice([0, 0.1, 0.3 if cells else 0.15]) * radius
    rows, columns = np.indices(labels.shape, np.float32)
    rows += smooth_noise(rng, labels.shape, 1.5 * radius) * bend
    columns += smooth_noise(rng, labels.shape, 1.5 * radius) * bend
    return cv2.remap(labels, columns, rows, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE).astype(np.int32)


def lattice_layout(rng: np.random.Generator, side: int, diameter: float) -> np.ndarray:
    """Return the labels of discs in rows and columns, as on a patterned substrate."""
    period = diameter * log_uniform(rng, 1.05, 3)
    (rows, columns), within = np.divmod(np.indices((side, side)) + rng.uniform(0, period, (2, 1, 1)), period)
    inside = np.hypot(*(within - period / 2)) < diameter / 2
    return (inside * (rows * (columns.max() + 1) + columns + 1)).astype(np.int32)


def draw_nuclei(rng: np.random.Generator, labels: np.ndarray, diameter: float) -> Channels:
    """Draw a nuclear stain: plain, grainy, spotted or rimmed, on a ground that may glow and have dark holes."""
    outlines, inside = find_outlines(labels), labels > 0
    stain = _shades(rng, labels, rng.choice([0, 0.2, 0.5]))
    rim = (1 - outlines.depth) ** 4
    kind = rng.random()
    if kind < 0.15:
        stain *= 1 + log_uniform(rng, 0.5, 7) * np.exp(-outlines.distance / rng.uniform(0.7, 2))
    elif kind < 0.7:
        stain *= 1 - rng.uniform(0, 0.7) * rim
    if rng.random() < 0.65:
        stain *= texture(rng, labels.shape, rng.uniform(0, 0.4))
    if rng.random() < 0.35:
        foci = spots(rng, labels.shape, log_uniform(rng, 2, 20) / diameter**2, max(diameter / rng.uniform(10, 25), 0.6))
        foci = (foci * 1.5).clip(0, 1) * (outlines.depth > 0.2)
        stain *= 1 + foci * (log_uniform(rng, 0.5, 9) if rng.random() < 0.75 else -0.8)
    image = stain + blur(stain, diameter / 3) * rng.choice([0, 0.8]) * rng.random()
    if rng.random() < 0.4:
        ground = log_uniform(rng, 0.05, 1.2) * texture(rng, labels.shape, rng.uniform(0, 0.15))
        if rng.random() < 0.5 and len(np.unique(labels)) > 3:
            holes = random_layout(rng, len(labels), diameter * rng.uniform(0.6, 1.3), cells=False)
            holes[np.isin(holes, holes[blur(inside, 2) > 0.02]) | (holes > 2 * len(np.unique(labels)))] = 0
            ground *= 1 - (holes > 0) * np.float32(rng.uniform(0.5, 1))
        image += ground
    return [image]


def draw_cytoplasm_around(rng: np.random.Generator, labels: np.ndarray, diameter: float) -> np.ndarray:
    """Draw a cytoplasm or membrane stain of the cells that the nuclei in ``labels`` might have."""
    inside = labels > 0
    if not inside.any():
        return texture(rng, labels.shape, 0.3)
    distance, nearest = cv2.distanceTransformWithLabels(
        (~inside).view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    reach = diameter * log_uniform(rng, 0.15, 1.2) * np.exp(0.3 * smooth_noise(rng, labels.shape, diameter))
    cells = np.where(distance < reach, labels[inside][nearest - 1], 0)
    return blur(_cell_stain(rng, cells, find_outlines(cells), inside, 2 * diameter), rng.uniform(0.5, 1.5))


def draw_cells(rng: np.random.Generator, labels: np.ndarray, diameter: float) -> Channels:
    """Draw whole cells in fluorescence or transmitted light, often with a nuclear channel."""
    outlines = find_outlines(labels)
    nuclei = place_nuclei(rng, labels, outlines, diameter)
    if rng.random() < 0.7:
        channels, with_nuclei = [_cell_stain(rng, labels, outlines, nuclei, diameter)], 0.6
    else:
        channels, with_nuclei = [_transmitted_light(rng, labels, outlines, nuclei, diameter)], 0.15
    if rng.random() < with_nuclei:
        channels.append(stain_nuclei(rng, labels, nuclei))
        if rng.random() < 0.35:
            channels.append(_marker(rng, labels, outlines, nuclei, diameter))
    return channels


def place_nuclei(rng: np.random.Generator, labels: np.ndarray, outlines: Outlines, diameter: float) -> np.ndarray:
    """Return the mask of one roundish nucleus in the thickest part of each cell."""
    height = blur(outlines.depth, diameter / 12) + 0.05 * smooth_noise(rng, labels.shape, diameter / 2)
    tops = np.zeros(labels.max() + 1, np.float32)
    np.maximum.at(tops, labels.ravel(), height.ravel())
    peaks = (height == tops[labels]) & (labels > 0)
    distance = cv2.distanceTransform((~peaks).view(np.uint8), cv2.DIST_L2, 5)
    radius = diameter * rng.uniform(0.15, 0.36) * np.exp(rng.normal(0, 0.12, len(tops)))[labels]
    return (distance < radius * (0.5 + 0.7 * outlines.depth)) & (outlines.distance > 1.2) & (labels > 0)


def stain_nuclei(rng: np.random.Generator, labels: np.ndarray, nuclei: np.ndarray) -> np.ndarray:
    stain = _shades(rng, labels, 0.25) * nuclei * texture(rng, labels.shape, rng.uniform(0, 0.3))
    return blur(stain, rng.uniform(0.5, 1.3))


def draw_emptiness(rng: np.random.Generator, side: int, finest: float) -> Channels:
    """Draw a ground with no object, whose brightness varies smoothly or not at all."""
    patches = smooth_noise(rng, (side, side), log_uniform(rng, finest, 200))
    return [np.exp(patches * rng.choice([0, 1, 1]) * log_uniform(rng, 0.005, 0.3))]


def photograph(rng: np.random.Generator, channel: np.ndarray) -> np.ndarray:
    """Blur a channel as a lens would, and add the noise of photons and of the camera."""
    image = blur(channel, rng.uniform(0, 1.4))
    level = float(image.max()) ** 0.5 * float(image.mean()) ** 0.5 * rng.choice([0, 1, 1, 1, 1, 1])
    shape = image.shape
    noise = rng.standard_normal(shape, np.float32) if rng.random() < 0.85 else rng.uniform(-1.7, 1.7, shape)
    if rng.random() < 0.25:
        noise = 2.5 * blur(noise, 0.7)
    by_light = np.sqrt(1 + rng.choice([0, 4]) * image.clip(0) / (image.max() + 1e-6))
    return (image + noise * by_light * level * log_uniform(rng, 0.01, 0.4)).astype(np.float32)


def _shades(rng: np.random.Generator, labels: np.ndarray, spread: float) -> np.ndarray:
    """Give each object a brightness of its own, and the background 0."""
    shades = np.exp(rng.normal(0, spread, labels.max() + 1).clip(-1.1, 1.1)).astype(np.float32)
    shades[0] = 0
    return shades[labels]


def _cell_stain(
    rng: np.random.Generator, labels: np.ndarray, outlines: Outlines, nuclei: np.ndarray, diameter: float
) -> np.ndarray:
    body = _shades(rng, labels, rng.uniform(0.1, 0.5))
    body *= rng.uniform(0.15, 1) + outlines.depth ** rng.uniform(0.5, 2)
    body *= 1 + blur(nuclei, 1) * rng.choice([-0.8, -0.5, 0, 0.6]) * rng.uniform(0.5, 1)
    body *= texture(rng, labels.shape, rng.uniform(0.05, 0.45))
    if rng.random() < 0.3:
        fibres = np.exp(-8 * np.abs(smooth_noise(rng, labels.shape, log_uniform(rng, 4, 20))))
        body *= 1 + fibres * rng.uniform(0.3, 2)
    if rng.random() < 0.3:
        body *= 1 + spots(rng, labels.shape, log_uniform(rng, 0.002, 0.04), rng.uniform(0.6, 1.5)) * rng.uniform(0.5, 4)
    membrane = np.exp(-((outlines.distance / rng.uniform(0.8, 2.5)) ** 2))
    if rng.random() < 0.5:
        body = body * rng.choice([0.1, 0.4, 1]) + membrane * texture(rng, labels.shape, 0.6) * rng.uniform(0.5, 2)
    else:
        body *= 1 - membrane * rng.uniform(0, 0.6)
    return body + blur(body, diameter / 4) * rng.uniform(0, 0.4)


def _transmitted_light(
    rng: np.random.Generator, labels: np.ndarray, outlines: Outlines, nuclei: np.ndarray, diameter: float
) -> np.ndarray:
    """Phase contrast, DIC and defocused bright-field show three different filters of the cells' thickness."""
    thickness = _shades(rng, labels, 0.25) * outlines.depth ** rng.uniform(0.2, 0.8)
    thickness *= texture(rng, labels.shape, rng.uniform(0.02, 0.25)) * (1 + nuclei * rng.uniform(-0.25, 0.25))
    thickness += spots(rng, labels.shape, log_uniform(rng, 0.001, 0.03), 0.9) * (labels > 0) * rng.uniform(0, 0.5)
    thickness += spots(rng, labels.shape, 2e-4, 1.2) * rng.uniform(0, 0.6)
    thickness = blur(thickness, 0.7)
    kind = rng.integers(3)
    if kind == 0:
        contrast = blur(thickness, log_uniform(rng, 2, max(diameter / 3, 3))) * rng.uniform(0.7, 1) - thickness
    elif kind == 1:
        angle = rng.uniform(0, 2 * np.pi)
        along_y, along_x = np.gradient(thickness)
        contrast = np.sin(angle) * along_y + np.cos(angle) * along_x
    else:
        focus = rng.uniform(0.7, 2)
        contrast = (blur(thickness, focus) - blur(thickness, 1.8 * focus)) * rng.choice([-1, 1])
    contrast = contrast / (np.abs(contrast).max() + 1e-6)
    return (0.35 + 0.6 * contrast).clip(0).astype(np.float32)


def _marker(
    rng: np.random.Generator, labels: np.ndarray, outlines: Outlines, nuclei: np.ndarray, diameter: float
) -> np.ndarray:
    """Draw a third stain: of a few nuclei, of spots, or of the cells again."""
    kind = rng.integers(3)
    if kind == 0:
        chosen = rng.random(labels.max() + 1) < rng.uniform(0.02, 0.3)
        return stain_nuclei(rng, labels, nuclei) * (chosen[labels] + np.float32(0.05))
    if kind == 1:
        return spots(rng, labels.shape, log_uniform(rng, 0.001, 0.02), 1) * (labels > 0) + np.float32(0.02)
    return _cell_stain(rng, labels, outlines, nuclei, diameter)
