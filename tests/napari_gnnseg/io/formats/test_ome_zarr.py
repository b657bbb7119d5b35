import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal
from ome_zarr_models import v04, v05
from ome_zarr_models.v05.image_label import ImageLabelAttrs
from ome_zarr_models.v05.labels import LabelsAttrs
from pydantic_zarr.v2 import ArraySpec, GroupSpec

import napari_gnnseg as gs
from napari_gnnseg.cli import main
from napari_gnnseg.io.formats import ome_zarr
from napari_gnnseg.io.formats.labels_group import write_into_image
from napari_gnnseg.io.image_file import ImageFile
from napari_gnnseg.io.registry import open_image, write_labels

# With pydantic 2.13 and later, ome-zarr-models 1.6 does not find these two classes by itself.
for model in (v04.Image, v04.Labels, v04.ImageLabel):
    model.model_rebuild(_types_namespace={"ArraySpec": ArraySpec, "GroupSpec": GroupSpec})

SIZES = {"I": 2, "T": 3, "Z": 4, "Y": 21, "X": 30}
STEPS = {"Z": 2.0, "Y": 0.5, "X": 0.25}


def ids_of(axes):
    shape = [SIZES[letter] for letter in axes]
    return np.arange(np.prod(shape), dtype=np.uint32).reshape(shape)


def make_image(path, version, data, axes="czyx", units=None, scale=None, levels=3):
    """Write an image whose levels halve each spatial axis, rounding down."""
    kinds = {"t": "time", "c": "channel"}
    units = {letter: "micrometer" for letter in axes if letter in "zyx"} if units is None else units
    scale = scale or [STEPS.get(letter.upper(), 1) for letter in axes]
    group = zarr.create_group(path, zarr_format=2 if version == "0.4" else 3)
    datasets = []
    for level in range(levels):
        steps = [1 if letter in kinds else 2**level for letter in axes]
        part = data[tuple(slice(0, size // step * step, step) for size, step in zip(data.shape, steps, strict=True))]
        group.create_array(f"s{level}", data=part, dimension_names=None if version == "0.4" else list(axes))
        change = {"type": "scale", "scale": np.multiply(scale, steps, dtype=float).tolist()}
        datasets.append({"path": f"s{level}", "coordinateTransformations": [change]})
    described = [{"name": a, "type": kinds.get(a, "space")} | ({"unit": units[a]} if a in units else {}) for a in axes]
    pyramid = {"axes": described, "datasets": datasets}
    if version == "0.4":
        group.attrs["multiscales"] = [pyramid | {"version": version}]
    else:
        group.attrs["ome"] = {"version": version, "multiscales": [pyramid]}
    return path


def listed_labels(path, version):
    """Validate the image and each of its label images, and return their names."""
    image = zarr.open_group(path, mode="r")
    if version == "0.4":
        names = v04.Image.from_zarr(image).labels.attributes.labels
        for name in names:
            v04.ImageLabel.from_zarr(image["labels"][name])
        return names
    # Part by part, because for a whole 0.5 image ome-zarr-models 1.6 fails on labels without the optional colours.
    names = LabelsAttrs.model_validate(image["labels"].attrs["ome"]).labels
    for name in names:
        v05.Image.from_zarr(image["labels"][name])
        assert ImageLabelAttrs.model_validate(image["labels"][name].attrs["ome"]).image_label is not None
    return names


def contents(path):
    return {one: one.read_bytes() for one in path.rglob("*") if one.is_file() and "labels" not in one.parts}


@pytest.mark.parametrize("axes", ["YX", "XY", "IYX", "YXT", "YXZ", "TZYX", "ZTYX", "ITYX", "ITZYX", "XZIYT"])
def test_any_axes_are_valid_and_come_back_as_written(tmp_path, monkeypatch, axes):
    monkeypatch.setattr(ome_zarr, "_COARSEST", 16)
    ids, spacing = ids_of(axes), {letter: STEPS[letter] for letter in axes if letter in STEPS}
    write_labels(tmp_path / "a.zarr", ImageFile(ids, axes, spacing, "µm", provenance={"model": "é"}))
    group = zarr.open_group(tmp_path / "a.zarr", mode="r")
    (pyramid,) = v04.ImageLabel.from_zarr(group).attributes.multiscales
    stored = "".join(axis.name.upper() for axis in pyramid.axes)
    assert stored == "".join(letter for letter in "TIZYX" if letter in axes)
    assert_array_equal(group["0"], ids.transpose([axes.index(letter) for letter in stored]))
    found = open_image(tmp_path / "a.zarr")
    assert (found.axes, found.spacing, found.provenance) == (axes, spacing, {"model": "é"})
    for index in (..., 1, np.s_[..., 1], np.s_[1:, 0], np.s_[0, ..., ::2]):
        assert_array_equal(found.data[index], ids[index], strict=True)
    assert_array_equal(found.coarser[0], ids[tuple(slice(None, None, 2 if a in "YX" else 1) for a in axes)])


@pytest.mark.parametrize(
    ("units", "scale", "spacing"),
    [
        (dict.fromkeys("yx", "nanometer"), [1, 325, 325], {"Y": 325, "X": 325}),
        (dict.fromkeys("zyx", "micrometer"), [1, 0.3, 0.3], {"Z": 1, "Y": 0.3, "X": 0.3}),
        (dict.fromkeys("zyx", "micrometer"), [0, 0.3, 0.3], {"Y": 0.3, "X": 0.3}),
        ({}, [4, 1, 1], {"Z": 4, "Y": 1, "X": 1}),
        ({}, [1, 1, 1], None),
    ],
)
def test_a_missing_pixel_size_stays_unknown(tmp_path, units, scale, spacing):
    found = open_image(make_image(tmp_path / "a.zarr", "0.4", ids_of("ZYX"), "zyx", units, scale, levels=1))
    assert found.spacing == spacing
    write_labels(tmp_path / "b.zarr", found)
    assert open_image(tmp_path / "b.zarr").spacing == spacing


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("consolidated", [False, True])
@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_labels_in_an_image_have_its_version_and_levels(tmp_path, version, consolidated):
    ids = ids_of("ZYX")
    image = make_image(tmp_path / "a.zarr", version, np.stack([ids, ids]))
    before = contents(image)
    if consolidated:
        zarr.consolidate_metadata(image)
    for name in ("second", "first", "second"):
        write_into_image(image / "labels" / name, ImageFile(ids.transpose(1, 2, 0), "YXZ", provenance={"a": 1}))
    assert listed_labels(image, version) == ["second", "first"]
    labels = zarr.open_group(image, mode="r")["labels/first"]
    for level in range(3):
        assert_array_equal(labels[str(level)], zarr.open_array(image / f"s{level}")[0])
    found = open_image(image / "labels/first")
    assert (found.axes, found.spacing, found.unit, found.provenance) == ("YXZ", STEPS, "µm", {"a": 1})
    assert consolidated or contents(image) == before


def test_labels_that_do_not_fit_the_image_are_refused(tmp_path):
    image = make_image(tmp_path / "a.zarr", "0.4", ids_of("ZYX"), "zyx")
    with pytest.raises(ValueError, match=r"shape \(21, 30\) do not fit the image"):
        write_into_image(image / "labels/new", ImageFile(ids_of("YX"), "YX"))
    assert not (image / "labels").exists()
    with pytest.raises(ValueError, match="there is no OME-Zarr image at"):
        write_into_image(tmp_path / "b.zarr/labels/new", ImageFile(ids_of("YX"), "YX"))


def discs(*leading):
    y, x = np.mgrid[:64, :96]
    inside = (np.hypot(y - 30, x - 25) < 10) | (np.hypot(y - 34, x - 70) < 10)
    return np.random.default_rng(0).poisson(20 + 150 * inside, (*leading, 64, 96)).astype(np.uint16)


@pytest.mark.parametrize(("axes", "leading"), [("ZTYX", (1, 2)), ("IYX", (2,)), ("ITYX", (2, 3))])
def test_streamed_labels_are_valid_and_equal_those_in_memory(tmp_path, axes, leading):
    expected = gs.segment(discs(*leading), axes=axes)
    assert_array_equal(gs.segment(discs(*leading), axes=axes, out=tmp_path / "a.zarr")[:], expected, strict=True)
    v04.ImageLabel.from_zarr(zarr.open_group(tmp_path / "a.zarr", mode="r"))
    assert_array_equal(open_image(tmp_path / "a.zarr").data, expected, strict=True)


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_segmenting_an_image_into_its_own_labels_group(tmp_path, version):
    image = make_image(tmp_path / "a.zarr", version, discs(2, 1, 1), "tczyx", scale=[1, 1, 2, 0.5, 0.5], levels=1)
    before, expected = contents(image), gs.segment(image)
    assert expected.max() == 2
    assert_array_equal(gs.segment(image, out=image / "labels/new")[:], expected, strict=True)
    with pytest.raises(ValueError, match="exists"):
        gs.segment(image, out=image / "labels/new")
    gs.segment(image, out=image / "labels/new", overwrite=True)
    gs.refine(image / "labels/new", out=image / "labels/refined")
    with pytest.raises(ValueError, match="do not fit the image"):
        gs.segment(discs(), out=image / "labels/other")
    assert listed_labels(image, version) == ["new", "refined"]
    assert sorted(one.name for one in (image / "labels").iterdir() if one.is_dir()) == ["new", "refined"]
    assert contents(image) == before


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_the_command_writes_into_the_labels_group(tmp_path, version):
    image = make_image(tmp_path / "a.zarr", version, discs(2, 1), "tcyx")
    before = contents(image)
    command = ["segment", str(image), "-o", str(image / "labels/new"), "--table", str(tmp_path / "a.csv")]
    assert [main(command), main(command), main([*command, "--overwrite"])] == [0, 1, 0]
    assert listed_labels(image, version) == ["new"]
    assert_array_equal(open_image(image / "labels/new").data, gs.segment(image))
    assert contents(image) == before
