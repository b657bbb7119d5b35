"""One frame's multicut problem as a tree of arrays, and back."""

import math
from importlib import import_module
from typing import Any

import numpy as np
import torch

from graph_ops import EdgeList
from napari_gnnseg.models.config import HEADS
from napari_gnnseg.models.heads.objects import ObjectRule, are_large_and_certain
from napari_gnnseg.segmentation.painters import GridPainter, Painter, RegionPainter, SmoothPainter
from napari_gnnseg.segmentation.problem import Edges, MulticutProblem
from napari_gnnseg.segmentation.saving.archive import Expect


def problem_tree(problem: MulticutProblem) -> dict[str, Any]:
    """Return all that ``problem`` holds."""
    rule = problem.are_objects
    return {
        "nodes": problem.base.graph.num_nodes(),
        "base": _edges_tree(problem.base),
        "lifted": problem.lifted and _edges_tree(problem.lifted),
        "painter": _painter_tree(problem.paint),
        "head": None if rule is are_large_and_certain else next(name for name in HEADS if _rule_of(name) is rule),
        **{name: getattr(problem, name) for name in ("sizes", "values", "boundary_map", "depth_map", "picture")},
    }


def problem_of(tree: dict[str, Any], shape: tuple[int, ...]) -> MulticutProblem:
    """Check the `problem_tree` of a frame of ``shape``, and return the problem."""
    (count,) = Expect.numbers([tree["nodes"]], high=math.prod(shape) + 1)
    per_node = Expect("biuf", [count])
    if tree["head"] is not None and tree["sizes"] is not None:
        per_node.of(tree["values"])
    return MulticutProblem(
        _edges_of(tree["base"], count),
        None if tree["lifted"] is None else _edges_of(tree["lifted"], count),
        _painter_of(tree["painter"], count, shape),
        per_node._replace(low=0).or_none(tree["sizes"]),
        len(shape),
        per_node.or_none(tree["values"]),
        map_of(tree["boundary_map"], len(shape)),
        are_large_and_certain if tree["head"] is None else _rule_of(tree["head"]),
        map_of(tree["depth_map"], len(shape)),
        map_of(tree["picture"], len(shape), channels=(1, 3)),
    )


def map_of(array: Any, ndim: int, channels: tuple[int, ...] = ()) -> np.ndarray | None:
    """Check an 8-bit map that covers a frame at any size, and has one of these numbers of ``channels`` last."""
    found = Expect("u", [None] * (ndim + bool(channels))).or_none(array)
    if found is not None and (
        found.dtype != np.uint8 or not found.size or (channels and found.shape[-1] not in channels)
    ):
        raise ValueError("a map has the wrong type or shape")
    return found


def _rule_of(head: str) -> ObjectRule:
    """Return the rule by which a head of `HEADS` tells objects from the background."""
    module, name = HEADS[head].path.split(".")
    return getattr(import_module(f"napari_gnnseg.models.heads.{module}"), name).are_objects


def _edges_tree(edges: Edges) -> dict[str, Any]:
    weights = edges.weights.numpy(force=True) if isinstance(edges.weights, torch.Tensor) else None
    return {
        "pairs": edges.pairs.astype(np.int32),
        "probability": edges.probability.numpy(force=True),
        "weights": weights,
    }


def _edges_of(tree: dict[str, Any], count: int) -> Edges:
    pairs = Expect("i", [2, None], 0, count - 1).of(tree["pairs"])
    probability = Expect("f", pairs.shape[1:], 0, 1).of(tree["probability"])
    weights = Expect("if", pairs.shape[1:], 0, 1e30).or_none(tree["weights"])
    graph = EdgeList.from_pairs(pairs, count)
    return Edges(graph, torch.from_numpy(probability), 1.0 if weights is None else torch.from_numpy(weights))


def _painter_tree(painter: Painter) -> dict[str, Any]:
    if isinstance(painter, GridPainter):
        return {"grid": painter.grid, "inside": painter.inside, "rgb8": painter.rgb8, "smooth": painter.smooth}
    assert isinstance(painter, RegionPainter | SmoothPainter)
    return {"superpixels": painter.superpixels}


def _painter_of(tree: dict[str, Any], count: int, shape: tuple[int, ...]) -> Painter:
    if "superpixels" in tree:
        superpixels = Expect("i", [None] * len(shape), -1, count - 1).of(tree["superpixels"])
        _check_grid(superpixels.shape, shape)
        return RegionPainter(superpixels) if superpixels.shape == shape else SmoothPainter(superpixels, shape)
    _check_grid(grid := Expect.numbers(tree["grid"]), shape)
    rgb8 = Expect("u", [*shape, 3]).of(map_of(tree["rgb8"], len(shape), (3,)))
    if math.prod(grid) != count:
        raise ValueError("a grid has the wrong number of nodes")
    return GridPainter(grid, Expect("b", grid).or_none(tree["inside"]), rgb8, bool(tree["smooth"]))


def _check_grid(grid: tuple[int, ...], shape: tuple[int, ...]) -> None:
    if not all(1 <= nodes <= size for nodes, size in zip(grid, shape, strict=True)):
        raise ValueError("a grid does not fit its image")
