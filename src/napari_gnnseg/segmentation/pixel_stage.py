"""Running the encoder and the pixel MPGNN on one block."""

from collections.abc import Callable

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from graph_ops import Graph, Grid
from napari_gnnseg.core.blocks import SCENE, halves
from napari_gnnseg.core.devices import fast_precision
from napari_gnnseg.models.heads.pixel_net import STRIDE
from napari_gnnseg.models.model import Model
from napari_gnnseg.segmentation.predictions import PixelPredictions


def run_pixel_stage(
    model: Model,
    picture: np.ndarray,
    *,
    graph_of: Callable[[tuple[int, ...]], Graph] = Grid,
    levels: list[Tensor] | None = None,
) -> PixelPredictions:
    """Score the graph that ``graph_of`` makes of the cells of ``picture``, encoding it unless ``levels`` are given."""
    shape = tuple(side // STRIDE for side in picture.shape[:2])
    with torch.inference_mode():
        image = model.prepare(picture)
        with fast_precision(model.device):
            levels = model.encoder(image) if levels is None else levels
            cells, embedding = model.pixels(image, levels)
            descriptors = model.pixels.describe(embedding, levels)
        cut = cut_planes(model, graph_of(shape), cells, shape)
        described = descriptors[0].permute(1, 2, 0).float().cpu().numpy()
    colours = cv2.cvtColor(cv2.resize(picture, shape[::-1], interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2Lab)
    return PixelPredictions(cut, colour_maps(colours), described)


def run_in_tiles(
    model: Model, picture: np.ndarray, graph_of: Callable[[tuple[int, ...]], Graph], levels: list[Tensor] | None = None
) -> PixelPredictions:
    """`run_pixel_stage`, on each half of ``picture`` in turn if the GPU's memory runs out."""
    try:
        return run_pixel_stage(model, picture, graph_of=graph_of, levels=levels)
    except torch.OutOfMemoryError as error:
        axis, tiles = halves([side // STRIDE for side in picture.shape[:2]], SCENE[1], error)
    cuts, maps, descriptors = [], [], []
    for tile in tiles:
        found = run_in_tiles(model, picture[*(slice(STRIDE * s.start, STRIDE * s.stop) for s in tile.outer)], graph_of)
        assert found.descriptors is not None
        cuts.append(found.cut[:, *tile.inner])
        maps.append(np.stack(found.appearance)[:, *tile.inner])
        descriptors.append(found.descriptors[*(slice(s.start // 2, (s.stop + 1) // 2) for s in tile.inner)])
    return PixelPredictions(
        np.concatenate(cuts, axis + 1), list(np.concatenate(maps, axis + 1)), np.concatenate(descriptors, axis)
    )


def cut_planes(model: Model, graph: Graph, cells: Tensor, shape: tuple[int, ...]) -> np.ndarray:
    """The pixel MPGNN's `PixelPredictions.cut`."""
    return cut_of_logits(model.score_nodes(graph, cells, shape)[-1], shape)


def cut_of_logits(affinities: Tensor, shape: tuple[int, ...]) -> np.ndarray:
    down, across = Grid(shape).by_offset((-affinities).sigmoid().cpu())
    return torch.stack([F.pad(down, (0, 0, 0, 1)), F.pad(across, (0, 1))]).numpy()


def colour_maps(colours: np.ndarray) -> list[np.ndarray]:
    """The `PixelPredictions.appearance` of cells in 8-bit Lab."""
    lab = (colours - np.float32(128)) / np.array([64, 24, 24], np.float32)
    return [*np.moveaxis(lab, 2, 0), np.abs(cv2.Laplacian(lab[..., 0], -1))]
