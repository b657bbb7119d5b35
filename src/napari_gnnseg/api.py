"""The public functions that segment an image. They load torch only once the work is known to fit in memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari_gnnseg.core.memory import STREAM, check_memory
from napari_gnnseg.core.options import check_detail
from napari_gnnseg.core.progress import Preview, Report, reporting
from napari_gnnseg.core.tracked import parents_of
from napari_gnnseg.io.arrays import file_of
from napari_gnnseg.io.channels import ChannelChoice
from napari_gnnseg.io.lazy import as_dtype
from napari_gnnseg.io.source import Source
from napari_gnnseg.models.catalog import finds_motion

if TYPE_CHECKING:
    from napari_gnnseg.io.outputs.destination import Destination
    from napari_gnnseg.models.model import Model
    from napari_gnnseg.plan import Plan
    from napari_gnnseg.segmentation.graph import SegmentationGraph


def segment(
    image: Any,
    *,
    axes: str | None = None,
    spacing: Sequence[float] | None = None,
    series: int | None = None,
    channels: ChannelChoice | None = None,
    model: str | PathLike[str] | Model | None = None,
    method: str | None = None,
    detail: float = 0.5,
    diameter: float | None = None,
    boundaries: Any = None,
    affinities: Any = None,
    offsets: Sequence[Sequence[int]] | None = None,
    superpixels: Any = None,
    out: Any = None,
    overwrite: bool = False,
    device: str = "auto",
    progress: bool | Report = True,
) -> Any:
    """Find the objects in an image, a volume or a movie.

    Parameters
    ----------
    image : array, napari layer, list of layers as channels, or path
        Of any real dtype and range. It is never changed. A file or an OME-Zarr group brings its axes and spacing.
    axes : str, optional
        One letter per axis: ``X``, ``Y``, ``Z``, ``T`` for time, ``C`` for channels and ``I`` for unrelated
        images. It may be left out for a grey (Y, X), RGB or RGBA image.
    spacing : sequence of float, optional
        A pixel's size along each spatial axis, in any one unit. A layer brings its own.
    series : int, optional
        Which image of a TIFF that holds several, counted from 0. Without it, the error lists them.
    channels : str, int or list of them, optional
        The channels to use, by name or by index counted from 0. The default is all.
    model : str, folder or Model, optional
        ``"nuclei"``, ``"cells"``, ``"membranes"``, ``"photo"``, ``"photo-large"``, ``"video"`` for the objects that
        move in a movie, or a model of your own. By default a classifier chooses one of the first four from what the
        image shows, once for a whole stack.
    method : {"regions", "pixels", "lifted"}, optional
        The graph that is cut: superpixels, the pixel grid, or the pixel grid with geodesically lifted edges.
        The default is the model's own, which is ``"regions"`` for the shipped ones.
    detail : float
        From 0 (few objects) to 1 (many). 0.5 is the model's best setting on its validation data.
    diameter : float, optional
        The size of a typical object, in the unit of ``spacing``. Without it the photo models look at the image as
        one scene, ``"membranes"`` takes the pixels as they are, and ``"nuclei"`` and ``"cells"`` estimate it: once
        for a time-lapse, and for each image along ``I``.
    boundaries : array, optional
        Another network's probability that each pixel is on a boundary, in the shape of the labels. It is cut in
        place of a model's.
    affinities : array, optional
        The same as the probability that each pixel is in one object with the one before it along an axis: one
        map for each spatial axis, stacked in front. Further maps need ``offsets``.
    offsets : list of lists of int, optional
        For each map of ``affinities``, the step along the spatial axes from a pixel to the one that it is compared
        with, as in elf: ``[[-1, 0], [0, -1], [-3, 0], [0, -3]]``. The longer steps become lifted edges.
    superpixels : array, optional
        Ids in the shape of the labels. Every object is then a union of them.
    out : path or array, optional
        Stream the labels block by block into this ``.zarr``, ``.tif`` or ``.h5`` file, or this array, and never
        hold the whole image. The work runs on the active ``distributed.Client``, or else on this machine's cores.
        With a path, the same call goes on from where an interrupted one stopped.
    overwrite : bool
        Replace labels that gnnseg wrote at ``out``, or an unfinished run there that had other settings. Any other
        file is never replaced, and a copy is kept of labels that were edited since.
    device : str
        ``"auto"`` takes CUDA, then MPS, then the CPU. It also goes on with the CPU if the GPU is full.
    progress : bool or callable
        A callable gets ``(stage, done, total)``, and cancels the work by raising.

    Returns
    -------
    uint32 array
        Labels from 1 upward, in the image's shape without ``C``. The background of ``"nuclei"``, ``"cells"`` and
        ``"video"``, and NaN, infinite and fully transparent pixels, get 0. An object keeps its id along ``T``. No id
        occurs twice along ``I``. With ``out``, it is that array, or one that reads the file when it is indexed.

    Examples
    --------
    >>> import napari_gnnseg as gs, skimage.data
    >>> gs.segment(skimage.data.coffee()).shape
    (400, 600)
    """
    detail = check_detail(detail)
    source = Source(image, axes, spacing, series=series, channels=channels)
    if out is None:
        check_memory(source.layout, "labels" if finds_motion(model) else "all", to_read=source.bytes_to_read)
    else:
        from napari_gnnseg.io.outputs.destination import Destination

        destination = Destination(out, source.layout, "uint32", overwrite, [image, boundaries, affinities, superpixels])
    from napari_gnnseg.core.devices import CpuFallback
    from napari_gnnseg.plan import GivenMaps, make_plan

    maps = GivenMaps(boundaries, affinities, superpixels, offsets)
    plan_on = partial(make_plan, source, model, method, diameter, maps)
    with reporting(progress) as report:
        if out is not None:
            return CpuFallback(device).run(partial(_stream, plan_on, finds_motion(model), detail, destination, report))
        graph = CpuFallback(device).run(lambda device: plan_on(device).graph(report))
    return graph.cut(detail=detail, progress=callable(progress) and progress)


def _stream(
    plan_on: Callable[[str], Plan], is_movie: bool, detail: float, out: Destination, report: Report, device: str
) -> Any:
    """Write the labels to ``out`` block by block, or frame by frame for a model that finds moving objects."""
    from napari_gnnseg.blockwise.executor import active_client
    from napari_gnnseg.blockwise.run import segment_blockwise

    # A cluster's workers move the model to their own devices.
    plan = plan_on(device if active_client() is None or is_movie else "cpu")
    if not plan.can_split_frames:
        advice = 'Only method "regions", with no map of yours, works block by block. Pass that'
        check_memory(plan.source.layout, "nothing", advice)
        plan.check_grid()
    labels = segment_blockwise(plan, detail, device, out, report, in_sequence=plan.needs_time)
    # A TIFF holds the ids in 16 bits if they fit.
    return labels if out.path is None else as_dtype(labels, "uint32", out.path)


def build_graph(
    image: Any,
    *,
    axes: str | None = None,
    spacing: Sequence[float] | None = None,
    series: int | None = None,
    channels: ChannelChoice | None = None,
    model: str | PathLike[str] | Model | None = None,
    method: str | None = None,
    diameter: float | None = None,
    boundaries: Any = None,
    affinities: Any = None,
    offsets: Sequence[Sequence[int]] | None = None,
    superpixels: Any = None,
    labels: Any = None,
    device: str = "auto",
    progress: bool | Report = True,
    preview: Preview | None = None,
) -> SegmentationGraph:
    """Do the slow part of `segment` once, so that ``.cut(detail=...)`` can be tried at many settings.

    Parameters
    ----------
    image : array, napari layer, list of layers as channels, or path
        The image, volume or movie. It is never changed.
    axes : str, optional
        One letter per axis, out of ``X``, ``Y``, ``Z``, ``T``, ``C`` and ``I``, as for `segment`.
    spacing : sequence of float, optional
        A pixel's size along each spatial axis, in any one unit.
    series : int, optional
        Which image of a TIFF that holds several, counted from 0.
    channels : str, int or list of them, optional
        The channels to use, by name or by index counted from 0. The default is all.
    model : str, folder or Model, optional
        A shipped model's name, or a model of your own. The default is that of `segment`.
    method : {"regions", "pixels", "lifted"}, optional
        The graph that is built: superpixels, the pixel grid, or the pixel grid with lifted edges.
    diameter : float, optional
        The size of a typical object, in the unit of ``spacing``.
    boundaries, affinities, superpixels : array, optional
        Maps of your own, as for `segment`.
    offsets : list of lists of int, optional
        The step that each map of ``affinities`` looks along, as for `segment`.
    labels : array, napari layer or path, optional
        Another tool's labels, in the image's shape without ``C``, to be corrected. ``cut()`` then gives them back,
        with their ids and parents, and the model's graph lies under them.
    device : str
        ``"auto"`` takes CUDA, then MPS, then the CPU. It also goes on with the CPU if the GPU is full.
    progress : bool or callable
        A callable gets ``(stage, done, total)``, and cancels the work by raising.
    preview : callable, optional
        For a stack, it gets ``(index, labels)`` as each image or volume is scored: rough labels for
        ``result[index]``, whose ids are not final.

    Returns
    -------
    SegmentationGraph
        The scored graph, which can be cut, corrected and inspected without running the networks again.

    Examples
    --------
    >>> import napari_gnnseg as gs, skimage.data
    >>> graph = gs.build_graph(skimage.data.coffee())
    >>> bool(graph.cut(detail=0.2).max() < graph.cut(detail=0.8).max())
    True
    """
    source = Source(image, axes, spacing, series=series, channels=channels)
    check_memory(
        source.layout,
        "nothing" if finds_motion(model) else "all",
        STREAM.replace("Pass", "Call segment with"),
        to_read=source.bytes_to_read,
    )
    from napari_gnnseg.core.devices import CpuFallback
    from napari_gnnseg.plan import GivenMaps, make_plan
    from napari_gnnseg.segmentation.custom_maps.inputs import read_labels
    from napari_gnnseg.segmentation.saving.origin import Origin

    labels = file_of(labels, ids=True) or labels
    given = None if labels is None else read_labels(labels, "labels", source.layout.shape)
    maps = GivenMaps(boundaries, affinities, superpixels, offsets)
    plan_on = partial(make_plan, source, model, method, diameter, maps)
    with reporting(progress) as report:
        graph = CpuFallback(device).run(lambda device: replace(plan_on(device), editable=True).graph(report, preview))
    graph.origin = Origin.of(image, source)
    if given is not None:
        graph._take_labels(given, parents_of(labels) if "T" in source.axes else None)
    return graph


def load_graph(path: str | PathLike[str], *, image: Any = None) -> SegmentationGraph:
    """Open a saved graph with its corrections, to go on working. It needs neither the model nor the image.

    Parameters
    ----------
    path : str or path
        A file that `SegmentationGraph.save` or `Session.save` wrote. No code in it is ever run.
    image : array, napari layer, list of layers as channels, or path, optional
        The image that the graph is meant for, to be checked.

    Returns
    -------
    SegmentationGraph
        Its ``cut()`` gives the corrected labels, and its ``edit()`` goes on with the session.

    Raises
    ------
    ValueError
        If the file is damaged or from a later release, or if it was made from another image.

    Examples
    --------
    >>> import napari_gnnseg as gs, skimage.data, tempfile
    >>> graph = gs.build_graph(skimage.data.coffee()[:128, :128])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     graph.edit(drop=[(5, 5)]).save(f"{folder}/work.gnnseg")
    ...     int(gs.load_graph(f"{folder}/work.gnnseg").cut()[5, 5])
    0
    """
    from napari_gnnseg.segmentation.graph import FramewiseGraph
    from napari_gnnseg.segmentation.loading import read_graph
    from napari_gnnseg.video.graph import MovieGraph

    graph = read_graph(Path(path).expanduser(), [FramewiseGraph, MovieGraph])
    if image is not None and graph.origin is not None and not graph.origin.is_of(image):
        known = graph.origin.path or graph.origin.name or f"one whose labels have the shape {graph.shape}"
        raise ValueError(f"{path} belongs to another image: {known}. Pass that image, or build a graph of this one.")
    return graph
