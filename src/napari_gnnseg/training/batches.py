"""Drawing training batches ahead of time in other processes, so that a GPU never waits for them."""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from napari_gnnseg.training.loop import Run

Draw = Callable[[np.random.Generator], tuple[np.ndarray, ...]]
"""Makes one example."""


class Batches(Dataset[list[Tensor]]):
    """Each step's batch follows from the seed and the step alone, however many processes draw them."""

    def __init__(self, draw: Draw, size: int, run: Run, device: torch.device) -> None:
        self._draw, self._size, self._steps, self._seed, self._device = draw, size, run.steps, run.seed, device
        self._ahead: Any = None

    def __getitem__(self, step: int) -> list[Tensor]:
        rng = np.random.default_rng([self._seed, 5, step])
        examples = [self._draw(rng) for _ in range(self._size)]
        return [torch.from_numpy(np.stack(part)) for part in zip(*examples, strict=True)]

    def take(self, step: int) -> list[Tensor]:
        """Return the batch of ``step``. Steps must be taken in order, from any first one."""
        if self._device.type == "cpu":
            return self[step]
        if self._ahead is None:
            loader = DataLoader(
                self,
                batch_size=None,
                sampler=range(step, self._steps),
                num_workers=torch.get_num_threads(),
                worker_init_fn=_use_one_thread,
                generator=torch.Generator(),
            )
            self._ahead = iter(loader)
        return next(self._ahead)


def _use_one_thread(worker: int) -> None:
    cv2.setNumThreads(0)
    threadpool_limits(1)
