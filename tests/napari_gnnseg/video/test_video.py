"""The model for movies, on the sample movie and on made-up ones."""

from dataclasses import replace

import numpy as np
import pytest
import skimage.data
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

import napari_gnnseg as gs
from napari_gnnseg.cli import main
from napari_gnnseg.io.formats.video import write_video
from napari_gnnseg.io.movies import open_movie
from napari_gnnseg.metrics.masks import jaccard
from napari_gnnseg.models.catalog import DINO, SAM
from napari_gnnseg.plugin.samples import film
from napari_gnnseg.training.recipes.settings import RECIPES
from napari_gnnseg.video.motion import shots
from napari_gnnseg.video.tracks import follow_objects


@pytest.fixture(scope="module", autouse=True)
def encoders(need_encoders):
    need_encoders(SAM, DINO)


def segment(movie, axes="TYXC", **options):
    """At the movie's own size, which is quick."""
    return gs.segment(movie, axes=axes, model="video", diameter=120, **options)


def id_of(labels, mask):
    return np.bincount(labels[mask]).argmax()


@pytest.fixture(scope="module")
def sample():
    movie, truth = film()
    return truth, gs.build_graph(movie, axes="TYXC", model="video", diameter=120)


@pytest.fixture(scope="module")
def crossing():
    """A patch of fur that crosses a lawn."""
    movie = np.stack([(skimage.data.grass()[:128, :192, None] * np.array([0.5, 0.75, 0.3])).astype(np.uint8)] * 8)
    t, y, x = np.ogrid[:8, :128, :192]
    truth = np.hypot(y - 60, x - 50 - 6 * t) < 28
    for t, (picture, mask) in enumerate(zip(movie, truth, strict=True)):
        picture[mask] = np.roll(skimage.data.chelsea()[::2, ::2][:128, 50:][:, np.arange(192) % 170], 6 * t, 1)[mask]
    return movie, truth


def test_two_objects_keep_their_ids_through_a_stop_and_behind_a_post(sample):
    truth, graph = sample
    labels = graph.cut()
    names = [id_of(labels, truth == one) for one in (1, 2)]
    assert sorted(names) == [1, 2] == np.unique(labels)[1:].tolist()
    for one, name in enumerate(names, 1):
        assert min(map(jaccard, labels == name, truth == one)) > 0.6
    assert_array_equal(np.stack(list(graph.frames())), labels)


def test_strokes_in_two_frames_join_two_tracks(sample):
    truth, graph = sample
    strokes = [np.append(t, np.argwhere(truth[t] == one).mean(0)) for t, one in ((2, 1), (25, 2))]
    assert graph.cut(join=[strokes]).max() == 1


def test_tracks_are_dropped_added_and_saved(sample, tmp_path):
    truth, graph = sample
    session, point = graph.edit(), np.append(2, np.argwhere(truth[2] == 1).mean(0))
    before = session.labels.copy()
    dropped = before == id_of(before, truth == 1)
    session.apply("drop", [point])
    assert_array_equal(session.labels, before * ~dropped)
    session.apply("add", [point])
    added = (session.labels > 0) & (before * ~dropped == 0)
    assert min(map(jaccard, added[:8], truth[:8] == 1)) > 0.6
    session.save(tmp_path / "work.gnnseg")
    loaded = gs.load_graph(tmp_path / "work.gnnseg")
    assert_array_equal(np.stack(list(loaded.frames())), session.labels)
    assert_array_equal(loaded.cut(detail=0.7) > 0, session.at_detail(0.7).labels > 0)
    assert loaded.edit().doubts() == session.doubts()


def test_an_object_that_is_hidden_for_five_frames_keeps_its_id():
    ground, coin = (
        film(1)[0][0, 130:, :256],
        skimage.data.coins()[154:218:2, 315:379:2, None] * np.array([1.1, 0.9, 0.5]),
    )
    movie, disc = np.stack([ground] * 22), np.hypot(*np.indices((32, 32)) - 15.5) < 15
    for t, picture in enumerate(movie):
        picture[40:72, 10 + 10 * t : 42 + 10 * t][disc] = coin[disc].clip(0, 255)
        picture[:, 88:165] = skimage.data.brick()[:110, :77, None]
    labels = segment(movie)
    assert not labels[8:13].any()
    assert labels[2, 56, 46] == labels[19, 56, 216] == labels.max() == 1


def test_a_scene_cut_starts_new_ids(crossing):
    movie, truth = crossing
    other = np.where(truth[..., None], movie, skimage.data.coffee()[::3, ::3][:128, :192])[:, ::-1]
    labels = segment(np.concatenate([movie, other]))
    assert (id_of(labels[:8], truth), id_of(labels[8:], truth[:, ::-1])) == (1, 2)


def test_a_grey_movie_with_a_missing_corner(crossing):
    movie, truth = crossing
    grey = movie[..., 0] * 16.0
    grey[:, :10, :10] = np.nan
    assert jaccard(segment(grey, "TYX") == 1, truth) > 0.8


def test_ids_hold_from_window_to_window(crossing, monkeypatch):
    monkeypatch.setattr("napari_gnnseg.video.tracks._WINDOW", 3)
    assert jaccard(segment(crossing[0]) == 1, crossing[1]) > 0.8


@pytest.mark.parametrize("shape", [(1, 64, 64), (3, 16, 200), (2, 1, 1), (5, 100, 100)])
def test_nothing_moves_in_a_still_movie_of_any_shape(shape):
    labels = segment(np.broadcast_to(skimage.data.coffee()[: shape[1], : shape[2]], (*shape, 3)))
    assert labels.shape == shape
    assert not labels.any()


def test_an_image_is_refused(photo):
    with pytest.raises(ValueError, match="with a T and no Z"):
        gs.segment(photo, model="video")


def test_the_command_on_a_video_and_on_frames(crossing, tmp_path):
    movie, truth = crossing
    write_video(tmp_path / "in.mp4", movie, 10)
    (tmp_path / "frames").mkdir()
    for t, picture in enumerate(movie):
        Image.fromarray(picture).save(tmp_path / f"frames/{t + 5}.png")

    def run(source, out, *more):
        return main(
            ["segment", str(tmp_path / source), "-o", str(tmp_path / out), "--model=video", "--diameter=120", *more]
        )

    assert (
        run("in.mp4", "a.tif", "--overlay", str(tmp_path / "look.mp4"))
        == run("frames", "b")
        == run("frames", "c.zarr")
        == 0
    )
    assert jaccard(tifffile.imread(tmp_path / "a.tif") == 1, truth) > 0.8
    assert open_movie(tmp_path / "look.mp4").data.shape == movie.shape
    assert_array_equal(open_movie(tmp_path / "b").data, segment(movie))
    assert_array_equal(gs.measure(tmp_path / "c.zarr"), gs.measure(tmp_path / "b"))


def test_refine_with_its_foreground(crossing):
    movie, truth = crossing
    movie, truth = movie[:5].repeat(2, 1).repeat(2, 2), truth[:5].repeat(2, 1).repeat(2, 2)
    masks = truth & (np.arange(256)[:, None] > 80)
    usual, watched = (gs.refine(masks, image=movie, model=model, trust=0.1) for model in (None, "video"))
    assert jaccard(watched, truth) > jaccard(usual, truth)


@pytest.fixture
def davis(crossing, tmp_path):
    for kind, frames, suffix in (("JPEGImages", crossing[0], "jpg"), ("Annotations", crossing[1] * np.uint8(1), "png")):
        (folder := tmp_path / "davis" / kind / "480p/fur").mkdir(parents=True)
        for t, frame in enumerate(frames[:5]):
            Image.fromarray(frame).save(folder / f"{t:05}.{suffix}")
    return tmp_path / "davis"


def test_the_unsupervised_protocol(davis, capsys):
    assert main(["evaluate", str(davis), "--protocol", "unsupervised"]) == 0
    assert float(capsys.readouterr().out.split()[-1]) > 0.8


def test_fbms_scores_only_the_annotated_frames(crossing, tmp_path, capsys):
    (truths := tmp_path / "fbms/Testset/fur/GroundTruth").mkdir(parents=True)
    (results := tmp_path / "results/fur").mkdir(parents=True)
    for t, (picture, mask) in enumerate(zip(*crossing, strict=True), 1):
        Image.fromarray(picture).save(truths.parent / f"fur_{t:02}.jpg")
        Image.fromarray(mask & (t != 3)).save(results / f"fur_{t:02}.png")
        if t in (1, 3):
            Image.fromarray(np.where(mask, 7, 255).astype(np.uint8)).save(truths / f"fur_{t:02}.pgm")
    assert main(["evaluate", str(tmp_path / "fbms"), "--results", str(results.parent)]) == 0
    assert capsys.readouterr().out.split()[-1] == "0.5000"


def test_the_recipe_runs_and_its_model_opens(davis, tmp_path, monkeypatch):
    recipe = RECIPES["video"]
    monkeypatch.setitem(RECIPES, "video", replace(recipe, config=replace(recipe.config, area=128 * 224)))
    assert main(["train", str(davis), "--recipe", "video", "--budget", "0.0005", "-o", str(tmp_path / "model")]) == 0
    assert gs.load_model(tmp_path / "model").config.head == "motion"
    assert tifffile.imread(tmp_path / "model/found/fur.tif").shape == (5, 128, 192)
    assert (tmp_path / "model/selector/weights.safetensors").is_file()


def test_repeated_frames_get_the_same_labels_and_a_blank_one_keeps_the_id(crossing):
    movie, truth = crossing
    order = np.arange(len(movie)).repeat(3)
    longer, labels = movie[order], segment(movie)[order]
    longer[7], labels[7] = 0, 0
    assert_array_equal(segment(longer), labels)
    assert jaccard(labels == 1, truth[order]) > 0.7


def test_a_cut_is_found_between_wide_black_bars():
    scenes = skimage.data.astronaut()[:384, 150:360], skimage.data.coffee()[:384, 200:410]
    pictures = [np.pad(np.roll(one, step, 0), [(0, 0), (231, 231), (0, 0)]) for one in scenes for step in (0, 2)]
    assert [len(list(shot)) for shot in shots(pictures)] == [2, 2]


def test_like_objects_that_are_far_apart_get_two_ids():
    t, y, x = np.ogrid[:10, :128, :128]
    discs = np.hypot(y - 30, x - 20 - 3 * t) < 10, np.hypot(y - 90, x - 100 + 3 * t) < 10
    labels = gs.segment((discs[0] | discs[1]) * np.uint8(200), axes="TYX", model="video")
    assert sorted(id_of(labels, one) for one in discs) == [1, 2]


def test_a_split_of_one_object_is_carried_through_time_past_other_strokes(crossing):
    graph = gs.build_graph(crossing[0], axes="TYXC", model="video", diameter=120)

    def sides(t, rows):
        return [[(t, y, 50 + 6 * t + x) for x in range(-12, 13)] for y in rows]

    # The second split reaches over the boundary that the first has made.
    drawn, again = sides(2, (46, 74)), sides(5, (38, 80))
    again[0].append((5, 56, 80))
    for split in ([drawn], [drawn, again]):
        labels = graph.cut(split=split)
        top, bottom = ({labels[t, y, 50 + 6 * t] for t in range(8)} for y in (38, 80))
        assert sorted([*top, *bottom]) == [1, 2] == np.unique(labels)[1:].tolist()
        for first, second in split:
            assert not {labels[at] for at in first} & {labels[at] for at in second}


def test_the_selector_drops_a_faint_brief_track_and_keeps_the_others(sample):
    shot = sample[1]._shots[0]
    before = follow_objects(shot, 0.5, None)
    # For two frames, a slow speck that the model is barely sure of appears far from the objects.
    speck = {"sizes": 20, "centres": -200, "velocities": 0, "traits": 0.05}
    longer = list(shot)
    for t in (10, 11):
        columns = {name: getattr(shot[t], name) for name in speck}
        columns = {name: np.append(x, np.full_like(x[:1], speck[name]), axis=0) for name, x in columns.items()}
        longer[t] = replace(shot[t], appearance=np.vstack([shot[t].appearance, -shot[t].appearance[:1]]), **columns)
    after = follow_objects(longer, 0.5, None)
    assert after[10][-1] == after[11][-1] == 0
    assert np.mean(np.hstack([new[: len(old)] == old for old, new in zip(before, after, strict=True)])) > 0.98


def test_a_model_that_corrects_the_foreground_as_those_of_release_0_1_do_still_does(crossing, tmp_path):
    model = gs.load_model("video")
    model.regions.moving.bias.data -= 50
    model.save(tmp_path)
    assert not gs.segment(crossing[0][:3], axes="TYXC", model=tmp_path, diameter=120).any()
    assert segment(crossing[0][:3]).any()
