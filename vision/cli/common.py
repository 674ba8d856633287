"""Arguments and checks that several commands share."""

import argparse
import errno
import os
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import vision
from fgraph import FormatError


def add_work_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--jobs", type=int, metavar="N", help="images at once (default: all cores)")
    parser.add_argument(
        "--progress",
        action=argparse.BooleanOptionalAction,
        default=sys.stderr.isatty(),
        help="progress bars on stderr (default: on a terminal)",
    )


def add_list_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--list", nargs="+", action="extend", metavar="FILE", help="use only the images named here"
    )


def add_scale_argument(parser: argparse.ArgumentParser) -> None:
    def scale(text: str) -> float | str:  # argparse puts this name in its error
        return text if text == "fit" else float(text)

    parser.add_argument(
        "--scale",
        type=scale,
        metavar="FACTOR",
        help="resizes images to the training magnification: 1 for a mosaic, or 'fit' to take each "
        "as a whole (default: found from each image)",
    )


def add_volume_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--volume",
        action=argparse.BooleanOptionalAction,
        help="whether the images are the consecutive slices of a volume (default: those of a stack "
        "are, unless it is a movie)",
    )


def load_segmenter(args: argparse.Namespace) -> Any:
    model = load_model(args, vision.Segmenter)
    if getattr(args, "volume", None) and not model.coupling_:
        print(f"{args.model}: has no coupling, so each slice is labelled alone", file=sys.stderr)
    return model if args.scale is None else replace(model, scale=args.scale).knowing(model)


def load_model(args: argparse.Namespace, kind: type[Any]) -> Any:
    model = vision.load(args.model)
    if not isinstance(model, kind):
        raise FormatError(f"{args.model}: holds a {type(model).__name__}, not a {kind.__name__}")
    model.n_jobs, model.progress = args.jobs, args.progress
    return model


def check_outputs(outputs: Iterable[Path], inputs: Iterable[Any] = ()) -> None:
    """Before the work starts: each file can be written, and is none of the inputs."""
    read = {Path(path).resolve() for path in inputs}
    for path in outputs:
        if path.resolve() in read:
            raise FormatError(f"{path}: is an input, and would be overwritten")
        if path.is_dir() or not path.absolute().parent.is_dir():
            code = errno.EISDIR if path.is_dir() else errno.ENOENT
            raise OSError(code, os.strerror(code), os.fspath(path))


def outputs_in(folder: Path, images: Sequence[Path], endings: Sequence[str]) -> list[Path]:
    """Makes the folder, and returns a checked path there for each image's stem and each ending."""
    paths = [folder / f"{image.stem}{ending}" for image in images for ending in endings]
    for name, count in Counter(path.name.lower() for path in paths).most_common(1):
        if count > 1:
            raise FormatError(f"{folder / name}: two of the images would both be written here")
    folder.mkdir(parents=True, exist_ok=True)
    check_outputs(paths, images)
    return paths
