"""A seeded optimisation loop that can be killed and resumed."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from napari_gnnseg.atomic import atomic
from napari_gnnseg.progress import Report

log = logging.getLogger(__name__)
_SECONDS_BETWEEN_CHECKPOINTS = 60
_WARM_UP = 0.03


def fit(
    module: nn.Module,
    groups: Sequence[dict[str, Any]],
    loss_at: Callable[[int, np.random.Generator], Tensor],
    *,
    steps: int,
    seed: int,
    checkpoint: Path,
    report: Report,
) -> None:
    """Minimise ``loss_at(step, rng)`` by AdamW over the parameter ``groups``, on a cosine schedule.

    All of a step's randomness follows from the seed and its number, so a resumed run ends with the same weights
    as an undisturbed one. The checkpoint's name is the stage that is reported.
    """
    optimiser = torch.optim.AdamW([{**group, "peak": group["lr"]} for group in groups], betas=(0.9, 0.99), fused=True)
    start = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, map_location="cpu", weights_only=True)
        module.load_state_dict(saved["module"])
        optimiser.load_state_dict(saved["optimiser"])
        start = saved["done"]
    module.train()
    losses, last_saved = [], time.monotonic()
    for step in range(start, steps):
        report(checkpoint.stem, step, steps)
        rng = np.random.default_rng([seed, 2, step])
        torch.manual_seed(int(rng.integers(1 << 62)))
        share = min((step + 1) / (_WARM_UP * steps), 1) * (1 + math.cos(math.pi * step / steps)) / 2
        for group in optimiser.param_groups:
            group["lr"] = share * group["peak"]
        optimiser.zero_grad()
        loss = loss_at(step, rng)
        loss.backward()
        for group in optimiser.param_groups:
            nn.utils.clip_grad_norm_(group["params"], 1.0, error_if_nonfinite=True)
        optimiser.step()
        losses.append(loss.item())
        if step + 1 == steps or time.monotonic() - last_saved > _SECONDS_BETWEEN_CHECKPOINTS:
            with atomic(checkpoint) as partial:
                torch.save(
                    {"module": module.state_dict(), "optimiser": optimiser.state_dict(), "done": step + 1},
                    partial,
                )
            log.info(f"{checkpoint.stem}: step {step + 1} of {steps}, loss {np.mean(losses):.4f}")
            losses, last_saved = [], time.monotonic()
    module.eval()
