import dask.array
import numpy as np
import pandas as pd
import pytest
import tifffile
from numpy.testing import assert_allclose
from skimage import graph, measure, segmentation

import napari_gnnseg as gs
from napari_gnnseg.cli import main
from napari_gnnseg.core import columns
from napari_gnnseg.io.image_file import ImageFile
from napari_gnnseg.io.lazy import Stored
from napari_gnnseg.io.outputs.ledger import Entry, Ledger

OF_SCIKIT_IMAGE = [*columns.SHAPE, *columns.INTENSITY]


@pytest.mark.parametrize("spacing", [(1, 1), (0.5, 0.5), (0.5, 2), (2, 0.5, 0.25)])
def test_properties_agree_with_scikit_image_part_by_part(spacing, draw_cells, small_parts):
    image, labels, _ = draw_cells((12, 24, 12)[-len(spacing) :], 12 if len(spacing) == 3 else 6)
    labels[labels == 2] = 0
    lacking = {(1, 1): (), (0.5, 0.5): ("_hu",), (0.5, 2): ("_hu", "perimeter", "crofton")}.get(
        spacing, columns.ONLY_FLAT
    )
    names = [name for name in OF_SCIKIT_IMAGE if not name.endswith(lacking)]
    axes = "ZYX"[-len(spacing) :]
    table = gs.measure(dask.array.from_array(labels), image=image + 1, axes=axes, spacing=spacing, properties=names)
    expected = pd.DataFrame(measure.regionprops_table(labels, image + 1, names, spacing=spacing))
    assert_allclose(table[list(expected)], expected, atol=1e-8)


def test_perimeters_of_oblong_pixels_are_those_of_the_true_shape():
    y, x = np.ogrid[-30:30:0.5, -30:30:0.25]
    names = ["perimeter", "perimeter_crofton", "moments_hu"]
    disc = gs.measure(np.hypot(y, x) < 25, spacing=(0.5, 0.25), properties=names).iloc[0]
    assert disc["perimeter_crofton"] == pytest.approx(50 * np.pi, rel=0.01)
    assert disc["perimeter"] == pytest.approx(50 * np.pi, rel=0.08)
    ring = abs(np.hypot(y, y.T) - 15) < 5
    square, nearly = (gs.measure(ring, spacing=(1, side), properties=names[:2]) for side in (1, 1.000001))
    assert_allclose(nearly, square, rtol=1e-4)


def test_totals_neighbours_and_the_border(draw_cells, small_parts):
    image, labels, _ = draw_cells((30, 36), 6)
    labels[labels % 5 == 0], image[3, 3] = 0, np.nan
    table = gs.measure(labels, image=image, properties=["total_intensity", "neighbours", "touches_border"])
    touching, inner = graph.RAG(labels, connectivity=1), segmentation.clear_border(labels)
    for row in table.itertuples():
        assert row.total_intensity == pytest.approx(np.nansum(image[labels == row.label]))
        assert row.neighbours == len(set(touching[row.label]) - {0})
        assert row.touches_border == (row.label not in inner)


def test_within_pairs_each_object_with_the_one_that_holds_most_of_it(small_parts):
    nuclei, cells = np.zeros((2, 2, 3, 20), np.uint64)
    nuclei[:, 1, 2:12], nuclei[:, 1, 18] = 2**63 + 1, 4
    cells[0, :, :5], cells[0, :, 5:11], cells[1, :, 17:] = 1, 2**63 + 3, 6
    table = gs.measure(nuclei, axes="IYX", within=cells)
    assert table["within"].tolist() == [0, 2**63 + 3, 6, 0]
    assert table["within_share"].tolist() == [0, 0.6, 1, 0]


def test_no_objects_flat_objects_and_missing_pixels_keep_their_columns():
    labels, names = np.zeros((3, 4, 5), int), ["solidity", "feret_diameter_max", "bbox", "intensity_max", "neighbours"]
    options = {"image": np.full(labels.shape, np.nan), "axes": "ZYX", "properties": names, "within": labels}
    empty = gs.measure(labels, **options)
    labels[1, 1:3, 1:4] = 1
    table = gs.measure(labels, **options)
    assert list(empty) == list(table) and empty.empty and not columns.foreign_columns(list(table))
    assert table[["solidity", "feret_diameter_max", "intensity_max"]].isna().all(axis=None)


def test_lazy_labels_are_never_read_whole_and_progress_can_stop_the_work(draw_cells, small_parts):
    labels, sizes, stages = draw_cells((40, 40), 4)[1], [], set()
    lazy = Stored("labels", labels.shape, labels.dtype, lambda at: sizes.append(labels[at].size) or labels[at])
    options = {"properties": ["solidity", "neighbours"], "within": lazy}
    gs.measure(lazy, progress=lambda stage, *_: stages.add(stage), **options)
    assert max(sizes) <= 100 and stages >= {"measure", "properties", "neighbours", "within"}
    with pytest.raises(ZeroDivisionError):
        gs.measure(lazy, progress=lambda *_: 1 / 0)


def test_columns_carry_the_names_of_the_channels():
    image = ImageFile(np.arange(1, 5).reshape(4, 1, 1), "CYX", channel_names=("DAPI", "0", "a;=b", "a;=b"))
    table = gs.measure([[1]], image=image, properties="intensity_max")
    names = ["DAPI", "0_1", "a_=b_2", "a_=b_3"]
    for stem, suffixes in (("mean_intensity", range(4)), ("mean_intensity", names), ("intensity_max", names)):
        assert [table[f"{stem}_{suffix}"][0] for suffix in suffixes] == [1, 2, 3, 4]
    assert columns.foreign_columns([*table, "notes"]) == ["notes"]
    assert columns.foreign_columns(["mean_intensity", "mean_intensity_ratio"]) == ["mean_intensity_ratio"]
    picked = gs.measure([[1]], image=image, channels=[3, "dapi"]).filter(like="intensity")
    assert picked.iloc[0].to_dict() == {"mean_intensity_a_=b_3": 4, "mean_intensity_DAPI": 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"properties": ["solidty"]}, "Did you mean 'solidity'"),
        ({"properties": ["intensity_max"]}, "Pass image too"),
        ({"properties": ["perimeter"]}, "a volume does not have"),
        ({"image": np.zeros((2, 3, 5))}, r"image has shape \(2, 3, 5\), but labels has \(2, 3, 4\)"),
        ({"within": np.zeros((3, 4))}, "within has shape"),
        ({"channels": 0}, "Pass image too"),
    ],
)
def test_bad_arguments_say_what_to_do(options, message):
    with pytest.raises(ValueError, match=message):
        gs.measure(np.ones((2, 3, 4), int), axes="ZYX", **options)


def test_ids_that_are_strewn_over_the_image_are_refused_before_their_boxes_are_measured():
    strewn = np.random.default_rng(0).integers(20_000, size=(400, 400))
    with pytest.raises(ValueError, match="pieces far apart"):
        gs.measure(strewn, properties=["solidity"])


@pytest.fixture
def folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    metadata = {"axes": "CYX", "Channel": {"Name": ["DNA", "=é"]}, "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    for folder in ("images", "nuclei", "cells"):
        (tmp_path / folder).mkdir()
    for name, count in (("=1+1", 2), ("empty", 0)):
        nuclei = np.zeros((6, 9), np.uint16)
        nuclei[1:3, 1:3], nuclei[1:3, 6:8] = count // 2, count
        tifffile.imwrite(f"images/{name}.ome.tif", np.stack([nuclei * 10, nuclei + 1]), metadata=metadata)
        tifffile.imwrite(f"nuclei/{name}.tif", nuclei)
        tifffile.imwrite(f"cells/{name}.tif", np.full_like(nuclei, 7))
    return tmp_path


def test_the_command_measures_a_batch_and_counts_each_image(folders):
    words = ["measure", "nuclei/*.tif", "-o", "t.csv", "--image", "images", "--within", "cells"]
    assert main([*words, "--properties", "total_intensity"]) == 0
    table, counts = pd.read_csv("t.csv"), pd.read_csv("t-images.csv")
    wanted = ["file", "area", "mean_intensity_DNA", "total_intensity_=é", "within"]
    assert table[wanted].to_numpy().tolist() == [["'=1+1.tif", 1, 10, 8, 7], ["'=1+1.tif", 1, 20, 12, 7]]
    assert counts.to_numpy().tolist() == [["'=1+1.tif", 2, "µm"], ["empty.tif", 0, "µm"]]
    assert main(words) == 1
    assert main([*words, "--overwrite"]) == 0
    table.assign(notes="mine").to_csv("t.csv", index=False)
    assert main([*words, "--overwrite"]) == 1 and "notes" in pd.read_csv("t.csv")


def test_the_command_writes_nothing_if_a_file_does_not_fit(folders, capsys):
    tifffile.imwrite("nuclei/empty.tif", np.zeros((5, 5), np.uint8))
    assert main(["measure", "nuclei/*.tif", "-o", "t.csv", "--image", "images"]) == 1
    assert "empty.tif: image has shape" in capsys.readouterr().err
    assert main(["measure", "nuclei/empty.tif", "-o", "t.csv", "--properties", "size"]) == 1
    assert not list(folders.glob("*.csv"))


def test_a_batch_of_segment_counts_each_image_and_keeps_the_user_s_own_counts(tmp_path):
    def add(name, labels):
        ledger = Ledger(tmp_path / "t.csv", overwrite=False)
        entry = Entry(name, tmp_path / name, tmp_path / "labels" / name, name)
        ledger.add(entry, gs.measure(labels, axes="TYX"), replaces_unrecorded=False)
        ledger.save()
        return pd.read_csv(tmp_path / "t-images.csv")

    add("=a", [[[1, 2]], [[1, 2]]])
    counts = add("b", [[[0, 0]]])
    assert counts[["file", "objects"]].to_numpy().tolist() == [["'=a", 2], ["b", 0]]
    counts.assign(dose=5).to_csv(tmp_path / "t-images.csv", index=False)
    assert add("c", [[[1, 0]]])["dose"].tolist() == [5, 5]


def test_the_command_export_takes_the_calibration_that_measure_takes(folders):
    for command in ("measure", "export"):
        assert main([command, "nuclei/=1+1.tif", "-o", f"{command}.csv", "--image", "images/=1+1.ome.tif"]) == 0
        assert pd.read_csv(f"{command}.csv")["area"].tolist() == [1, 1]


def test_a_folder_of_tables_gets_counts_to_which_later_batches_add(folders, draw_nuclei):
    for name, centres in {"=a": [(16, 16), (44, 44)], "b": [(30, 30)]}.items():
        tifffile.imwrite(f"{name}.tif", draw_nuclei((64, 64), centres, 9)[0])
        assert main(["segment", f"{name}*.tif", "-o", "labels", "--model", "nuclei", "--table", "tables"]) == 0
    assert pd.read_csv("tables-images.csv").to_numpy().tolist() == [["'=a.tif", 2], ["b.tif", 1]]
    assert sorted(path.name for path in (folders / "tables").iterdir()) == ["=a.csv", "b.csv"]


def test_an_older_name_of_scikit_image_leads_to_the_present_one():
    with pytest.raises(ValueError, match="Did you mean 'intensity_max'"):
        gs.measure([[1]], image=[[1]], properties=["max_intensity"])
