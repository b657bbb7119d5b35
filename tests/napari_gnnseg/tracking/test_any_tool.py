"""Linking other tools' labels and points, keeping the parents in files, and exporting."""

import subprocess
import sys

import dask.array as da
import geff
import numpy as np
import pandas as pd
import pytest
import tifffile
from skimage.draw import disk

import napari_gnnseg as gs
from napari_gnnseg.cli import main
from napari_gnnseg.core.tracked import parents_of, with_parents
from napari_gnnseg.io.image_file import ImageFile
from napari_gnnseg.io.outputs.provenance import edit_id
from napari_gnnseg.io.points import read_table
from napari_gnnseg.io.registry import open_image, write_labels
from napari_gnnseg.plugin.reader_writer import read_layers
from napari_gnnseg.tracking.tree_layout import TreeLayout

PARENTS = {7: [2], 8: [2]}


@pytest.fixture(scope="module")
def truth():
    """Six frames of six drifting discs."""
    labels = np.zeros((6, 64, 96), np.uint16)
    centres = [(14, 14), (16, 45), (13, 75), (44, 17), (47, 43), (43, 72)]
    for t, frame in enumerate(labels):
        for label, (y, x) in enumerate(centres, 1):
            frame[disk((y + t / 2, x + t), 7)] = label
    return labels


@pytest.fixture(scope="module")
def family(truth):
    """The same, but 2 divides into 7 and 8 at frame 3, and 5 is missed in frame 2."""
    labels = truth.copy()
    labels[2][labels[2] == 5] = 0
    for t in range(3, 6):
        labels[t] = np.where(labels[t] == 2, 7 + (np.arange(96) > 45 + t), labels[t])
    return with_parents(labels, PARENTS)


@pytest.fixture(scope="module")
def shuffled(truth):
    rng = np.random.default_rng(0)
    return np.stack([np.insert(rng.permutation(6) + 1, 0, 0)[frame] for frame in truth])


@pytest.fixture(scope="module")
def points(truth):
    return gs.measure(truth, axes="TYX")[["t", "y", "x", "label"]].sample(frac=1, random_state=0)


def same_tracks(found, truth):
    pairs = np.unique(np.column_stack([np.ravel(found), np.ravel(truth)]), axis=0)
    return len(pairs) == len(np.unique(found)) == len(np.unique(truth))


@pytest.mark.parametrize(
    "form",
    [
        lambda labels: labels,
        lambda labels: da.from_array(labels.astype(np.float32)),
        lambda labels: np.where(labels > 0, labels.astype(np.uint64) + 2**63, 0),
        lambda labels: labels > 0,
        lambda labels: (labels > 0).astype(np.uint8) * 255,
    ],
)
def test_any_labels_are_linked(form, shuffled, truth):
    linked, parents = gs.link(form(shuffled), progress=False)
    assert same_tracks(linked, truth) and not same_tracks(shuffled, truth)
    assert linked.dtype == np.uint32 and parents == parents_of(linked) == {}


def test_axes_in_any_order_volumes_and_images(shuffled, truth):
    image = np.stack([truth > 0] * 2).astype(float)
    moved = gs.link(shuffled.transpose(1, 2, 0), image=image.transpose(0, 2, 3, 1), axes="CYXT")[0]
    assert same_tracks(moved.transpose(2, 0, 1), truth)
    for depth in (1, 3):
        volumes = gs.link(shuffled[:, None].repeat(depth, 1), spacing=(4, 1, 1))[0]
        assert same_tracks(volumes[:, -1], truth)


def test_no_movie_is_an_error_and_no_object_an_empty_result(truth, tmp_path):
    for labels, axes in ((truth[0], None), (truth, "ZYX"), (np.zeros((5, 2)), None), (np.ones((20, 20, 3)), None)):
        with pytest.raises(ValueError, match="no movie"):
            gs.link(labels, axes=axes)
    linked, parents = gs.link(np.zeros((3, 8, 8), int))
    assert linked.shape == (3, 8, 8) and not linked.any() and parents == {}
    assert gs.link(np.zeros((0, 3)))[0].shape == (0, 4)
    assert list(gs.link(pd.DataFrame(columns=["t", "y", "x"]))[0]) == ["t", "y", "x", "track", "parent"]
    assert len(geff.read(gs.export(linked, tmp_path / "a.geff"))[0]) == 0
    assert pd.read_csv(gs.export(linked, tmp_path / "a.csv")).empty
    assert (gs.export(linked, tmp_path / "a") / "res_track.txt").read_text() == ""


@pytest.mark.parametrize(
    "names", [("t", "y", "x"), ("FRAME", "POSITION_Y", "POSITION_X"), ("Time (s)", "centroid-0", "centroid-1")]
)
def test_a_table_gets_its_tracks_in_its_own_order(points, names):
    table = (points * [30, 1e-6, 1e-6, 1]).set_axis([*names, "truth"], axis=1)
    linked, _ = gs.link(table)
    pd.testing.assert_frame_equal(linked.drop(columns=["track", "parent"]), table)
    assert same_tracks(linked["track"], table["truth"])


def test_an_array_of_points_becomes_the_data_of_a_tracks_layer(points):
    array = points.to_numpy()[:, :3]
    linked, _ = gs.link(array)
    assert np.array_equal(linked[:, 1:], array) and same_tracks(linked[:, 0], points["label"])
    with pytest.raises(ValueError, match="nan in row 1"):
        gs.link([[0, 1, 1], [1, np.nan, 1]])


@pytest.mark.parametrize(
    "text",
    [
        "\ufefft,y,x,well\r\n0,1.5,2,007\r\n\r\n1,3,4.25,008\r\n,,,\r\n",
        "My points\n\nT; Y; X; well;\n0; 1,5; 2; 007;\n1; 3; 4,25; 008;\n",
        "FRAME,POSITION_Y,POSITION_X,well\nFrame,Y,X,Well\nFrame,Y,X,Well\n,(µm),(µm),\n0,1.5,2,007\n1,3,4.25,008",
    ],
)
def test_tables_are_read_as_people_save_them(text, tmp_path):
    (tmp_path / "a.csv").write_bytes(text.encode())
    assert read_table(tmp_path / "a.csv").to_numpy().tolist() == [[0, 1.5, 2, "007"], [1, 3, 4.25, "008"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n", "no line names"),
        ("t,y,x\n0,1,2\n1,,2\n", "in line 3, y is ''"),
        ("t,y,x\n0,n/a,2\n", "in line 2, y is 'n/a'"),
        ('t,y,x\n0,"1,234",2\n', "decimals or thousands"),
        ("t,y,x\n0,1,5,2,5\n", "line 2 has more values"),
    ],
)
def test_a_doubtful_table_is_refused_by_line(text, message, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        gs.link(tmp_path / "a.csv")


def test_recorded_parents_are_given_while_they_are_true(family):
    odd = with_parents(family, {7: [2]})
    assert gs.tracks(odd)[1] == {7: [2]}
    assert gs.tracks(family[3:])[1] == gs.tracks(family[::-1])[1] == {}
    table = gs.measure(family, axes="TYX")
    assert table.groupby("label")["parent"].max().tolist() == [0] * 6 + [2, 2]
    assert "parent" not in gs.measure(family, axes="ZYX")


@pytest.mark.parametrize("name", ["a.tif", "a.h5", "a.zarr"])
def test_files_keep_many_parents(family, name, tmp_path):
    many = PARENTS | {child: [9] for child in range(10, 10_000)}
    write_labels(tmp_path / name, ImageFile(np.asarray(family), "TYX").recording(many))
    assert read_layers(str(tmp_path / name))[0][1]["metadata"]["parents"] == many
    assert parents_of(open_image(tmp_path / name).data) == many
    assert gs.tracks(tmp_path / name)[1] == PARENTS


def test_recorded_parents_need_no_torch(family, tmp_path):
    write_labels(tmp_path / "a.tif", ImageFile(np.asarray(family), "TYX").recording(PARENTS))
    code = "import sys, napari_gnnseg as gs; print(gs.measure('a.tif').parent.max(), 'torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split() == ["2", "False"]


def true_edges(family):
    seen = gs.measure(family, axes="TYX").groupby("label")["t"].agg(list)
    within = {((label, a), (label, b)) for label, times in seen.items() for a, b in zip(times, times[1:])}  # noqa: B905, RUF007
    return within | {((2, 2), (7, 3)), ((2, 2), (8, 3))}


def test_geff_reads_the_export(family, tmp_path):
    from geff.validate.data import ValidationConfig

    path = gs.export(family, tmp_path / "a.geff", spacing=(2, 2))
    graph, metadata = geff.read(path, data_validation=ValidationConfig(graph=True, lineage=True, tracklet=True))
    names = {node: (values["label"], values["t"]) for node, values in graph.nodes.items()}
    assert {(names[a], names[b]) for a, b in graph.edges} == true_edges(family)
    assert (graph.nodes[1]["y"], graph.nodes[1]["x"]) == (28, 28)
    assert metadata.directed and [axis.name for axis in metadata.axes] == ["t", "y", "x"]


@pytest.mark.parametrize("offset", [0, 2**40])
def test_traccuracy_reads_the_export_with_its_gap_and_large_ids(family, offset, tmp_path):
    from traccuracy.loaders import load_ctc_data

    labels = np.where(family > 0, family.astype(np.int64) + offset, 0)
    path = gs.export(labels, tmp_path / "01_RES", parents={7 + offset: 2 + offset, 8 + offset: 2 + offset})
    loaded = load_ctc_data(str(path))
    assert loaded.segmentation.dtype == np.uint16
    assert offset or np.array_equal(loaded.segmentation[:2], family[:2])

    def name(node):
        values = loaded.graph.nodes[node]
        return family[values["t"]][loaded.segmentation[values["t"]] == values["segmentation_id"]][0], values["t"]

    assert {(name(a), name(b)) for a, b in loaded.graph.edges} == true_edges(family)
    assert len(gs.tracks(path)[1]) == 3


def test_more_tracks_than_16_bits_hold_are_refused(tmp_path):
    with pytest.raises(ValueError, match="65,536 tracks"):
        gs.export(np.arange(1, 2**16 + 1).reshape(1, 256, 256), tmp_path / "a")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["a.geff", "a.csv", "a"])
def test_an_export_replaces_only_an_export_and_only_if_asked(family, name, tmp_path):
    path = gs.export(family, tmp_path / name)
    with pytest.raises(ValueError, match="overwrite=True"):
        gs.export(family, path)
    gs.export(family[:2], path, overwrite=True)
    other = tmp_path / "other" / name
    notes = other if name == "a.csv" else other / "notes.txt"
    notes.parent.mkdir(parents=True)
    notes.write_text("mine")
    with pytest.raises(ValueError, match="is no export"):
        gs.export(family, other, overwrite=True)
    assert notes.read_text() == "mine"


def test_an_unknown_suffix_or_a_still_image_writes_nothing(family, tmp_path):
    with pytest.raises(ValueError, match=r"must end in \.geff or \.csv"):
        gs.export(family, tmp_path / "new" / "a.xml")
    with pytest.raises(ValueError, match="no movie"):
        gs.export(family[0], tmp_path / "a.geff")
    assert not list(tmp_path.iterdir())


def test_the_command_links_a_folder_of_frames(shuffled, truth, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "masks").mkdir()
    for t, frame in enumerate(shuffled):
        tifffile.imwrite(f"masks/t{t + 8}.tif", frame.astype(np.uint16))
    assert main(["link", "masks", "-o", "a.tif", "--table", "a.csv", "--spacing", "2", "2"]) == 0
    saved = open_image(tmp_path / "a.tif")
    assert same_tracks(saved.data, truth) and saved.parents == {} and edit_id(tmp_path / "a.tif") is None
    assert pd.read_csv("a.csv").iloc[0][["y", "parent"]].tolist()[1] == 0
    assert main(["link", "masks", "-o", "a.tif"]) == main(["link", "masks", "-o", "a.png"]) == 1
    assert main(["link", "masks", "-o", "b.geff"]) == main(["export", "a.tif", "-o", "c.geff"]) == 0
    assert set(geff.read("b.geff")[0].edges) == set(geff.read("c.geff")[0].edges)
    assert geff.read("c.geff")[0].nodes[1]["area"] == 4 * (truth[0] == 1).sum()


def test_the_command_links_points_and_keeps_their_text(points, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    points.assign(note="=1+1").to_csv("a.csv", index=False)
    assert main(["link", "a.csv", "-o", "a.csv", "--overwrite"]) == main(["link", "a.csv", "-o", "folder"]) == 1
    assert main(["link", "a.csv", "-o", "b.csv"]) == main(["export", "b.csv", "-o", "b.geff"]) == 0
    linked = pd.read_csv("b.csv")
    assert same_tracks(linked["track"], linked["label"]) and set(linked["note"]) == {"'=1+1"}
    assert geff.read("b.geff")[0].number_of_edges() == 6 * 5


def test_a_mother_is_drawn_between_her_daughters_and_families_come_first(family):
    tree = TreeLayout.of(*gs.tracks(family))
    assert dict(zip(tree.ids, tree.rows, strict=True)) == {7: 0, 2: 0.5, 8: 1, 1: 2, 3: 3, 4: 4, 5: 5, 6: 6}
    assert (tree.first[6], tree.last[1]) == (3, 2)
