"""Long-range affinities close holes in the boundaries, and faint maps are cut at their own contrast."""

import json

import numpy as np
import pytest
import tifffile
from bioimage_cpp.affinities import compute_affinities
from elf.evaluation import variation_of_information
from elf.segmentation.mutex_watershed import mutex_watershed
from numpy.testing import assert_array_equal
from scipy import ndimage

import napari_gnnseg as gs
from napari_gnnseg.cli import main
from napari_gnnseg.io.registry import read_image
from napari_gnnseg.metrics.instances import ap50
from napari_gnnseg.segmentation.custom_maps.pair_sums import PairSums

OFFSETS = [[-1, 0], [0, -1], [-3, 0], [0, -3], [-9, 0], [0, -9]]


def affinities_of(truth, offsets):
    """elf's library is the oracle for what an offset means."""
    return compute_affinities(truth.astype(np.uint64), offsets)[0].astype(np.float32)


def with_holes(truth, offsets):
    maps, rng = affinities_of(truth, offsets), np.random.default_rng(0)
    in_hole = ndimage.gaussian_filter(rng.normal(size=truth.shape), 2) > 0
    maps[np.abs(offsets).sum(1) == 1] += in_hole
    return (maps.clip(0, 1) + rng.normal(0, 0.05, maps.shape)).clip(0, 1)


def variation(labels, truth):
    return sum(variation_of_information(labels, truth))


@pytest.fixture
def truth(draw_cells):
    return draw_cells((72, 96), 24)[1]


@pytest.mark.parametrize(("shape", "side"), [((72, 96), 24), ((24, 36, 36), 12)])
def test_lifted_edges_close_holes_that_defeat_the_mutex_watershed(draw_cells, shape, side):
    truth, ndim = draw_cells(shape, side)[1], len(shape)
    offsets = np.concatenate([-reach * np.eye(ndim, dtype=int) for reach in (1, 3, 9)]).tolist()
    maps, axes = with_holes(truth, offsets), "ZYX"[-ndim:]
    assert variation(gs.segment(truth, axes=axes, affinities=maps, offsets=offsets), truth) < 0.1
    assert variation(gs.segment(truth, axes=axes, affinities=maps[:ndim]), truth) > 0.5
    assert variation(mutex_watershed(1 - maps, offsets, [1] * ndim), truth) > 0.5


@pytest.mark.parametrize(
    "offsets", [[[0, 4], [1, 0], [4, 0], [0, 1]], [[-1, 0], [0, -1], [-3, -3], [3, -3], [-8, 0], [0, 8]]]
)
def test_offsets_may_have_any_sign_order_and_direction(truth, offsets):
    maps = with_holes(truth, offsets)
    assert ap50(gs.segment(truth, affinities=maps, offsets=offsets), truth) == 1
    turned = gs.segment(truth.T, axes="XY", affinities=maps.swapaxes(1, 2), offsets=np.flip(offsets, 1))
    assert ap50(turned.T, truth) == 1


def test_stacks_single_planes_and_own_superpixels(truth):
    maps = (255 * with_holes(truth, OFFSETS)).astype(np.uint8)
    movie = gs.segment(np.stack([truth] * 2), axes="TYX", affinities=np.stack([maps] * 2, 1), offsets=OFFSETS)
    assert ap50(movie[1], truth) == 1
    offsets = [[-1, 0, 0], *([0, *offset] for offset in OFFSETS)]
    plane = gs.segment(truth[None], axes="ZYX", affinities=maps[[0, *range(6)], None], offsets=offsets)
    assert ap50(plane[0], truth) == 1
    pieces = truth * 100 + np.arange(96) // 8
    assert variation(gs.segment(truth, affinities=maps, offsets=OFFSETS, superpixels=pieces), truth) < 1e-6


@pytest.mark.parametrize("noise", [0, 0.03])
def test_a_blurred_map_is_not_one_object(truth, noise):
    maps = ndimage.gaussian_filter(affinities_of(truth, OFFSETS), 1.5, axes=(1, 2))
    maps = (maps + np.random.default_rng(0).normal(0, noise, maps.shape)).clip(0, 1)
    assert np.mean(maps[:2, 4:, 4:] < 0.5) < 0.001
    assert ap50(gs.segment(truth, affinities=maps, offsets=OFFSETS), truth) == 1
    for options in ({"affinities": maps[:2]}, {"boundaries": 1 - maps[:2].min(0)}):
        assert ap50(gs.segment(truth, **options), truth) > 0.9


def test_noise_alone_is_not_stretched_into_boundaries(truth):
    maps = np.random.default_rng(0).normal(1, 0.15, (6, *truth.shape)).clip(0, 1)
    assert gs.segment(truth, affinities=maps[:2]).max() == 1
    assert gs.segment(truth, boundaries=1 - maps[0]).max() == 1
    assert gs.segment(truth, affinities=maps, offsets=OFFSETS).max() == 1


def test_the_sums_over_pairs_equal_brute_force():
    rng, offsets = np.random.default_rng(0), np.array([[0, -2, 1], [1, 0, 0]])
    labels, maps, trust = rng.integers(-1, 5, (3, 4, 5)), rng.random((2, 3, 4, 5)), rng.random((3, 4, 5)) + 0.1
    expected = np.zeros((5, 5, 2))
    for k, *at in np.ndindex(maps.shape):
        far = tuple(at + offsets[k])
        if all(0 <= n < size for n, size in zip(far, labels.shape, strict=True)):
            u, v = sorted([labels[*at], labels[far]])
            expected[u, v] += (0 <= u < v) * trust[*at] * trust[far] * np.array([1, maps[k, *at]])
    pairs, sums = PairSums(labels, lambda: None)(maps, offsets, trust)
    assert_array_equal(pairs, np.nonzero(expected[..., 0]))
    np.testing.assert_allclose(sums, expected[*pairs])


def test_further_maps_without_offsets_are_not_dropped_silently(truth, caplog):
    gs.segment(truth, affinities=affinities_of(truth, OFFSETS))
    assert "has 6 maps, and only the first 2 are used" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"offsets": OFFSETS[:5]}, "offsets lists 5, but affinities has 6 maps"),
        ({"offsets": [*OFFSETS[:5], [0, 0, -9]]}, r"has \[0, 0, -9\]. Give .* for each of Y, X"),
        ({"offsets": [*OFFSETS[:5], [0, 1.5]]}, "whole number"),
        ({"offsets": [*OFFSETS[:5], [0, 0]]}, "compares a pixel with itself"),
        ({"offsets": [*OFFSETS[:5], [-72, 0]]}, r"beyond the image's \(72, 96\)"),
        ({"offsets": [[-2, 0], *OFFSETS[1:]]}, "no step of one pixel along Y"),
        ({"offsets": "far"}, "Pass a list with one offset for each map"),
        ({"affinities": None}, "without affinities"),
        ({"method": "pixels"}, 'long-range maps. Pass "regions"'),
    ],
)
def test_bad_offsets_are_refused(truth, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        gs.segment(truth, **{"affinities": affinities_of(truth, OFFSETS), "offsets": OFFSETS} | options)


def test_long_range_maps_that_are_the_wrong_way_round_are_refused(truth):
    maps = affinities_of(truth, OFFSETS)
    with pytest.raises(ValueError, match="long-range maps that look inverted"):
        gs.segment(truth, affinities=np.concatenate([maps[:2], 1 - maps[2:]]), offsets=OFFSETS)


def test_such_a_graph_is_corrected_and_saved(truth, tmp_path):
    graph = gs.build_graph(truth, affinities=with_holes(truth, OFFSETS), offsets=OFFSETS)
    corrections = {"join": [[(12, 12), (12, 36)]], "split": [[(60, 78), (60, 90)]]}
    plain, corrected = graph.cut(), graph.cut(**corrections)
    assert plain[12, 12] != plain[12, 36] and corrected[12, 12] == corrected[12, 36]
    assert plain[60, 78] == plain[60, 90] and corrected[60, 78] != corrected[60, 90]
    graph.save(tmp_path / "a.gnnseg")
    assert_array_equal(gs.load_graph(tmp_path / "a.gnnseg").cut(**corrections), corrected)


@pytest.mark.parametrize("name", ["labels.tif", "labels.zarr"])
def test_the_command_takes_offsets_and_records_them(truth, tmp_path, name):
    tifffile.imwrite(image := tmp_path / "image.tif", truth.astype(np.uint8))
    tifffile.imwrite(maps := tmp_path / "maps.tif", with_holes(truth, OFFSETS).astype(np.float32))
    arguments = ["segment", str(image), "--affinities", str(maps), "-o", str(tmp_path / name)]
    assert main([*arguments, "--offsets", json.dumps(OFFSETS)]) == 0
    labels = read_image(tmp_path / name)
    assert ap50(labels.data, truth) == 1
    assert labels.provenance["options"]["offsets"] == OFFSETS
