import itertools

import numpy as np
import pytest
import tifffile
import zarr
from numpy.testing import assert_array_equal

import napari_gnnseg as gs
from napari_gnnseg.cli import main
from napari_gnnseg.io.lazy import Stored
from napari_gnnseg.io.outputs.provenance import read_record
from napari_gnnseg.io.source import Source
from napari_gnnseg.plugin.reader_writer import read_layers

NAMES = ["DAPI", "488", "actin µ"]


@pytest.fixture(scope="module")
def stains(draw_nuclei):
    """Four channels, with one to four nuclei."""
    centres = [(20, 20), (20, 60), (55, 25), (55, 60)]
    planes = [draw_nuclei((80, 84), centres[: n + 1], 10 + n, seed=n)[0] for n in range(4)]
    return (1000 * (np.stack(planes) + 1)).astype(np.uint16)


def write_ome(folder, planes):
    tifffile.imwrite(path := folder / "a.ome.tif", planes, metadata={"axes": "CYX", "Channel": {"Name": NAMES}})
    return path


def write_imagej(folder, planes):
    metadata = {"axes": "TCYX", "Labels": [f"{name}\nexposure=1" for name in NAMES] * 2}
    tifffile.imwrite(path := folder / "a.tif", np.stack([planes] * 2), imagej=True, metadata=metadata)
    return path


def write_zarr(folder, planes):
    group = zarr.open_group(path := folder / "a.zarr", mode="w", zarr_format=2)
    group.create_array("0", shape=planes.shape, dtype=planes.dtype)[:] = planes
    group.attrs["multiscales"] = [{"axes": ["c", "y", "x"], "datasets": [{"path": "0"}]}]
    group.attrs["omero"] = {"channels": [{"label": name} for name in NAMES]}
    return path


@pytest.mark.parametrize("write", [write_ome, write_imagej, write_zarr])
def test_a_file_s_channels_keep_their_names(write, stains, tmp_path):
    path = write(tmp_path, stains[:3])
    assert Source(path, None, None).channel_names == NAMES
    assert read_layers(str(path))[0][1]["name"] == NAMES
    picked = Source(path, None, None, channels=["488", "dapi"])
    assert picked.channel_names == ["488", "DAPI"]
    assert_array_equal(picked.read(0)[0], np.dstack([stains[1], stains[0]]))
    assert_array_equal(next(picked.frames())[0], picked.read(0)[0])


def test_imagej_s_labels_of_single_planes_name_no_channel(stains, tmp_path):
    metadata = {"axes": "ZCYX", "Labels": list("abcd")}
    tifffile.imwrite(tmp_path / "a.tif", stains.reshape(2, 2, 80, 84), imagej=True, metadata=metadata)
    assert Source(tmp_path / "a.tif", None, None).channel_names is None


def test_colours_layers_and_coordinates_name_channels(photo, stains):
    from napari.layers import Image

    assert Source(photo, None, None).channel_names == ["red", "green", "blue"]
    assert_array_equal(Source(photo, None, None, channels="blue").read(0)[0], photo[..., 2:])
    assert Source(stains, "CYX", None).channel_names is None
    layers = [Image(plane, name=name) for plane, name in zip(stains, NAMES, strict=False)]
    assert_array_equal(Source(layers, None, None, channels="488").read(0)[0][..., 0], stains[1])
    labelled = pytest.importorskip("xarray").DataArray(stains[:3], dims=("c", "y", "x"), coords={"c": NAMES})
    assert_array_equal(Source(labelled, "CYX", None, channels="actin µ").read(0)[0][..., 0], stains[2])


@pytest.mark.parametrize(
    ("channels", "message"),
    [
        ("GFP", r"'GFP', which is not.*'DAPI' \(0\), '488' \(1\), 'actin µ' \(2\)"),
        (3, "has 3, which is not"),
        (["DAPI", 0], "twice"),
        ([], "empty"),
        (1.5, "Pass a name"),
    ],
)
def test_a_wrong_choice_is_refused(channels, message, stains, tmp_path):
    with pytest.raises((ValueError, TypeError), match=message):
        gs.build_graph(write_ome(tmp_path, stains[:3]), channels=channels)


def test_streaming_reads_only_the_picked_channel_and_records_it(stains, tmp_path):
    asked = []
    lazy = Stored("stains", stains.shape, stains.dtype, lambda index: asked.append(index[0]) or stains[index])
    labels = gs.segment(lazy, axes="CYX", channels=2, model="nuclei", out=np.zeros((80, 84), np.uint32))
    assert asked == [slice(2, 3)] * len(asked)
    assert_array_equal(labels, gs.segment(stains[2], model="nuclei"))
    gs.segment(write_ome(tmp_path, stains[:3]), channels="DAPI", model="nuclei", out=tmp_path / "out.zarr")
    assert read_record(tmp_path / "out.zarr")["options"]["channels"] == ["DAPI"]


def test_the_command_picks_channels_and_measures_all(stains, tmp_path):
    out, table = tmp_path / "out.tif", tmp_path / "out.csv"
    words = ["segment", write_ome(tmp_path, stains[:3]), "-o", out, "--table", table, "--model", "nuclei"]
    assert main([*map(str, words), "--channels", "0"]) == 0
    assert_array_equal(tifffile.imread(out), gs.segment(stains[0], model="nuclei"))
    assert read_record(out)["options"]["channels"] == ["0"]
    assert "mean_intensity_0,mean_intensity_1,mean_intensity_2" in table.read_text("utf-8-sig")


@pytest.mark.parametrize("model", ["nuclei", "cells"])
@pytest.mark.parametrize(("count", "empty"), [(2, 0), (3, 0), (4, 0), (3, 1)])
def test_the_order_of_the_channels_does_not_matter(model, count, empty, stains):
    image = np.dstack([*stains[:count], *[np.zeros_like(stains[0])] * empty])
    expected = gs.segment(image, axes="YXC", model=model)
    assert expected.max() > 0
    for order in list(itertools.permutations(range(count + empty)))[::-7]:
        assert_array_equal(gs.segment(image[..., order], axes="YXC", model=model), expected)
