"""The frozen encoder of the large models: SAM 2.1 tiny for edges and parts, DINOv2 small for meaning."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from napari_gnnseg.core.devices import fast_dtype
from napari_gnnseg.models.catalog import DINO, SAM, Download, fetching

_DINO_PATCH = 14
_ATTENTION, _MOST_TOKENS = "gnnseg", 2048
_loading = threading.Lock()


class SamAndDino(nn.Module):
    """Holds no parameters: the two networks are fetched on first use, and shared by all models."""

    channels = (96, 192, 256, 384)
    strides = (4, 8, 16, 16)
    # The zoom of each network's input. SAM learned on large images, and finds finer edges in an enlarged one.
    zooms = (1.1, 1.0)

    def forward(self, x: Tensor) -> list[Tensor]:
        sam, dino = load_networks(x.device)

        def resized(zoom: float, multiple: int) -> Tensor:
            size = [max(round(side * zoom / multiple), 1) * multiple for side in x.shape[2:]]
            return F.interpolate(x, size, mode="bilinear").to(fast_dtype(x.device))

        with torch.no_grad(), torch.autocast("cuda" if x.is_cuda else "cpu", enabled=False):
            stages = sam.backbone(resized(self.zooms[0], 32)).intermediate_hidden_states
            fine, middle, coarse, coarsest = (stage.permute(0, 3, 1, 2) for stage in stages)
            # Only the neck's coarsest output is worth its time: the others are linear in one stage each.
            top = F.interpolate(sam.neck.convs[0](coarsest), scale_factor=2)
            patches = resized(self.zooms[1], _DINO_PATCH)
            tokens = dino(patches).last_hidden_state[:, 1:]
            meaning = tokens.unflatten(1, [side // _DINO_PATCH for side in patches.shape[2:]])
            return [fine, middle, sam.neck.convs[1](coarse) + top, meaning.permute(0, 3, 1, 2)]


class QuickSamAndDino(SamAndDino):
    """The same networks on smaller images, for movies."""

    zooms = (1.0, 0.7)


def _attend(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: None, scaling: float, **_: Any
) -> tuple[Tensor, None]:
    """Compute attention. For few bfloat16 tokens on a CPU, plain products are twice as fast as torch's kernel."""
    if query.device.type == "cpu" and query.dtype == torch.bfloat16 and key.shape[2] <= _MOST_TOKENS:
        read = (query * scaling @ key.mT).softmax(-1) @ value
    else:
        read = F.scaled_dot_product_attention(query, key, value, scale=scaling)
    return read.transpose(1, 2).contiguous(), None


def load_networks(device: torch.device, attention: str = _ATTENTION) -> tuple[Any, Any]:
    """Load SAM's image encoder and DINOv2 from the Hugging Face cache or, the first time, from the hub."""
    # While it loads a network, transformers changes settings of the whole process. Two threads would mix them up.
    with _loading:
        return _load_networks(device, attention)


@cache
def _load_networks(device: torch.device, attention: str) -> tuple[Any, Any]:
    from transformers import AttentionInterface, Dinov2Model, Sam2VideoModel

    AttentionInterface.register(_ATTENTION, _attend)

    def fetch(kind: Any, download: Download) -> Any:
        with _quiet_transformers(), fetching(download):
            return kind.from_pretrained(
                download.name,
                revision=download.revision,
                use_safetensors=True,
                use_kernels=False,
                attn_implementation=attention,
            )

    networks = fetch(Sam2VideoModel, SAM).vision_encoder, fetch(Dinov2Model, DINO)
    sam, dino = (network.to(device, fast_dtype(device)).eval().requires_grad_(False) for network in networks)
    return sam, dino


@contextmanager
def _quiet_transformers() -> Iterator[None]:
    """Hide the bar for reading the weights, and a deprecation notice that a user can do nothing about."""
    from transformers import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    hook = logging.set_tqdm_hook(lambda _, arguments, options: logging.EmptyTqdm(*arguments, **options))
    try:
        yield
    finally:
        logging.set_tqdm_hook(hook)
        logging.set_verbosity(verbosity)
