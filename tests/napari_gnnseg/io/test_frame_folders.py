import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import napari_gnnseg as gs
from napari_gnnseg.cli import main
from napari_gnnseg.io.frame_names import are_frames
from napari_gnnseg.io.image_file import ImageFile
from napari_gnnseg.io.movies import frame_paths, open_movie, write_frames, write_masks


@pytest.mark.parametrize(
    "names",
    [
        "1 2 10",
        "00000 00005",
        "only",
        "frame_001 frame_002",
        "t000 t001",
        "T01 T02",
        "f1 f2",
        "img9 img10",
        "cars1_01 cars1_02",
        "A1_t001 A1_t002",
        "pos3_t1_c1 pos3_t2_c1",
        "well_1_frame1 well_1_frame2",
        "img_channel000_position000_time000000000_z000 img_channel000_position000_time000000001_z000",
        "cam_2024-05-17_09-30-00 cam_2024-05-17_09-45-00 cam_2024-05-18_10-00-00",
        "VID1_A1_1_00d00h00m VID1_A1_1_00d00h30m VID1_A1_1_00d01h00m",
        "frame1_40ms frame2_80ms",
    ],
)
def test_names_of_frames(names):
    assert are_frames(names.split())


@pytest.mark.parametrize(
    "names",
    [
        "A1 A2 B1",
        "A01 A02 A12",
        "a1 a2",
        "F01 F02",
        "plate1_B02 plate1_B03",
        "WellA01 WellA02",
        "well_1 well_2",
        "s1 s2",
        "exp_Pos0 exp_Pos1",
        "field1 field2",
        "fov-001 fov-002",
        "r01c01f01 r01c01f02",
        "z000 z001",
        "1_1 1_2 2_1",
        "A1_t0 A1_t1 A2_t0 A2_t1",
        "t0_c1 t0_c2 t1_c1 t1_c2",
        "control treated",
        "cat1 dog2",
    ],
)
def test_names_of_other_images(names):
    assert not are_frames(names.split())


@pytest.fixture
def wells(tmp_path):
    (tmp_path / "wells").mkdir()
    y, x = np.mgrid[:64, :64]
    for name, centre in (("A1", 20), ("A2", 24), ("B1", 28)):
        disc = np.hypot(y - 32, x - centre) < 10
        Image.fromarray((20 + 180 * disc).astype(np.uint8)).save(tmp_path / "wells" / f"{name}.png")
    return tmp_path / "wells"


def test_wells_are_not_taken_for_a_movie(wells, tmp_path, capsys):
    assert open_movie(wells).axes is None
    with pytest.raises(ValueError, match=r"separate images or one movie.*TYX.*IYX"):
        gs.segment(wells)
    command = ["segment", str(wells), "-o", str(tmp_path / "labels")]
    assert main(command) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert str(wells / "*.png") in line
    assert main([*command, "--axes", "IYX"]) == 0
    assert [path.name for path in frame_paths(tmp_path / "labels")] == ["A1.png", "A2.png", "B1.png"]


@pytest.mark.parametrize(("axes", "ids"), [("TYX", [1, 1, 1]), ("IYX", [1, 2, 3])])
def test_wells_with_axes(wells, axes, ids):
    assert gs.segment(wells, axes=axes).max(axis=(1, 2)).tolist() == ids


@pytest.mark.parametrize("axes", ["TYX", "TZYX"])
def test_each_frame_carries_the_provenance(tmp_path, axes):
    ids = np.arange(2 * 5 * 6 * 7, dtype=np.uint32).reshape(2, 5, 6, 7)
    ids = ids if "Z" in axes else ids[:, 0]
    write_frames(tmp_path / "a", ImageFile(ids, axes, provenance={"model": "é"}), ["1", "2"])
    found = open_movie(tmp_path / "a", ids=True)
    assert (found.axes, found.provenance["model"]) == (axes, "é")
    assert_array_equal(found.data, ids)
    for provenance in ({"model": "other"}, None):
        write_masks(tmp_path / "b", found.data, frame_paths(tmp_path / "a"), provenance)
        record = open_movie(tmp_path / "b", ids=True).provenance
        assert (record and record["model"]) == (provenance and provenance["model"])
