"""Putting the measurements of all frames into one table."""

from collections.abc import Callable
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_gnnseg.core.columns import INTENSITY, SHAPE
from napari_gnnseg.core.progress import Report, ticking
from napari_gnnseg.core.tracked import Parents, mothers_of
from napari_gnnseg.measuring.inputs import Channels, Inputs
from napari_gnnseg.measuring.region_properties import region_columns
from napari_gnnseg.measuring.relations import count_neighbours, holders, overlaps_of
from napari_gnnseg.measuring.sums import Bounds, Totals, totals_of
from napari_gnnseg.tracking.label_stack import LabelStack

if TYPE_CHECKING:
    import pandas as pd

Columns = dict[str, np.ndarray]
_OBJECTS_TO_A_REPORT = 64


def table_of(inputs: Inputs, report: Report) -> "tuple[pd.DataFrame, Parents]":
    """Return the table of `measure`, and the parents in it."""
    import pandas as pd

    layout = inputs.labels.layout
    ticks = {stage: part_ticker(inputs.labels, stage, report) for stage in ("measure", "boxes", "neighbours", "within")}
    frames = [_frame_columns(inputs, index, ticks, report) for index in range(layout.count)]
    columns = {name: np.concatenate([frame[name] for frame in frames]) for name in frames[0]}
    parents: Parents = {}
    if "T" in layout.axes:
        for first in range(0, layout.count, layout.length):
            parents |= inputs.labels.parents([frame["label"] for frame in frames[first : first + layout.length]], first)
        columns["parent"] = mothers_of(columns["label"], parents)
    return pd.DataFrame(columns), parents


def part_ticker(labels: LabelStack, stage: str, report: Report) -> Callable[[], None]:
    """Return a function to call before each part of each frame, which reports how many are done."""
    done, total = count(), labels.layout.count * len(labels.boxes)
    return lambda: report(stage, next(done), total)


def _frame_columns(inputs: Inputs, index: int, ticks: dict[str, Any], report: Report) -> Columns:
    layout, totals = inputs.labels.layout, totals_of(inputs, index, ticks["measure"])
    ids, places = totals.objects.ids, zip("IT", divmod(index, layout.length), strict=True)
    columns = {"label": ids} | {letter.lower(): np.full(len(ids), at) for letter, at in places if letter in layout.axes}
    columns |= dict(zip(layout.space.lower(), totals.objects.centres.T, strict=True))
    columns |= {"area" if layout.space == "YX" else "volume": totals.objects.sizes}
    columns |= {"diameter": totals.objects.diameters}
    if inputs.image is not None:
        columns |= _mean_columns(inputs.image, totals.means)
    columns |= _property_columns(inputs, index, totals, ticks, report)
    if inputs.within is not None:
        overlaps = overlaps_of(inputs.labels, inputs.within, index, ticks["within"])
        columns["within"], columns["within_share"] = holders(overlaps, ids)
    return columns


def _mean_columns(image: Channels, means: np.ndarray) -> Columns:
    by_index = {f"mean_intensity_{number}": mean for number, mean in enumerate(means) if image.numbered}
    return by_index | {f"mean_intensity{suffix}": mean for suffix, mean in zip(image.suffixes, means, strict=True)}


def _property_columns(inputs: Inputs, index: int, totals: Totals, ticks: dict[str, Any], report: Report) -> Columns:
    """Return the columns of the properties that were asked for, in that order."""
    labels, ids, wanted = inputs.labels, totals.objects.ids, set(inputs.properties)
    needs_crops = not wanted.isdisjoint(SHAPE + INTENSITY)
    found: dict[str, Columns] = {}

    def tick(done: int) -> None:
        if done % _OBJECTS_TO_A_REPORT == 0:
            report("properties", index * len(ids) + done, labels.layout.count * len(ids))

    if needs_crops or "touches_border" in wanted:
        bounds = Bounds(ids, labels.layout.space_shape)
        for box in ticking(labels.boxes, ticks["boxes"]):
            bounds.add(labels.read(index, box), box)
        found["touches_border"] = {"touches_border": bounds.touch_border()}
        found |= region_columns(inputs, index, bounds, tick) if needs_crops else {}
    if "neighbours" in wanted:
        found["neighbours"] = {"neighbours": count_neighbours(labels, index, ids, ticks["neighbours"])}
    if inputs.image is not None:
        sums = zip(inputs.image.suffixes, np.where(totals.counts > 0, totals.intensities, np.nan), strict=True)
        found["total_intensity"] = {f"total_intensity{suffix}": total for suffix, total in sums}
    return {column: values for name in inputs.properties for column, values in found[name].items()}
