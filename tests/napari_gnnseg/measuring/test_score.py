import numpy as np
import pandas as pd
import pytest
import tifffile
from numpy.testing import assert_array_equal
from skimage.metrics import variation_of_information

import napari_gnnseg as gs
from napari_gnnseg.cli import main
from napari_gnnseg.metrics.scores import NAMES

#        right    missed   false    merged            split
TRUTH = [1, 1, 0, 2, 2, 0, 0, 0, 0, 3, 3, 4, 4, 4, 0, 5, 5, 5, 5, 5]
FOUND = [9, 9, 0, 0, 0, 0, 8, 8, 0, 7, 7, 7, 7, 7, 0, 1, 1, 2, 2, 3]
WRONG = [0, 0, 0, 1, 1, 0, 2, 2, 0, 3, 3, 3, 3, 3, 0, 4, 4, 4, 4, 4]


def test_scores_agree_with_elf_and_scikit_image(draw_cells, small_parts):
    from elf.evaluation import matching

    truth, labels = (draw_cells((40, 48), side, seed)[1] for side, seed in ((8, 0), (8, 1)))
    labels[labels % 7 == 0], labels[labels == 2], truth[truth % 9 == 0] = 0, 1, 0
    scores = gs.score(labels.astype(np.uint64) * 2**50, truth)
    by_threshold = [matching(labels, truth, percent / 100) for percent in range(50, 100, 5)]
    assert list(scores) == list(NAMES) and 0.2 < scores["ap50"] < 0.9
    assert scores["ap50"] == pytest.approx(by_threshold[0]["segmentation_accuracy"])
    assert scores["ap"] == pytest.approx(np.mean([one["segmentation_accuracy"] for one in by_threshold]))
    assert scores["f1"] == pytest.approx(by_threshold[0]["f1"])
    assert [scores["vi_split"], scores["vi_merge"]] == pytest.approx(variation_of_information(truth, labels))
    assert scores["vi_objects"] == pytest.approx(variation_of_information(truth[truth > 0], labels[truth > 0]).sum())


def test_each_kind_of_error_is_counted_and_shown():
    scores = gs.score([FOUND], [TRUTH], errors=True)
    assert [scores[kind] for kind in ("matched", "missed", "false", "merged", "split")] == [2, 1, 1, 1, 1]
    assert scores["pq"] == pytest.approx((1 + 3 / 5) / (2 + 4 / 2 + 3 / 2))
    assert_array_equal(scores["errors"], [WRONG])


def test_frames_are_scored_one_by_one_and_empty_ones_earn_nothing():
    blank = [0] * len(TRUTH)
    scores = gs.score([[TRUTH], [blank], [blank]], [[TRUTH], [TRUTH], [blank]], axes="TYX", errors=True)
    assert (scores["ap50"], scores["missed"], scores["errors"].max(axis=(1, 2)).tolist()) == (0.5, 5, [0, 1, 0])
    assert gs.score([blank], [blank])["ap50"] == 1
    with pytest.raises(ValueError, match="truth has shape"):
        gs.score([FOUND], [TRUTH[1:]])


def test_the_command_scores_two_folders(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    files = {"found/=a": FOUND, "found/b": TRUTH, "found/unlabelled": FOUND, "true/=a": TRUTH, "true/b": TRUTH}
    for name, row in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        tifffile.imwrite(f"{name}.tif", np.uint16([row, row]))
    words = ["evaluate", "found", "true", "--table", "scores.csv", "--errors", "errors"]
    assert main(words) == 0
    assert capsys.readouterr().out.splitlines()[-1].split()[:2] == ["all", f"{(2 / 9 + 1) / 2:.4f}"]
    assert pd.read_csv("scores.csv")[["file", "split"]].to_numpy().tolist() == [["'=a.tif", 1], ["b.tif", 0]]
    assert_array_equal(tifffile.imread("errors/=a.tif"), [WRONG, WRONG])
    assert (main(words), main([*words, "--overwrite"])) == (1, 0)
    assert main(["evaluate", "found", "true", "--errors", "true", "--overwrite"]) == 1
    assert main(["evaluate", "true", "found"]) == 1 and "named unlabelled" in capsys.readouterr().err
