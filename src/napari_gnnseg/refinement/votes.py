"""The other frames' votes on each pixel, which follow the motion for as long as the colour stays the same."""

import torch
from torch import Tensor

from graph_ops import Flow, warps_around

# The change of colour, in 8-bit steps of Lab, at which a pixel is no longer taken to be the same one.
_TOLERANCE = 15
# The weight of a vote for neither side.
_ABSTENTION = 0.3


class Motion:
    """The motion within an object's crop, whose ``colours`` are (T, C, ...).

    Without a ``flow`` the pixels stand still, which is a fair guess because the crop follows its object.
    """

    def __init__(self, colours: Tensor, in_image: Tensor, flow: Flow | None) -> None:
        count = len(colours)
        self._warps = None if flow is None else [warps_around(flow, t, 1) for t in range(count)]
        self._steps = [(t, t - 1) for t in range(1, count)], [(t, t + 1) for t in reversed(range(count - 1))]
        if flow is None:
            change = colours.diff(dim=0).square_().sum(1)
            change = torch.cat([change, change.flip(0)])
        else:
            steps = [*self._steps[0], *self._steps[1]]
            change = colours.new_empty(len(steps), *colours.shape[2:])
            for index, (t, other) in enumerate(steps):
                change[index] = self._pull(colours[other], t, other).sub_(colours[t]).square_().sum(0)
        # In a noisy movie, all colours change.
        tolerance = (2 * change.flatten()[:: change.numel() // 2000 | 1].median()).clamp(min=_TOLERANCE**2)
        gates = change.div_(-2 * tolerance).clamp_(min=-20).exp_().unflatten(0, (2, count - 1))
        gates[0] *= in_image[1:]
        gates[1] *= in_image[:-1].flip(0)
        self._gates = gates

    def votes(self, signed: Tensor, memory: float) -> Tensor:
        """Average the other frames' ``signed`` masks, with weights that fall by ``memory`` for each frame away.

        The result tends to 0 where few frames can be followed.
        """
        own = torch.stack([signed, torch.ones_like(signed)], 1).mul_(1 - memory)
        total = torch.zeros_like(own)
        owns, totals = own.unbind(), total.unbind()
        for steps, gates in zip(self._steps, self._gates, strict=True):
            carried = torch.zeros_like(owns[0])
            for (t, other), gate in zip(steps, gates.unbind(), strict=True):
                carried = self._pull(owns[other].add(carried, alpha=memory), t, other).mul_(gate)
                totals[t].add_(carried)
        return total[:, 0] / (total[:, 1] + _ABSTENTION)

    def _pull(self, fields: Tensor, t: int, other: int) -> Tensor:
        return fields if self._warps is None else self._warps[t][other].pull(fields)
