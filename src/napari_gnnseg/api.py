"""The public functions that segment an image."""

import logging
from collections.abc import Sequence
from functools import partial
from os import PathLike
from typing import Any

import numpy as np

from napari_gnnseg.devices import resolve_device
from napari_gnnseg.given import Given
from napari_gnnseg.graph import SegmentationGraph, check_result
from napari_gnnseg.inputs import Source
from napari_gnnseg.models.model import Model, ready_model
from napari_gnnseg.options import METHODS, MICROSCOPY_MODEL, PHOTO_MODEL, check_detail, check_positive
from napari_gnnseg.pipeline.intensities import to_picture
from napari_gnnseg.pipeline.looking import Look, check_grid
from napari_gnnseg.pipeline.own_maps import score_given
from napari_gnnseg.pipeline.scored import Scored
from napari_gnnseg.progress import Preview, Report, reporting
from napari_gnnseg.video.movie_graph import movie_graph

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
    boundaries: Any = None,
    affinities: Any = None,
    superpixels: Any = None,
    device: str = "auto",
    progress: bool | Report = True,
) -> np.ndarray:
    """Find the objects in an image, a volume or a movie.

    Parameters
    ----------
    image : array, napari layer, or list of layers as channels
        Of any real dtype and range. It is never changed.
    axes : str, optional
        One letter per axis: ``X``, ``Y``, ``Z``, ``T`` for time, ``C`` for channels and ``I`` for unrelated
        images. It may be left out for a grey (Y, X), RGB or RGBA image.
    spacing : sequence of float, optional
        A pixel's size along each spatial axis, in any one unit. A layer brings its own.
    model : str, folder or Model, optional
        ``"photo"``, ``"photo-large"``, ``"nuclei"``, ``"membranes"``, ``"video"`` for the objects that move in a
        movie, or a model of your own. The default is ``"photo"`` for flat colour images and ``"nuclei"``
        for all others.
    method : {"regions", "pixels", "lifted"}, optional
        The graph that is cut: superpixels, the pixel grid, or the pixel grid with geodesically lifted edges.
        The default is the model's own, which is ``"regions"`` for the shipped ones.
    detail : float
        From 0 (few objects) to 1 (many). 0.5 is the model's best setting on its validation data.
    diameter : float, optional
        The size of a typical object, in the unit of ``spacing``. Without it the photo models look at the image as
        one scene, ``"nuclei"`` estimates it, and ``"membranes"`` takes the pixels as they are.
    boundaries : array, optional
        Another network's probability that each pixel is on a boundary, in the shape of the labels. It is cut in
        place of a model's.
    affinities : array, optional
        The same as the probability that each pixel is in one object with the one before it along an axis: one
        map for each spatial axis, stacked in front. Any further maps are ignored.
    superpixels : array, optional
        Ids in the shape of the labels. Every object is then a union of them.
    device : str
        ``"auto"`` takes CUDA, then MPS, then the CPU.
    progress : bool or callable
        A callable gets ``(stage, done, total)``, and cancels the work by raising.

    Returns
    -------
    uint32 array
        Labels from 1 upward, in the image's shape without ``C``. The background of ``"nuclei"`` and ``"video"``, and
        NaN, infinite and fully transparent pixels, get 0. An object keeps its id along ``T``. No id occurs twice
        along ``I``.

    Examples
    --------
    >>> import napari_gnnseg as gs, skimage.data
    >>> gs.segment(skimage.data.coffee()).shape
    (400, 600)
    """
    check_detail(detail)
    if model is not None:
        check_result(Source(image, axes, spacing, streamed=True).layout)
    graph = build_graph(
        image,
        axes=axes,
        spacing=spacing,
        model=model,
        method=method,
        diameter=diameter,
        boundaries=boundaries,
        affinities=affinities,
        superpixels=superpixels,
        device=device,
        progress=progress,
    )
    return graph.cut(detail=detail, progress=callable(progress) and progress)


def build_graph(
    image: Any,
    *,
    axes: str | None = None,
    spacing: Sequence[float] | None = None,
    model: str | PathLike[str] | Model | None = None,
    method: str | None = None,
    diameter: float | None = None,
    boundaries: Any = None,
    affinities: Any = None,
    superpixels: Any = None,
    device: str = "auto",
    progress: bool | Report = True,
    preview: Preview | None = None,
) -> SegmentationGraph:
    """Do the slow part of `segment` once, so that ``.cut(detail=...)`` can be tried at many settings.

    The parameters are those of `segment`, and:

    preview : callable, optional
        For a stack, it gets ``(index, labels)`` as each image or volume is scored: rough labels for
        ``result[index]``, whose ids are not final.

    Examples
    --------
    >>> import napari_gnnseg as gs, skimage.data
    >>> graph = gs.build_graph(skimage.data.coffee())
    >>> bool(graph.cut(detail=0.2).max() < graph.cut(detail=0.8).max())
    True
    """
    place = resolve_device(device)
    network = None if model is None else ready_model(model, place)
    watches = network is not None and network.config.head == "motion"
    source = Source(image, axes, spacing, streamed=watches)
    if method not in (None, *METHODS):
        raise ValueError(f"method is {method!r}. Pass one of {', '.join(METHODS)}.")
    if diameter is not None:
        diameter = check_positive("diameter", diameter)
    layout = source.layout
    given = Given(layout, boundaries, affinities, superpixels)
    if given.has_superpixels and method not in (None, "regions"):
        raise ValueError(f'method is {method!r}, which has no use for superpixels. Pass "regions".')
    if watches and (given.has_map or given.has_superpixels or method not in (None, "regions")):
        raise ValueError("model finds moving objects by its own regions. Pass no method, map or superpixels with it.")
    if model is None and not given.has_map:
        model = PHOTO_MODEL if source.is_photograph() else MICROSCOPY_MODEL
        network = ready_model(model, place)
    if given.has_map and network is not None and not network.config.background:
        model = network = None  # All that a model adds to a map is its foreground.
    method = method or ("regions" if network is None or given.has_superpixels else network.config.method)
    check_grid(network, layout.space_shape, source.spacing, diameter, method)
    name = "your map" if model is None else "your model" if isinstance(model, Model) else str(model)
    log.info("Model %s, method %s, on %s", name, method, place)

    if network is not None and watches:
        with reporting(progress) as report:
            return movie_graph(source, network, name, diameter, report, preview=preview)

    own = given.has_map or given.has_superpixels
    prior = 0.5 if network is None or own else network.config.prior(method, len(layout.space))
    count, blocks = layout.count, 1
    frames: list[tuple[Scored, np.ndarray | None]] = []
    with reporting(progress) as report:

        def step(done: int, total: int) -> None:
            nonlocal blocks
            blocks = total
            report("segment", len(frames) * total + done, count * total)

        for index, (values, missing) in enumerate(source.frames()):
            picture = to_picture(values, missing, sparse=network is not None and network.config.background)
            look = None if network is None else Look(network, picture, source.spacing, diameter, step)
            if look is not None and not given.has_map and not given.has_superpixels:
                scored = look.score(method)
            else:
                scored = score_given(
                    given.cut(index), given.superpixels(index), look, picture, source.spacing, method, step
                )
            frames.append((scored, missing))
            if preview is not None and count > 1:
                preview(*layout.place(index, scored.solve(prior, partial(step, 0, blocks))))
        report("segment", count * blocks, count * blocks)
    return SegmentationGraph(layout, source.spacing, frames, prior, name)
