"""Label TIFFs, as we, tifffile and ImageJ's own opener read them."""

import json
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from numpy.testing import assert_array_equal

import napari_gnnseg as gs
from napari_gnnseg.io.formats import tiff_writer
from napari_gnnseg.io.image_file import ImageFile
from napari_gnnseg.io.registry import read_image, write_labels
from napari_gnnseg.io.source import Source

IMAGEJ = Path("/usr/share/java/ij.jar")
IDS = np.arange(2 * 3 * 100 * 120, dtype=np.uint32).reshape(2, 3, 100, 120)
SIZES = {"Z": 2.0, "Y": 0.5, "X": 0.25}
RECORD = {"holds": "labels", "name": 'é "<a>&\n\0 images=9 \udcff'}
MOVIE = ImageFile(IDS // 2, "TZYX", SIZES, "µm", interval=30.0, provenance=RECORD, compact=True)
FLAT = {"Y": 0.5, "X": 0.25}
FILES = {
    "movie": MOVIE,
    "many ids": replace(MOVIE, data=IDS),
    "lazy": replace(MOVIE, data=zarr.array(IDS // 2)),
    "depth first": replace(MOVIE, data=MOVIE.data.swapaxes(0, 1), axes="ZTYX"),
    "flat movie": replace(MOVIE, data=IDS[0], axes="TYX", spacing=FLAT),
    "no depth": replace(MOVIE, data=IDS[0], axes="ZYX", spacing=FLAT, unit="nm", interval=None),
    "no unit": replace(MOVIE, data=IDS[0], axes="ZYX", unit=None, interval=None),
    "uncalibrated": ImageFile(IDS[0], "TYX", compact=True),
    "uncalibrated, depth first": ImageFile(IDS // 2, "ZTYX", compact=True),
}


@pytest.fixture(params=["whole planes", "strips"])
def folder(request, tmp_path, monkeypatch):
    if request.param == "strips":
        monkeypatch.setattr(tiff_writer, "_LARGE_PLANE", 1000)
    for name, labels in FILES.items():
        write_labels(tmp_path / f"{name}.tif", labels)
    return tmp_path


def test_everything_comes_back(folder):
    for name, labels in FILES.items():
        found = read_image(folder / f"{name}.tif")
        for field in ("axes", "spacing", "unit", "interval", "provenance"):
            assert getattr(found, field) == getattr(labels, field), (name, field)
        assert_array_equal(found.data, labels.data[...])
        assert_array_equal(tifffile.imread(folder / f"{name}.tif"), labels.data[...])
        assert found.data.dtype == (np.uint32 if name == "many ids" else np.uint16)


@pytest.mark.skipif(not (IMAGEJ.exists() and shutil.which("javac")), reason="needs Debian's imagej and a JDK")
def test_imagej_gets_the_axes_and_the_calibration(folder):
    program = ["java", "-Djava.awt.headless=true", "-cp", IMAGEJ, Path(__file__).with_name("OpenInImageJ.java")]
    lines = subprocess.check_output([*program, *(folder / f"{name}.tif" for name in FILES)], text=True).splitlines()
    found = dict(zip(FILES, map(json.loads, lines), strict=True))
    movie = {"bits": 16, "frames": 2, "slices": 3, "sizes": [2, 0.5, 0.25], "units": ["um", "um"], "interval": 30}
    for name in ("movie", "lazy", "depth first"):
        assert found[name] == movie | {"sums": MOVIE.data.sum((2, 3)).ravel().tolist()}, name
    assert found["many ids"] == movie | {"bits": 32, "sums": IDS.sum((2, 3)).ravel().tolist()}
    for name in ("flat movie", "uncalibrated"):
        assert (found[name]["frames"], found[name]["slices"]) == (3, 1)
    assert found["no depth"]["units"] == ["pixel", "nm"]
    assert found["no unit"]["sizes"] == [2, 0.5, 0.25]


@pytest.mark.parametrize("unit", [None, "µm"])
@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("axes", "shape"),
    [
        ("YX", (1, 1)),
        ("ZYX", (4, 5, 1)),
        ("ZYX", (4, 1, 1)),
        ("TYX", (3, 5, 3)),
        ("YXZ", (5, 6, 3)),
        ("ITYX", (2, 3, 4, 5)),
    ],
)
def test_odd_shapes_and_axes(tmp_path, axes, shape, lazy, unit):
    ids = np.arange(np.prod(shape), dtype=np.uint32).reshape(shape)
    write_labels(tmp_path / "a.tif", ImageFile(zarr.array(ids) if lazy else ids, axes, FLAT, unit, compact=True))
    found = read_image(tmp_path / "a.tif")
    assert (found.spacing, found.unit) == (FLAT, unit)
    assert_array_equal(found.data, ids)


def test_a_plane_too_large_for_imagej_is_tiled(tmp_path, monkeypatch):
    monkeypatch.setattr(tiff_writer, "_IMAGEJ_PLANE", 1000)
    write_labels(tmp_path / "a.tif", FILES["lazy"])
    assert_array_equal(tifffile.imread(tmp_path / "a.tif"), MOVIE.data)


def test_streamed_labels_are_stored_in_16_bits_and_returned_in_32(photo, tmp_path):
    labels = gs.segment(photo, out=tmp_path / "a.tif")
    assert (labels.dtype, tifffile.imread(tmp_path / "a.tif").dtype) == (np.uint32, np.uint16)


@pytest.mark.parametrize("name", ["a.tif", "a.png"])
def test_provenance_comes_back_and_is_not_handed_on(tmp_path, name):
    write_labels(tmp_path / name, ImageFile(IDS[0, 0], "YX", provenance=RECORD))
    assert read_image(tmp_path / name).provenance == RECORD
    assert Source(tmp_path / name, None, None).metadata.provenance is None
