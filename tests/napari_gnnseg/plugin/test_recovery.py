"""The copies of unsaved work, between processes."""

import subprocess
import sys
import time

import pytest

from napari_gnnseg.plugin import recovery
from napari_gnnseg.plugin.recovery import Autosave, unsaved_work

WINDOW = """
import sys
from napari_gnnseg.plugin.recovery import Autosave
autosave = Autosave()
autosave.keep(lambda path: (path.parent.mkdir(), path.write_text("work")))
autosave.flush()
print("kept", flush=True)
sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GNNSEG_CACHE", str(tmp_path))


def writing(text):
    return lambda path: (path.parent.mkdir(exist_ok=True), path.write_text(text))


def kept():
    return [(one.folder / "work.gnnseg").read_text() for one in unsaved_work()]


def test_another_windows_work_is_offered_only_after_it_has_crashed():
    with subprocess.Popen([sys.executable, "-c", WINDOW], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as window:
        assert window.stdout.readline().strip() == b"kept"
        assert kept() == []
        window.kill()
    assert kept() == ["work"]


@pytest.mark.parametrize(("limit", "value"), [("MOST_SLOTS", 2), ("MOST_BYTES", 2)])
def test_the_oldest_free_copies_go_beyond_a_limit(monkeypatch, limit, value):
    monkeypatch.setattr(recovery, limit, value)
    in_use = Autosave()
    in_use.keep(writing("x"))
    in_use.flush()
    for text in "abcde":
        autosave = Autosave()
        autosave.keep(writing(text))
        autosave.close()
        time.sleep(0.02)
    in_use.close()
    assert kept() == ["e", "d", "c", "x"]


def test_a_failed_write_is_reported_and_the_next_is_tried():
    autosave = Autosave()
    autosave.keep(lambda path: path.write_text("its folder is missing"))
    autosave.flush()
    assert isinstance(autosave.error, OSError)
    autosave.keep(writing("a"))
    autosave.close()
    assert (autosave.error, kept()) == (None, ["a"])
