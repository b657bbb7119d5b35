from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import napari_gnnseg as gs
from napari_gnnseg.benchmarking.bsds import examples
from napari_gnnseg.cli import main
from napari_gnnseg.core.progress import silent
from napari_gnnseg.metrics.regions import region_scores
from napari_gnnseg.models import model as model_module
from napari_gnnseg.models.config import Config
from napari_gnnseg.models.encoders.efficientnet import EfficientNetB0
from napari_gnnseg.training import loop
from napari_gnnseg.training.recipes.region_stage import same_object
from napari_gnnseg.training.recipes.run import Recipe, train_on_photos, train_recipe
from napari_gnnseg.training.recipes.settings import RECIPES
from napari_gnnseg.training.recipes.views import Views

CPU = torch.device("cpu")
SMALL = {"area": 64 * 96, "decoder_channels": (8, 8, 16, 16)}
FROZEN = Recipe(
    train_on_photos, Config("colours", **SMALL), pixel_steps=150, region_steps=60, region_passes=8, cached_passes=8
)
TAUGHT = replace(FROZEN, config=Config("efficientnet-b0", **SMALL), pixel_steps=4, region_steps=4)
TAUGHT = replace(TAUGHT, frozen_stages=5, teacher="colours")


class Colours(nn.Module):
    """A frozen encoder that needs no download."""

    channels, strides = (48, 768), (4, 16)

    def forward(self, x):
        return [F.pixel_unshuffle(x, stride) for stride in self.strides]


@pytest.fixture(autouse=True)
def no_downloads(monkeypatch):
    bundled = gs.load_model("photo").encoder.state_dict()
    monkeypatch.setitem(model_module.ENCODERS, "colours", Colours)
    monkeypatch.setattr(EfficientNetB0, "load_pretrained", lambda self: self.load_state_dict(bundled))


def test_the_command_learns_discs_and_keeps_its_model(tiny_bsds, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(RECIPES, "photo", FROZEN)
    command = ["train", str(tiny_bsds), "-o", str(out := tmp_path / "model")]
    assert main(command) == 0
    assert {path.name for path in out.iterdir()} == {"config.json", "weights.safetensors"}
    example = examples(tiny_bsds, "test")[0]
    assert region_scores(gs.segment(example.image(), model=out), example.truths()).covering > 0.9
    assert main(command) == 1
    assert "--overwrite" in capsys.readouterr().err


@pytest.mark.parametrize("stage", ["pixels", "regions"])
def test_a_resumed_run_equals_an_undisturbed_one(tiny_bsds, tmp_path, monkeypatch, stage):
    monkeypatch.setattr(loop, "_SECONDS_BETWEEN_CHECKPOINTS", 0)
    whole = train_recipe(TAUGHT, tiny_bsds, tmp_path / "whole", CPU, silent)

    def kill(name, done, total):
        if (name, done) == (stage, 2):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_recipe(TAUGHT, tiny_bsds, tmp_path / "killed", CPU, kill)
    with pytest.raises(ValueError, match="other settings"):
        train_recipe(replace(TAUGHT, seed=1), tiny_bsds, tmp_path / "killed", CPU, silent)
    reports = []
    resumed = train_recipe(TAUGHT, tiny_bsds, tmp_path / "killed", CPU, lambda *call: reports.append(call))
    assert reports[0] == (stage, 2, 4)
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)
    assert resumed.config == whole.config

    start = gs.load_model("photo").encoder.stages
    assert torch.equal(whole.encoder.stages[4][0].project.weight, start[4][0].project.weight)
    assert not torch.allclose(whole.encoder.stages[5][0].project.weight, start[5][0].project.weight)


def test_labels_stay_on_their_objects_in_every_view(tiny_bsds):
    views = Views(examples(tiny_bsds, "train"), Config("colours", area=192 * 256), seed=0)
    for index in range(20):
        picture, truths = views[index]
        colours, inside = picture[::2, ::2].astype(float), truths[0] == 2
        distances = [np.abs(colours - np.median(colours[part], 0)).sum(2) for part in (inside, ~inside)]
        assert ((distances[0] < distances[1]) == inside).mean() > 0.95


def test_region_targets_are_the_chance_of_one_object():
    truths = np.array([[1, 1, 1, 2], [1, 1, 1, 1]])
    assert same_object(np.array([0, 0, 1, 1]), truths, torch.tensor([[0], [1]])).tolist() == [0.75]
