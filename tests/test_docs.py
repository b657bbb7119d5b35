"""The examples in the docs and the docstrings run."""

import doctest
import importlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [
    path for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if "```python" in path.read_text("utf-8")
]


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_pages(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    if page.name == "dgl.md":
        pytest.importorskip("dgl")
    for example in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        exec(example, names)
    assert names["labels"].max() >= 1
    if page.name == "tutorial.md":
        shares = names["table"].groupby("image")["share_in_nucleus"]
        assert shares.count().tolist() == [16, 16]
        assert shares.min()["treated"] > shares.max()["control"]
        assert len(list(tmp_path.glob("qupath/*.geojson"))) == 4


@pytest.mark.parametrize(
    "module",
    [
        "napari_gnnseg.api",
        *(f"napari_gnnseg.segmentation.{n}" for n in ("graph", "corrections.session")),
        "napari_gnnseg.refinement.api",
        *(f"napari_gnnseg.tracking.{n}" for n in ("api", "any_tool")),
        *(f"napari_gnnseg.measuring.{n}" for n in ("api", "scoring", "exporting")),
        *(f"graph_ops.{n}" for n in ("graphs", "mpgnn", "loss", "lifting", "solvers", "spectral")),
        *(f"graph_ops.{n}" for n in ("assignment", "neighbours")),
    ],
)
def test_docstrings(module):
    failed, attempted = doctest.testmod(importlib.import_module(module))
    assert attempted > failed == 0
