"""The public function that trains a model."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import ndimage
from skimage.measure import label

from napari_gnnseg.core.devices import CpuFallback, resolve_device
from napari_gnnseg.core.intensity.normalisation import normalise
from napari_gnnseg.core.memory import check_memory
from napari_gnnseg.core.options import (
    CELL_MODEL,
    MICROSCOPY_MODEL,
    PARTITION_MODEL,
    PHOTO_MODEL,
    TRAINING_STEPS,
    Channels,
)
from napari_gnnseg.core.progress import OnLoss, Report, reporting, silent
from napari_gnnseg.io.channels import ChannelChoice
from napari_gnnseg.io.outputs.resuming import claim
from napari_gnnseg.io.source import Source
from napari_gnnseg.models.model import Model, ready_model
from napari_gnnseg.plan import choose_model
from napari_gnnseg.segmentation.custom_maps.inputs import read_ids
from napari_gnnseg.segmentation.inference import check_grid
from napari_gnnseg.training.adapt import adapt
from napari_gnnseg.training.labelled import UNKNOWN, Labelled, fill_walls
from napari_gnnseg.training.loop import Run
from napari_gnnseg.training.validation import Trial, score, zoom_for

log = logging.getLogger(__name__)
# Label 0 is the walls between objects, not a background, if nearly all of it lies within this many pixels of one.
_WALL = 2.3


def train(
    images: Any,
    labels: Any,
    *,
    base: str | PathLike[str] | Model | None = None,
    axes: str | None = None,
    spacing: Sequence[float] | None = None,
    channels: ChannelChoice | None = None,
    sparse: bool = False,
    steps: int = TRAINING_STEPS,
    seed: int = 0,
    checkpoint: str | PathLike[str] | None = None,
    device: str = "auto",
    progress: bool | Report = True,
    on_loss: OnLoss | None = None,
) -> Model:
    """Adapt a model to a few labelled images or volumes.

    A copy of ``base`` goes on training on random crops of the images. Only its pixel stage changes. About a fifth
    of the labelled objects are held out, to score the model before and after. If training makes the model worse on
    the labels, the copy keeps the weights of ``base``.

    Parameters
    ----------
    images : array or napari layer, or a list of them
        The images to learn from. Every frame along ``T`` or ``I`` is one example. Frames with no label at all are
        skipped if the same array has labelled frames.
    labels : array or napari layer, or a list of them
        One per image, in the image's shape without ``C``. Each connected piece of an id above 0 is an object, so a
        binary mask will do if the objects do not touch.
    base : str, folder or Model, optional
        The model to start from, which is never changed. The default is whichever of ``"nuclei"``, ``"cells"`` and
        ``"membranes"`` finds the labelled objects best, or ``"photo"`` for a photograph that has no background.
    axes : str, optional
        The axes of every image, such as ``"ZYX"``, as for `segment`.
    spacing : sequence of float, optional
        The size of a pixel along each spatial axis of every image, as for `segment`.
    channels : str, int or list of them, optional
        The channels to learn from, as for `segment`. Pass the same ones when you use the model.
    sparse : bool
        If true, label 0 means unknown, not background. An object that is painted must be painted whole in that plane.
    steps : int
        The number of optimisation steps. The default takes under half a minute on two cores.
    seed : int
        The seed of the random crops and of dropout.
    checkpoint : folder, optional
        The run is saved there every minute. Called again with the same arguments, it resumes from there.
    device : str
        Where to train, such as ``"cpu"`` or ``"cuda"``. ``"auto"`` takes CUDA, then MPS, then the CPU. It also
        goes on with the CPU if the GPU is full.
    progress : bool or callable
        Whether to show a progress bar, or a function of ``(stage, done, total)``. If it raises, training stops.
    on_loss : callable, optional
        Called with the loss of each step.

    Returns
    -------
    Model
        The adapted model, to pass to `segment` or to ``save``. Its ``config.validation`` holds its score and the
        base's, on the held-out objects or, if there were too few to hold any out, on the training objects.

    Raises
    ------
    ValueError
        If the labels hold no object or do not fit the images, if ``base`` is a model for movies, if ``checkpoint``
        holds another run, or if training diverges.

    Examples
    --------
    >>> model = gs.train(image, painted, sparse=True)  # doctest: +SKIP
    >>> labels = gs.segment(other_image, model=model)  # doctest: +SKIP
    >>> model.save("my-model")  # doctest: +SKIP
    """
    for name, value, least in (("steps", steps, 1), ("seed", seed, 0)):
        if not isinstance(value, Integral) or value < least:
            raise ValueError(f"{name} is {value!r}. Pass a whole number, {least} or more.")
    images, labels = (list(one) if isinstance(one, list | tuple) else [one] for one in (images, labels))
    if len(images) != len(labels) or not images:
        raise ValueError(
            f"images has {len(images)} entries and labels {len(labels)}. Pass one array of labels per image."
        )
    resolve_device(device)  # A device that is not there is refused before the images are read.
    fallback = CpuFallback(device)
    sources = [Source(image, axes, spacing, channels=channels) for image in images]
    for source in sources:
        check_memory(source.layout, advice="Label a crop")
    truths = [read_ids(one, "labels", source.layout.shape) for source, one in zip(sources, labels, strict=True)]
    if not any(truth.any() for truth in truths):
        raise ValueError("labels has no object. Paint some, each with an id above 0.")
    frames = [frame for source, truth in zip(sources, truths, strict=True) for frame in source.layout.frames_of(truth)]
    labelled_frames = [frame for frame in frames if frame.any()]
    filled = not sparse and all(_only_walls(frame) for frame in labelled_frames)
    if base is None:
        source, truth = next(pair for pair in zip(sources, truths, strict=True) if pair[1].any())
        base = fallback.run(partial(_nearest_model, source, truth, sparse=sparse, filled=filled))
        log.info("Adapting %s", base)
    network = ready_model(base, torch.device("cpu"))
    if network.config.needs_time:
        raise ValueError("base finds objects by their motion, which painted labels do not teach. Pass another model.")
    for source in sources:
        check_grid(network, source.layout.space_shape, source.spacing, None, "regions")
    walls = filled and (not network.config.background or all(frame.all() for frame in labelled_frames))
    background = network.config.background if sparse else not walls
    pairs = zip(sources, truths, strict=True)
    examples = [one for pair in pairs for one in _examples(*pair, sparse, network.config.channels)]
    if walls:
        examples = [replace(one, labels=fill_walls(one.labels)) for one in examples if one.labels.max() > 0]

    folder = None if checkpoint is None else Path(checkpoint)
    if folder is not None:
        settings = {"base": asdict(network.config), "steps": int(steps), "seed": int(seed), "sparse": bool(sparse)}
        claim(folder, settings | {"data": _digest(examples, network), "spacing": [one.spacing for one in examples]})

    def adapt_on(run: Run, device: str) -> Model:
        return adapt(ready_model(network, resolve_device(device)), examples, run, sparse=sparse, background=background)

    with reporting(progress) as report:
        model = fallback.run(partial(adapt_on, Run(steps, seed, folder, report, on_loss)))
    for name, result in (model.config.validation or {}).items():
        log.info("%s: %s", name, result)
    return model


def _nearest_model(source: Source, truth: np.ndarray, device: str, *, sparse: bool, filled: bool) -> str:
    """Return the bundled model that finds the labelled objects best. The classifier settles a tie."""
    guess = choose_model(source, device)
    if guess == PHOTO_MODEL and (filled or sparse):
        return guess
    names = [] if filled else [MICROSCOPY_MODEL]
    names += [CELL_MODEL, PARTITION_MODEL] if filled or sparse else [CELL_MODEL]

    def merit(name: str) -> tuple[float, bool]:
        model = ready_model(name, resolve_device(device))
        example = next(one for one in _examples(source, truth, sparse, model.config.channels) if one.diameter > 0)
        trial, zoom = Trial(example, example.labels), zoom_for(model, example.diameter)
        return score(model, trial, zoom, sparse=sparse, report=silent).overall, name == guess

    return max(names, key=merit)


def _digest(examples: Sequence[Labelled], base: Model) -> str:
    """Hash the examples and the weights, so that a checkpoint is resumed only with the same ones."""
    arrays = [array for example in examples for array in (example.picture, example.labels)]
    digest = hashlib.sha256()
    for array in (*arrays, *(weight.cpu() for weight in base.state_dict().values())):
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def _examples(source: Source, truth: np.ndarray, sparse: bool, channels: Channels) -> Iterator[Labelled]:
    """Yield each labelled frame, normalised, with one id per connected object and `UNKNOWN` where none is known."""
    for (values, missing), ids in zip(source.frames(), source.layout.frames_of(truth), strict=True):
        if not ids.any() and (sparse or truth.any()):
            continue
        picture, missing = normalise(values, missing, channels)
        # One id on several pieces is a mask, or a brush whose colour was not changed.
        several_ids = ids.max() > ids[ids > 0].min(initial=ids.max())
        objects = label(ids, connectivity=ids.ndim if several_ids else 1)
        unknown = (objects == 0) & sparse
        if missing is not None:
            unknown |= missing
        painted = np.atleast_1d(ids.any((-2, -1)))
        if ids.ndim == 3 and not (painted[1:] & painted[:-1]).any() and ids.any():
            unknown[~painted] = True  # Only single planes were labelled.
        volume = np.where(unknown, UNKNOWN, objects).astype(np.int32).reshape(-1, *ids.shape[-2:])
        picture = picture.reshape(*volume.shape, 3)
        yield Labelled(picture, volume, (source.spacing[-1], *source.spacing)[-3:], weight=ids.size**0.5)


def _only_walls(ids: np.ndarray) -> bool:
    """Return whether the objects fill the frame, apart from thin walls of label 0 between them."""
    zeros = ids == 0
    return not zeros.any() or (
        zeros.mean() < 0.3 and np.percentile(ndimage.distance_transform_edt(zeros)[zeros], 95) <= _WALL
    )
