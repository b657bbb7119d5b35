"""Making the foreground consistent over a window of frames, by the spectral filter."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.special import expit

from graph_ops import spectral_vote
from napari_gnnseg.video.motion import flow_of
from napari_gnnseg.video.spacetime_graph import ScoredFrame


def smooth(window: Sequence[ScoredFrame], core: slice) -> list[ScoredFrame]:
    """Apply the spectral filter along the flow, with colour as its pairwise channels."""
    if len(window) < 2:
        return list(window)
    unary = torch.from_numpy(expit(np.stack([frame.moving for frame in window]).clip(-8, 8)))
    colours = torch.from_numpy(np.stack([frame.motion.colours for frame in window])).permute(0, 3, 1, 2) / 255
    flow = flow_of([frame.motion for frame in window])
    shares = spectral_vote(unary, colours, alpha=1, kernel=3, iterations=1, flow=flow)
    logits = shares.logit(1e-4).numpy()
    return [frame._replace(moving=own) for frame, own in zip(window[core], logits[core], strict=True)]
