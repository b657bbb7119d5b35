"""The boxes in which threads write a frame."""

import numpy as np
import pytest

from napari_gnnseg.core.boxes import chunk_shape
from napari_gnnseg.core.layout import Layout


@pytest.mark.parametrize("orientation", range(1, 9))
def test_no_two_boxes_share_a_stored_chunk(orientation):
    layout = Layout((4500, 9000), "YX", orientation)
    writers = np.zeros((5, 9), int)
    for box in layout.boxes():
        spans = zip(layout.index_of(0, box), chunk_shape(layout.shape, "YX"), strict=True)
        writers[tuple(slice(span.start // side, (span.stop - 1) // side + 1) for span, side in spans)] += 1
    assert (writers == 1).all()
