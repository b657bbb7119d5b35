"""How much each kind of dirt lowers the AP50 of `nuclei` on DSB2018."""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

import napari_gnnseg as gs
from napari_gnnseg.metrics.instances import ap50


def clean(image, truth, rng):
    return image, truth


def hot_pixels(image, truth, rng):
    image = image * 16
    image[rng.integers(len(image), size=21), rng.integers(image.shape[1], size=21)] = 65535
    return image, truth


def many_hot_and_dead_pixels(image, truth, rng):
    image = image * 4 + 3000
    chance = rng.random(truth.shape)
    image[chance < 0.002] = 65535
    image[chance > 0.998] = 0
    return image, truth


def add_specks(image, truth, rng, *, count, radius, brightness):
    """Put discs where there is room, and mark them with -1 in the truth."""
    image, truth = image * 10 + 100, truth.copy()
    level = brightness * np.percentile(image, 99.9)
    rows, columns = np.indices(truth.shape)
    for _ in range(count):
        room = ndimage.distance_transform_edt(np.pad(truth == 0, 1))[1:-1, 1:-1]
        y, x = rng.choice(np.argwhere(room >= min(radius + 3, room.max())))
        disc = np.hypot(rows - y, columns - x) < radius
        image[disc] = level
        truth[disc] = -1
    return image, truth


def one_speck(image, truth, rng):
    return add_specks(image, truth, rng, count=1, radius=12, brightness=40)


def four_specks(image, truth, rng):
    return add_specks(image, truth, rng, count=4, radius=6, brightness=8)


def padding(image, truth, rng):
    return np.pad(image * 4 + 3000, [(100, 100), (100, 100), (0, 0)]), np.pad(truth, 100)


def white_padding(image, truth, rng):
    return np.pad(image, [(0, 60), (40, 0), (0, 0)], constant_values=255), np.pad(truth, [(0, 60), (40, 0)])


def no_data_columns(image, truth, rng):
    image = image / 255
    image[:, :2] = -9999
    return image, truth


def empty_channel(image, truth, rng):
    return np.dstack([image, rng.normal(5000, 10, truth.shape), np.zeros(truth.shape)]), truth


KINDS = (
    clean,
    hot_pixels,
    many_hot_and_dead_pixels,
    one_speck,
    four_specks,
    padding,
    white_padding,
    no_data_columns,
    empty_channel,
)


def score(kind, image_path, labels_path, rng):
    """Return the AP50 of what is found away from the specks, which are -1 in the truth."""
    image = np.atleast_3d(np.asarray(Image.open(image_path), np.float32))[..., :3]
    image, truth = kind(image, np.asarray(Image.open(labels_path), np.int32), rng)
    labels = gs.segment(image, axes="YXC", model="nuclei", progress=False)
    return ap50(labels, truth)


def main(folder, last):
    paths = sorted((folder / "images").glob("*.png"))[-last:]
    for kind in KINDS:
        rng = np.random.default_rng(0)
        scores = [score(kind, path, folder / "labels" / path.name, rng) for path in paths]
        print(f"{kind.__name__.replace('_', ' '):26} {np.mean(scores):.3f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a split of DSB2018, with the folders images and labels")
    parser.add_argument("--last", type=int, default=0, help="use only the last so many images")
    main(**vars(parser.parse_args()))
