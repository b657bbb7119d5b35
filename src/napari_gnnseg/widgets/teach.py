"""The Teach widget."""

import shutil
import tempfile
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import napari
import numpy as np
from magicgui import widgets
from qtpy.QtWidgets import QFileDialog

import napari_gnnseg as gs
from napari_gnnseg.core.options import TRAINING_STEPS
from napari_gnnseg.core.progress import Report
from napari_gnnseg.io.atomic import atomic
from napari_gnnseg.io.layers import layer_data, layer_spacing, snapshot
from napari_gnnseg.widgets.base import Runner
from napari_gnnseg.widgets.compat import unwrapped
from napari_gnnseg.widgets.controls import Plot, button, folded, layer_choices, refresh_choices
from napari_gnnseg.widgets.image_choice import ImageChooser
from napari_gnnseg.widgets.model_choice import chosen_model, model_field, offer_model, own_models
from napari_gnnseg.widgets.segment.result import move_model, result_of

ALL, SOME, CORRECTIONS = "every object is labelled", "only some are labelled", "my corrections only"
_SMOOTHING = 15


@cache
def _temporary_folder() -> tempfile.TemporaryDirectory[str]:
    """Return the folder that holds taught models until the program ends, so that calls can name them."""
    return tempfile.TemporaryDirectory(prefix="gnnseg-")


def _picked_channels(images: list[Any], axis: int, indices: list[int]) -> list[Any]:
    """Return a snapshot for each of these channels of ``images``. It may read pixels, so call it off the GUI thread."""
    channels = [(one, index) for one in images for index in range(one.data.shape[axis])]
    picked = []
    for one, channel in (channels[index] for index in indices):
        data = one.data[(*[slice(None)] * axis, slice(channel, channel + 1))]
        picked.append(SimpleNamespace(**vars(one) | {"data": data, "rgb": False}))
    return picked


class TeachWidget(Runner):
    """Adapt a model to an image's labels, or to the corrections of a result."""

    def __init__(self, viewer: "napari.viewer.Viewer") -> None:
        self._viewer = viewer = unwrapped(viewer)
        self._chooser = chooser = ImageChooser(viewer, self._refresh)
        self.image, self.channels, self.axes = chooser.image, chooser.channels, chooser.axes
        self._taught: str | None = None
        self._layer: Any = None
        self.truth = widgets.ComboBox(
            label="Labels", choices=self._candidates, tooltip="The objects, each with an id of its own."
        )
        self.use = widgets.ComboBox(
            label="Learn from",
            choices=(SOME, ALL, CORRECTIONS),
            tooltip=f"{SOME}: what is not painted is unknown.\n{ALL}: what is not painted is background.\n"
            f"{CORRECTIONS}: the objects of a result that you joined, split or painted.",
        )
        self.base = model_field(
            "Start from",
            "The model to adapt. It is not changed.\n"
            "automatic: the model that made these labels, or else the one that suits the image best.",
        )
        self.steps = widgets.SpinBox(
            label="Steps",
            value=TRAINING_STEPS,
            min=1,
            max=10**5,
            step=50,
            tooltip="More steps take longer, and help if the loss is still falling at the end.",
        )
        self.save = button("Save the model…", "Keep the taught model in a folder of your choice.", self._save)
        self.curve = Plot("Loss by step", "It should fall. If it is still falling at the end, try more steps.")
        super().__init__(
            [*chooser.fields, self.truth, self.use],
            "Teach a model, which the Segment widget then offers.",
            above=[folded("Advanced", self.base, self.steps)],
            below=[self.save],
            plot=self.curve,
        )
        self.run.text, self.save.enabled = "Teach", False
        self.truth.changed.connect(self.reset_choices)
        self.use.changed.connect(self._refresh)
        chooser.start()
        self.reset_choices()

    def reset_choices(self, *_: Any) -> None:
        """Update the choices. napari calls this when layers are added, removed or renamed."""
        refresh_choices(self.truth)
        refresh_choices(self.base)
        if self.truth.value is not self._layer:
            self._layer = self.truth.value
            if result := result_of(self._layer):
                self.use.value = CORRECTIONS
                request = result.request
                self._chooser.choose(request.layers, request.level, request.axes, request.options["channels"])
            elif self.use.value == CORRECTIONS:
                self.use.value = SOME
        self._chooser.reset()

    def _candidates(self, _: object = None) -> list[tuple[str, Any]]:
        """Return the Labels layers, newest first, without previews."""
        labels = layer_choices(self._viewer, napari.layers.Labels)[::-1]
        return [(name, x) for name, x in labels if (result := result_of(x)) is None or result.request.view is None]

    def _check(self) -> tuple[tuple[int, ...], str]:
        shape, axes = self._chooser.check()
        if self.truth.value is None:
            raise ValueError("Paint a few objects in a Labels layer, or correct a result of Segment.")
        own = tuple(layer_data(self.truth.value).shape)
        if [n for n in own if n > 1] != [n for n, a in zip(shape, axes, strict=True) if a != "C" and n > 1]:
            raise ValueError(f"The labels have the shape {own}, which does not fit the image's {shape}.")
        if self.use.value == CORRECTIONS and result_of(self.truth.value) is None:
            raise ValueError("Only a result of the Segment widget has corrections.")
        return shape, axes

    def _start(self) -> None:
        shape, axes = self._check()
        layers, truth, use = self._chooser.layers(), self.truth.value, self.use.value
        images = [snapshot(layer, self._chooser.level.value) for layer in layers]
        indices, result = self._chooser.channel_indices(), result_of(truth)
        base = chosen_model(self.base) or (result and result.request.options["model"])
        losses: list[float] = []
        options: dict[str, Any] = {"axes": axes, "spacing": layer_spacing(images[0], axes), "steps": self.steps.value}
        options |= {"base": base, "sparse": use != ALL}

        def work(report: Report) -> tuple[Path, dict[str, float]]:
            labels = result.corrected() if result and use == CORRECTIONS else np.array(layer_data(truth))
            if use == CORRECTIONS and not labels.any():
                raise ValueError("There are no corrections yet. Join, split or paint a few objects first.")
            labels = labels.reshape([n for n, a in zip(shape, axes, strict=True) if a != "C"])
            image = images if indices is None else _picked_channels(images, axes.index("C"), indices)
            model = gs.train([image], [labels], progress=report, on_loss=losses.append, **options)
            model.save(folder := Path(tempfile.mkdtemp(dir=_temporary_folder().name)))
            return folder, model.config.validation or {}

        def draw() -> None:
            width = min(_SMOOTHING, len(losses) // 4 + 1)
            self.curve.draw(np.convolve(losses, np.ones(width) / width, "valid") if losses else [])

        def show(found: tuple[Path, dict[str, float]]) -> str:
            draw()
            offer_model(found[0], f"taught on {layers[0].name}")
            self._taught, self.save.enabled = str(found[0]), True
            scores = "".join(f"{name}: {score:.2f}.\n" for name, score in found[1].items())
            return f"{scores}Segment now offers the new model. Save it to keep it. Taught"

        self._launch("Teaching…", [*layers, truth], work, show, meanwhile=draw)

    def _save(self) -> None:
        """Copy the taught model to a new folder, and make the widgets and recorded calls use that one."""
        name = QFileDialog.getSaveFileName(self.native, "A name for the model's folder", "my-model")[0]
        if not name or self._taught is None:
            return
        try:
            if Path(name).exists():
                raise FileExistsError(f"{name} exists. Choose a new name.")
            with atomic(Path(name)) as partial:
                shutil.copytree(self._taught, partial)
        except OSError as error:
            self.status.value = f"Not saved: {error}"
        else:
            own_models.update({key: name for key, folder in own_models.items() if folder == self._taught})
            move_model(self._taught, name)
            self._taught, self.status.value = name, f"Saved as {name}."
