"""The offer to bring back corrections that were never saved."""

import time
from collections.abc import Callable
from typing import Any

from magicgui import widgets

from napari_gnnseg.plugin.recovery import Slot, Unsaved, unsaved_work
from napari_gnnseg.widgets.controls import button, group, narrow, text

# Another window holds a free slot's lock for a moment whenever it lists the slots.
_WAIT_SECONDS = 0.5


class RecoveryOffer:
    """Lists the unsaved work. ``recover`` gets the slot that the user picks, which is claimed for it."""

    def __init__(self, recover: Callable[[Slot], None], say: Callable[[str], None]) -> None:
        self._recover, self._say = recover, say
        self._found: list[Unsaved] = []
        self.title = text()
        self.title.value = "These corrections were never saved:"
        self.work = narrow(widgets.ComboBox(choices=self._choices, tooltip="The layer, and when it was last changed."))
        self.recover = button("Recover", "Open this work again, with its image.", lambda: self._take(self._recover))
        self.discard = button("Discard", "Delete these corrections for good.", lambda: self._take(Slot.remove))
        self.box = group(self.title, self.work, group(self.recover, self.discard, row=True))
        self._last: tuple[Any, bool] = (None, False)

    def refresh(self, image: Any, *, only_its_own: bool) -> None:
        """List the work on the chosen ``image`` first. With ``only_its_own``, list no other."""
        found, self._last = unsaved_work(), (image, only_its_own)
        own = [one for one in found if image is not None and _is_of(one, image)]
        found = own if only_its_own else own + [one for one in found if one not in own]
        if found != self._found:
            self._found = found
            self.work.native.clear()
            self.work.reset_choices()
        self.box.visible = bool(found)

    def _choices(self, _: object = None) -> list[tuple[str, Any]]:
        return [(f"{number}. {_caption(one)}", one.folder) for number, one in enumerate(self._found, 1)]

    def _take(self, action: Callable[[Slot], None]) -> None:
        slot = Slot(self.work.value)
        if not slot.claim(wait=_WAIT_SECONDS):
            self._say("Another window has recovered that work.")
        elif slot.file.is_file():
            action(slot)
        else:
            slot.remove()
            self._say("Another window has saved or discarded that work.")
        self.refresh(self._last[0], only_its_own=self._last[1])


def _is_of(work: Unsaved, image: Any) -> bool:
    return image.name in work.notes.images or (work.notes.path is not None and work.notes.path == image.source.path)


def _caption(work: Unsaved) -> str:
    count, when = work.notes.corrections, time.strftime("%d %b %H:%M", time.localtime(work.time))
    return f"{work.notes.name}: {count} step{'s' * (count != 1)}, {when}"
