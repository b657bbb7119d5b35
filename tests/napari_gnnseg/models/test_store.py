import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

import napari_gnnseg as gs
from napari_gnnseg.core.options import WEIGHTS, shipped_models
from napari_gnnseg.metrics.regions import region_scores
from napari_gnnseg.models.catalog import DINO, SAM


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


def test_photo_large_finds_a_disc(draw_disc, need_encoders):
    need_encoders(SAM, DINO)
    picture, inside = draw_disc((150, 200), (70, 90), 45)
    labels = gs.segment(picture, model="photo-large")
    assert ((labels == labels[70, 90]) == inside).mean() > 0.99
    assert gs.segment(np.eye(3, 40), model="photo-large").shape == (3, 40)


@pytest.mark.parametrize(("version", "downloads"), [(1, (SAM, DINO)), (2, ())])
def test_a_model_saved_by_an_earlier_release_gives_the_labels_that_it_gave(version, downloads, tmp_path, need_encoders):
    """Each archive holds a tiny model that the release trained on drawn discs, an image, and its labels then."""
    shutil.unpack_archive(Path(__file__).with_name("saved") / f"format-{version}.zip", tmp_path)
    assert json.loads((tmp_path / "config.json").read_text())["format"] == version
    model = gs.load_model(tmp_path)
    need_encoders(*downloads)
    image, before = (np.asarray(Image.open(tmp_path / name)) for name in ("image.png", "labels.png"))
    labels = gs.segment(image, model=model)
    assert labels.max() == before.max() > 1
    # A few pixels on the outlines depend on the processor's precision.
    assert region_scores(labels, before[None]).covering > 0.98


def test_a_model_for_movies_from_an_earlier_release_opens_whole(tmp_path):
    """The archive holds a tiny model with random weights that the release saved, and its logits for these waves."""

    def waves(channels, stride):
        return torch.arange(channels * (32 // stride) ** 2).float().sin().view(1, channels, 32 // stride, -1)

    shutil.unpack_archive(Path(__file__).with_name("saved") / "format-2-movies.zip", tmp_path)
    model = gs.load_model(tmp_path)
    saved = {name: weight.float() for name, weight in load_file(tmp_path / "weights.safetensors").items()}
    torch.testing.assert_close(dict(model.state_dict()), saved, rtol=0, atol=0)
    appearance = model.pixels.keep(list(map(waves, model.encoder.channels, model.encoder.strides)))
    moving = model.pixels.watch(waves(3, 1), appearance, waves(24, 2)).moving
    np.testing.assert_allclose(moving.detach(), np.load(tmp_path / "moving.npy"), atol=1e-4)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_weights_that_are_not_finite_are_never_loaded_used_or_saved(photo, folder, value):
    model = gs.load_model(folder)
    model.pixels.colours.weight.data[0, 0] = value
    message = "NaN or infinite weights in pixels.colours.weight"
    with pytest.raises(ValueError, match=message):
        gs.segment(photo, model=model)
    with pytest.raises(ValueError, match=message):
        model.save(folder / "new")
    assert not (folder / "new").exists()

    save_file({name: x.contiguous() for name, x in model.state_dict().items()}, folder / "weights.safetensors")
    with pytest.raises(ValueError, match=message):
        gs.load_model(folder)


@pytest.mark.parametrize("factor", [1e7, 1e-9])
def test_weights_beyond_the_range_of_float16_survive_saving(tmp_path, factor):
    model = gs.load_model("nuclei")
    model.pixels.head.weight.data *= factor
    model.save(tmp_path)
    assert torch.equal(gs.load_model(tmp_path).pixels.head.weight, model.pixels.head.weight)
    assert (tmp_path / "weights.safetensors").stat().st_size < 2.1 * sum(x.numel() for x in model.parameters())
