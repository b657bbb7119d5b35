"""Models of one object's appearance, fitted to the clip's own masks. Each scores the pixels from -1 to 1.

The fits take ``sides`` (2, T, Y, X): how much each pixel counts as outside the object, and as inside it.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

_SAMPLE, _ROUNDS = 2048, 4
# The reach of a local fit, in frames and in tiles.
_FRAMES, _TILES = 4.0, 0.7
_CERTAIN = 3.0
# So many values are weighted at a time, to save memory.
_BATCH = 1 << 19


def cluster(features: Tensor, count: int) -> Tensor:
    """Group ``features`` (T, C, Y, X) into ``count`` clusters by k-means, and return each pixel's cluster."""
    frames = features.flatten(2)
    frame, pixel = (torch.randint(size, (_SAMPLE,), generator=_seeded(size)) for size in frames.shape[::2])
    sample = frames[frame.to(frames.device), :, pixel.to(frames.device)]
    centres = sample[:count]

    def nearest(points: Tensor) -> Tensor:
        return torch.addmm(centres.square().sum(1) / -2, points, centres.T).max(1).indices

    for _ in range(_ROUNDS):
        members = (nearest(sample)[:, None] == torch.arange(count, device=sample.device)).float()
        centres = (members.T @ sample + 1e-3 * centres) / (members.sum(0)[:, None] + 1e-3)
    return torch.stack([nearest(frame.T).byte() for frame in frames]).unflatten(1, features.shape[2:])


def _seeded(seed: int) -> torch.Generator:
    return torch.Generator().manual_seed(seed)


def local_fit(codes: Tensor, sides: Tensor, tile: float) -> Tensor:
    """Score each pixel by how often its cluster in ``codes`` (T, Y, X) is inside, within about a ``tile`` of it."""
    length, count = len(codes), int(codes.max()) + 1
    y, x = (torch.arange(size, device=codes.device) / tile for size in codes.shape[1:])
    rows, columns = (int(size / tile) + 2 for size in codes.shape[1:])

    def place(row: Tensor, column: Tensor) -> Tensor:
        return (row.long()[:, None] * columns + column.long()) * count

    nearest, counts = place(y + 0.5, x + 0.5), sides.new_zeros(2, length, rows * columns * count)
    for t, frame in enumerate(codes):
        counts[:, t].scatter_add_(1, (nearest + frame).view(1, -1).expand(2, -1), sides[:, t].flatten(1))
    counts = counts.unflatten(2, (rows, columns, count))
    for axis, reach in enumerate((_FRAMES, _TILES, _TILES), 1):
        steps = torch.arange(counts.shape[axis], device=codes.device)
        apart = (steps[:, None] - steps).abs() / reach
        gaussian = (-0.5 * apart**2).softmax(0) * (apart < 3)
        counts = (counts.movedim(axis, -1) @ gaussian).movedim(-1, axis)
    pseudocount = 0.003 * min(tile**2, codes[0].numel())
    totals = counts.sum(-1, keepdim=True) + pseudocount
    prior = totals / totals.sum(0)
    # Half of the prior is taken out. With all of it, thin parts would lose to the ground around them.
    outside, inside = (counts + pseudocount * prior).log() - prior.log() / 2
    tables = ((inside - outside) / _CERTAIN).clamp(-1, 1).flatten(1)
    # Each pixel reads its cluster in the four tiles around it.
    corner, scores = place(y, x), []
    for table, frame in zip(tables, codes, strict=True):
        at = (corner + frame).flatten()
        around = [table[count * step :].index_select(0, at).view_as(frame) for step in (0, 1, columns, columns + 1)]
        above, below = around[0].lerp(around[1], x % 1), around[2].lerp(around[3], x % 1)
        scores.append(above.lerp(below, y[:, None] % 1))
    return torch.stack(scores)


def linear_fit(features: Tensor, sides: Tensor, ridge: float) -> Tensor:
    """Score each pixel by a ridge regression of the mask on ``features`` (T, C, Y, X), of which one is constant."""
    points, weights = features.flatten(2), sides.flatten(2)
    weights = weights / (2 * weights.sum((1, 2), keepdim=True) + 1e-3)
    count = _BATCH // points[0].numel() + 1
    batches = zip(points.split(count), weights.sum(0)[:, None].split(count), strict=True)
    gram = torch.cat([(some * weight) @ some.mT for some, weight in batches]).sum(0)
    moments = ((weights[1] - weights[0])[:, None] @ points.mT).sum(0)
    return (_solve(gram, moments.T, ridge).T @ points).view_as(sides[0]).clamp(-2, 2) / 2


def motion_fit(flow: Tensor, sides: Tensor) -> Tensor:
    """Score each pixel by whether its ``flow`` (T, C, Y, X) is nearer the object's affine motion or the ground's."""
    y, x = (torch.linspace(-1, 1, size, device=flow.device) for size in flow.shape[2:])
    basis = torch.stack(torch.broadcast_tensors(y[:, None], x, x.new_ones(()))).flatten(1)
    scores = []
    for steps, weights in zip(flow.flatten(2), sides.flatten(2).unbind(1), strict=True):
        weighted = weights[:, None] * basis
        affine = _solve(weighted @ basis.T, weighted @ steps.T, 1)
        ground, own = (affine.mT @ basis).sub_(steps).square_().sum(1).add_(0.25).sqrt_()
        scores.append((ground - own) / (ground + own))
    return torch.stack(scores).view_as(sides[0])


def _solve(gram: Tensor, moments: Tensor, ridge: float) -> Tensor:
    # The matrices are tiny, and not every device has a solver.
    return torch.linalg.solve(gram.cpu() + ridge * torch.eye(gram.shape[-1]), moments.cpu()).to(gram.device)


def snap(maps: Tensor, passing: Tensor) -> Tensor:
    """Smooth ``maps`` (..., T, Y, X) along rows and columns, as far as no edge is in the way.

    ``passing`` (2, T, Y, X) is the share that gets from each pixel to the next one down, and to the next across.
    This is the recursive domain transform of Gastal and Oliveira (2011).
    """
    for axis in (-2, -1, -2, -1):
        maps = maps.movedim(axis, 0).clone(memory_format=torch.contiguous_format)
        lines, shares = maps.unbind(), passing[axis].movedim(axis, 0).contiguous().unbind()
        steps = list(zip(lines, lines[1:], shares, strict=False))
        for before, line, share in steps:
            line.lerp_(before, share)
        for line, after, share in reversed(steps):
            line.lerp_(after, share)
        maps = maps.movedim(0, axis)
    return maps


def rescale(maps: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Resize the last two axes of ``maps`` to ``shape``."""
    planes = maps.reshape(-1, 1, *maps.shape[-2:])
    mode = "area" if 2 * shape[-1] < maps.shape[-1] and maps.device.type != "mps" else "bilinear"
    return F.interpolate(planes, shape[-2:], mode=mode).view(*maps.shape[:-2], *shape[-2:])
