import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from skimage.measure import regionprops

from napari_gnnseg.cli import main
from napari_gnnseg.models.linker import Linker, load_linker
from napari_gnnseg.tracking import windows
from napari_gnnseg.tracking.detections import tabulate
from napari_gnnseg.tracking.linking import find_parents, link
from napari_gnnseg.tracking.stage import Stage
from napari_gnnseg.tracking.steps import LinkStep, steps_of, steps_of_points
from napari_gnnseg.training.loop import Run
from napari_gnnseg.training.recipes import linker as recipe


def discs(centres, radii, shape=(90, 120)):
    """Label discs from 1. Where two overlap, the nearer centre wins."""
    distances = np.linalg.norm(np.moveaxis(np.indices(shape), 0, -1)[..., None, :] - np.array(centres), axis=-1) / radii
    return (distances.argmin(-1) + 1) * (distances.min(-1) <= 1)


def link_points(points, **options):
    ndim = points[0].shape[1]
    return link(steps_of_points(points), (1,) * ndim, (1,) * ndim, **options)


def crowd(side, frames, ndim=2, step=0.05):
    rng = np.random.default_rng(0)
    start = np.indices((side,) * ndim).reshape(ndim, -1).T + rng.uniform(-0.3, 0.3, (side**ndim, ndim))
    return start + rng.normal(0, step, (frames, *start.shape)).cumsum(0)


def test_boxes_add_up_to_the_shapes_that_scikit_image_measures():
    labels = discs([(30, 40), (40, 52), (70, 90)], [14, 9, 12])
    image = np.random.default_rng(0).random(labels.shape)
    boxes = [np.s_[0:90, 0:45], np.s_[0:90, 45:120]]
    step = LinkStep.of([next(steps_of([labels[box]], box, [image[box]])) for box in boxes])
    seen, regions = tabulate([step], np.zeros((1, 2)), labels.shape, (1, 1)), regionprops(labels, image)
    covariances = np.array([np.cov(region.coords.T, bias=True) + np.eye(2) / 12 for region in regions])
    assert_allclose(seen.shapes[:, 1:, 1:], covariances / np.trace(covariances, 0, 1, 2)[:, None, None], atol=1e-6)
    assert_allclose(seen.diameters, [region.equivalent_diameter_area for region in regions])
    assert_allclose(step.intensities[:, 0], [region.image_intensity.sum() for region in regions], rtol=1e-5)


@pytest.mark.parametrize(("ndim", "side", "jump"), [(2, 14, (0.5, 6.4)), (2, 14, (-3.3, 3.6)), (3, 6, (0, 2.6, 0.5))])
def test_ids_survive_a_stage_jump_that_leaves_half_the_field(ndim, side, jump):
    points = crowd(2 * side, 6, ndim) - side / 2 + (np.arange(6) > 2)[:, None, None] * jump
    inside = ((points >= 0) & (points < side)).all(2)
    lineage = link_points([frame[seen] for frame, seen in zip(points, inside, strict=True)])
    stays = inside[2] & inside[3]
    assert np.mean(lineage.ids[2][stays[inside[2]]] == lineage.ids[3][stays[inside[3]]]) > 0.98
    assert len(lineage.parents) <= 0.03 * len(lineage.ids[3])


def test_unrelated_frames_seldom_seem_shifted():
    stage = Stage(2)
    offsets = [stage.follow(points) for points in np.random.default_rng(0).random((100, 50, 2))]
    assert np.diff(offsets, axis=0).any(1).mean() < 0.05


def test_a_swirl_is_followed_where_the_nearest_point_is_often_wrong():
    points = [crowd(12, 1)[0] - 5.5]
    for _ in range(5):
        turned = points[-1] @ [1, 1j] * np.exp(0.25j * np.exp(-(points[-1] ** 2).sum(1) / 30))
        points.append(np.column_stack([turned.real, turned.imag]))
    nearest = np.linalg.norm(points[1][:, None] - points[0], axis=2).argmin(1)
    assert np.mean(nearest == np.arange(144)) < 0.7
    assert np.mean(np.diff(link_points(points).ids, axis=0) == 0) > 0.95


def test_two_neighbours_that_divide_in_one_frame_keep_their_own_daughters():
    mothers = discs([(45, 48), (45, 70)], 10)
    daughters = [discs([(45 + side * d, x) for x in (48, 70) for side in (-1, 1)], 7) for d in (8, 9, 10, 10)]
    frames = [mothers] * 3 + daughters
    lineage = link(steps_of(frames), mothers.shape, (1, 1))
    assert lineage.parents == {3: [1], 4: [1], 5: [2], 6: [2]}
    assert lineage.ids[-1].tolist() == [3, 4, 5, 6]
    tracks = [lineage.relabel(t, frame) for t, frame in enumerate(frames)]
    assert find_parents(steps_of(tracks), mothers.shape, (1, 1)) == lineage.parents


@pytest.mark.parametrize("duration", [1, 2, 3, 5])
def test_two_cells_that_are_taken_for_one_get_their_ids_back(duration):
    frames = [discs([(40, 30 + 2 * t), (44, 47 + 2 * t), (75, 20)], 9) for t in range(10)]
    for frame in frames[3 : 3 + duration]:
        frame[frame == 2] = 1
    lineage = link(steps_of(frames), frames[0].shape, (1, 1))
    assert lineage.ids[-1].tolist() == [1, 2, 3]
    assert lineage.parents == {}


@pytest.mark.parametrize(("seen", "hidden", "divides"), [(3, 8, False), (1, 8, True), (3, 14, True)])
def test_a_clump_that_parts_is_a_division_only_if_it_was_not_two_cells_lately(seen, hidden, divides):
    apart, touching = (discs([(45, 60 - half), (45, 60 + half)], 9) for half in (10, 8))
    frames = [apart] * seen + [np.sign(touching)] * hidden + [np.array([0, 2, 1])[apart]] * 3
    lineage = link(steps_of(frames), apart.shape, (1, 1))
    assert bool(lineage.parents) == divides
    assert (lineage.ids[-1].tolist() == [2, 1]) != divides


def test_in_a_sheet_a_cell_that_takes_a_neighbour_s_place_may_divide():
    sheet = np.arange(1, 10).reshape(3, 3).repeat(12, 0).repeat(12, 1)
    frames = [sheet] * 3 + [np.where(sheet == 5, 4, sheet)] * 5 + [sheet] * 3
    assert link(steps_of(frames), sheet.shape, (1, 1)).ids[-1][4] > 9


def test_the_unit_of_points_does_not_matter():
    points = crowd(6, 5, step=0.15)
    small, large = (link_points(points * unit + 7 * unit).links for unit in (1e-6, 1e4))
    assert_array_equal(small.labels, large.labels)
    assert_allclose(small.probability, large.probability, atol=1e-3)


def test_brightness_tells_apart_two_objects_whose_places_do_not():
    frames = [discs([(45, 50), (45, 70)], 6)] * 3 + [discs([(35, 60), (55, 60)], 6)] * 3
    for swapped in (False, True):
        shades = [[0, 100, 300]] * 3 + [[0, 300, 100] if swapped else [0, 100, 300]] * 3
        images = [np.take(shade, frame) for shade, frame in zip(shades, frames, strict=True)]
        ids = link(steps_of(frames, images=images), (90, 120), (1, 1)).ids
        assert ids[-1].tolist() == ([2, 1] if swapped else [1, 2])


def test_brightness_that_only_flickers_is_left_out():
    frames = [discs(points, 4, (64, 64)) for points in 8 + 12 * crowd(5, 8, step=0.15)]
    rng, plain = np.random.default_rng(0), link(steps_of(frames), (64, 64), (1, 1)).links
    own = rng.uniform(100, 300, 26)
    for is_own in (False, True):
        images = [(rng.normal(own, 3) if is_own else rng.permutation(own))[frame] for frame in frames]
        links = link(steps_of(frames, images=images), (64, 64), (1, 1)).links
        assert np.array_equal(links.probability, plain.probability) != is_own


def test_windows_and_tiles_give_the_links_of_the_whole(monkeypatch):
    points = crowd(12, 24, step=0.02)
    whole = link_points(points)
    monkeypatch.setattr(windows, "_OWN_FRAMES", 8)
    monkeypatch.setattr(windows, "_MOST_IN_TILE", 1200)
    assert_array_equal(link_points(points).ids, whole.ids)
    assert_array_equal(whole.ids, np.tile(np.arange(1, 145), (24, 1)))


def test_huge_ids_are_relabelled_and_links_name_the_original_labels():
    ids = np.array([[0, 2**64 - 1, 2**63 + 1], [0, 5, 2**63 + 2]], np.uint64)
    frames = [ids[t][discs([(30, 30 + t), (60, 80)], 8)] for t in range(2)]
    lineage = link(steps_of(frames), (90, 120), (1, 1))
    assert [lineage.relabel(t, frames[t])[30, 30] for t in range(2)] == [2, 2]
    assert sorted(lineage.links.labels[lineage.links.chosen].tolist()) == [[2**63 + 1, 2**63 + 2], [2**64 - 1, 5]]


@pytest.mark.parametrize("counts", [[], [0, 0], [3], [0, 1, 0], [4, 4]])
def test_movies_with_next_to_nothing_in_them(counts):
    lineage = link(steps_of_points([np.zeros((count, 2)) for count in counts]), (1, 1), (1, 1))
    assert [len(set(ids)) for ids in lineage.ids] == counts
    assert np.isfinite(lineage.links.probability).all()


def test_measuring_loads_no_torch():
    code = "import sys, napari_gnnseg as gs; gs.measure([[0, 1]]); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_recipe_writes_a_linker_and_resumes_exactly(tmp_path, monkeypatch):
    monkeypatch.setattr(recipe, "_OBJECTS_PER_STEP", 100)
    t, track = np.indices((6, 9)).reshape(2, -1)
    y, x = 20 * crowd(3, 6).reshape(-1, 2).T + 20
    (tmp_path / "tracks/train").mkdir(parents=True)
    table = pd.DataFrame({"t": t, "y": y, "x": x, "track": track + 1, "parent": 0})
    table.to_csv(tmp_path / "tracks/train/own.csv")
    assert main(["train", str(tmp_path), "--recipe", "linker", "--budget", "0.001", "-o", str(tmp_path / "out")]) == 0
    assert len(link_points(crowd(3, 3), linker=load_linker(tmp_path / "out")).ids) == 3

    def trained(run):
        torch.manual_seed(0)
        recipe.train_linker(network := Linker(), [], run)
        return network.state_dict()

    def stop(stage, done, total):
        if done == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr("napari_gnnseg.training.loop._SECONDS_BETWEEN_CHECKPOINTS", 0)
    with pytest.raises(KeyboardInterrupt):
        trained(Run(3, checkpoint=tmp_path, report=stop))
    torch.testing.assert_close(trained(Run(3, checkpoint=tmp_path)), trained(Run(3)))
