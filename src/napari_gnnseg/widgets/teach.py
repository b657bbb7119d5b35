"""The Teach widget."""

from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary, ref

import napari
import numpy as np
from magicgui import widgets

import napari_gnnseg as gs
from napari_gnnseg.core.options import TRAINING_STEPS
from napari_gnnseg.core.progress import Report
from napari_gnnseg.io.layers import layer_data
from napari_gnnseg.plugin.pairing import image_of, level_that_fits, split_name
from napari_gnnseg.widgets.base import Runner
from napari_gnnseg.widgets.compat import unwrapped
from napari_gnnseg.widgets.controls import (
    Plot,
    button,
    fit_list,
    folded,
    group,
    layer_choices,
    make_scrollable,
    narrow,
    open_panel,
    refresh_choices,
    tick_list,
)
from napari_gnnseg.widgets.examples import Example, example_of_result
from napari_gnnseg.widgets.image_choice import ImageChooser
from napari_gnnseg.widgets.layer_files import opened_with
from napari_gnnseg.widgets.model_choice import chosen_model, model_field, offer_model
from napari_gnnseg.widgets.segment.result import result_of
from napari_gnnseg.widgets.segment.taught_models import keep_for_now, present_folder, save_model

ALL, SOME, CORRECTIONS = "every object is labelled", "only some are labelled", "my corrections only"
_SMOOTHING = 15


class TeachWidget(Runner):
    """Adapt a model to the labels of some images, or to the corrections of their results."""

    def __init__(self, viewer: "napari.viewer.Viewer") -> None:
        self._viewer = viewer = unwrapped(viewer)
        self._chooser = chooser = ImageChooser(viewer, self._on_image)
        self.image, self.channels, self.axes = chooser.image, chooser.channels, chooser.axes
        self._taught: str | None = None
        self._layer: Any = None
        self._is_pairing, self._has_picked_labels = False, False
        self._others: list[Example] = []
        self._users_images: WeakKeyDictionary[Any, ref[Any]] = WeakKeyDictionary()
        """For each Labels layer, the image that the user has chosen for it."""
        self._users_ticks: WeakKeyDictionary[Any, bool] = WeakKeyDictionary()
        self.truth = narrow(
            widgets.ComboBox(label="Labels", choices=self._candidates, tooltip="The objects, each with its own id.")
        )
        self.more = tick_list(
            "And also",
            "The other images that have labels. Tick those to learn from too.\n"
            "To change a pair, choose its labels above, and then its image.",
            lambda _: [(one.caption, one) for one in self._others],
        )
        self.use = widgets.ComboBox(
            label="Learn from",
            choices=(SOME, ALL, CORRECTIONS),
            tooltip=f"{SOME}: what is not painted is unknown.\n{ALL}: what is not painted is background.\n"
            f"{CORRECTIONS}: the objects of a result that you corrected or painted.",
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
        self.use_it = button("Use it", "Go to Segment, to run it on an image or a folder.", self._use_it)
        self.curve = Plot("Loss by step", "It should fall. If it is still falling at the end, try more steps.")
        super().__init__(
            [self.truth, *chooser.fields, self.more, self.use],
            "Teach a model, which the Segment widget then offers.",
            above=[folded("Advanced", self.base, self.steps)],
            below=[group(self.save, self.use_it, row=True)],
            plot=self.curve,
        )
        make_scrollable(self.native)
        self.run.text, self.save.enabled, self.use_it.enabled = "Teach", False, False
        self.truth.changed.connect(self.reset_choices)
        self.more.changed.connect(self._on_tick)
        self.use.changed.connect(self._refresh)
        chooser.start()
        self.image.changed.connect(self._on_users_image)
        self.truth.native.activated.connect(self._on_users_labels)
        self.choose(viewer.layers.selection.active)

    def choose(self, labels: Any) -> None:
        """Choose these labels with their image, if they can be learned from."""
        refresh_choices(self.truth)
        if labels in self.truth.choices:
            self.truth.value = labels
        self.reset_choices()

    def reset_choices(self, *_: Any) -> None:
        """Update the choices. napari calls this when layers are added, removed or renamed."""
        refresh_choices(self.truth)
        refresh_choices(self.base)
        self._chooser.reset()
        if self.truth.value is not self._layer:
            self._layer = self.truth.value
            if result_of(self._layer):
                self.use.value = CORRECTIONS
            elif self.use.value == CORRECTIONS:
                self.use.value = SOME
            self._show_image_of(self._layer)
        elif self._layer is not None and self._image_of(self._layer) not in (None, *self._chooser.layers()):
            self._show_image_of(self._layer)  # It was opened after its labels.
        self._on_image()

    def examples(self) -> list[Example]:
        """Return the pairs that Teach would learn from now."""
        axes, indices = self._chooser.check()[1], self._chooser.channel_indices()
        layers, level = tuple(self._chooser.layers()), self._chooser.level.value
        return [Example(self.truth.value, layers, level, axes, tuple(indices) if indices else None), *self.more.value]

    def _candidates(self, _: object = None) -> list[tuple[str, Any]]:
        """Return the Labels layers, newest first, without previews."""
        labels = layer_choices(self._viewer, napari.layers.Labels)[::-1]
        return [(name, x) for name, x in labels if (result := result_of(x)) is None or result.notes.view is None]

    def _image_of(self, labels: Any) -> Any:
        """Return the image that the user chose for these labels, or that they were made from, or that suits them."""
        images = self.image.choices
        if labels in self._users_images and (image := self._users_images[labels]()) in images:
            return image
        if (example := example_of_result(labels)) is not None:
            return example.layers[0] if example.layers[0] in images else None
        return image_of(labels, images)

    def _show_image_of(self, labels: Any) -> None:
        if labels is None or (image := self._image_of(labels)) is None:
            return
        self._is_pairing = True
        if (example := example_of_result(labels)) is not None and image is example.layers[0]:
            self._chooser.choose(example.layers, example.level, example.axes, example.channels)
        else:
            self.image.value = image
            self._chooser.level.value = level_that_fits(image, labels) or 0
        self._is_pairing = False

    def _example_like(self, first: Example, labels: Any) -> Example | None:
        """Return the example of other ``labels``, if they have another image, which can be read as the first is."""
        if (image := self._image_of(labels)) is None or image in first.layers:
            return None
        example = example_of_result(labels)
        if example is None or image is not example.layers[0]:
            own = opened_with(image, self.image.choices)
            # Of a file's channels, take those that are named like the ticked ones.
            names = {split_name(layer)[0] for layer in first.layers}
            layers = [x for x in self.image.choices if x in own and split_name(x)[0] in names] or own
            axes = self._chooser.axes_of(image) or first.axes
            example = Example(labels, tuple(layers), level_that_fits(image, labels) or 0, axes, first.channels)
        shape = layer_data(image, example.level).shape
        return example if example.axes == first.axes and len(shape) == len(first.axes) else None

    def _on_image(self) -> None:
        """List the other pairs. Beside a result the corrected results are ticked, and else the other painted labels."""
        try:
            first = self.examples()[0]
            found = [self._example_like(first, x) for x in self.truth.choices if x is not first.truth]
        except ValueError:
            found = []
        self._others, ticked = list(filter(None, found)), list[Example]()
        is_result = result_of(self.truth.value) is not None
        for one in self._others:
            result, is_new = result_of(one.truth), all(one.layers != other.layers for other in ticked)
            is_alike = result is not None and result.session.can_undo if is_result else result is None
            if self._users_ticks.get(one.truth, is_new and is_alike):
                ticked.append(one)
        with self.more.changed.blocked():
            self.more.native.clear()
            self.more.reset_choices()
            self.more.value = ticked
        fit_list(self.more.native)
        self.more.visible = bool(self._others)
        self._refresh()

    def _on_users_labels(self) -> None:
        self._has_picked_labels = True

    def _on_users_image(self) -> None:
        """Turn to the image's own labels. If it has none, or the user has just picked labels, pair it with those."""
        if self._is_pairing or self.truth.value is None or self.image.value is None:
            return
        own = [labels for labels in self.truth.choices if self._image_of(labels) in self._chooser.layers()]
        if own and not self._has_picked_labels:
            self.truth.value = self.truth.value if self.truth.value in own else own[0]
        else:
            self._users_images[self.truth.value] = ref(self.image.value)
        self._has_picked_labels = False
        self._on_image()

    def _on_tick(self, ticked: list[Example]) -> None:
        self._users_ticks.update({one.truth: one in ticked for one in self._others})

    def _check(self) -> tuple[tuple[int, ...], str]:
        shape, axes = self._chooser.check()
        if self.truth.value is None:
            raise ValueError("Paint a few objects in a Labels layer, or correct a result of Segment.")
        for example in self.examples():
            example.check()
        if self.use.value == CORRECTIONS and result_of(self.truth.value) is None:
            raise ValueError("Only a result of the Segment widget has corrections.")
        return shape, axes

    def _start(self) -> None:
        image = self.image.value
        self.reset_choices()  # The user may have painted or corrected since the pairs were made.
        if self.image.value is not image:
            self.status.value = f"These labels fit {self.image.value.name} better. Check Image, and press Teach again."
            return
        examples, use, result = self.examples(), self.use.value, result_of(self.truth.value)
        frozen = [one.frozen(only_corrections=use == CORRECTIONS) for one in examples]
        request = None if result is None else result.request
        base = chosen_model(self.base) or (None if request is None else request.options["model"])
        options: dict[str, Any] = {"axes": examples[0].axes, "steps": self.steps.value, "sparse": use != ALL}
        losses: list[float] = []

        def work(report: Report) -> tuple[Path, dict[str, float], int]:
            pairs = [one.read(report) for one in frozen]
            pairs = [(image, labels) for image, labels in pairs if labels.any()]
            if not pairs and use == CORRECTIONS:
                raise ValueError("There are no corrections yet. Join, split, add or paint a few objects first.")
            if not pairs:
                raise ValueError("The labels have no object. Paint a few first.")
            images, labels = map(list, zip(*pairs, strict=True))
            model = gs.train(images, labels, base=base, progress=report, on_loss=losses.append, **options)
            return keep_for_now(model), model.config.validation or {}, len(pairs)

        def draw() -> None:
            width = min(_SMOOTHING, len(losses) // 4 + 1)
            self.curve.draw(np.convolve(losses, np.ones(width) / width, "valid") if losses else [])

        def show(found: tuple[Path, dict[str, float], int]) -> str:
            folder, validation, count = found
            draw()
            subject = examples[0].layers[0].name if len(examples) == 1 else f"{count} image{'s' * (count > 1)}"
            offer_model(folder, f"taught on {subject}")
            self._taught, self.save.enabled, self.use_it.enabled = str(folder), True, True
            scores = "".join(f"{name}: {score:.2f}.\n" for name, score in validation.items())
            return f"{scores}Segment now offers the new model. Save it to keep it. Taught on {subject}"

        sources = [layer for one in examples for layer in (*one.layers, one.truth)]
        self._launch("Teaching…", sources, work, show, meanwhile=draw)

    def _save(self) -> None:
        try:
            if self._taught is not None and (name := save_model(self.native, self._taught)):
                self.status.value = f"Saved as {name}."
        except OSError as error:
            self.status.value = f"Not saved: {error}"

    def _use_it(self) -> None:
        if self._taught is not None:
            open_panel(self._viewer, "Segment").model.value = present_folder(self._taught)
