import cv2
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

import napari_gnnseg as gs
from napari_gnnseg.cli import main
from napari_gnnseg.io.registry import read_image

PALETTE = np.uint8([[0, 0, 0], [128, 0, 0], [0, 128, 0], [9, 9, 200]])


def refine(*arguments):
    return main(["refine", *map(str, arguments)])


def with_palette(ids):
    picture = Image.fromarray(ids)
    picture.putpalette(PALETTE.ravel().tolist())
    return picture


def save(folder, pictures, first=1):
    folder.mkdir()
    for t, picture in enumerate(pictures, first):
        picture.save(folder / f"{t}.png")
    return folder


@pytest.fixture
def clip(moving_disc):
    truth = moving_disc() * np.uint8(3) + moving_disc(centre=(6, 80), radius=4, speed=-1)
    masks = truth.copy()
    masks[8] = masks[3, 32:] = 0
    return masks, truth


@pytest.mark.parametrize(
    "encode",
    [with_palette, Image.fromarray, lambda ids: Image.fromarray(PALETTE[ids]), lambda ids: Image.fromarray(ids > 0)],
)
def test_a_folder_comes_back_in_its_own_form_and_order(tmp_path, clip, encode):
    folder = save(tmp_path / "in é", map(encode, clip[0]))
    (folder / ".DS_Store").write_text("x")
    (folder / "._1.png").write_text("x")
    assert refine(folder, "-o", tmp_path / "out") == 0
    assert len(list((tmp_path / "out").iterdir())) == 12
    for t, truth in enumerate(clip[1], 1):
        with Image.open(tmp_path / "out" / f"{t}.png") as found:
            assert_array_equal(found.convert("RGB"), encode(truth).convert("RGB"))


def test_a_stack_keeps_its_calibration_and_uses_the_movies_channels(tmp_path, clip):
    masks, truth = clip
    movie = np.stack([truth > 0, truth > 1], axis=1) * np.uint16(900)
    notes = {"imagej": True, "resolution": (4, 4)}
    tifffile.imwrite(tmp_path / "masks.tif", masks, metadata={"axes": "ZYX", "unit": "um"}, **notes)
    tifffile.imwrite(tmp_path / "movie.tif", movie, metadata={"axes": "TCYX"}, **notes)
    assert refine(tmp_path / "masks.tif", "--image", tmp_path / "movie.tif", "-o", tmp_path / "out.tif") == 0
    found = read_image(tmp_path / "out.tif")
    assert (found.axes, found.spacing["X"], found.unit, found.data.dtype) == ("TYX", 0.25, "µm", np.uint8)
    assert_array_equal(found.data, gs.refine(masks, image=movie, axes="TCYX"))
    assert (found.data != truth).sum() < 0.1 * (masks != truth).sum()


def test_frames_are_matched_by_name_and_videos_by_order(tmp_path, clip, capsys):
    masks, truth = clip
    folder = save(tmp_path / "masks", map(Image.fromarray, masks[2:]), first=3)
    save(tmp_path / "movie", map(Image.fromarray, truth * 80))
    assert refine(folder, "--image", tmp_path / "movie", "-o", tmp_path / "a.tif") == 0
    assert_array_equal(tifffile.imread(tmp_path / "a.tif"), gs.refine(masks[2:], image=truth[2:] * 80))
    for name, frames in (("fits.mp4", truth[2:]), ("long.mp4", truth)):
        writer = cv2.VideoWriter(str(tmp_path / name), cv2.VideoWriter_fourcc(*"mp4v"), 10, (96, 64))
        for frame in frames:
            writer.write(PALETTE[frame])
        writer.release()
    assert refine(folder, "--image", tmp_path / "fits.mp4", "-o", tmp_path / "b.tif") == 0
    assert (tifffile.imread(tmp_path / "b.tif") != truth[2:]).sum() < 0.2 * (masks != truth).sum()
    assert refine(folder, "--image", tmp_path / "long.mp4", "-o", tmp_path / "c") == 1
    assert "differ in length" in capsys.readouterr().err


def test_outputs_are_kept_and_a_failure_leaves_nothing(tmp_path, clip, capsys):
    folder = save(tmp_path / "masks", map(Image.fromarray, clip[0]))
    assert refine(folder, "-o", folder, "--overwrite") == 1
    assert refine(folder, "-o", tmp_path / "out") == 0
    assert refine(folder, "-o", tmp_path / "out") == 1
    assert refine(folder, "-o", tmp_path / "out", "--overwrite") == 0
    (folder / "12.png").write_bytes(b"broken")
    assert refine(folder, "-o", tmp_path / "new", "--window", 8) == 1
    assert "12.png" in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["masks", "out"]


def test_white_stays_white_when_a_colour_joins_it(tmp_path, clip):
    ids = clip[1].copy()
    ids[:6][ids[:6] == 1] = 0
    pictures = np.uint8([[0, 0, 0], [255, 0, 0], [0, 0, 0], [255, 255, 255]])[ids]
    assert refine(save(tmp_path / "in", map(Image.fromarray, pictures)), "-o", tmp_path / "out") == 0
    assert_array_equal([read_image(tmp_path / "out" / f"{t}.png").data for t in range(1, 13)], pictures)
