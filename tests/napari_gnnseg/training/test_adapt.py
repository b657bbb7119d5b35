from dataclasses import replace

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

import napari_gnnseg as gs
from napari_gnnseg.cli import main
from napari_gnnseg.metrics.instances import ap50
from napari_gnnseg.models.encoders.resnet import ResNet18
from napari_gnnseg.training import adapt, api, loop, validation
from napari_gnnseg.training.labelled import Labelled
from napari_gnnseg.training.object_crops import ObjectCrops
from napari_gnnseg.training.recipes import microscopy_sets, synthetic
from napari_gnnseg.training.recipes.settings import RECIPES


@pytest.fixture(autouse=True)
def small_crops(monkeypatch):
    """A step's time grows with the area of its crops, and these still hold several objects."""
    monkeypatch.setattr(adapt, "_CROP_SIDE", 48)


@pytest.fixture(scope="module")
def rings(draw_nuclei):
    """Makes rings, which are wanted, among bright discs, which are not: a task that no shipped model knows."""

    def make(seed):
        rng = np.random.default_rng(seed)
        centres = rng.permutation(np.mgrid[12:96:24, 12:96:24].reshape(2, -1).T) + rng.uniform(-2, 2, (16, 2))
        (_, truth), (_, holes) = (draw_nuclei((96, 96), centres[:10], radius) for radius in (9, 7))
        return draw_nuclei((96, 96), centres[10:], 7, seed=seed)[0] + 0.5 * ((truth > 0) & (holes == 0)), truth

    return make


def test_a_few_images_teach_a_new_task_and_the_model_is_saved(rings, tmp_path):
    images, labels = map(list, zip(rings(0), rings(1), strict=True))
    base = gs.load_model("nuclei")
    model = gs.train(images, [truth > 0 for truth in labels], base=base, steps=70)
    image, truth = rings(9)
    assert ap50(gs.segment(image, model=base), truth) < 0.7 < 0.9 < ap50(gs.segment(image, model=model), truth)
    assert model.config.validation["AP50 on held-out objects, after"] > 0.6
    model.save(tmp_path)
    assert gs.load_model(tmp_path).config.validation == model.config.validation
    assert ap50(gs.segment(image, model=tmp_path), truth) > 0.9
    torch.testing.assert_close(base.state_dict(), gs.load_model("nuclei").state_dict())


def test_unpainted_means_unknown_when_the_user_says_so(draw_nuclei, monkeypatch):
    # With equal scores, the trained weights are kept even if they are worse.
    monkeypatch.setattr(adapt, "_mean_scores", lambda *_: validation.Scores(0, 0))
    monkeypatch.setattr(adapt, "_GENTLE_SHARE", 1)
    image, truth = draw_nuclei((110, 130), np.mgrid[12:110:21, 12:130:21].reshape(2, -1).T, 7)
    painted = truth * (truth % 7 == 1)
    sparse, dense = (gs.train(image, painted, sparse=flag, steps=40) for flag in (True, False))
    assert ap50(gs.segment(image, model=sparse), truth) > 0.95
    assert ap50(gs.segment(image, model=dense), truth) < 0.6


def test_a_volume_with_thin_walls_of_label_0_teaches_a_partition(draw_cells):
    image, truth, walls = draw_cells((24, 48, 72), 24)
    model = gs.train(image, truth * ~walls, axes="ZYX", steps=10)
    labels = gs.segment(image, axes="ZYX", model=model)
    assert labels.min() == 1
    assert ap50(labels, truth) > 0.8


def test_a_photo_model_can_be_adapted(draw_disc):
    picture, inside = draw_disc((80, 100), (40, 50), 25)
    model = gs.train(picture, inside + 1, base="photo", steps=3)
    assert model.config.encoder == "efficientnet-b0"
    assert not torch.equal(model.pixels.colours.weight, gs.load_model("photo").pixels.colours.weight)
    assert ap50(gs.segment(picture, model=model), inside + 1) == 1


def test_a_cancelled_run_resumes_to_the_same_weights(rings, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_SECONDS_BETWEEN_CHECKPOINTS", 0)
    whole, calls = gs.train(*rings(0), steps=4), []
    with pytest.raises(ZeroDivisionError):
        gs.train(*rings(0), steps=4, checkpoint=tmp_path, progress=lambda _, done, total: 1 / (done - 2))
    with pytest.raises(ValueError, match="other settings or images"):
        gs.train(*rings(1), steps=4, checkpoint=tmp_path)
    resumed = gs.train(*rings(0), steps=4, checkpoint=tmp_path, progress=lambda *call: calls.append(call))
    assert calls[0] == ("pixels", 2, 4)
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)


def test_the_command_trains_on_folders_and_a_failed_run_keeps_the_model(rings, tmp_path, monkeypatch, capsys):
    for kind, name in enumerate(("images", "labels")):
        (tmp_path / name).mkdir()
        for seed in range(2):
            tifffile.imwrite(tmp_path / name / f"{seed}.tif", rings(seed)[kind])
    command = ["train", str(tmp_path / "images"), "--labels", str(tmp_path / "labels"), "-o", str(tmp_path / "model")]
    assert main([*command, "--budget", "0.003"]) == 0
    saved = {path.name: path.read_bytes() for path in (tmp_path / "model").iterdir()}
    assert set(saved) == {"config.json", "weights.safetensors"}
    assert main(command) == 1
    assert "--overwrite" in capsys.readouterr().err

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(torch.optim.AdamW, "step", interrupt)
    assert main([*command, "--overwrite"]) == 130
    assert all((tmp_path / "model" / name).read_bytes() == content for name, content in saved.items())


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (np.zeros((8, 8), int), {}, "no object"),
        (np.ones((8, 9), int), {}, r"labels has shape \(8, 9\)"),
        (np.full((8, 8), 0.5), {}, "whole numbers"),
        ([np.ones((8, 8))] * 2, {}, "one array of labels per image"),
        (np.ones((8, 8)), {"steps": 0}, "steps"),
    ],
)
def test_bad_input_is_named(labels, options, message):
    with pytest.raises(ValueError, match=message):
        gs.train(np.zeros((8, 8)), labels, **options)


def test_made_up_nuclei_are_brighter_than_their_ground():
    example = synthetic.nuclei(np.random.default_rng(0))
    assert example.picture[example.labels > 0].mean() > 1.5 * example.picture[example.labels == 0].mean()


def test_a_shipped_recipe_runs_from_start_to_end(draw_nuclei, tmp_path, monkeypatch):
    monkeypatch.setattr(microscopy_sets, "_VOLUMES", 1)
    monkeypatch.setattr(microscopy_sets, "NUCLEI_SETS", [microscopy_sets.DataSet(x, 1) for x in ("DSB2018", "other")])
    monkeypatch.setattr(ResNet18, "load_pretrained", lambda _: None)
    monkeypatch.setitem(RECIPES, "nuclei", replace(RECIPES["nuclei"], batch=2, region_passes=4000))
    image, truth = draw_nuclei((48, 48), [(20, 14), (20, 29)], 8)
    for kind, array in (("images", image.clip(0, 1) * 255), ("labels", truth)):
        for data_set in ("DSB2018", "other"):
            (folder := tmp_path / data_set / "train" / kind).mkdir(parents=True)
            for name in "ab":
                Image.fromarray(array.astype(np.uint8)).save(folder / f"{name}.png")
    drawn, pick = set(), ObjectCrops.pick
    monkeypatch.setattr(
        ObjectCrops, "pick", lambda *call: drawn.update(x.source for x in call[0].examples) or pick(*call)
    )
    command = ["train", str(tmp_path), "--recipe", "nuclei", "--budget", "0.0005", "-o", str(tmp_path / "out")]
    assert main([*command, "--leave-out", "misspelt"]) == 1
    assert main([*command, "--leave-out", "other"]) == 0
    assert drawn == {"DSB2018", "made up"}
    config = gs.load_model(tmp_path / "out").config
    assert (config.head, config.scale) == ("objects", "objects")
    assert list(config.validation) == ["AP50 on other, left out"]


def test_only_the_chosen_channels_are_learned_from(draw_nuclei, monkeypatch):
    monkeypatch.setattr(api, "adapt", lambda base, examples, *_, **__: pictures.append(examples[0].picture) or base)
    (image, truth), other, pictures = draw_nuclei((48, 48), [(20, 14)], 8), draw_nuclei((48, 48), [(30, 34)], 8)[0], []
    gs.train(image, truth, base="nuclei")
    gs.train(np.stack([other, image]), truth, axes="CYX", channels=[1], base="nuclei")
    np.testing.assert_array_equal(*pictures)


def test_packed_nuclei_keep_their_background_and_single_planes_leave_the_rest_unknown(draw_nuclei):
    assert gs.train(
        *draw_nuclei((80, 80), np.mgrid[10:80:20, 10:80:20].reshape(2, -1).T, 9.7), steps=1
    ).config.background
    image, truth = draw_nuclei((20, 48, 48), [(10, 12, 12), (10, 34, 30)], 8)
    model = gs.train(image, truth * (np.arange(20) == 10)[:, None, None], axes="ZYX", steps=25)
    assert ap50(gs.segment(image, axes="ZYX", model=model), truth) == 1


def test_the_labels_decide_which_model_is_nearest(draw_nuclei, monkeypatch):
    monkeypatch.setattr(api, "adapt", lambda base, *_, **__: base)
    centres = np.mgrid[22:132:44, 22:132:44].reshape(2, -1).T
    (nuclear, nuclei), (cytoplasm, cells) = (draw_nuclei((132, 132), centres, radius) for radius in (8, 19))
    image = np.dstack([0 * nuclear, cytoplasm, nuclear])
    for name, labels, sparse in (("nuclei", nuclei, False), ("cells", cells, False), ("nuclei", nuclei == 5, True)):
        chosen = gs.train(image, labels, sparse=sparse)
        torch.testing.assert_close(chosen.pixels.state_dict(), gs.load_model(name).pixels.state_dict())


def test_a_photograph_starts_from_photo_even_in_grey(photo, monkeypatch):
    monkeypatch.setattr(api, "adapt", lambda base, *_, **__: base)
    halves = 1 + (np.indices(photo.shape[:2])[0] > len(photo) // 2)
    assert gs.train(photo.mean(2), halves).config.head == "gnn"


def test_cells_learns_from_labels_with_no_background(draw_cells):
    image, truth, _ = draw_cells((120, 120), 24)
    model = gs.train(image, truth, base="cells", steps=10)
    labels = gs.segment(image, model=model)
    assert labels.min() == 1
    assert ap50(labels, truth) > 0.8


def test_a_model_that_training_spoils_keeps_its_weights(draw_nuclei, monkeypatch, caplog):
    monkeypatch.setattr(adapt, "_DECODER_RATE", 0.1)
    image, truth = draw_nuclei((80, 80), np.mgrid[14:80:26, 14:80:26].reshape(2, -1).T, 8)
    model = gs.train(image, truth, base="nuclei", steps=3)
    torch.testing.assert_close(model.state_dict(), gs.load_model("nuclei").state_dict())
    assert list(model.config.validation.values()) == [1, 1]
    assert "keeps the weights" in caplog.text


def test_only_the_painted_corner_of_a_large_image_is_cropped_and_scored():
    labels = np.full((1, 2000, 3000), -1, np.int32)
    labels[0, 1950:1970, 30:50] = 1
    (tile,) = adapt._tiles(Labelled(np.zeros((*labels.shape, 3), np.uint8), labels), 400)
    for part in (tile.labels, labels[validation._window(labels, 1.0)]):
        assert part.size < 500**2
        assert (part == 1).sum() == 400
