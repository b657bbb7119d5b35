"""Read a saved graph."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from napari_gnnseg.core.axes import check_axes
from napari_gnnseg.core.layout import Layout
from napari_gnnseg.core.memory import TooLarge
from napari_gnnseg.core.options import check_positive
from napari_gnnseg.io.lazy import naming
from napari_gnnseg.segmentation.graph import SegmentationGraph, check_result
from napari_gnnseg.segmentation.saving.archive import Expect, NewerFormat, read_archive
from napari_gnnseg.segmentation.saving.histories import history_of
from napari_gnnseg.segmentation.saving.origin import Origin


def read_graph(path: Path, kinds: Sequence[type[SegmentationGraph]]) -> SegmentationGraph:
    """Return the graph in a file, which is of one of these ``kinds``. Any fault is a `ValueError` that names it."""
    with naming(path):
        try:
            return _graph_of(read_archive(path), kinds)
        except NewerFormat as error:
            raise ValueError(f"{error}. Upgrade napari-gnnseg to open it.") from None
        except (FileNotFoundError, IsADirectoryError, PermissionError, TooLarge):
            raise
        except Exception as error:
            raise ValueError(
                "it is damaged, or is not a saved graph. Open a copy, or build the graph again."
            ) from error


def _graph_of(tree: dict[str, Any], kinds: Sequence[type[SegmentationGraph]]) -> SegmentationGraph:
    shape, (orientation,) = Expect.numbers(tree["shape"], 1), Expect.numbers([tree["orientation"]], 1, 9)
    layout = Layout(shape, check_axes(shape, str(tree["axes"])), orientation)
    spacing, prior = [check_positive("spacing", step) for step in tree["spacing"]], float(tree["prior"])
    is_turned_volume = orientation != 1 and len(layout.space) == 3
    if "C" in layout.axes or len(spacing) != len(layout.space) or is_turned_volume or not 0 < prior < 1:
        raise ValueError("its geometry is impossible")
    if len(tree["frames"]) != layout.count or max(spacing) / min(spacing) == math.inf:
        raise ValueError("its frames do not fit its shape")
    check_result(layout)
    kind = next(kind for kind in kinds if tree["kind"] == kind.KIND)
    graph = kind._of_frames(layout, spacing, tree["frames"], prior, str(tree["model"]))
    graph.origin = tree["origin"] and Origin.from_tree(tree["origin"])
    if tree["history"] is not None:
        graph._start_from(history_of(tree["history"], layout), is_given=bool(tree["is_given"]))
    return graph
