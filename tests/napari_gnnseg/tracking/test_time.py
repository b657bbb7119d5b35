import numpy as np
import pandas as pd
import pytest
import tifffile
from napari.layers import Labels, Tracks
from numpy.testing import assert_allclose, assert_array_equal
from skimage.measure import regionprops_table

import napari_gnnseg as gs
from napari_gnnseg.cli import main
from napari_gnnseg.tracking.linking import link
from napari_gnnseg.tracking.steps import steps_of


def tables(frames):
    return link(steps_of(frames), frames[0].shape, (1, 1)).tables


def ids_at(labels, paths):
    return [
        [int(frame[tuple(np.round(at).astype(int))]) for at in centres]
        for frame, centres in zip(labels, paths, strict=True)
    ]


@pytest.mark.parametrize("depth", [0, 20])
def test_two_drifting_discs_keep_their_ids_over_empty_frames(draw_nuclei, depth):
    paths = [[] if t in (0, 3) else [(15 + 2 * t, 15 + 3 * t), (50 - t, 70 - 2 * t)] for t in range(10)]
    paths = [[(10, *at) if depth else at for at in centres] for centres in paths]
    shape = (depth, 64, 90) if depth else (64, 90)
    movie = np.stack([draw_nuclei(shape, centres, 7, seed=t)[0] for t, centres in enumerate(paths)])
    labels = gs.segment(movie, axes="TZYX" if depth else "TYX")
    assert labels.max() == 2
    assert not labels[[0, 3]].any()
    assert len({tuple(ids) for ids in ids_at(labels, paths) if ids}) == 1


@pytest.fixture(scope="module")
def division(draw_nuclei):
    paths = [
        [(30, 40), (70, 20 + t)] if t < 4 else [(30, 40 - 2 * t), (30, 40 + 2 * t), (70, 20 + t)] for t in range(8)
    ]
    return np.stack([draw_nuclei((90, 80), at, 9 if t < 4 else 7.5, seed=t)[0] for t, at in enumerate(paths)]), paths


def test_a_division_gives_two_new_ids_whose_parent_is_known(division):
    movie, paths = division
    labels = gs.segment(movie, axes="TYX")
    ids = ids_at(labels, paths)
    (parent, other), (first, second, same) = ids[0], ids[-1]
    assert ids == [[parent, other]] * 4 + [[first, second, other]] * 4
    assert sorted([parent, other, first, second]) == [1, 2, 3, 4] and same == other
    points, parents = gs.tracks(labels)
    assert parents == {first: [parent], second: [parent]}
    assert_allclose(points[points[:, 0] == other, 1:], [(t, 70, 20 + t) for t in range(8)], atol=1)
    assert Tracks(points, graph=parents).graph == parents


def test_a_link_never_changes_the_objects_of_a_frame(division):
    linked, apart = (gs.segment(division[0], axes=axes) for axes in ("TYX", "IYX"))
    for one, other in zip(linked, apart, strict=True):
        assert np.unique([one.ravel(), other.ravel()], axis=1).shape[1] == len(np.unique(one)) == len(np.unique(other))


def test_clips_along_i_share_no_id_in_any_order_of_axes(division):
    labels = gs.segment(np.stack([division[0]] * 2, axis=-1).swapaxes(0, 1), axes="YTXI").swapaxes(0, 1)
    assert_array_equal(labels[..., 0], gs.segment(division[0], axes="TYX"))
    assert_array_equal(labels[..., 1], (labels[..., 0] + 4) * (labels[..., 0] > 0))


def linked(draw_nuclei, paths, radius, shape=(80, 160)):
    frames = [draw_nuclei(shape, centres, radius)[1] for centres in paths]
    return ids_at([table[frame] for table, frame in zip(tables(frames), frames, strict=True)], paths)


def test_fast_objects_pass_each_other(draw_nuclei):
    paths = [[(35, 10 + 12 * t), (46, 150 - 12 * t)] for t in range(12)]
    assert linked(draw_nuclei, paths, 5) == [[1, 2]] * 12


@pytest.mark.parametrize(("gap", "name"), [(3, 1), (4, 2)])
def test_only_short_gaps_are_bridged(draw_nuclei, gap, name):
    paths = [[(40, 10 + 6 * t)] * (not 4 <= t < 4 + gap) for t in range(12)]
    assert linked(draw_nuclei, paths, 5)[-1] == [name]


def test_neither_a_wrong_cut_in_one_frame_nor_a_newcomer_is_a_division(draw_nuclei):
    paths = [[(40, 36), (40, 44)] if t == 3 else [(40, 40)] for t in range(8)]
    assert linked(draw_nuclei, paths, 8)[-1] == [1]
    assert linked(draw_nuclei, [[(40, 40), (40, 57)][: 1 + (t > 3)] for t in range(8)], 8)[-1] == [1, 2]


def test_measurements_agree_with_scikit_image(draw_cells):
    image, labels, _ = draw_cells((12, 24, 36), 12)
    labels[labels == 2], spacing = 0, (2, 0.5, 0.25)
    table = gs.measure(Labels(labels, scale=spacing, axis_labels=tuple("zyx")), image=image)
    names = ["label", "centroid", "area", "equivalent_diameter_area", "intensity_mean"]
    assert list(table) == ["label", "z", "y", "x", "volume", "diameter", "mean_intensity"]
    assert_allclose(table, pd.DataFrame(regionprops_table(labels, image, names, spacing=spacing)))


def test_a_movie_has_a_row_per_object_and_frame():
    labels = np.array([[[0, 2**40]], [[0, 0]], [[5, 2**40]]])
    table = gs.measure(labels, axes="TCYX", image=np.stack([labels > 0, 3 * (labels > 0)], 1))
    assert table[["label", "t", "mean_intensity_1"]].to_numpy().tolist() == [[2**40, 0, 3], [5, 2, 3], [2**40, 2, 3]]
    assert len(gs.measure(labels[1])) == 0
    assert gs.tracks(0 * labels)[0].shape == (0, 4)
    with pytest.raises(ValueError, match="depth or time"):
        gs.measure(labels)


def test_the_command_reads_time_and_spacing_and_writes_a_table(division, tmp_path):
    movie = division[0].astype(np.float32)
    tifffile.imwrite(tmp_path / "in.tif", movie, imagej=True, resolution=(2, 2), metadata={"axes": "TYX", "unit": "um"})
    paths = [str(tmp_path / name) for name in ("in.tif", "out.tif", "out.csv", "out.png")]
    assert main(["segment", paths[0], "-o", paths[1], "--table", paths[2], "--overlay", paths[3]]) == 0
    labels = tifffile.imread(paths[1])
    assert_array_equal(labels, gs.segment(movie, axes="TYX"))
    assert pd.read_csv(paths[2])["area"].sum() == (labels > 0).sum() / 4


def test_a_cell_that_comes_in_behind_another_is_no_daughter(draw_nuclei):
    frames = [draw_nuclei((64, 96), [(30, 11 + 6 * t), (32, 6 * t - 8)], 8)[1] for t in range(6)]
    assert [table[1] for table in tables(frames)] == [1] * 6


@pytest.mark.parametrize("case", ["fast", "empty frame", "late sister"])
def test_harder_divisions(draw_nuclei, case):
    speed, frames = 12 * (case == "fast"), []
    for t in range(9):
        centres = [(40, 20 + speed * t)] if t < 4 else [(30, 20 + speed * t), (50, 20 + speed * t)]
        count = {"fast": 2, "empty frame": 0, "late sister": 1}[case] if t == 4 else 2
        frames.append(draw_nuclei((80, 160), centres[:count], 10 if t < 4 else 7)[1])
    labels = np.stack([table[frame] for table, frame in zip(tables(frames), frames, strict=True)])
    assert gs.tracks(labels)[1] == {2: [1], 3: [1]}


@pytest.mark.parametrize("shifts", [[0, 0, 14, 14, 14], [0, 14, 28, 42, 56]])
def test_a_crowd_keeps_its_ids_when_the_stage_moves(draw_nuclei, shifts):
    crowd = np.mgrid[15:130:22, 15:130:22].reshape(2, -1).T + np.random.default_rng(0).uniform(-4, 4, (36, 2))
    assert linked(draw_nuclei, [crowd + np.array([0, x]) for x in shifts], 7, (145, 200)) == [list(range(1, 37))] * 5
