import numpy as np
import pytest
from scipy import sparse

from napari_gnnseg.segmentation.watershed import watershed


def spanning_forest_labels(affinities, markers, inside):
    """Tie all seeds to one more node, and take scipy's spanning tree without that node."""
    nodes, root = np.arange(markers.size).reshape(markers.shape), markers.size
    seeds = np.flatnonzero(markers * inside)
    edges = [(seeds, np.full(len(seeds), root), np.full(len(seeds), 0.5))]
    for axis, strengths in enumerate(affinities):
        u, v = np.delete(nodes, -1, axis).ravel(), np.delete(nodes, 0, axis).ravel()
        kept = inside.ravel()[u] & inside.ravel()[v]
        edges.append((u[kept], v[kept], 2.0 - strengths.ravel()[u[kept]].astype(float)))
    u, v, lengths = map(np.concatenate, zip(*edges, strict=True))
    tree = sparse.csgraph.minimum_spanning_tree(sparse.coo_matrix((lengths, (u, v)), (root + 1, root + 1)))
    parts = sparse.csgraph.connected_components(tree[:root, :root], directed=False)[1]
    table = np.zeros(parts.max() + 1, int)
    table[parts[seeds]] = markers.ravel()[seeds]
    return table[parts].reshape(markers.shape)


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (37, 29), (9, 1, 12), (7, 11, 13)])
@pytest.mark.parametrize("share_inside", [0.6, 1])
def test_it_is_the_maximum_spanning_forest(shape, share_inside):
    rng = np.random.default_rng(0)
    affinities, inside = rng.random((len(shape), *shape), np.float32), rng.random(shape) < share_inside
    markers = rng.integers(1, 1000, shape) * (rng.random(shape) < 0.05)
    expected = spanning_forest_labels(affinities, markers, inside)
    np.testing.assert_array_equal(watershed(affinities, markers, inside), expected)


def test_a_plateau_is_flooded_whole():
    markers = np.zeros((5, 6, 7), int)
    markers[2, 3, 4] = 9
    assert (watershed(np.zeros((3, 5, 6, 7)), markers) == 9).all()
