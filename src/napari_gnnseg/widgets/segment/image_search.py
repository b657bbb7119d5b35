"""Find the image of saved work, among the open layers or on the disk."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

import napari

from napari_gnnseg.io.channels import channel_indices
from napari_gnnseg.io.source import Source
from napari_gnnseg.models.catalog import head_of
from napari_gnnseg.plugin.reader_writer import get_reader
from napari_gnnseg.plugin.saved_work import Notes
from napari_gnnseg.widgets.controls import PLUGIN, layer_choices
from napari_gnnseg.widgets.layer_files import names_in_file, opened_with
from napari_gnnseg.widgets.segment.request import Request
from napari_gnnseg.widgets.segment.result import Result


def open_images(viewer: Any) -> list[Any]:
    return [layer for _, layer in layer_choices(viewer, napari.layers.Image) if "gnnseg_call" not in layer.metadata]


def attach_image(viewer: Any, result: Result, images: list[Any]) -> bool:
    """Put saved work on the ones of ``images`` that have the pixels it was made from. Return whether there are any."""
    if result.graph.origin is None or (request := _request_for(result.graph, result.notes, images)) is None:
        return False
    data, geometry = request.placed(result.labels)
    if data.shape != result.layer.data.shape:
        result.layer.data = data
    for name, value in geometry.items():
        setattr(result.layer, name, value)
    result.attach(request, is_built_here=False)
    top = max(map(viewer.layers.index, request.layers))
    if viewer.layers.index(result.layer) < top:
        viewer.layers.move(viewer.layers.index(result.layer), top + 1)
    return True


def open_image_of(viewer: Any, result: Result, beside: Path) -> str:
    """Attach the image of work that was read from the folder ``beside``, and open it for that if need be.

    Return nothing on success, and else what to tell the user.
    """
    notes, images = result.notes, open_images(viewer)
    if attach_image(viewer, result, images):
        return ""
    wanted = notes.path or (notes.images[0] if notes.images else "an array")
    problem = f"Its image, {wanted}, was not found."
    for place, opened in _opened_candidates(viewer, notes, beside):
        if attach_image(viewer, result, [layer for layer in opened if layer in open_images(viewer)]):
            return ""
        problem = f"{place} is not the image that this work was made from."
        for layer in opened:
            viewer.layers.remove(layer)
    if images:
        problem = f"This work belongs to another image than {images[-1].name}. {problem}"
    return f"{problem} You can go on without the image, or open it now."


def _opened_candidates(viewer: Any, notes: Notes, beside: Path) -> Iterator[tuple[str, list[Any]]]:
    """Open each place where the image may be: its old path, the same name beside the work, or a sample."""
    if notes.path is not None:
        # The work may have been saved on another system, whose paths have other separators.
        name = notes.path.replace("\\", "/").rstrip("/").rpartition("/")[2]
        for path in dict.fromkeys([Path(notes.path), beside / name]):
            with suppress(OSError, ValueError):
                if path.exists():
                    plugin = PLUGIN if notes.reader != "napari" and get_reader(str(path)) else "napari"
                    yield str(path), viewer.open(path, plugin=plugin)
    if notes.sample is not None:
        with suppress(KeyError):
            yield f"The sample {notes.sample}", viewer.open_sample(PLUGIN, notes.sample)


def _request_for(graph: Any, notes: Notes, images: list[Any]) -> Request | None:
    """Return a request for those of ``images`` that give the graph's pixels, trying each way to read them."""
    from napari_gnnseg.segmentation.saving.origin import Origin

    origin = graph.origin
    named = [layer for name in notes.images for layer in images if layer.name == name]
    files = (sorted(opened_with(one, images), key=images.index) for one in images)
    groups = dict.fromkeys(map(tuple, [named, *files, *([one] for one in images)]))
    model = notes.model or graph.model
    options = {"model": model if head_of(model) else None, "method": notes.method, "diameter": notes.diameter}
    ways = product(filter(None, groups), dict.fromkeys([origin.axes, graph.axes]), [origin.channels, None])
    for group, axes, picked in ways:
        with suppress(ValueError, IndexError, TypeError):  # These layers cannot be read in this way.
            layers, channels = _as_ticked(group, axes, picked)
            own = {"axes": axes, "channels": channels, **options, "device": "auto"}
            if (request := Request(layers, notes.level, own, notes.view)).shape == graph.shape:
                source = Source(request.image(), axes, None, channels=channels)
                if Origin.of(None, source).digest == origin.digest:
                    return request
    return None


def _as_ticked(layers: Sequence[Any], axes: str, picked: Any) -> tuple[Sequence[Any], list[int] | None]:
    """Turn channels ``picked`` by name or index into the layers and the indices that the widget would tick."""
    if picked is None:
        return layers, None
    source = Source(list(layers), axes, None)
    indices = channel_indices(picked, source.channel_names or names_in_file(layers[0]) or None, source.channels)
    return (layers, indices) if "C" in axes else ([layers[index] for index in indices], None)
