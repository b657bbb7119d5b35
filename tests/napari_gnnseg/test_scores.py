"""Floors for the scores of every shipped model, and of `refine`, on a few real images.

The images are from training and validation data, so the figures guard against faults and say nothing of accuracy.
Each floor lies a little below the measured score, to allow for other processors.
"""

import h5py
import numpy as np
import pytest
from PIL import Image

import napari_gnnseg as gs
from graph_ops import MPGNN
from napari_gnnseg.benchmarking.bsds import examples
from napari_gnnseg.metrics.instances import ap50
from napari_gnnseg.metrics.masks import jaccard
from napari_gnnseg.metrics.regions import pool_scores, region_scores
from napari_gnnseg.models.catalog import DINO, SAM, VGG


def read(paths):
    return [np.asarray(Image.open(path)) for path in paths]


def clip(folder, count=10):
    return np.stack(read(sorted(folder.iterdir())[:count]))


def mean_j(masks, truths):
    return np.mean([jaccard(mask > 0, truth > 0) for mask, truth in zip(masks, truths, strict=True)])


@pytest.mark.parametrize(
    ("model", "downloads", "count", "floor"),
    [("photo", (), 8, 0.675), ("photo-large", (SAM, DINO), 4, 0.76), ("paper", (VGG,), 2, 0.62)],
)
def test_covering_on_bsds500(bsds, need_encoders, model, downloads, count, floor):
    need_encoders(*downloads)
    chosen = examples(bsds, "val")[::12][:count]
    scores = pool_scores(region_scores(gs.segment(one.image(), model=model), one.truths()) for one in chosen)
    assert scores.covering > floor


def test_nuclei_on_dsb2018(data_set):
    folder = data_set("DSB2018") / "train"
    # The last 64 images are the validation split.
    paths = sorted((folder / "images").glob("*.png"))[-64::4]
    truths = read(folder / "labels" / path.name for path in paths)
    scores = [ap50(gs.segment(image, model="nuclei"), truth) for image, truth in zip(read(paths), truths, strict=True)]
    assert np.mean(scores) > 0.77


@pytest.mark.parametrize(
    ("model", "name", "floor"),
    [("nuclei", "MoNuSeg", 0.64), ("cells", "Cellpose", 0.7), ("cells", "Usiigaci", 0.8), ("cells", "LIVECell", 0.48)],
)
def test_the_default_model_on_stained_tissue_and_cells(data_set, model, name, floor):
    folder = data_set("microscopy") / model / name / "train"
    # The fifth image is the first that is held out for validation.
    path = sorted((folder / "images").iterdir())[4]
    image, truth = (x[:400, :400] for x in read([path, folder / "labels" / f"{path.stem}.png"]))
    graph = gs.build_graph(image)
    assert graph.model == model
    assert ap50(graph.cut(), truth) > floor


def test_membranes_on_flyem(data_set):
    folder = data_set("FlyEM-gala")
    # The last quarter along X is the validation split.
    with h5py.File(folder / "train-image.h5") as images, h5py.File(folder / "train-gt.lzf.h5") as truths:
        volume, truth = images["stack"][..., 150:], truths["stack"][..., 150:]
    labels = gs.segment(volume, axes="ZYX", model="membranes")
    assert region_scores(labels[truth > 0], truth[truth > 0][None]).covering > 0.95


def test_video_on_davis(data_set, need_encoders):
    folder = data_set("DAVIS2016")
    need_encoders(SAM, DINO)
    labels = gs.segment(clip(folder / "JPEGImages/480p/horsejump-high"), axes="TYXC", model="video")
    assert mean_j(labels, clip(folder / "Annotations/480p/horsejump-high")) > 0.86


def test_refine_improves_published_masks(data_set):
    folder = data_set("DAVIS2016")
    masks, truths = (
        clip(folder / "Results/Segmentations/480p/fseg/blackswan"),
        clip(folder / "Annotations/480p/blackswan"),
    )
    refined = gs.refine(masks, image=clip(folder / "JPEGImages/480p/blackswan"))
    assert mean_j(refined, truths) - mean_j(masks, truths) > 0.027


def test_refine_restores_a_lost_frame_without_the_movie(data_set):
    truths = clip(data_set("DAVIS2016") / "Annotations/480p/car-shadow")
    masks = truths.copy()
    masks[5] = 0
    assert jaccard(gs.refine(masks)[5] > 0, truths[5] > 0) > 0.97


@pytest.mark.parametrize("colour", [True, False])
def test_the_default_segment_passes_its_messages_on_dgl(photo, draw_nuclei, colour, monkeypatch):
    dgl = pytest.importorskip("dgl")
    scored, summed = [], []

    def recording(function, graphs, position):
        def record(*arguments, **options):
            graphs.append(arguments[position])
            return function(*arguments, **options)

        return record

    monkeypatch.setattr(MPGNN, "forward", recording(MPGNN.forward, scored, 1))
    monkeypatch.setattr(dgl.ops, "u_mul_e_sum", recording(dgl.ops.u_mul_e_sum, summed, 0))
    gs.segment(photo if colour else draw_nuclei((64, 64), [(30, 22), (30, 40)], 10)[0], device="cpu")
    region_graph = scored[-1]
    assert isinstance(region_graph, dgl.DGLGraph)
    assert summed[-1].num_nodes() == region_graph.num_nodes() > 1
