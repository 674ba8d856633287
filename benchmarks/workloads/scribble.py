"""Labelling an image from strokes drawn out of its mask, beside scikit-image's two methods."""

import warnings
from functools import partial

import numpy as np

from benchmarks.harness import Answer, Contender, Workload, data_folder

DATA_SETS = {
    "msrc": ("msrc-v2", "msrc21", {"train": "Train.txt", "test": "Test.txt"}),
    "stanford": ("stanford-background", None, {"train": "train.txt", "test": "test.txt"}),
}
SMALLEST_REGION = 0.005  # of the image; smaller ones get no stroke, but are scored
SHORT_STROKE = 40  # pixels, at most
# The random walker's best beta, blur and use of L*a*b*, of 11 tried on 12 training images each.
WALKERS = {
    ("msrc", "short"): (100, 2, True),
    ("msrc", "skeleton"): (3000, 1, False),
    ("stanford", "short"): (300, 2, True),
    ("stanford", "skeleton"): (10, 1, True),
}


def short(depth, rng):
    """A straight line at a random angle through the region's deepest point."""
    centre, angle = np.unravel_index(depth.argmax(), depth.shape), rng.uniform(0, np.pi)
    rows, columns = np.indices(depth.shape) - np.reshape(centre, (2, 1, 1))
    along = rows * np.sin(angle) + columns * np.cos(angle)
    across = rows * np.cos(angle) - columns * np.sin(angle)
    is_line = (np.abs(along) <= SHORT_STROKE / 2) & (np.abs(across) <= 1.5)
    return is_line & (depth > depth.max() / 3)


def skeleton(depth, _):
    """The skeleton of the region's inner half, three pixels wide."""
    from scipy.ndimage import binary_dilation
    from skimage.morphology import skeletonize

    return binary_dilation(skeletonize(depth > depth.max() / 2)) & (depth > 0)


STYLES = {"short": short, "skeleton": skeleton}


def strokes_of(mask, style, rng):
    """A stroke in each connected region, numbered from 1 as the mask is from 0."""
    from scipy.ndimage import distance_transform_edt
    from skimage.measure import label

    regions, strokes = label(mask, background=-1, connectivity=1), np.zeros(mask.shape, np.uint8)
    areas = np.bincount(regions.ravel())[1:]
    for region in 1 + np.flatnonzero(areas >= SMALLEST_REGION * mask.size):
        depth = distance_transform_edt(np.pad(regions == region, 1))[1:-1, 1:-1]
        drawn = STYLES[style](depth, rng)
        strokes[drawn] = mask[drawn] + 1
    return strokes


def cases(data_set, style, part="test", count=40):
    """(image, strokes, mask + 1), spread evenly over the images with at least two classes."""
    from vision.datasets import load_dataset

    folder, legend, lists = DATA_SETS[data_set]
    folder = data_folder() / folder
    images, masks = load_dataset(
        folder / "images", folder / "masks", legend=legend, subset=folder / lists[part]
    )
    shares = masks.counts[:, :-1] / masks.counts.sum(axis=1, keepdims=True)
    mixed = np.flatnonzero((shares > 2 * SMALLEST_REGION).sum(axis=1) > 1)
    chosen = mixed[np.linspace(0, len(mixed) - 1, count).round().astype(int)]
    rng = np.random.default_rng(0)
    return [(images[i], strokes_of(masks[i], style, rng), masks[i] + 1) for i in chosen]


def random_walker(image, strokes, beta, sigma, lab):
    from skimage import color, filters, segmentation

    pixels = filters.gaussian(image, sigma, channel_axis=-1)
    pixels = color.rgb2lab(pixels) * [1, 2, 2] if lab else pixels
    values, seeds = np.unique(strokes, return_inverse=True)
    with warnings.catch_warnings(action="ignore"):
        found = segmentation.random_walker(pixels, seeds, beta, mode="bf", channel_axis=-1)
    return values[found]


def random_forest(image, strokes, sigma_max=128):
    from skimage import feature, future
    from sklearn.ensemble import RandomForestClassifier

    features = feature.multiscale_basic_features(
        image, sigma_min=1, sigma_max=sigma_max, channel_axis=-1
    )
    forest = RandomForestClassifier(50, random_state=0)
    return future.predict_segmenter(features, future.fit_segmenter(strokes, features, forest))


def by_fgraph(image, strokes):
    import vision

    return vision.scribble(image, strokes)


def scored(inputs, answers):
    wrong = sum(
        np.count_nonzero((labels != mask) & (mask > 0))
        for (_, _, mask), labels in zip(inputs, answers, strict=True)
    )
    share = wrong / sum(np.count_nonzero(mask) for _, _, mask in inputs)
    return Answer(notes={"% wrong": round(100 * float(share), 2)}, count=len(inputs), unit="image")


def from_scratch(method, *settings):
    return lambda inputs: lambda: scored(inputs, [method(*case[:2], *settings) for case in inputs])


def further_strokes(inputs):
    import vision

    sessions = [(vision.Scribbler(image), strokes) for image, strokes, _ in inputs]
    return lambda: scored(inputs, [session.predict(strokes) for session, strokes in sessions])


WORKLOADS = [
    Workload(
        f"scribble/{data_set}-{style}",
        "40 test images labelled from a generated stroke in each region",
        partial(cases, data_set, style),
        [
            Contender("fgraph", from_scratch(by_fgraph), ("vision.scribbling",)),
            Contender("fgraph, further stroke", further_strokes, ("vision.scribbling",)),
            Contender("random walker", from_scratch(random_walker, *walker), ("skimage",)),
            Contender("random forest", from_scratch(random_forest), ("sklearn.ensemble",)),
        ],
        needs_data=True,
        by_default=False,
        repeat_for=0,
    )
    for (data_set, style), walker in WALKERS.items()
]
