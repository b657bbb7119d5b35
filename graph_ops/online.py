"""Spectral filtering of a stream, in memory that does not grow with its length."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor

from graph_ops.spectral import spectral_vote
from graph_ops.warping import Flow


class StreamFrame(NamedTuple):
    """One frame of the arguments of `spectral_vote`."""

    unary: Tensor
    pairwise: Tensor | None = None
    flow: Flow | None = None
    """Between the frame before and this one, (D, *space) each way. That of the first frame is not read."""


def spectral_stream(frames: Iterable[Tensor | StreamFrame], *, window: int = 16, **options: Any) -> Iterator[Tensor]:
    """`spectral_vote` on windows that overlap by half, each starting from the result of the one before.

    Every frame lies in two windows, so it gets twice the ``iterations``, and is yielded after the second.

    Examples
    --------
    >>> import torch
    >>> sum(1 for _ in spectral_stream((torch.rand(8, 8) for _ in range(30)), window=8, iterations=1))
    30
    """
    if window < 2:
        raise ValueError(f"window is {window}. Pass 2 or more.")
    source = (frame if isinstance(frame, StreamFrame) else StreamFrame(frame) for frame in frames)
    older: list[StreamFrame] = []
    warm: list[Tensor] = []
    while (newer := list(islice(source, window // 2))) or older:
        unary, pairwise, flows = zip(*older, *newer, strict=True)
        result = spectral_vote(
            torch.stack(unary),
            None if pairwise[0] is None else torch.stack(pairwise),
            start=torch.stack([*warm, *unary[len(warm) :]]),
            flow=Flow(*map(torch.stack, zip(*flows[1:], strict=True))) if any(flows[1:]) else None,
            **options,
        )
        yield from result[: len(older)]
        older, warm = newer, list(result[len(older) :])
