"""The other frames' votes on each pixel, which follow the motion for as long as the colour stays the same."""

from collections.abc import Iterator

import torch
from torch import Tensor

from graph_ops import Flow, warps_around

# The change of colour, in 8-bit steps of Lab, at which a pixel is no longer taken to be the same one.
_TOLERANCE = 15
# The weight of a vote for neither side.
_ABSTENTION = 0.3


def votes(signed: Tensor, colours: Tensor, in_image: Tensor, flow: Flow | None, *memories: float) -> Iterator[Tensor]:
    """Average the other frames' ``signed`` masks, with weights that fall by each of the ``memories`` per frame.

    The result tends to 0 where the ``colours`` (T, C, ...) can be followed for only few frames. Without a ``flow``
    the pixels stand still, which is a fair guess because the crop follows its object.
    """
    steps = [(t, t - 1) for t in range(1, len(signed))] + [(t, t + 1) for t in reversed(range(len(signed) - 1))]
    warps = None if flow is None else [warps_around(flow, t, 1) for t in range(len(signed))]

    def pull(fields: Tensor, t: int, other: int) -> Tensor:
        return fields if warps is None else warps[t][other].pull(fields)

    if flow is None:
        change = colours.diff(dim=0).square_().sum(1)
        change = torch.cat([change, change.flip(0)])
    else:
        change = torch.stack([pull(colours[other], t, other).sub_(colours[t]).square_().sum(0) for t, other in steps])
    # In a noisy movie, all colours change.
    tolerance = (2 * change.flatten()[:: change.numel() // 2000 | 1].median()).clamp(min=_TOLERANCE**2)
    gates = change.div_(-2 * tolerance).clamp_(min=-20).exp_().mul_(in_image[[t for t, _ in steps]])
    for memory in memories:
        total = signed.new_zeros(len(signed), 2, *signed.shape[1:])
        own, carried = torch.stack([signed, torch.ones_like(signed)], 1).mul_(1 - memory).unbind(), total[0]
        for (t, other), gate in zip(steps, gates.unbind(), strict=True):
            # Each way starts afresh at one end of the window.
            kept = memory * (0 < other < len(signed) - 1)
            carried = pull(own[other].add(carried, alpha=kept), t, other).mul_(gate)
            total[t].add_(carried)
        del own
        yield total[:, 0] / total[:, 1].add_(_ABSTENTION)
