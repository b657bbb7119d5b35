"""TIFFs as other programs write them."""

import os
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from skimage import color, data

import napari_gnnseg as gs
from napari_gnnseg.cli import main
from napari_gnnseg.io.formats import tiff
from napari_gnnseg.io.registry import open_image, read_image
from napari_gnnseg.io.source import Source

GREY = data.camera()[:320, :384]
RGB = data.astronaut()[:96, :128]
STACK = np.stack([GREY[:64, :80] + z for z in range(5)])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


def ome(size, unit):
    sizes = {f"PhysicalSize{axis}{key}": value for axis in "XY" for key, value in (("", size), ("Unit", unit))}
    return {"ome": True, "metadata": {"axes": "ZYX", **sizes}}


def imagej(dots, **notes):
    return {"imagej": True, "resolution": (dots, dots), "metadata": {"axes": "ZYX", **notes}}


@pytest.mark.parametrize(
    ("options", "size"),
    [
        (ome(325, "nm"), 325),
        (ome(0.325, "µm"), 0.325),
        (imagej(1 / 325, unit="nm"), 325),
        (imagej(4, unit="um"), 0.25),
        ({"resolution": (40_000, 40_000), "resolutionunit": "centimeter", "metadata": {"axes": "ZYX"}}, 0.25),
    ],
)
def test_a_missing_depth_is_unknown_and_not_1(path, options, size):
    tifffile.imwrite(path, np.ones_like(STACK), **options)
    source = Source(path, None, None)
    assert source.spacing == pytest.approx([size] * 3)
    assert set(source.metadata.spacing) == {"Y", "X"}
    assert gs.measure(path)["volume"][0] == pytest.approx(STACK.size * size**3)


def test_a_stack_in_nanometres_gives_the_nuclei_that_it_gives_in_micrometres(path):
    z, y, x = np.ogrid[:24, :64, :96]
    balls = sum((z - 12) ** 2 + (y - a) ** 2 + (x - b) ** 2 < 64 for a in (16, 48) for b in (16, 48, 80))
    stack = np.random.default_rng(0).poisson(20 + 150 * balls).astype(np.uint16)
    for options in (ome(325, "nm"), ome(0.325, "µm")):
        tifffile.imwrite(path, stack, **options)
        assert gs.segment(path).max() == 6


def test_imagej_itself_leaves_out_a_step_of_1(path):
    description = "ImageJ=1.54f\nimages=5\nslices=5\nunit=micron\n"
    tifffile.imwrite(path, STACK, description=description, metadata=None, resolution=(4, 4), resolutionunit="none")
    assert read_image(path).steps("ZYX") == [1, 0.25, 0.25]


@pytest.mark.parametrize(
    "options",
    [
        *({"resolution": (dots, dots), "resolutionunit": "centimeter"} for dots in (1, 28, 37.8, 118, 236.22, 472.44)),
        *({"resolution": (dots, dots), "resolutionunit": unit} for dots in (72, 300) for unit in ("inch", "none")),
        imagej(72, unit="inch"),
        imagej(118.11, unit="cm"),
        imagej(96),
        ome(352.778, "µm"),
    ],
)
def test_a_screen_s_or_a_printer_s_resolution_is_no_calibration(path, options):
    tifffile.imwrite(path, STACK, **options)
    found = read_image(path)
    assert (found.spacing, found.unit) == (None, None)


@pytest.mark.parametrize("unit", ["\\u03BCm", "\\u00b5m", "um", "Microns", "micrometre", "micrometers", "&#181;m"])
def test_the_spellings_of_a_micrometre(path, unit):
    tifffile.imwrite(path, STACK, **imagej(4, unit=unit, zunit="nm", spacing=2000))
    found = read_image(path)
    assert (found.steps("ZYX"), found.unit) == (pytest.approx([2, 0.25, 0.25]), "µm")


@pytest.mark.parametrize(
    "ramp",
    [
        np.arange(256) * [[257]] * np.ones((3, 1)),
        np.arange(256) * [[0], [0], [256]],
        np.arange(255, -1, -1) * [[257], [257], [257]],
    ],
)
def test_a_palette_that_is_a_ramp_leaves_the_stored_values(path, ramp):
    tifffile.imwrite(path, GREY, photometric="palette", colormap=ramp.astype(np.uint16))
    assert_array_equal(read_image(path).data, GREY, strict=True)


@pytest.mark.parametrize("suffix", [".tif", ".png", ".bmp"])
def test_a_shuffled_grey_palette_gives_its_grey_values(path, suffix):
    order = np.random.default_rng(0).permutation(256).astype(np.uint8)
    picture = Image.fromarray(np.argsort(order).astype(np.uint8)[GREY])
    picture.putpalette(order.repeat(3).tolist())
    picture.save(path.with_suffix(suffix))
    assert_array_equal(read_image(path.with_suffix(suffix)).data, GREY, strict=True)


def test_a_public_file_with_a_grey_palette_has_one_mean():
    if not (path := Path(os.environ.get("GNNSEG_FORMATS", "absent")) / "stains/fly-grey-palette.TIF").exists():
        pytest.skip("GNNSEG_FORMATS does not name the folder of example files")
    stored = tifffile.imread(path)
    assert gs.measure(np.ones_like(stored), image=path)["mean_intensity"][0] == pytest.approx(stored.mean())


@pytest.mark.parametrize("small", [1000, 1 << 25])
@pytest.mark.parametrize("frames", [STACK, STACK[:, None], np.stack([RGB, RGB[::-1]])])
def test_appended_frames_are_a_stack(path, monkeypatch, small, frames):
    monkeypatch.setattr(tiff, "_SMALL", small)
    for frame in frames:
        tifffile.imwrite(path, frame, append=True)
    assert_array_equal(read_image(path).data, frames.squeeze(), strict=True)


@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize("metadata", [None, {}])
@pytest.mark.parametrize(
    ("preview", "options"),
    [(GREY[::8, ::8], {}), (GREY[::2, ::2], {}), (RGB, {}), (GREY[:200, :200], {"subfiletype": 1})],
)
def test_a_preview_is_passed_over(path, first, metadata, preview, options):
    pages = [(GREY, {}), (preview, options)]
    with tifffile.TiffWriter(path) as writer:
        for page, own in pages[::-1] if first else pages:
            writer.write(page, metadata=metadata, **own)
    assert_array_equal(read_image(path).data, GREY)


def test_a_slide_with_its_thumbnail_label_and_pixel_size(tmp_path, monkeypatch):
    monkeypatch.setattr(tiff, "_SMALL", 1000)
    pages = [
        (RGB, "|MPP = 0.4990", 32),
        (RGB[::4, ::4], "", None),
        (RGB[::2, ::2], "", 32),
        (RGB[:80, :80], "label", None),
    ]
    with tifffile.TiffWriter(path := tmp_path / "a.SVS") as writer:
        for page, text, tile in pages:
            writer.write(page, description=f"Aperio Image Library\n{text}", tile=tile and (tile, tile), metadata=None)
    found = open_image(path)
    assert (found.spacing, found.unit) == ({"Y": 0.499, "X": 0.499}, "µm")
    assert_array_equal(found.data, RGB)
    assert_array_equal(found.coarser[0], RGB[::2, ::2])


@pytest.mark.parametrize("suffix", [".lsm", ".stk", ".btf", ".tf8", ".svs"])
def test_other_names_for_a_tiff(path, suffix):
    tifffile.imwrite(path.with_suffix(suffix), GREY, bigtiff=suffix in (".btf", ".tf8"))
    assert_array_equal(read_image(path.with_suffix(suffix)).data, GREY)


def test_two_unrelated_pages_are_two_series(path):
    with tifffile.TiffWriter(path) as writer:
        writer.write(GREY)
        writer.write(data.coins()[:160, :192])
    with pytest.raises(ValueError, match="2 series"):
        read_image(path)


def test_series_picks_an_image_with_its_own_calibration(path, tmp_path, capsys):
    with tifffile.TiffWriter(path, ome=True) as writer:
        writer.write(GREY, metadata={"Name": "A1", "PhysicalSizeX": 0.5})
        writer.write(RGB, metadata={"Name": "B2", "PhysicalSizeX": 2})
    assert main(["segment", str(path), "-o", str(tmp_path / "b.tif")]) == 1
    assert "0: 'A1', uint8 of shape (320, 384); 1: 'B2'" in capsys.readouterr().err
    assert main(["segment", str(path), "-o", str(tmp_path / "b.tif"), "--series", "1"]) == 0
    labels = read_image(tmp_path / "b.tif")
    assert labels.spacing == {"Y": 2, "X": 2}
    assert_array_equal(labels.data, gs.segment(path, series=1))
    assert_array_equal(labels.data, gs.build_graph(RGB).cut())
    assert gs.measure(labels.data, image=path, series=1).equals(gs.measure(labels.data, image=RGB))
    for image, message in ((path, "no series 2"), (RGB, "not a TIFF")):
        with pytest.raises(ValueError, match=message):
            gs.segment(image, series=2)


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("kind", ["ycbcr", "cielab", "icclab", "separated"])
def test_other_colour_spaces_are_read_as_rgb(path, kind, planar):
    lab = (color.rgb2lab(RGB) * [2.55, 1, 1]).round().astype(int)
    picture = Image.fromarray(RGB)
    samples = {
        "ycbcr": picture.convert("YCbCr"),
        "cielab": lab,
        "icclab": lab + np.array([0, 128, 128]),
        "separated": picture.convert("CMYK"),
    }
    stored = np.asarray(samples[kind]).astype(np.uint8)
    options = {"planarconfig": "separate"} if planar else {}
    tifffile.imwrite(path, np.moveaxis(stored, -1, 0) if planar else stored, photometric=kind, **options)
    found = read_image(path)
    assert found.axes is None
    assert np.abs(found.data - RGB.astype(int)).mean() < 1.5


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw", "jpeg"])
def test_pillow_s_ycbcr(path, compression):
    Image.fromarray(RGB).convert("YCbCr").save(path, compression=compression)
    assert_allclose(read_image(path).data.mean((0, 1)), RGB.mean((0, 1)), atol=2)


def test_ycbcr_with_one_chroma_sample_for_four_pixels(path):
    smooth = RGB[::2, ::2].repeat(2, 0).repeat(2, 1)
    samples = np.asarray(Image.fromarray(smooth).convert("YCbCr"))
    blocks = samples[::2, ::2][..., [0, 0, 0, 0, 1, 2]]
    padded = np.resize(blocks, smooth.shape)
    tifffile.imwrite(path, padded, photometric="ycbcr", metadata=None, rowsperstrip=len(smooth))
    with tifffile.TiffFile(path, mode="r+b") as file:
        file.pages.first.tags["YCbCrSubSampling"].overwrite((2, 2))
        file.pages.first.tags["StripByteCounts"].overwrite(blocks.size)
    assert_allclose(read_image(path).data, smooth.astype(int), atol=4)


def test_a_real_pixel_size_near_a_screen_s_is_kept(path):
    tifffile.imwrite(path, STACK, **ome(0.35, "mm"))
    assert read_image(path).spacing == {"Y": 0.35, "X": 0.35}


def test_planar_rgba_is_rgba_and_four_stains_are_not(path):
    planes = np.concatenate([RGB.transpose(2, 0, 1), np.full((1, *RGB.shape[:2]), 255, np.uint8)])
    planes[3, :20] = 0
    tifffile.imwrite(path, planes, photometric="rgb", planarconfig="separate")
    values, missing = Source(path, None, None).read(0)
    assert_array_equal(values, RGB)
    assert_array_equal(missing, planes[3] == 0)
    planes[3] = GREY[:96, :128]
    tifffile.imwrite(path, planes, photometric="rgb", planarconfig="separate")
    assert Source(path, None, None).read(0)[0].shape[-1] == 4
