import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from skimage.morphology import disk

from napari_gnnseg.cli import main
from napari_gnnseg.metrics.boundaries import boundary_map
from napari_gnnseg.metrics.masks import contour_f, decay, jaccard


def test_contour_f_matches_dilation_by_a_disc():
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(2, 200, 300)), 8, axes=(1, 2))
    mask, truth = noise[0] > 0, noise[0] + 0.5 * noise[1] > 0
    found, true = boundary_map(mask), boundary_map(truth)
    precision, recall = ndimage.binary_dilation(true, disk(3))[found], ndimage.binary_dilation(found, disk(3))[true]
    assert contour_f(mask, truth) == pytest.approx(2 / (1 / precision.mean() + 1 / recall.mean()))


@pytest.mark.parametrize("score", [jaccard, contour_f])
def test_empty_masks(score):
    empty, some = np.zeros((9, 9), bool), np.eye(9, dtype=bool)
    assert [score(empty, empty), score(empty, some), score(some, empty), score(some, some)] == [1, 0, 0, 1]


def test_decay_compares_the_first_and_last_quarters():
    assert decay([9, 8, 7, 6, 5, 4, 3, 2, 1]) == 8 - 2
    assert decay([0.5]) == 0


def save(folder, frames):
    folder.mkdir(parents=True)
    for index, frame in frames.items():
        Image.fromarray(frame).save(folder / f"{index:05}.png")


def test_the_command_averages_over_objects_without_the_end_frames(tmp_path, capsys):
    two = np.zeros((40, 60), np.uint8)
    two[5:15, 10:30], two[25:35, 10:30], two[0, 0] = 1, 2, 255
    halved = np.where(np.arange(60) < 20, two, 0).astype(np.uint8)
    annotations, results = tmp_path / "Annotations" / "480p", tmp_path / "results"
    save(annotations / "one", dict.fromkeys(range(4), np.uint8(255) * (two == 1)))
    save(annotations / "two", dict.fromkeys(range(4), two))
    save(results / "one", {1: two == 1, 2: halved == 1})
    save(results / "two", dict.fromkeys((1, 2), np.where(two == 2, 0, two)))
    command = ["evaluate", str(tmp_path), "--results", str(results)]
    assert main(command) == 0
    table = np.loadtxt(capsys.readouterr().out.splitlines()[2:], usecols=(1, 3))
    np.testing.assert_allclose(table, [[0.75, 0.5], [0.5, 0], [1.75 / 3, 0.5 / 3]], atol=1e-4)

    (results / "two" / "00002.png").unlink()
    assert main(command) == 1
    assert "00002.png" in capsys.readouterr().err


@pytest.mark.parametrize(("protocol", "expected"), [("unsupervised", 0.9), ("ids", 1), ("foreground", 1)])
def test_only_the_unsupervised_protocol_counts_the_first_and_last_frames(tmp_path, capsys, protocol, expected):
    truth = np.zeros((40, 60), np.uint8)
    truth[5:15, 10:30], truth[25:35, 10:30] = 1, 2
    save(tmp_path / "Annotations" / "480p" / "clip", dict.fromkeys(range(20), truth))
    save(tmp_path / "results" / "clip", dict.fromkeys(range(1, 19), truth) | dict.fromkeys((0, 19), 0 * truth))
    assert main(["evaluate", str(tmp_path), "--results", str(tmp_path / "results"), "--protocol", protocol]) == 0
    j_and_f = np.loadtxt(capsys.readouterr().out.splitlines()[2:3], usecols=(1, 2))
    np.testing.assert_allclose(j_and_f, expected)
