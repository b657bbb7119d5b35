"""The ``gnnseg`` command: its options, and how it reports errors."""

import argparse
import logging
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from napari_gnnseg.cli.start_up import shorten_start_up
from napari_gnnseg.core.columns import PROPERTIES
from napari_gnnseg.core.offset_text import parse_offsets
from napari_gnnseg.core.options import KINDS, METHODS, PROTOCOLS, WINDOW, shipped_models
from napari_gnnseg.io.exports import EXPORTS
from napari_gnnseg.io.formats import FORMATS


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the ``gnnseg`` command. Each subcommand is the function ``run`` in the module of its name.

    Parameters
    ----------
    arguments : sequence of str, optional
        The words after ``gnnseg``. The default is those of the process.

    Returns
    -------
    int
        The exit status: 0, 1 after an error, or 130 after Ctrl-C.
    """
    options = vars(_parser().parse_args(arguments))
    command = options.pop("command")
    if arguments is None:
        shorten_start_up()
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


def _offsets(text: str) -> Any:
    try:
        return parse_offsets(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> None:
        from importlib.metadata import version

        print(version("napari-gnnseg"))
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    """Declare every command's options. Nothing heavy is imported, so that ``--help`` is quick."""
    parser = argparse.ArgumentParser(prog="gnnseg", description="Find the objects in an image.")
    parser.add_argument("--version", action=_Version, nargs=0, default=argparse.SUPPRESS, help="show the version")
    commands = parser.add_subparsers(dest="command", required=True)
    models = shipped_models()
    stack_formats = [one.label_suffixes[0][1:] for one in FORMATS if one.label_suffixes and one.holds_stacks]
    stacks = ", ".join(f".{name}" for name in stack_formats)

    def command(name: str, summary: str, *, has_device: bool = True) -> Callable[..., object]:
        """Add a command, and return the function that adds an option to it."""
        add = commands.add_parser(name, help=summary, description=summary).add_argument
        if has_device:
            add(
                "--device",
                default="auto",
                help="cpu, cuda or mps; the default, auto, tries CUDA, then MPS, then the CPU",
            )
        return add

    segment = command("segment", "Segment an image, a volume or a movie.")
    refine = command("refine", "Clean any tool's masks of a movie over space and time.")
    link = command("link", "Track any tool's labels or points through a movie, with divisions.", has_device=False)
    measure = command("measure", "Measure the objects of any labels, into a table.", has_device=False)
    export = command("export", "Write outlines, tracks or a cut-out for other programs.", has_device=False)
    train = command("train", "Adapt a model to your labels, or train a shipped one anew. Run it again to resume.")
    evaluate = command("evaluate", "Score labels against your own, or a model on BSDS500, DAVIS or FBMS.")
    info = command("info", "Report the versions, the device, the graph engine and the models.")

    inputs: dict[str, Any] = {"type": Path, "nargs": "+", "metavar": "IN"}
    output: dict[str, Any] = {"type": Path, "required": True}
    segment("source", **inputs, help="images, videos, folders of frames or FILE.h5/DATASET; or a pattern such as *.tif")
    segment("-o", "--out", **output, help=f"the labels' file ({stacks}, .png), or a folder for frames or many inputs")
    segment("--series", type=int, metavar="N", help="which image to take from a file with several, counted from 0")
    segment("--channels", nargs="+", metavar="NAME", help="use only these channels, by name or index counted from 0")
    segment("--scheduler", metavar="ADDRESS", help="run on this Dask cluster, such as tcp://HOST:8786")
    segment("--detail", type=float, default=0.5, help="from 0 for few objects to 1 for many (default: 0.5)")
    segment("--diameter", type=float, help="a typical object's size, in the unit of the spacing")
    segment("--boundaries", type=Path, metavar="MAP", help="segment this boundary map from another network")
    segment("--affinities", type=Path, metavar="MAP", help="segment these affinities, with one map per axis or offset")
    segment("--offsets", type=_offsets, metavar="LIST", help='one for each map, as in "[[-1,0],[0,-1],[-5,0],[0,-5]]"')
    segment("--superpixels", type=Path, metavar="IDS", help="build the objects by merging these superpixels")
    segment("--table", type=Path, metavar="CSV", help="write each object's measurements to this file or folder")

    refine("source", **inputs, help="the masks, as one or more stacks or folders of frames")
    refine("-o", "--out", **output, help=f"the result's file ({stacks}), or a folder for frames or many inputs")
    refine("--image", type=Path, help="the movie of the masks; for many inputs, a folder of movies named like them")
    refine("--also", type=Path, nargs="+", default=[], help="other tools' masks of the same movie")
    refine("--axes", help="one letter per axis of a stack (default: the file's, or TYX or TZYX)")
    refine("--model", help="the model that finds outlines in the movie (default: photo, for a colour movie)")
    refine("--trust", type=float, help="from 0 to redraw outlines to 1 to keep them (default: learned for each pixel)")
    refine("--kind", choices=KINDS, help="what the masks hold; needed only for probabilities saved as integers")
    refine("--window", type=int, default=WINDOW, help=f"how many frames are refined together (default: {WINDOW})")

    exports = ".geff, .csv, or a folder in the layout of the Cell Tracking Challenge"
    link("source", type=Path, metavar="IN", help="a stack or a folder of labels, or a CSV file of points")
    link("-o", "--out", **output, help=f"the linked labels ({stacks}), or their tracks: {exports}")
    link("--image", type=Path, help="the movie of the labels, whose brightness then counts too")
    link("--table", type=Path, metavar="CSV", help="also write each object's measurements and parent to this file")

    measure("source", **inputs, help="labels, or a pattern such as *.tif")
    measure("-o", "--out", **output, help="the table (.csv); with many inputs, NAME-images.csv gets their counts")
    measure("--channels", nargs="+", metavar="NAME", help="measure only these channels, by name or index")

    kinds = ", ".join(f"{one.suffix or 'no suffix'} ({one.title})" for one in EXPORTS)
    export("source", **inputs, help="labels, a CSV file of tracks, or a pattern such as *.tif")
    export("-o", "--out", **output, help=f"a name with {kinds}; or a folder for many inputs")
    export("--format", choices=[one.suffix[1:] for one in EXPORTS if one.suffix], help="the format, for many inputs")
    export("--objects", type=int, nargs="+", metavar="ID", help="export only the objects with these ids")
    for add in (measure, export):
        add("--image", type=Path, help="the labels' image; for many inputs, a folder of images named like them")
        add("--within", type=Path, metavar="LABELS", help="labels that hold these, such as cells; or a folder of them")
        add("--properties", nargs="+", default=(), metavar="NAME", help=f"measure these too: {', '.join(PROPERTIES)}")
        add("--series", type=int, metavar="N", help="which image to take from a file with several, counted from 0")

    train("data", type=Path, metavar="DATA", help="an image or a folder of images; with --recipe, its data set")
    train("-o", "--out", **output, help="the folder in which to save the model")
    train("--labels", type=Path, help="the image's labels, or a folder of labels named like the images")
    train("--base", help="the model to adapt (default: chosen to suit the labels)")
    train("--sparse", action="store_true", help="treat label 0 as unknown, and not as background")
    train(
        "--recipe",
        choices=[*models, "classifier", "linker", "outliner", "refiner"],
        help="without --labels, the shipped model to train anew (default: photo)",
    )
    train("--channels", nargs="+", metavar="NAME", help="learn from only these channels, by name or index")
    train("--leave-out", nargs="+", default=(), metavar="SET", help="with --recipe, only score these data sets")
    train("--seed", type=int, default=0, help="the seed of the random numbers (default: 0)")
    train("--budget", type=float, default=1.0, help="multiply the number of training steps by this (default: 1)")

    evaluate("data", type=Path, metavar="DATA", help="your labels, as a file or a folder; or a data set's top folder")
    evaluate("truth", type=Path, metavar="TRUTH", nargs="?", help="the true labels, or a folder of them named alike")
    evaluate("--axes", help="with TRUTH, one letter per axis, such as ZYX (default: the files')")
    evaluate("--table", type=Path, metavar="CSV", help="with TRUTH, write all the scores of each file to this table")
    evaluate("--errors", type=Path, metavar="FOLDER", help="with TRUTH, write images of the four kinds of error here")
    evaluate("--split", choices=("train", "val", "test"), help="the part to score (default: test, or val for DAVIS)")
    evaluate("--protocol", choices=PROTOCOLS, help="how DAVIS's objects are paired with those found")
    evaluate("--detail", type=float, nargs="+", help="print a row of scores for each of these values (default: 0.5)")
    evaluate("--results", type=Path, help="score the labels saved in this folder, and run no model")

    info("--check", action="store_true", help="also compare the GPU's results with the CPU's, and measure the speed")

    segment("--model", help=f"{', '.join(models)} or a folder (default: chosen from what the images show)")
    evaluate("--model", help=f"{', '.join(models)} or a folder (default: photo for BSDS500, and otherwise video)")
    for add in (segment, evaluate):
        add("--method", choices=METHODS, help="which kind of graph to cut (default: the model's own)")
    for add in (segment, link, measure, export, train):
        add("--axes", help="one letter per axis, such as TZYX (default: the file's)")
        add("--spacing", type=float, nargs="+", help="a pixel's size along each spatial axis (default: the file's)")
    for add in (segment, refine):
        add("--format", choices=stack_formats, help="the format of the files, if OUT is a folder (default: tif)")
        add("--overlay", type=Path, metavar="PICTURE", help="draw the result into this .png, .jpg, .mp4 or folder")
    for add in (segment, refine, link, measure, export, evaluate, train):
        add("--overwrite", action="store_true", help="replace outputs that gnnseg wrote, and nothing else")
    return parser
