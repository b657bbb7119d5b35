import errno
import subprocess
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps

import napari_gnnseg as gs
from napari_gnnseg.cli import main
from napari_gnnseg.io.image_file import ImageFile
from napari_gnnseg.io.registry import read_image, write_labels


def segment(source, out, *options):
    return main(["segment", str(source), "-o", str(out), *map(str, options)])


@pytest.fixture
def png(photo, tmp_path):
    Image.fromarray(photo).save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


def test_the_installed_command_gives_the_labels_of_the_api(photo, png, tmp_path):
    out, picture = tmp_path / "new folder" / "labels.tif", tmp_path / "look.png"
    command = [Path(sys.executable).with_name("gnnseg"), "segment", png, "-o", out, "--overlay", picture]
    subprocess.run([*command, "--detail", "0.7"], check=True)
    assert_array_equal(tifffile.imread(out), gs.segment(photo, detail=0.7).astype(np.uint16), strict=True)
    assert (np.asarray(Image.open(picture)) == 255).all(2).mean() > 0.02


WRITERS = {
    "été à Paris.PNG": lambda path, x: Image.fromarray(x).save(path),
    "16 bits.png": lambda path, x: path.write_bytes(imagecodecs.png_encode(x.astype(np.uint16) * 4)),
    "opaque.png": lambda path, x: Image.fromarray(x).convert("RGBA").save(path),
    "really a bitmap.jpg": lambda path, x: Image.fromarray(x).save(path, "BMP"),
    "lzw.TIF": lambda path, x: tifffile.imwrite(path, x, compression="lzw"),
    "planar.tif": lambda path, x: tifffile.imwrite(
        path, x.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"
    ),
    "cmyk.tif": lambda path, x: Image.fromarray(x).convert("CMYK").save(path),
    "imagej.tif": lambda path, x: tifffile.imwrite(path, x.transpose(2, 0, 1), imagej=True, metadata={"axes": "CYX"}),
}


@pytest.mark.parametrize("name", WRITERS)
def test_one_picture_in_any_file(photo, tmp_path, name):
    WRITERS[name](tmp_path / name, photo)
    assert segment(tmp_path / name, tmp_path / "out.png") == 0
    assert_array_equal(np.asarray(Image.open(tmp_path / "out.png")), gs.segment(photo))


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_palette_files_are_read_as_their_colours(photo, tmp_path, suffix):
    indexed = Image.fromarray(photo).quantize(64)
    indexed.save(tmp_path / f"in{suffix}")
    assert segment(tmp_path / f"in{suffix}", tmp_path / "out.tif") == 0
    assert_array_equal(tifffile.imread(tmp_path / "out.tif"), gs.segment(indexed.convert("RGB")))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_turned_jpeg_is_segmented_upright_and_its_labels_lie_on_it(photo, tmp_path, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(photo).save(tmp_path / "in.jpg", exif=exif)
    assert segment(tmp_path / "in.jpg", tmp_path / "out.png") == 0
    source, labels = Image.open(tmp_path / "in.jpg"), Image.open(tmp_path / "out.png")
    assert labels.size == source.size
    assert_array_equal(np.asarray(ImageOps.exif_transpose(labels)), gs.segment(ImageOps.exif_transpose(source)))


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "resolution": (4, 2), "metadata": {"axes": "CYX", "unit": "micron"}},
        {"ome": True, "metadata": {"axes": "CYX", "PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5}},
        {
            "ome": True,
            "metadata": {"axes": "CYX", "PhysicalSizeX": 0.25, "PhysicalSizeY": 500, "PhysicalSizeYUnit": "nm"},
        },
    ],
    ids=["ImageJ", "OME", "OME in two units"],
)
def test_axes_and_spacing_go_from_the_file_into_the_output(photo, tmp_path, options):
    channels = photo[..., :2].transpose(2, 0, 1)
    tifffile.imwrite(tmp_path / "in.tif", channels, **options)
    assert segment(tmp_path / "in.tif", tmp_path / "out.tif") == 0
    out = read_image(tmp_path / "out.tif")
    assert (out.axes, out.spacing, out.unit) == ("YX", pytest.approx({"Y": 0.5, "X": 0.25}), "µm")
    assert_array_equal(out.data, gs.segment(channels, axes="CYX", spacing=(0.5, 0.25)))


def test_a_stack_segmented_by_planes_keeps_its_calibration(photo, tmp_path):
    notes = {"axes": "ZYX", "PhysicalSizeX": 0.25, "PhysicalSizeZ": 2}
    tifffile.imwrite(tmp_path / "in.tif", photo[..., :2].transpose(2, 0, 1), ome=True, metadata=notes)
    assert segment(tmp_path / "in.tif", tmp_path / "out.tif", "--axes", "IYX") == 0
    out = read_image(tmp_path / "out.tif")
    assert (out.axes, out.spacing) == ("ZYX", {"Z": 2, "Y": 0.25, "X": 0.25})


def test_a_thumbnail_is_not_a_second_image(photo, tmp_path):
    with tifffile.TiffWriter(tmp_path / "in.tif") as tiff:
        tiff.write(photo)
        tiff.write(photo[:10, :10], subfiletype=1)
    assert_array_equal(read_image(tmp_path / "in.tif").data, photo)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_grey_with_opacity(photo, tmp_path, suffix):
    shown = np.tri(120, 180, dtype=np.uint8)
    Image.fromarray(np.dstack([photo[..., 0], 255 * shown])).save(tmp_path / f"in{suffix}")
    assert segment(tmp_path / f"in{suffix}", tmp_path / "out.tif", "--model", "photo") == 0
    assert_array_equal(tifffile.imread(tmp_path / "out.tif") > 0, shown)


def test_labels_and_overlay_are_written_together_or_not_at_all(tmp_path):
    tifffile.imwrite(source := tmp_path / "in.tif", np.full((9, 9), np.nan))
    assert segment(source, tmp_path / "out.tif", "--overlay", source / "look.png") == 1
    assert segment(source, source / "out.tif", "--overlay", tmp_path / "look.png") == 1
    assert list(tmp_path.iterdir()) == [source]
    assert segment(source, tmp_path / "out.tif", "--overlay", tmp_path / "look.png") == 0


def test_a_plain_stack_needs_axes(photo, tmp_path, capsys):
    tifffile.imwrite(tmp_path / "in.tif", photo[..., :2].transpose(2, 0, 1))
    assert segment(tmp_path / "in.tif", tmp_path / "out.tif") == 1
    assert "CYX" in capsys.readouterr().err
    assert segment(tmp_path / "in.tif", tmp_path / "out.tif", "--axes", "IYX", "--overlay", tmp_path / "a.jpg") == 0
    assert tifffile.imread(tmp_path / "out.tif").shape == (2, 120, 180)


def test_ids_are_never_truncated(tmp_path):
    labels = ImageFile(np.arange(1, 70_001, dtype=np.uint32).reshape(200, 350))
    write_labels(tmp_path / "a.tif", labels)
    assert_array_equal(read_image(tmp_path / "a.tif").data, labels.data)
    with pytest.raises(ValueError, match="65,535"):
        write_labels(tmp_path / "a.png", labels)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif"])
@pytest.mark.parametrize("damage", ["truncated", "text", "empty", "absent"])
def test_a_bad_file_gets_one_line_and_no_output(photo, tmp_path, capsys, name, damage):
    path = tmp_path / name
    Image.fromarray(photo).save(path)
    path.write_bytes({"truncated": path.read_bytes()[:2000], "text": b"not an image"}.get(damage, b""))
    if damage == "absent":
        path.unlink()
    assert segment(path, tmp_path / "out.tif") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert f"cannot read {path}: " in line
    assert set(tmp_path.iterdir()) <= {path}


def test_a_full_disk_keeps_the_old_output(png, tmp_path, capsys, monkeypatch):
    def fill(path, *_, **__):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tifffile, "imwrite", fill)
    (out := tmp_path / "out.tif").write_text("old")
    assert segment(png, out, "--overwrite") == 1
    assert f"cannot write {out}: No space left" in capsys.readouterr().err
    assert set(tmp_path.iterdir()) == {png, out}
    assert out.read_text() == "old"


def test_an_output_is_kept_without_overwrite_and_the_input_always(png, tmp_path):
    (out := tmp_path / "out.tif").write_text("old")
    before = png.read_bytes()
    assert segment(png, out) == segment(png, png, "--overwrite") == 1
    assert (out.read_text(), png.read_bytes()) == ("old", before)
    assert segment(png, out, "--overwrite") == 0
    assert tifffile.imread(out).shape == (120, 180)
