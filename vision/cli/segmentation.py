"""`train`, `evaluate` and `segment`."""

import argparse
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import vision
from vision.cli.common import (
    add_list_argument,
    add_work_arguments,
    check_outputs,
    load_model,
    outputs_in,
)

if TYPE_CHECKING:
    from vision.labelling import Labelling

_ENDINGS = (".png", "_overlay.jpg", "_probabilities.npy")


def add_commands(commands: Any) -> None:
    train = commands.add_parser("train", help="learn from images and their masks")
    _add_data_arguments(train)
    train.add_argument("--legend", help="msrc9, msrc21, voc or a file (default: from the masks)")
    train.add_argument(
        "--ignore", action="append", metavar="VALUE", help="a number, colour or class to leave out"
    )
    train.add_argument(
        "--preset",
        default="default",
        metavar="NAME",
        help="default, deep, independent, acmst, weak, wwh, ltd, pyramid or pyramid-crf",
    )
    train.add_argument("-o", "--output", type=Path, required=True, metavar="MODEL")
    evaluate = commands.add_parser("evaluate", help="score a model against masks")
    evaluate.add_argument("model", metavar="MODEL")
    _add_data_arguments(evaluate)
    evaluate.add_argument("--json", action="store_true", help="fractions, as JSON")
    segment = commands.add_parser("segment", help="write labels and overlays for new images")
    segment.add_argument("model", metavar="MODEL")
    segment.add_argument("images", nargs="+", metavar="IMAGE", help="files or folders")
    segment.add_argument("-o", "--output", type=Path, required=True, metavar="DIR")
    segment.add_argument("--probabilities", action="store_true", help="also write them, as .npy")
    for parser, run in ((train, _train), (evaluate, _evaluate), (segment, _segment)):
        add_work_arguments(parser)
        parser.set_defaults(run=run)


def _add_data_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--images", required=True, metavar="DIR")
    parser.add_argument("--masks", metavar="DIR", help="default: beside the images")
    add_list_argument(parser)


def _train(args: argparse.Namespace) -> None:
    model = vision.Segmenter(args.preset, n_jobs=args.jobs, progress=args.progress)
    images, masks = vision.load_dataset(
        args.images, args.masks, legend=args.legend, ignore=args.ignore, subset=args.list
    )
    check_outputs([args.output], [*images.paths, *masks.paths, *(args.list or ())])
    names, counts = [*masks.legend.names, "(unlabelled)"], masks.counts.sum(axis=0)
    print(f"{len(images)} images; each class's share of the pixels:", file=sys.stderr)
    for name, share in zip(names, counts / counts.sum(), strict=True):
        print(f"{share:8.1%}  {name}", file=sys.stderr)
    model.fit(images, masks).save(args.output)


def _evaluate(args: argparse.Namespace) -> None:
    model = load_model(args, vision.Segmenter)
    data = vision.load_dataset(args.images, args.masks, legend=model.legend_, subset=args.list)
    scores = model.evaluate(*data)
    print(json.dumps(scores.to_dict()) if args.json else scores)


def _segment(args: argparse.Namespace) -> None:
    model, images = load_model(args, vision.Segmenter), vision.datasets.Images.of(args.images)
    outputs_in(args.output, images.paths, _ENDINGS[: 2 + args.probabilities])
    write = partial(_write, args.output, model.legend_, args.probabilities)
    # After an error or an interrupt, this pool waits for the files under way; joblib's would not.
    with ThreadPoolExecutor(len(images)) as writers:
        list(model.map(lambda found: writers.submit(write, found).result(), images))


def _write(folder: Path, legend: Any, has_probabilities: bool, found: "Labelling") -> None:
    labels, output = found.labels(), vision.output
    mask, overlay, probabilities = (folder / f"{Path(found.name).stem}{end}" for end in _ENDINGS)
    output.write_labels(mask, labels, legend)
    output.write_image(overlay, output.overlay(found.image, labels, legend))
    if has_probabilities:
        output.write_array(probabilities, found.probabilities())
