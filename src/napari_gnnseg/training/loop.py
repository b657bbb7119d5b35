"""A seeded optimisation loop that can be killed and resumed."""

import io
import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from napari_gnnseg.core.progress import OnLoss, Report, silent
from napari_gnnseg.io.atomic import atomic
from napari_gnnseg.models.dropout import seeded_dropout
from napari_gnnseg.training.muon import Muon

log = logging.getLogger(__name__)
_SECONDS_BETWEEN_CHECKPOINTS = 60
# The rate rises from zero during this share of the steps.
_WARM_UP = 0.03
_FEW_CHANNELS = 5


@dataclass(frozen=True)
class Run:
    """How long a training run lasts, where it is saved, and who is told of its progress."""

    steps: int
    seed: int = 0
    checkpoint: Path | None = None
    """The folder in which each stage is saved, as ``<stage>.pt``, and from which it resumes."""
    report: Report = silent
    on_loss: OnLoss | None = None
    """Called with the loss of each step."""


def fit(
    module: nn.Module,
    groups: Sequence[dict[str, Any]],
    loss_at: Callable[[int, np.random.Generator], Tensor],
    run: Run,
    *,
    stage: str,
) -> None:
    """Minimise ``loss_at(step, rng)`` over the parameter ``groups`` with `Muon`, on a cosine schedule.

    All of a step's randomness follows from the seed and the step's number, so a resumed run ends with the same
    weights as an undisturbed one. ``stage`` names the progress bar and the checkpoint file.
    """
    steps = run.steps
    checkpoint = None if run.checkpoint is None else run.checkpoint / f"{stage}.pt"
    optimiser = Muon([{**group, "peak": group["lr"]} for group in groups])
    start = 0
    if checkpoint is not None and checkpoint.exists():
        saved = torch.load(checkpoint, map_location="cpu", weights_only=True)
        module.load_state_dict(saved["module"])
        optimiser.load_state_dict(saved["optimiser"])
        start = saved["done"]
    module.train()
    losses, last_saved = [], time.monotonic()
    for step in range(start, steps):
        run.report(stage, step, steps)
        rng = np.random.default_rng([run.seed, 2, step])
        warm_up = min((step + 1) / (_WARM_UP * steps), 1)
        share = warm_up * (1 + math.cos(math.pi * step / steps)) / 2
        for group in optimiser.param_groups:
            group["lr"] = share * group["peak"]
        optimiser.zero_grad()
        with seeded_dropout(int(rng.integers(1 << 62))):
            loss = loss_at(step, rng)
        loss.backward()
        for group in optimiser.param_groups:
            norm = nn.utils.clip_grad_norm_(group["params"], 1.0)
            if not norm.isfinite():
                raise ValueError(
                    f"Training diverged at step {step + 1}: the gradient is NaN or infinite. Try another seed or base."
                )
        optimiser.step()
        losses.append(loss.item())
        if run.on_loss is not None:
            run.on_loss(losses[-1])
        if step + 1 == steps or time.monotonic() - last_saved > _SECONDS_BETWEEN_CHECKPOINTS:
            if checkpoint is not None:
                state = {"module": module.state_dict(), "optimiser": optimiser.state_dict(), "done": step + 1}
                _write_checkpoint(checkpoint, state)
            log.info(f"{stage}: step {step + 1} of {steps}, loss {np.mean(losses):.4f}")
            losses, last_saved = [], time.monotonic()
    module.eval()


def _write_checkpoint(path: Path, state: dict[str, Any]) -> None:
    # Python writes the file, because torch reports a full disk as a RuntimeError that does not name the cause.
    content = io.BytesIO()
    torch.save(state, content)
    with atomic(path) as partial:
        partial.write_bytes(content.getbuffer())


def rate_groups(module: nn.Module, *, rate: float, decay: float) -> list[dict[str, Any]]:
    """Split the trainable parameters into two groups for `fit`.

    Inner layers take orthogonal steps, with weight decay. Biases, and layers with few input or output channels
    (the first and the last), take plain Adam steps.
    """
    free = [weight for weight in module.parameters() if weight.requires_grad]
    inner = [weight for weight in free if weight.ndim > 1 and min(weight.shape[:2]) > _FEW_CHANNELS]
    rest = [weight for weight in free if not any(weight is other for other in inner)]
    return [
        {"params": inner, "lr": rate, "weight_decay": decay, "orthogonal": True},
        {"params": rest, "lr": rate, "weight_decay": 0.0},
    ]
