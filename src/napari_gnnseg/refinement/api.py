"""The public functions that clean masks."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from numbers import Integral
from os import PathLike
from typing import Any

import numpy as np
import torch

from napari_gnnseg.core.arrays import numbers
from napari_gnnseg.core.axes import axes_of_image, check_mask_axes, with_channels
from napari_gnnseg.core.devices import CpuFallback, resolve_device
from napari_gnnseg.core.layout import Layout
from napari_gnnseg.core.options import KINDS, MAX_RESULT, WINDOW, check_trust
from napari_gnnseg.core.progress import Report, reporting
from napari_gnnseg.core.sharing import taking_turns
from napari_gnnseg.io.arrays import array_like, file_of
from napari_gnnseg.io.layers import is_layer, layer_data
from napari_gnnseg.io.outputs.provenance import refine_inputs
from napari_gnnseg.io.source import labels_like, metadata_of, named_axes
from napari_gnnseg.models.model import Model, ready_model
from napari_gnnseg.refinement.frames import read_frames
from napari_gnnseg.refinement.stream import LEAST_WINDOW, Settings, refine_frames

MAX_FRAME = 1 << 27


def refine(
    masks: Any,
    *,
    image: Any = None,
    axes: str | None = None,
    also: Sequence[Any] = (),
    model: str | PathLike[str] | Model | None = None,
    trust: float | None = None,
    kind: str | None = None,
    window: int = WINDOW,
    out: Any = None,
    overwrite: bool = False,
    device: str = "auto",
    progress: bool | Report = True,
) -> Any:
    """Clean any tool's masks of a movie: remove specks and flicker, fill holes, and restore lost parts and frames.

    Parameters
    ----------
    masks : array, napari layer or path
        Booleans, ids with 0 for the background, or probabilities. It is never changed.
    image : array, napari layer or path, optional
        The movie, in the shape of ``masks`` or with channels last. With it, outlines are redrawn too.
    axes : str, optional
        ``"TYX"`` or ``"TZYX"`` by default, or those letters and ``I`` in any order. Add ``C`` to say where the
        channels of ``image`` are.
    also : list of arrays or layers
        Other tools' masks of the same clip. They vote on what is foreground; the ids are those of ``masks``.
    model : str, folder or Model, optional
        A model whose boundaries and features add to the evidence on large objects in a flat movie. The default
        is the bundled ``"photo"`` for a colour movie, and none for others. ``"video"`` adds its foreground to
        that.
    trust : float, optional
        From 0 (redraw the outlines) to 1 (keep them). By default the learned filter sets it for each pixel.
    kind : {"labels", "probabilities"}, optional
        Needed only for probabilities that are saved as 8-bit or 16-bit integers.
    window : int
        The number of frames that are worked on together, 8 or more.
    out : path or array, optional
        A ``.zarr``, ``.tif`` or ``.h5`` file, or an array in the shape of ``masks``, which is filled frame by frame.
    overwrite : bool
        Replace a file at ``out``.
    device : str
        ``"auto"`` takes CUDA, then MPS, then the CPU. It goes on with the CPU if the GPU is full.
    progress : bool or callable
        A callable gets ``(stage, done, total)``, and cancels the work by raising.

    Returns
    -------
    array
        Masks of the same kind, shape and dtype, with the same ids. With ``out``, it is that array or file.

    Raises
    ------
    ValueError
        If the shapes or axes do not fit together, or a frame or the result is too large for memory.

    See Also
    --------
    refine_stream : The same for frames that come one at a time.

    Examples
    --------
    >>> import napari_gnnseg as gs, numpy as np
    >>> masks = np.zeros((9, 32, 32), bool)
    >>> masks[:, 8:24, 8:24] = True
    >>> masks[4, 8:16] = False
    >>> int(gs.refine(masks)[4].sum())
    256
    """
    if not isinstance(also, list | tuple):
        raise TypeError(f"also is a {type(also).__name__}. Pass a list of masks, even for one.")
    inputs = refine_inputs(masks, image, also)
    origin, image = file_of(masks, ids=True) or masks, file_of(image) or image
    named = [named_axes(one, movie=True) for one in (origin, image)]
    masks, *others = (array_like(one, "also" if index else "masks") for index, one in enumerate([origin, *also]))
    shape = tuple(masks.shape)
    if axes is None:
        axes = next((one for one in named[::-1] if one and len(one.replace("C", "")) == len(shape)), None)
    image_axes = check_mask_axes(shape, axes)
    axes = image_axes.replace("C", "")
    if wrong := [tuple(one.shape) for one in others if tuple(one.shape) != shape]:
        raise ValueError(f"also has masks of shape {wrong[0]}, but masks has {shape}. Pass masks of the same clip.")
    if image is not None:
        image, image_axes = array_like(image), with_channels(image_axes, getattr(file_of(image), "axes", None))
        image_axes = axes_of_image(tuple(image.shape), shape, image_axes)
    to_file = isinstance(out, str | PathLike)
    if out is not None and not to_file and tuple(getattr(out, "shape", ())) != shape:
        raise ValueError(f"out has shape {getattr(out, 'shape', None)}. Pass an array of shape {shape}.")
    if out is None and math.prod(shape) > MAX_RESULT:
        raise ValueError(
            f"masks has {math.prod(shape):,} pixels, and the limit in memory is {MAX_RESULT:,}. "
            'Pass out="clean.zarr", or use refine_stream.'
        )
    layout = Layout(shape, axes)
    _check_size(math.prod(layout.space_shape))
    settings = _settings(window, trust, kind, model, device)

    def clip(first: int, array: Any, name: str, own_axes: str = axes) -> Iterator[np.ndarray]:
        for index in range(first, first + layout.length):
            yield layout.as_frame(numbers(array[layout.index_of(index, axes=own_axes)], name), own_axes)

    def fill(out: Any) -> Any:
        with reporting(progress) as report:
            for first in range(0, layout.count, layout.length):
                tools = [clip(first, masks, "masks"), *(clip(first, one, "also") for one in others)]
                frames = read_frames(tools, None if image is None else clip(first, image, "image", image_axes))
                for index, frame in enumerate(refine_frames(frames, settings, report, first, layout.count), first):
                    out = np.empty(shape, frame.dtype) if out is None else out
                    if not np.can_cast(frame.dtype, out.dtype):
                        raise TypeError(f"out has dtype {out.dtype}, which cannot hold the {frame.dtype} of masks.")
                    at, values = layout.place(index, frame.reshape(layout.space_shape))
                    out[at] = values
            report("refine", layout.count, layout.count)
        return out

    if not to_file:
        return fill(out)
    from napari_gnnseg.io.outputs.destination import Destination

    dtype = numbers(masks[(slice(1),) * len(shape)], "masks").dtype.newbyteorder("=")
    destination = Destination(out, layout, dtype, overwrite, list(inputs.values()), "refine")
    record = destination.record(inputs, model, {"axes": axes, "trust": trust, "kind": kind, "window": int(window)})
    metadata = labels_like(metadata_of(origin, axes), axes)
    with destination.filling(replace(metadata, provenance=record)) as array:
        fill(array)
    return destination.result


def refine_stream(
    mask_frames: Iterable[Any],
    *,
    image: Iterable[Any] | None = None,
    also: Sequence[Iterable[Any]] = (),
    window: int = WINDOW,
    model: str | PathLike[str] | Model | None = None,
    trust: float | None = None,
    kind: str | None = None,
    device: str = "auto",
    progress: bool | Report = False,
) -> Iterator[np.ndarray]:
    """Clean masks that come one frame at a time, in memory that does not grow with their number.

    Parameters
    ----------
    mask_frames : iterable of arrays
        The masks, as (Y, X) or (Z, Y, X) frames of booleans, ids or probabilities.
    image : iterable of arrays, optional
        The frames of the movie, in the shape of the masks or with channels last. With it, outlines are redrawn too.
    also : list of iterables of arrays
        Other tools' masks of the same frames. They vote on what is foreground.
    window : int
        The number of frames that are worked on together, 8 or more. The result lags by at most this many.
    model, trust, kind, device
        As for `refine`.
    progress : bool or callable
        A callable gets ``(stage, done, 0)``, since the total is unknown, and cancels the work by raising.

    Returns
    -------
    iterator of arrays
        The frames that `refine` would give, each of the same kind, shape and dtype as its input.

    Raises
    ------
    ValueError
        During iteration, if a frame changes shape or one of the inputs ends before the others.

    See Also
    --------
    refine : The same for a whole array or file.

    Examples
    --------
    >>> import napari_gnnseg as gs, numpy as np
    >>> frames = (np.pad(np.ones((8, 8), bool), 4) & (t != 20) for t in range(50))
    >>> {int(frame.sum()) for frame in gs.refine_stream(frames, window=16)}
    {64}
    """
    settings = _settings(window, trust, kind, model, device)
    given: list[Any] = [mask_frames, *also, image]
    first, *others, images = (layer_data(one) if is_layer(one) else one for one in given)

    def refined(source: Iterator[Any]) -> Iterator[np.ndarray]:
        if not (head := [array_like(frame, "masks") for frame in islice(source, 1)]):
            return
        if len(head[0].shape) not in (2, 3) or 0 in head[0].shape:
            raise ValueError(f"mask_frames has a frame of shape {tuple(head[0].shape)}. Pass (Y, X) or (Z, Y, X).")
        _check_size(math.prod(head[0].shape))
        with reporting(progress) as report:
            frames = read_frames([chain(head, source), *others], images)
            for frame in refine_frames(frames, settings, report):
                yield frame.reshape(head[0].shape)

    return refined(iter(first))


def _settings(window: int, trust: float | None, kind: str | None, model: Any, device: str) -> Settings:
    if not isinstance(window, Integral) or window < LEAST_WINDOW:
        raise ValueError(f"window is {window!r}. Pass a whole number, {LEAST_WINDOW} or more.")
    if kind not in (None, *KINDS):
        raise ValueError(f"kind is {kind!r}. Pass one of {', '.join(KINDS)}.")
    fallback = CpuFallback(device)

    def on_device(work: Callable[[torch.device], Any]) -> Any:
        with taking_turns(resolve_device(device)):
            return fallback.run(lambda name: work(resolve_device(name)))

    network = on_device(lambda place: None if model is None else ready_model(model, place))
    if network is not None and not network.config.has_descriptors:
        raise ValueError("model has no features to add. Pass a model for photographs or movies, or leave it out.")
    return Settings(int(window), None if trust is None else check_trust(trust), kind, network, on_device)


def _check_size(pixels: int) -> None:
    if pixels > MAX_FRAME:
        raise ValueError(f"masks has frames of {pixels:,} pixels, and the limit is {MAX_FRAME:,}. Pass a part of them.")
