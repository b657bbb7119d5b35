"""The public functions that segment an image."""

import itertools
import logging
import math
from collections.abc import Sequence
from os import PathLike
from typing import Any

import numpy as np

from napari_gnnseg.devices import resolve_device
from napari_gnnseg.graph import SegmentationGraph
from napari_gnnseg.inputs import Source
from napari_gnnseg.models.model import Model, ready_model
from napari_gnnseg.options import DEFAULT_MODEL, METHODS, check_detail, check_positive
from napari_gnnseg.pipeline.blocks import split
from napari_gnnseg.pipeline.intensities import to_picture
from napari_gnnseg.pipeline.methods import MAX_CELLS, Plane, score_plane
from napari_gnnseg.pipeline.scale import grid_shape
from napari_gnnseg.progress import Report, reporting

log = logging.getLogger(__name__)


def segment(
    image: Any,
    *,
    axes: str | None = None,
    spacing: Sequence[float] | None = None,
    model: str | PathLike[str] | Model | None = None,
    method: str | None = None,
    detail: float = 0.5,
    diameter: float | None = None,
    device: str = "auto",
    progress: bool | Report = True,
) -> np.ndarray:
    """Divide an image into its objects.

    Parameters
    ----------
    image : array, napari layer, or list of layers as channels
        Of any real dtype and range. It is never changed.
    axes : str, optional
        One letter per axis: ``Y``, ``X``, ``C`` for channels and ``I`` for unrelated images. ``Z`` and ``T``
        must have length 1. It may be left out for a grey (Y, X), RGB or RGBA image.
    spacing : sequence of float, optional
        A pixel's size along each spatial axis, in any one unit. A layer brings its own.
    model : str, folder or Model, optional
        ``"photo"`` (the default), ``"photo-large"``, or a model of your own.
    method : {"regions", "pixels", "lifted"}, optional
        The graph that is cut: superpixels, the pixel grid, or the pixel grid with geodesically lifted edges.
        The default is the model's own, which is ``"regions"`` for the shipped ones.
    detail : float
        From 0 (few objects) to 1 (many). 0.5 is the model's best setting on its validation data.
    diameter : float, optional
        The size of a typical object, in the unit of ``spacing``. Without it the model looks at the image as one
        scene, whatever its number of pixels.
    device : str
        ``"auto"`` takes CUDA, then MPS, then the CPU.
    progress : bool or callable
        A callable gets ``(stage, done, total)``, and cancels the work by raising.

    Returns
    -------
    uint32 array
        Labels from 1 upward, in the image's shape without ``C``. NaN, infinite and fully transparent pixels
        get 0. No id occurs in two images along ``I``.

    Examples
    --------
    >>> import napari_gnnseg as gs, skimage.data
    >>> gs.segment(skimage.data.coffee()).shape
    (400, 600)
    """
    check_detail(detail)
    graph = build_graph(
        image,
        axes=axes,
        spacing=spacing,
        model=model,
        method=method,
        diameter=diameter,
        device=device,
        progress=progress,
    )
    return graph.cut(detail=detail)


def build_graph(
    image: Any,
    *,
    axes: str | None = None,
    spacing: Sequence[float] | None = None,
    model: str | PathLike[str] | Model | None = None,
    method: str | None = None,
    diameter: float | None = None,
    device: str = "auto",
    progress: bool | Report = True,
) -> SegmentationGraph:
    """Do the slow part of `segment` once, so that ``.cut(detail=...)`` can be tried at many settings.

    The parameters are those of `segment`.

    Examples
    --------
    >>> import napari_gnnseg as gs, skimage.data
    >>> graph = gs.build_graph(skimage.data.coffee())
    >>> bool(graph.cut(detail=0.2).max() < graph.cut(detail=0.8).max())
    True
    """
    source = Source(image, axes, spacing)
    if method not in (None, *METHODS):
        raise ValueError(f"method is {method!r}. Pass one of {', '.join(METHODS)}.")
    if diameter is not None:
        diameter = check_positive("diameter", diameter)
    model = DEFAULT_MODEL if model is None else model
    network = ready_model(model, resolve_device(device))
    method = method or network.config.method
    grid = grid_shape(source.layout.plane_shape, network.config, spacing=source.spacing, diameter=diameter)
    if math.prod(grid) > MAX_CELLS[method]:
        raise ValueError(
            f"diameter is {diameter}, which gives a grid of {math.prod(grid):,} cells, and the limit of method "
            f"{method!r} is {MAX_CELLS[method]:,}. Pass a larger diameter, or a part of the image."
        )
    log.info("Model %s, method %s, on %s", "given" if isinstance(model, Model) else model, method, network.device)

    total = len(split(grid)) * math.prod(source.layout.shape) // math.prod(source.layout.plane_shape)
    done = itertools.count()
    planes: list[tuple[Plane, np.ndarray | None]] = []
    with reporting(progress) as report:
        for values, missing in source.planes():
            picture = to_picture(values, missing)
            plane = score_plane(network, picture, grid, method, lambda: report("segment", next(done), total))
            planes.append((plane, missing))
        report("segment", total, total)
    return SegmentationGraph(source.layout, planes, network.config.priors[method])
