import itertools

import cv2
import dask.array as da
import numpy as np
import pytest
import skimage.data
import torch
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import napari_gnnseg as gs
from napari_gnnseg.core.flow import optical_flow
from napari_gnnseg.metrics.masks import jaccard
from napari_gnnseg.refinement import stream


def worst(masks, truth):
    return min(map(jaccard, masks, truth))


def film(truth, noise=8):
    return 60 + 100.0 * truth + np.random.default_rng(1).normal(0, noise, truth.shape)


@pytest.fixture(params=["alone", "with the movie"])
def movie(request):
    return film if request.param == "with the movie" else lambda truth: None


def test_flipped_pixels_go_and_the_true_hole_stays(moving_disc, movie):
    ring = moving_disc(radius=16, hole=8)
    noisy = ring ^ (np.random.default_rng(0).random(ring.shape) < 0.1)
    refined = gs.refine(noisy, image=movie(ring))
    assert worst(noisy, ring) < 0.55
    assert worst(refined, ring) > 0.93
    assert not refined[moving_disc(radius=6)].any()
    assert not refined[~moving_disc(radius=19)].any()


@pytest.mark.parametrize("frame", [0, 5, 11])
@pytest.mark.parametrize("speed", [0, 4])
def test_a_missing_half_is_restored_with_no_trail(moving_disc, movie, frame, speed):
    truth = moving_disc(speed=speed)
    masks = truth.copy()
    masks[frame, :, 24 + speed * frame :] = False
    refined = gs.refine(masks, image=movie(truth))
    assert worst(refined, truth) > 0.97
    assert not (refined & ~truth).any()


def test_lost_frames_holes_lumps_and_specks(moving_disc, movie):
    truth = moving_disc(frames=20)
    masks = truth.copy()
    masks[3:5] = masks[8, 29:35, 37:43] = False
    masks[12, 44:58, 40:54] = masks[0, 3:7, 80:84] = masks[16, 55:60, 5:9] = True
    assert worst(gs.refine(masks, image=movie(truth)), truth) > 0.95


def test_an_object_that_comes_grows_and_goes_is_left_alone(moving_disc):
    masks = np.stack([moving_disc(1, centre=(32, 5 * t), radius=6 + t)[0] for t in range(24)])
    masks[:3] = masks[10:16] = False
    assert_array_equal(gs.refine(masks), masks)


def test_a_flickering_outline_is_steadied(moving_disc):
    truth = moving_disc(frames=20, radius=20, speed=1)
    waves = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(2, *truth.shape)), (0, 0, 3, 3)) * 20
    masks = ndimage.map_coordinates(truth, np.indices(truth.shape) + np.pad(waves, [(1, 0)] + [(0, 0)] * 3), order=0)
    assert (gs.refine(masks) != truth).sum() < 0.7 * (masks != truth).sum()


@pytest.mark.parametrize(
    ("dtype", "off", "on"),
    [
        (bool, 0, 1),
        ("u1", 0, 255),
        (">u2", 0, 7),
        ("i8", 0, 70000),
        ("u8", 0, 2**63 + 1),
        ("f4", 0, 300),
        ("f2", 0.25, 0.75),
    ],
)
def test_the_same_kind_comes_back(moving_disc, dtype, off, on):
    truth = np.array([off, on], dtype)[moving_disc().astype(int)]
    masks = truth.copy()
    masks[5, :32] = off
    masks.flags.writeable = False
    refined = gs.refine(masks)
    assert refined.dtype.name == truth.dtype.name
    assert_array_equal(refined, truth)


def test_noisy_probabilities_get_closer_to_the_truth(moving_disc):
    truth = moving_disc()
    noisy = (0.25 + 0.5 * truth + np.random.default_rng(0).normal(0, 0.25, truth.shape)).clip(0, 1)
    refined = gs.refine(noisy)
    assert refined.min() >= 0 and refined.max() <= 1
    assert worst(refined > 0.5, truth) > 0.92
    assert np.abs(refined - truth).mean() < np.abs(noisy - truth).mean()


def test_probabilities_saved_as_bytes_need_their_kind(moving_disc):
    soft = (ndimage.gaussian_filter(moving_disc() * 255.0, (0, 2, 2))).astype(np.uint8)
    with pytest.raises(ValueError, match='kind to "probabilities"'):
        gs.refine(soft)
    assert_allclose(gs.refine(soft, kind="probabilities"), soft, atol=1)


@pytest.mark.parametrize("binary", [False, True])
def test_objects_of_very_different_size_all_survive(moving_disc, movie, binary):
    discs = [((60, 60), 45, 1), ((10, 10), 2, 6), ((112, 150), 5, -4), ((8, 150), 0, 0), ((60, 110), 3, 3)]
    labels = np.max([n * moving_disc(12, (120, 170), *disc) for n, disc in enumerate(discs, 1)], axis=0)
    labels = labels > 0 if binary else labels
    refined = gs.refine(labels, image=movie(labels > 0))
    for disc in discs:
        own = moving_disc(12, (120, 170), *disc)
        assert (refined[own] == labels[own]).mean() > 0.95
    assert (refined != labels).sum() < 0.01 * (labels > 0).sum()


def cells(frames=10):
    t, y, x = np.ogrid[:frames, :100, :120]
    x = x + t
    return np.where(np.hypot(y % 20 - 10, x % 20 - 10) < 10.5, 1 + y // 20 * 7 + x // 20, 0)


def test_a_cell_gets_back_what_its_neighbour_took():
    truth = cells()
    masks = truth.copy()
    masks[4][masks[4] == 10] = 11
    masks[6][masks[6] == 24] = 0
    assert (gs.refine(masks) != truth).sum() < 20


def test_ids_that_change_from_frame_to_frame_are_kept(movie):
    rng = np.random.default_rng(0)
    truth = np.stack([np.append(0, rng.permutation(40) + 1)[frame] for frame in cells()])
    masks = truth.copy()
    masks[5, 48:53, 43:48] = 0
    refined = gs.refine(masks, image=movie(truth > 0))
    assert (refined == truth).mean() > 0.995
    assert_array_equal(refined[5, 48:53, 43:48], truth[5, 48:53, 43:48])


def test_an_id_that_occurs_once_is_kept(moving_disc):
    labels = moving_disc().astype(np.uint8)
    labels[4, 2:5, 80:83] = 9
    assert_array_equal(gs.refine(labels), labels)


def test_volumes_in_any_order_of_axes(movie):
    t, z, y, x = np.ogrid[:9, :18, :40, :50]
    truth = 9 * (z - 4 - t) ** 2 + (y - 20) ** 2 + (x - 14 - 2 * t) ** 2 < 130
    masks = truth.copy()
    masks[3, :, :20] = masks[6] = False
    masks[1, 11:13, 2:5, 40:43] = True
    refined = gs.refine(masks, image=movie(truth))
    assert worst(refined, truth) > 0.95
    image = None if movie(truth) is None else movie(truth).T[:, None]
    assert_array_equal(gs.refine(masks.T, image=image, axes="XCYZT"), refined.T)


def test_unrelated_clips_do_not_mix(moving_disc):
    clips = np.stack([moving_disc(), moving_disc() & False, moving_disc()], axis=1)
    assert_array_equal(gs.refine(clips, axes="TIYX"), clips)


def test_the_movie_redraws_a_rough_outline():
    ground, skin = skimage.data.coffee()[:160, :260], skimage.data.astronaut()[300:460, 100:360, ::-1]
    rng, shape = (
        np.random.default_rng(0),
        cv2.ellipse(np.zeros((160, 260), np.uint8), (80, 80), (55, 35), 20, 0, 360, 1, -1),
    )
    truth = np.stack([np.roll(shape, 6 * t, 1) for t in range(12)]) > 0
    movie = np.stack([np.where(mask[..., None], np.roll(skin, 6 * t, 1), ground) for t, mask in enumerate(truth)])
    rough = ndimage.gaussian_filter(truth + rng.normal(0, 4, truth.shape), (0, 7, 7)) > 0.5
    errors = [(masks != truth).sum() for masks in (rough, gs.refine(rough), gs.refine(rough, image=movie))]
    assert errors[2] < 0.3 * errors[0]
    assert errors[2] < errors[1] <= errors[0]
    opaque = np.pad(movie, [(0, 0)] * 3 + [(0, 1)], constant_values=255)
    assert (gs.refine(rough, image=opaque) != truth).sum() == errors[2]
    assert (gs.refine(rough, image=movie, trust=1) != truth).sum() > 2 * errors[2]


@pytest.mark.parametrize("speed", [0, 3])
def test_a_mask_stays_on_a_dull_object(moving_disc, speed):
    masks = moving_disc(12, (140, 260), (70, 60), 40, speed)
    movie = np.random.default_rng(0).normal(120, 3, (*masks.shape, 3))
    movie[moving_disc(12, (140, 260), (70, 125), 20, 8)] = 255, 0, 0
    movie[3, :5] = np.nan
    assert worst(gs.refine(masks, image=movie), masks) > 0.97


def test_other_tools_outvote_a_lasting_fault(moving_disc):
    truth = moving_disc() * 5 + moving_disc(centre=(5, 70), radius=4, speed=0) * 3
    masks = truth.copy()
    masks[:, 32:] = 0
    masks[:, 55:, :9] = 5
    assert_array_equal(gs.refine(masks), masks)
    assert_array_equal(gs.refine(masks, also=[truth > 0, 0.1 + 0.8 * (truth > 0)]), truth)


@pytest.mark.parametrize(
    "shape", [(1, 30, 30), (2, 30, 30), (30, 30), (5, 1, 1), (6, 16, 200), (4, 3, 5000), (4, 1, 20, 20)]
)
@pytest.mark.parametrize("value", [False, True])
def test_odd_shapes_and_even_masks(shape, value):
    masks = np.full(shape, value)
    image = np.random.default_rng(0).integers(255, size=(*shape, 3))
    assert_array_equal(gs.refine(masks, image=image), masks)
    assert_array_equal(gs.refine(masks), masks)


def test_flow_has_y_first_and_survives_thin_frames():
    picture = cv2.GaussianBlur(skimage.data.gravel(), (0, 0), 1.5)
    flow = optical_flow(np.stack([picture[20:36, 20:220], picture[20:36, 17:217]]))
    assert_allclose(flow.forward[0].flatten(1).median(1).values, [0, 3], atol=0.2)
    assert_allclose(flow.backward[0].flatten(1).median(1).values, [0, -3], atol=0.2)


def test_a_stream_has_no_jump_where_windows_meet(moving_disc):
    truth = moving_disc(frames=60, speed=1)
    noisy = truth ^ (np.random.default_rng(0).random(truth.shape) < 0.1)
    noisy[5::7] &= np.arange(64)[:, None] < 32
    streamed = np.stack(list(gs.refine_stream(iter(noisy), window=16)))
    assert worst(streamed, truth) > 0.93
    assert worst(streamed, gs.refine(noisy, window=60)) > 0.97
    assert_array_equal(streamed, gs.refine(noisy, window=16))


@pytest.mark.parametrize("count", [0, 1, 8, 9, 15, 16, 17, 24, 25])
@pytest.mark.parametrize("window", [8, 16])
def test_a_stream_gives_each_frame_once_and_in_order(count, window):
    def frames():
        buffer = np.zeros((4, 4), int)
        for t in range(count):
            buffer[:] = t + 1
            yield buffer

    assert [frame[0, 0] for frame in gs.refine_stream(frames(), window=window)] == list(range(1, count + 1))


def test_an_endless_stream_is_read_only_a_window_ahead(moving_disc):
    read, disc = itertools.count(), moving_disc(1)[0]
    frames = gs.refine_stream((disc for _ in read), image=itertools.repeat(disc), window=16)
    assert len(list(itertools.islice(frames, 40))) == 40
    assert next(read) <= 40 + 17


def test_lazy_input_and_output(moving_disc, tmp_path):
    masks = moving_disc()
    masks[4] = False
    out = zarr.create_array(tmp_path / "out.zarr", shape=masks.shape, dtype="u1")
    assert gs.refine(da.from_array(masks), out=out) is out
    assert_array_equal(out[:], moving_disc())


def test_progress_counts_frames_and_cancels(moving_disc):
    calls = []
    gs.refine(moving_disc(40, speed=1), window=16, progress=lambda *call: calls.append(call))
    assert calls == sorted(calls) and calls[0] == ("refine", 0, 40) and calls[-1] == ("refine", 40, 40)
    with pytest.raises(ZeroDivisionError):
        gs.refine(moving_disc(), progress=lambda *_: 1 / 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"image": np.zeros((4, 8, 9))}, r"image has shape \(4, 8, 9\)"),
        ({"also": [np.zeros((3, 8, 8))]}, "also has masks of shape"),
        ({"also": np.zeros((4, 8, 8))}, "Pass a list"),
        ({"axes": "YX"}, "one letter per axis"),
        ({"window": 2}, "window is 2"),
        ({"trust": 2}, "trust is 2"),
        ({"out": np.zeros((4, 8, 8), bool)}, "cannot hold"),
        ({"masks": np.full((4, 8, 8), -2.5)}, "probabilities from 0 to 1"),
        ({"masks": np.full((4, 8, 8), -1)}, "the id -1"),
        ({"masks": "masks.tif"}, "cannot read masks.tif"),
        ({"masks": np.broadcast_to(0, (9000, 1000, 1000))}, "refine_stream"),
        ({"masks": np.broadcast_to(0, (2, 20000, 20000))}, "the limit is"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        gs.refine(**{"masks": np.ones((4, 8, 8), int)} | options)


def test_streams_that_do_not_fit_are_named():
    frames = [np.ones((8, 8), bool)] * 5
    with pytest.raises(ValueError, match="ends after 3 frames"):
        list(gs.refine_stream(frames, image=frames[:3]))
    with pytest.raises(ValueError, match=r"shape \(7, 8\) at index 5"):
        list(gs.refine_stream([*frames, frames[0][1:]]))


def rod(degrees):
    y, x = np.ogrid[-48:48, -48:48]
    angles = np.radians(degrees * np.arange(16))[:, None, None]
    return (abs(y * np.cos(angles) + x * np.sin(angles)) < 3) & (np.hypot(y, x) < 40)


def test_clean_masks_of_things_that_cross_turn_or_beat_are_left_alone(moving_disc):
    crossing = moving_disc(15, (96, 200), (46, 44), 10, 8) | moving_disc(15, (96, 200), (50, 156), 10, -8)
    beating = np.concatenate([moving_disc(1, radius=radius) for radius in (10, 12, 14, 12) * 4])
    assert jaccard(gs.refine(crossing), crossing) > 0.97
    for masks in (beating, rod(20), ndimage.gaussian_filter(rod(10) * 1.0, (0, 1, 1))):
        assert_array_equal(gs.refine(masks), masks)


def test_stray_pixels_do_not_cost_thin_objects_or_points(moving_disc):
    truth = moving_disc(hole=13) * 1
    truth[:, 3, 10:80] = 2
    truth[range(12), 60, range(0, 36, 3)] = 3
    masks, rng = truth.copy(), np.random.default_rng(0)
    masks[np.arange(12)[:, None], rng.integers(7, 14, (12, 4)), rng.integers(96, size=(12, 4))] = 1
    refined = gs.refine(masks)
    assert_array_equal(refined[truth > 0], truth[truth > 0])
    assert (refined != truth).sum() < 8


def test_wandering_cells_that_are_numbered_anew_gain_nothing(moving_disc):
    steps = np.random.default_rng(0).normal(0, 2.5, (16, 36, 2)).cumsum(0)
    frames = np.moveaxis(np.mgrid[20:200:32, 20:200:32], 0, -1).reshape(-1, 2) + steps
    masks = [np.any([moving_disc(1, (200, 200), centre, 5)[0] for centre in frame], 0) for frame in frames]
    labels = np.stack([ndimage.label(mask)[0] for mask in masks])
    assert jaccard(gs.refine(labels) > 0, labels > 0) > 0.99


def test_a_tissue_gets_no_cracks():
    seeds = (
        np.random.default_rng(0).normal(0, 1.5, (10, 20, 2)).cumsum(0) + np.random.default_rng(1).random((20, 2)) * 96
    )
    grid = np.moveaxis(np.indices((96, 96)), 0, -1)[:, :, None]
    labels = np.stack([np.linalg.norm(grid - frame, axis=-1).argmin(-1) + 1 for frame in seeds])
    assert gs.refine(labels, image=film(ndimage.morphological_gradient(labels, (1, 2, 2)) > 0)).all()


@pytest.mark.parametrize(("radius", "speed"), [(6, 0.5), (20, 0.5), (40, 0)])
def test_a_missing_half_at_other_sizes_and_speeds(moving_disc, radius, speed):
    truth = moving_disc(12, (128, 160), (64, 42), radius, speed)
    masks = truth.copy()
    masks[5, :, 42 + int(5 * speed) :] = False
    assert worst(gs.refine(masks), truth) > 0.9


def test_other_tools_restore_an_object_under_its_own_id(moving_disc):
    truth = moving_disc() * 5 + moving_disc(centre=(8, 70), radius=6, speed=1) * 2
    masks = truth.copy()
    masks[3:8][masks[3:8] == 2] = 0
    assert_array_equal(gs.refine(masks, also=[truth, truth]), truth)


def test_a_full_gpu_leaves_its_window_to_the_cpu(moving_disc, monkeypatch, caplog):
    calls, repair = itertools.count(1), stream.repair

    def full_at_the_second_window(*arguments):
        if next(calls) == 2:
            raise torch.OutOfMemoryError
        return repair(*arguments)

    monkeypatch.setattr(stream, "repair", full_at_the_second_window)
    truth = moving_disc(20, speed=1)
    masks = truth.copy()
    masks[14] = False
    assert_array_equal(gs.refine(masks, window=16), truth)
    assert next(calls) == 4
    assert "goes on with the CPU" in caplog.text


def test_no_trust_redraws_good_masks_but_keeps_their_objects(movie):
    truth = cells(6)[:, :40, :60]
    refined = gs.refine(truth, image=movie(truth > 0), trust=0)
    assert (refined == truth)[truth > 0].mean() > 0.97
