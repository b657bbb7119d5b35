"""A head that the pipeline has never heard of works in memory and on disk."""

from dataclasses import replace

import numpy as np
import pytest

import napari_gnnseg as gs
from napari_gnnseg.blockwise import frames
from napari_gnnseg.core import blocks
from napari_gnnseg.models.config import HEADS
from napari_gnnseg.models.heads import map_net


class BrightHead(map_net.MapHead):
    """Has one more appearance map and descriptors at stride 4, and keeps only the bright objects."""

    def predict_box(self, given, wanted):
        found = super().predict_box(given, wanted)
        strides = (1, 4, 4)[-len(wanted) :]
        brightness = found.appearance[0]
        descriptors = brightness[*(slice(None, None, step) for step in strides), None]
        appearance = [brightness, *found.appearance]
        return found._replace(appearance=appearance, descriptors=descriptors, descriptor_strides=strides)

    def score_regions(self, regions):
        usual = regions._replace(appearance=regions.appearance[:, 1:], descriptors=regions.descriptors[:, :0])
        return super().score_regions(usual)._replace(values=regions.descriptors[:, 0].numpy() - 1.3)

    @staticmethod
    def are_objects(segments, sizes, values, ndim):
        return np.bincount(segments, sizes * values) > 0


@pytest.mark.parametrize("axes", ["YX", "ZYX"])
def test_a_new_head_needs_only_its_class_and_an_entry(axes, tmp_path, monkeypatch):
    monkeypatch.setattr(map_net, "BrightHead", BrightHead, raising=False)
    monkeypatch.setitem(HEADS, "bright", replace(HEADS["maps"], path="map_net.BrightHead"))
    monkeypatch.setattr(blocks, "FLAT", (32, 32))
    monkeypatch.setattr(blocks, "VOLUME", (32, 16))
    monkeypatch.setattr(frames, "WHOLE", 0)
    bright, dim = (14, 20, 30)[-len(axes) :], (14, 20, 64)[-len(axes) :]
    places = np.moveaxis(np.indices((28, 40, 90)[-len(axes) :]), 0, -1)
    image = sum(level * (np.linalg.norm(places - at, axis=-1) < 11) for level, at in ((1.0, bright), (0.5, dim)))
    model = gs.load_model("nuclei")
    usual = gs.segment(image, axes=axes, model=model)
    assert usual[bright]
    assert usual[dim]

    model.config = replace(model.config, head="bright")
    labels = gs.segment(image, axes=axes, model=model)
    assert labels[bright]
    assert not labels[dim]
    np.testing.assert_array_equal(gs.segment(image, axes=axes, model=model, out=tmp_path / "labels.zarr"), labels)
