import json
import subprocess
import sys

import h5py
import numpy as np
import pytest

from napari_gnnseg.io.image_file import ImageFile
from napari_gnnseg.io.registry import open_image, write_labels

IDS = np.arange(2 * 5 * 6 * 7, dtype=np.uint32).reshape(2, 5, 6, 7)


def written(path, **attributes):
    with h5py.File(path, "w") as file:
        file.create_dataset("raw", data=IDS[0]).attrs.update(attributes)
    return open_image(path)


def tags(*resolutions):
    axes = [{"key": key, "typeFlags": 2, "resolution": size} for key, size in zip("zyx", resolutions, strict=True)]
    return json.dumps({"axes": axes})


def test_labels_have_ilastik_s_tags(tmp_path):
    labels = ImageFile(IDS, "TZYX", {"Z": 2000, "Y": 500, "X": 250}, "nm", interval=30, provenance={"model": "é"})
    write_labels(tmp_path / "a.h5", labels)
    with h5py.File(tmp_path / "a.h5") as file:
        axes = json.loads(file["labels"].attrs["axistags"])["axes"]
        units = json.loads(file["labels"].attrs["axis_units"])
    assert [(one["key"], one["typeFlags"], one["description"]) for one in axes] == [
        (key, flags, "") for key, flags in zip("tzyx", (8, 2, 2, 2), strict=True)
    ]
    assert [one["resolution"] for one in axes] == pytest.approx([30, 2, 0.5, 0.25])
    assert units == {"t": "second", "z": "micrometer", "y": "micrometer", "x": "micrometer"}
    assert open_image(tmp_path / "a.h5").provenance == {"model": "é"}


@pytest.mark.parametrize(("axes", "keys"), [("IZYX", "tzyx"), ("ITYX", "ctyx"), ("ZTYX", "ztyx")])
def test_any_axes_come_back_and_have_keys_that_ilastik_knows(tmp_path, axes, keys):
    write_labels(tmp_path / "a.h5", ImageFile(IDS, axes))
    with h5py.File(tmp_path / "a.h5") as file:
        assert "".join(one["key"] for one in json.loads(file["labels"].attrs["axistags"])["axes"]) == keys
    found = open_image(tmp_path / "a.h5")
    assert (found.axes, found.spacing, found.interval) == (axes, None, None)


@pytest.mark.parametrize(
    ("attributes", "spacing", "unit"),
    [
        ({"axistags": tags(2, 0.5, 0.25)}, {"Z": 2, "Y": 0.5, "X": 0.25}, None),
        ({"axistags": tags(0, 325, 325)}, {"Y": 325, "X": 325}, None),
        ({"axistags": tags(0, 0, 0)}, None, None),
        (
            {"axistags": tags(2, 5, 5), "axis_units": '{"z": "μm", "y": "nm", "x": "nm"}'},
            {"Z": 2e3, "Y": 5, "X": 5},
            "nm",
        ),
        ({"axistags": tags(0, 0, 0), "element_size_um": [2, 0.5, 0.5]}, {"Z": 2, "Y": 0.5, "X": 0.5}, "µm"),
        ({"element_size_um": [0, 0.5, 0.5]}, {"Y": 0.5, "X": 0.5}, "µm"),
        ({"axistags": tags(0, 0, 0), "spacing": [3, 1, 1]}, {"Z": 3, "Y": 1, "X": 1}, None),
    ],
)
def test_pixel_sizes_are_read_and_written_again(tmp_path, attributes, spacing, unit):
    found = written(tmp_path / "a.h5", **attributes)
    assert (found.axes, found.spacing, found.unit) == ("ZYX", spacing and pytest.approx(spacing), unit)
    write_labels(tmp_path / "b.h5", found)
    in_micrometres = spacing and {letter: size / (1000 if unit == "nm" else 1) for letter, size in spacing.items()}
    assert open_image(tmp_path / "b.h5").spacing == (spacing and pytest.approx(in_micrometres))


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no limit on a file's size")
@pytest.mark.parametrize("name", ["a.h5", "a.zarr", "a.mp4"])
def test_a_full_disk_gives_one_line_and_leaves_nothing(tmp_path, name):
    limits = [0, 100, 3000, 20_000] + [5_000_000] * name.endswith("h5")
    code = f"""
import pathlib, resource, numpy as np
from napari_gnnseg.io.atomic import atomic
from napari_gnnseg.io.registry import write_labels
from napari_gnnseg.io.formats import hdf5, ome_zarr
from napari_gnnseg.io.image_file import ImageFile
from napari_gnnseg.io.formats.video import write_video

path = pathlib.Path({str(tmp_path / name)!r})
noise = np.random.default_rng(0).integers(1 << 32, size=(40, 256, 256), dtype="u4")
for limit in {limits}:
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    try:
        if path.suffix == ".mp4":
            with atomic(path) as partial:
                write_video(partial, noise[:5, ..., None].astype("u1").repeat(3, -1), 25)
        else:
            write_labels(path, ImageFile(noise, "TYX"))
    except OSError as error:
        print(error)
"""
    done = subprocess.run([sys.executable, "-B", "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines() == [f"cannot write {tmp_path / name}: File too large"] * len(limits)
    assert list(tmp_path.iterdir()) == []
