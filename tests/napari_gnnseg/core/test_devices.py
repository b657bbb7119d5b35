"""Nothing strays from its device. With no GPU at hand, torch's meta device stands in for one."""

import sys

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_flatten

import napari_gnnseg as gs
from graph_ops import MPGNN, EdgeList, Grid
from napari_gnnseg.cli import device_check, main
from napari_gnnseg.models import model as models
from napari_gnnseg.models import refiner
from napari_gnnseg.models.model import Model
from napari_gnnseg.plugin import samples
from napari_gnnseg.training.recipes.settings import RECIPES

META = torch.device("meta")


class Elsewhere(TorchFunctionMode):
    """Meta tensors have no values, so no solver can follow them. These keep theirs on the CPU, say that they are on
    the meta device, and refuse what a GPU's tensors refuse.
    """

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        if name == "__get__":
            field = function.__self__.__name__
            found = META if field == "device" and self.has(args[0]) else function(*args)
            return self.mark(found) if field == "grad" and self.has(args[0]) else found
        tensors = [x for x in tree_flatten((args, kwargs))[0] if isinstance(x, torch.Tensor)]
        there = any(map(self.has, tensors))
        if name in ("to", "cpu"):
            return self.move(name, args, kwargs)
        if (device := kwargs.get("device")) is not None:
            there, kwargs["device"] = torch.device(device) == META, "cpu"
        elif name in ("numpy", "__array__") and there and not kwargs.get("force"):
            raise TypeError("a tensor on the device was read as an array")
        elif name in ("__getitem__", "__setitem__", "copy_"):
            assert self.has(args[0]) or name == "copy_" or not any(self.has(x) for x in tree_flatten(args[1])[0])
            there = self.has(args[0])
        elif there and name not in ("__set__", "_has_compatible_shallow_copy_type", "_parse_to"):
            assert all(self.has(x) or not x.ndim for x in tensors), f"{name} got tensors on two devices"
        found = function(*args, **kwargs)
        return self.mark(found) if there and name != "__set__" else found

    def move(self, name, args, kwargs):
        tensor, *rest = args
        named = [x for x in (*rest, kwargs.pop("device", None)) if isinstance(x, str | torch.device | torch.Tensor)]
        there = name == "to" and (self.has(tensor) if not named else self.has(named[0]) or str(named[0]) == "meta")
        rest = ["cpu" if isinstance(x, str | torch.device) else x for x in rest]
        moved = tensor.to(*rest, **kwargs) if name == "to" else tensor
        moved = moved.clone() if there != self.has(tensor) else moved
        return self.mark(moved) if there else moved

    @staticmethod
    def has(x):
        return isinstance(x, torch.Tensor) and getattr(x.untyped_storage(), "elsewhere", False)

    @staticmethod
    def mark(found):
        for x in tree_flatten(found)[0]:
            if isinstance(x, torch.Tensor):
                x.untyped_storage().elsewhere = True
        return found


@pytest.fixture
def elsewhere(monkeypatch):
    for module in ("plan", "refinement.api", "training.api"):
        monkeypatch.setattr(f"napari_gnnseg.{module}.resolve_device", torch.device)
    monkeypatch.setattr(sys.modules["torch.optim.adam"], "_device_dtype_check_for_fused", lambda _: None)
    # A mode holds for one thread, and these tensors must not outlive it.
    monkeypatch.setattr("napari_gnnseg.plan.thread_count", lambda *_: 1)
    monkeypatch.setattr(models, "_shipped", models._shipped.__wrapped__)
    monkeypatch.setattr("napari_gnnseg.refinement.boundaries.load_refiner", refiner.load_refiner.__wrapped__)
    with Elsewhere():
        yield


class Colours(torch.nn.Module):
    """In place of an encoder that needs a download."""

    def __init__(self, like):
        super().__init__()
        self.channels, self.strides = like.channels, like.strides

    def forward(self, x):
        pooled = (torch.nn.functional.avg_pool2d(x[:, :1], stride) for stride in self.strides)
        return [level.repeat(1, count, 1, 1) for level, count in zip(pooled, self.channels, strict=True)]


def test_the_stand_in_refuses_what_a_gpu_does(elsewhere):
    x = torch.ones(3).to(META) * 2
    assert (x.device, x.cpu().device.type) == (META, "cpu")
    for stray in (lambda: x + torch.ones(3), x.numpy, lambda: torch.ones(3)[x.long()]):
        with pytest.raises((AssertionError, TypeError)):
            stray()


def test_every_part_agrees_with_the_cpu(elsewhere):
    found = {name: value >= least for name, value, least in device_check.agreement(META)}
    assert found == dict.fromkeys(["photo", "lifted", "nuclei", "cells", "refine", "spectral filter", "training"], True)


def test_refine_filters_on_the_device_with_and_without_the_movie(elsewhere, moving_disc, photo, monkeypatch):
    seen, vote = [], refiner.spectral_vote
    monkeypatch.setattr(refiner, "spectral_vote", lambda x, *a, **k: seen.append(x.device) or vote(x, *a, **k))
    truth = moving_disc(4, (90, 100), (45, 48), 34, 1)
    noisy = (0.25 + 0.5 * truth + np.random.default_rng(0).normal(0, 0.25, truth.shape)).clip(0, 1)
    for image in (None, np.where(truth[..., None], photo[:90, :100], 0)):
        seen.clear()
        refined = gs.refine(noisy, image=image, also=[noisy], device="meta", progress=False)
        assert set(seen) == {META}
        assert ((refined > 0.5) == truth).mean() > 0.98


def test_the_models_with_frozen_encoders_and_their_training(elsewhere, photo, monkeypatch):
    for name in ("video", "paper"):
        encoder = RECIPES[name].config.encoder
        monkeypatch.setitem(models.ENCODERS, encoder, lambda like=models.ENCODERS[encoder]: Colours(like()))
    movie, on = samples.moving_objects()[0][0][:4, ::4, ::4], {"device": "meta", "progress": False}
    assert gs.segment(movie, axes="TYXC", model="video", **on).shape == movie.shape[:3]
    picture = photo[:48, :64]
    model = gs.train(picture, 1 + (picture[..., 0] > 100), base="paper", steps=1, **on)
    assert model.device == META


@pytest.mark.parametrize("name", ["photo", "nuclei"])
def test_the_networks_on_meta_tensors(name):
    model = Model(RECIPES[name].config).to(META)
    image = model.prepare(np.zeros((2, 64, 96, 3), np.uint8))
    found = model.pixels(image, model.encoder(image))
    last = model.score_nodes(Grid((32, 48)), found.node_features, (32, 48)) if name == "photo" else found
    last.sum().backward()
    assert last.device == model.pixels.colours.weight.grad.device == META


def test_an_explicit_graph_follows_its_features_to_their_device():
    graph = EdgeList(*Grid((4, 4)).edges(), 16)
    assert MPGNN(8).to(META)(graph, torch.zeros(16, 8, device=META)).logits.device == META


def test_info_reports_the_engine_the_models_and_the_throughput(capsys, monkeypatch):
    monkeypatch.setattr(device_check, "_FRAME", (48, 64))
    assert main(["info", "--check", "--device", "cpu"]) == 0
    said = capsys.readouterr().out
    for part in (torch.__version__.split("+")[0], "graph engine", "efficientnet-b0; ready", "no GPU", "images/s"):
        assert part in said
