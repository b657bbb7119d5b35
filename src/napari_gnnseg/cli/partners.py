"""Finding the image or the other labels that belong to each input of a batch."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from napari_gnnseg.cli import batch
from napari_gnnseg.io.formats import BY_SUFFIX
from napari_gnnseg.io.image_file import ImageFile


class Partners:
    """The images or labels in a folder, which are named like the inputs. Each subfolder is listed only once."""

    def __init__(self, top: Path) -> None:
        if not top.is_dir():
            raise ValueError(f"With several inputs, {top} must be a folder with a file for each of them.")
        self._top = top
        self._listed: dict[Path, dict[str, list[Path]]] = {}

    def find(self, relative: str) -> Path:
        """Return the file or folder that belongs to the input with this ``relative`` name."""
        folder, name = (self._top / relative).parent, Path(relative).name
        if folder not in self._listed:
            self._listed[folder] = defaultdict(list)
            for one in folder.iterdir():
                self._listed[folder][batch.name_of(one)].append(one)
        # A table or notes may lie beside the image under its name.
        found = [one for one in self._listed[folder][name] if _is_image(one)] or self._listed[folder][name]
        if len(found) != 1:
            raise ValueError(f"{folder} holds {len(found)} files or folders named {name}, and must hold one")
        return found[0]


def images_in(folder: Path) -> list[Path]:
    """Return the images and the folders in a ``folder``, without hidden ones."""
    return sorted(one for one in folder.iterdir() if _is_image(one) and not one.name.startswith("."))


def _is_image(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in BY_SUFFIX


def calibrated(labels: ImageFile, image: ImageFile | None) -> ImageFile:
    """Return the ``labels`` with the calibration of their ``image``, if they have none of their own."""
    if image is None or labels.unit is not None or not set((labels.spacing or {}).values()) <= {1}:
        return labels
    return replace(labels, spacing=image.spacing, unit=image.unit)


def partner_options(folders: dict[str, Partners | None], relative: str) -> dict[str, Any]:
    """Return, for each option that names one of these ``folders``, the path that belongs to one input."""
    return {option: folder.find(relative) if folder else None for option, folder in folders.items()}
