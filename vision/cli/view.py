"""`view`."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

import vision
from fgraph import FormatError
from vision.cli.common import (
    add_list_argument,
    add_scale_argument,
    add_volume_argument,
    add_work_arguments,
    check_outputs,
    load_segmenter,
)


def add_commands(commands: Any) -> None:
    view = commands.add_parser(
        "view",
        help="write a page for inspecting labellings and painting strokes",
        usage="%(prog)s [MODEL] IMAGE... -o FILE.html [options]",
    )
    view.add_argument("model", metavar="MODEL", help="leave it out to paint the first strokes")
    # The first path may be an image. With nargs="*", no option could stand before the second.
    view.add_argument(
        "images", nargs="+", metavar="IMAGE", help="files or folders"
    ).required = False
    view.add_argument("--masks", metavar="PATH", help="the ground truth, as for train")
    view.add_argument("--strokes", metavar="DIR", help="those saved so far, to go on with")
    view.add_argument(
        "--legend", help="the classes to paint (default: the strokes', model's or masks')"
    )
    add_list_argument(view)
    add_volume_argument(view)
    add_scale_argument(view)
    view.add_argument("-o", "--output", type=Path, required=True, metavar="FILE.html")
    add_work_arguments(view)
    view.set_defaults(run=_view)


def _view(args: argparse.Namespace) -> None:
    from vision.datasets.finding import choose, find_images, has_image_extension
    from vision.datasets.pairing import images_to_label

    if args.output.suffix.lower() not in (".html", ".htm"):
        raise FormatError(f"{args.output}: must end in .html")
    check_outputs([args.output], [args.model])
    model, masks, paths, legend = None, None, args.images or [], args.legend
    if Path(args.model).is_dir() or has_image_extension(args.model):
        paths = [args.model, *paths]
        if args.scale is not None:
            raise FormatError("--scale needs a model, before the images")
    else:
        model = load_segmenter(args)
        if not paths:
            raise FormatError(f"{args.model}: is a model; name the images after it")
    if args.masks:
        images, masks = vision.load_dataset(
            paths, args.masks, legend=model.legend_ if model else legend, subset=args.list
        )
        legend = legend if model else None  # it has been applied
    else:
        paths = choose(find_images(paths), args.list) if args.list else images_to_label(paths)
        channels = len(model.front_end_.intensities_.low) if model else None
        images = vision.datasets.Images.of(paths, channels)
    images = replace(images, is_volume=args.volume)
    work = {"n_jobs": args.jobs, "progress": args.progress}
    vision.view(model, images, masks, strokes=args.strokes, legend=legend, **work).save(args.output)
