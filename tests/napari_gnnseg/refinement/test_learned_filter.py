import numpy as np
import pytest
import skimage.data
import tifffile
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import napari_gnnseg as gs
from napari_gnnseg.models.refiner import BASIC_CHANNELS, Refiner, load_refiner
from napari_gnnseg.refinement.appearance import cluster, linear_fit, local_fit, motion_fit, snap
from napari_gnnseg.training.loop import Run
from napari_gnnseg.training.recipes import refiner as recipe
from napari_gnnseg.training.recipes.refiner_clips import Clip, find_sequences, real_clip


def sides_of(mask):
    return torch.from_numpy(np.stack([~mask, mask])).float()


@pytest.mark.parametrize("fit", ["local", "linear", "motion"])
def test_a_fit_to_a_faulty_mask_finds_the_whole_object(moving_disc, fit):
    truth = moving_disc(4, speed=0)
    mask = truth.copy()
    mask[:, :26] = False
    values = torch.from_numpy(np.random.default_rng(0).normal(5 * truth, 0.2)).float()[:, None]
    scores = {
        "local": lambda: local_fit(cluster(values, 4), sides_of(mask), 40),
        "linear": lambda: linear_fit(torch.cat([values, torch.ones_like(values)], 1), sides_of(mask), 0.01),
        "motion": lambda: motion_fit(values, sides_of(mask)),
    }[fit]()
    assert (mask != truth).any()
    assert_array_equal(scores > 0, truth)


def test_snapping_stops_at_an_edge():
    passing, maps = torch.full((2, 1, 8, 12), 0.9), torch.ones(1, 8, 12)
    passing[1, ..., 5] = 0
    maps[..., 6:] = -1
    maps[..., 3], maps[..., 9] = -1, 1
    assert_array_equal(snap(maps, passing)[0, 0] > 0, np.arange(12) < 6)


def test_the_loss_reaches_every_weight_through_the_spectral_iteration():
    torch.manual_seed(0)
    network = Refiner().small
    verdict = network(torch.randn(3, 2, BASIC_CHANNELS, 9, 11), torch.randn(2, 2 * BASIC_CHANNELS + 2))
    verdict.evidence.square().sum().backward()
    assert all(weight.grad.any() for weight in network.parameters())
    assert_array_equal(network.out.weight.grad.flatten(1).any(1), [False, True, True])


def test_the_brightness_and_type_of_a_movie_of_cells_do_not_matter(moving_disc):
    truth = moving_disc(6, speed=1)
    rough = ndimage.gaussian_filter(truth + np.random.default_rng(0).normal(0, 1.5, truth.shape), (0, 3, 3)) > 0.5
    movie = np.random.default_rng(1).normal(60 + 100 * truth, 8).astype(np.uint8)
    refined = gs.refine(rough, image=movie)
    assert (refined != truth).sum() < 0.5 * (rough != truth).sum()
    for other in (movie * np.uint16(200), movie * 1e-12, movie - 1e4):
        assert (gs.refine(rough, image=other) != refined).sum() < 4


def test_the_recipe_resumes_to_the_same_weights(moving_disc, tmp_path, monkeypatch):
    truth = moving_disc(6, (96, 110), (48, 50), 35, 1)
    clip = Clip(np.where(truth[..., None], skimage.data.coffee()[:96, :110], 40), truth.astype(np.int32))
    monkeypatch.setattr(recipe, "real_clip", lambda *_, **__: clip)
    monkeypatch.setattr(recipe, "cell_clip", lambda *_: clip._replace(labels=0 * clip.labels))
    (tmp_path / "DAVIS-train/masks").mkdir(parents=True)
    tifffile.imwrite(tmp_path / "DAVIS-train/masks/a.tif", clip.labels)
    run, weights = Run(2, checkpoint=tmp_path / "work"), []
    for _ in range(2):
        torch.manual_seed(0)
        refiner = Refiner()
        first = refiner.large.out.weight.detach().clone()
        examples = recipe.make_examples(find_sequences(tmp_path), 1, torch.device("cpu"), run, large=True)
        recipe.train_filter(refiner.large, examples, run, pixels=1, stage="large")
        weights.append(refiner.large.out.weight.detach())
        monkeypatch.setattr(recipe, "real_clip", None)
    assert not torch.equal(weights[0], first)
    assert torch.equal(*weights)
    refiner.save(tmp_path / "out")
    assert_allclose(
        load_refiner(torch.device("cpu"), tmp_path / "out").large.out.weight.detach(), weights[0], atol=1e-3
    )
    with pytest.raises(ValueError, match="no masks in DAVIS-train"):
        find_sequences(tmp_path / "out")


def test_the_recipe_learns_from_the_masks_that_video_found(moving_disc, tmp_path):
    truth = moving_disc(6, (96, 110), (48, 50), 38, 1)
    found = truth & (np.arange(96)[:, None] > 30)
    files = tmp_path / "movie.tif", tmp_path / "masks/a.tif"
    stacks = np.where(truth[..., None], skimage.data.coffee()[:96, :110], 40), truth * np.uint8(1), found * np.uint8(3)
    for path, stack in zip([*files, tmp_path / "found/a.tif"], stacks, strict=True):
        path.parent.mkdir(exist_ok=True)
        tifffile.imwrite(path, stack)
    rng = np.random.default_rng(0)
    clip = real_clip(rng, files, small=False)
    assert_array_equal(clip.found, (clip.labels > 0) & (np.arange(96)[:, None] > 30))
    with torch.no_grad():
        example = next(recipe._examples(rng, clip, torch.device("cpu"), large=True, real=True))
    assert_allclose(example.shares.sum((0, 2, 3))[:3] / 255, [found.sum(), 0, (truth & ~found).sum()])
