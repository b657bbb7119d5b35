"""The frozen encoder of the published image model: VGG16 (Simonyan and Zisserman, ICLR 2015)."""

from functools import cache

import torch
from safetensors import safe_open
from torch import Tensor, nn
from torch.nn import functional as F

from napari_gnnseg.core.devices import fast_dtype
from napari_gnnseg.models.catalog import VGG, fetching

# Per stage, the places of its convolutions among the checkpoint's layers.
_STAGES = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))


class VGG16(nn.Module):
    """The last features of all five stages. It holds no parameters: they are fetched on first use."""

    channels = (64, 128, 256, 512, 512)
    strides = (2, 2, 4, 8, 16)

    def forward(self, x: Tensor) -> list[Tensor]:
        x, levels = x.to(fast_dtype(x.device)), list[Tensor]()
        with torch.no_grad():
            for stage, layers in enumerate(_weights(x.device)):
                x = F.max_pool2d(x, 2) if stage > 1 else x
                for weight, bias in layers:
                    x = F.conv2d(x, weight, bias, padding=1).relu_()
                # The first stage is finer than the pixel grid.
                levels.append(x := x if stage else F.max_pool2d(x, 2))
        return levels


@cache
@torch.inference_mode(False)
def _weights(device: torch.device) -> list[list[tuple[Tensor, Tensor]]]:
    from huggingface_hub import hf_hub_download

    with fetching(VGG):
        path = hf_hub_download(VGG.name, "model.safetensors", revision=VGG.revision)
    with safe_open(path, "pt") as file:

        def layer(place: int) -> tuple[Tensor, Tensor]:
            weight, bias = (file.get_tensor(f"features.{place}.{part}") for part in ("weight", "bias"))
            kind = device, fast_dtype(device)
            return weight.to(*kind, memory_format=torch.channels_last), bias.to(*kind)

        return [[layer(place) for place in stage] for stage in _STAGES]
