"""Saving a graph with its corrections, and opening it again."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

import napari_gnnseg as gs
from napari_gnnseg.core.tracked import parents_of
from napari_gnnseg.segmentation.saving.archive import Packer, read_archive, write_archive

FIRST_VERSION = Path(__file__).with_name("version-1.gnnseg")


@pytest.fixture(scope="module")
def image(draw_nuclei):
    found = draw_nuclei((48, 72), [(20, 20), (24, 52)], 10)[0]
    found[:2, :2] = np.nan
    return found


@pytest.mark.parametrize(
    "options",
    [
        {"model": "nuclei"},
        {"model": "nuclei", "diameter": 60},
        {"model": "nuclei", "method": "lifted"},
        {"model": "photo", "method": "pixels", "diameter": 120},
        {"boundaries": np.eye(48, 72)},
        {"model": "nuclei", "labels": np.arange(72) // 36 * 500 + np.ones((48, 1), int)},
    ],
    ids=["regions", "enlarged", "lifted", "pixels", "own map", "given labels"],
)
def test_work_goes_on_where_it_stopped(image, options, tmp_path, monkeypatch):
    session = gs.build_graph(image, **options).edit(detail=0.55)
    before = session.labels.copy()
    assert session.apply("split", [(24, 48), (24, 56)]).applied
    session.paint([300, 301], 77)
    session.save(tmp_path / "work.gnnseg")
    monkeypatch.setattr("napari_gnnseg.models.model.Model.__init__", None)
    graph = gs.load_graph(tmp_path / "work.gnnseg", image=image)
    assert_array_equal(graph.cut(), session.labels)
    assert_array_equal(graph.cut(detail=0.3), session.at_detail(0.3).labels)
    resumed = graph.edit()
    assert resumed.doubts() == session.doubts()
    for one in (resumed, session):
        one.apply("drop", [(20, 20)])
        assert one.apply("add", [(20, 20)]).applied
    assert_array_equal(resumed.labels, session.labels)
    while resumed.can_undo:
        resumed.undo()
    assert_array_equal(resumed.labels, before)


def test_a_file_of_the_first_version_opens():
    graph = gs.load_graph(FIRST_VERSION)
    labels = graph.cut()
    assert (graph.axes, graph.origin.spacing, graph.model) == ("TYX", (0.5, 0.5), "nuclei")
    assert [np.unique(frame).tolist() for frame in labels] == [[0, 1, 9], [0, 2, 4]]
    assert parents_of(labels) == {2: [1], 4: [1]}
    assert [one.kind for one in graph.edit().corrections] == ["split", "divide", "paint"]
    assert graph.cut(detail=0.45).shape == (2, 24, 32)


def test_the_image_is_known_by_its_pixels(image, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", image)
    gs.build_graph(tmp_path / "a.tif", boundaries=np.eye(48, 72)).save(path := tmp_path / "work.gnnseg")
    assert gs.load_graph(path, image=image.astype(">f8")).origin.path == str(tmp_path / "a.tif")
    other = image.copy()
    other[30, 30] += 1
    for wrong in (other, image[1:], np.stack([image] * 5)):
        with pytest.raises(ValueError, match=r"belongs to another image: .*a\.tif"):
            gs.load_graph(path, image=wrong)
    with pytest.raises(ValueError, match="is not a saved graph"):
        gs.load_graph(path).save(tmp_path / "a.tif")


def test_a_failed_save_leaves_the_earlier_file(tmp_path, monkeypatch):
    graph = gs.load_graph(FIRST_VERSION)
    graph.save(path := tmp_path / "work.gnnseg")
    earlier = path.read_bytes()

    def fail(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(zipfile.ZipFile, "open", fail)
    with pytest.raises(OSError, match=r"work\.gnnseg: No space"):
        graph.save(path)
    assert [one.read_bytes() for one in tmp_path.iterdir()] == [earlier]


def test_damaged_files_get_one_error(tmp_path):
    whole, path = FIRST_VERSION.read_bytes(), tmp_path / "work.gnnseg"
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in (200, len(whole) - 500)]
    for content in (b"", b"\x80\x04K\x01.", whole[: len(whole) // 2], *flipped):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"cannot read .*work\.gnnseg: it is damaged"):
            gs.load_graph(path)


@pytest.mark.parametrize(
    ("keys", "change", "words"),
    [
        (["version"], lambda _: 2, "Upgrade"),
        (["shape"], lambda _: [2, 1 << 30, 1 << 30], "limit"),
        (["history", "runs"], lambda runs: runs + np.uint32(40), "damaged"),
        (["history", "steps", 0, "runs"], lambda runs: runs[:, [0, 1, 2, 3, 4, 6, 5]], "damaged"),
        (["frames", 0, "painter", "superpixels"], lambda nodes: nodes + 99, "damaged"),
        (["frames", 1, "base", "pairs"], lambda pairs: np.full((2, 3), 99), "damaged"),
        (["frames", 0, "head"], lambda _: "os.system", "damaged"),
    ],
)
def test_a_well_formed_file_with_false_contents_is_refused(keys, change, words, tmp_path):
    tree = part = read_archive(FIRST_VERSION)
    for key in keys[:-1]:
        part = part[key]
    part[keys[-1]] = change(part[keys[-1]])
    write_archive(tmp_path / "work.gnnseg", Packer()(tree))
    with pytest.raises(ValueError, match=words):
        gs.load_graph(tmp_path / "work.gnnseg")


@pytest.mark.parametrize("array", [{"dtype": "object", "shape": [1]}, {"dtype": "uint8", "shape": [1 << 31, 1 << 31]}])
def test_no_array_holds_objects_or_claims_all_memory(array, tmp_path):
    with zipfile.ZipFile(FIRST_VERSION) as old, zipfile.ZipFile(tmp_path / "work.gnnseg", "w") as new:
        new.writestr("graph.json", json.dumps(json.loads(old.read("graph.json")) | {"more": array | {"at": [0, 9]}}))
        new.writestr("arrays.bin", old.read("arrays.bin"))
    with pytest.raises(ValueError, match="damaged"):
        gs.load_graph(tmp_path / "work.gnnseg")
