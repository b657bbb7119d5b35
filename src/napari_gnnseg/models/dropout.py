"""Dropout that draws from a training run's own random generator, and so leaves torch's global one alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor, nn

_generator: ContextVar[torch.Generator | None] = ContextVar("generator", default=None)


@contextmanager
def seeded_dropout(seed: int) -> Iterator[None]:
    """Make every `Dropout` that this thread runs within the block follow from ``seed``."""
    token = _generator.set(torch.Generator().manual_seed(seed))
    try:
        yield
    finally:
        _generator.reset(token)


class Dropout(nn.Module):
    """In training, set a random ``share`` of the channels (axis 1) of each example (axis 0) to zero."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self.share = share

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.share == 0:
            return x
        shape = x.shape[:2] + (1,) * (x.ndim - 2)
        kept = torch.empty(shape).bernoulli_(1 - self.share, generator=_generator.get())
        return x * (kept / (1 - self.share)).to(x)
