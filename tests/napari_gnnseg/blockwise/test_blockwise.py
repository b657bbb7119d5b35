"""`segment(out=)` against the same call in memory."""

import dask.array as da
import h5py
import numpy as np
import pytest
import tifffile
import torch
import zarr
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

import napari_gnnseg as gs
from napari_gnnseg.blockwise import frames
from napari_gnnseg.blockwise import solve as solving
from napari_gnnseg.cli import main
from napari_gnnseg.core import blocks, memory
from napari_gnnseg.io.registry import read_image
from napari_gnnseg.metrics.regions import region_scores
from napari_gnnseg.models.model import Model

pytestmark = pytest.mark.usefixtures("small_blocks", "small_boxes")


def streamed(image, **options):
    shape = [n for n, a in zip(image.shape, options.get("axes", "YXC"), strict=False) if a != "C"]
    return gs.segment(da.from_array(image, chunks=50), out=np.zeros(shape, np.uint32), **options)


def assert_alike(labels, expected, most=0.05):
    assert labels.max() == expected.max() == len(np.unique(labels[labels > 0]))
    assert region_scores(labels, expected[None]).variation_of_information <= most


def test_objects_on_corners_and_a_last_block_one_pixel_wide(field, monkeypatch):
    labels = streamed(field)
    monkeypatch.setattr(blocks, "FLAT", (1024, 32))
    assert labels.max() == 15
    assert_alike(labels, gs.segment(field))


@pytest.mark.parametrize("noise", [0.05, 0.5])
def test_a_ball_over_eight_blocks_is_one_object(draw_nuclei, noise):
    image, truth = draw_nuclei((33, 64, 64), [(16, 32, 32), (20, 12, 50)], 11, noise=noise)
    labels = streamed(image, axes="ZYX")
    assert labels.max() == 2
    assert_alike(labels, gs.segment(image, axes="ZYX"), 1e-3)
    assert ((labels > 0) == (truth > 0)).mean() > 0.98


@pytest.mark.parametrize(
    ("shape", "spacing"), [((150, 200), (1, 1)), ((40, 60, 60), (1, 1, 1)), ((20, 70, 70), (8, 1, 1))]
)
def test_cells_that_fill_space(draw_cells, shape, spacing):
    options = {"axes": "ZYX"[-len(shape) :], "spacing": spacing, "model": "membranes"}
    image = draw_cells(shape, 22)[0]
    assert_alike(streamed(image, **options), gs.segment(image, **options))


def test_a_large_graph_is_contracted_first(draw_cells, monkeypatch):
    image, sizes, solve = draw_cells((250, 250), 45)[0], [], solving.lifted_multicut
    monkeypatch.setattr(solving, "lifted_multicut", lambda *x, tick: sizes.append(x[0].num_nodes()) or solve(*x))
    expected = streamed(image, model="membranes")
    monkeypatch.setattr(solving, "MOST_NODES", 0)
    assert_alike(streamed(image, model="membranes"), expected)
    assert sizes[1] < 0.8 * sizes[0]


def test_large_objects_are_looked_at_on_a_coarser_grid(draw_nuclei):
    image, _ = draw_nuclei((397, 451), [(100, 90), (200, 230), (290, 330), (90, 340)], 43)
    assert_alike(streamed(image, diameter=86), gs.segment(image, diameter=86))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(frames, "WHOLE", 0)
        assert_alike(streamed(image), gs.segment(image))


def test_a_photograph_with_a_transparent_part(photo, monkeypatch):
    monkeypatch.setattr(blocks, "SCENE", (96, 48))
    image = np.dstack([photo, np.full(photo.shape[:2], 255, np.uint8)])
    assert_alike(streamed(image), gs.segment(photo))
    image[:20, :30, 3] = 0
    assert_array_equal(streamed(image) > 0, image[..., 3] > 0)


def test_the_stretch_is_that_of_the_whole_image(draw_nuclei):
    image, _ = draw_nuclei((512, 256), [(64, 64), (400, 130)], 6)
    image[200:330, :140] = np.nan
    labels = streamed(image)
    assert labels.max() == 2
    assert_alike(labels, gs.segment(image), 1e-3)


@pytest.mark.parametrize("value", [0, np.nan])
def test_a_blank_image_has_no_objects(value):
    assert not streamed(np.full((70, 130), value)).any()


@pytest.mark.parametrize("length", [3, 10])
def test_ids_hold_through_time_and_differ_between_clips(draw_nuclei, length):
    clip = np.stack([draw_nuclei((70, 130), [(30, 50 + 4 * t), (45, 20)], 10, seed=t)[0] for t in range(length)])
    movie = np.stack([clip, clip[:, ::-1]], axis=-1)
    labels = streamed(movie, axes="TYXI")
    assert labels.max() == 4
    assert_alike(labels, gs.segment(movie, axes="TYXI"), 1e-3)


@pytest.mark.parametrize("side", [76, 96], ids=["one box", "four boxes"])
def test_brightness_decides_a_link_alike_in_memory_on_disk_and_after_saving(draw_nuclei, tmp_path, side):
    before, after = [(38, 26), (38, 50)], [(26, 38), (50, 38)]
    options = {"axes": "TYX", "model": "nuclei", "diameter": 16}
    for last in (after, after[::-1]):  # The objects are in the same places, and only their brightness is swapped.
        movie = []
        for t, centres in enumerate([before] * 7 + [last] * 3):
            bright, dim = (draw_nuclei((side, side), [at], 8, noise=0.01, seed=t)[0] for at in centres)
            movie.append(bright + 0.5 * dim)
        labels = gs.segment(movie := np.array(movie), **options)
        assert [labels[-1][at] for at in last] == [labels[0][at] for at in before]
        assert_array_equal(streamed(movie, **options), labels)
        gs.build_graph(movie, **options).save(tmp_path / "work.gnnseg")
        assert_array_equal(gs.load_graph(tmp_path / "work.gnnseg").cut(), labels)


@settings(max_examples=25, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.data())
def test_any_shape_axes_and_dtype(field, data):
    letters = ["Y", "X", *data.draw(st.sets(st.sampled_from("ZTCI"), max_size=3).map(sorted))]
    axes = "".join(data.draw(st.permutations(letters)))
    sizes = {a: data.draw(st.sampled_from([1, 7, 50, 65] if a in "YX" else [1, 2, 3])) for a in letters}
    dtype = data.draw(st.sampled_from(["u1", "i1", ">u2", "i4", "f2", "f8", "?"]))
    plane = (field[: sizes["Y"], : sizes["X"]] * 80).clip(0, 120)
    usual = np.multiply.outer(plane > 50 if dtype == "?" else plane, np.ones([sizes[a] for a in letters[2:]]))
    image = usual.transpose([letters.index(a) for a in axes]).astype(dtype)
    before, labels = image.copy(), gs.segment(image, axes=axes, model="nuclei")
    assert labels.dtype == np.uint32
    assert labels.shape == tuple(sizes[a] for a in axes if a != "C")
    assert_alike(streamed(image, axes=axes, model="nuclei"), labels, 1e-3)
    plain = gs.segment(usual.astype(dtype), axes="".join(letters), model="nuclei")
    assert_array_equal(plain.transpose([[a for a in letters if a != "C"].index(a) for a in axes if a != "C"]), labels)
    assert_array_equal(image, before)


def test_own_maps_and_other_methods_take_whole_frames(draw_cells):
    image, _, walls = draw_cells((70, 90), 25)
    for options in ({"boundaries": walls}, {"model": "membranes", "method": "pixels"}):
        assert_array_equal(streamed(image, **options), gs.segment(image, **options))


def interrupt(after):
    def report(stage, done, total):
        if stage == "connect" or (stage == "segment" and done >= after):
            raise KeyboardInterrupt

    return report


def test_an_interrupted_run_is_no_image_and_resumes(field, tmp_path):
    out, calls = tmp_path / "labels.zarr", []
    with pytest.raises(KeyboardInterrupt):
        gs.segment(field, out=out, progress=interrupt(3))
    assert [path.name for path in tmp_path.iterdir()] == ["labels.zarr.unfinished"]
    with pytest.raises(ValueError, match="cannot read"):
        read_image(tmp_path / "labels.zarr.unfinished")
    with pytest.raises(ValueError, match="other settings"):
        gs.segment(field, out=out, detail=0.7)
    labels = gs.segment(field, out=out, progress=lambda *call: calls.append(call))
    assert min(done for stage, done, _ in calls if stage == "segment") >= 3
    assert_array_equal(labels, streamed(field))
    assert list(tmp_path.iterdir()) == [out]


@pytest.mark.parametrize("axes", ["YX", "IYX"])
def test_a_resumed_run_notices_other_pixels(field, tmp_path, axes):
    first = field if axes == "YX" else np.stack([field[:60, :60]] * 9)
    with pytest.raises(KeyboardInterrupt):
        gs.segment(first, axes=axes, out=tmp_path / "a.zarr", progress=interrupt(9))
    other = first[..., ::-1]
    assert_array_equal(gs.segment(other, axes=axes, out=tmp_path / "a.zarr"), streamed(other, axes=axes))


def test_what_is_at_out_is_safe(field, tmp_path):
    image, out = field[:60, :60], tmp_path / "labels.zarr"
    gs.segment(image, out=out)
    with pytest.raises(ValueError, match="overwrite=True"):
        gs.segment(image, out=out)
    assert gs.segment(field[:60, :40], out=out, overwrite=True).shape == (60, 40)
    raw = zarr.create_array(tmp_path / "raw.zarr", data=image)
    with pytest.raises(ValueError, match="other than labels"):
        gs.segment(raw, out=tmp_path / "raw.zarr", overwrite=True)

    def again(*_):
        with pytest.raises(ValueError, match="Another run"):
            gs.segment(image, out=tmp_path / "b.zarr")

    assert gs.segment(image, out=tmp_path / "b.zarr", progress=again)[:].max() == 4


@pytest.mark.parametrize("name", ["a.tif", "a.h5", "a.zarr"])
def test_the_command_streams_what_does_not_fit(field, tmp_path, monkeypatch, capsys, name):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.create_dataset("raw", data=field).attrs["element_size_um"] = (0.5, 0.5)
    expected = streamed(field)
    monkeypatch.setattr(memory, "machine_memory", lambda: memory.LIBRARIES)
    assert main(["segment", str(tmp_path / "in.h5"), "-o", str(tmp_path / "a.png")]) == 1
    assert "this machine has 0.8 GB. Name the output .zarr" in capsys.readouterr().err
    extras = ["--table", str(tmp_path / "a.csv"), "--overlay", str(tmp_path / "a.jpg")]
    assert main(["segment", str(tmp_path / "in.h5"), "-o", str(tmp_path / name), *extras]) == 0
    found = read_image(tmp_path / name)
    assert (found.spacing, found.unit) == ({"Y": 0.5, "X": 0.5}, "µm")
    assert_array_equal(found.data, expected)
    assert len((tmp_path / "a.csv").read_text().splitlines()) == 16


def test_tables_of_lazy_labels_are_made_part_by_part(field, tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", field)
    labels = gs.segment(tmp_path / "in.tif", out=tmp_path / "a.zarr")
    table = gs.measure(tmp_path / "a.zarr", image=tmp_path / "in.tif")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("napari_gnnseg.core.boxes.chunk_shape", lambda shape, axes: shape)
        assert_frame_equal(table, gs.measure(labels[:], image=field))


@pytest.mark.parametrize("model", ["photo", "nuclei"])
def test_smaller_tiles_when_the_gpu_runs_out_of_memory(field, photo, monkeypatch, model):
    monkeypatch.setattr(blocks, "FLAT", (1024, 64))
    image, prepare = photo if model == "photo" else field, Model.prepare
    expected, most = gs.segment(image), 3 * (75_000 if model == "photo" else 34_000)

    def limited(self, pictures):
        if pictures.size > most:
            raise torch.OutOfMemoryError
        return prepare(self, pictures)

    monkeypatch.setattr(Model, "prepare", limited)
    assert region_scores(gs.segment(image), expected[None]).rand_index > (0.9 if model == "photo" else 0.99)
    most = 0
    with pytest.raises(MemoryError, match='device="cpu"'):
        gs.segment(image)


def test_a_run_that_is_killed_as_it_moves_its_labels_makes_them_again(field, tmp_path):
    def move(new, path):
        new.replace(path)
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("napari_gnnseg.io.outputs.destination.move", move)
        gs.segment(field, out=tmp_path / "a.zarr")
    assert gs.segment(field, out=tmp_path / "a.zarr", overwrite=True)[:].max() == 15
