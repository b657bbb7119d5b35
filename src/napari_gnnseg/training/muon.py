"""The Muon optimiser, with which small convolutional networks learn in few steps."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.9
# A quintic that takes every singular value near to 1 in five rounds.
_QUINTIC = (3.4445, -4.775, 2.0315)
# The size of a usual Adam step, so that one rate suits both.
_ADAM_SIZE = 0.2


class Muon(torch.optim.AdamW):
    """AdamW, except that in groups marked ``orthogonal`` each layer steps along its orthogonalised momentum.

    That is the Muon of Jordan et al. (2024). torch's own takes no convolutions.
    """

    def __init__(self, groups: Sequence[dict[str, Any]]) -> None:
        super().__init__(groups, betas=(0.9, 0.99), fused=True)

    def step(self, closure: Any = None) -> Any:
        with torch.no_grad():
            for group in self.param_groups:
                for weight in group["params"] if group.get("orthogonal") else ():
                    momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                    self.state[weight].setdefault("step", torch.zeros(()))
                    momentum.lerp_(weight.grad, 1 - _MOMENTUM)
                    change = _orthogonalise(weight.grad.lerp(momentum, _MOMENTUM).flatten(1))
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                    weight.sub_(change.reshape(weight.shape), alpha=group["lr"] * _ADAM_SIZE * max(change.shape) ** 0.5)
                    weight.grad = None  # AdamW skips a parameter that has no gradient.
        return super().step(closure)


def _orthogonalise(matrix: Tensor) -> Tensor:
    """Approximate the nearest orthogonal matrix by Newton-Schulz iteration."""
    tall = len(matrix) > matrix.shape[1]
    x = matrix.T if tall else matrix
    x = x / (x.norm() + 1e-12)
    for _ in range(5):
        gram = x @ x.T
        x = _QUINTIC[0] * x + (_QUINTIC[1] * gram + _QUINTIC[2] * gram @ gram) @ x
    return x.T if tall else x
