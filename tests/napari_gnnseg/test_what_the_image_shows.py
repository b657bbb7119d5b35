"""With no option given, the model follows what the image shows, and finds what a biologist would count."""

import io

import numpy as np
import pytest
import skimage.data
import tifffile
from PIL import Image
from scipy import ndimage

import napari_gnnseg as gs
from napari_gnnseg.metrics.instances import ap50

NINE = np.mgrid[40:200:60, 40:200:60].reshape(2, -1).T


@pytest.fixture(scope="module")
def stains(data_set):
    """The DNA, actin and pH3 of a field of HT29 cells."""
    folder = data_set("formats") / "stains"
    return [tifffile.imread(folder / f"HT29-{name}.tif") for name in ("dna", "actin", "ph3")]


def saved_as(image, kind, **options):
    file = io.BytesIO()
    Image.fromarray(image).save(file, kind, **options)
    return np.asarray(Image.open(file))


def in_blue(grey):
    return np.dstack([0 * grey, 0 * grey, grey])


def with_scale_bar(grey):
    image = np.dstack([grey] * 3)
    image[10:14, 10:70] = 255, 255, 0
    return image


@pytest.mark.parametrize(
    "change",
    [
        in_blue,
        with_scale_bar,
        lambda grey: saved_as(np.dstack([grey] * 3), "WEBP", quality=90),
        lambda grey: saved_as(in_blue(grey), "JPEG", quality=95),
    ],
)
def test_nuclei_are_found_however_they_were_coloured(stains, change):
    graph = gs.build_graph(change(stains[0]))
    assert graph.model == "nuclei"
    assert ap50(graph.cut(), gs.segment(stains[0])) > 0.9


def test_three_stains_give_one_cell_for_each_nucleus(stains):
    nuclei, graph = gs.segment(stains[0]), gs.build_graph(np.stack(stains), axes="CYX")
    cells = graph.cut()
    assert graph.model == "cells"
    assert int(cells.max()) == pytest.approx(int(nuclei.max()), rel=0.15)
    assert np.count_nonzero(cells) > 1.5 * np.count_nonzero(nuclei)
    assert ap50(gs.segment(np.stack(stains), axes="CYX", model="nuclei"), nuclei) > 0.85


def test_actin_and_nuclei_in_one_file(data_set):
    labels = gs.segment(data_set("formats") / "stains" / "actin-and-nuclei.tif")
    assert int(labels.max()) == pytest.approx(156, rel=0.15)


def test_tissue_stained_with_dab_has_nuclei():
    graph = gs.build_graph(skimage.data.immunohistochemistry())
    assert graph.model == "nuclei"
    assert graph.cut().max() > 150


def test_a_grey_photograph_is_a_photograph():
    assert gs.build_graph(skimage.data.camera()).model == "photo"


@pytest.mark.parametrize("zoom", [1, 2, 3])
def test_nuclei_with_bright_spots(draw_nuclei, zoom):
    image, truth = draw_nuclei((200 * zoom,) * 2, NINE * zoom, 20 * zoom, noise=0.03)
    spots = np.zeros(truth.shape)
    spots.flat[np.random.default_rng(0).choice(np.flatnonzero(ndimage.binary_erosion(truth, iterations=4)), 110)] = 1
    spots = ndimage.gaussian_filter(ndimage.maximum_filter(spots, 3), 0.8)
    assert ap50(gs.segment(image + 7 * spots), truth) == 1


def test_nuclei_with_a_bright_rim(draw_nuclei):
    image, truth = draw_nuclei((200, 200), NINE, 20, noise=0.03)
    rim = (truth > 0) & ~ndimage.binary_erosion(truth, iterations=2)
    assert ap50(gs.segment(image + 5 * ndimage.gaussian_filter(rim * 1.0, 0.7)), truth) == 1


def test_dark_holes_beside_bright_nuclei_are_no_objects(draw_nuclei):
    bright, truth = draw_nuclei((200, 200), NINE[::2], 14, noise=0.03)
    holes = draw_nuclei((200, 200), NINE[1::2], 14, noise=0)[0]
    assert ap50(gs.segment(1 + bright - 0.8 * holes), truth) == 1


@pytest.mark.parametrize("grain", [10, 30])
def test_a_patchy_ground_has_no_objects(grain):
    rng = np.random.default_rng(0)
    patches = ndimage.gaussian_filter(rng.normal(size=(300, 300)), grain)
    assert not gs.segment(rng.normal(100 + 7 * patches / patches.std(), 3)).any()


@pytest.mark.parametrize("quality", [60, 90])
def test_dark_noise_saved_as_jpeg_has_no_objects(quality):
    noise = np.random.default_rng(0).normal(4, 2, (300, 300)).clip(0).astype(np.uint8)
    assert not gs.segment(saved_as(noise, "JPEG", quality=quality)).any()


def test_nuclei_that_the_sides_of_a_noisy_volume_cut(draw_nuclei):
    centres = np.mgrid[2:48:22, 2:70:22, 2:70:22].reshape(3, -1).T
    image, truth = draw_nuclei((48, 70, 70), centres, 10, noise=0.3)
    assert ap50(gs.segment(image, axes="ZYX"), truth) > 0.9


@pytest.mark.parametrize("radius", [4, 5])
def test_two_nuclei_one_above_the_other(draw_nuclei, radius):
    spacing = (2, 0.325, 0.325)
    centres = [(7, 13, 13), (7 + 1.9 * radius, 13, 13)]
    image, truth = draw_nuclei((13, 80, 80), centres, radius, spacing)
    assert ap50(gs.segment(image, axes="ZYX", spacing=spacing), truth) == 1


def test_whole_cells_in_a_volume(draw_cells):
    image, truth, _ = draw_cells((48, 72, 72), 24)
    assert ap50(gs.segment(image, axes="ZYX", model="cells"), truth) > 0.8
