"""Checking that an array holds numbers, or object ids."""

import sys
from typing import Any

import numpy as np


def numbers(array: Any, name: str = "image") -> np.ndarray:
    """Convert ``array`` to a numpy array of real numbers. Masked values become NaN."""
    if (torch := sys.modules.get("torch")) and isinstance(array, torch.Tensor):
        array = (array.float() if array.dtype == torch.bfloat16 else array).numpy(force=True)
    elif np.ma.is_masked(array):
        array = array.astype(np.result_type(array, np.float32)).filled(np.nan)
    array = np.asarray(array)
    if array.dtype.kind not in "buif":
        raise TypeError(f"{name} has dtype {array.dtype}. Pass booleans, integers or real numbers.")
    return array


def check_ids(ids: np.ndarray, name: str) -> np.ndarray:
    """Return ``ids`` as integers, after checking that they are whole and not negative."""
    if ids.dtype.kind in "bf":
        if not np.array_equal(ids, whole := np.where(np.isfinite(ids), ids, 0).astype(np.int64)):
            raise ValueError(f"{name} has values that are not whole numbers. Pass one id per object.")
        ids = whole
    if ids.min() < 0:
        raise ValueError(f"{name} has the id {ids.min()}. Pass ids of 0 or more.")
    return ids
