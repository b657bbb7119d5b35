import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import napari_gnnseg as gs
from graph_ops import Grid
from napari_gnnseg.core.threads import using_torch_cores
from napari_gnnseg.models import grey, layers
from napari_gnnseg.models.heads.pixel_net import cut_planes, run_pixel_stage
from napari_gnnseg.models.kernels import buffers
from napari_gnnseg.models.layers import convolve, convolve_depthwise, inference, max_pool, sum_at

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def without_bfloat16(monkeypatch):
    """Make every CPU use the kernels."""
    monkeypatch.setattr("napari_gnnseg.core.devices.fast_dtype", lambda _: torch.float32)
    monkeypatch.setattr(layers, "fast_dtype", lambda _: torch.float32)
    torch.manual_seed(0)


@pytest.mark.parametrize("shape", [(1, 64, 1, 1), (3, 64, 13, 50), (1, 96, 47, 45), (2, 24, 9, 7)])
@pytest.mark.parametrize("dilation", [1, 3])
def test_winograd_agrees_with_torch(shape, dilation):
    conv, x = nn.Conv2d(shape[1], shape[1], 3, padding=dilation, dilation=dilation), torch.randn(shape)
    with inference(CPU):
        torch.testing.assert_close(convolve(conv, x), conv(x), atol=1e-4, rtol=0)
        conv.weight.data *= -1
        found = convolve(conv, x, relu_before=True, plus=x, relu_after=True)
        torch.testing.assert_close(found, (conv(x.relu()) + x).relu(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("size", [(2, 2), (14, 23)])
@pytest.mark.parametrize(
    "options", [(3, 64, 7, 2, 3), (3, 16, 4, 2, 1), (64, 128, 3, 2, 1), (40, 7, 1, 2, 0), (16, 40, 3, 1, 1)]
)
def test_convolutions_of_any_shape_agree_with_torch(size, options):
    conv, x = nn.Conv2d(*options), torch.randn(2, options[0], *size)
    with inference(CPU):
        other = torch.randn_like(conv(x))
        torch.testing.assert_close(convolve(conv, x, plus=other), conv(x) + other, atol=1e-4, rtol=0)


@pytest.mark.parametrize("size", [(1, 1), (6, 11)])
def test_the_other_layers_agree_with_torch(size):
    x, fine = torch.randn(2, 40, *size), torch.randn(2, 40, 2 * size[0], 2 * size[1])
    with inference(CPU):
        torch.testing.assert_close(max_pool(x), F.max_pool2d(x, 3, 2, 1))
        doubled = F.interpolate(x, scale_factor=2, mode="bilinear")
        torch.testing.assert_close(sum_at(fine.shape[2:], [fine, x]), fine + doubled)
        for conv in (nn.Conv2d(40, 40, 5, 2, 2, groups=40), nn.Conv2d(40, 40, 3, 1, 1, groups=40)):
            torch.testing.assert_close(convolve_depthwise(conv, x), conv(x))


def test_inference_gives_the_maps_that_training_sees(monkeypatch):
    monkeypatch.setattr("napari_gnnseg.models.strips._FEW_PIXELS", 0)
    model, image = gs.load_model("nuclei"), torch.randn(2, 3, 304, 272)
    levels = model.encoder(image)
    expected = model.pixels(image, levels), model.pixels.narrow[1](model.pixels.decode(image, levels)[2])
    found = []
    for cores in (1, 3):
        with using_torch_cores(cores), inference(CPU):
            found.append(model.pixels.with_descriptors(image, model.encoder(image)))
    torch.testing.assert_close(found[0], expected, atol=1e-3, rtol=0)
    torch.testing.assert_close(found[0], found[1], atol=0, rtol=0)


@pytest.mark.parametrize("tint", [0, 1])
def test_the_stem_of_a_grey_image_is_torchs_up_to_the_rim(tint):
    model, levels = gs.load_model("nuclei"), np.random.default_rng(0).integers(0, 255, (208, 224, 1), np.uint8)
    rgb8 = levels.repeat(3, 2)
    rgb8[-1, -1, 2] += tint
    image, stem = model.prepare(rgb8), model.encoder.stem
    assert grey._is_grey(image.permute(0, 2, 3, 1).reshape(-1, 3).numpy()) == (tint == 0)
    with inference(CPU):
        torch.testing.assert_close(grey.run_stem(stem, image), stem(image).relu(), atol=1e-4, rtol=0)


def test_a_photograph_gets_the_cuts_that_training_sees(photo):
    model, rgb8 = gs.load_model("photo"), np.tile(photo[:95, :70], (2, 1, 1))
    with torch.no_grad():
        image = model.prepare(rgb8)
        expected = cut_planes(model, Grid((95, 35)), model.pixels(image, model.encoder(image))[0], (95, 35))
    with using_torch_cores(3):
        np.testing.assert_allclose(run_pixel_stage(model, rgb8).cut, expected, atol=1e-4)


def test_a_cpu_with_bfloat16_gets_nearly_the_same_maps_from_torch(monkeypatch):
    model = gs.load_model("nuclei")
    planes = np.random.default_rng(0).integers(0, 255, (1, 48, 32, 3), np.uint8)
    expected = model.head.draw(planes)[0][:, :4].sigmoid()
    monkeypatch.setattr("napari_gnnseg.core.devices.fast_dtype", lambda _: torch.bfloat16)
    monkeypatch.setattr(layers, "fast_dtype", lambda _: torch.bfloat16)
    monkeypatch.setattr("napari_gnnseg.models.strips._PIXELS_AT_ONCE", 1)
    monkeypatch.setattr("napari_gnnseg.models.strips._LEAST_ROWS", 16)
    with using_torch_cores(2):
        found = model.head.draw(planes)[0][:, :4].sigmoid()
    assert 0 < (found - expected).abs().mean() < 0.01


def test_preparing_an_image_by_a_table_changes_no_value(photo):
    model = gs.load_model("photo")
    assert torch.equal(model.prepare(photo[:50, :70]), model.prepare(photo[:50, :70].astype(np.float32)))


def test_memory_is_used_again_only_when_its_last_view_is_gone():
    first = buffers.empty(300, 1000)
    address, view = first.ctypes.data, torch.from_numpy(first[5:])[1:]
    del first
    second = buffers.empty(300, 1000)
    assert second.ctypes.data != address
    del view
    assert buffers.empty(290, 1000).ctypes.data == address
