"""Asking where to export to, and in which format."""

from pathlib import Path

from qtpy.QtWidgets import QFileDialog, QWidget

from napari_gnnseg.io.exports import EXPORTS, export_format_of


def ask_for_export(parent: QWidget, name: str, *, has_labels: bool) -> tuple[Path, bool] | None:
    """Return the chosen path and whether the user has agreed to replace it, or None if they cancel."""
    formats = {f"{one.title} (*{one.suffix})": one for one in EXPORTS if has_labels or not one.needs_labels}
    typed, kind = QFileDialog.getSaveFileName(parent, "Export tracks", name, ";;".join(formats))
    if not typed:
        return None
    path, suffix = Path(typed), formats[kind].suffix if kind in formats else ""
    if (path.suffix and export_format_of(path)) or not suffix:
        # The dialog asks before it replaces a file, but not a folder.
        return path, path.is_file()
    return path.with_name(path.name + suffix), False
