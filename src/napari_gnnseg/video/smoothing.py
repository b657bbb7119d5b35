"""Making the foreground consistent over a window of frames, by appearance and by the spectral filter."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from scipy.special import expit
from torch import Tensor
from torch.nn import functional as F

from graph_ops import spectral_vote
from napari_gnnseg.models.decoder import DESCRIPTOR
from napari_gnnseg.video.motion import flow_of
from napari_gnnseg.video.spacetime_graph import MOVING, ScoredFrame

REACH = 24
"""Every second frame within this distance votes, except the nearest ones, which make the same mistakes."""
_NEAREST = 2
# In logits: what a unanimous vote adds, and what is taken off in any case.
_WEIGHT, _BIAS = 2.0, 1.0
# The weight of colour beside the PCA features, and the temperature of the softmax over similarity.
_COLOUR, _TEMPERATURE = 0.5, 0.2


def vote_by_appearance(window: Sequence[ScoredFrame], core: slice) -> list[ScoredFrame]:
    """Adjust each superpixel's logit by the votes of the most similar superpixels in other frames."""
    features = [_appearance(frame) for frame in window]
    votes = [frame.regions.appearance[:, MOVING] for frame in window]
    adapted = []
    for t in range(len(window))[core]:
        frame, others = window[t], [u for u in range(t % 2, len(window), 2) if _NEAREST < abs(u - t) <= REACH]
        change = torch.full_like(votes[t], -_BIAS)
        if others:
            best = [(features[t] @ features[u].T).max(1) for u in others]
            similarity, nearest = map(torch.stack, zip(*best, strict=True))
            their_votes = torch.stack([votes[u][at] for u, at in zip(others, nearest, strict=True)])
            change += _WEIGHT * ((similarity / _TEMPERATURE).softmax(0) * their_votes).sum(0)
        blurred = cv2.GaussianBlur(change.numpy()[frame.superpixels], (0, 0), 1)
        adapted.append(frame._replace(moving=frame.moving + blurred))
    return adapted


def _appearance(frame: ScoredFrame) -> Tensor:
    regions = frame.regions
    pca_features = F.normalize(regions.descriptors[:, DESCRIPTOR:].unflatten(1, (-1, DESCRIPTOR)), dim=2).flatten(1)
    return F.normalize(torch.cat([pca_features, _COLOUR * regions.appearance[:, :3]], dim=1))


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
