import numpy as np
import pytest
import tifffile
from elf.evaluation import rand_index, variation_of_information
from PIL import Image

from napari_gnnseg.benchmarking.bsds import examples
from napari_gnnseg.cli import main
from napari_gnnseg.metrics.boundaries import boundary_counts, boundary_map
from napari_gnnseg.metrics.regions import region_scores


def evaluate(capsys, *arguments):
    """Rows of setting, covering, Rand index, VI, recall, precision and F."""
    assert main(["evaluate", *map(str, arguments)]) == 0
    return np.loadtxt(capsys.readouterr().out.splitlines()[2:], ndmin=2)


def test_the_official_output_is_reproduced(bsds, capsys):
    table = evaluate(capsys, bsds / "bench", "--results", bsds / "bench" / "segs")
    cover, rand_and_vi, boundary = (
        np.loadtxt(bsds / "bench" / "test_4" / f"eval_{name}.txt")[:, 1:]
        for name in ("cover_th", "RI_VOI_thr", "bdry_thr")
    )
    np.testing.assert_allclose(table[:, 1:4], np.hstack([cover, rand_and_vi]), atol=6e-5)
    # The official matcher is randomised, and drops a few pairs.
    np.testing.assert_allclose(table[:, 4:], boundary, atol=6e-4)


def test_rand_index_and_vi_match_those_of_elf():
    labels, truth = np.random.default_rng(0).integers(1, 5, (2, 200, 200))
    truth[:100] = labels[:100]
    scores = region_scores(labels, truth[None])
    assert scores.rand_index == pytest.approx(rand_index(labels, truth)[1], abs=1e-4)
    assert scores.variation_of_information == pytest.approx(sum(variation_of_information(labels, truth)))


def test_covering_weighs_each_true_region_by_its_size():
    assert region_scores(np.array([1, 1, 1, 1]), np.array([[1, 1, 1, 2]])).covering == (3 * 3 / 4 + 1 / 4) / 4


@pytest.mark.parametrize(("columns", "f"), [([200], 1), ([204], 1), ([205], 0), ([198, 202], 2 / 3), ([], 0)])
def test_boundaries_match_one_to_one_within_the_tolerance(columns, f):
    def stripes(at):
        return np.tile(np.digitize(np.arange(400), at), (400, 1))

    assert boundary_counts(stripes(columns), boundary_map(stripes([200]))[None]).f == pytest.approx(f, abs=0.01)


def test_a_model_and_saved_results_are_scored(tiny_bsds, tmp_path, capsys):
    table = evaluate(capsys, tiny_bsds, "--detail", 0.5, 0.4)
    assert table[:, 0].tolist() == [0.5, 0.4]
    assert table[0, 1] > 0.9
    for example in examples(tiny_bsds, "test"):
        assert main(["evaluate", str(tiny_bsds), "--results", str(tmp_path)]) == 1
        truth, stem = example.truths()[0], example.image_path.stem
        if stem == "0":
            tifffile.imwrite(tmp_path / f"{stem}.tif", -truth.astype(np.int32))
        else:
            Image.fromarray(truth.astype(np.uint8)).convert("P").save(tmp_path / f"{stem}.png")
    assert evaluate(capsys, tiny_bsds, "--results", tmp_path)[0, 1:4].tolist() == [1, 1, 0]
