"""Trains and scores vision's presets on public data, beside the figures of Passino's thesis.

Times run from the files to the saved model, and from the files to the scores.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

import vision
from benchmarks.harness import data_folder
from vision.descriptors import (
    Hue,
    LatentTopics,
    Position,
    Textons,
    TextureMixture,
    WindowedWords,
)
from vision.models import HiddenCategories, PatchCRF, StackedCRF
from vision.patches import SLIC, Cartoon, Grid, InterestPoints, NormalisedCuts
from vision.structure import AppearanceTree, DistanceTree, FullGraph

SPLITS = {
    "msrc9": [
        ("msrc-v1", "msrc9", [f"split{i}-train.txt"], f"split{i}-test.txt") for i in range(3)
    ],
    "msrc21": [("msrc-v2", "msrc21", ["Train.txt", "Validation.txt"], "Test.txt")],
    "stanford": [("stanford-background", None, ["train.txt"], "test.txt")],
}
N_TAGGED_CLASSES = 5  # building, grass, tree, cow and sky come first in the legend


class Row(NamedTuple):
    data: str
    name: str
    options: dict
    published: str = ""
    by_default: bool = False


def with_context(descriptor):
    return {"preset": "acmst", "descriptors": [Textons(), Hue(), Position(), descriptor]}


def preset(data, name, published="", by_default=True):
    return Row(data, name, {"preset": name}, published, by_default)


ROWS = [
    preset("msrc9", "independent", "72.6"),
    preset("msrc9", "acmst", "82.8"),
    preset("msrc9", "weak", "85.6"),
    preset("msrc9", "wwh", "86.2"),
    preset("msrc9", "ltd", "84.0"),
    preset("msrc9", "pyramid", "85.8"),
    preset("msrc9", "pyramid-crf"),
    Row("msrc9", "acmst-ncuts", {"preset": "acmst", "patches": NormalisedCuts()}, "82.8", True),
    Row("msrc9", "acmst-grid", {"preset": "acmst", "patches": Grid()}, "81.0", True),
    Row(
        "msrc9", "unweighted", {"preset": "independent", "model": PatchCRF(weighted=False)}, "72.4"
    ),
    Row(
        "msrc9",
        "mixture",
        {"preset": "independent", "descriptors": [TextureMixture(), Hue(), Position()]},
    ),
    Row("msrc9", "distance-tree", {"preset": "acmst", "structure": DistanceTree()}, "80.6"),
    Row(
        "msrc9",
        "hue-differences",
        {
            "preset": "acmst",
            "structure": AppearanceTree(differences=True),
            "model": PatchCRF(symmetric=False),
        },
        "72.7",
    ),
    Row("msrc9", "full-graph", {"preset": "acmst", "structure": FullGraph()}),
    *(
        Row("msrc9", f"wwh-{scale}", with_context(WindowedWords((scale,))), figure)
        for scale, figure in ((0, "75.3"), (3, "84.8"), (6, "86.2"), (12, "85.6"))
    ),
    *(
        Row("msrc9", f"ltd-{scale}", with_context(LatentTopics((scale,))), figure)
        for scale, figure in ((6, "83.2"), (12, "83.9"))
    ),
    preset("msrc21", "pyramid", "66.5"),
    preset("msrc21", "pyramid-crf"),
    Row("msrc21", "stacked", {"preset": "pyramid", "model": StackedCRF()}),
    *(preset(data, "default", by_default=False) for data in SPLITS),
    preset("msrc21", "deep", by_default=False),
    preset("tags", "default"),
    Row("tags", "shared", {"model": HiddenCategories(shared=True)}),
    *(
        preset("tags", name, figure, by_default=False)
        for name, figure in (
            ("points", "88.4"),
            ("points-tree", "86.4"),
            ("grid", "78.8"),
            ("grid-lattice", "77.4"),
            ("cartoon", ""),
        )
    ),
]


def load(folder, legend, subset):
    folder = data_folder() / folder
    return vision.load_dataset(folder / "images", folder / "masks", legend=legend, subset=subset)


def load_tagged(*where):
    """An image has a tag if any pixel of its mask has that class."""
    images, masks = load(*where)
    return images, masks.counts[:, :N_TAGGED_CLASSES] > 0


def measure(row, split):
    folder, legend, train, test = split
    kind, read = (
        (vision.Categorizer, load_tagged) if row.data == "tags" else (vision.Segmenter, load)
    )
    with tempfile.TemporaryDirectory() as scratch:
        started = time.perf_counter()
        kind(**row.options).fit(*read(folder, legend, train)).save(Path(scratch, "model.npz"))
        trained = time.perf_counter()
        images, truth = read(folder, legend, test)
        scores = vision.load(Path(scratch, "model.npz")).evaluate(images, truth).to_dict()
    figures = {key: 100 * value for key, value in scores.items() if isinstance(value, float)}
    rate = len(images) / (time.perf_counter() - trained)
    return figures | {"training s": trained - started, "images/s": rate}


def patch_ceilings():
    """One thread's time for an image, and the pixel accuracy of the best labels of its patches."""
    import cv2

    cv2.setNumThreads(1)
    images, masks = map(list, load("msrc-v1", "msrc9", "split0-test.txt"))
    for patcher in (SLIC(), NormalisedCuts(), Grid(), Cartoon(), InterestPoints()):
        started, divided = time.perf_counter(), list(map(patcher, images))
        seconds = (time.perf_counter() - started) / len(images)
        counts = np.vstack([p.class_counts(m, 9) for p, m in zip(divided, masks, strict=True)])[
            :, :-1
        ]
        print(
            f"{type(patcher).__name__:<16}{1e3 * seconds:6.1f} ms {len(counts) / len(images):5.0f} "
            f"patches  at best {counts.max(axis=1).sum() / counts.sum():.1%}"
        )


def main():
    rows = {f"{row.data}/{row.name}": row for row in ROWS}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.thesis", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="ROW", help=f"all, patches, {', '.join(rows)}")
    parser.add_argument("--splits", type=int, default=3, help="of MSRC-9's three")
    args = parser.parse_args()
    names = args.names or [*(name for name, row in rows.items() if row.by_default), "patches"]
    names = [*rows, "patches"] if names == ["all"] else names
    for name in set(names) - {*rows, "patches"}:
        parser.error(f"no row {name}")
    for name in names:
        if name == "patches":
            patch_ceilings()
            continue
        splits = SPLITS.get(rows[name].data, SPLITS["msrc9"])[: args.splits]
        found = [measure(rows[name], split) for split in splits]
        means = [
            f"{key.replace('_', ' ')} {np.mean([f[key] for f in found]):.1f}" for key in found[0]
        ]
        published = f" (the thesis: {rows[name].published})" if rows[name].published else ""
        print(f"{name:<22}{', '.join(means)}{published}", flush=True)


if __name__ == "__main__":
    main()
