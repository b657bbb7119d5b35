import numpy as np
import pytest
import torch

from graph_ops import contacts
from napari_gnnseg.core import blocks
from napari_gnnseg.models.heads.predictions import PixelPredictions
from napari_gnnseg.segmentation.region_graph import join, summarise


@pytest.mark.parametrize("shape", [(70, 90), (33, 65)])
def test_blocks_join_into_the_region_graph_of_their_superpixels(shape, monkeypatch):
    monkeypatch.setattr(blocks, "FLAT", (32, 16))
    cut = np.random.default_rng(0).random((2, *shape), np.float32)

    def evidence(block):
        rows, columns = (part := cut[:, *block.outer]).shape[1:]
        return PixelPredictions(part, [], np.ones((rows, columns, 1), np.float32))

    labels, regions = join(shape, [summarise(block, evidence(block)) for block in blocks.split(shape)])
    pairs, sums = contacts(labels, lambda axis, at: np.column_stack([np.ones(len(at[0])), cut[axis][at]]))
    np.testing.assert_array_equal(regions.pairs, pairs)
    np.testing.assert_array_equal(regions.sizes, np.bincount(labels.ravel()))
    np.testing.assert_allclose(regions.contacts[:, 0], sums[:, 1] / sums[:, 0], rtol=1e-5)
    np.testing.assert_allclose(regions.centres[-1], np.argwhere(labels == labels.max()).mean(0), rtol=1e-5)
    assert torch.all(regions.descriptors == 1)
