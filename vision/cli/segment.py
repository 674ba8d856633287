"""`segment`."""

import argparse
import sys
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
    from vision.datasets.finding import grouped, subfolders
    from vision.datasets.pairing import images_to_label
    from vision.results import OVERLAY, PROBABILITIES, Results, earlier_results

    model = load_segmenter(args)
    places = subfolders(args.images, images_to_label(args.images))
    earlier = earlier_results({path for path, own in places.items() if own.parts})
    files = [path for path in places if path not in earlier] or list(places)
    if len(files) < len(places):
        note = f"{min(earlier).parent}: labels and overlays from an earlier run are left out"
        print(note, file=sys.stderr)
    images = vision.datasets.Images.of(files, len(model.front_end_.intensities_.low))
    images = replace(images, is_volume=args.volume)
    if args.measure and args.rank and args.measure.resolve() == args.rank.resolve():
        raise vision.VisionError("--measure and --rank need a file each")
    folders = {path: args.output / places[path] for path in files}
    results = Results(model, images, folders, args.probabilities, args.measure, args.rank)
    for folder, own in grouped(files, map(str, folders.values())).items():
        outputs_in(Path(folder), own, [OVERLAY, PROBABILITIES][: 1 + args.probabilities])
    check_outputs([path for file in files for path in results.paths_of(file)], files)
    check_outputs(filter(None, [args.measure, args.rank]))
    results.write()
