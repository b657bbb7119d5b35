"""One multicut for a frame whose region graph is spread over blocks.

Each block's edges are scored together with a margin of the blocks around. In a large graph they are also cut there,
and what stays together even at a higher detail is contracted into pieces. Then all is solved as one.
"""

from collections.abc import Callable

import numpy as np
import torch
from scipy import sparse
from scipy.special import expit, logit

from graph_ops import EdgeList, lifted_multicut
from graph_ops.graphs import adjacency, merge_edges
from napari_gnnseg.boxes import grown
from napari_gnnseg.memory import LIBRARIES, machine_memory
from napari_gnnseg.models.region_net import Regions
from napari_gnnseg.pipeline.map_stage import FOREGROUND_MEAN
from napari_gnnseg.pipeline.methods import score_regions
from napari_gnnseg.pipeline.regions import means
from napari_gnnseg.pipeline.scored import Edges, Scored, are_objects, are_seen
from napari_gnnseg.streaming.job import Job, open_table, save
from napari_gnnseg.streaming.tiles import Tiled
from napari_gnnseg.threads import Tick

# In hops, by the model's head: past its longest lifted edge by more than its rounds.
_MARGIN = {"maps": 6, "gnn": 20}
_CAUTION = 0.5
"""Added to the prior's logit for the cut that decides the pieces."""
_KINDS = ("base", "lifted")
BYTES_PER_EDGE = 400
MOST_NODES = 1 << 17
"""A graph of up to so many is solved as it is."""


def contract(job: Job, item: tuple[Tiled, int], tick: Tick) -> int:
    """Returns the number of edges that are left. An edge belongs to the block of its lower node."""
    (frame, number), model = item, job.plan.network
    assert model is not None
    first, stop = open_table(frame.firsts)[number : number + 2].tolist()
    nodes, regions = _surroundings(frame, number, _MARGIN[model.config.head])
    own, edges = (first <= nodes) & (nodes < stop), score_regions(model, regions)
    tick()
    pieces = _pieces(edges, own, job.prior) if open_table(frame.firsts)[-1] > MOST_NODES else np.arange(stop - first)
    heads = np.unique(pieces, return_index=True)[1] + first
    named, found = nodes.copy(), {}
    named[own] = heads[pieces]
    for kind, (pairs, costs, _) in zip(_KINDS, (one.arrays(job.prior) for one in edges), strict=True):
        mine = own[pairs.min(0)]
        found[kind], found[f"{kind} costs"] = merge_edges(*named[pairs[:, mine]], costs[mine, None])
    sizes = regions.sizes.numpy()[own]
    with np.load(frame.path("look", number)) as looked:
        values = sizes, sizes * regions.appearance[:, FOREGROUND_MEAN].numpy()[own], looked["known"]
    sums = np.column_stack([np.bincount(pieces, one) for one in values])
    save(frame.path("contract", number), pieces=pieces, sums=sums, **found)
    return sum(found[kind].shape[1] for kind in _KINDS)


def _pieces(edges: tuple[Edges, Edges], own: np.ndarray, prior: float) -> np.ndarray:
    """For each of the block's ``own`` nodes."""
    segments = Scored(*edges, np.asarray).segments(float(expit(logit(prior) + _CAUTION)), None)
    u, v = (ends.numpy() for ends in edges[0].graph.edges())
    joined = own[u] & own[v] & (segments[u] == segments[v])
    graph = sparse.coo_array((joined[joined], (u[joined], v[joined])), (len(own),) * 2)
    return np.unique(sparse.csgraph.connected_components(graph, directed=False)[1][own], return_inverse=True)[1]


def _surroundings(frame: Tiled, number: int, hops: int) -> tuple[np.ndarray, Regions]:
    """The nodes within so many ``hops`` of the block's own, in order, and their graph."""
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
    pairs = np.searchsorted(nodes, pairs[:, inside])
    step, kept = (
        adjacency(EdgeList.from_pairs(pairs, len(nodes))),
        (firsts[number] <= nodes) & (nodes < firsts[number + 1]),
    )
    for _ in range(hops):
        kept = step @ kept
    used = kept[pairs].all(0)
    tables = gather("look", "sums")[kept], gather("look", "descriptors")[kept]
    edges = (np.cumsum(kept) - 1)[pairs[:, used]], gather("connect", "contacts")[inside][used]
    return nodes[kept], means(*tables, *edges, frame.scale.steps, len(blocks.shape))


def solve(job: Job, frame: Tiled, blocks: list[int], edges: int, tick: Callable[[], None]) -> np.ndarray:
    """Each node's label, from 1 without gaps or 0, and a last 0. Only these ``blocks`` have nodes."""
    assert job.plan.network is not None
    if (needed := LIBRARIES + BYTES_PER_EDGE * edges) > machine_memory():
        raise MemoryError(
            f"The graph that joins the blocks has {edges:,} edges, and needs about {needed / 1e9:,.0f} GB. "
            "Run the same call on a machine with that memory, where it goes on from here."
        )
    if not blocks:
        return np.zeros(1, np.uint32)
    parts, firsts = [dict(np.load(frame.path("contract", one))) for one in blocks], open_table(frame.firsts)
    piece_of, count = np.zeros(firsts[-1], np.int32), 0
    for number, part in zip(blocks, parts, strict=True):
        piece_of[firsts[number] : firsts[number + 1]] = part.pop("pieces") + count
        count += len(part["sums"])
    problem: list = []
    for kind in _KINDS:
        pairs = np.hstack([piece_of[part.pop(kind)] for part in parts])
        costs = np.concatenate([part.pop(f"{kind} costs")[:, 0] for part in parts])
        problem += [EdgeList.from_pairs(pairs, count), torch.from_numpy(costs)]
    segments = lifted_multicut(*problem, tick=tick).numpy()
    sizes, sure, known = np.concatenate([part["sums"] for part in parts]).T
    background = job.plan.network.config.background
    kept = are_seen(np.bincount(segments, known), np.bincount(segments, sizes), background=background)
    if background:
        kept &= are_objects(segments, frame.scale.thickness * sizes, sure / sizes, len(frame.scale.grid))
    return np.append((np.cumsum(kept) * kept)[segments].astype(np.uint32)[piece_of], np.uint32(0))
