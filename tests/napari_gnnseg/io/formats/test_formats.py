import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import psutil
import pytest
import tifffile
import zarr
from numpy.testing import assert_array_equal

import napari_gnnseg as gs
from napari_gnnseg.cli import main
from napari_gnnseg.io.formats import ome_zarr, tiff
from napari_gnnseg.io.formats.video import write_video
from napari_gnnseg.io.image_file import ImageFile
from napari_gnnseg.io.lazy import Stored
from napari_gnnseg.io.movies import open_movie
from napari_gnnseg.io.registry import open_image, read_image, write_labels

IDS = np.arange(2 * 3 * 100 * 120, dtype=np.uint32).reshape(2, 3, 100, 120)
LABELS = ImageFile(IDS, "TZYX", {"Z": 2.0, "Y": 0.5, "X": 0.25}, "µm", interval=30.0)
PUBLIC = {
    "imagej/Fluorescence_example.tif": "CYX",
    "imagej/rgb_3D_0.tiff": "ZYX",
    "ome-tiff/multi-channel-z-series.ome.tif": "CZYX",
    "ome-tiff/time-series.ome.tif": "TYX",
    "ome-tiff/z-series.ome.tif": "ZYX",
    "ome-zarr/image-02.zarr": "YX",
    "ome-zarr/image-03.zarr": "ZYX",
    "png16/basn0g16.png": None,
    "png16/basn2c16.png": None,
}


def notes(file):
    return file.axes, file.spacing, file.unit, file.interval


@pytest.mark.parametrize("name", PUBLIC)
def test_other_programs_files(name, tmp_path):
    if not (path := Path(os.environ.get("GNNSEG_FORMATS", "absent")) / name).exists():
        pytest.skip("GNNSEG_FORMATS does not name the folder of example files")
    image = read_image(path)
    assert image.axes == PUBLIC[name]
    assert image.axes or image.data.max() > 255
    assert (
        main(["segment", str(path), "-o", str(tmp_path / "a.zarr"), "--diameter", str(70 * image.steps("X")[0])]) == 0
    )
    labels = open_image(tmp_path / "a.zarr")
    assert labels.axes == (image.axes or "YX").replace("C", "")
    assert (labels.steps(labels.axes), labels.unit) == (image.steps(labels.axes), image.unit)


@pytest.mark.parametrize("name", ["é a.TIF", "é a.zarr", "é a.H5"])
@pytest.mark.parametrize("lazy", [False, True])
def test_ids_and_calibration_come_back(tmp_path, name, lazy):
    write_labels(tmp_path / name, ImageFile(zarr.array(IDS), *notes(LABELS)[:3], interval=30.0) if lazy else LABELS)
    found = read_image(tmp_path / name)
    assert notes(found) == notes(LABELS)
    assert_array_equal(found.data, IDS, strict=True)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_pyramid_as_the_specification_has_it(tmp_path, monkeypatch):
    monkeypatch.setattr(ome_zarr, "_COARSEST", 40)
    write_labels(tmp_path / "a.zarr", LABELS)
    (pyramid,) = json.loads((tmp_path / "a.zarr/.zattrs").read_text())["multiscales"]
    assert pyramid["axes"][:2] == [
        {"name": "t", "type": "time", "unit": "second"},
        {"name": "z", "type": "space", "unit": "micrometer"},
    ]
    assert pyramid["datasets"][2]["coordinateTransformations"][0] == {"type": "scale", "scale": [30, 2, 2, 1]}
    assert_array_equal(zarr.open(tmp_path / "a.zarr" / pyramid["datasets"][2]["path"]), IDS[..., ::4, ::4])


def test_version_0_5_with_a_shift_and_two_units(photo, tmp_path):
    axes = [
        {"name": "stain", "type": "channel"},
        {"name": "y", "unit": "nanometer"},
        {"name": "x", "unit": "micrometer"},
    ]
    changes = [{"type": "scale", "scale": [1, 500, 0.5]}, {"type": "translation", "translation": [0, 3000, 7]}]
    pyramid = {"axes": axes, "datasets": [{"path": "s0", "coordinateTransformations": changes}]}
    group = zarr.create_group(tmp_path / "a.zarr", attributes={"ome": {"version": "0.5", "multiscales": [pyramid]}})
    group.create_array("s0", data=photo.transpose(2, 0, 1))
    assert_array_equal(gs.segment(group, out=tmp_path / "b.zarr"), gs.segment(photo))
    found = open_image(tmp_path / "b.zarr")
    assert [*found.steps("YX"), *found.origin.values()] == pytest.approx([0.5, 0.5, 3, 7])


@pytest.mark.parametrize("options", [{"byteorder": ">"}, {"compression": "lzw"}, {"tile": (32, 32), "ome": True}])
def test_a_large_tiff_is_read_part_by_part(tmp_path, monkeypatch, options):
    monkeypatch.setattr(tiff, "_SMALL", 1000)
    tifffile.imwrite(tmp_path / "a.tif", IDS, photometric="minisblack", **options)
    data = open_image(tmp_path / "a.tif").data
    assert isinstance(data, Stored)
    assert_array_equal(data[1, :, 40:70, ::3], IDS[1, :, 40:70, ::3])
    write_labels(tmp_path / "b.tif", ImageFile(data, "TZYX"))
    assert_array_equal(tifffile.imread(tmp_path / "b.tif"), IDS)


@pytest.mark.parametrize("appended", [False, True])
def test_a_large_compressed_tiff_is_open_only_while_it_is_read(tmp_path, monkeypatch, appended):
    """Windows cannot replace or delete a file that is open."""
    monkeypatch.setattr(tiff, "_SMALL", 1000)
    planes, path = IDS.reshape(-1, 100, 120), tmp_path / "a.tif"
    for part in planes if appended else [planes]:
        tifffile.imwrite(path, part, compression="zlib", rowsperstrip=8, photometric="minisblack", append=appended)
    data = open_image(path).data
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(data.__getitem__, [0, 1, 2, 3, 4] * 4)), planes[[0, 1, 2, 3, 4] * 4])
    assert str(path) not in [file.path for file in psutil.Process().open_files()]


def test_imagej_s_interval_and_a_unit_for_each_axis(tmp_path):
    metadata = {"axes": "TZYX", "unit": "um", "zunit": "nm", "spacing": 2000, "finterval": 0.5, "tunit": "min"}
    tifffile.imwrite(tmp_path / "a.tif", IDS.astype(np.uint16), imagej=True, resolution=(4, 2), metadata=metadata)
    assert notes(read_image(tmp_path / "a.tif")) == ("TZYX", pytest.approx(LABELS.spacing), "µm", 30)


def test_an_hdf5_file_of_several_datasets(photo, tmp_path, capsys):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        tags = json.dumps({"axes": [{"key": key} for key in "cyx"]})
        file.create_dataset("set/raw", data=photo.transpose(2, 0, 1)).attrs["axistags"] = tags
        file["truth"] = IDS
    assert main(["segment", str(path), "-o", str(tmp_path / "b.tif")]) == 1
    assert "it holds set/raw, truth; name one, as in a.h5/set/raw" in capsys.readouterr().err
    assert main(["segment", str(path / "set/raw"), "-o", str(path), "--overwrite"]) == 1
    assert main(["segment", str(path / "set/raw"), "-o", str(tmp_path / "b.tif")]) == 0
    assert main(["segment", str(tmp_path / "b.tif"), "-o", str(path), "--overwrite"]) == 1
    assert_array_equal(tifffile.imread(tmp_path / "b.tif"), gs.segment(photo))
    assert_array_equal(read_image(path / "truth").data, IDS)


@pytest.mark.parametrize("name", ["a.h5", "a.zarr", "a.mp4"])
def test_a_wrong_suffix_gets_one_line(tmp_path, capsys, name):
    (tmp_path / name).write_text("not that")
    assert main(["segment", str(tmp_path / name), "-o", str(tmp_path / "b.zarr")]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert f"cannot read {tmp_path / name}" in line
    assert len(list(tmp_path.iterdir())) == 1


@pytest.fixture
def video(tmp_path):
    write_video(tmp_path / "a.mp4", (np.full((32, 48, 3), 20 * t, np.uint8) for t in range(12)), 25)
    return tmp_path / "a.mp4"


def test_a_video_s_frames_in_any_order(video):
    frames = open_movie(video).data
    whole = np.asarray(frames)
    for index in (7, 7, 2, 11, -1, np.s_[3:9:2, :5], np.s_[..., 0], np.s_[4, 1:3], np.s_[5:5]):
        assert_array_equal(frames[index], whole[index], strict=True)


@pytest.mark.parametrize(
    ("options", "share"), [({"imagej": True}, 0.6), ({"ome": True}, 0.6), ({"ome": True}, 0.999), ({}, 0.6)]
)
def test_a_truncated_stack_is_not_taken_for_a_shorter_one(tmp_path, options, share):
    tifffile.imwrite(path := tmp_path / "a.tif", IDS.astype(np.uint16).reshape(6, 100, 120), **options)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ValueError, match="cannot read"):
        read_image(path)


def test_a_truncated_video(tmp_path):
    write_video(
        path := tmp_path / "a.avi", np.random.default_rng(0).integers(255, size=(60, 32, 48, 3), dtype="u1"), 25
    )
    assert len(open_movie(path).data) == 60
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(ValueError, match="truncated after"):
        open_movie(path)


def test_labels_with_one_channel_and_an_image_with_its_channels_first(tmp_path):
    write_labels(tmp_path / "a.zarr", ImageFile(IDS[:, None] // 1200, "TCZYX"))
    write_labels(tmp_path / "b.h5", ImageFile(np.stack([IDS * 0 + 3, IDS * 0 + 5]), "CTZYX"))
    table = gs.measure(tmp_path / "a.zarr", image=tmp_path / "b.h5")
    assert table[["volume", "mean_intensity_0", "mean_intensity_1"]].to_numpy().tolist() == [[1200, 3, 5]] * 59
