"""Train the region stage of `nuclei` or `cells` again by its recipe, but with no rounds of message passing.

Score the result with microscopy_quality.py, by passing its folder as --nuclei or --cells.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import torch

import napari_gnnseg as gs
from napari_gnnseg.training.loop import Run
from napari_gnnseg.training.object_crops import ObjectCrops
from napari_gnnseg.training.recipes.calibration import calibrate_microscopy
from napari_gnnseg.training.recipes.microscopy_sets import cell_data, nuclei_data
from napari_gnnseg.training.recipes.object_regions import make_graphs, train_object_regions
from napari_gnnseg.training.recipes.settings import RECIPES


def main(data, name, out):
    recipe, shipped, cells = RECIPES[name], gs.load_model(name), name == "cells"
    torch.manual_seed(recipe.seed)
    model = gs.Model(replace(recipe.config, region_rounds=0)).eval()
    model.encoder, model.pixels = shipped.encoder, shipped.pixels

    training, validation = (cell_data if cells else nuclei_data)(data, recipe.seed)
    crops = ObjectCrops(training, 192, cells=cells, with_cytoplasm=not cells)
    run = Run(recipe.region_steps, recipe.seed)
    graphs = make_graphs(model, crops, recipe.region_passes * len(training), run)
    train_object_regions(model, graphs, run, recipe.region_batch)
    calibrate_microscopy(model, validation, run.report)
    model.save(out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with microscopy and DSB2018")
    parser.add_argument("name", choices=["nuclei", "cells"])
    parser.add_argument("out", type=Path, help="the folder in which to save the model")
    main(**vars(parser.parse_args()))
