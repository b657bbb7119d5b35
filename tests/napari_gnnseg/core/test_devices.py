"""Nothing strays from its device. With no GPU at hand, torch's meta device stands in for one."""

import sys
from functools import partial

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_flatten

import napari_gnnseg as gs
from graph_ops import MPGNN, EdgeList, Grid
from napari_gnnseg.cli import device_check, main
from napari_gnnseg.core import devices
from napari_gnnseg.core.options import shipped_models
from napari_gnnseg.io.source import Source
from napari_gnnseg.models import model as models
from napari_gnnseg.models import refiner
from napari_gnnseg.models.classifier import load_classifier
from napari_gnnseg.models.model import Model
from napari_gnnseg.plan import choose_batch_model
from napari_gnnseg.plugin import samples
from napari_gnnseg.training.recipes.settings import RECIPES

META = torch.device("meta")


class Elsewhere(TorchFunctionMode):
    """Meta tensors have no values, so no solver can follow them. These keep theirs on the CPU, say that they are on
    the meta device, and refuse what a GPU's tensors refuse.
    """

    fault = None
    """If it is set, a convolution on the device raises what it returns."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        if name == "__get__":
            field = function.__self__.__name__
            found = META if field == "device" and self.has(args[0]) else function(*args)
            return self.mark(found) if field == "grad" and self.has(args[0]) else found
        tensors = [x for x in tree_flatten((args, kwargs))[0] if isinstance(x, torch.Tensor)]
        there = any(map(self.has, tensors))
        if name == "conv2d" and there and self.fault is not None:
            raise self.fault()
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
    monkeypatch.setattr(devices, "_gpus", lambda: [META])
    monkeypatch.setattr(devices, "_fault_of", lambda gpu: None)
    monkeypatch.setattr("napari_gnnseg.segmentation.classify.load_classifier", load_classifier.__wrapped__)
    for optimiser in ("torch.optim.adam", "torch.optim.adamw"):  # Which of them checks depends on torch's version.
        monkeypatch.setattr(sys.modules[optimiser], "_device_dtype_check_for_fused", lambda _: None, raising=False)
    # A mode holds for one thread, and these tensors must not outlive it.
    monkeypatch.setattr("napari_gnnseg.plan.thread_count", lambda *_: 1)
    monkeypatch.setattr(models, "_shipped", models._shipped.__wrapped__)
    monkeypatch.setattr("napari_gnnseg.refinement.boundaries.load_refiner", refiner.load_refiner.__wrapped__)
    with Elsewhere() as device:
        yield device


@pytest.fixture
def no_downloads(monkeypatch):
    for encoder, entry in list(models.ENCODERS.items()):
        if entry.downloads:
            monkeypatch.setitem(models.ENCODERS, encoder, partial(lambda like: Colours(like()), entry))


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


def test_every_part_agrees_with_the_cpu(elsewhere, monkeypatch):
    downloading = {"paper", "photo-large", "video"}
    monkeypatch.setattr(device_check, "megabytes_to_fetch", lambda name: 99 * (name in downloading))
    outcomes = {name: part.check(META) for name, part in device_check.parts().items()}
    assert {*shipped_models(), "lifted", "linking", "refine", "spectral filter", "training nuclei"} <= set(outcomes)
    for name, (passed, words) in outcomes.items():
        assert passed, f"{name}: {words}"
        assert ("download 99 MB" if name in downloading else "at least") in words


def test_the_check_finds_a_device_that_differs_or_fails():
    def wrong_links(device):
        movie = np.pad(np.tile([1, 2], (4, 1)), [(0, 0), (0, 999)])
        movie[2:, :2] = [1, 2] if device == "cpu" else [2, 1]
        return movie

    assert not device_check.Part(wrong_links, device_check._rand_index_of_objects).check(META)[0]
    assert not device_check.Part(lambda device: np.zeros(4, int)).check(META)[0]


def cuda_is_full():
    return torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 MiB.")


def mps_is_full():
    return RuntimeError("MPS backend out of memory (MPS allocated: 5.56 GB, other allocations: 1.10 GB, max allowed: 6")


def mps_lacks_an_operation():
    return NotImplementedError("The operator 'aten::grid_sampler_3d' is not currently implemented for the MPS device.")


@pytest.mark.parametrize("fault", [cuda_is_full, mps_is_full, mps_lacks_an_operation])
def test_auto_goes_on_with_the_cpu_and_a_named_gpu_says_what_to_do(elsewhere, draw_nuclei, caplog, fault):
    image, elsewhere.fault = draw_nuclei((48, 48), [(14, 14), (32, 32)], 9)[0], fault
    assert gs.segment(image, model="nuclei").max() == 2
    assert caplog.text.count("goes on with the CPU") == 1
    with pytest.raises((MemoryError, ValueError), match='Pass device="cpu"'):
        gs.segment(image, model="nuclei", device="meta")


def test_another_error_on_a_gpu_is_not_hidden(elsewhere, photo):
    elsewhere.fault = lambda: RuntimeError("CUDA error: an illegal memory access was encountered")
    with pytest.raises(RuntimeError, match="illegal memory access"):
        gs.segment(photo)


def test_a_full_gpu_does_not_change_the_model_of_a_batch(elsewhere, photo):
    elsewhere.fault = cuda_is_full
    assert choose_batch_model(["a.png"], lambda _: Source(photo, None, None), "auto") == "photo"


def test_a_streamed_movie_on_a_full_gpu(elsewhere, no_downloads, tmp_path, caplog):
    movie, elsewhere.fault = samples.film(2)[0][:, ::4, ::4], mps_is_full
    options = {"axes": "TYXC", "model": "video", "diameter": 40}
    found = gs.segment(movie, out=tmp_path / "a.zarr", **options)
    assert "memory is full" in caplog.text
    assert np.array_equal(found, gs.segment(movie, device="cpu", **options))


def test_training_ends_on_the_cpu_if_the_gpu_fills_up(elsewhere, draw_nuclei):
    image, labels = draw_nuclei((48, 48), [(14, 14), (32, 32)], 9)
    losses = []

    def fill_gpu(loss):
        losses.append(loss)
        elsewhere.fault = cuda_is_full

    model = gs.train(image, labels, base="nuclei", steps=2, on_loss=fill_gpu)
    assert (model.device.type, len(losses)) == ("cpu", 3)
    assert losses[1] == pytest.approx(losses[0], rel=0.1)  # It began again, from the weights of the base.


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


def test_the_models_with_frozen_encoders_and_their_training(elsewhere, no_downloads, photo):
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
    monkeypatch.setattr(device_check, "parts", lambda: {"sound": device_check.Part(lambda device: np.arange(2))})
    assert main(["info", "--check", "--device", "cpu"]) == 0
    said = capsys.readouterr().out
    for part in (torch.__version__.split("+")[0], "graph engine", "efficientnet-b0; ready", "no GPU", "images/s"):
        assert part in said


def test_info_checks_on_after_a_part_has_failed(capsys, monkeypatch):
    parts = {"broken": lambda device: 1 / 0, "sound": lambda device: np.arange(2)}
    monkeypatch.setattr(device_check, "parts", lambda: {name: device_check.Part(run) for name, run in parts.items()})
    assert main(["info", "--check", "--device", "cpu"]) == 1
    said = capsys.readouterr()
    assert "FAILED with ZeroDivisionError" in said.out
    assert said.out.endswith("works\n")
    assert "failed on cpu for broken." in said.err
