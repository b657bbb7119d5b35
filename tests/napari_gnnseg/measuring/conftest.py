import numpy as np
import pytest

from napari_gnnseg.core import layout
from napari_gnnseg.core.boxes import divide, whole_box


@pytest.fixture
def small_parts(monkeypatch):
    """Makes every frame be read in parts of 8 pixels a side, as a huge one is in larger parts."""
    monkeypatch.setattr(layout, "boxes", lambda shape, axes: divide(whole_box(shape), [8] * len(shape)))


@pytest.fixture
def tangle():
    """Labels with every awkward shape: holes, islands in them, pieces, and pixels that meet only at a corner."""
    rng = np.random.default_rng(0)
    labels = rng.choice([0, 3, 70_000], (21, 26), p=[0.2, 0.55, 0.25])
    labels[2:9, 2:9], labels[3:8, 3:8], labels[5, 5], labels[:, 20:22] = 5, 0, 5, 9
    return labels
