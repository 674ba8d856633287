"""Thin structures and a few strokes: the default preset beside a random forest on pixels."""

import time
from functools import partial

import numpy as np

from benchmarks.harness import Answer, Contender, Workload, data_folder
from benchmarks.workloads.recordings import SCORED, loaded

REACH = 20  # pixels from the middle of a generated stroke
FOREST_PIXELS = 100_000  # that the forest learns from


def from_masks(name):
    sets = (loaded(name, part) for part in ("train.txt", "test.txt"))
    return name, *([list(own) for own in pair] for pair in sets)


def from_stroke_files(name):
    from PIL import Image

    paths = sorted((data_folder() / name / "strokes").iterdir())
    images = loaded(name)[0]
    by_stem = {path.stem: i for i, path in enumerate(images.paths)}
    strokes = [np.array(Image.open(path)).astype(np.int16) - 1 for path in paths]
    return name, ([images[by_stem[path.stem]] for path in paths], strokes), from_masks(name)[2]


def strokes_on(mask, count, rng):
    """For each class, pieces of its skeleton, three pixels wide. The rest is -1."""
    from scipy import ndimage
    from skimage.morphology import skeletonize

    strokes = np.full(mask.shape, -1, np.int16)
    for k in np.unique(mask[mask >= 0]):
        skeleton = skeletonize(mask == k)
        for y, x in rng.choice(np.argwhere(skeleton), count):
            top, left = max(y - REACH, 0), max(x - REACH, 0)
            near = np.s_[top : y + REACH, left : x + REACH]
            pieces = ndimage.label(skeleton[near], np.ones((3, 3)))[0]
            drawn = ndimage.binary_dilation(pieces == pieces[y - top, x - left])
            strokes[near][drawn & (mask[near] == k)] = k
    return strokes


def from_one_image(name, index):
    image, mask = (own[index] for own in loaded(name, "test.txt"))
    return name, ([image], [strokes_on(mask, 12, np.random.default_rng(index))]), ([image], [mask])


def by_segmenter(images, masks):
    import vision

    return vision.Segmenter().fit(images, masks).predict


def by_scribble(images, masks):
    import vision

    labels = vision.scribble(images[0], masks[0] + 1) - 1
    return lambda _: [labels]


def by_forest(images, masks):
    from skimage.feature import multiscale_basic_features
    from sklearn.ensemble import RandomForestClassifier

    def described(image):
        found = multiscale_basic_features(np.atleast_3d(image), channel_axis=-1)
        return found.reshape(-1, found.shape[2])

    rng = np.random.default_rng(0)
    places = [rng.permutation(np.flatnonzero(own >= 0)) for own in masks]
    places = [own[: FOREST_PIXELS // len(masks)] for own in places]
    forest = RandomForestClassifier(50, n_jobs=-1, random_state=0).fit(
        np.vstack([described(image)[at] for image, at in zip(images, places, strict=True)]),
        np.concatenate([mask.take(at) for mask, at in zip(masks, places, strict=True)]),
    )
    return lambda new: [forest.predict(described(own)).reshape(own.shape[:2]) for own in new]


def measured(learn, inputs):
    name, training, (images, masks) = inputs

    def run():
        start = time.perf_counter()
        predict = learn(*training)
        learnt = time.perf_counter()
        found = np.concatenate([own.ravel() for own in predict(images)])
        seconds = time.perf_counter() - learnt
        truth = np.concatenate([own.ravel() for own in masks])
        notes = {"training s": round(learnt - start, 2)}
        if learn is not by_scribble:
            notes["megapixels/s"] = round(len(truth) / seconds / 1e6, 2)
        found, truth = found[truth >= 0], truth[truth >= 0]
        classes = [SCORED[name]] if name in SCORED else np.unique(truth)
        both = [(found == k, truth == k) for k in classes]
        iou = np.mean([(a & b).sum() / (a | b).sum() for a, b in both])
        areas = " ".join(f"{a.sum() / b.sum():.2f}" for a, b in both)
        return Answer(notes={"IoU": round(float(iou), 3), "area / true area": areas} | notes)

    return run


def workload(name, about, inputs, *more):
    contenders = [
        Contender("fgraph", partial(measured, by_segmenter), ("vision.segmenter",)),
        *more,
        Contender("random forest", partial(measured, by_forest), ("sklearn.ensemble", "skimage")),
    ]
    options = {"needs_data": True, "by_default": False, "repeat_for": 0}
    return Workload(f"thin/{name}", about, inputs, contenders, **options)


WORKLOADS = [
    *(
        workload(name, "trained on masks, and scored on other images", partial(from_masks, name))
        for name in ("membranes", "cracks", "aerial", "cells")
    ),
    workload(
        "membranes-strokes",
        "trained on strokes on three images, and scored on others",
        partial(from_stroke_files, "membranes"),
    ),
    *(
        workload(
            f"membranes-one-image-{index}",
            "12 generated strokes a class on one test image, scored on it",
            partial(from_one_image, "membranes", index),
            Contender("fgraph, scribble", partial(measured, by_scribble), ("vision.segmenter",)),
        )
        for index in range(4)
    ),
]
