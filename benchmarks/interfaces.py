"""The time to start up, and that of graph_ops' own calls."""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import bioimage_cpp as bic
import numpy as np
import skimage.data
import tifffile
import torch
from elf.segmentation.lifted_multicut import lifted_multicut_gaec
from microscopy_speed import seconds

import graph_ops as go
import napari_gnnseg as gs
from napari_gnnseg.core.intensity.normalisation import to_rgb8
from napari_gnnseg.segmentation.inference import FrameInference

GNNSEG = Path(sys.executable).with_name("gnnseg")


def process(*words):
    return partial(subprocess.run, list(map(str, words)), check=True, capture_output=True)


def start_up(folder):
    tifffile.imwrite(folder / "cat.tif", skimage.data.chelsea())
    calls = {
        "gnnseg --help": process(GNNSEG, "--help"),
        "importing torch, DGL and elf": process(sys.executable, "-c", "import torch, dgl, elf.segmentation"),
        "a first result": process(GNNSEG, "segment", folder / "cat.tif", "-o", folder / "a.tif", "--overwrite"),
    }
    times = np.median([[seconds(call) for call in calls.values()] for _ in range(3)], axis=0)
    for name, value in zip(calls, times, strict=True):
        print(f"{name}: {value:.2f} s, {value / times[1]:.2f} of the imports", flush=True)


def toolkit():
    """On the grid of a photograph, with the cut probabilities of the model `photo`."""
    look = FrameInference(
        gs.load_model("photo"), to_rgb8(skimage.data.rocket()[:321, :481]), (1, 1), 60, lambda *_: None
    )
    edges = look.score("pixels").base
    graph, probability, x = edges.graph, edges.probability, torch.randn(321 * 481, 16)
    go.geodesic_lift(go.grid_graph((4, 4)), torch.zeros(24), radius=2)
    start, (lifted, far) = time.perf_counter(), go.geodesic_lift(graph, probability, radius=5)
    print(f"\ngraph_ops on {look.grid}, seconds\ngeodesic_lift, radius 5: {time.perf_counter() - start:.2f}")
    costs, far_costs = go.cut_costs(probability), go.cut_costs(far)
    pairs, far_pairs = (torch.stack(one.edges(), 1).numpy().astype(np.uint64) for one in (graph, lifted))
    base = bic.graph.UndirectedGraph.from_edges(graph.num_nodes(), pairs)
    calls = {
        "elf's solve of that problem": partial(lifted_multicut_gaec, base, costs.numpy(), far_pairs, far_costs.numpy()),
        "lifted_multicut": partial(go.lifted_multicut, graph, costs, lifted, far_costs),
        "multicut": partial(go.multicut, graph, costs),
        "grid_graph": partial(go.grid_graph, look.grid),
        "MPGNN.published(16) on DGL": torch.no_grad()(partial(go.MPGNN.published(16), graph, x)),
        "MPGNN.published(16) on a Grid": torch.no_grad()(partial(go.MPGNN.published(16), go.Grid(look.grid), x)),
    }
    for name, call in calls.items():
        print(f"{name}: {seconds(call):.2f}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as place:
        start_up(Path(place))
    toolkit()
