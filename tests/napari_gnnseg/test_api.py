import pickle
import subprocess
import sys

import numpy as np
import pytest
import skimage.data
import torch
from skimage.measure import label

import napari_gnnseg as gs
from graph_ops import MPGNN
from napari_gnnseg.core import blocks
from napari_gnnseg.core.devices import resolve_device
from napari_gnnseg.core.options import METHODS
from napari_gnnseg.metrics.regions import region_scores
from napari_gnnseg.segmentation import problem


def overlap(labels, mask):
    found = labels == np.bincount(labels[mask]).argmax()
    return (found & mask).sum() / (found | mask).sum()


@pytest.mark.parametrize("method", METHODS)
def test_every_method_finds_a_disc(draw_disc, method):
    picture, inside = draw_disc((150, 200), (70, 90), 45)
    labels = gs.segment(picture, model="photo", method=method)
    assert labels.dtype == np.uint32
    assert overlap(labels, inside) > 0.97
    assert overlap(labels, ~inside) > 0.97


@pytest.mark.parametrize("method", METHODS)
def test_objects_are_connected_and_numbered_from_one(method):
    labels = gs.segment(skimage.data.astronaut(), method=method, detail=0.7)
    assert labels.min() == 1
    assert label(labels, connectivity=1).max() == labels.max() == len(np.unique(labels)) > 5


@pytest.mark.parametrize("method", METHODS)
def test_detail_gives_more_objects_and_cut_equals_segment(photo, method):
    graph = pickle.loads(pickle.dumps(gs.build_graph(photo, method=method)))
    few, some, many = (graph.cut(detail=detail) for detail in (0, 0.5, 1))
    assert few.max() < some.max() < many.max()
    np.testing.assert_array_equal(some, gs.segment(photo, method=method))


@pytest.mark.parametrize(("method", "kernel"), [("pixels", "u_mul_e_sum"), ("lifted", "u_add_e_min")])
def test_pixel_methods_run_on_dgl_graphs(photo, method, kernel, monkeypatch):
    dgl = pytest.importorskip("dgl")
    graphs = {}

    def spy(owner, name, position):
        original = getattr(owner, name)

        def record(*arguments, **options):
            graphs[name] = arguments[position]
            return original(*arguments, **options)

        monkeypatch.setattr(owner, name, record)

    spy(MPGNN, "forward", 1)
    spy(dgl.ops, kernel, 0)
    spy(problem, "multicut" if method == "pixels" else "lifted_multicut", 0)
    gs.segment(photo, method=method, device="cpu")
    assert [(type(graph), graph.num_nodes()) for graph in graphs.values()] == [(dgl.DGLGraph, 120 * 180)] * 3


def test_a_large_photograph_gets_the_objects_of_a_small_one():
    import cv2

    small = skimage.data.coffee()
    labels = gs.segment(cv2.resize(small, (4200, 2800), interpolation=cv2.INTER_CUBIC))
    assert labels.max() < 100
    assert region_scores(labels[3::7, 3::7], gs.segment(small)[None]).rand_index > 0.93


def test_boundaries_are_at_full_resolution(draw_disc):
    picture, inside = draw_disc((2000, 3000), (900, 1400), 600)
    labels = gs.segment(picture, model="photo")
    # A cell is 12 pixels wide here, so a boundary on the cells would be off by 3 pixels on average.
    wrong = (labels == labels[900, 1400]) != inside
    assert wrong.sum() / (2 * np.pi * 600) < 0.7


@pytest.mark.parametrize("method", ["regions", "pixels"])
@pytest.mark.parametrize("shape", [(128, 128), (65, 65)])
def test_an_object_over_a_block_corner_has_no_seam(draw_disc, shape, method, monkeypatch):
    monkeypatch.setattr(blocks, "SCENE", (64 if shape[0] > 100 else 16, 48))
    assert len(blocks.split(shape, scene=True)) >= 4
    picture, inside = draw_disc(shape, np.divide(shape, 2), shape[0] / 3)
    labels = gs.segment(picture, model="photo", method=method)
    assert overlap(labels, inside) > 0.95
    assert overlap(labels, ~inside) > 0.95


def test_padding_leaves_no_strip_along_the_border():
    grass = gs.segment(skimage.data.camera(), model="photo")[400:]
    assert (grass[:, -1] == grass[:, -15]).mean() > 0.8


def test_a_small_diameter_finds_smaller_objects():
    picture = skimage.data.astronaut()
    assert gs.segment(picture, diameter=60).max() > 1.5 * gs.segment(picture, diameter=300).max()


def test_spacing_undoes_a_stretch(photo):
    labels = gs.segment(photo.repeat(3, axis=0), spacing=(1, 3), diameter=360)
    assert region_scores(labels[1::3], gs.segment(photo, diameter=120)[None]).rand_index > 0.95


def test_progress_is_reported_and_can_cancel(photo):
    stack, calls = np.stack([photo] * 3), []
    gs.segment(stack, axes="IYXC", progress=lambda *call: calls.append(call))
    assert list(dict.fromkeys(calls)) == [("segment", n, 3) for n in range(4)] + [("cut", n, 3) for n in range(3)]

    def cancel(stage, done, total):
        if done == 1:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        gs.segment(stack, axes="IYXC", progress=cancel)


@pytest.mark.parametrize(
    ("cuda", "mps", "expected"), [(True, True, "cuda"), (False, True, "mps"), (False, False, "cpu")]
)
def test_auto_device(monkeypatch, cuda, mps, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: int(cuda))
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    monkeypatch.setattr("napari_gnnseg.core.devices._works", lambda gpu: True)
    assert resolve_device("auto").type == expected


def test_float32_hardware_gets_much_the_same_objects(photo, monkeypatch):
    expected = gs.segment(photo)
    monkeypatch.setattr("napari_gnnseg.core.devices.fast_dtype", lambda device: torch.float32)
    assert region_scores(gs.segment(photo), expected[None]).rand_index > 0.95


def run_python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_the_package_and_the_widget_import_neither_torch_nor_dgl():
    modules = "import sys, napari_gnnseg, napari_gnnseg.cli, napari_gnnseg.widgets.segment.widget"
    assert run_python(f"{modules}; print({{'torch', 'dgl'}} & set(sys.modules))") == "set()"


def test_the_api_needs_no_qt_no_dgl_and_no_hub():
    code = """
import sys
sys.modules.update(dict.fromkeys(["napari", "qtpy", "PyQt6", "magicgui", "dgl", "transformers", "huggingface_hub"]))
import napari_gnnseg as gs, skimage.data
print(min(gs.segment(skimage.data.coffee()[::4, ::4], method=method).max() for method in ("regions", "lifted")))
"""
    assert int(run_python(code)) > 1
