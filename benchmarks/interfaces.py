"""Each feature through Python and the command, cold and warm; start-up; and graph_ops' own calls."""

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
from microscopy_speed import mirrored, seconds

import graph_ops as go
import napari_gnnseg as gs
from napari_gnnseg.core.intensity.normalisation import to_rgb8
from napari_gnnseg.plugin import samples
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


def features(folder):
    volume, lapse, (movie, masks) = samples.nuclei_3d()[0][0], samples.time_lapse()[0][0], samples.noisy_masks()
    cases = [
        ("segment", skimage.data.rocket(), "YXC", []),
        ("segment", mirrored(skimage.data.rocket(), (3000, 4000, 3)), "YXC", []),
        ("segment", volume, "ZYX", []),
        ("segment", mirrored(lapse, (20, 1024, 1024)), "TYX", ["--table", folder / "a.csv"]),
        ("refine", masks[0], "TYX", ["--image", folder / "movie.tif"]),
    ]
    tifffile.imwrite(folder / "movie.tif", movie[0])
    print("\nfeature, shape: seconds in Python, first and again; by the command")
    for name, image, axes, more in cases:
        tifffile.imwrite(folder / "in.tif", image)
        call = partial(
            getattr(gs, name), image, axes=axes, progress=False, **{"image": movie[0]} if name == "refine" else {}
        )
        command = process(GNNSEG, name, folder / "in.tif", "-o", folder / "a.tif", "--axes", axes, "--overwrite", *more)
        print(f"{name}, {image.shape}: {seconds(call):.2f}, {seconds(call):.2f}; {seconds(command):.2f}", flush=True)
    labels = gs.segment(lapse, axes="TYX", progress=False)
    large = np.tile(labels, (1, 4, 4))
    for name, call in {
        "measure": partial(gs.measure, large, image=large, axes="TYX"),
        "tracks": partial(gs.tracks, large),
        "100 steps of train": partial(gs.train, lapse[:3], labels[:3], axes="TYX", steps=100, progress=False),
    }.items():
        print(f"{name}: {seconds(call):.2f}", flush=True)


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
    parts = sys.argv[1:] or ["start-up", "features", "graph_ops"]
    with tempfile.TemporaryDirectory() as place:
        for title, part in (
            ("start-up", partial(start_up, Path(place))),
            ("features", partial(features, Path(place))),
            ("graph_ops", toolkit),
        ):
            if title in parts:
                part()
