import os
from pathlib import Path

import numpy as np
import pytest
import skimage.data
from skimage.transform import resize


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep each file in one process, for its fixtures' sake, and all the windows too, since they share one screen."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group("widgets" if "widgets" in item.path.parts else item.path.stem))


@pytest.fixture(scope="session")
def photo():
    """A small real photograph."""
    small = (resize(skimage.data.coffee(), (120, 180)) * 255).astype(np.uint8)
    small.flags.writeable = False
    return small


@pytest.fixture(scope="session")
def draw_disc():
    """Draws a red disc on a blue ground. Returns the picture and the disc's mask."""

    def draw(shape, centre, radius):
        rows, columns = np.ogrid[: shape[0], : shape[1]]
        inside = (rows - centre[0]) ** 2 + (columns - centre[1]) ** 2 < radius**2
        noise = np.random.default_rng(0).integers(12, size=(*shape, 3), dtype=np.uint8)
        return np.where(inside[..., None], np.uint8([220, 60, 30]), np.uint8([40, 90, 170])) + noise, inside

    return draw


@pytest.fixture(scope="session")
def bsds(data_set):
    return data_set("BSDS500")


@pytest.fixture(scope="session")
def data_set():
    """Gives the folder of a public data set within GNNSEG_DATA, or skips the test if it is not there."""

    def find(name):
        root = os.environ.get("GNNSEG_DATA")
        if not root or not Path(root, name).is_dir():
            pytest.skip(f"GNNSEG_DATA does not name a folder that has {name}")
        return Path(root, name)

    return find


@pytest.fixture(scope="session")
def need_encoders():
    """Fetches the given downloads, and skips the test only if huggingface.co cannot be reached."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    def need(*downloads):
        for download in downloads:
            try:
                hf_hub_download(download.name, "model.safetensors", revision=download.revision)
            except LocalEntryNotFoundError:
                pytest.skip(f"{download.name} is not in the cache, and huggingface.co cannot be reached")

    return need


@pytest.fixture
def tiny_bsds(tmp_path, draw_disc):
    """A folder in the layout of BSDS500, with two discs in each split."""
    from PIL import Image
    from scipy.io import savemat

    from napari_gnnseg.metrics.boundaries import boundary_map

    root = tmp_path / "data"
    for offset, split in enumerate(("train", "val", "test")):
        for kind in ("images", "groundTruth"):
            (root / kind / split).mkdir(parents=True)
        for index in range(2):
            picture, inside = draw_disc((48, 64), (22 + offset, 25 + 10 * index), 15)
            Image.fromarray(picture).save(root / "images" / split / f"{index}.jpg", quality=95)
            annotators = np.empty((1, 2), object)
            annotators[:] = {"Segmentation": inside.astype(np.uint16) + 1, "Boundaries": boundary_map(inside)}
            savemat(root / "groundTruth" / split / f"{index}.mat", {"groundTruth": annotators})
    return root


@pytest.fixture(scope="session")
def moving_disc():
    """Makes the masks of a disc, or a ring, that moves along X."""

    def make(frames=12, shape=(64, 96), centre=(32, 24), radius=14, speed=2, hole=0):
        t, y, x = np.ogrid[:frames, : shape[0], : shape[1]]
        distance = np.hypot(y - centre[0], x - centre[1] - speed * t)
        return (distance <= radius) & (distance >= hole)

    return make


@pytest.fixture(scope="session")
def draw_nuclei():
    """Draws bright balls on a dark, noisy ground. Returns the image and its labels."""
    from scipy import ndimage

    def draw(shape, centres, radius, spacing=1.0, noise=0.05, seed=0):
        places = np.moveaxis(np.indices(shape), 0, -1) * spacing
        distances = np.stack([np.full(shape, radius), *(np.linalg.norm(places - at, axis=-1) for at in centres)])
        labels = distances.argmin(0)
        shade = (labels > 0) * (1 - 0.4 * (distances.min(0) / radius) ** 4)
        image = ndimage.gaussian_filter(shade, 0.7, axes=(-2, -1)) + np.random.default_rng(seed).normal(
            0.2, noise, shape
        )
        return image, labels

    return draw


@pytest.fixture(scope="session")
def draw_cells():
    """Draws space-filling cells with bright walls. Returns the image, its labels and the walls."""
    from scipy import ndimage
    from scipy.spatial import KDTree
    from skimage.segmentation import find_boundaries

    def draw(shape, side, seed=0):
        rng = np.random.default_rng(seed)
        seeds = np.stack(np.meshgrid(*(np.arange(side / 2, n, side) for n in shape)), -1).reshape(-1, len(shape))
        labels = (
            KDTree(seeds + rng.uniform(-0.2, 0.2, seeds.shape) * side).query(np.moveaxis(np.indices(shape), 0, -1))[1]
            + 1
        )
        walls = find_boundaries(labels)
        return ndimage.gaussian_filter(walls * 1.0, 0.8) + rng.normal(0, 0.05, shape), labels, walls

    return draw
