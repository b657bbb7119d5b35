import pytest
import torch

from graph_ops import EdgeList, Grid, grid_graph


def _edge_list(shape, offsets=None):
    grid = Grid(shape, offsets)
    return EdgeList(*grid.edges(), grid.num_nodes())


@pytest.fixture(params=["dgl", "scatter", "shifts"])
def make_grid(request):
    """Builds one and the same grid graph, for each of the three implementations."""
    if request.param == "dgl":
        pytest.importorskip("dgl")
        return lambda shape, offsets=None: grid_graph(shape, offsets=offsets)
    return {"scatter": _edge_list, "shifts": Grid}[request.param]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
