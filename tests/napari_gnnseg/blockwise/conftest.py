import numpy as np
import pytest

from napari_gnnseg.core import blocks, boxes
from napari_gnnseg.io.formats import ome_zarr


@pytest.fixture
def small_blocks(monkeypatch):
    """Blocks of 64 cells in a plane and 32 in a volume."""
    monkeypatch.setattr(blocks, "FLAT", (64, 32))
    monkeypatch.setattr(blocks, "VOLUME", (32, 16))


@pytest.fixture
def small_boxes(monkeypatch):
    """Chunks and boxes that do not line up with those blocks. Only this process knows of them."""

    def chunk_shape(shape, axes):
        return tuple(min({"Z": 5, "Y": 23, "X": 19}.get(a, 1), n) for n, a in zip(shape, axes, strict=True))

    for module in (boxes, ome_zarr):
        monkeypatch.setattr(module, "chunk_shape", chunk_shape)
    monkeypatch.setattr("napari_gnnseg.blockwise.run.chunk_shape", chunk_shape)


@pytest.fixture(scope="session")
def field(draw_nuclei):
    """Nuclei on the corners and seams of small blocks, and one blank block."""
    centres = [(y, x) for y in range(32, 190, 32) for x in range(32, 120, 32)]
    return draw_nuclei((192, 193), centres, 11)[0].astype(np.float32)
