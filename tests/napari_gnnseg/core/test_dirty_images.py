"""Hot pixels, specks, padding and empty channels do not change what is found elsewhere."""

import os
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image
from scipy import ndimage

import napari_gnnseg as gs
from napari_gnnseg.blockwise import frames, run
from napari_gnnseg.core import boxes
from napari_gnnseg.core.intensity.normalisation import fit_in_memory, normalise
from napari_gnnseg.io.formats import ome_zarr
from napari_gnnseg.metrics.instances import ap50
from napari_gnnseg.metrics.regions import region_scores

SHAPE = (200, 240)


@pytest.fixture(scope="module")
def field(draw_nuclei):
    """Twenty nuclei with a camera's offset, and their labels. The lower right corner is empty."""
    image, truth = draw_nuclei(SHAPE, np.mgrid[25:150:38, 25:200:38].reshape(2, -1).T, 11)
    return np.rint(3000 + 800 * image), truth


def disc(centre, radius, shape=SHAPE):
    rows, columns = np.indices(shape)
    return np.hypot(rows - centre[0], columns - centre[1]) < radius


@pytest.mark.parametrize("count", [21, 400])
@pytest.mark.parametrize("value", [0, 65535])
def test_hot_and_dead_pixels(field, count, value):
    image, truth = field[0].astype(np.uint16), field[1]
    image.flat[np.random.default_rng(0).choice(image.size, count)] = value
    assert ap50(gs.segment(image), truth) == 1


@pytest.mark.parametrize("brightness", [5, 40, 1e4, -40])
@pytest.mark.parametrize("blur", [0, 2])
def test_a_speck_hides_no_nucleus(field, brightness, blur):
    image, truth = field
    speck = ndimage.gaussian_filter(disc((180, 215), 12) * 1.0, blur)
    labels = gs.segment(image + 800 * brightness * speck)
    assert ap50(labels[:158], truth[:158]) == 1


def test_a_few_bright_nuclei_on_an_uneven_ground_are_no_specks(draw_nuclei):
    image, truth = draw_nuclei(SHAPE, [(50, 60), (140, 170)], 9, noise=0.002)
    assert ap50(gs.segment(image + np.linspace(0, 0.05, SHAPE[1])), truth) == 1


@pytest.mark.parametrize("value", [0, 65535, -9999, np.finfo(np.float32).min])
@pytest.mark.parametrize("widths", [100, [(0, 0), (2, 0)], [(0, 37), (0, 61)]])
def test_padding_has_no_objects_and_hides_none(field, value, widths):
    image, truth = field
    labels = gs.segment(np.pad(image, widths, constant_values=value).astype(np.float32))
    assert ap50(labels, np.pad(truth, widths)) == 1
    assert not labels[np.pad(np.zeros(SHAPE, bool), widths, constant_values=True)].any()


def test_nuclei_that_the_padding_cuts_are_found(field):
    image, truth = (np.pad(x[:, 25:], [(0, 0), (150, 0)]) for x in field)
    assert ap50(gs.segment(image), truth) == 1


def test_the_corners_that_a_rotation_leaves(field):
    image, truth = (ndimage.rotate(x, 20, order=order) for x, order in zip(field, (1, 0), strict=True))
    assert ap50(gs.segment(image), truth) == 1


def test_a_round_field_of_view(field):
    image, truth = (np.where(disc((85, 100), 120), x, 0) for x in field)
    assert ap50(gs.segment(image), truth) == 1


def test_a_padded_blank_tile_has_no_objects():
    assert not gs.segment(np.pad(np.random.default_rng(0).normal(3000, 20, (100, 120)), 40)).any()


def test_a_background_that_was_masked_is_no_padding(field):
    image, truth = field
    assert ap50(gs.segment(image * (truth > 0)), truth) == 1
    assert ap50(gs.segment((image * (truth == 1))[:50, :50]), (truth == 1)[:50, :50] * 1) == 1


@pytest.mark.parametrize("radius", [6, 8, 11, 14, 17, 20])
@pytest.mark.parametrize("side", [44, 50, 64, 100])
def test_a_crop_of_one_masked_nucleus_has_no_padding(radius, side):
    inside = disc((side // 2, side // 2), radius, (side, side))
    image = inside * np.random.default_rng(0).normal(3800, 40, inside.shape)
    assert normalise(image[..., None], None, "stains")[1] is None


def test_padded_planes_and_shifted_planes_of_a_volume(draw_nuclei):
    image, truth = draw_nuclei((24, 80, 80), [(12, 25, 25), (12, 55, 50)], 9)
    image, truth = (np.pad(x, [(4, 0), (10, 10), (0, 0)]) for x in (3000 + 800 * image, truth))
    image[::2, :14] = 0
    assert ap50(gs.segment(image, axes="ZYX"), truth) == 1


@pytest.mark.parametrize("noise", [0, 30])
@pytest.mark.parametrize("count", [2, 3, 4])
def test_empty_channels_change_nothing(field, noise, count):
    image = field[0]
    stack = np.random.default_rng(0).normal(20_000, noise, (count, *SHAPE))
    stack[1] = image
    assert_array_equal(gs.segment(stack, axes="CYX", model="nuclei"), gs.segment(image, model="nuclei"))


def test_a_channel_with_one_small_object_is_not_empty(field):
    rare = np.random.default_rng(0).normal(100, 3, SHAPE) + 100 * disc((180, 215), 3)
    picture, _ = normalise(np.dstack([field[0], rare]), None, "rgb")
    assert picture[180, 215].max() > 200


def test_a_no_data_value_leaves_a_photograph_as_it_was(photo):
    image = photo / 255
    image[:, :2] = -9999
    assert region_scores(gs.segment(image)[:, 2:], gs.segment(photo)[None, :, 2:]).rand_index > 0.95


def assert_as_clean(picture, clean, where=...):
    difference = np.abs(picture.astype(int) - normalise(np.atleast_3d(clean), None, "stains")[0])
    assert difference[where].max() <= 8


@pytest.mark.parametrize("value", [0, -9999, 1e30, -1e308])
@pytest.mark.parametrize("share", [0.02, 0.1, 0.3])
def test_scattered_no_data_is_missing(field, value, share):
    holes = np.random.default_rng(0).random(SHAPE) < share
    picture, missing = normalise(np.where(holes, value, field[0])[..., None], None, "stains")
    assert_array_equal(missing, holes)
    assert_as_clean(picture, field[0], ~holes)


def test_irregular_patches_of_no_data_are_missing(field):
    chance = ndimage.gaussian_filter(np.random.default_rng(0).random(SHAPE), 4)
    holes = chance < np.quantile(chance, 0.2)
    picture, missing = normalise(np.where(holes, -9999, field[0])[..., None], None, "stains")
    assert_array_equal(missing, holes)
    assert_as_clean(picture, field[0], ~holes)


def test_many_clusters_of_hot_pixels(field):
    hot = ndimage.binary_dilation(np.random.default_rng(0).random(SHAPE) < 0.004, np.ones((3, 3)))
    picture, missing = normalise(np.where(hot, 65535, field[0])[..., None], None, "stains")
    assert missing is None
    assert_as_clean(picture, field[0], ~hot)


@pytest.mark.parametrize("outer", [-9999, 65535])
def test_two_kinds_of_padding(field, outer):
    image = np.pad(np.pad(field[0], 30), 30, constant_values=outer)
    picture, missing = normalise(image[..., None], None, "stains")
    assert_array_equal(missing, np.pad(np.zeros(SHAPE, bool), 60, constant_values=True))
    assert_as_clean(picture[60:-60, 60:-60], field[0])


def test_padding_in_one_channel(field):
    clean = np.dstack([field[0], np.maximum(field[0], field[0][::-1, ::-1])])
    image = clean.copy()
    image[:, :40, 1] = 0
    picture, missing = normalise(image, None, "stains")
    assert missing is None
    assert_as_clean(picture, clean, np.s_[:, 40:])


def test_a_channel_of_stray_photons_is_empty_but_a_mask_is_not(field):
    photons = np.random.default_rng(0).poisson(0.1, SHAPE)
    assert_as_clean(normalise(np.dstack([field[0], photons]), None, "stains")[0], field[0])
    assert fit_in_memory(np.dstack([field[0], disc((180, 215), 4)]), None, "stains").hues[1].any()


def test_a_volume_whose_sampled_planes_are_all_missing(field):
    volume = np.full((30, *SHAPE, 1), np.nan)
    volume[1, ..., 0] = field[0]
    picture, _ = normalise(volume, np.isnan(volume[..., 0]), "stains")
    assert picture[1][field[1] > 0].mean() > picture[1][field[1] == 0].mean() + 100


def test_the_search_for_rare_objects_needs_less_memory_than_the_volume():
    plane = np.random.default_rng(0).integers(100, 110, (1024, 1024, 1), np.uint16)
    volume = np.broadcast_to(plane, (40, *plane.shape))
    tracemalloc.start()
    try:
        fit_in_memory(volume, None, "stains")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < volume.nbytes


def stream_in_small_boxes(monkeypatch, side):
    """The stored chunks must shrink with the boxes, or two threads would write to one chunk and lose labels."""
    monkeypatch.setattr(frames, "WHOLE", 0)
    for module in (boxes, ome_zarr, run):
        monkeypatch.setattr(module, "chunk_shape", lambda shape, axes: (side, side))


def test_streaming_sees_the_same_no_data(field, tmp_path, monkeypatch):
    image = np.pad(np.where(np.random.default_rng(0).random(SHAPE) < 0.1, -9999, field[0]), 40)
    stream_in_small_boxes(monkeypatch, 50)
    streamed = gs.segment(image, out=tmp_path / "labels.zarr")[:]
    assert ap50(streamed, np.pad(field[1], 40)) == 1
    assert_array_equal(streamed > 0, gs.segment(image) > 0)


def test_streaming_sees_the_same_specimen(field, tmp_path, monkeypatch):
    image = np.pad(field[0] + 30_000 * disc((180, 215), 12), [(60, 0), (0, 90)])
    image.flat[::997] = 65535
    stream_in_small_boxes(monkeypatch, 25)
    streamed = gs.segment(image, out=tmp_path / "labels.zarr")[:]
    assert ap50(streamed[:218], np.pad(field[1], [(60, 0), (0, 90)])[:218]) == 1
    assert_array_equal(streamed > 0, gs.segment(image) > 0)


def test_real_nuclei_with_each_kind_of_dirt():
    path = Path(os.environ.get("GNNSEG_FORMATS", "")) / "stains" / "HT29-dna.tif"
    if not path.is_file():
        pytest.skip("GNNSEG_FORMATS does not name the folder of sample files")
    dna = tifffile.imread(path).astype(np.float32)
    clean = gs.segment(dna)
    assert clean.max() > 300
    speck = disc((256, 256), 12, dna.shape)
    assert ap50(gs.segment(np.where(speck, 400 * dna.max(), dna * 10 + 100)), clean) > 0.95
    assert ap50(gs.segment(np.pad(dna * 4 + 3000, 100)), np.pad(clean, 100)) > 0.93


def test_what_jpeg_leaks_into_empty_channels_is_no_stain(field, tmp_path):
    green = np.zeros((*SHAPE, 3), np.uint8)
    green[..., 1] = normalise(field[0][..., None])[0][..., 0]
    Image.fromarray(green).save(tmp_path / "green.jpg", quality=85, subsampling=0)
    saved = np.asarray(Image.open(tmp_path / "green.jpg"))
    assert saved[..., 0].max() > 5
    assert_array_equal(normalise(saved, None, "stains")[0], normalise(saved[..., 1:2], None, "stains")[0])


def test_saturated_squares_are_no_padding():
    image = np.random.default_rng(0).normal(20, 3, SHAPE).astype(np.uint8)
    image[30:70, 40:80] = image[120:160, 150:190] = 255
    assert normalise(image[..., None], None, "stains")[1] is None


def test_a_dim_8_bit_channel_with_one_bright_object_is_no_leak(field):
    rare = np.random.default_rng(0).normal(5, 1, SHAPE) + 100 * disc((180, 215), 3)
    image = np.dstack([normalise(field[0][..., None])[0][..., 0], rare.clip(0).astype(np.uint8)])
    assert normalise(image, None, "stains")[0][180, 215].max() > 200


def test_a_hot_pixel_is_painted_over_but_a_thin_bright_line_is_not(field):
    image = field[0].copy()
    image[180, 215] = image[170, 20:35] = 65535
    rgb8, _ = normalise(image[..., None], None, "stains")
    assert rgb8[180, 215].max() < 100
    assert rgb8[170, 20:35].min() == 255
