import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

import napari_gnnseg as gs
from napari_gnnseg.options import WEIGHTS, shipped_models


@pytest.fixture
def folder(tmp_path):
    gs.load_model("photo").save(tmp_path)
    return tmp_path


def test_a_name_a_folder_and_an_object_are_the_same_model(photo, folder):
    for model in (folder, str(folder), gs.load_model(folder), gs.load_model(folder).train()):
        np.testing.assert_array_equal(gs.segment(photo, model=model), gs.segment(photo))


@pytest.mark.parametrize("name", shipped_models())
def test_shipped_folders_hold_weights_a_config_and_a_card(name):
    assert {path.name for path in (WEIGHTS / name).iterdir()} == {
        "README.md",
        "config.json",
        "weights.safetensors",
    }
    assert all(tensor.isfinite().all() for tensor in gs.load_model(name).state_dict().values())


def test_a_pickle_is_never_loaded(folder):
    torch.save(gs.load_model(folder).state_dict(), folder / "weights.safetensors")
    with pytest.raises(ValueError, match=r"cannot read .*weights\.safetensors"):
        gs.load_model(folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 99}, "upgrade"),
        ({"encoder": "os.system"}, "encoder"),
        ({"region_rounds": 1}, "do not fit"),
        ({"region_rounds": 10**9}, "region_rounds"),
        ({"area": "large"}, "area"),
        ({"priors": {}}, "priors"),
        ({"colour": "red"}, "colour"),
    ],
)
def test_a_wrong_config_is_named(folder, change, message):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(ValueError, match=message):
        gs.load_model(folder)


def test_offline_the_bundled_model_works_and_the_large_one_says_what_it_needs(tmp_path):
    code = "import napari_gnnseg as gs; print(gs.segment([[0, 1]]).shape); gs.segment([[0, 1]], model='photo-large')"
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", code], env=offline, capture_output=True, text=True)
    assert done.stdout == "(1, 2)\n"
    assert "huggingface.co (156 MB" in done.stderr.splitlines()[-1]


def test_photo_large_finds_a_disc(draw_disc):
    picture, inside = draw_disc((150, 200), (70, 90), 45)
    try:
        labels = gs.segment(picture, model="photo-large")
    except OSError:
        pytest.skip("the encoders cannot be downloaded")
    assert ((labels == labels[70, 90]) == inside).mean() > 0.99
    assert gs.segment(np.eye(3, 40), model="photo-large").shape == (3, 40)


def test_a_folder_of_format_1_opens_whole(folder):
    path = folder / "config.json"
    fields = json.loads(path.read_text())
    path.write_text(
        json.dumps(
            {
                k: v
                for k, v in fields.items()
                if k not in ("volume_prior", "head", "background", "scale", "validation", "betas")
            }
            | {"format": 1}
        )
    )
    assert gs.load_model(folder).config == gs.load_model("photo").config
    assert json.loads((WEIGHTS / "photo" / "config.json").read_text())["format"] == 1
