"""Outputs record their origin, and no run reuses or replaces what is not its own."""

import logging
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import tifffile
import zarr
from PIL import Image

import napari_gnnseg as gs
from napari_gnnseg.cli import batch, main
from napari_gnnseg.cli.overlay import overlay
from napari_gnnseg.io.atomic import reserving
from napari_gnnseg.io.outputs import digests
from napari_gnnseg.io.outputs.ledger import Entry, Ledger
from napari_gnnseg.io.outputs.provenance import edit_id, overlay_record, read_record, stamp_overlay
from napari_gnnseg.io.registry import read_image, write_labels
from napari_gnnseg.plugin.reader_writer import read_layers, write_layer


def segment(*words):
    return main(["segment", *map(str, words)])


def counts(table="all.csv"):
    return pd.read_csv(table).groupby("file")["label"].count().to_dict()


def write_as_release_0_1(path, labels):
    Path(path).parent.mkdir(exist_ok=True)
    options = {"photometric": "minisblack", "compression": "zlib", "resolutionunit": "none"}
    tifffile.imwrite(path, labels.astype(np.uint32), metadata={"axes": "YX"}, **options)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")


@pytest.fixture
def nuclei(draw_nuclei):
    """Draws ``count`` nuclei, and saves them if it gets a name."""

    def draw(count, name=None):
        image, labels = draw_nuclei((60, 120), [(30, 20 + 35 * n) for n in range(count)], 10)
        image = (image.clip(0) * 2000).astype(np.uint16)
        if name is not None:
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(name)
        return image, labels

    return draw


@pytest.mark.parametrize("out", ["a.tif", "a.h5", "a.zarr", "a.png"])
def test_labels_record_their_input_model_and_options(nuclei, out):
    nuclei(2, "in.tif")
    assert segment("in.tif", "-o", out, "--detail", 0.4) == 0
    record = read_image(Path(out)).provenance
    assert (record["holds"], record["model"]["name"], record["options"]["detail"]) == ("labels", "nuclei", 0.4)
    assert record["inputs"] == {"image": {"name": "in.tif", "digest": digests.digest_of_path(Path("in.tif"))}}


def test_the_api_records_too_and_replaces_no_raw_image(nuclei, moving_disc):
    gs.segment(nuclei(1)[0], out="a.tif")
    gs.segment(nuclei(2)[0], out="b.tif", model=gs.load_model("nuclei"))
    gs.refine(moving_disc().astype(np.uint8), out="c.h5", trust=0.5)
    a, b, c = (read_record(Path(name)) for name in ("a.tif", "b.tif", "c.h5"))
    assert a["inputs"] != b["inputs"]
    assert (a["model"]["name"], b["model"]["name"], c["options"]["trust"]) == ("nuclei", "your model", 0.5)
    image, _ = nuclei(1, "raw.tif")
    with pytest.raises(ValueError, match="does not hold labels"):
        gs.segment(image, out="raw.tif", overwrite=True)
    with pytest.raises(ValueError, match="does not hold labels"):
        gs.refine(moving_disc(), out="raw.tif", overwrite=True)


def test_a_second_day_gets_neither_the_labels_nor_the_rows_of_the_first(nuclei, caplog):
    nuclei(1, "day1/A1.tif")
    nuclei(3, "day2/A1.tif")
    assert segment("day1/*.tif", "-o", "one", "--table", "all.csv", "--overlay", "look") == 0
    assert segment("day2/*.tif", "-o", "one", "--table", "all.csv") == 1
    assert "was made from other image data" in caplog.text
    for _ in range(2):
        assert segment("day2/*.tif", "-o", "two", "--table", "all.csv") == 0
        assert counts() == {"A1.tif": 1, "day2/A1.tif": 3}
    assert segment("day2/*.tif", "-o", "two", "--overlay", "look") == 1
    nuclei(2, "day2/A1.tif")
    assert segment("day2/*.tif", "-o", "two", "--table", "all.csv", "--overwrite") == 0
    assert counts() == {"A1.tif": 1, "day2/A1.tif": 2}


def test_a_table_for_each_input_is_not_taken_for_another_s(nuclei, caplog):
    nuclei(1, "day1/A1.tif")
    nuclei(0, "day1/A2.tif")
    nuclei(3, "day2/A1.tif")
    assert segment("day1/*.tif", "-o", "one", "--table", "tables") == 0
    assert segment("day1/*.tif", "-o", "one", "--table", "tables") == 0
    assert "0 done, 2 skipped" in caplog.text
    assert segment("day2/*.tif", "-o", "two") == 0
    assert segment("day2/*.tif", "-o", "two", "--table", "tables") == 1
    assert len(pd.read_csv("tables/A1.csv")) == 1


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--model", "membranes"], "the model nuclei, not the model membranes"),
        (["--detail", 0.9], "detail 0.5, not 0.9"),
    ],
)
def test_other_settings_are_named_and_not_skipped(nuclei, caplog, options, said):
    nuclei(1, "in/a.tif")
    assert segment("in/*.tif", "-o", "out") == 0
    assert segment("in/*.tif", "-o", "out", *options) == 1
    assert said in caplog.text
    assert segment("in/*.tif", "-o", "out", *options, "--overwrite") == 0
    assert segment("in/*.tif", "-o", "out", *options) == 0
    assert segment("in/*.tif", "-o", "out") == 1


def test_a_model_that_is_trained_anew_in_its_folder_is_another(nuclei, caplog):
    nuclei(1, "in/a.tif")
    (model := gs.load_model("nuclei")).save("mine")
    assert segment("in/*.tif", "-o", "out", "--model", "mine") == 0
    next(model.parameters()).data += 0.01
    model.save("mine")
    assert segment("in/*.tif", "-o", "out", "--model", "mine") == 1
    assert "other weights of the model mine" in caplog.text


def test_a_copied_project_resumes_without_loading_torch(nuclei):
    nuclei(2, "in/a.tif")
    words = ["segment", "in/*.tif", "-o", "out", "--table", "all.csv", "--overlay", "look"]
    assert main(words) == 0
    shutil.copytree(".", "../copy", copy_function=shutil.copyfile)
    code = f"import sys; from napari_gnnseg.cli import main; print(main({words}), 'torch' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], cwd="../copy", capture_output=True, text=True)
    assert done.stdout.split() == ["0", "False"]
    assert "0 done, 1 skipped" in done.stderr


@pytest.mark.parametrize("flags", [[], ["--overwrite"]])
def test_raw_files_are_never_used_or_replaced(nuclei, photo, flags):
    nuclei(1, "m/x.png")
    nuclei(2, "m/x.tif")
    Image.fromarray(photo).save("x.png")
    Path("x.csv").write_text("label,area,treatment\n1,20,drug\n")
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    assert segment("m/*.png", "-o", "m", "--table", "all.csv", *flags) == 1
    assert segment("m/x.tif", "-o", "m/x.png", *flags) == 1
    assert segment("m/*.tif", "-o", "out", "--overlay", ".", *flags) == 1
    assert segment("m/*.tif", "-o", "out", "--table", ".", *flags) == 1
    assert segment("m/*.tif", "-o", "out", "--table", "x.csv", *flags) == 1
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before


def test_results_without_a_record_are_replaced_only_on_request_and_a_copy_is_kept(nuclei, caplog):
    image, labels = nuclei(2, "in/a.tif")
    write_as_release_0_1("out/a.tif", labels)
    Image.fromarray(overlay(np.dstack([image // 16] * 3).astype(np.uint8), labels)).save("out/a.png")
    Path("all.csv").write_text("file,label,area\na.tif,1,5.0\nb.tif,1,007\n")
    old = Path("out/a.tif").read_bytes()
    words = ["in/*.tif", "-o", "out", "--overlay", "out", "--table", "all.csv"]
    assert segment(*words) == 1
    assert "no record of what made it" in caplog.text
    assert segment(*words, "--overwrite") == 0
    assert [path.read_bytes() for path in Path("out/.replaced").glob("*.tif")] == [old]
    assert counts() == {"a.tif": 2, "b.tif": 1}
    assert "b.tif,1,007," in Path("all.csv").read_text("utf-8")


def test_rows_without_an_origin_are_kept(nuclei):
    nuclei(2, "day2/a.tif")
    Path("all.csv").write_text("file,label,area\na.tif,1,5.0\n")
    assert segment("day2/*.tif", "-o", "out", "--table", "all.csv", "--overwrite") == 0
    assert counts() == {"a.tif": 1, "day2/a.tif": 2}


@pytest.mark.parametrize("words", [["plate/*/field1.tif"], ["plate/=A/field1.tif", "plate/B/field1.tif"]])
def test_equal_names_keep_their_paths_and_an_empty_image_counts_zero(nuclei, words):
    nuclei(2, "plate/=A/field1.tif")
    nuclei(0, "plate/B/field1.tif")
    assert segment(*words, "-o", "out", "--table", "all.csv", "--overlay", "look") == 0
    assert [read_image(Path(f"out/{well}/field1.tif")).data.max() for well in ("=A", "B")] == [2, 0]
    assert Path("look/B/field1.png").is_file()
    rows = pd.read_csv("all.csv", dtype=str, keep_default_na=False)[["file", "label", "objects"]]
    assert rows.to_numpy().tolist() == [*(["'=A/field1.tif", n, "2"] for n in "12"), ["B/field1.tif", "", "0"]]


def test_the_wells_of_a_zarr_plate_and_the_datasets_of_a_file(nuclei):
    with h5py.File("a.h5", "w") as file:
        for count in (1, 2):
            zarr.create_array(f"plate.zarr/A/{count}/0", data=nuclei(count)[0])
            file[f"raw{count}"] = nuclei(count)[0]
    assert segment("plate.zarr/*/*/0", "-o", "out", "--table", "all.csv") == 0
    assert segment("a.h5/raw1", "a.h5/raw2", "-o", "out", "--table", "all.csv") == 0
    assert counts() == {"A/1/0/": 1, "A/2/0/": 2, "a.h5/raw1": 1, "a.h5/raw2": 2}
    assert read_image(Path("out/A/2/0.tif")).data.max() == 2


@pytest.mark.parametrize(
    ("pattern", "found"),
    [("exp [2024]/*.tif", ["a[1]", "b1", "b2"]), ("exp [20*/a[1]*", ["a[1]"]), ("exp [2024]/b[23].tif", ["b2"])],
)
def test_brackets_in_names(pattern, found):
    for name in ("exp [2024]/a[1].tif", "exp [2024]/b1.tif", "exp [2024]/b2.tif", "exp 2/c.tif"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    for one in (Path(pattern), Path(pattern).absolute()):
        assert [path.stem for path in batch.expand([one], [])] == found


def test_a_pattern_does_not_take_up_its_own_results(nuclei, caplog):
    nuclei(1, "in/a.png")
    for _ in range(2):
        assert segment("*/*", "-o", "out", "--overlay", "look") == 0
    assert "0 done, 1 skipped" in caplog.text


def test_two_batches_at_once_keep_both_their_rows():
    ledgers = [Ledger(Path("all.csv"), overwrite=False) for _ in range(2)]
    for ledger, name in zip(ledgers, "ab", strict=True):
        entry = Entry(name, Path(name), Path("out", name), f"id-{name}")
        ledger.add(entry, gs.measure([[0, 1, 2]]), replaces_unrecorded=False)
        ledger.save()
    assert counts() == {"a": 2, "b": 2}


@pytest.mark.parametrize("busy", ["a.tif", "a.csv", "a.png"])
def test_an_output_that_another_run_is_writing_is_refused(nuclei, capsys, busy):
    nuclei(1, "in.tif")
    with reserving(Path(busy)):
        assert segment("in.tif", "-o", "a.tif", "--table", "a.csv", "--overlay", "a.png") == 1
    assert f"Another run is writing {busy}" in capsys.readouterr().err
    assert [path.name for path in Path().iterdir()] == ["in.tif"]


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_refined_frames_are_skipped_only_for_the_same_masks_and_options(moving_disc, caplog, suffix):
    for clip in ("in/a/masks", "in/b/masks"):
        Path(clip).mkdir(parents=True)
        for t, frame in enumerate(moving_disc()):
            Image.fromarray(frame * np.uint8(3)).save(f"{clip}/{t}{suffix}")
    words = ["refine", "in/*/masks", "-o", "out", "--overlay", "look"]
    assert main(words) == main(words) == 0
    assert "0 done, 2 skipped" in caplog.text
    assert main([*words, "--trust", "1"]) == 1
    Image.new("L", (96, 64)).save(f"in/a/masks/5{suffix}")
    assert main(words) == 1
    assert f"{Path('out/a/masks')} was made from other masks data" in caplog.text


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_a_stamped_overlay_shows_the_same(photo, name):
    Image.fromarray(photo).save(name)
    before = read_image(Path(name)).data
    stamp_overlay(Path(name), {"command": "é"})
    assert overlay_record(Path(name)) == {"command": "é", "holds": "overlay"}
    assert np.array_equal(read_image(Path(name)).data, before)
    assert read_record(Path(name)) is None


def test_a_digest_follows_content_and_the_time_of_change_of_a_huge_file(monkeypatch):
    path = Path("a.bin")
    path.write_bytes(bytes(1 << 22))
    before, stat = digests.digest_of_path(path), path.stat()
    path.write_bytes(bytes(3_000_000) + b"x" + bytes((1 << 22) - 3_000_001))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert digests.digest_of_path(path) != before
    # With room for four pieces, the changed byte lies between two of them.
    monkeypatch.setattr(digests, "_MOST_PIECES", 4)
    monkeypatch.setattr(digests, "_MOST_WHOLE_BYTES", 1 << 20)
    sampled = digests.digest_of_path(path)
    assert digests.digest_of_path(path) == sampled
    path.write_bytes(bytes(1 << 22))
    os.utime(path, (stat.st_atime, stat.st_mtime + 10))
    assert digests.digest_of_path(path) != sampled


def test_labels_inside_a_zarr_image_do_not_change_its_digest():
    group = zarr.open_group("a.zarr")
    array = group.create_array("0", data=np.ones((4, 4)))
    before = digests.digest_of_path(Path("a.zarr"))
    group.create_array("labels/new/0", data=np.ones((4, 4)))
    assert digests.digest_of_path(Path("a.zarr")) == before
    array[0, 0] = 2
    assert digests.digest_of_path(Path("a.zarr")) != before


def erase_in_napari(path, label):
    """Open labels with our reader, erase one object, and save them in their place with our writer."""
    ((data, attributes, _),) = read_layers(path)
    write_layer(path, np.where(data == label, 0, data), attributes | {"multiscale": False})


@pytest.mark.parametrize(("format", "table"), [("tif", "all.csv"), ("h5", "tables"), ("zarr", "all.csv")])
def test_corrected_labels_are_measured_anew_and_never_lost(nuclei, caplog, format, table):
    nuclei(3, "in/a.tif")
    words = ["in/*.tif", "-o", "out", "--format", format, "--table", table, "--overlay", "look"]
    rows = table if table.endswith(".csv") else "tables/a.csv"
    assert segment(*words) == segment(*words, "--overwrite") == 0
    assert not Path("out/.replaced").exists()
    for erased, left in ((2, [1, 3]), (3, [1])):
        picture = read_image(Path("look/a.png")).data
        erase_in_napari(f"out/a.{format}", erased)
        assert segment(*words) == 0
        assert pd.read_csv(rows)["label"].tolist() == left
        assert not np.array_equal(read_image(Path("look/a.png")).data, picture)
    assert segment(*words) == 0
    assert "0 done, 1 skipped" in caplog.text
    assert segment(*words, "--overwrite") == 0
    assert pd.read_csv(rows)["label"].tolist() == [1, 2, 3]
    (copy,) = Path("out/.replaced").iterdir()
    assert np.unique(read_image(copy).data).tolist() == [0, 1]


@pytest.mark.parametrize("out", ["a.tif", "a.h5", "a.zarr"])
@pytest.mark.parametrize(("axes", "shape"), [("ZTYX", (2, 3, 20, 24)), ("TZYX", (1, 2, 20, 24)), ("YXT", (20, 24, 2))])
def test_untouched_labels_never_count_as_edited(out, axes, shape):
    stripes = np.arange(np.prod(shape)).reshape(shape) // 50 % 7
    labels = gs.segment(stripes, axes=axes, model="membranes", out=out)
    assert np.asarray(labels).any()
    assert edit_id(Path(out)) is None


@pytest.mark.parametrize("suffix", [".png", ".btf"])
def test_of_refined_frames_only_an_edited_one_is_copied(moving_disc, suffix):
    Path("masks").mkdir()
    for t, frame in enumerate(moving_disc()):
        mask = frame * np.uint8(200)
        Image.fromarray(np.dstack([mask, mask // 2, mask]) if suffix == ".png" else mask).save(
            f"masks/{t}{suffix}", "PNG" if suffix == ".png" else "TIFF"
        )
    words = ["refine", "masks", "-o", "out", "--overwrite"]
    assert main(words) == 0
    assert edit_id(Path("out")) is None
    (middle,) = Path("out").glob("3.*")
    write_labels(middle, replace(read_image(middle, ids=True), data=np.ones((64, 96), np.uint8)))
    assert main(words) == 0
    assert [path.name[:2] for path in Path("out/.replaced").iterdir()] == ["3-"]


def test_the_api_records_the_series(nuclei):
    with tifffile.TiffWriter("wells.ome.tif") as writer:
        for count in (1, 2):
            writer.write(nuclei(count)[0])
    assert np.max(gs.segment("wells.ome.tif", series=1, out="a.tif")) == 2
    assert read_record(Path("a.tif"))["options"]["series"] == 1


def test_two_stars_match_folders_to_any_depth():
    names = ["in/a.tif", "in/day1/b.tif", "in/day1/well/c.tif"]
    for name in [*names, "in/.replaced/d.tif"]:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
    assert batch.expand([Path("in/**/*.tif")], []) == [Path(name) for name in names]


def test_notes_in_replaced_rows_are_kept_in_a_copy(nuclei):
    nuclei(2, "in/a.tif")
    words = ["in/*.tif", "-o", "out", "--table", "all.csv", "--overwrite"]
    assert segment(*words) == segment(*words) == 0
    assert not Path(".replaced").exists()
    pd.read_csv("all.csv").assign(verdict=["mitotic", "dead"]).to_csv("all.csv", index=False)
    assert segment(*words) == 0
    (copy,) = Path(".replaced").iterdir()
    assert pd.read_csv(copy)["verdict"].tolist() == ["mitotic", "dead"]
