import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from skimage.measure import label, regionprops

from napari_gnnseg.refinement import pixels


@pytest.mark.parametrize("shape", [(3, 1, 17, 23), (3, 4, 9, 11), (2, 2, 1, 9), (2, 1, 7, 1)])
@pytest.mark.parametrize("ids", [1, 3])
def test_pieces_are_those_of_scikit_image(shape, ids, monkeypatch):
    monkeypatch.setattr(pixels, "_BATCH", 400)
    rng = np.random.default_rng(0)
    labels = rng.integers(1, ids + 1, shape) * (rng.random(shape) < 0.4)
    pieces = pixels.find_pieces(torch.from_numpy(labels))
    count = 0
    for t, frame in enumerate(labels):
        expected = label(frame)
        assert_array_equal(pieces.numbers[t], np.where(frame, expected + count, 0))
        for region in regionprops(expected):
            count += 1
            assert (pieces.frame[count], pieces.area[count]) == (t, region.area)
            assert pieces.id[count] == frame[*region.coords[0]]
            assert (*pieces.start[count], *pieces.stop[count]) == region.bbox
            assert_allclose(pieces.centre[count], region.centroid)
    assert len(pieces.id) == count + 1


@pytest.mark.parametrize("sides", [(1, 3, 3), (2, 4, 5), (3, 1, 31)])
def test_dilation_is_that_of_scipy(sides):
    mask = np.random.default_rng(0).random((2, 3, 12, 14)) < 0.03
    expected = ndimage.maximum_filter(mask, (1, *sides), mode="constant")
    assert_array_equal(pixels.dilate(torch.from_numpy(mask), *sides), expected)
