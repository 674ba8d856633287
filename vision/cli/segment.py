"""`segment`."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

import vision
from vision.cli.common import (
    add_scale_argument,
    add_volume_argument,
    add_work_arguments,
    check_outputs,
    load_segmenter,
    outputs_in,
)


def add_commands(commands: Any) -> None:
    segment = commands.add_parser("segment", help="write labels and overlays for new images")
    segment.add_argument("model", metavar="MODEL")
    segment.add_argument("images", nargs="+", metavar="IMAGE", help="files or folders")
    segment.add_argument("-o", "--output", type=Path, required=True, metavar="DIR")
    segment.add_argument("--probabilities", action="store_true", help="also write them, as .npy")
    segment.add_argument(
        "--measure", type=_table, metavar="FILE.csv", help="the size of each class and each object"
    )
    segment.add_argument(
        "--rank", type=_table, metavar="FILE.csv", help="the images most worth labelling, in order"
    )
    add_volume_argument(segment)
    add_scale_argument(segment)
    add_work_arguments(segment)
    segment.set_defaults(run=_segment)


def _table(name: str) -> Path:
    if not name.lower().endswith(".csv"):
        raise argparse.ArgumentTypeError(f"{name}: a table is written as .csv")
    return Path(name)


def _segment(args: argparse.Namespace) -> None:
    from vision.results import Results

    model = load_segmenter(args)
    images = vision.datasets.Images.of(args.images, len(model.front_end_.intensities_.low))
    images = replace(images, is_volume=args.volume)
    if args.measure and args.rank and args.measure.resolve() == args.rank.resolve():
        raise vision.VisionError("--measure and --rank need a file each")
    results = Results(model, images, args.output, args.probabilities, args.measure, args.rank)
    files = [path for path, index in zip(images.paths, images.slices, strict=True) if not index]
    outputs_in(args.output, files, ["_overlay.jpg", "_probabilities.npy"][: 1 + args.probabilities])
    check_outputs([path for file in files for path in results.paths_of(file)], files)
    check_outputs(filter(None, [args.measure, args.rank]))
    results.write()
