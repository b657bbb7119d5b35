"""The reader and the writer, through napari."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from napari_gnnseg import layer_files
from napari_gnnseg.files import write_labels
from napari_gnnseg.formats import ome_zarr
from napari_gnnseg.formats.image_file import ImageFile
from napari_gnnseg.lazy import Stored
from napari_gnnseg.movies import write_video

IDS = np.arange(2 * 3 * 100 * 120, dtype=np.uint32).reshape(2, 3, 100, 120)
LABELS = ImageFile(IDS, "TZYX", {"Z": 2.0, "Y": 0.5, "X": 0.25}, "µm", interval=30.0)


@pytest.mark.parametrize("name", ["a.tif", "a.zarr", "a.h5"])
def test_napari_keeps_the_calibration(viewer, tmp_path, name):
    geometry = {"scale": (30, 2, 0.5, 0.25), "units": ("s", "um", "um", "um")}
    layer = viewer.add_labels(IDS, axis_labels=tuple("tzyx"), **geometry)
    viewer.layers.save(str(tmp_path / name), plugin="napari-gnnseg")
    (back,) = viewer.open(tmp_path / name, plugin="napari-gnnseg")
    assert type(back) is type(layer)
    assert (back.axis_labels, back.units, tuple(back.scale)) == (layer.axis_labels, layer.units, tuple(layer.scale))
    assert_array_equal(back.data, IDS)


@pytest.mark.parametrize("at_once", [0, 1 << 28])
def test_napari_opens_movies_channels_and_pyramids(viewer, tmp_path, monkeypatch, at_once):
    monkeypatch.setattr(layer_files, "_AT_ONCE", at_once)
    monkeypatch.setattr(ome_zarr, "_COARSEST", 64)
    write_video(video := tmp_path / "a.mp4", np.zeros((12, 32, 48, 3), np.uint8), 25)
    (movie,) = viewer.open(video, plugin="napari-gnnseg")
    assert (movie.rgb, movie.axis_labels, movie.data.shape) == (True, ("t", "y", "x"), (12, 32, 48, 3))
    viewer.layers.clear()
    write_labels(tmp_path / "a.h5", ImageFile(IDS.astype(np.uint16), "CZYX", LABELS.spacing, "µm"))
    channels = viewer.open(tmp_path / "a.h5", plugin="napari-gnnseg")
    assert [tuple(layer.scale) for layer in channels] == [(2, 0.5, 0.25)] * 2
    viewer.layers.clear()
    write_labels(tmp_path / "a.zarr", LABELS)
    (labels,) = viewer.open(tmp_path / "a.zarr", plugin="napari-gnnseg")
    assert labels.multiscale
    assert isinstance(labels.data[0], Stored)
