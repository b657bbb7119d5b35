"""Spectral filtering over space and time (SFSeg): power iteration on the graph of all pixels, with no matrix."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial, reduce
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from graph_ops.warping import Flow, Warp, warps_around

_GPU_PIXELS = 1 << 26


def spectral_filter(
    unary: Tensor,
    pairwise: Tensor | None = None,
    *,
    p: float | Tensor = 0.2,
    alpha: float | Sequence[float] | Tensor = 0.5,
    kernel: int | Sequence[int] = 5,
    iterations: int = 5,
    start: Tensor | None = None,
    flow: Flow | None = None,
) -> Tensor:
    """Move a soft mask toward the leading eigenvector of a clip's graph, in which one object is one cluster.

    With ``C`` pairwise channels and a Gaussian ``G`` over space and time, pixels i and j are joined by::

        M_ij = s_i^p s_j^p (C - sum_c alpha_c (f_ci - f_cj)^2) G_ij

    Expanding the square turns ``M x`` into ``C + 2`` separable convolutions. Everything is differentiable.

    Parameters
    ----------
    unary : (T, Y, X) or (T, Z, Y, X) tensor
        ``s``, not negative. Nothing grows where it is 0, so soften a hard mask: see `fuse_masks`.
    pairwise : tensor of that shape, or (T, C, ...), optional
        ``f``. The default is ``unary``.
    p : float
    alpha : float, or one per channel
    kernel : odd int, or one per axis with time first
        Its standard deviation is ``(size - 1) / 4``.
    iterations : int
        A few clean a mask. Many shrink it to its one strongest cluster.
    start : tensor, optional
        The first ``x``. The default is ``unary``.
    flow : Flow, optional
        The frames around each frame are warped onto it first, except where the forward and backward flows disagree.

    Returns
    -------
    tensor
        In the shape of ``unary``, with norm 1 over the whole clip, so an empty frame stays faint; or all zero.

    References
    ----------
    Burceanu and Leordeanu, IJCAI 2020.

    Examples
    --------
    >>> import torch
    >>> mask = torch.full((5, 9, 9), 0.9)
    >>> mask[2, 4, 4] = 0.1
    >>> filtered = spectral_filter(mask)
    >>> bool(filtered[2, 4, 4] > 0.4 * filtered.max())
    True
    """
    x = unary if start is None else start
    product = _operator(unary, pairwise, alpha, kernel, iterations, x, flow)
    strengths, frames, scale = [_power(s, p) for s in _parts(unary, flow)], _parts(x, flow), x.new_ones(())
    for _ in range(iterations):
        frames = product(frames, scale, strengths)
        norm = torch.stack([torch.dot(frame.flatten(), frame.flatten()) for frame in frames]).sum()
        scale = norm.clamp(min=torch.finfo(norm.dtype).tiny).rsqrt()
    return torch.stack(frames).mul_(scale).view(unary.shape)


def spectral_vote(
    unary: Tensor,
    pairwise: Tensor | None = None,
    *,
    p: float | Tensor = 0.2,
    alpha: float | Sequence[float] | Tensor = 0.5,
    kernel: int | Sequence[int] = 5,
    iterations: int = 5,
    start: Tensor | None = None,
    flow: Flow | None = None,
) -> Tensor:
    """Apply `spectral_filter` to the object and to its background, and return the object's share of each pixel.

    An iteration is ``x = a / (a + b)``, with ``a = M(s) x`` and ``b = M(1 - s) (1 - x)``. So the result is a
    probability: it does not fade at a clip's ends, an empty frame stays empty, and a weak object does not lose to
    a strong one.

    Parameters
    ----------
    unary, pairwise, p, alpha, kernel, iterations, start, flow
        As for `spectral_filter`, with ``unary`` and ``start`` from 0 to 1.

    Returns
    -------
    tensor
        The probability of the object, in the shape of ``unary``.

    Examples
    --------
    >>> import torch
    >>> mask = torch.full((5, 9, 9), 0.9)
    >>> mask[2, 4, 4] = 0.1
    >>> bool(spectral_vote(mask).min() > 0.5)
    True
    """
    x = unary if start is None else start
    product = _operator(unary, pairwise, alpha, kernel, iterations, x, flow)
    if unary.max() > 1:
        raise ValueError("unary has values above 1. Pass probabilities.")
    inside, outside = [_power(s, p) for s in _parts(unary, flow)], [_power(1 - s, p) for s in _parts(unary, flow)]
    frames, one, tiny = _parts(x, flow), x.new_ones(()), torch.finfo(x.dtype).eps ** 2
    for _ in range(iterations):
        shares = zip(product(frames, one, inside), product([1 - x for x in frames], one, outside), strict=True)
        frames = [(a / (a + b).clamp(min=tiny)).clamp(0, 1) for a, b in shares]
    return torch.stack(frames).view(unary.shape)


class StreamFrame(NamedTuple):
    """One frame of the arguments of `spectral_vote`."""

    unary: Tensor
    pairwise: Tensor | None = None
    flow: Flow | None = None
    """Between the frame before and this one, (D, *space) each way. That of the first frame is not read."""


def spectral_stream(frames: Iterable[Tensor | StreamFrame], *, window: int = 16, **options: Any) -> Iterator[Tensor]:
    """Apply `spectral_vote` to a stream of frames, in memory that does not grow with its length.

    Every frame lies in two windows, so it gets twice the ``iterations``, and is yielded after the second.

    Parameters
    ----------
    frames : iterable of tensors or of StreamFrame
        The unary map of each frame, with any pairwise channels and flow.
    window : int
        The number of frames in a window. Windows overlap by half, and each starts from the result of the one before.
    **options
        Passed on to `spectral_vote`.

    Yields
    ------
    tensor
        The probability of the object in each frame.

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


def fuse_masks(masks: Tensor, weights: float | Sequence[float] | Tensor = 2.0, bias: float | Tensor = 0.0) -> Tensor:
    """Combine several tools' masks into one soft unary map, ``sigmoid(sum_c w_c (2 s_c - 1) + b)``.

    Parameters
    ----------
    masks : (T, C, ...) tensor
        ``s``: the masks of C tools, from 0 to 1.
    weights : float, or one per tool
        ``w``.
    bias : float
        ``b``.

    Returns
    -------
    (T, ...) tensor
        Values between 0 and 1.
    """
    votes = 2 * (masks if masks.is_floating_point() else masks.float()).movedim(1, -1) - 1
    return ((votes * torch.as_tensor(weights, dtype=votes.dtype, device=votes.device)).sum(-1) + bias).sigmoid()


def _at_once(clip: Tensor, flow: Flow | None) -> bool:
    """Whether to filter all frames together. That suits a GPU, while a CPU's cache holds one frame at a time."""
    return clip.device.type != "cpu" and flow is None and clip.numel() <= _GPU_PIXELS


def _parts(clip: Tensor, flow: Flow | None) -> list[Tensor]:
    return [clip] if _at_once(clip, flow) else list(clip)


def _operator(
    unary: Tensor,
    pairwise: Tensor | None,
    alpha: float | Sequence[float] | Tensor,
    kernel: int | Sequence[int],
    iterations: int,
    start: Tensor,
    flow: Flow | None,
) -> Callable[[Sequence[Tensor], Tensor, Sequence[Tensor]], list[Tensor]]:
    """Check a filter's arguments, and bind those that every product shares."""
    pairwise = unary if pairwise is None else pairwise
    pairwise = pairwise[:, None] if pairwise.shape == unary.shape else pairwise
    weights = torch.as_tensor(alpha, dtype=unary.dtype, device=unary.device).flatten()
    sizes = [kernel] * unary.ndim if isinstance(kernel, int) else list(kernel)
    _check(unary, pairwise, weights, sizes, iterations, start, flow)
    if _at_once(unary, flow):  # As one frame, in which time is an axis of space.
        unary, pairwise, sizes = unary[None], pairwise.transpose(0, 1)[None], [1, *sizes]
    return partial(
        _multiply,
        features=pairwise.to(unary.dtype).unbind(),
        alpha=weights.expand(pairwise.shape[1]).view(-1, *[1] * (unary.ndim - 1)),
        sizes=sizes,
        warps=None if flow is None else [warps_around(flow, t, sizes[0] // 2) for t in range(len(unary))],
    )


def _multiply(
    frames: Sequence[Tensor],
    scale: Tensor,
    strengths: Sequence[Tensor],
    features: Sequence[Tensor],
    alpha: Tensor,
    sizes: Sequence[int],
    warps: Sequence[dict[int, Warp]] | None,
) -> list[Tensor]:
    """Return ``M x`` for ``x = scale * frames``. Only frames within the kernel's reach have fields in memory."""
    in_time, *in_space = (_taps(size) for size in sizes)
    radius, result = len(in_time), []

    @lru_cache(2 * radius + 1)
    def fields(t: int) -> tuple[Tensor, list[Tensor]]:
        """Return ``q = sum_c alpha_c f_c^2``, and what to blur: ``u = s^p x``, ``q u`` and each ``alpha_c f_c u``."""
        u = (frames[t] * scale).mul_(strengths[t])
        weighted = alpha * features[t]
        squares = reduce(torch.add, map(torch.mul, weighted, features[t]))
        return squares, [u, squares * u, *(weighted * u)]

    def blurred(t: int, index: int) -> Tensor:
        total = own = fields(t)[1][index]
        for other in range(max(t - radius, 0), min(t + radius + 1, len(frames))):
            if other != t:
                field = fields(other)[1][index]
                moved = field if warps is None else warps[t][other].pull(field[None])[0]
                total = (total.add if total is own else total.add_)(moved, alpha=in_time[abs(other - t) - 1])
        in_planes = _convolves_planes(total)
        for axis, taps in enumerate(in_space[:-2] if in_planes else in_space):
            total = _blur(total, axis, taps)
        return _blur_planes(total, *in_space[-2:]) if in_planes else total

    for t, f in enumerate(features):
        product = (len(f) - fields(t)[0]).mul_(blurred(t, 0)).sub_(blurred(t, 1))
        for index, channel in enumerate(f, 2):
            product.addcmul_(channel, blurred(t, index), value=2)
        result.append(product.mul_(strengths[t]))
    return result


def _taps(size: int) -> list[float]:
    """Return the Gaussian's values 1, 2, ... steps from its centre, where it is 1."""
    return [math.exp(-0.5 * (4 * step / (size - 1)) ** 2) for step in range(1, size // 2 + 1)]


def _convolves_planes(x: Tensor) -> bool:
    """Whether one convolution of each plane is faster than sums of shifted copies, which pass over memory ten times."""
    return x.is_cuda and math.prod(x.shape[:-2]) > 1


def _blur_planes(x: Tensor, down: Sequence[float], across: Sequence[float]) -> Tensor:
    planes = x.reshape(1, -1, *x.shape[-2:]).contiguous()
    rows, columns = (x.new_tensor([*taps[::-1], 1, *taps]) for taps in (down, across))
    weights = torch.outer(rows, columns).repeat(planes.shape[1], 1, 1, 1)
    return F.conv2d(planes, weights, padding=(len(down), len(across)), groups=planes.shape[1]).view(x.shape)


class _Blur(torch.autograd.Function):
    """The blur is symmetric, so it is its own gradient. That is several times quicker than tracing its steps."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, axis: int, taps: Sequence[float]) -> Tensor:
        return _blur(x, axis, taps)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.settings = inputs[1:]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _blur(gradient, *ctx.settings), None, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: None) -> Tensor:
        return _blur(tangent, *ctx.settings)


def _blur(x: Tensor, axis: int, taps: Sequence[float]) -> Tensor:
    if not taps:
        return x
    if x.requires_grad and torch.is_grad_enabled():
        return _Blur.apply(x, axis, tuple(taps))
    out, length = x.clone(), x.shape[axis]
    for step, tap in enumerate(taps[: length - 1], 1):
        out.narrow(axis, step, length - step).add_(x.narrow(axis, 0, length - step), alpha=tap)
        out.narrow(axis, 0, length - step).add_(x.narrow(axis, step, length - step), alpha=tap)
    return out


def _power(s: Tensor, p: float | Tensor) -> Tensor:
    # Clamped for a finite gradient at 0.
    return s.clamp(min=torch.finfo(s.dtype).tiny) ** p * s.sign()


def _check(
    unary: Tensor, pairwise: Tensor, alpha: Tensor, sizes: list[int], iterations: int, start: Tensor, flow: Flow | None
) -> None:
    shape = tuple(unary.shape)
    if unary.ndim < 3 or unary.numel() == 0 or not unary.is_floating_point():
        raise ValueError(f"unary is {unary.dtype} of shape {shape}. Pass floats as (T, Y, X) or (T, Z, Y, X).")
    if (*pairwise.shape[:1], *pairwise.shape[2:]) != shape or start.shape != shape:
        raise ValueError(f"pairwise has shape {tuple(pairwise.shape)} and start {tuple(start.shape)}; unary {shape}.")
    if len(alpha) not in (1, pairwise.shape[1]):
        raise ValueError(f"alpha has {len(alpha)} values. Pass one, or one for each of {pairwise.shape[1]} channels.")
    if len(sizes) != len(shape) or any(size < 1 or size % 2 == 0 for size in sizes):
        raise ValueError(f"kernel is {sizes}. Pass one odd size, or {len(shape)} of them.")
    if iterations < 1:
        raise ValueError(f"iterations is {iterations}. Pass 1 or more.")
    wanted = (shape[0] - 1, len(shape) - 1, *shape[1:])
    if flow is not None and any(part.shape != wanted for part in flow):
        raise ValueError(f"flow has shapes {[tuple(part.shape) for part in flow]}. Pass two of {wanted}.")
    least, most = unary.aminmax()
    if not 0 <= least <= most < math.inf:
        raise ValueError("unary has negative, NaN or infinite values. Pass probabilities.")
    spans = torch.stack([torch.sub(*channel.to(unary.dtype).aminmax()) for channel in pairwise.unbind(1)])
    if not (alpha * spans**2).mean() <= 1 + 1e-6:
        raise ValueError("alpha times pairwise's squared range is over 1, so weights turn negative. Scale one down.")
