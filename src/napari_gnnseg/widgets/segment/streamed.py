"""A run of the Segment widget whose labels go to disk, and are shown from there."""

from pathlib import Path
from typing import Any

import napari

import napari_gnnseg as gs
from napari_gnnseg.core.progress import Report
from napari_gnnseg.widgets.recorded_calls import python_call
from napari_gnnseg.widgets.segment.request import Request


def stream_to_disk(request: Request, path: Path, detail: float, report: Report) -> list[Any]:
    """The levels of the result. An unfinished run with other settings is begun again."""
    import dask.array

    from napari_gnnseg.io.registry import open_image

    gs.segment(
        request.image(), **request.options, detail=detail, out=path, overwrite=not path.exists(), progress=report
    )
    file = open_image(path, ids=True)
    chunks = tuple(2048 if letter in "YX" else 1 for letter in request.axes.replace("C", ""))
    return [dask.array.from_array(one, name=False, chunks=chunks) for one in (file.data, *file.coarser)]


def show(viewer: "napari.viewer.Viewer", request: Request, levels: list[Any], path: Path, detail: float) -> str:
    placed = [request.placed(level) for level in levels]
    options = request.options | {"detail": detail}
    layer = viewer.add_labels(
        [data for data, _ in placed] if len(placed) > 1 else placed[0][0],
        name=f"{request.layers[0].name} objects",
        opacity=0.55,
        metadata={
            "gnnseg": options,
            "gnnseg_call": str(python_call("gs.segment", request.code(), **options, out=str(path))),
        },
        **placed[0][1],
    )
    layer.editable = False
    return f"Written to {path.name}"
