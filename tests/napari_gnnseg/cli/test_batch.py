import csv
import logging
import subprocess
import sys

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

import napari_gnnseg as gs
from napari_gnnseg.cli import main
from napari_gnnseg.io.registry import read_image
from napari_gnnseg.models import model as models


def run(*words):
    return main(list(map(str, words)))


@pytest.fixture
def images(draw_nuclei, tmp_path):
    (tmp_path / "in").mkdir()
    for count, name in enumerate(["=1+1", "bé", "c"], 1):
        image = draw_nuclei((60, 120), [(30, 20 + 35 * n) for n in range(count)], 10)[0]
        tifffile.imwrite(tmp_path / "in" / f"{name}.tif", image)
    return tmp_path / "in"


def test_a_batch_goes_on_after_a_bad_file_and_skips_what_is_done(images, tmp_path, capsys, caplog):
    caplog.set_level(logging.INFO)
    good, out, table = (images / "bé.tif").read_bytes(), tmp_path / "out", tmp_path / "all.csv"
    (images / "bé.tif").write_bytes(good[:500])
    assert run("segment", images / "*.tif", "-o", out, "--table", table) == 1
    assert f"2 done, 0 skipped as finished before, 1 failed: {images / 'bé.tif'}" in capsys.readouterr().err
    (images / "bé.tif").write_bytes(good)
    before = (out / "c.tif").stat().st_mtime_ns
    assert run("segment", images / "*.tif", "-o", out, "--table", table) == 0
    assert "1 done, 2 skipped" in caplog.text
    assert run("segment", images / "*.tif", "-o", out, "--overlay", out) == 0
    assert (out / "c.tif").stat().st_mtime_ns == before
    assert len(list(out.glob("*.png"))) == 3
    rows = list(csv.DictReader(table.read_text("utf-8-sig").splitlines()))
    assert [row["file"] for row in rows] == ["'=1+1.tif", *["c.tif"] * 3, *["bé.tif"] * 2]
    assert_array_equal(tifffile.imread(out / "c.tif"), gs.segment(images / "c.tif"))


def test_a_model_s_folder_is_read_once(images, tmp_path, monkeypatch):
    gs.load_model("nuclei").save(tmp_path / "model")
    reads, read = [], models.read_folder
    monkeypatch.setattr(models, "read_folder", lambda folder: reads.append(folder) or read(folder))
    assert (
        run("segment", *images.iterdir(), "-o", tmp_path / "out", "--model", tmp_path / "model", "--format", "zarr")
        == 0
    )
    assert len(reads) == 1
    assert read_image(tmp_path / "out/c.zarr").data.max() == 3


def test_a_batch_replaces_no_input_and_no_other_table(images, tmp_path):
    (table := tmp_path / "mine.csv").write_text("a,b\n1,2\n")
    assert run("segment", images / "*.tif", "-o", images, "--overwrite") == 1
    assert run("segment", images / "*.tif", "-o", tmp_path / "out", "--table", table) == 1
    assert table.read_text() == "a,b\n1,2\n"


def test_refining_many_stacks_with_their_movies(moving_disc, tmp_path):
    truth = moving_disc()
    masks = truth.astype(np.uint8) * 7
    masks[5] = 0
    for folder, data in (("masks", masks), ("movies", truth * np.uint16(900))):
        (tmp_path / folder).mkdir()
        for name in "ab":
            tifffile.imwrite(tmp_path / folder / f"{name}.tif", data)
    (tmp_path / "masks/c.tif").write_text("damaged")
    out = tmp_path / "out"
    assert (
        run(
            "refine",
            tmp_path / "masks/*",
            "--image",
            tmp_path / "movies",
            "-o",
            out,
            "--overlay",
            out,
            "--format",
            "zarr",
        )
        == 1
    )
    assert sorted(path.name for path in out.iterdir()) == ["a.mp4", "a.zarr", "b.mp4", "b.zarr"]
    refined = read_image(out / "b.zarr").data
    assert refined.dtype == np.uint8
    assert ((refined == 7) == truth).mean() > 0.995


def test_too_much_is_refused_before_torch_loads():
    code = """
import sys, numpy as np, napari_gnnseg as gs
try:
    gs.segment(np.broadcast_to(0, (1400, 2200, 2500)), axes="ZYX")
except ValueError as error:
    print("torch" in sys.modules, error)
"""
    said = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert said.startswith("False image has 7,700,000,000 pixels, which would need about 155 GB")
