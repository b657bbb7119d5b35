"""The recipe of the network behind `add`."""

from dataclasses import replace

import numpy as np
import tifffile
from safetensors.torch import load_file

from napari_gnnseg.cli import main
from napari_gnnseg.segmentation.corrections.outliner import Outliner
from napari_gnnseg.training.recipes import outliner as recipe
from napari_gnnseg.training.recipes.microscopy_sets import DataSet
from napari_gnnseg.training.recipes.settings import RECIPES


def test_the_recipe_writes_weights_that_the_outliner_loads(draw_nuclei, tmp_path, monkeypatch):
    image, labels = draw_nuclei((48, 64), [(20, 20), (28, 44)], 9)
    for folder, array in (("images", image.astype(np.float32)), ("labels", labels.astype(np.uint8))):
        (tmp_path / "own/train" / folder).mkdir(parents=True)
        tifffile.imwrite(tmp_path / "own/train" / folder / "a.tif", array)
    monkeypatch.setattr(recipe, "NUCLEI_SETS", [DataSet("own", 1)])
    monkeypatch.setattr(recipe, "CELL_SETS", [])
    monkeypatch.setitem(RECIPES, "outliner", replace(RECIPES["outliner"], pixel_steps=3, batch=8))
    assert main(["train", str(tmp_path), "--recipe", "outliner", "-o", str(tmp_path / "out")]) == 0
    network = Outliner()
    network.load_state_dict(load_file(tmp_path / "out/weights.safetensors"))
    assert network.up[0][1].num_batches_tracked == 3
