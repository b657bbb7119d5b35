"""One multicut for a frame whose region graph is spread over blocks.

Each block's edges are scored together with a margin of the blocks around. In a large graph they are also cut there,
and what stays together even at a higher detail is contracted into pieces. Then all is solved as one.
"""

from collections.abc import Callable

import numpy as np
import torch
from scipy import sparse
from scipy.special import expit, logit

from graph_ops import EdgeList, adjacency, lifted_multicut, merge_edges
from napari_gnnseg.blockwise.job import Job, open_table, save
from napari_gnnseg.blockwise.tasks import Tiled
from napari_gnnseg.core.boxes import grown
from napari_gnnseg.core.memory import LIBRARIES, machine_memory
from napari_gnnseg.core.threads import Tick
from napari_gnnseg.models.region_net import Regions
from napari_gnnseg.segmentation.methods import score_regions
from napari_gnnseg.segmentation.problem import Edges, are_seen, number_kept, solve_multicut
from napari_gnnseg.segmentation.region_graph import NODE_TABLES, means, unite

_CAUTION = 1.5
"""Added to the prior's logit for the second cut that decides the pieces."""
_KINDS = ("base", "lifted")
BYTES_PER_EDGE = 400
MOST_NODES = 1 << 17
"""A graph of up to this many nodes is solved without contracting it first."""


def contract(job: Job, item: tuple[Tiled, int], tick: Tick) -> int:
    """Score a block's edges, contract its nodes into pieces, and save them. Return the number of edges left.

    An edge belongs to the block of its lower node.
    """
    frame, number = item
    first, stop = open_table(frame.firsts)[number : number + 2].tolist()
    nodes, stands_for, known, regions = _surroundings(frame, number, job.model.head.context_hops)
    own = (first <= nodes) & (nodes < stop)
    base, lifted, values = score_regions(job.model, regions)
    tick()
    pieces = (
        _pieces(base, lifted, own, job.prior) if open_table(frame.firsts)[-1] > MOST_NODES else np.arange(own.sum())
    )
    # A piece has the id of its first node.
    leaders, piece_ids, found = nodes[own][np.unique(pieces, return_index=True)[1]], nodes.copy(), {}
    piece_ids[own] = leaders[pieces]
    for kind, one in zip(_KINDS, (base, lifted), strict=True):
        pairs, costs = one.pairs, one.at(job.prior).costs
        mine = own[pairs.min(0)]
        found[kind], found[f"{kind} costs"] = merge_edges(
            piece_ids[pairs[0, mine]], piece_ids[pairs[1, mine]], costs[mine, None]
        )
    sizes = regions.sizes.numpy()
    sums = np.column_stack([np.bincount(pieces, one[own]) for one in (sizes, sizes * values, known)])
    save(frame.path("contract", number), ids=piece_ids[stands_for], leaders=leaders, sums=sums, **found)
    return sum(found[kind].shape[1] for kind in _KINDS)


def _pieces(base: Edges, lifted: Edges, own: np.ndarray, prior: float) -> np.ndarray:
    """Return the piece of each of the block's ``own`` nodes."""
    priors = (float(expit(logit(prior) + more)) for more in (0, _CAUTION))
    segments = np.column_stack([solve_multicut(base, lifted, one, None) for one in priors])
    u, v = base.pairs
    joined = own[u] & own[v] & (segments[u] == segments[v]).all(1)
    graph = sparse.coo_array((joined[joined], (u[joined], v[joined])), (len(own),) * 2)
    return np.unique(sparse.csgraph.connected_components(graph, directed=False)[1][own], return_inverse=True)[1]


def _surroundings(frame: Tiled, number: int, hops: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, Regions]:
    """Read the region graph within ``hops`` of a block, with the parts of each superpixel merged into one node.

    Returns each node's number in the frame, which is that of its first part; the node of each of the block's own
    parts; each node's size outside the missing pixels; and the graph.
    """
    blocks, firsts = frame.scale.blocks, open_table(frame.firsts)
    near = blocks.touching(grown(blocks[number].core, [1] * len(blocks.shape), blocks.shape))
    nodes = np.concatenate([np.arange(firsts[one], firsts[one + 1]) for one in near])

    def gather(stage: str, name: str, axis: int = 0) -> np.ndarray:
        parts = []
        for one in near:
            with np.load(frame.path(stage, one)) as file:
                parts.append(file[name])
        return np.concatenate(parts, axis)

    pairs = gather("connect", "pairs", 1)
    inside = np.isin(pairs[1], nodes)
    edges = np.searchsorted(nodes, pairs[:, inside]), gather("connect", "contacts")[inside]
    seeds, sums, descriptors = (gather("regions", name) for name in NODE_TABLES)
    ids, leading, (sums, descriptors, pairs, contacts) = unite(seeds, sums, descriptors, *edges)
    own = ids[(firsts[number] <= nodes) & (nodes < firsts[number + 1])]
    step, kept = adjacency(EdgeList.from_pairs(pairs, len(leading))), np.isin(np.arange(len(leading)), own)
    for _ in range(hops):
        kept = step @ kept
    used, place = kept[pairs].all(0), np.cumsum(kept) - 1
    regions = means(
        sums[kept], descriptors[kept], place[pairs[:, used]], contacts[used], frame.scale.steps, len(blocks.shape)
    )
    return nodes[leading[kept]], place[own], np.bincount(ids, gather("regions", "known"))[kept], regions


def solve_frame(job: Job, frame: Tiled, blocks: list[int], edges: int, tick: Callable[[], None]) -> np.ndarray:
    """Solve the multicut of the pieces of these ``blocks``, which are all that have nodes.

    Returns each node's label, from 1 without gaps or 0 for the background, and a last 0.
    """
    if (needed := LIBRARIES + BYTES_PER_EDGE * edges) > machine_memory():
        raise MemoryError(
            f"The graph that joins the blocks has {edges:,} edges, and needs about {needed / 1e9:,.0f} GB. "
            "Run the same call on a machine with that memory, where it goes on from here."
        )
    if not blocks:
        return np.zeros(1, np.uint32)
    parts = [dict(np.load(frame.path("contract", one))) for one in blocks]
    ids, leaders = (np.concatenate([part.pop(name) for part in parts]) for name in ("ids", "leaders"))
    # An id may be that of a node in another block, which only that block knows the piece of.
    while not np.array_equal(ids, further := ids[ids]):
        ids = further
    piece_of, count = np.searchsorted(leaders, ids), len(leaders)
    problem: list = []
    for kind in _KINDS:
        pairs = np.hstack([piece_of[part.pop(kind)] for part in parts])
        costs = np.concatenate([part.pop(f"{kind} costs")[:, 0] for part in parts])
        problem += [EdgeList.from_pairs(pairs, count), torch.from_numpy(costs)]
    segments = lifted_multicut(*problem, tick=tick).numpy()
    sizes, values, known = np.concatenate([part["sums"] for part in parts]).T
    background = job.model.config.background
    kept = are_seen(np.bincount(segments, known), np.bincount(segments, sizes), background=background)
    if background:
        kept &= job.model.head.are_objects(
            segments, frame.scale.thickness * sizes, values / sizes, len(frame.scale.grid)
        )
    return np.append(number_kept(kept)[segments].astype(np.uint32)[piece_of], np.uint32(0))
