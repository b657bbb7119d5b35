import pytest
import torch
from torch import nn

import napari_gnnseg as gs
from napari_gnnseg.models.winograd import convolve


@pytest.mark.parametrize("shape", [(1, 64, 1, 1), (3, 64, 13, 50), (1, 96, 47, 45)])
@torch.no_grad()
def test_winograd_agrees_with_torch(shape):
    torch.manual_seed(0)
    conv, x = nn.Conv2d(shape[1], shape[1], 3, padding=1).eval(), torch.randn(shape)
    torch.testing.assert_close(convolve(conv, x), conv(x), atol=1e-4, rtol=0)
    conv.weight.data *= -1
    found = convolve(conv, x, relu_before=True, plus=x, relu_after=True)
    torch.testing.assert_close(found, (conv(x.relu()) + x).relu(), atol=1e-4, rtol=0)


def test_inference_gives_the_maps_that_training_sees():
    torch.manual_seed(0)
    model, image = gs.load_model("nuclei"), torch.randn(2, 3, 304, 272)
    levels = model.encoder(image)
    expected = model.pixels(image, levels), model.pixels.narrow[1](model.pixels.decode(image, levels)[2])
    with torch.no_grad():
        found = model.pixels.with_descriptors(image, model.encoder(image))
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)
