"""A picture with an EXIF orientation is segmented upright, and all results are in its stored order."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps

import napari_gnnseg as gs
from napari_gnnseg.core.layout import Layout
from napari_gnnseg.core.orientation import upright


def save(picture, path, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(picture).save(path, exif=exif)
    return path


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_layout_turns_frames_boxes_and_points_as_pillow_does(tmp_path, orientation):
    stored = np.arange(7 * 9, dtype=np.uint8).reshape(7, 9)
    shown = np.asarray(ImageOps.exif_transpose(Image.open(save(stored, tmp_path / "a.png", orientation))))
    layout, box, point = Layout(stored.shape, "YX", orientation), np.s_[1:6:3, 2:5], np.array([[1, 4]])
    assert_array_equal(layout.frames_of(stored)[0], shown)
    assert_array_equal(layout.read(stored, 0, box), shown[box])
    at, part = layout.place(0, shown[box], box)
    assert_array_equal(stored[at], part)
    assert stored[*layout.points(0, point)[0]] == shown[1, 4]
    assert shown[*layout.upright_places(point)[0]] == stored[1, 4]


@pytest.mark.parametrize(("name", "orientation"), [("a.png", 6), ("a.tif", 7)])
def test_a_turned_picture_gives_the_upright_one_s_objects(photo, tmp_path, name, orientation):
    path = save(upright(photo, orientation, undo=True), tmp_path / name, orientation)
    expected = upright(gs.segment(photo, spacing=(1, 2)), orientation, undo=True)
    graph = gs.build_graph(path, spacing=(2, 1))
    assert_array_equal(graph.cut(), expected)
    assert_array_equal(next(graph.frames()), expected)
    assert_array_equal(gs.segment(path, spacing=(2, 1), out=tmp_path / "a.zarr"), expected)
    a, b = np.argwhere(expected == 1)[0], np.argwhere(expected == expected.max())[-1]
    joined = graph.cut(join=[[a, b]])
    assert joined[*a] == joined[*b]


@pytest.mark.parametrize("axes", ["IYXC", "TYXC"])
def test_the_frames_of_a_folder_are_turned_too(photo, tmp_path, axes):
    exif = Image.Exif()
    exif[274] = 6
    frames = np.stack([photo[:64, :96], photo[:64, 2:98]])
    for t, frame in enumerate(frames):
        Image.fromarray(frame).save(tmp_path / f"{t}.png", exif=exif)
    upright = gs.segment(np.rot90(frames, -1, (1, 2)), axes=axes)
    assert np.array_equal(gs.segment(tmp_path, axes=axes), np.rot90(upright, 1, (1, 2)))
