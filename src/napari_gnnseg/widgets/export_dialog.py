"""Asking where to export to, and in which format."""

from pathlib import Path

from qtpy.QtWidgets import QFileDialog, QWidget

from napari_gnnseg.io.exports import EXPORTS, export_format_of


def ask_for_export(
    parent: QWidget, name: str, *, has_labels: bool, has_image: bool = False, first: str = ".geff"
) -> tuple[Path, bool] | None:
    """Return the chosen path and whether the user has agreed to replace it, or None if they cancel.

    The dialog begins with the format of the suffix ``first``.
    """
    offered = [one for one in EXPORTS if (has_labels or not one.needs_labels) and (has_image or not one.needs_image)]
    formats = {f"{one.title} (*{one.suffix})": one for one in sorted(offered, key=lambda one: one.suffix != first)}
    typed, kind = QFileDialog.getSaveFileName(parent, "Export", name, ";;".join(formats))
    if not typed:
        return None
    path, suffix = Path(typed), formats[kind].suffix if kind in formats else ""
    if (path.suffix and export_format_of(path)) or not suffix:
        # The dialog asks before it replaces a file, but not a folder.
        return path, path.is_file()
    return path.with_name(path.name + suffix), False
