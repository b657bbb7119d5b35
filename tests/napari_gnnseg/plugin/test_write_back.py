"""Putting a corrected part back into larger labels."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from napari_gnnseg.core.progress import silent
from napari_gnnseg.core.tracked import carrying
from napari_gnnseg.plugin.write_back import patch_for


def written(whole, axes, box, after, parents=None, given=None):
    patch = patch_for(whole, parents or {}, axes, box, carrying(whole[box], given), np.asanyarray(after), silent)
    whole = whole.copy()
    whole[*patch.indices] = patch.values
    return whole, patch.parents


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        ([1, 0, 0, 0], [1, 0, 0, 0, 0, 0, 3]),  # A drop.
        ([1, 1, 1, 1], [1, 1, 1, 1, 1, 1, 3]),  # A join.
        ([1, 2, 2, 3], [1, 2, 2, 4, 4, 4, 3]),  # A split, whose new id is in use beyond the part.
        ([1, 3, 2, 2], [1, 4, 2, 2, 2, 2, 3]),
    ],
)
def test_a_correction_holds_beyond_the_part_and_takes_no_used_id(after, expected):
    whole = np.array([[1, 2, 2, 2, 2, 2, 3]], np.uint8)
    assert_array_equal(written(whole, "YX", np.s_[0:1, 0:4], [after])[0], [expected])


def test_separate_images_share_no_objects():
    whole = np.ones((2, 1, 3), np.uint8)
    assert_array_equal(written(whole, "IYX", np.s_[0:1, 0:1, 0:2], [[[0, 0]]])[0][:, 0], [[0, 0, 0], [1, 1, 1]])


def test_a_new_division_takes_the_later_frames_and_their_daughters_along():
    whole = np.array([[1, 0, 0], [1, 0, 2], [1, 0, 2], [3, 4, 2]], np.uint8)[:, None]
    after = carrying(np.array([[1, 0, 0], [3, 0, 2]])[:, None], {2: [1], 3: [1]})
    labels, parents = written(whole, "TYX", np.s_[0:2, 0:1, 0:3], after, {3: [1], 4: [1]}, {})
    assert_array_equal(labels[:, 0], [[1, 0, 0], [5, 0, 2], [5, 0, 2], [3, 4, 2]])
    assert parents == {2: [1], 5: [1], 3: [5], 4: [5]}


def test_narrow_labels_use_their_gaps_and_refuse_when_there_are_none():
    whole = np.arange(256, dtype=np.uint8)[None]
    with pytest.raises(ValueError, match="no room for 1 more"):
        written(whole, "YX", np.s_[0:1, 0:1], [[1]])
    whole[0, 9] = 0
    assert written(whole, "YX", np.s_[0:1, 0:2], [[2, 1]])[0][0, 0] == 9
