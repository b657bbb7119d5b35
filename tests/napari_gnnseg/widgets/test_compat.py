"""The widgets with a napari that has lost the private attributes which they use."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest
from numpy.testing import assert_array_equal

from napari_gnnseg.widgets import compat


class PublicOnly:
    """Hides the private attributes of a napari object, which napari itself still needs."""

    def __init__(self, target):
        self.target = target

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.target, name)


@pytest.fixture
def widget(viewer):
    return viewer.window.add_plugin_dock_widget("napari-gnnseg", "Segment")[1]


def test_no_other_module_uses_a_private_attribute():
    private = re.compile(r"(?<!\bself)(?<!super\(\))\._[a-z]|attr\(\w+, \"_|slice_key|old_values|new_value")
    files = Path(compat.__file__).parent.rglob("*.py")
    assert [file.name for file in files if private.search(file.read_text(encoding="utf-8"))] == ["compat.py"]


def test_a_viewer_with_no_proxy_and_no_canvas_is_left_alone(viewer):
    bare = SimpleNamespace(window=PublicOnly(viewer.window))
    assert compat.unwrapped(bare) is bare
    compat.make_canvas_current(bare)
    compat.focus_canvas(bare)
    compat.when_closed(bare, print)


def test_a_correction_is_drawn_alike_with_and_without_the_partial_refresh(nuclei):
    views = []
    for layer in (nuclei, PublicOnly(nuclei)):
        nuclei.data[80:90, 80:90] = 0
        nuclei.refresh()
        nuclei.data[80:90, 80:90] = 8
        compat.redraw(layer, (slice(80, 90), slice(80, 90)))
        views.append(nuclei._slice.image.view.copy())
    assert views[0][80, 85] != views[0][85, 85]
    assert_array_equal(*views)


def test_unknown_paint_records_keep_the_painting_and_its_undo(widget, nuclei, settle):
    unknown = [SimpleNamespace(slice_key=(slice(80, 90), slice(80, 90))), object()]
    nuclei.data[80:90, 80:90] = 8
    nuclei.events.paint(value=unknown)
    widget.detail.value = 0.6
    settle()
    assert widget.result.session.detail == 0.6
    assert nuclei.data[85, 85] == 8
    nuclei.undo()
    assert nuclei.data[85, 85] == 0
