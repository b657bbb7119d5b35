"""The many forms in which one picture arrives, and the ones that are refused."""

import dask.array as da
import h5py
import numpy as np
import PIL.Image
import pytest
import torch
import xarray
import zarr
from napari.layers import Image
from numpy.testing import assert_array_equal

import napari_gnnseg as gs
from napari_gnnseg.metrics.regions import region_scores


@pytest.fixture(scope="module")
def expected(photo):
    return gs.segment(photo)


def with_alpha(photo):
    return np.dstack([photo, np.full(photo.shape[:2], 255, np.uint8)])


FORMS = {
    "12 bits": lambda x: x.astype(np.uint16) * 16,
    "int8": lambda x: (x.astype(int) - 128).astype(np.int8),
    "float 0-1": lambda x: (x / 255).astype(np.float32),
    "float 0-255": lambda x: x.astype(float),
    "float16": lambda x: x.astype(np.float16),
    "tiny floats": lambda x: x * 1e-20,
    "big-endian": lambda x: x.astype(">u2"),
    "reversed view": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "Fortran order": np.asfortranarray,
    "opaque RGBA": with_alpha,
    "dask": lambda x: da.from_array(x, chunks=50),
    "tensor": lambda x: torch.tensor(x, dtype=torch.bfloat16, requires_grad=True),
    "lists": lambda x: x.tolist(),
    "Pillow CMYK": lambda x: PIL.Image.fromarray(x).convert("CMYK"),
    "layer": Image,
    "pyramid": lambda x: Image([x, x[::2, ::2]], multiscale=True),
}


@pytest.mark.parametrize("form", FORMS)
def test_one_picture_in_any_form(photo, expected, form):
    assert_array_equal(gs.segment(FORMS[form](photo)), expected)


def test_other_array_libraries(photo, expected, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        assert_array_equal(gs.segment(file.create_dataset("a", data=photo)), expected)
    assert_array_equal(gs.segment(zarr.array(photo)), expected)
    assert_array_equal(gs.segment(xarray.DataArray(photo)), expected)
    assert_array_equal(gs.segment(xarray.DataArray(photo).chunk(50), out=np.zeros_like(expected)), expected)


def test_axes_in_any_order(photo, expected):
    assert_array_equal(gs.segment(photo.transpose(2, 0, 1), axes="CYX"), expected)
    assert_array_equal(gs.segment(photo.transpose(1, 2, 0), axes="xcy"), expected.T)
    assert_array_equal(gs.segment(with_alpha(photo), axes="YXC"), expected)


def test_grey_saved_as_rgb(photo):
    grey = photo[..., 1]
    assert_array_equal(gs.segment(np.dstack([grey] * 3)), gs.segment(grey))


def test_two_channels_as_one_array_or_two_layers(photo):
    channels = photo[:64, 60:124, :2].transpose(2, 0, 1).astype(np.uint16)
    labels = gs.segment(channels, axes="CYX")
    assert labels.shape == (64, 64)
    assert_array_equal(gs.segment([Image(channel) for channel in channels]), labels)


@pytest.mark.parametrize("count", [2, 4, 7])
@pytest.mark.parametrize("model", ["photo", "nuclei"])
def test_every_channel_is_looked_at(draw_disc, count, model):
    _, inside = draw_disc((80, 80), (40, 40), 25)
    image = np.zeros((80, 80, count))
    image[..., -1] = inside
    labels = gs.segment(image, axes="YXC", model=model)
    assert ((labels == labels[40, 40]) == inside).mean() > 0.98


def test_unrelated_images_get_the_objects_of_one_call_each(photo, expected):
    first, second = gs.segment(np.stack([photo, photo[::-1]]), axes="IYXC")
    assert_array_equal(first, expected)
    assert_array_equal(second - first.max(), gs.segment(photo[::-1]))


@pytest.mark.parametrize("method", ["regions", "pixels", "lifted"])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((1, 64, 64), "ZYX"),
        ((1, 16, 200), "TYX"),
        ((1, 1), None),
        ((1, 7), None),
        ((3, 5000), None),
        ((2, 2), None),
    ],
)
@pytest.mark.parametrize("model", ["photo", "nuclei", "membranes"])
def test_odd_shapes(shape, axes, method, model):
    labels = gs.segment(np.random.default_rng(0).random(shape), axes=axes, method=method, model=model)
    assert labels.shape == shape
    assert labels.min() == (model != "nuclei")


@pytest.mark.parametrize("shape", [(100, 130), (600, 900)])
@pytest.mark.parametrize("value", [0, 7.5, True])
def test_a_blank_image_is_one_object_or_background(value, shape):
    assert (gs.segment(np.full(shape, value), model="photo") == 1).all()
    assert (gs.segment(np.full(shape, value), model="membranes") == 1).all()
    assert not gs.segment(np.full(shape, value)).any()


def test_missing_pixels_get_zero_and_harm_nothing(photo, expected):
    image = photo.astype(np.float32)
    image[10:20, 10:20], image[60, 100, 1], image[::17, ::13] = np.nan, np.inf, -np.inf
    before, known = image.copy(), np.isfinite(image).all(2)
    labels = gs.segment(image)
    assert_array_equal(image, before)
    assert_array_equal(labels > 0, known)
    assert len(np.unique(labels)) == labels.max() + 1
    assert region_scores(labels[known], expected[known][None]).rand_index > 0.95
    assert not gs.segment(np.full((9, 9), np.nan)).any()


def test_ids_go_on_after_a_plane_that_is_all_missing(photo, expected):
    first, empty, last = gs.segment(np.stack([photo, photo * np.nan, photo]), axes="IYXC")
    assert not empty.any()
    assert_array_equal(last - first.max(), expected)


def test_transparent_and_masked_pixels_get_zero(photo):
    rgba = with_alpha(photo)
    rgba[:30, :, 3] = 0
    labels = gs.segment(rgba)
    assert_array_equal(labels > 0, rgba[..., 3] > 0)
    assert_array_equal(gs.segment(np.ma.array(photo, mask=rgba[..., [3, 3, 3]] == 0)), labels)


def test_a_hot_pixel_does_not_darken_the_picture(photo, expected):
    image = photo.astype(np.uint16)
    image[5, 5] = 65535
    assert region_scores(gs.segment(image), expected[None]).rand_index > 0.95


GREY = np.zeros((8, 8))


@pytest.mark.parametrize(
    ("image", "options", "error", "message"),
    [
        (np.zeros((20, 80, 128)), {}, ValueError, "depth, time or channel.*ZYX, TYX or CYX"),
        (np.zeros((5, 8, 8)), {"axes": "ZYX", "model": "photo"}, ValueError, "I in place of Z"),
        (da.zeros((1400, 2200, 2500)), {"axes": "ZYX"}, ValueError, "216 GB.*out=.*take a part"),
        (GREY, {"boundaries": GREY[1:]}, ValueError, r"boundaries has shape \(7, 8\)"),
        (GREY, {"boundaries": GREY - 3}, ValueError, "from 0 to 1"),
        (GREY, {"affinities": GREY}, ValueError, r"\(2, 8, 8\)"),
        (GREY, {"boundaries": GREY, "affinities": [GREY, GREY]}, ValueError, "one of them"),
        (GREY, {"superpixels": GREY + 0.5}, ValueError, "whole numbers"),
        (GREY, {"superpixels": GREY, "method": "pixels"}, ValueError, "no use for superpixels"),
        (np.zeros(5), {}, ValueError, "at least two axes"),
        (np.zeros((0, 5)), {}, ValueError, "empty"),
        (GREY.astype(complex), {}, TypeError, "dtype complex"),
        ("picture.png", {}, ValueError, "cannot read picture.png: No such file"),
        ({}, {}, TypeError, "Pass an array"),
        (da.zeros((10**5, 10**5)), {}, ValueError, "limit"),
        (da.zeros((9000, 9000)), {"diameter": 20, "model": "photo"}, ValueError, "larger diameter"),
        ([Image(GREY), Image(GREY[1:])], {}, ValueError, "one shape"),
        ([Image(GREY), Image(GREY, scale=(2, 2))], {}, ValueError, "one place"),
        (GREY, {"axes": "YXC"}, ValueError, "one letter per axis"),
        (GREY, {"axes": "YY"}, ValueError, "at most once"),
        (GREY, {"spacing": (1, 1, 1)}, ValueError, "spacing"),
        (GREY, {"spacing": (1, 0)}, ValueError, "spacing"),
        (GREY, {"detail": 2}, ValueError, "detail"),
        (GREY, {"detail": np.nan}, ValueError, "detail"),
        (GREY, {"detail": "high"}, TypeError, "detail"),
        (GREY, {"diameter": -1}, ValueError, "diameter"),
        (GREY, {"method": "magic"}, ValueError, "regions, pixels, lifted"),
        (GREY, {"model": "foto"}, ValueError, "photo, photo-large"),
        (GREY, {"model": 3}, TypeError, "model"),
        (GREY, {"device": "gpu"}, ValueError, "device"),
        (GREY, {"device": "cuda:99"}, ValueError, "device"),
        (GREY, {"progress": "yes"}, TypeError, "progress"),
    ],
)
def test_refusals(image, options, error, message):
    with pytest.raises(error, match=message):
        gs.segment(image, **options)


@pytest.mark.parametrize(("shape", "spacing"), [((64, 64), (1, 1000)), ((5, 64, 64), (2, 325, 0.325))])
def test_absurdly_oblong_pixels_are_refused(shape, spacing):
    with pytest.raises(ValueError, match="1000 times as long"):
        gs.segment(np.zeros(shape), axes="ZYX"[-len(shape) :], spacing=spacing)
