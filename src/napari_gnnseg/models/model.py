"""A model: an encoder, a config and the trained weights of the two stages."""

import copy
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from graph_ops import Graph
from napari_gnnseg.core.devices import fast_precision
from napari_gnnseg.core.options import shipped_models
from napari_gnnseg.core.sharing import taking_turns, without_openmp
from napari_gnnseg.models.catalog import ENCODERS, import_class
from napari_gnnseg.models.config import HEADS, Config
from napari_gnnseg.models.grey import IMAGENET_MEAN, IMAGENET_SPREAD
from napari_gnnseg.models.heads.base import Head
from napari_gnnseg.models.store import check_finite, fill_weights, find_folder, read_folder, write_folder

ALIGNMENT = 32
_STANDARDISED = (np.arange(256, dtype=np.float32)[:, None, None] - IMAGENET_MEAN) / IMAGENET_SPREAD


class Model(nn.Module):
    """A segmentation model. Get one from `load_model` or `train`, and pass it to `segment`.

    Parameters
    ----------
    config : Config
        The architecture. The weights of a model that is built this way are random.

    Attributes
    ----------
    config : Config
        The model's architecture, scale and calibration.
    encoder, pixels, regions : torch.nn.Module
        The encoder, the network that scores the pixel grid, and the one that scores the graph of superpixels.
    """

    def __init__(self, config: Config) -> None:
        super().__init__()
        if config.encoder not in ENCODERS:
            raise ValueError(f"model has the encoder {config.encoder!r}, and this release knows {', '.join(ENCODERS)}.")
        self.config = config
        self.encoder = ENCODERS[config.encoder]()
        self.pixels: Any
        self.regions: Any
        self.pixels, self.regions = self.head.build_networks()
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @property
    def head(self) -> Head:
        """The object through which the pipeline runs this model."""
        return import_class(f"heads.{HEADS[self.config.head].path}")(self)

    @property
    def device(self) -> torch.device:
        """The device that holds the weights."""
        return next(self.pixels.parameters()).device

    @property
    def alignment(self) -> int:
        """The networks take images whose sides are multiples of this."""
        return max(self.encoder.strides) if self.head.pads_to_encoder_stride else ALIGNMENT

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the model into a folder, from which `load_model` reads it.

        Parameters
        ----------
        folder : path
            It gets ``config.json`` and ``weights.safetensors``, and is made if it does not exist.
        """
        write_folder(Path(folder), self.config, self.state_dict())

    def prepare(self, images: np.ndarray) -> Tensor:
        """Turn a uint8 RGB image or batch into the encoder's input, which is standardised and padded at its end."""
        images = images.reshape(-1, *images.shape[-3:])
        padding = [(0, -side % self.alignment) for side in images.shape[1:3]]
        # Mirrored, because repeating the last row makes streaks, and their start looks like a boundary.
        padded = np.pad(images, [(0, 0), *padding, (0, 0)], mode="symmetric")
        if self.device.type == "cpu" and padded.dtype == np.uint8:  # A table gives the same in one pass.
            rows = cv2.LUT(padded.reshape(-1, *padded.shape[2:]), _STANDARDISED)
            return torch.from_numpy(rows).view(padded.shape).permute(0, 3, 1, 2)
        x = torch.from_numpy(padded).to(self.device).float()
        mean, spread = (x.new_tensor(one.tolist()).repeat(x.shape[2]) for one in (IMAGENET_MEAN, IMAGENET_SPREAD))
        return x.flatten(2).sub_(mean).div_(spread).view(x.shape).permute(0, 3, 1, 2)

    def draw_maps(self, images: np.ndarray) -> Tensor:
        """Return the maps (N, C, Y, X) of a pixel network like `MapNet`, for uint8 RGB ``images`` (N, Y, X, 3)."""
        image = self.prepare(images)
        with fast_precision(self.device):
            maps = self.pixels(image, self.encoder(image))
        return maps[..., : images.shape[1], : images.shape[2]].to(torch.float32, memory_format=torch.contiguous_format)

    def score_nodes(self, graph: Graph, features: Tensor, shape: tuple[int, ...]) -> Tensor:
        """Return the affinity logits (rounds + 1, E) of a pixel ``graph`` of ``shape``, from padded ``features``."""
        nodes = features[0, :, : shape[0], : shape[1]].permute(1, 2, 0).flatten(0, 1).float()
        return self.pixels.gnn(graph, nodes).logits


def load_model(name_or_folder: str | PathLike[str]) -> Model:
    """Load a shipped model, or one that was saved in a folder.

    Parameters
    ----------
    name_or_folder : str or path
        A shipped model's name, such as ``"nuclei"``, or a folder that `Model.save` wrote.

    Returns
    -------
    Model
        On the CPU, in evaluation mode.

    Raises
    ------
    ValueError
        If there is no such model, or its files are damaged.

    Examples
    --------
    >>> import napari_gnnseg as gs
    >>> gs.load_model("nuclei").config.takes_volumes
    True
    """
    if not isinstance(name_or_folder, str | PathLike):
        raise TypeError(f"model is a {type(name_or_folder).__name__}. Pass a name, a folder or a Model.")
    folder = find_folder(name_or_folder if isinstance(name_or_folder, str) else Path(name_or_folder))
    config, state = read_folder(folder)
    with torch.device("meta"):
        model = Model(config)
    try:
        fill_weights(model, state)
    except RuntimeError as error:
        raise ValueError(f"model: the weights in {folder} do not fit its config.") from error
    return model.eval()


def ready_model(model: str | PathLike[str] | Model, device: torch.device) -> Model:
    """Return ``model`` on ``device``, for inference. Shipped models load once, and a caller's is never changed."""
    with taking_turns(device), without_openmp():
        return _ready(model, device)


def _ready(model: str | PathLike[str] | Model, device: torch.device) -> Model:
    if isinstance(model, Model):
        check_finite(model.state_dict(), "model")
        there = model.device == torch.empty(0, device=device).device
        return model if there and not model.training else copy.deepcopy(model).to(device).eval()
    if isinstance(model, str) and model in shipped_models():
        return _shipped(model, device)
    return load_model(model).to(device)


@cache
def _shipped(name: str, device: torch.device) -> Model:
    return load_model(name).to(device)
