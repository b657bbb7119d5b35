"""From whatever holds a caller's pixels to numpy."""

import sys
from typing import Any

import numpy as np
from PIL import Image

from napari_gnnseg.files import file_of
from napari_gnnseg.formats.pictures import picture_array
from napari_gnnseg.layers import is_layer, layer_data


def array_like(image: Any, name: str = "image") -> Any:
    """The array of a layer or a file too. If it is lazy, it stays so."""
    if is_layer(image):
        return layer_data(image)
    if hasattr(image, "shape"):
        return image
    if isinstance(image, Image.Image):
        return picture_array(image)
    if isinstance(image, list | tuple):
        return np.asarray(image)
    if (file := file_of(image, ids=name in ("masks", "also", "labels", "superpixels", "previous"))) is not None:
        return file.data
    raise TypeError(f"{name} is a {type(image).__name__}. Pass an array, a napari layer or the path of a file.")


def numbers(array: Any, name: str = "image") -> np.ndarray:
    if (torch := sys.modules.get("torch")) and isinstance(array, torch.Tensor):
        array = (array.float() if array.dtype == torch.bfloat16 else array).numpy(force=True)
    elif np.ma.is_masked(array):
        array = array.astype(np.result_type(array, np.float32)).filled(np.nan)
    array = np.asarray(array)
    if array.dtype.kind not in "buif":
        raise TypeError(f"{name} has dtype {array.dtype}. Pass booleans, integers or real numbers.")
    return array


def check_ids(ids: np.ndarray, name: str) -> np.ndarray:
    """``ids`` as integers."""
    if ids.dtype.kind in "bf":
        if not np.array_equal(ids, whole := np.where(np.isfinite(ids), ids, 0).astype(np.int64)):
            raise ValueError(f"{name} has values that are not whole numbers. Pass one id per object.")
        ids = whole
    if ids.min() < 0:
        raise ValueError(f"{name} has the id {ids.min()}. Pass ids of 0 or more.")
    return ids
