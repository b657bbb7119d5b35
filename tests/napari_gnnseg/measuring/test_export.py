import json

import av
import numpy as np
import pytest
import shapely
import tifffile
from matplotlib.path import Path as Outline
from numpy.testing import assert_array_equal
from PIL import Image
from pycocotools.coco import COCO
from read_roi import read_roi_zip

import napari_gnnseg as gs
from napari_gnnseg.cli import main
from napari_gnnseg.io.image_file import ImageFile

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")


@pytest.fixture
def stack(tangle, small_parts):
    """Two frames of three planes, one of which is empty."""
    return np.array([[tangle, 0 * tangle, tangle[::-1]], [tangle[:, ::-1], tangle // 4, tangle]])


def centres(shape):
    return np.indices(shape[-2:])[::-1] + 0.5


def test_shapely_fills_the_geojson_to_the_same_labels(stack, tmp_path):
    image = ImageFile(np.stack([stack * 2.0, stack * np.nan]), "CTZYX", channel_names=('"\n}', "b"))
    path = gs.export(stack, tmp_path / "a.geojson", image=image, spacing=(2, 1, 1), parents={})
    filled = np.zeros_like(stack)
    for feature in json.loads(path.read_text(), parse_constant=pytest.fail)["features"]:
        shape, plane = shapely.geometry.shape(feature["geometry"]), feature["geometry"]["plane"]
        assert shape.is_valid and shapely.orient_polygons(shape).equals_exact(shape, 0)
        label, measured = int(feature["properties"]["name"]), feature["properties"]["measurements"]
        filled[plane["t"], plane["z"]] += label * shapely.contains_xy(shape, *centres(stack.shape))
        assert shape.area == (stack[plane["t"], plane["z"]] == label).sum()
        assert measured['mean_intensity_"_}'] == 2 * label
        assert measured["volume"] == 2 * (stack[plane["t"]] == label).sum()
    assert_array_equal(filled, stack)


def test_another_reader_fills_the_rois_to_the_same_labels(stack, tmp_path):
    filled, points = np.zeros_like(stack), centres(stack.shape).reshape(2, -1).T
    rois = read_roi_zip(gs.export(stack, tmp_path / "a.zip", axes="TZYX"))
    for name, roi in rois.items():
        rings = roi["paths"] if roi["type"] == "composite" else [list(zip(roi["x"], roi["y"], strict=True))]
        inside = sum(Outline(ring).contains_points(points) for ring in rings) % 2
        place = roi["position"]["frame"] - 1, roi["position"]["slice"] - 1
        filled[place] += int(name.split("-")[0]) * inside.reshape(stack.shape[-2:])
    assert {roi["type"] for roi in rois.values()} == {"composite", "traced"}
    assert_array_equal(filled, stack)


def test_pycocotools_decodes_the_same_labels(stack, tmp_path):
    from pycocotools import mask

    filled, coco = np.zeros_like(stack), COCO(gs.export(stack, tmp_path / "a.json", axes="TZYX"))
    for one in coco.anns.values():
        image, runs = coco.imgs[one["image_id"]], coco.annToRLE(one)
        filled[image["frame"], image["z"]] += one["label"] * coco.annToMask(one).astype(int)
        assert (one["area"], one["bbox"]) == (mask.area(runs), mask.toBbox(runs).tolist())
    assert len(coco.imgs) == 6
    assert_array_equal(filled, stack)


def test_a_cut_out_keeps_the_chosen_objects_upright_and_nothing_else(tangle, tmp_path):
    photograph = np.random.default_rng(0).integers(256, size=(*tangle.shape, 3), dtype=np.uint8)
    path = gs.export(tangle, tmp_path / "a.png", image=ImageFile(photograph, orientation=6), objects=[5, 9])
    expected = np.dstack([photograph, np.full(tangle.shape, 255)]) * np.isin(tangle, [5, 9])[..., None]
    assert_array_equal(Image.open(path), np.rot90(expected, -1))
    deep = np.asarray(Image.open(gs.export(tangle, tmp_path / "b.png", image=photograph[..., 0] * np.uint16(16))))
    assert_array_equal(deep[..., 3], 255 * (tangle > 0))
    assert np.corrcoef(deep[tangle > 0, 0], photograph[tangle > 0, 0])[0, 1] > 0.95


def test_a_movie_s_cut_out_is_lossless(tangle, tmp_path):
    labels = np.stack([tangle, 0 * tangle, tangle[::-1]])
    movie = np.random.default_rng(0).integers(256, size=(*labels.shape, 3), dtype=np.uint8)
    with av.open(gs.export(labels, tmp_path / "a.mov", image=movie)) as file:
        frames = np.stack([frame.to_ndarray(format="rgba") for frame in file.decode(video=0)])
    assert_array_equal(frames[..., 3], 255 * (labels > 0))
    assert_array_equal(frames[labels > 0, :3], movie[labels > 0])


@pytest.mark.parametrize("suffix", [".geojson", ".zip", ".json", ".png", ".mov"])
def test_only_an_earlier_export_is_replaced_and_a_stopped_one_leaves_nothing(suffix, tangle, tmp_path):
    path, picture = tmp_path / f"a{suffix}", tangle.astype(np.uint8)
    with pytest.raises(ZeroDivisionError):
        gs.export(tangle, path, image=picture, progress=lambda stage, *_: 1 / (stage != "export"))
    assert not list(tmp_path.iterdir())
    gs.export(0 * tangle, path, image=picture)
    with pytest.raises(ValueError, match="overwrite=True"):
        gs.export(tangle, path, image=picture)
    gs.export(tangle, path, image=picture, overwrite=True)
    Image.fromarray(picture).save(path, "png")
    with pytest.raises(ValueError, match="is no export"):
        gs.export(tangle, path, image=picture, overwrite=True)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.zip", {}, "depth or time"),
        ("a.mov", {}, "needs the image"),
        ("a.mov", {"image": np.zeros((2, 7, 7))}, "image has shape"),
        ("a.mov", {"image": np.zeros((2, 6, 7)), "axes": "ZYX"}, "is a volume"),
        ("a.png", {"image": np.zeros((2, 6, 7))}, r"\.mov"),
        ("a.geojson", {"axes": "ZYX", "properties": ["size"]}, "unknown"),
        ("a.geojson", {"axes": "ZYX", "objects": [0]}, "from 1 on"),
    ],
)
def test_bad_arguments_write_nothing(name, options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        gs.export(np.ones((2, 6, 7), int), tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_the_command_exports_a_batch_with_the_names_of_its_images(tangle, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("labels", "images"):
        (tmp_path / folder).mkdir()
    for name in ("a", "é"):
        tifffile.imwrite(f"labels/{name}.tif", tangle.astype(np.uint32))
        Image.fromarray(tangle.astype(np.uint8)).save(f"images/{name}.jpg")
    assert main(["export", "labels/*.tif", "-o", "out", "--format", "json", "--image", "images", "--objects", "5"]) == 0
    coco = COCO("out/é.json")
    assert (coco.imgs[1]["file_name"], [one["label"] for one in coco.anns.values()]) == ("é.jpg", [5])
    assert main(["export", "labels/*.tif", "-o", "all.zip"]) == 1


def test_an_id_that_the_labels_lack_is_refused(tmp_path):
    with pytest.raises(ValueError, match="no object with the id 9"):
        gs.export([[[1, 0]], [[0, 2]]], tmp_path / "a.zip", axes="TYX", objects=[2, 9])
    with pytest.raises(ValueError, match='pass axes="YX"'):
        gs.export(np.ones((5, 5), int), tmp_path / "a.csv")
    assert not list(tmp_path.iterdir())
