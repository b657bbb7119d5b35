"""Adding, dropping, keeping and cutting along lines, on any labels, at once and in a session."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from skimage.draw import circle_perimeter

import napari_gnnseg as gs
from napari_gnnseg.core.tracked import parents_of, with_parents
from napari_gnnseg.metrics.masks import jaccard

CENTRES = [(20, 20), (20, 37), (20, 54), (55, 25), (55, 70)]


def same_partition(first, second):
    pairs = np.unique([first.ravel(), second.ravel()], axis=1)
    return np.array_equal(first > 0, second > 0) and pairs.shape[1] == len(np.unique(first)) == len(np.unique(second))


def on_labels(labels, axes=None):
    """The graph of labels on an image that shows them, with no model."""
    image = (np.asarray(labels) > 0).astype(np.float32)
    return gs.build_graph(image, axes=axes, boundaries=0 * image, labels=labels)


@pytest.fixture(scope="module")
def field(draw_nuclei):
    """Five nuclei, and the graph of labels in which the first three are one clump and the last is missing."""
    image, truth = draw_nuclei((80, 96), CENTRES, 9)
    given = np.array([0, 70, 70, 70, 4_000_000_000, 0])[truth]
    return truth, given, gs.build_graph(image, model="nuclei", labels=given)


def test_given_labels_come_back_exactly_at_any_detail(field):
    _, given, graph = field
    for labels in (graph.cut(), graph.cut(detail=0.9), graph.cut(previous=given), graph.edit().at_detail(0.1).labels):
        assert_array_equal(labels, given)


def test_a_click_adds_the_object_and_changes_nothing_else(field):
    truth, given, graph = field
    labels = graph.cut(add=[(57, 67)])
    added = labels == labels[55, 70]
    assert jaccard(added, truth == 5) > 0.8
    assert_array_equal(np.where(added, 0, labels), given)
    assert not given[added].any()


def test_a_click_finds_an_object_that_has_no_superpixel(draw_nuclei):
    image, truth = draw_nuclei((80, 96), CENTRES[2:], 9)
    dark = draw_nuclei((80, 96), CENTRES[:1], 8)[1] > 0
    graph = gs.build_graph(image - 0.15 * dark, model="nuclei")
    assert (next(graph._scored()).nodes()[dark] < 0).all()
    labels = graph.cut(add=[(22, 18)])
    assert jaccard(labels == labels[20, 20], dark) > 0.7
    assert labels.max() == truth.max() + 1


def test_drop_and_keep_take_whole_objects(field):
    _, given, graph = field
    assert_array_equal(graph.cut(drop=[(20, 20), (5, 90)]), np.where(given == 70, 0, given))
    assert_array_equal(graph.cut(keep=[(20, 20)]), np.where(given == 70, given, 0))
    assert len(np.unique(graph.cut(keep=[(20, 20)], add=[(55, 70)]))) == 3


def test_two_splits_part_a_clump_of_three(field):
    truth, _, graph = field
    labels = graph.cut(split=[[(20, 20), (20, 35)], [(20, 39), (20, 54)]])
    assert all(jaccard(labels == labels[at], truth == truth[at]) > 0.8 for at in CENTRES[:3])


@pytest.mark.parametrize("rows", [(5, 35), (17, 23)], ids=["right across", "too short"])
def test_one_line_cuts_along_itself(field, rows):
    _, given, graph = field
    labels = graph.cut(split=[[[(row, 33) for row in rows]]])
    assert len({*labels[:, :33][given[:, :33] == 70]}) == len({*labels[:, 34:][given[:, 34:] == 70]}) == 1
    assert labels[20, 32] != labels[20, 34]
    assert_array_equal(labels > 0, given > 0)


def test_a_closed_stroke_redraws_an_object_under_its_id(field):
    _, given, graph = field
    labels = graph.cut(add=[np.transpose(circle_perimeter(56, 27, 11))])
    disc = np.hypot(*np.ogrid[-56:24, -27:69]) < 11.3
    assert jaccard(labels == given[55, 25], disc) > 0.9
    assert len(np.unique(labels)) == 3


def test_a_join_into_the_background_completes_the_object(draw_nuclei):
    image, truth = draw_nuclei((48, 48), [(24, 24)], 10)
    half = truth * (np.arange(48) < 23)
    labels = gs.build_graph(image, model="nuclei", labels=half).cut(join=[[[(24, x) for x in range(19, 29)]]])
    assert jaccard(labels == 1, truth == 1) > 0.8 > 0.5 > jaccard(half == 1, truth == 1)


def test_a_session_agrees_with_cut_and_undoes_each_step(field):
    _, given, graph = field
    session = graph.edit()
    shown, states = session.labels.copy(), [given]
    actions = [
        ("add", [(55, 70)]),
        ("join", [(55, 25), (55, 70)]),
        ("split", [(20, 37), (20, 54)]),
        ("drop", [(20, 54)]),
    ]
    for kind, strokes in actions:
        change = session.apply(kind, strokes)
        change.write_to(shown)
        pixels, ids = change.pixels()
        assert_array_equal(pixels, np.flatnonzero(shown != states[-1]))
        assert_array_equal(ids, session.labels.flat[pixels])
        assert np.count_nonzero((shown != states[-1])[change.box]) == len(pixels) > 0
        states.append(shown.copy())
    assert_array_equal(shown, session.labels)
    at_once = graph.cut(add=actions[0][1], join=[actions[1][1]], split=[actions[2][1]], drop=actions[3][1])
    assert same_partition(shown, at_once)
    assert same_partition(shown, graph.cut(corrections=session.corrections))
    for state in states[-2::-1]:
        session.undo()
        assert_array_equal(session.labels, state)
    assert not session.undo().applied
    assert session.redo().applied
    assert_array_equal(session.labels, states[1])


def test_a_session_says_what_a_correction_takes_back_or_why_it_does_nothing(field):
    session = field[2].edit()
    assert session.apply("split", [(20, 20), (20, 37)]).message == ""
    assert "correction 1 (split)" in session.apply("join", [(20, 20), (20, 37)]).message
    assert "correction 2 (join)" in session.apply("split", [(21, 20), (21, 37)]).message
    for kind, strokes in [
        ("drop", [(5, 90)]),
        ("join", [(5, 90)]),
        ("add", [(20, 20)]),
        ("split", [(5, 90), (20, 20)]),
    ]:
        change = session.apply(kind, strokes)
        assert change.message and not change.applied and change.box is None
    assert len(session.corrections) == 3


def test_keeps_in_a_row_add_up(field):
    truth = field[0]
    session = on_labels(truth).edit()
    for at in CENTRES[:2]:
        assert session.apply("keep", [at]).applied
    assert_array_equal(session.labels, truth * (truth < 3))


def test_corrections_and_painting_survive_another_detail(photo):
    session = gs.build_graph(photo).edit()
    session.apply("join", [(5, 5), (115, 175)])
    extended, strip = session.labels[60, 90], np.arange(100 * 180, 101 * 180)
    session.paint(strip, extended)
    session.paint(strip + 180, 999)
    finer = session.at_detail(0.7)
    assert finer.count > session.count
    assert finer.labels[5, 5] == finer.labels[115, 175]
    assert (finer.labels[101] == 999).all()
    assert (session.at_detail(0.1).labels[100] == extended).all()
    assert (finer.labels[100] == finer.labels[session.corrections[1].anchors[0]]).all()
    assert same_partition(finer.at_detail(0.5).labels, session.labels)
    for _ in range(3):
        finer.undo()
    assert same_partition(finer.labels, session.graph.cut(detail=0.7))


def test_doubts_name_the_errors_first_and_forget_those_that_are_mended(draw_nuclei):
    centres = [(16 + 26 * (n // 4), 16 + 26 * (n % 4)) for n in range(12)]
    image, truth = draw_nuclei((100, 110), centres, 9)
    given = truth * (truth != 3)
    given[88:98, 40:50] = 20
    session = gs.build_graph(image, model="nuclei", labels=given).edit()
    found = {doubt.kind: doubt.point for doubt in session.doubts(count=2)}
    assert (truth[found["missed"]], given[found["object"]]) == (3, 20)
    session.apply("add", [found["missed"]])
    session.apply("drop", [found["object"]])
    session.apply("drop", [centres[0]])
    assert all(doubt.gain < 0.5 and truth[doubt.point] not in (1, 3) for doubt in session.doubts())
    assert jaccard(session.corrected() > 0, truth == 3) > 0.8


def test_the_actions_work_in_a_volume(draw_nuclei):
    image, truth = draw_nuclei((14, 40, 72), [(14, 20, 14), (14, 20, 30), (14, 20, 58)], 9, spacing=(2, 1, 1))
    given = np.array([0, 1, 1, 0])[truth]
    for options in ({"model": "nuclei"}, {"boundaries": 0 * image, "model": "nuclei"}):
        graph = gs.build_graph(image, axes="ZYX", spacing=(2, 1, 1), labels=given, **options)
        labels = graph.cut(add=[(8, 21, 57)], split=[[[(7, 5, 22), (7, 35, 22)]]])
        assert all(jaccard(labels == labels[7, 20, x], truth == truth[7, 20, x]) > 0.7 for x in (14, 30, 58))


def lineage(*tracks):
    """Labels of squares in 8 frames. Each track is an id, its frames and its column."""
    labels = np.zeros((8, 12, 40), np.uint32)
    for label, frames, column in tracks:
        labels[list(frames), 3:9, column : column + 6] = label
    return labels


@pytest.fixture(scope="module")
def family():
    labels = lineage((5, range(4), 10), (6, range(4, 8), 6), (7, range(4, 8), 14), (9, range(8), 30))
    return on_labels(with_parents(labels, {6: [5], 7: [5]}), "TYX")


MOTHER, LEFT, RIGHT = (1, 5, 12), (6, 5, 8), (5, 5, 16)


def test_a_division_is_removed_by_a_split_or_a_join_and_made_again(family):
    assert parents_of(family.cut()) == {6: [5], 7: [5]}
    for options in ({"split": [[MOTHER, RIGHT]]}, {"join": [[MOTHER, LEFT]]}):
        labels = family.cut(**options)
        assert (labels[MOTHER], labels[LEFT], labels[RIGHT], parents_of(labels)) == (5, 5, 7, {})
    again = on_labels(labels, "TYX").cut(divide=[[MOTHER, LEFT, RIGHT]], previous=family.cut() * 10)
    assert_array_equal(again, family.cut() * 10)
    assert gs.tracks(again)[1] == {60: [50], 70: [50]}


def test_the_divisions_of_labels_with_no_record_of_them_can_be_corrected(family):
    graph = on_labels(np.asarray(family.cut()), "TYX")
    assert graph.edit().parents == {6: [5], 7: [5]}
    assert gs.tracks(graph.cut(split=[[MOTHER, RIGHT]]))[1] == {}
    assert all(doubt.gain < 0.5 for doubt in graph.edit().doubts() if doubt.kind == "link")


def test_swapped_ids_are_the_most_doubtful_links_until_they_are_joined():
    truth = lineage((1, range(8), 6), (2, range(8), 26))
    given = truth.copy()
    given[5:] = np.array([0, 2, 1])[truth[5:]]
    session = on_labels(given, "TYX").edit()

    def doubtful():
        return [doubt.point for doubt in session.doubts() if doubt.kind == "link" and doubt.gain > 0.5]

    assert sorted((point[0], truth[point]) for point in doubtful()) == [(5, 1), (5, 2)]
    session.apply("join", [(4, 5, 8), (5, 5, 8)])
    assert_array_equal(session.labels, truth)
    assert not doubtful()


def test_dropping_and_keeping_take_whole_tracks_and_their_parents(family):
    labels = family.cut(drop=[MOTHER])
    assert (np.unique(labels).tolist(), parents_of(labels)) == ([0, 6, 7, 9], {})
    labels = family.cut(keep=[MOTHER, LEFT])
    assert (np.unique(labels).tolist(), parents_of(labels)) == ([0, 5, 6], {6: [5]})


def test_a_cell_that_was_cut_in_two_is_joined_through_time_and_has_not_divided():
    labels = with_parents(lineage((1, range(4), 9), (2, range(4, 8), 6), (3, range(4, 8), 12)), {2: [1], 3: [1]})
    joined = on_labels(labels, "TYX").cut(join=[[(5, 5, 8), (5, 5, 14)]])
    assert_array_equal(joined, labels > 0)
    assert parents_of(joined) == {}


def test_a_line_parts_a_clump_for_as_long_as_it_lasts_and_mends_both_tracks():
    truth = lineage((1, range(8), 6), (2, range(8), 12))
    given = truth.copy()
    given[2:6], given[6:] = truth[2:6] > 0, np.array([0, 1, 3])[truth[6:]]
    labels = on_labels(given, "TYX").cut(split=[[[(3, 0, 12), (3, 11, 12)]]])
    assert np.unique(labels).tolist() == [0, 1, 2]
    assert (labels[:, 5, 8] == 1).all() and (labels[:, 5, 16] == 2).all()


def test_an_added_object_is_followed_until_it_vanishes_or_has_a_track(draw_nuclei):
    frames = [draw_nuclei((40, 72), [(20, 12 + 4 * t)] * (t > 0) + [(20, 60)], 7, seed=t) for t in range(7)]
    movie, truth = map(np.stack, zip(*frames, strict=True))
    moving = (truth > 0) & (np.arange(72) < 50)
    given = np.where(moving, 8 * (np.arange(7) > 4)[:, None, None], 3 * (truth > 0))
    labels = gs.build_graph(movie, axes="TYX", model="nuclei", labels=given).cut(add=[(3, 20, 24)])
    assert np.unique(labels).tolist() == [0, 3, 8]
    assert not (labels[0] == 8).any()
    assert min(map(jaccard, labels[1:] == 8, moving[1:])) > 0.7


def test_an_added_object_that_vanishes_is_not_followed_onto_its_neighbour(draw_nuclei):
    places = [[(16, 12 + 3 * t), (16, 29 + 3 * t)][: 2 if t < 3 else 1] for t in range(6)]
    movie = np.stack([draw_nuclei((32, 56), at, 7, seed=t)[0] for t, at in enumerate(places)])
    graph = gs.build_graph(movie, axes="TYX", model="nuclei", labels=np.zeros(movie.shape, int))
    assert graph.cut(add=[(1, 16, 32)]).any((1, 2)).tolist() == [True] * 3 + [False] * 3
    assert graph.cut(add=[(1, 16, 15)]).any((1, 2)).all()


def test_an_added_mother_or_daughter_takes_her_place_in_the_lineage(draw_nuclei):
    places = [[(16, 24)]] * 2 + [[(16, 16), (16, 32)]] * 2
    frames = [draw_nuclei((32, 48), at, 9 / len(at) ** 0.4, seed=t) for t, at in enumerate(places)]
    movie, truth = map(np.stack, zip(*frames, strict=True))
    truth[2:] += truth[2:] > 0
    mother, daughters = (0, 16, 24), [(3, 16, 16), (3, 16, 32)]
    for missed in (mother, daughters[0]):
        given = truth * (truth != truth[missed])
        labels = gs.build_graph(movie, axes="TYX", model="nuclei", labels=given).cut(add=[missed])
        assert parents_of(labels) == {labels[daughter]: [labels[mother]] for daughter in daughters}


def test_the_parents_of_each_movie_along_i_are_its_own(draw_nuclei, tmp_path):
    places = [[(24, 32)]] * 3 + [[(24, 32 - apart), (24, 32 + apart)] for apart in (8, 9, 10)]
    movie = np.stack([draw_nuclei((48, 64), at, 9 / len(at) ** 0.5, seed=t)[0] for t, at in enumerate(places)])
    labels = gs.segment(np.stack([movie, movie]), axes="ITYX", model="nuclei")
    assert parents_of(labels) == {one[5, 24, x]: [one[0, 24, 32]] for one in labels for x in (22, 42)}
    assert len(parents_of(labels)) == 4
    streamed = gs.segment(np.stack([movie, movie]), axes="ITYX", model="nuclei", out=tmp_path / "labels.zarr")
    assert parents_of(streamed) == parents_of(labels)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"divide": [[MOTHER, LEFT]]}, "mother, daughter, daughter"),
        ({"divide": [[LEFT, MOTHER, RIGHT]]}, "earlier frame"),
        ({"divide": [[MOTHER, LEFT, RIGHT]], "split": [[MOTHER, LEFT]]}, "contradict"),
        ({"keep": [MOTHER], "drop": [MOTHER]}, "no object"),
        ({"add": [(1, 1)]}, r"add=\[a, b\]"),
        ({"split": [[[MOTHER, LEFT]]]}, "one plane"),
        ({"corrections": [("erase", [MOTHER])]}, "Pass one of"),
    ],
)
def test_impossible_corrections_are_named(family, options, words):
    with pytest.raises(ValueError, match=words):
        family.cut(**options)
