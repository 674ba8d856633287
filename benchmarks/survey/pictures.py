"""Reading data sets, scoring and writing labels, strokes, refining, and a command's start-up."""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.harness import Contender
from benchmarks.survey.cases import LIMIT, case
from benchmarks.workloads.refine import by_densecrf

N_CLASSES = 21
PALETTE = np.random.default_rng(0).integers(20, 236, (N_CLASSES, 3), np.uint8)


class Scene(NamedTuple):
    image: np.ndarray
    labels: np.ndarray
    folder: tempfile.TemporaryDirectory


def scene(n_pixels, cells=(9, 12)):
    """Wavy regions, each of a class's colour with noise, and a folder to write in."""
    height, width = (round(side * (n_pixels / 12) ** 0.5) for side in (3, 4))
    rng = np.random.default_rng(0)
    y, x = np.ogrid[0 : 1 : height * 1j, 0 : 1 : width * 1j]
    rows = (cells[0] * y + 0.3 * np.sin(30 * x)).astype(np.int8) % cells[0]
    columns = (cells[1] * x + 0.3 * np.sin(30 * y)).astype(np.int8) % cells[1]
    labels = rng.integers(0, N_CLASSES, cells, np.int16)[rows, columns]
    image = PALETTE[labels] + rng.integers(0, 12, (height, width, 3), np.uint8)
    return Scene(image, labels, tempfile.TemporaryDirectory())


def data_set(count, n_pixels):
    """A folder of photographs, each beside a mask in colours."""
    from PIL import Image

    image, labels, folder = scene(n_pixels, cells=(3, 4))
    for index in range(count):
        Image.fromarray(image).save(Path(folder.name, f"{index}.jpg"))
        Image.fromarray(np.roll(PALETTE, index, 0)[labels]).save(f"{folder.name}/{index}_GT.png")
    return folder


def loading(folder):
    import vision

    return lambda: vision.load_dataset(folder.name)[1].pixel_counts


def decoding(folder):
    from PIL import Image

    def solve():
        for path in Path(folder.name).iterdir():
            with Image.open(path) as image:
                if path.suffix == ".png":
                    np.asarray(image)

    return solve


def scoring(inputs):
    from vision.output import confusion

    predicted = np.roll(inputs.labels, 9, axis=1)
    return lambda: confusion(inputs.labels, predicted, N_CLASSES)


def scoring_by_bincount(inputs):
    predicted = np.roll(inputs.labels, 9, axis=1)
    return lambda: np.bincount((inputs.labels * N_CLASSES + predicted).ravel(), None, N_CLASSES**2)


def drawing(inputs):
    from vision import Legend, output

    legend = Legend.of({str(index): colour for index, colour in enumerate(PALETTE.tolist())})

    def solve():
        output.write_labels(Path(inputs.folder.name, "labels.png"), inputs.labels, legend)
        shown = output.overlay(inputs.image, inputs.labels, legend)
        output.write_image(Path(inputs.folder.name, "overlay.jpg"), shown)

    return solve


def encoding(inputs):
    import cv2

    def solve():
        cv2.imwrite(f"{inputs.folder.name}/labels.png", inputs.labels.astype(np.uint8))
        cv2.imwrite(f"{inputs.folder.name}/overlay.jpg", inputs.image)

    return solve


def strokes_on(inputs):
    """Short bars in five classes."""
    strokes = np.zeros(inputs.labels.shape, np.uint8)
    unit = len(strokes) // 100
    for index in range(10):
        top, left = 9 * index * unit, (37 * index % 120) * unit
        strokes[top : top + unit, left : left + 10 * unit] = 1 + index % 5
    return strokes


def further_stroke(inputs):
    import vision

    session, strokes = vision.Scribbler(inputs.image), strokes_on(inputs)
    return lambda: session.predict(strokes)


def watershed(inputs):
    import cv2

    strokes = strokes_on(inputs)
    return lambda: cv2.watershed(inputs.image, strokes.astype(np.int32))


def coarse(inputs):
    return np.eye(N_CLASSES, dtype=np.float32)[inputs.labels[8::16, 8::16]] / 2 + 0.5 / N_CLASSES


def refining(inputs):
    import vision

    probabilities = coarse(inputs)
    return lambda: vision.refine(inputs.image, probabilities).argmax(axis=2)


def dense_crf(inputs):
    probabilities = coarse(inputs)
    return lambda: by_densecrf(inputs.image, probabilities, colour=5, weight=4).argmax(axis=2)


def command(inputs, *arguments):
    from PIL import Image

    Image.fromarray(inputs.image).save(Path(inputs.folder.name, "image.png"))
    np.save(Path(inputs.folder.name, "coarse.npy"), coarse(inputs))
    paths = [Path(inputs.folder.name, name) for name in ("image.png", "coarse.npy", "labels.png")]
    line = [sys.executable, *arguments, *paths[:2], "-o", paths[2]]
    return lambda: subprocess.run(line, check=True).returncode


LOADERS = [
    Contender("fgraph", loading, ("vision.datasets", "joblib")),
    Contender(LIMIT + "Pillow decodes", decoding, ("PIL.Image",)),
]
LIBRARIES = "import numpy, cv2, PIL.PngImagePlugin"
WORKLOADS = [
    *case(
        "small-masks",
        "200 photographs and colour masks of 12,000 pixels, paired, checked and counted",
        lambda scale: data_set(200 * scale, 12_000),
        LOADERS,
    ),
    *case(
        "large-masks",
        "two photographs and colour masks of 2.4 megapixels, paired, checked and counted",
        lambda scale: data_set(2, 2_400_000 * scale),
        LOADERS,
    ),
    *case(
        "confusion",
        "the confusion matrix of 21 classes over 1.2 megapixels",
        lambda scale: scene(1_200_000 * scale),
        [
            Contender("fgraph", scoring, ("vision.output",)),
            Contender("NumPy's bincount", scoring_by_bincount),
        ],
        lambda ours, theirs: np.array_equal(ours.ravel(), theirs.ravel()),
    ),
    *case(
        "overlay",
        "labels and their overlay for 1.2 megapixels, drawn and written",
        lambda scale: scene(1_200_000 * scale),
        [
            Contender("fgraph", drawing, ("vision.output",)),
            Contender(LIMIT + "OpenCV encodes", encoding, ("cv2",)),
        ],
    ),
    *case(
        "further-stroke",
        "1.2 megapixels labelled again from ten strokes",
        lambda scale: scene(1_200_000 * scale),
        [
            Contender("fgraph", further_stroke, ("vision.scribbling",)),
            Contender("OpenCV's watershed", watershed, ("cv2",)),
        ],
    ),
    *case(
        "refine",
        "coarse probabilities of 21 classes, sharpened on 0.2 megapixels",
        lambda scale: scene(200_000 * scale),
        [
            Contender("fgraph", refining, ("vision.refinement",)),
            Contender("pydensecrf", dense_crf, ("cv2", "pydensecrf.densecrf")),
        ],
        lambda ours, theirs: np.mean(ours == theirs) > 0.97,
    ),
    *case(
        "vision-start-up",
        "`fgraph-vision refine` on 3,000 pixels, in a new process",
        lambda scale: scene(3000 * scale),
        [
            Contender("fgraph", lambda inputs: command(inputs, "-m", "vision", "refine")),
            Contender(LIMIT + "its libraries", lambda inputs: command(inputs, "-c", LIBRARIES)),
        ],
    ),
]
