"""`nuclei` and `membranes`, flat and in volumes."""

import logging
import pickle

import numpy as np
import pytest
from elf.evaluation import matching
from numpy.testing import assert_array_equal
from skimage.measure import label

import napari_gnnseg as gs
from napari_gnnseg.core import blocks
from napari_gnnseg.core.options import METHODS
from napari_gnnseg.metrics.instances import ap50
from napari_gnnseg.metrics.masks import jaccard
from napari_gnnseg.metrics.regions import region_scores

CENTRES = np.array([[2, 2], [2, 3.85], [5.5, 3], [4.5, 6.5], [7.5, 7.5], [1.5, 8]])


@pytest.fixture
def nuclei(draw_nuclei):
    return draw_nuclei((100, 100), 10 * CENTRES, 10)


@pytest.mark.parametrize("method", METHODS)
def test_touching_nuclei_are_split_and_the_background_is_0(nuclei, method):
    image, truth = nuclei
    labels = pickle.loads(pickle.dumps(gs.build_graph(image, method=method))).cut()
    assert labels.dtype == np.uint32
    assert ap50(labels, truth) == 1
    assert_array_equal(np.unique(labels), range(7))
    assert jaccard(labels > 0, truth > 0) > 0.85


def test_the_default_model_follows_the_colours_and_is_logged(nuclei, photo, caplog):
    caplog.set_level(logging.INFO, "napari_gnnseg.api")
    grey = nuclei[0]
    assert [gs.build_graph(x).model for x in (photo, grey, np.dstack([grey] * 3))] == ["photo", "nuclei", "nuclei"]
    assert "Model nuclei" in caplog.text
    assert_array_equal(gs.segment(np.dstack([grey] * 3)), gs.segment(grey))


@pytest.mark.parametrize("diameter", [8, 30, 80, 160])
@pytest.mark.parametrize("polarity", [1, -1])
def test_any_size_and_either_polarity(draw_nuclei, diameter, polarity):
    image, truth = draw_nuclei((5 * diameter,) * 2, diameter / 2 * CENTRES[1:], diameter / 2)
    assert ap50(gs.segment(polarity * image), truth) == 1


def test_diameter_overrides_the_scale(draw_nuclei):
    image, truth = draw_nuclei((400, 400), 40 * CENTRES[1:], 40)
    assert ap50(gs.segment(image, diameter=40, spacing=(0.5, 0.5)), truth) == 1
    assert ap50(gs.segment(image, diameter=4000), truth) == 0


@pytest.mark.parametrize(
    "form",
    [
        lambda x: x.astype(">u2") * 16,
        lambda x: (x.astype(int) - 128).astype(np.int8),
        lambda x: (x / 255).astype(np.float32),
        lambda x: x[::-1].copy()[::-1],
    ],
)
def test_any_dtype(nuclei, form):
    image = (nuclei[0].clip(0, 1.4) * 180).astype(np.uint8)
    assert_array_equal(gs.segment(form(image)), gs.segment(image))


@pytest.mark.parametrize("channels", [1, 2, 3, 5])
def test_any_number_of_channels(nuclei, channels):
    image, truth = nuclei
    stack = np.zeros((channels, *image.shape))
    stack[-1] = image
    assert ap50(gs.segment(stack, axes="CYX", model="nuclei"), truth) == 1


@pytest.mark.parametrize(("shape", "axes"), [((300, 300), "YX"), ((20, 64, 64), "ZYX"), ((16, 16, 200), "TYX")])
@pytest.mark.parametrize("noise", ["normal", "uniform", "poisson"])
def test_noise_has_no_nuclei(shape, axes, noise):
    assert not gs.segment(getattr(np.random.default_rng(0), noise)(size=shape), axes=axes).any()


@pytest.mark.parametrize("noise", [0.02, 0.1, 0.25])
def test_two_small_discs_in_much_noise(draw_nuclei, noise):
    image, truth = draw_nuclei((512, 512), [(100, 300), (400, 90)], 6, noise=noise)
    assert ap50(gs.segment(image), truth) == 1


def test_missing_pixels_get_zero_and_harm_no_other_nucleus(nuclei):
    image, truth = nuclei
    image[truth == 5] = image[::9, ::7] = np.nan
    labels = gs.segment(image)
    assert not labels[np.isnan(image)].any()
    assert ap50(labels, truth * ~np.isnan(image)) == 1
    assert labels.max() == 5


@pytest.mark.parametrize("spacing", [(2, 0.325, 0.325), (0.7, 0.325, 0.325), (0.3, 0.325, 0.325)])
@pytest.mark.parametrize("radius", [4, 10])
def test_a_ball_is_one_solid_object(draw_nuclei, spacing, radius):
    image, truth = draw_nuclei((int(26 / spacing[0]), 80, 80), [(12.5, 13, 13)], radius, spacing)
    labels = gs.segment(image, axes="ZYX", spacing=spacing)
    assert labels.max() == 1
    assert jaccard(labels > 0, truth > 0) > 0.75
    assert label(labels + 1, connectivity=1).max() == 2
    assert_array_equal(gs.segment(image.T, axes="XYZ", spacing=spacing[::-1]), labels.T)


def test_balls_that_touch_along_z_are_split(draw_nuclei):
    image, truth = draw_nuclei((48, 48, 48), [(14, 20, 20), (32, 22, 22), (20, 36, 34)], 10)
    assert ap50(gs.segment(image, axes="ZYX"), truth) == 1


@pytest.mark.parametrize(
    ("shape", "spacing"), [((129, 129), (1, 1)), ((33, 33, 33), (1, 1, 1)), ((17, 65, 65), (6, 1, 1))]
)
def test_a_nucleus_over_a_block_corner_has_no_seam(draw_nuclei, shape, spacing, monkeypatch):
    image, truth = draw_nuclei(
        shape, [(np.array(shape) // 32 * 16 + (spacing[0] > 1) * np.eye(len(shape))[0] * 14) * spacing], 11, spacing
    )
    options = {"axes": "ZYX"[-len(shape) :], "spacing": spacing}
    expected = gs.segment(image, **options)
    # The blocks are tiny, and keep their usual halos.
    for name in ("FLAT", "VOLUME"):
        monkeypatch.setattr(blocks, name, (16, getattr(blocks, name)[1]))
    labels = gs.segment(image, **options)
    assert ap50(labels, truth) == 1
    assert (labels != expected).mean() < 1e-3


@pytest.mark.parametrize("shape", [(2, 1, 1), (2, 40, 3), (9, 1, 30), (30, 5, 5)])
@pytest.mark.parametrize("model", ["nuclei", "membranes"])
@pytest.mark.parametrize("method", ["regions", "pixels"])
def test_odd_volumes(shape, model, method):
    labels = gs.segment(np.random.default_rng(0).random(shape), axes="ZYX", model=model, method=method)
    assert labels.shape == shape
    assert labels.min() == (model == "membranes")


def test_seventy_thousand_objects_get_as_many_ids(tmp_path):
    import tifffile

    from napari_gnnseg.cli import main

    y, x = np.ogrid[:11, :11]
    tifffile.imwrite(tmp_path / "in.tif", np.tile(np.hypot(y - 5, x - 5) < 3.7, (250, 280)) * np.uint8(200))
    assert main(["segment", str(tmp_path / "in.tif"), "-o", str(tmp_path / "out.tif")]) == 0
    assert_array_equal(np.unique(tifffile.imread(tmp_path / "out.tif")), range(70_001))


@pytest.mark.parametrize(("shape", "every"), [((120, 120), 1), ((48, 72, 72), 1), ((72, 72, 72), 4)])
@pytest.mark.parametrize("polarity", [1, -1])
def test_membranes_partition_walled_cells(draw_cells, shape, every, polarity):
    image, truth, _ = draw_cells(shape, 24)
    spacing = (every, 1, 1)[: len(shape)]
    labels = gs.segment(polarity * image[::every], axes="ZYX"[-len(shape) :], spacing=spacing, model="membranes")
    assert labels.min() == 1
    assert ap50(labels, truth[::every]) > (0.9 if every == 1 else 0.8)


@pytest.mark.parametrize("shape", [(90, 120), (36, 54, 54)])
@pytest.mark.parametrize("method", ["regions", "pixels"])
def test_own_boundaries_and_affinities_are_cut_whatever_the_image(draw_cells, shape, method):
    _, truth, walls = draw_cells(shape, 18)
    affinities = np.stack([truth == np.roll(truth, 1, axis) for axis in range(len(shape))] * 2)
    options = {"image": np.zeros(shape), "axes": "ZYX"[-len(shape) :], "method": method}
    labels = gs.segment(affinities=affinities, **options)
    assert ap50(labels, truth) == 1
    assert (
        np.bincount(labels.ravel(), truth.ravel())[labels] / np.bincount(labels.ravel())[labels] == truth
    ).mean() > 0.95
    for boundaries in (walls * 0.9, walls * np.uint16(4000)):
        labels = gs.segment(boundaries=boundaries, **options)
        assert labels.min() == 1 and ap50(labels, truth) == 1


def test_objects_are_unions_of_own_superpixels(draw_cells, nuclei):
    image, truth, walls = draw_cells((96, 96), 24)
    y, x = np.indices(truth.shape)
    pieces = (truth * 100 + y // 12 * 10 + x // 12) * 10**9
    for options in ({"boundaries": walls}, {"model": "membranes"}):
        labels = gs.segment(image, superpixels=pieces, **options)
        assert np.unique([labels.ravel(), pieces.ravel()], axis=1).shape[1] == len(np.unique(pieces))
        assert region_scores(labels, truth[None]).covering > 0.9
    image, truth = nuclei
    assert ap50(gs.segment(image, superpixels=truth * 2 + np.tri(100, dtype=int)), truth) == 1


def test_ap50_is_elfs(nuclei):
    truth = nuclei[1]
    labels = np.roll(np.minimum(truth, 5), 4, 1)
    assert 0 < ap50(labels, truth) == pytest.approx(matching(labels, truth)["segmentation_accuracy"]) != 1


@pytest.mark.parametrize("radius", [40, 55])
def test_one_large_object_does_not_hide_the_small_ones(draw_nuclei, radius):
    image, truth = draw_nuclei((300, 300), np.mgrid[20:300:60, 20:150:50].reshape(2, -1).T, 5)
    labels = gs.segment(np.maximum(image, draw_nuclei((300, 300), [(150, 180 + radius)], radius, noise=0)[0]))
    assert ap50(labels[:, :160], truth[:, :160]) == 1


def test_uneven_light_is_no_nucleus():
    y, x = np.ogrid[-100:100, -100:100]
    assert not gs.segment(np.random.default_rng(0).normal(200 - (y**2 + x**2) / 400, 3)).any()


def test_dim_nuclei_in_a_volume_of_few_photons(draw_nuclei):
    centres = [(20, 18, 18), (22, 46, 20), (44, 20, 46), (40, 48, 48)]
    image, truth = draw_nuclei((32, 64, 64), centres, 13, (2, 1, 1), noise=0)
    photons = np.random.default_rng(0).poisson(2 * image + 1)
    assert ap50(gs.segment(photons, axes="ZYX", spacing=(2, 1, 1)), truth) == 1
