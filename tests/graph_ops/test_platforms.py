"""Stand-ins for Apple's GPU, and for a DGL that is installed but broken."""

import sys
import warnings

import pytest
import torch
from torch.nn import functional as F

import graph_ops
from graph_ops import EdgeList, Warp, load_dgl, multicut, region_graph


class OnMps(torch.Tensor):
    """Refuses border padding, as MPS does before torch 2.13."""

    is_mps = True

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if function is F.grid_sample and kwargs["padding_mode"] == "border":
            raise RuntimeError("MPS: Unsupported Border padding mode")
        return super().__torch_function__(function, types, args, kwargs)


@pytest.mark.parametrize("space", [(7, 9), (1, 5), (3, 6, 5)])
def test_warping_on_mps_equals_border_padding(space):
    fields = torch.rand(2, *space)
    warp = Warp(torch.rand(len(space), *space) * 20 - 6, torch.ones(space, dtype=torch.bool))
    torch.testing.assert_close(warp.pull(fields.as_subclass(OnMps)).as_subclass(torch.Tensor), warp.pull(fields))


@pytest.mark.parametrize(
    "source",
    [
        "raise FileNotFoundError(\"Could not find module 'dgl.dll' (or one of its dependencies)\")",
        "import a_library_that_dgl_needs",
        "import sys; sys.exit(1)",
        "# It imports, but cannot build a graph.",
    ],
)
def test_a_broken_dgl_leaves_the_work_to_torch(source, tmp_path, monkeypatch, caplog):
    (tmp_path / "dgl.py").write_text(f"import warnings; warnings.formatwarning = None\n{source}\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "dgl", None)  # So that the real one, or its absence, is restored.
    del sys.modules["dgl"]
    monkeypatch.setattr(graph_ops.graphs, "load_dgl", load_dgl.__wrapped__)
    graph = region_graph([[0, 1, 2]])
    assert isinstance(graph, EdgeList)
    assert multicut(graph, torch.tensor([1.0, -1.0])).tolist() == [0, 0, 1]
    assert "DGL does not work" in caplog.text
    assert warnings.formatwarning is not None


def test_a_dgl_that_is_not_installed_is_not_worth_a_notice(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "dgl", None)
    assert load_dgl.__wrapped__() is None
    assert not caplog.text
