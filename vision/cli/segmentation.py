"""`train` and `evaluate`."""

import argparse
import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import vision
from vision.cli.common import (
    add_list_argument,
    add_scale_argument,
    add_volume_argument,
    add_work_arguments,
    check_outputs,
    load_segmenter,
)

_SCORES = "accuracy", "precision", "iou"
_SPARSE = 0.5  # with more of the pixels unlabelled, the labels are likely to be strokes
_ON_STROKES = """\
Strokes and polygons are held out whole, so a class needs two to get a score.
Such scores are not those of whole images: they are higher on easy strokes, and
corrections can lower them while the labels improve."""


def add_commands(commands: Any) -> None:
    train = commands.add_parser("train", help="learn from images and their masks")
    _add_data_arguments(train)
    train.add_argument(
        "--legend", help="a file, objects, voc, msrc9 or msrc21 (default: the masks' or strokes')"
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
    add_scale_argument(evaluate)
    evaluate.add_argument("--json", action="store_true", help="fractions, as JSON")
    for parser, run in ((train, _train), (evaluate, _evaluate)):
        add_work_arguments(parser)
        parser.set_defaults(run=run)


def _add_data_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--images", required=True, action="append", metavar="DIR", help="repeat it for more folders"
    )
    parser.add_argument(
        "--masks",
        metavar="PATH",
        help="masks, labelme files or a COCO file (default: beside the images)",
    )
    parser.add_argument(
        "--strokes", metavar="DIR", help="on some of the images; they overrule any --masks"
    )
    parser.add_argument(
        "--ignore", action="append", metavar="VALUE", help="a number, colour or class to leave out"
    )
    add_list_argument(parser)
    add_volume_argument(parser)


def _data(args: argparse.Namespace, legend: Any, ignore: Any) -> tuple[Any, Any]:
    options = {"strokes": args.strokes, "legend": legend, "ignore": ignore, "subset": args.list}
    images, masks = vision.load_dataset(args.images, args.masks, **options)
    return replace(images, is_volume=args.volume), masks


def _train(args: argparse.Namespace) -> None:
    from vision.output.scores import percent, text_table

    model = vision.Segmenter(args.preset, n_jobs=args.jobs, progress=args.progress)
    images, masks = _data(args, args.legend, args.ignore)
    check_outputs([args.output], [*images.paths, *masks.paths, *(args.list or ())])
    names, counts = [*masks.legend.names, "(unlabelled)"], masks.counts.sum(axis=0)
    many = "1 image" if len(images) == 1 else f"{len(images)} images"
    print(f"{many}; each class's share of the pixels:", file=sys.stderr)
    for name, share in zip(names, counts / counts.sum(), strict=True):
        print(f"{share:8.1%}  {name}", file=sys.stderr)
    model.fit(images, masks).save(args.output)
    if model.coupling_:
        gain = model.coupling_.gain
        print(f"slices will be joined, which added {gain:.3f} to their mean IoU", file=sys.stderr)
    elif args.volume or any(images.slices):
        print("slices will be labelled one by one", file=sys.stderr)
    if (scores := model.held_out) is not None:
        rows = [["held out, %", "accuracy", "precision", "IoU"]]
        for name, own in scores.classes.items():
            rows.append([" ".join(name.split()), *(percent(own[key]) for key in _SCORES)])
        print(f"\n{text_table(rows)}", file=sys.stderr)
    if args.preset == "default" and counts[-1] > _SPARSE * counts.sum():
        print(f"\n{_ON_STROKES}", file=sys.stderr)


def _evaluate(args: argparse.Namespace) -> None:
    model = load_segmenter(args)
    images, masks = _data(args, model.legend_, args.ignore)
    if len(masks.legend) < len(model.legend_):
        raise vision.VisionError("--ignore cannot leave out a class that the model has learnt")
    scores = model.evaluate(images, masks)
    print(json.dumps(scores.to_dict()) if args.json else scores)
