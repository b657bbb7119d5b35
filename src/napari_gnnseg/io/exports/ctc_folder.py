"""The layout of the Cell Tracking Challenge: a 16-bit TIFF for each frame, and a list of the tracks."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_gnnseg.core.arrays import check_ids
from napari_gnnseg.core.tracked import Parents, mothers_of
from napari_gnnseg.io.checksums import checksum, with_checksum
from napari_gnnseg.io.exports.exported import Exported
from napari_gnnseg.io.formats.tiff_writer import write_tiff
from napari_gnnseg.io.registry import open_image

_LIST = "res_track.txt"
_RECORD = {"holds": "labels", "command": "export"}
_MOST_TRACKS = np.iinfo(np.uint16).max


def write(path: Path, exported: Exported) -> None:
    """Write the masks, and for each track its id, first frame, last frame and parent."""
    objects = _without_gaps(exported.objects, exported.parents)
    path.mkdir()
    spans = objects.groupby("id").agg(first=("t", "min"), last=("t", "max"), parent=("parent", "first"))
    spans.to_csv(path / _LIST, sep=" ", header=False)
    labels = exported.labels
    layout, rows_by_frame = exported.layout, objects.groupby("t").indices
    digits = max(len(str(layout.count)), 3)
    for t in range(layout.count):
        exported.report("export", t, layout.count)
        frame, rows = check_ids(layout.read(labels.data, t), "labels"), objects.iloc[rows_by_frame.get(t, [])]
        old, new = (np.insert(rows[name].to_numpy(), 0, 0) for name in ("label", "id"))
        mask = new.astype(np.uint16)[np.searchsorted(old.astype(frame.dtype), frame)]
        file = replace(labels, data=mask, axes=layout.space, provenance=_RECORD)
        write_tiff(path / f"mask{t:0{digits}}.tif", with_checksum(file))


def is_own(path: Path) -> bool:
    """Return whether ``path`` holds nothing but the list and masks that we wrote, and nobody has edited those."""
    if not (path / _LIST).is_file():
        return False
    masks = [one for one in path.iterdir() if one.name not in (_LIST, ".DS_Store")]
    return all(re.fullmatch(r"mask\d+\.tif", one.name) and _is_own_mask(one) for one in masks)


def _is_own_mask(path: Path) -> bool:
    mask = open_image(path, ids=True)
    return mask.provenance == _RECORD | {"checksum": checksum(mask)}


def _without_gaps(objects: Any, parents: Parents) -> Any:
    """Return the objects by label and time, with the ``id`` and ``parent`` that the layout gives them.

    Its tracks may have no gaps. So after each gap a track goes on under a new id, as the only daughter of its old one.
    """
    objects = objects.sort_values(["label", "t"])
    labels, times = objects["label"].to_numpy(), objects["t"].to_numpy()
    tracks, firsts, counts = np.unique(labels, return_index=True, return_counts=True)
    is_first = np.isin(np.arange(len(labels)), firsts)
    begins = is_first | (np.diff(times, prepend=0) != 1)
    if begins.sum() > _MOST_TRACKS:
        raise ValueError(
            f"There are {begins.sum():,} tracks between gaps, and the Cell Tracking Challenge's 16-bit masks hold "
            f"{_MOST_TRACKS:,}. Export to .geff, or a part of the movie."
        )
    resumes, pieces = ~is_first[begins], np.cumsum(begins) - 1
    largest = int(tracks.max(initial=0))
    if largest + int(resumes.sum()) <= _MOST_TRACKS:
        piece_ids = np.where(resumes, largest + np.cumsum(resumes), labels[begins].astype(int))
    else:
        piece_ids = np.arange(1, len(resumes) + 1)
    ids = piece_ids[pieces]
    last_ids = dict(zip(tracks.tolist(), ids[firsts + counts - 1].tolist(), strict=True))
    mothers = np.array([last_ids.get(mother, 0) for mother in mothers_of(labels[begins], parents).tolist()], int)
    return objects.assign(id=ids, parent=np.where(resumes, np.roll(piece_ids, 1), mothers)[pieces])
