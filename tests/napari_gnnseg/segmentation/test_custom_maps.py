"""A caller's maps are read at the right scale, and refused only if they are the wrong way round."""

import h5py
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import napari_gnnseg as gs
from napari_gnnseg.metrics.instances import ap50


def affinities_of(labels):
    """The affinities are 0 on the background, as networks for nuclei give them."""
    return np.stack([(labels == np.roll(labels, 1, axis)) & (labels > 0) for axis in range(labels.ndim)]) * 1.0


def blurred(maps):
    noise = np.random.default_rng(0).normal(0, 0.03, maps.shape)
    return (ndimage.gaussian_filter(maps, 0.7, axes=(-2, -1)) + noise).clip(0, 1)


def check_only_the_inverse_is_refused(name, values):
    shape = values.shape[name == "affinities" :]
    options = {"image": np.zeros(shape), "axes": "ZYX"[-len(shape) :]}
    inverse = 255 - values if values.dtype == np.uint8 else 1 - values
    with pytest.raises(ValueError, match=rf"{name} looks inverted.*Pass 1 - {name}"):
        gs.segment(**options, **{name: inverse})
    return gs.segment(**options, **{name: values})


@pytest.mark.parametrize(("shape", "side"), [((96, 128), 32), ((64, 64), 8), ((20, 54, 54), 18)])
@pytest.mark.parametrize("change", [np.asarray, blurred, lambda maps: (255 * maps).astype(np.uint8)])
def test_affinities_of_cells_that_fill_the_image(draw_cells, shape, side, change):
    check_only_the_inverse_is_refused("affinities", change(affinities_of(draw_cells(shape, side)[1])))


@pytest.mark.parametrize("change", [np.asarray, blurred])
def test_boundaries_of_cells_that_fill_the_image(draw_cells, change):
    _, truth, walls = draw_cells((96, 128), 32)
    assert ap50(check_only_the_inverse_is_refused("boundaries", change(walls * 1.0)), truth) == 1


def test_a_map_may_be_high_on_all_of_a_wide_background(draw_nuclei):
    _, truth = draw_nuclei((128, 128), [(20, 20), (20, 90), (64, 60), (100, 30), (105, 100)], 6)
    check_only_the_inverse_is_refused("affinities", affinities_of(truth))
    check_only_the_inverse_is_refused("boundaries", blurred(1.0 * (truth == 0)))


@pytest.mark.parametrize(
    "values", [np.zeros((40, 40)), np.ones((40, 40)), np.ones((1, 1)), np.random.default_rng(0).random((40, 40))]
)
def test_a_map_that_shows_nothing_is_not_refused(values):
    assert gs.segment(values, boundaries=values).shape == values.shape
    assert gs.segment(values, affinities=np.stack([values, values[::-1]])).shape == values.shape


def test_real_maps(data_set):
    with h5py.File(data_set("PlantSeg") / "sample_ovule.h5") as file:
        walls = file["raw"][:8]
    check_only_the_inverse_is_refused("boundaries", walls / walls.max())
    with h5py.File(data_set("FlyEM-gala") / "train-gt.lzf.h5") as file:
        check_only_the_inverse_is_refused("affinities", blurred(affinities_of(file["stack"][:8])))
    for path in sorted(data_set("DSB2018").glob("train/labels/*.png"))[::40]:
        labels = np.asarray(Image.open(path))
        assert gs.segment(labels, affinities=blurred(affinities_of(labels))).shape == labels.shape


def test_all_frames_of_an_integer_map_have_one_scale(draw_cells):
    _, truth, walls = draw_cells((96, 96), 32)
    # The walls of the second frame have a probability of 0.004, although they would fill 8 bits.
    boundaries = np.stack([walls * 65535, walls * 250]).astype(np.uint16)
    labels = gs.segment(boundaries, axes="IYX", boundaries=boundaries)
    assert [len(np.unique(frame)) for frame in labels] == [truth.max(), 1]
