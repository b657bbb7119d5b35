"""The ``gnnseg`` command: its options, and how it reports errors."""

import argparse
import logging
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from napari_gnnseg.core.options import KINDS, METHODS, PROTOCOLS, WINDOW, shipped_models


def main(arguments: Sequence[str] | None = None) -> int:
    options = vars(_parser().parse_args(arguments))
    command = options.pop("command")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("napari_gnnseg").setLevel(logging.INFO)
    try:
        import_module(f"napari_gnnseg.cli.{command}").run(**options)
    except (ValueError, TypeError, OSError, MemoryError) as error:
        print(f"gnnseg {command}: {str(error) or 'out of memory'}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> None:
        from importlib.metadata import version

        print(version("napari-gnnseg"))
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gnnseg", description="Find the objects in an image.")
    parser.add_argument(
        "--version", action=_Version, nargs=0, default=argparse.SUPPRESS, help="show the version and exit"
    )
    commands = parser.add_subparsers(dest="command", required=True)
    models = shipped_models()

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary)
        sub.add_argument("--device", default="auto", help="auto (CUDA, then MPS, then the CPU), cpu, cuda or mps")
        return sub

    segment = command("segment", "Segment an image, a volume or a movie.")
    refine = command("refine", "Clean any tool's masks of a movie over space and time.")
    train = command("train", "Adapt a model to your labels, or train a shipped one anew. Run it again to resume.")
    evaluate = command("evaluate", "Score a model, or saved results, on BSDS500, DAVIS or FBMS.")
    info = command("info", "Report the versions, the device, the graph engine and the models.")
    info.add_argument("--check", action="store_true", help="also compare the GPU with the CPU, and print throughput")
    for sub in (segment, evaluate):
        sub.add_argument("--model", help=f"{', '.join(models)} or a folder (default: photo for colour, or nuclei)")
        sub.add_argument("--method", choices=METHODS, help="the graph that is cut (default: the model's own)")
    train.add_argument("data", type=Path, metavar="DATA", help="an image or a folder of them; or a recipe's data set")
    evaluate.add_argument("data", type=Path, metavar="DATA", help="the data set's top folder")
    for sub in (segment, refine, train):
        sub.add_argument("--overwrite", action="store_true", help="replace outputs that gnnseg wrote, and nothing else")

    segment.add_argument(
        "source",
        type=Path,
        nargs="+",
        metavar="IN",
        help="a picture, TIFF, OME-Zarr, FILE.h5/DATASET, video or folder of frames; or many, or a pattern",
    )
    segment.add_argument(
        "-o",
        "--out",
        type=Path,
        required=True,
        help="the labels: .tif, .zarr, .h5, 16-bit .png, or a folder for frames or many inputs",
    )
    for sub in (segment, refine):
        sub.add_argument("--format", choices=("tif", "zarr", "h5"), help="of the files in a folder OUT; default tif")
        sub.add_argument("--overlay", type=Path, metavar="PICTURE", help="a .png, .jpg or .mp4; or a folder")
    segment.add_argument("--series", type=int, metavar="N", help="which image of a TIFF that holds several, from 0")
    segment.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster, such as tcp://HOST:8786")
    segment.add_argument("--detail", type=float, default=0.5, help="0 (few objects) to 1 (many); default 0.5")
    segment.add_argument("--diameter", type=float, help="a typical object's size, in the unit of the spacing")
    segment.add_argument("--boundaries", type=Path, metavar="MAP", help="cut another network's boundary map")
    segment.add_argument("--affinities", type=Path, metavar="MAP", help="or its affinities, one map per axis")
    segment.add_argument("--superpixels", type=Path, metavar="IDS", help="make the objects of these")
    segment.add_argument("--table", type=Path, metavar="CSV", help="also write each object's measurements; or a folder")
    for sub in (segment, train):
        sub.add_argument("--axes", help="one letter per axis, such as TZYX (default: the file's)")
        sub.add_argument("--spacing", type=float, nargs="+", help="per spatial axis (default: the file's)")

    refine.add_argument(
        "source", type=Path, nargs="+", metavar="IN", help="the masks: a stack or a folder of frames; or many"
    )
    refine.add_argument(
        "-o", "--out", type=Path, required=True, help="a .tif, .zarr or .h5; or a folder for frames or many inputs"
    )
    refine.add_argument(
        "--image",
        type=Path,
        help="the movie: a stack, frames or a video; or a folder of movies named as the inputs",
    )
    refine.add_argument("--also", type=Path, nargs="+", default=[], help="other tools' masks of the same clip")
    refine.add_argument("--axes", help="of a stack (default: the file's, or TYX or TZYX)")
    refine.add_argument("--model", help="adds evidence from the movie (default: photo, for a colour movie)")
    refine.add_argument("--trust", type=float, help="0 (redraw the outlines) to 1 (keep them); default: by consistency")
    refine.add_argument("--kind", choices=KINDS, help="needed only for probabilities saved as integers")
    refine.add_argument("--window", type=int, default=WINDOW, help=f"frames worked on together; default {WINDOW}")

    train.add_argument("-o", "--out", type=Path, required=True, help="the model's folder")
    train.add_argument("--labels", type=Path, help="the image's labels, or a folder of labels named as the images")
    train.add_argument("--base", help="the model to adapt (default: chosen by the labels)")
    train.add_argument("--sparse", action="store_true", help="label 0 means unknown, not background")
    train.add_argument("--recipe", choices=models, help="without --labels: the model to train anew (default: photo)")
    train.add_argument("--seed", type=int, default=0)
    train.add_argument("--budget", type=float, default=1.0, help="a factor on the length of the run")

    evaluate.add_argument("--split", choices=("train", "val", "test"), help="default: test; or val, for DAVIS")
    evaluate.add_argument("--protocol", choices=PROTOCOLS, help="how DAVIS's objects are paired with those found")
    evaluate.add_argument("--detail", type=float, nargs="+", help="one row of scores for each; default 0.5")
    evaluate.add_argument("--results", type=Path, help="score the labels saved in this folder, not a model")
    return parser
