"""Add in the graph of the model `video`, on a coin that lies on a lawn while the camera pans."""

import numpy as np
import pytest
import skimage.data
from numpy.testing import assert_array_equal
from scipy import ndimage

import napari_gnnseg as gs
from napari_gnnseg.metrics.masks import jaccard
from napari_gnnseg.models.catalog import DINO, SAM
from napari_gnnseg.segmentation.saving.archive import Packer, read_archive, write_archive
from napari_gnnseg.segmentation.saving.jpeg import Jpeg

GONE, CUT = 5, 7
STROKE = [(2, 48, 56), (2, 48, 72)]
LOOP = [(2, 48 + 19 * np.sin(angle), 64 + 19 * np.cos(angle)) for angle in np.linspace(0, 2 * np.pi, 30)]


@pytest.fixture(scope="module")
def scene(need_encoders):
    """The coin is gone in frames 5 and 6, and lies in the next shot too. The labels have only a post in frame 3."""
    need_encoders(SAM, DINO)
    lawn = skimage.data.grass()[:96, :160, None] * np.array([0.4, 0.6, 0.25])
    movie = np.stack([lawn[:, 3 * t : 3 * t + 128] for t in range(CUT)] + [skimage.data.coffee()[:288:3, :384:3]])
    face, disc = skimage.data.coins()[157:217, 317:377][::3, ::3], np.hypot(*np.indices((40, 40)) - 19.5) < 19
    truth, labels = np.zeros(movie.shape[:3], bool), np.zeros(movie.shape[:3], np.uint32)
    for t in (*range(GONE), CUT):
        box = np.s_[t, 28:68, 50 - 3 * t : 90 - 3 * t]
        movie[box][disc], truth[box] = np.kron(face, np.ones((2, 2)))[disc, None] * [1, 0.85, 0.4], disc
    movie[3, :, 44:52], labels[3, :, 44:52], truth[3, :, 44:52] = (60, 60, 160), 1, False
    options = {"axes": "TYXC", "model": "video", "diameter": 240}
    return gs.build_graph(movie.astype(np.uint8), labels=labels, **options), truth, labels


def test_a_stroke_follows_a_still_object_behind_others_until_it_is_gone(scene, tmp_path):
    graph, truth, labels = scene
    graph.save(tmp_path / "work.gnnseg")
    found = graph.cut(add=[STROKE])
    assert min(map(jaccard, found[:GONE] == 2, truth)) > 0.85
    assert not found[GONE:].any()
    assert_array_equal(found == 1, labels == 1)
    assert_array_equal(gs.load_graph(tmp_path / "work.gnnseg").cut(add=[STROKE]), found)


def test_a_drawn_outline_takes_up_the_track_that_its_object_has_elsewhere(scene):
    graph, truth, _ = scene
    session = graph.edit()
    session.paint(np.flatnonzero(truth[:2] & (np.arange(2) == 1)[:, None, None]), 7)
    before = session.labels.copy()
    session.apply("add", [LOOP])
    assert min(map(jaccard, session.labels[:GONE] == 7, truth)) > 0.85
    assert_array_equal(session.labels[1], before[1])
    session.undo()
    assert_array_equal(session.labels, before)


def test_a_still_object_is_taken_from_the_track_that_has_it_unless_that_is_cancelled(scene):
    graph, truth, _ = scene
    session, passer = graph.edit(), np.zeros_like(truth)
    passer[1:3, :, 100:] = True
    session.paint(np.flatnonzero(passer | truth & passer.any((1, 2), keepdims=True)), 7)
    before = session.labels.copy()

    def cancel(stage, done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        session.apply("add", [STROKE], progress=cancel)
    assert_array_equal(session.labels, before)
    session.apply("add", [STROKE])
    assert min(map(jaccard, session.labels[:GONE] == session.labels[STROKE[0]], truth)) > 0.85
    assert (session.labels[passer] == 7).all()


def test_a_still_object_is_taken_from_a_smaller_passer_and_leaves_it_no_rim(scene):
    graph, truth, _ = scene
    session, passer = graph.edit(), np.zeros_like(truth)
    passer[:GONE, :12, 110:] = True
    too_wide = ndimage.binary_dilation(truth, np.ones((1, 5, 5))) & (np.arange(len(truth)) == 2)[:, None, None]
    session.paint(np.flatnonzero(passer | too_wide), 7)
    session.apply("add", [STROKE])
    assert min(map(jaccard, session.labels[:GONE] == session.labels[STROKE[0]], truth)) > 0.85
    assert_array_equal(session.labels == 7, passer)


def test_the_pieces_under_a_stroke_become_one_track(scene):
    graph, truth, _ = scene
    session, piece = graph.edit(), np.zeros_like(truth)
    for label, columns in ((7, np.s_[:62]), (8, np.s_[66:])):
        piece[...], piece[2, :, columns] = False, True
        session.paint(np.flatnonzero(piece & truth), label)
    session.apply("add", [STROKE])
    assert np.unique(session.labels).tolist() == [0, 1, 7]
    assert min(map(jaccard, session.labels[:GONE] == 7, truth)) > 0.85


def test_an_object_that_is_taken_from_a_track_can_be_joined_to_it_in_the_same_cut(scene, tmp_path):
    graph, truth, _ = scene
    session, passer = graph.edit(), np.zeros_like(truth)
    passer[:GONE, :, 100:] = True
    session.paint(np.flatnonzero(passer | truth), 7)
    session.save(path := tmp_path / "work.gnnseg")
    found = gs.load_graph(path).cut(add=[STROKE], join=[[STROKE[0], (2, 10, 110)]])
    assert found[STROKE[0]] == found[2, 10, 110] > 0


def test_an_add_is_not_searched_for_again_at_another_cut(scene, monkeypatch):
    first = scene[0].cut(add=[STROKE])
    monkeypatch.delattr("napari_gnnseg.video.adding.outlines")
    monkeypatch.delattr("napari_gnnseg.video.adding.Tracker")
    assert_array_equal(scene[0].cut(add=[STROKE]), first)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2],
        lambda data: data[::-1],
        lambda data: None,
        lambda data: Jpeg.of(np.zeros((8, 8, 3), np.uint8)).data,
        lambda data: Jpeg.of(Jpeg(data)()[..., 0]).data,
    ],
    ids=["cut short", "no JPEG", "none", "another size", "grey"],
)
def test_a_damaged_picture_is_refused_on_loading(scene, tmp_path, damage):
    scene[0].save(path := tmp_path / "work.gnnseg")
    tree = read_archive(path)
    write_archive(path, Packer()(tree))
    gs.load_graph(path)
    tree["frames"][1]["picture"] = damage(tree["frames"][1]["picture"])
    write_archive(path, Packer()(tree))
    with pytest.raises(ValueError, match="damaged"):
        gs.load_graph(path)
