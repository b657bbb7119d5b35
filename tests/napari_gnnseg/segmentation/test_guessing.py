import logging

import numpy as np
import pytest
import skimage.data
import tifffile
import zarr
from numpy.testing import assert_array_equal

import napari_gnnseg as gs
from napari_gnnseg import plan
from napari_gnnseg.cli import main
from napari_gnnseg.io.lazy import Stored
from napari_gnnseg.io.outputs.provenance import read_record
from napari_gnnseg.io.source import Source
from napari_gnnseg.segmentation import guessing

CAMERA = skimage.data.camera()[::2, ::2]


def noise(*shape):
    return np.random.default_rng(0).normal(0.2, 0.05, shape)


def chosen(image, axes=None):
    return plan.choose_model(Source(image, axes, None), "cpu")


def planned(image, axes=None):
    return plan.make_plan(Source(image, axes, None), "nuclei", None, None, plan.GivenMaps(), "cpu")


def counting(monkeypatch, name, *modules):
    """Return a list that grows whenever the function ``name`` is called from one of the ``modules``."""
    calls, function = [], getattr(modules[0], name)
    for module in modules:
        monkeypatch.setattr(module, name, lambda *given: calls.append(name) or function(*given))
    return calls


@pytest.fixture(scope="module")
def small(draw_nuclei):
    return draw_nuclei((256, 256), [(y, x) for y in (40, 120, 200) for x in (50, 130, 210)], 12)[0]


@pytest.fixture(scope="module")
def large(draw_nuclei):
    return draw_nuclei((256, 256), [(65, 70), (185, 180)], 50)[0]


def test_colour_does_not_decide(small, photo):
    assert chosen(CAMERA) == chosen(photo) == "photo"
    assert chosen(small) == chosen(np.dstack([0 * small, 0 * small, small])) == "nuclei"


def test_a_volume_never_gets_the_photo_model():
    assert chosen(np.stack([CAMERA] * 2), "TYX") == "photo"
    assert chosen(np.stack([CAMERA] * 2), "ZYX") != "photo"


def test_blank_frames_have_no_say():
    stack = noise(11, 256, 256)
    stack[0], stack[3] = 0, CAMERA
    assert chosen(stack, "TYX") == "photo"


@pytest.mark.parametrize("blank", [noise(200, 300), np.zeros((200, 300)), np.full((9, 1), np.nan)])
def test_a_blank_image_is_not_rescaled_and_has_no_objects(blank):
    assert planned(blank).diameter_of(0) is None
    assert gs.segment(blank).max() == 0


def test_a_huge_image_is_judged_by_a_bounded_part_where_the_specimen_is():
    side, start, asked = 1 << 16, 40 * 1024, []

    def read(box):
        rows, columns = (np.arange(side)[span] - start for span in box)
        asked.append(len(rows) * len(columns))
        inside = [(at >= 0) & (at < 4096) for at in (rows, columns)]
        return CAMERA[np.ix_(rows // 2 % 256, columns // 2 % 256)] * np.outer(*inside)

    assert chosen(Stored("slide", (side, side), np.uint8, read)) == "photo"
    assert sum(asked) < 6_000_000


def test_one_image_is_normalised_and_classified_once(large, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "napari_gnnseg.api")
    normalised = counting(monkeypatch, "normalise", guessing, plan)
    classified = counting(monkeypatch, "classify", guessing)
    graph = gs.build_graph(large)
    assert len(normalised) == len(classified) == 1
    assert f"Chose the model {graph.model} from what the image shows. Pass model=" in caplog.text


def test_superpixels_get_the_same_choice():
    squares = np.kron(np.arange(256).reshape(16, 16), np.ones((16, 16), int))
    assert gs.build_graph(CAMERA, superpixels=squares).model == "photo"


def test_a_time_lapse_has_one_scale_and_unrelated_images_have_their_own(small, large):
    stack = np.stack([large, small, large])
    alone = [planned(image).diameter_of(0) for image in stack]
    assert alone == [pytest.approx(100, rel=0.3), None, alone[0]]
    assert list(map(planned(stack, "IYX").diameter_of, range(3))) == alone
    assert list(map(planned(stack, "TYX").diameter_of, range(3))) == [alone[0]] * 3


@pytest.mark.parametrize("axes", ["TYX", "IYX"])
def test_streaming_gives_the_same_scales(axes, small, large):
    stack = np.stack([large, small, large])[:, :160, :160]
    assert_array_equal(gs.segment(stack, axes=axes, out=np.zeros(stack.shape, np.uint32)), gs.segment(stack, axes=axes))


def test_a_batch_has_one_model_and_keeps_it(small, tmp_path, monkeypatch, capsys):
    def run(*more):
        return main(["segment", str(tmp_path / "*.tif"), "-o", str(tmp_path / "out"), *more])

    def models():
        return [read_record(path)["model"]["name"] for path in sorted((tmp_path / "out").glob("*.tif"))]

    (tmp_path / "a.tif").write_bytes(b"not an image")
    for name, image in {"b": CAMERA, "c": small, "d": small.T}.items():
        tifffile.imwrite(tmp_path / f"{name}.tif", image)
    assert run() == 1
    assert models() == ["nuclei"] * 3

    for name in "aef":
        tifffile.imwrite(tmp_path / f"{name}.tif", CAMERA[::2, ::2])
    assert run() == 0
    assert models() == ["nuclei"] * 6
    with monkeypatch.context() as patch:
        patch.setattr(plan, "choose_batch_model", None)
        assert run() == 0

    assert main(["segment", str(tmp_path / "f.tif"), "-o", str(tmp_path / "out/f.tif"), "--overwrite"]) == 0
    assert run() == 1
    assert "5 skipped as finished before, 1 failed" in capsys.readouterr().err
    assert run("--overwrite") == 0
    assert models() == ["photo"] * 6


@pytest.mark.parametrize("shape", [(2100, 4200), (30, 750, 750)])
def test_a_large_frame_s_scale_is_the_same_from_a_file(shape, large, tmp_path):
    plane = np.tile((100 * large).clip(0).astype(np.uint8), (9, 17))[: shape[-2], : shape[-1]]
    image, axes = np.broadcast_to(plane, shape), "ZYX"[-len(shape) :]
    zarr.save_array(tmp_path / "image.zarr", image)
    diameter = planned(image, axes).diameter_of(0)
    assert diameter == pytest.approx(100, rel=0.3)
    assert planned(tmp_path / "image.zarr", axes).diameter_of(0) == diameter
