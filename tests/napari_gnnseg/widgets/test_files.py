"""The reader and the writer, through napari."""

import numpy as np
import pytest
import tifffile
from npe2 import PluginManager
from numpy.testing import assert_array_equal
from PIL import Image

import napari_gnnseg as gs
from napari_gnnseg.io.formats import ome_zarr
from napari_gnnseg.io.formats.video import write_video
from napari_gnnseg.io.image_file import ImageFile
from napari_gnnseg.io.layers import snapshot
from napari_gnnseg.io.lazy import Stored
from napari_gnnseg.io.registry import read_image, write_labels
from napari_gnnseg.io.source import Source
from napari_gnnseg.plugin import reader_writer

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
    monkeypatch.setattr(reader_writer, "_AT_ONCE", at_once)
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


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.h5", "a.zarr"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_our_narrow_labels_open_as_labels(tmp_path, name, dtype):
    write_labels(tmp_path / name, ImageFile(IDS[0, 0].astype(dtype), "YX", provenance={"holds": "labels"}))
    ((_, options, kind),) = reader_writer.read_layers(str(tmp_path / name))
    assert (kind, options["metadata"]) == ("labels", {"provenance": {"holds": "labels"}})


def test_calibrated_labels_with_no_provenance_are_told_from_an_image(tmp_path):
    options = {"ome": True, "compression": "zlib", "metadata": {"axes": "YX", "PhysicalSizeX": 0.25}}
    tifffile.imwrite(tmp_path / "image.tif", IDS[0, 0].astype(np.uint8), **options)
    tifffile.imwrite(
        tmp_path / "labels.tif", IDS[0, 0].astype(np.uint8), resolution=(4, 4), resolutionunit="none", **options
    )
    for kind in ("image", "labels"):
        assert reader_writer.read_layers(str(tmp_path / f"{kind}.tif"))[0][2] == kind


def test_an_unknown_depth_stays_unknown_through_napari(viewer, tmp_path):
    write_labels(tmp_path / "a.tif", ImageFile(IDS[0], "ZYX", {"Y": 325.0, "X": 325.0}, "nm"))
    (layer,) = viewer.open(tmp_path / "a.tif", plugin="napari-gnnseg")
    assert tuple(layer.scale) == (325, 325, 325)
    viewer.layers.save(str(tmp_path / "b.tif"), plugin="napari-gnnseg")
    saved = read_image(tmp_path / "b.tif")
    assert (saved.spacing, saved.unit, saved.data.dtype) == ({"Y": 325, "X": 325}, "nm", np.uint16)
    assert saved.provenance["command"] == "napari"


def test_napari_s_own_reader_does_not_lose_a_stack_s_proportions(viewer, tmp_path):
    write_labels(tmp_path / "a.tif", ImageFile(IDS[:, 0].astype(np.uint16), "ZYX", LABELS.spacing, "µm"))
    (layer,) = viewer.open(tmp_path / "a.tif", plugin="napari")
    assert Source(layer, "ZYX", None).spacing == Source(snapshot(layer), "ZYX", None).spacing == (8, 2, 1)
    layer.scale = (3, 1, 1)
    assert Source(layer, "ZYX", None).spacing == (3, 1, 1)


def test_every_series_is_opened(viewer, tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif", ome=True) as writer:
        writer.write(IDS[0, 0].astype(np.uint8), metadata={"Name": "A1"})
        writer.write(IDS[0, :2].astype(np.uint8), metadata={"Name": "B2", "axes": "CYX"})
    layers = viewer.open(tmp_path / "a.tif", plugin="napari-gnnseg")
    assert [(one.name, one.metadata["series"]) for one in layers] == [("a A1", 0), ("a B2 1", 1), ("a B2 2", 1)]


@pytest.fixture
def widget(viewer):
    return viewer.window.add_plugin_dock_widget("napari-gnnseg", "Segment")[1]


@pytest.mark.parametrize("name", ["a.jpg", "a.bmp", "a.webp"])
def test_napari_need_not_ask_how_to_open_a_photograph(viewer, name):
    def is_offered(path):
        return any(one.plugin_name == "napari-gnnseg" for one in PluginManager.instance().iter_compatible_readers(path))

    assert not is_offered(name)
    assert is_offered("labels.png")


@pytest.mark.parametrize(("plugin", "name"), [("napari", "a.jpg"), ("napari-gnnseg", "a.png")])
def test_the_widget_agrees_with_python_on_a_turned_picture(
    viewer, widget, run, qtbot, drawn, console, photo, tmp_path, plugin, name
):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(photo).save(path := tmp_path / name, exif=exif)
    (layer,) = viewer.open(path, plugin=plugin)
    expected = gs.segment(path)
    assert not np.array_equal(gs.segment(layer.data), expected)
    viewer.scene.camera.zoom /= 2
    drawn()
    widget.preview.native.click()
    qtbot.waitUntil(lambda: len(viewer.layers) == 2)
    preview = viewer.layers[1]
    assert_array_equal(preview.data, gs.segment(path, **preview.metadata["gnnseg"]))
    assert_array_equal(preview.data, console(preview.metadata["gnnseg_call"]))
    assert_array_equal(run().data, expected)


def test_the_widget_agrees_with_python_on_planar_rgba(viewer, run, photo, tmp_path):
    planes = np.concatenate([photo.transpose(2, 0, 1), np.full((1, *photo.shape[:2]), 255, np.uint8)])
    planes[3, :20] = 0
    tifffile.imwrite(path := tmp_path / "a.tif", planes, photometric="rgb", planarconfig="separate")
    viewer.open(path, plugin="napari-gnnseg")
    assert_array_equal(run().data, gs.segment(path))
