import numpy as np
import pytest
from skimage.measure import label

from graph_ops import region_graph
from napari_gnnseg.segmentation.upsample import upsample


def touching(labels):
    return set(zip(*(ids.tolist() for ids in region_graph(labels).edges()), strict=True))


@pytest.mark.parametrize("shape", [(20, 30), (41, 61), (23, 30), (150, 400)])
def test_pieces_and_contacts_survive_any_picture(shape):
    rng = np.random.default_rng(0)
    coarse = label(rng.integers(1, 4, (20, 30)), connectivity=1).astype(np.int32)
    fine = upsample(coarse, rng.integers(256, size=(*shape, 3), dtype=np.uint8))
    assert fine.shape == shape
    assert label(fine, connectivity=1).max() == len(np.unique(fine)) == coarse.max()
    assert touching(coarse) <= touching(fine)


def test_boundaries_follow_the_picture(draw_disc):
    picture, inside = draw_disc((400, 400), (190, 210), 130)
    coarse = inside[4::8, 4::8].astype(np.int32)
    blocky = coarse.repeat(8, 0).repeat(8, 1)
    assert (upsample(coarse, picture) != inside).sum() < 0.1 * (blocky != inside).sum()
