"""Small pieces that the widgets share."""

from collections.abc import Callable
from typing import Any

from magicgui import widgets
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QSizePolicy


def unwrapped(viewer: Any) -> Any:
    """napari hands over a proxy, which wraps each layer anew at every access, so that ``is`` would never hold."""
    return getattr(viewer, "__wrapped__", viewer)


def text() -> widgets.Label:
    label = widgets.Label()
    label.native.setWordWrap(True)
    # Messages quote file and layer names, which must not be read as markup.
    label.native.setTextFormat(Qt.TextFormat.PlainText)
    # Nor may a long one widen the dock, and so move the picture.
    policy = QSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
    policy.setHeightForWidth(True)
    label.native.setSizePolicy(policy)
    return label


def button(caption: str, tooltip: str, action: Callable[[], object]) -> widgets.PushButton:
    made = widgets.PushButton(text=caption, tooltip=tooltip)
    made.clicked.connect(lambda: action())
    return made


def group(*parts: widgets.Widget, row: bool = False, labels: bool = False) -> widgets.Container:
    made: widgets.Container = widgets.Container(layout="horizontal" if row else "vertical", labels=labels)
    made.extend(parts)
    made.margins = (0, 0, 0, 0)
    return made


def folded(title: str, *fields: widgets.Widget) -> widgets.Container:
    """``fields`` under a button that shows and hides them."""
    form = group(*fields, labels=True)

    def toggle() -> None:
        form.visible = form.native.isHidden()
        switch.text = f"{'▾' if not form.native.isHidden() else '▸'} {title}"

    switch = button(f"▸ {title}", "Show or hide these options.", toggle)
    switch.native.setStyleSheet("text-align: left; background: none;")
    made = group(switch, form)
    form.visible = False
    return made


def reoffer(field: Any) -> None:
    """Renew a field's choice of layers. magicgui alone would lose a chosen one that was renamed."""
    chosen = field.value
    with field.changed.blocked():
        field.reset_choices()
        if isinstance(chosen, list):
            field.value = [layer for layer in chosen if layer in field.choices]
        elif field.choices:
            field.value = chosen if chosen in field.choices else field.choices[0]
