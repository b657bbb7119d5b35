"""`measure`, which turns any labels into a table."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from napari_gnnseg.core.progress import Report, reporting
from napari_gnnseg.io.channels import ChannelChoice
from napari_gnnseg.measuring.inputs import Inputs
from napari_gnnseg.measuring.table import table_of

if TYPE_CHECKING:
    import pandas as pd


def measure(
    labels: Any,
    *,
    image: Any = None,
    axes: str | None = None,
    spacing: Sequence[float] | None = None,
    series: int | None = None,
    channels: ChannelChoice | None = None,
    properties: str | Iterable[str] = (),
    within: Any = None,
    progress: bool | Report = True,
) -> "pd.DataFrame":
    """Measure the position, size, shape and brightness of each object in each frame.

    Parameters
    ----------
    labels : array, napari layer or path
        Ids, with 0 for the background. It is read part by part, so it may be larger than memory.
    image : array, napari layer, list of layers or path, optional
        The intensities, in the shape of ``labels``, or with channels last or where ``axes`` has a ``C``. Several layers
        are the channels of one image.
    axes : str, optional
        As for `segment`. It may be left out for a flat image, or if the labels or the image name their axes.
    spacing : sequence of float, optional
        A pixel's size along each spatial axis. Lengths, areas and volumes come out in its unit. The default is
        that of the labels' file or layer.
    series : int, optional
        Which image to take from a file that holds several: from ``image``, or without one from ``labels``.
    channels : str, int or list of them, optional
        The channels to measure, by name or index. The default is all.
    properties : list of str
        More to measure: any of scikit-image's ``regionprops`` that consist of numbers, and ``"total_intensity"``,
        ``"neighbours"`` and ``"touches_border"``.
    within : array, napari layer or path, optional
        Other labels of the same image, such as the cells that hold these nuclei.
    progress : bool or callable
        As for `segment`.

    Returns
    -------
    DataFrame
        One row for each object in each frame, with these columns:
        ``label``; ``i`` and ``t`` where there are such axes; the centroid ``z``, ``y``, ``x``; ``area`` or ``volume``;
        ``diameter``, of a disc or ball of that size; with an image, ``mean_intensity``, or one for each channel, such
        as ``mean_intensity_0`` and ``mean_intensity_DAPI``; the ``properties``; and ``within``, which is the id of the
        other object that holds most of this one or 0, with its ``within_share``. A movie's table ends with ``parent``,
        which is the id of the track's mother as in `tracks`, or 0.

    Examples
    --------
    >>> import napari_gnnseg as gs
    >>> nuclei, cells = [[0, 7, 7], [0, 7, 7]], [[3, 3, 3], [3, 3, 0]]
    >>> table = gs.measure(nuclei, spacing=(2, 2), properties=["touches_border"], within=cells)
    >>> table.drop(columns="diameter")
       label    y    x  area  touches_border  within  within_share
    0      7  1.0  3.0  16.0            True       3          0.75
    """
    inputs = Inputs.of(
        labels,
        image=image,
        axes=axes,
        spacing=spacing,
        series=series,
        channels=channels,
        properties=properties,
        within=within,
    )
    with reporting(progress) as report:
        return table_of(inputs, report)[0]
