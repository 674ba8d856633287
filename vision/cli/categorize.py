"""`categorize train`, `predict` and `evaluate`."""

import argparse
import csv
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

import vision
from fgraph.commands import as_cell
from vision.cli.common import add_work_arguments, check_outputs, load_model, outputs_in

_MOST_PANELS = 8


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("categorize", help="tag whole images")
    steps = parser.add_subparsers(required=True, metavar="STEP")
    train = steps.add_parser("train", help="learn from a CSV file of image names and tags")
    train.add_argument(
        "--preset",
        default="default",
        metavar="NAME",
        help="default, points, points-tree, grid, grid-lattice or cartoon",
    )
    train.add_argument("--shared", action="store_true", help="one model for all the categories")
    train.add_argument("-o", "--output", type=Path, required=True, metavar="MODEL")
    predict = steps.add_parser("predict", help="print tags and probabilities as CSV")
    predict.add_argument("model", metavar="MODEL")
    predict.add_argument("images", nargs="+", metavar="IMAGE", help="files or folders")
    predict.add_argument("--evidence", type=Path, metavar="DIR", help="draw which patches spoke")
    evaluate = steps.add_parser("evaluate", help="score a model against known tags")
    evaluate.add_argument("model", metavar="MODEL")
    evaluate.add_argument("--curves", type=Path, metavar="FILE", help="draw precision and recall")
    for step in (train, evaluate):
        step.add_argument("--images", required=True, metavar="DIR")
        step.add_argument("--tags", required=True, metavar="CSV")
        step.add_argument(
            "--column", action="append", metavar="NAME", help="a column that holds tags; repeatable"
        )
    for step in (predict, evaluate):
        step.add_argument("--json", action="store_true", help="print JSON")
    for step, run in ((train, _train), (predict, _predict), (evaluate, _evaluate)):
        add_work_arguments(step)
        step.set_defaults(run=run)


def _train(args: argparse.Namespace) -> None:
    model = vision.models.HiddenCategories(shared=args.shared)
    categorizer = vision.Categorizer(
        args.preset, model=model, n_jobs=args.jobs, progress=args.progress
    )
    images, present, names = vision.datasets.read_tags(args.tags, args.images, args.column)
    check_outputs([args.output], [args.tags, *images.paths])
    print(f"{len(images)} images; the number with each tag:", file=sys.stderr)
    for name, count in zip(names, present.sum(axis=0), strict=True):
        print(f"{count:8}  {name}", file=sys.stderr)
    categorizer.fit(images, present, names).save(args.output)


def _predict(args: argparse.Namespace) -> None:
    model = load_model(args, vision.Categorizer)
    images = vision.datasets.Images(tuple(vision.datasets.find_images(args.images)))
    pictures = outputs_in(args.evidence, images.paths, ["_evidence.jpg"]) if args.evidence else []
    names, probabilities = list(map(str, model.classes_)), model.predict_proba(images)
    rows = [
        (str(path), [name for name, p in zip(names, row, strict=True) if p > 0.5], row)
        for path, row in zip(images.paths, probabilities.round(4).tolist(), strict=True)
    ]
    if args.json:
        records = [
            {"image": image, "tags": tags, "probabilities": dict(zip(names, row, strict=True))}
            for image, tags, row in rows
        ]
        print(json.dumps(records))
    else:
        table = csv.writer(sys.stdout, lineterminator="\n")
        table.writerow(map(_as_cell, ["image", "tags", *names]))
        table.writerows(
            [_as_cell(image), _as_cell(";".join(tags)), *row] for image, tags, row in rows
        )
    for path, image, row in zip(pictures, images, probabilities, strict=False):
        shown = np.argsort(-row, kind="stable")[:_MOST_PANELS]
        titles = [f"{names[k]}: {row[k]:.0%}" for k in shown]
        vision.output.plot_evidence(path, image, model.evidence(image, shown), titles)


def _as_cell(text: str) -> str:
    """The writer quotes only its own line end, and a bare carriage return would start a row."""
    return as_cell(text.replace("\r", "\n"))


def _evaluate(args: argparse.Namespace) -> None:
    model = load_model(args, vision.Categorizer)
    images, present, names = vision.datasets.read_tags(args.tags, args.images, args.column)
    check_outputs([args.curves] if args.curves else [], images.paths)
    scores = model.evaluate(images, present, names)
    print(json.dumps(scores.to_dict()) if args.json else scores)
    if args.curves:
        scores.plot(args.curves)
