"""`scribble` and `refine`, which label one image without a model."""

import argparse
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

import vision
from fgraph import FormatError
from vision._types import Array
from vision.cli.common import check_outputs

_TIFF = ".tif", ".tiff"


def add_commands(commands: Any) -> None:
    scribble = commands.add_parser("scribble", help="label a whole image from a few strokes")
    scribble.add_argument("image", metavar="IMAGE")
    scribble.add_argument(
        "hints", metavar="SCRIBBLES", help="strokes in colours or numbers, on black or transparent"
    )
    scribble.add_argument(
        "--patches", type=int, default=1200, metavar="N", help="more follow smaller objects"
    )
    refine = commands.add_parser("refine", help="sharpen probabilities along an image's edges")
    refine.add_argument("image", metavar="IMAGE")
    refine.add_argument(
        "hints", metavar="PROBABILITIES.npy", help="(height, width, classes), at any resolution"
    )
    refine.add_argument(
        "--strength", type=float, default=1.0, help="below 1 keeps more small regions"
    )
    for parser, run in (scribble, _scribble), (refine, _refine):
        parser.add_argument(
            "-o",
            "--output",
            type=Path,
            required=True,
            metavar="FILE",
            help="labels as .png or .tif, or probabilities as .npy",
        )
        parser.add_argument("--overlay", type=Path, metavar="FILE", help="also draw the labels")
        parser.set_defaults(run=run)


def _scribble(args: argparse.Namespace) -> None:
    image = _image(args)
    strokes = vision.datasets.read_strokes(args.hints)
    session = vision.Scribbler(image, n_patches=args.patches)
    args.blame = "hints"
    labels = session.labels(strokes, np.arange(len(strokes.legend)).astype(np.uint8))
    _write(args, image, strokes.legend, lambda: labels, lambda: session.probabilities(strokes))


def _refine(args: argparse.Namespace) -> None:
    image, coarse = _image(args), vision.datasets.read_array(args.hints)
    args.blame = "hints"
    refined = vision.refine(image, coarse, strength=args.strength)
    legend = vision.Legend.of({number: str(number) for number in range(refined.shape[2])})
    _write(
        args,
        image,
        legend,
        cache(lambda: np.where(refined.any(axis=2), refined.argmax(axis=2), -1)),
        lambda: refined,
    )


def _image(args: argparse.Namespace) -> Array:
    """Read once the outputs are known to be writable."""
    if args.output.suffix.lower() not in (".png", ".npy", *_TIFF):
        raise FormatError(
            f"{args.output}: must end in .png or .tif for labels, or .npy for probabilities"
        )
    if args.overlay and args.overlay.resolve() == args.output.resolve():
        raise FormatError(f"{args.output}: is named as both the output and the overlay")
    check_outputs(filter(None, [args.output, args.overlay]), [args.image, args.hints])
    return vision.read_image(args.image)


def _write(
    args: argparse.Namespace,
    image: Array,
    legend: Any,
    labels: Callable[[], Array],
    probabilities: Callable[[], Array],
) -> None:
    del args.blame  # the writers name their own files
    if args.overlay:  # first, since its format may yet be refused
        vision.output.write_image(args.overlay, vision.output.overlay(image, labels(), legend))
    if args.output.suffix.lower() == ".npy":
        vision.output.write_array(args.output, probabilities())
    elif args.output.suffix.lower() in _TIFF:
        from vision.output.bands import write_tiff_labels

        write_tiff_labels(args.output, [labels()], image.shape[:2], legend, like=args.image)
    else:
        vision.output.write_labels(args.output, labels(), legend)
