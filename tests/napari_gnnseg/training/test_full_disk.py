"""A limit on the size of files stands in for a full disk: writes fail in the same calls, in any library."""

from contextlib import contextmanager

import numpy as np
import pytest
import tifffile
import torch

import napari_gnnseg as gs
from napari_gnnseg.cli import main
from napari_gnnseg.models.store import write_tensors
from napari_gnnseg.training.loop import Run, fit, rate_groups

resource = pytest.importorskip("resource")


@contextmanager
def full_disk():
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_the_command_says_one_line_and_leaves_nothing(tmp_path, capsys, draw_nuclei):
    for name, array in zip(("image", "labels"), draw_nuclei((64, 64), [(20, 20), (44, 44)], 9), strict=True):
        tifffile.imwrite(tmp_path / f"{name}.tif", array)
    command = ["train", str(tmp_path / "image.tif"), "--labels", str(tmp_path / "labels.tif"), "--budget", "0.002"]
    with full_disk():
        assert main([*command, "-o", str(tmp_path / "runs" / "model")]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f"gnnseg train: cannot write {tmp_path / 'runs' / 'model'}")
    assert line.endswith("File too large")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["image.tif", "labels.tif"]


def test_saving_leaves_no_new_folder_and_keeps_an_old_model(tmp_path):
    gs.load_model("membranes").save(tmp_path / "old")
    before = {path: path.read_bytes() for path in (tmp_path / "old").iterdir()}
    for name in ("old", "new"):
        with full_disk(), pytest.raises(OSError, match=r"cannot write .*weights\.safetensors: File too large"):
            gs.load_model("nuclei").save(tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == ["old"]
    assert {path: path.read_bytes() for path in (tmp_path / "old").iterdir()} == before


def test_cached_features_are_written_whole_or_not_at_all(tmp_path):
    with full_disk(), pytest.raises(OSError, match=r"cannot write .*0\.safetensors: File too large"):
        write_tensors(tmp_path / "0.safetensors", {"level": torch.zeros(1 << 20)})
    assert not any(tmp_path.iterdir())


def test_a_run_that_diverges_says_so_and_writes_no_checkpoint(tmp_path):
    layer = torch.nn.Linear(8, 8)
    groups = rate_groups(layer, rate=0.1, decay=0)
    with pytest.raises(ValueError, match="diverged at step 1"):
        fit(
            layer, groups, lambda *_: layer(torch.full((8,), np.nan)).sum(), Run(1, checkpoint=tmp_path), stage="pixels"
        )
    assert not any(tmp_path.iterdir())
