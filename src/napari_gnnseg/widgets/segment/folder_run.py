"""Segment all images of a folder as the open one is segmented.

The ``gnnseg`` command does it, in a process of its own. So the outputs, the resuming and the errors are the command's.
"""

import hashlib
import re
import subprocess
import sys
import threading
from collections import Counter
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from napari_gnnseg.core.progress import Report
from napari_gnnseg.io.formats import BY_SUFFIX
from napari_gnnseg.widgets.model_choice import model_name
from napari_gnnseg.widgets.recorded_calls import folder_arguments

_COMMAND = "import sys; from napari_gnnseg.cli import main; sys.exit(main())"
_POLL_SECONDS = 0.2


def suffix_in(folder: Path, example: Path | None) -> str:
    """Return the suffix of the files to segment: the example's if the folder has such files, and else the commonest."""
    visible = (path for path in folder.iterdir() if not path.name.startswith("."))
    counts = Counter(path.suffix for path in visible if path.suffix.lower() in BY_SUFFIX)
    if not counts:
        raise ValueError(f"{folder} has no images. Choose the folder that holds the files themselves.")
    return example.suffix if example is not None and example.suffix in counts else counts.most_common(1)[0][0]


def output_folder(folder: Path, options: dict[str, Any]) -> Path:
    """Return a folder named after the options, so that the same ones resume a run and others never clash."""
    model = options["model"]
    name = re.sub(r"\W+", "-", Path(model_name(model)).name).strip("-")
    return folder / f"labels-{name}-{hashlib.sha256(repr(options).encode()).hexdigest()[:6]}"


def segment_folder(folder: Path, suffix: str, out: Path, options: dict[str, Any], report: Report) -> str:
    """Write labels and one table into ``out``, and return the command's summary. If ``report`` raises, it is ended."""
    arguments = folder_arguments(folder, suffix, out, options | {"table": out / "objects.csv"})
    command = [sys.executable, "-P", "-X", "utf8", "-c", _COMMAND, *arguments]
    lines: list[str] = []
    with subprocess.Popen(command, stderr=subprocess.PIPE, encoding="utf-8", errors="replace") as process:
        arriving: SimpleQueue[str | None] = SimpleQueue()
        threading.Thread(target=_forward, args=(process.stderr, arriving), daemon=True).start()
        try:
            _follow(arriving, lines, report)
        except BaseException:
            process.terminate()
            raise
    summary = lines[-1].removeprefix("gnnseg segment: ") if lines else "the command ended without a word"
    if process.returncode:
        cause = next((line for line in lines[:-1] if " failed: " in line), "")
        raise ValueError(f"{summary}\n{cause}".strip() + f"\nAll that is done is in {out}." * out.exists())
    return summary


def _forward(stream: Any, arriving: "SimpleQueue[str | None]") -> None:
    with suppress(ValueError):  # The stream is closed after a Cancel.
        for line in stream:
            arriving.put(line.strip())
    arriving.put(None)


def _follow(arriving: "SimpleQueue[str | None]", lines: list[str], report: Report) -> None:
    """Collect the command's lines until it ends, and report how many files are done."""
    done = total = 0
    while True:
        report("folder", done, total)
        with suppress(Empty):
            if (line := arriving.get(timeout=_POLL_SECONDS)) is None:
                return
            lines.append(line)
            if counted := re.match(r"(\d+) of (\d+): ", line):
                done, total = int(counted[1]) - 1, int(counted[2])
