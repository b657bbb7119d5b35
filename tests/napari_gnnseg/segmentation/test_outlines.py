import numpy as np
import pytest
from scipy import ndimage
from skimage.measure import find_contours, label

import napari_gnnseg as gs
from graph_ops import region_graph
from napari_gnnseg.core.boxes import divide, whole_box
from napari_gnnseg.segmentation.outlines import enlarge, enlarge_box, nodes_needed


def ball(shape, centre, radius, zoom=1):
    places = (np.indices(shape).T + 0.5) * zoom - 0.5
    return (radius > np.linalg.norm(places - centre, axis=-1).T).astype(np.int32)


def errors_of_circle(mask, centre, radius):
    """Return how far the outline strays from the circle around `centre`, and the ratio of the two perimeters."""
    (outline,) = find_contours(ndimage.gaussian_filter(mask.astype(float), 1), 0.5)
    perimeter = np.linalg.norm(np.diff(outline, axis=0), axis=1).sum()
    return np.linalg.norm(outline - centre, axis=1) - radius, perimeter / (2 * np.pi * radius)


def touching(labels):
    return set(zip(*(ids.tolist() for ids in region_graph(labels).edges()), strict=True))


def random_pieces(grid):
    return label(np.random.default_rng(0).integers(1, 4, grid), connectivity=1).astype(np.int32)


@pytest.mark.parametrize("zoom", [3, 7, 12])
def test_a_disc_is_round(zoom):
    centre, radius = np.array([24.3, 22.9]) * zoom, 16 * zoom
    coarse = ball((48, 48), centre, radius, zoom)
    away, perimeter = errors_of_circle(enlarge(coarse, (48 * zoom,) * 2), centre, radius)
    stairs, stairs_perimeter = errors_of_circle(coarse.repeat(zoom, 0).repeat(zoom, 1), centre, radius)
    assert np.abs(away).max() < 0.5 * zoom
    assert away.std() < 0.65 * stairs.std()
    assert abs(perimeter - 1) < 0.01 < stairs_perimeter - 1


def test_a_ball_is_round_between_the_planes():
    centre = np.array([59.0, 61.0, 60.0])
    coarse, truth = ball((30,) * 3, centre, 48, 4), ball((120,) * 3, centre, 48)
    fine = enlarge(coarse, truth.shape)
    assert (fine != truth).sum() < 0.5 * (
        ndimage.zoom(coarse, 4, order=0, mode="nearest", grid_mode=True) != truth
    ).sum()
    assert fine.sum() == pytest.approx(truth.sum(), rel=0.02)
    away, perimeter = errors_of_circle(fine[:, 61], centre[::2], 48)
    assert np.abs(away).max() < 2
    assert abs(perimeter - 1) < 0.02


def test_planes_that_were_not_shrunk_stay_apart():
    coarse = random_pieces((3, 12, 14))
    assert np.array_equal(enlarge(coarse, (3, 40, 50)), [enlarge(plane, (40, 50)) for plane in coarse])


def test_the_parts_of_an_object_leave_no_notch():
    parts = ball((48, 48), (24, 24), 16) * (1 + (np.arange(48) > 27))
    whole = enlarge((parts > 0).astype(np.int32), (480, 480)) > 0
    assert not np.array_equal(enlarge(parts, (480, 480)) > 0, whole)
    assert np.array_equal(enlarge(parts, (480, 480), np.array([0, 1, 1])) > 0, whole)


def test_a_thin_line_keeps_about_its_width():
    coarse = np.zeros((20, 20), np.int32)
    coarse[10] = 1
    assert set(enlarge(coarse, (200, 200)).sum(0)) <= {8, 9, 10}


SIZES = [((20, 30), (41, 61)), ((20, 30), (23, 30)), ((20, 30), (150, 400)), ((14, 15, 16), (37, 33, 50))]


@pytest.mark.parametrize(("grid", "shape"), SIZES)
def test_pieces_and_contacts_survive(grid, shape):
    coarse = random_pieces(grid)
    fine = enlarge(coarse, shape)
    assert fine.shape == shape
    assert label(fine, connectivity=1).max() == len(np.unique(fine)) == coarse.max()
    assert touching(coarse) <= touching(fine)


@pytest.mark.parametrize(("grid", "shape"), SIZES)
def test_a_box_is_the_same_as_within_the_whole(grid, shape):
    coarse = random_pieces(grid)
    whole = enlarge(coarse, shape)
    for box in divide(whole_box(shape), [17] * len(shape)):
        assert np.array_equal(enlarge_box(coarse[nodes_needed(box, grid, shape)], box, grid, shape), whole[box])


@pytest.mark.parametrize(("diameter", "noise"), [(100, 0), (400, 0), (250, 30)])
def test_a_large_nucleus_has_a_smooth_outline(diameter, noise):
    centre = np.array([0.98, 1.03]) * diameter
    image = 40 + 150 * ball((2 * diameter,) * 2, centre, diameter / 2)
    image = np.random.default_rng(0).normal(image, noise).clip(0, 255).astype(np.uint8)
    labels = gs.segment(image, model="nuclei", diameter=diameter)
    away, perimeter = errors_of_circle(labels == 1, centre, diameter / 2)
    assert labels.max() == 1
    assert np.abs(away).max() < 0.03 * diameter
    assert away.std() < 0.007 * diameter
    assert abs(perimeter - 1) < 0.03


def test_streaming_and_corrections_keep_the_outlines(tmp_path):
    discs = ball((300, 500), (150, 130), 80) + ball((300, 500), (140, 360), 80)
    image, options = (40 + 150 * discs).astype(np.uint8), {"model": "nuclei", "diameter": 160}
    graph = gs.build_graph(image, **options)
    labels = graph.cut()
    assert labels.max() == 2
    assert np.array_equal(gs.segment(image, out=tmp_path / "labels.zarr", **options), labels)
    parted = graph.cut(split=[[(150, 100), (150, 160)]], previous=labels)
    assert parted.max() == 3
    assert np.array_equal(np.where(parted == 3, labels[150, 130], parted), labels)
