"""The other frames' votes on each pixel, which follow the motion for as long as the colour stays the same."""

import numpy as np
import torch

from graph_ops import Flow, warps_around

# The change of colour, in 8-bit steps of Lab, at which a pixel is no longer taken to be the same one.
_TOLERANCE = 15
# The weight of a vote for neither side.
_ABSTENTION = 0.3


class Motion:
    """The motion within an object's crop, whose ``colours`` are (T, C, Z, Y, X).

    Without a ``flow`` the pixels stand still, which is a fair guess because the crop follows its object.
    """

    def __init__(self, colours: np.ndarray, in_image: np.ndarray, flow: Flow | None) -> None:
        count = len(colours)
        self._warps = None if flow is None else [warps_around(flow, t, 1) for t in range(count)]
        self._steps = [(t, t - 1) for t in range(1, count)], [(t, t + 1) for t in reversed(range(count - 1))]
        here, there = np.array([*self._steps[0], *self._steps[1]]).T
        change = np.empty((len(here), *colours.shape[2:]), np.float32)
        for t, other, out in zip(here, there, change, strict=True):
            np.square(self._pull(colours[other], t, other) - colours[t]).sum(0, out=out)
        # In a noisy movie, all colours change.
        tolerance = max(_TOLERANCE**2, 2 * float(np.median(change.ravel()[:: change.size // 10_000 | 1])))
        gates = np.exp(np.divide(change, np.float32(-2 * tolerance), out=change), out=change)
        gates *= in_image[here]
        self._gates = gates.reshape(2, count - 1, *gates.shape[1:])

    def votes(self, signed: np.ndarray, memory: float) -> np.ndarray:
        """Average the other frames' ``signed`` masks, with weights that fall by ``memory`` for each frame away.

        The result tends to 0 where few frames can be followed.
        """
        own = np.full((len(signed), 2, *signed.shape[1:]), 1 - memory, np.float32)
        own[:, 0] *= signed
        total = np.zeros_like(own)
        for steps, gates in zip(self._steps, self._gates, strict=True):
            carried = np.zeros_like(own[0])
            for (t, other), gate in zip(steps, gates, strict=True):
                carried = self._pull(own[other] + memory * carried, t, other) * gate
                total[t] += carried
        return total[:, 0] / (total[:, 1] + _ABSTENTION)

    def _pull(self, fields: np.ndarray, t: int, other: int) -> np.ndarray:
        if self._warps is None:
            return fields
        return self._warps[t][other].pull(torch.from_numpy(fields[:, 0])).numpy()[:, None]
