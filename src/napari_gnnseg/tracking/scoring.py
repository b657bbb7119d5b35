"""Building the graph of objects in space and time, and scoring its links with the linker's two networks."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from graph_ops import Scores, explicit_graph, nearest_neighbours
from napari_gnnseg.models.linker import Linker, LinkNet
from napari_gnnseg.tracking.coherence import Coherence
from napari_gnnseg.tracking.detections import MAX_GAP, Detections
from napari_gnnseg.tracking.features import Neighbourhoods, edge_features, neighbourhoods, node_features

_FIRST_CANDIDATES, _MORE_CANDIDATES = 5, 3
# These limits only save time. A first candidate is at most this many times as long as the shortest.
_LONGER = 2.5
# Links below this logit are dropped after sifting.
_HOPELESS = -5.0
# An object gets more candidates, also over gaps, unless it has a link of its own that is this likely.
_SETTLED = 0.85
# In the local unit of length: how far such a candidate may be from where it is expected, in the next frame or later.
_FURTHEST, _FURTHEST_OVER_GAP = 3.0, 1.5

_Pairs = tuple[np.ndarray, np.ndarray]


class ScoredLinks(NamedTuple):
    """Links from the objects ``u`` to ``v``, and what a network made of them."""

    u: np.ndarray
    v: np.ndarray
    scores: Scores


def score_links(linker: Linker, seen: Detections) -> tuple[ScoredLinks, ScoredLinks, Tensor]:
    """Return the links that the first network sifted, those that the second scored, and the logits of division."""
    around = neighbourhoods(seen)
    nodes = torch.from_numpy(node_features(seen, around)).to(linker.sifting.nodes.weight.device)

    def run(network: LinkNet, u: np.ndarray, v: np.ndarray, earlier: np.ndarray) -> ScoredLinks:
        coherence = Coherence(seen, around, u, v)

        def feedback(logits: Tensor) -> Tensor:
            return torch.from_numpy(coherence.features(logits.detach().cpu().numpy())).to(nodes.device)

        graph = explicit_graph(torch.from_numpy(u), torch.from_numpy(v), len(nodes))
        edges = torch.from_numpy(edge_features(seen, around, u, v, earlier)).to(nodes.device)
        return ScoredLinks(u, v, network.gnn(graph, network.nodes(nodes), edges, feedback=feedback))

    u, v, _ = _distinct(_first_candidates(seen))
    sifted = run(linker.sifting, u, v, np.full(len(u), np.nan))
    logits = sifted.scores.logits[-1].detach().cpu().numpy()
    kept = np.flatnonzero(logits > _HOPELESS)
    more = _more_candidates(seen, around, u[kept], v[kept], expit(logits[kept].astype(float)))
    u, v, source = _distinct([(u[kept], v[kept]), _given_links(seen), *more])
    earlier = np.append(logits[kept], np.nan)[np.minimum(source, len(kept))]
    scored = run(linker.scoring, u, v, earlier)
    return sifted, scored, linker.scoring.gnn.score_nodes(scored.scores)[:, 0]


def _first_candidates(seen: Detections) -> list[_Pairs]:
    """Join each object to the nearest in the frames before and after, and to those that it overlaps."""
    starts, ends = (np.flatnonzero(column) for column in seen.open_ends.T)
    forward = _nearest(seen, ends, seen.centres[ends], 1, starts, _FIRST_CANDIDATES)
    backward = _nearest(seen, starts, seen.centres[starts], -1, ends, _FIRST_CANDIDATES)
    partners = seen.find(seen.partners)
    v, rank = np.nonzero((partners >= 0) & seen.open_ends[partners, 1] & seen.open_ends[:, :1])
    near = _plausible(seen, *map(np.concatenate, zip(forward, backward[::-1], strict=True)))
    return [near, (partners[v, rank], v), _given_links(seen)]


def _plausible(seen: Detections, u: np.ndarray, v: np.ndarray) -> _Pairs:
    """Drop the links that are far longer than the shortest at both their ends, and than is usual in their frame."""
    moves = seen.centres[v] - seen.centres[u]
    lengths = np.sqrt(np.einsum("ed,ed->e", moves, moves))
    leaving, arriving = np.full((2, len(seen.t)), np.inf)
    np.minimum.at(leaving, u, lengths)
    np.minimum.at(arriving, v, lengths)
    usual = np.bincount(seen.t[u], leaving[u])[seen.t[u]] / np.bincount(seen.t[u])[seen.t[u]]
    kept = lengths <= _LONGER * (np.maximum(leaving[u], arriving[v]) + usual)
    return u[kept], v[kept]


def _given_links(seen: Detections) -> _Pairs:
    """Return the links within the tracks, if those are given."""
    u = seen.find(seen.known_parent)
    v = np.flatnonzero((u >= 0) & (seen.t - seen.t[u] <= MAX_GAP + 1))
    return u[v], v


def _more_candidates(
    seen: Detections, around: Neighbourhoods, u: np.ndarray, v: np.ndarray, probability: np.ndarray
) -> list[_Pairs]:
    """Join the objects whose links are in doubt to one another, along the flow and over gaps."""
    count = len(seen.t)
    # A daughter is in doubt too, because her mother may be two objects that were taken for one.
    sole = probability * (1 - (np.bincount(u, probability, count)[u] - probability))
    settled = np.zeros((count, 2), bool)
    settled[v[sole > _SETTLED], 0] = settled[u[sole > _SETTLED], 1] = True
    starts, ends = (np.flatnonzero(column) for column in (seen.open_ends & ~settled).T)
    coherence = Coherence(seen, around, u, v)
    (leaving, arriving), own = coherence.velocities(probability), coherence.own_velocities(probability)

    def along(rows: np.ndarray, velocities: np.ndarray, lag: int, among: np.ndarray, k: int) -> _Pairs:
        expected = seen.centres + lag * velocities
        a, b = _nearest(seen, rows, expected[rows], lag, among, k)
        limit = _FURTHEST if abs(lag) == 1 else _FURTHEST_OVER_GAP
        near = np.linalg.norm(seen.centres[b] - expected[a], axis=1) < limit * around.scale[a]
        return a[near], b[near]

    found = [
        along(ends, leaving, 1, starts, _MORE_CANDIDATES),
        along(starts, arriving, -1, ends, _MORE_CANDIDATES)[::-1],
    ]
    # An object with no parent in sight may be a daughter who was missed when her sister was first seen.
    orphans = starts[np.bincount(v, probability, count)[starts] < 0.5]
    found.append(along(orphans, arriving, -2, np.flatnonzero(seen.open_ends[:, 1]), 1)[::-1])
    for lag in range(2, MAX_GAP + 2):
        found += [along(ends, own, lag, starts, 1), along(starts, arriving, -lag, ends, 2 if lag == 2 else 1)[::-1]]
    return found


def _nearest(seen: Detections, rows: np.ndarray, places: np.ndarray, lag: int, among: np.ndarray, k: int) -> _Pairs:
    """Pair each of ``rows`` with the ``k`` of ``among`` that are nearest to its place, ``lag`` frames later."""
    found = nearest_neighbours(seen.centres[among], places, k, groups=(seen.t[among], seen.t[rows] + lag))
    query, rank = np.nonzero(found >= 0)
    return rows[query], among[found[query, rank]]


def _distinct(pairs: list[_Pairs]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each pair once, sorted, and where it first stood."""
    u, v = map(np.concatenate, zip(*pairs, strict=True))
    first = np.unique(u << 32 | v, return_index=True)[1]
    return u[first], v[first], first
