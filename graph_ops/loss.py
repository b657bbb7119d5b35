"""The published training loss of the MPGNN."""

from torch import Tensor


def affinity_loss(affinities: Tensor, target: Tensor, *, beta: float = 1.0) -> Tensor:
    """Compute the balanced squared error, summed over stages.

    At each stage it is the mean of ``(A - Â)²`` over cut edges, plus ``beta`` times its mean over uncut edges,
    so the few edges on boundaries weigh as much as all the others. A class with no edges adds nothing.

    Parameters
    ----------
    affinities : (stages, E) or (E,) tensor
        ``Â``, such as ``MPGNN(...)(graph, features).affinities``.
    target : (E,) tensor
        ``A``: 1 where an edge's ends share a label, else 0. A fraction, such as the share of annotators who
        say so, counts the edge in both classes by those shares.
    beta : float
        A higher value gives fewer boundaries.

    Returns
    -------
    tensor
        The loss, as a scalar.

    Examples
    --------
    >>> import torch
    >>> affinity_loss(torch.tensor([0.5, 1.0, 0.5]), torch.tensor([0, 1, 1]), beta=2)
    tensor(0.5000)
    """
    if target.shape != affinities.shape[-1:]:
        raise ValueError(f"target has shape {tuple(target.shape)}. Pass one per edge: ({affinities.shape[-1]},).")
    uncut = target.to(affinities.dtype)
    cut = 1 - uncut
    if (cut * uncut < 0).any():
        raise ValueError("target has values outside 0 to 1. Pass 1 for uncut edges and 0 for cut ones.")
    missed = (cut * affinities**2).sum() / cut.sum().clamp(min=1e-6)
    invented = (uncut * (1 - affinities) ** 2).sum() / uncut.sum().clamp(min=1e-6)
    return missed + beta * invented
