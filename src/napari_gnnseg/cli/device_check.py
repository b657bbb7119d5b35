"""Comparing a GPU with the CPU, and measuring its speed, on sample data that needs no download."""

import logging
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

import napari_gnnseg as gs
from graph_ops import spectral_filter
from napari_gnnseg.metrics.regions import region_scores
from napari_gnnseg.plugin import samples
from napari_gnnseg.segmentation.scale import resize

_FRAME = 480, 854


def agreement(device: torch.device) -> Iterator[tuple[str, float, float]]:
    """Yield the name of each test, its score, and the least score that reduced precision can explain.

    A score of 1 means that the device and the CPU give equal results.
    """
    logging.getLogger("napari_gnnseg").setLevel(logging.WARNING)
    photo, nuclei = samples.coffee()[0][0][::4, ::4], samples.time_lapse()[0][0][:2, :128, :128]
    volume = samples.nuclei_3d()[0][0][:12, :64, :64]
    movie, masks = (layer[0][:8, ::2, ::2] for layer in samples.noisy_masks())
    calls: dict[str, Callable[..., np.ndarray]] = {
        "photo": lambda **on: gs.segment(np.stack([photo, photo[::-1]]), axes="IYXC", model="photo", **on),
        "lifted": lambda **on: gs.segment(photo[:60, :80], model="photo", method="lifted", **on),
        "nuclei": lambda **on: gs.segment(volume, axes="ZYX", spacing=(3, 1, 1), model="nuclei", **on),
        "cells": lambda **on: gs.segment(nuclei, axes="IYX", model="cells", **on),
        "refine": lambda **on: gs.refine(masks, image=movie, **on),
    }
    for name, call in calls.items():
        found, expected = (call(device=str(place), progress=False) for place in (device, "cpu"))
        yield name, region_scores(found, expected[None]).rand_index, 0.95
    clip = torch.from_numpy(movie[..., 1] / np.float32(255))
    results = [spectral_filter(clip.to(place)).cpu().flatten() for place in (device, "cpu")]
    yield "spectral filter", float(results[0] @ results[1]), 0.999
    truth, losses = gs.segment(nuclei, axes="IYX", device="cpu", progress=False), list[float]()
    for place in (device, "cpu"):
        gs.train(nuclei, truth, axes="IYX", steps=3, device=str(place), progress=False, on_loss=losses.append)
    totals = sum(losses[:3]), sum(losses[3:])
    yield "training", min(totals) / max(totals), 0.9


def throughput(device: torch.device) -> Iterator[tuple[str, float]]:
    """Yield the description and the rate of each speed test."""
    logging.getLogger("napari_gnnseg").setLevel(logging.WARNING)
    count = 8 if device.type == "cpu" else 128
    picture = resize(samples.coffee()[0][0], _FRAME)
    stack = np.stack([np.roll(picture, 5 * shift, 1) for shift in range(count)])
    clip = torch.from_numpy(stack[..., 1] / np.float32(255)).to(device)

    def rate(call: Callable[[], Any]) -> float:
        call()
        start = time.perf_counter()
        call()
        return count / (time.perf_counter() - start)

    # Reading a value waits for the device.
    yield "frames/s through five spectral iterations", rate(lambda: float(spectral_filter(clip).sum()))
    end_to_end = rate(lambda: gs.segment(stack, axes="IYXC", model="photo", device=str(device), progress=False))
    yield "images/s with photo, end to end", end_to_end
