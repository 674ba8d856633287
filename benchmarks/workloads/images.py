"""Segmenting photographs, and the graph of their patches."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import Answer, Contender, Workload, data_folder


def photograph_and_patches():
    from skimage.data import coffee

    from vision.patches import SLIC

    return coffee(), SLIC()(coffee()).labels


def graph_by_vision(data):
    """From the label image, with each patch's mean colour and the distance across each edge."""
    from vision.patches import Patches

    def build():
        patches = Patches(data[1])
        edges, colours = patches.adjacency.edges, patches.mean(data[0])
        return np.sort(np.linalg.norm(colours[edges[:, 0]] - colours[edges[:, 1]], axis=1))

    return build


def graph_by_skimage(data):
    from skimage.graph import rag_mean_color

    def weights(graph):
        return np.sort([weight for *_, weight in graph.edges(data="weight")])

    return lambda: Answer(rag_mean_color(*data, connectivity=1), convert=weights)


def described_patches(count):
    """Patches of 200 pixels or, when there are many, 30; their descriptors; and the boundaries."""
    import cv2
    from skimage.data import coffee

    from vision.patches import SLIC, boundary_probability

    side = int(np.sqrt(count * (200 if count < 1000 else 30)))
    image = cv2.resize(coffee(), (side, side))
    patches = SLIC(count)(image)
    colours = patches.mean(image.astype(np.float32) / 255)
    features = np.cos(colours @ np.random.default_rng(0).normal(0, 3, (3, 74)))
    return patches, features, boundary_probability(image)


def pyramid(data):
    from vision.structure import merge_patches

    return lambda: Answer(merge_patches(*data).edges, count=data[0].count, unit="merge")


def command(*arguments):
    """Runs `fgraph-vision`, start-up included; returns its peak memory in MB."""
    script = (
        "import sys, vision.cli; code = vision.cli.main(sys.argv[1:]); "
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]); sys.exit(code)"
    )
    run = [sys.executable, "-c", script, *map(str, arguments)]
    return int(subprocess.run(run, check=True, capture_output=True).stdout) // 1000


def trained(preset, is_large):
    """A scratch folder with a model, and what to segment."""
    import cv2

    data, scratch = data_folder() / "msrc-v1", tempfile.TemporaryDirectory()
    folder = Path(scratch.name)
    (folder / "list.txt").write_text(
        "\n".join((data / "split0-train.txt").read_text().split()[::4])
    )
    where = "--images", data / "images", "--masks", data / "masks", "--list", folder / "list.txt"
    command("train", *where, "--legend", "msrc9", "--preset", preset, "-o", folder / "model.npz")
    if not is_large:
        return scratch, data / "images", len(list((data / "images").iterdir()))
    large = cv2.resize(cv2.imread(str(next((data / "images").glob("3_1_*")))), (4240, 2832))
    grain = np.random.default_rng(0).integers(0, 8, large.shape, np.uint8)
    cv2.imwrite(str(folder / "large.jpg"), cv2.add(large, grain))
    return scratch, folder / "large.jpg", 1


def segment(data):
    folder, images, count = Path(data[0].name), *data[1:]

    def run():
        peak = command("segment", folder / "model.npz", images, "-o", folder / "out")
        return Answer(notes={"images": count, "the command's peak MB": peak})

    return run


WORKLOADS = [
    Workload(
        "adjacency",
        "the graph of 300 patches of a 600x400 photograph, with colour distances",
        photograph_and_patches,
        [Contender("fgraph", graph_by_vision), Contender("scikit-image", graph_by_skimage)],
        partial(np.allclose, atol=1e-3),
    ),
    *(
        Workload(
            f"pyramid/{count}",
            "a pyramid over patches with 74 features, given their boundaries",
            partial(described_patches, count),
            [Contender("fgraph", pyramid)],
        )
        for count in (300, 10_000, 100_000)
    ),
    *(
        Workload(
            f"segment/{preset}-{size}",
            "the segment command, on MSRC's 240 photographs or on one of 12 megapixels",
            partial(trained, preset, size == "large"),
            [Contender("fgraph-vision", segment)],
            needs_data=True,
            by_default=False,
        )
        for preset in ("weak", "default")
        for size in ("folder", "large")
    ),
]
