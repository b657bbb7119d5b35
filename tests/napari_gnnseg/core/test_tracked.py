"""Parents stay with labels for as long as they are true of them."""

import copy
import pickle
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from napari_gnnseg.core.tracked import check_parents, parents_of, still_true, with_parents

PARENTS = {2: [1], 3: [1]}


@pytest.fixture
def labels():
    return with_parents(np.array([[[0, 1, 1, 0]], [[0, 2, 3, 0]]]), PARENTS)


def test_copies_views_and_pickles_keep_the_parents(labels):
    kept = [labels.copy(), np.copy(labels), copy.deepcopy(labels), labels[:, :, 1:], labels.astype(np.uint16)]
    kept += [np.moveaxis(labels, 1, 2), *(pickle.loads(pickle.dumps(labels, protocol)) for protocol in (2, 5))]
    assert [parents_of(one) for one in kept] == [PARENTS] * len(kept)
    kept[0].parents.clear()
    assert labels.parents == PARENTS


def test_computed_values_are_plain(labels):
    arrays = [labels + 1, labels > 0, labels.max(0), np.zeros_like(labels), *np.unique(labels, return_counts=True)]
    assert {type(one) for one in arrays} == {np.ndarray}
    assert all(isinstance(one, np.generic) for one in (labels.max(), labels.sum(), labels.mean(), labels.any()))


def test_a_layers_metadata_comes_before_its_data(labels):
    assert parents_of(SimpleNamespace(metadata={}, data=labels)) == PARENTS
    assert parents_of(SimpleNamespace(metadata={"parents": {}}, data=labels)) == {}
    assert parents_of(np.asarray(labels)) is None
    assert parents_of(Path("a/b.tif")) is None


def test_entries_go_when_a_track_is_gone_or_out_of_order():
    assert still_true(PARENTS, np.array([1, 2, 3]), np.array([0, 1, 1])) == PARENTS
    assert still_true(PARENTS, np.array([2, 3]), np.array([0, 0])) == {}
    assert still_true(PARENTS, np.array([1, 2, 3, 3]), np.array([0, 1, 1, 0])) == {2: [1]}


def test_parents_may_be_written_in_other_tools_ways():
    assert check_parents({"2": 1, np.int32(3): (1,), 1: 0}) == PARENTS
    with pytest.raises(TypeError, match="daughter's id"):
        check_parents([1, 2])
