"""Find the objects in an image without being told how many there are.

The names load on first use, so importing the package loads neither torch nor DGL.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from napari_gnnseg.api import build_graph, load_graph, segment
    from napari_gnnseg.measuring.api import measure
    from napari_gnnseg.measuring.exporting import export
    from napari_gnnseg.measuring.scoring import score
    from napari_gnnseg.models.model import Model, load_model
    from napari_gnnseg.refinement.api import refine, refine_stream
    from napari_gnnseg.segmentation.graph import SegmentationGraph
    from napari_gnnseg.tracking.any_tool import link
    from napari_gnnseg.tracking.api import tracks
    from napari_gnnseg.training.api import train

__all__ = [
    "Model",
    "SegmentationGraph",
    "build_graph",
    "export",
    "link",
    "load_graph",
    "load_model",
    "measure",
    "refine",
    "refine_stream",
    "score",
    "segment",
    "tracks",
    "train",
]
_MODULES = {
    "Model": "models.model",
    "SegmentationGraph": "segmentation.graph",
    "build_graph": "api",
    "export": "measuring.exporting",
    "link": "tracking.any_tool",
    "load_graph": "api",
    "load_model": "models.model",
    "measure": "measuring.api",
    "refine": "refinement.api",
    "refine_stream": "refinement.api",
    "score": "measuring.scoring",
    "segment": "api",
    "tracks": "tracking.api",
    "train": "training.api",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
