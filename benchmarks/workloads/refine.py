"""Sharpening coarse class probabilities along an image's edges, beside pydensecrf."""

from functools import partial

import numpy as np

from benchmarks.harness import Answer, Contender, Workload, data_folder

DATA_SETS = {
    "msrc": ("msrc-v2", "msrc21", "Train.txt", "Test.txt"),
    "stanford": ("stanford-background", None, "train.txt", "test.txt"),
}
N_FITTED, N_SCORED = 100, 40


def sample(data_set, part):
    """Images and masks: "fit" and "tune" are disjoint draws from the training list."""
    from vision.datasets import load_dataset

    folder, legend, train, test = DATA_SETS[data_set]
    folder, subset = data_folder() / folder, test if part == "test" else train
    images, masks = load_dataset(folder / "images", folder / "masks", legend=legend, subset=subset)
    order = np.random.default_rng(0).permutation(len(images))
    chosen = order[:N_FITTED] if part == "fit" else order[-N_SCORED:]
    return images[chosen], masks[chosen]


def resized(array, shape, area=False):
    import cv2

    method = cv2.INTER_AREA if area else cv2.INTER_LINEAR
    planes = array.transpose(2, 0, 1)
    return np.dstack([cv2.resize(plane, shape[::-1], interpolation=method) for plane in planes])


def one_hot(mask, n_classes):
    return (mask[..., None] == np.arange(n_classes)).astype(np.float32)


def simple_features(image):
    """Colour, oriented energy and height in cells of 8 pixels, and their surroundings."""
    import cv2

    lab = cv2.cvtColor(image.astype(np.float32) / 255, cv2.COLOR_RGB2Lab)
    maps = [lab, lab**2, lab * np.roll(lab, 1, axis=2)]
    for sigma in (0.5, 1.5, 4):
        dy, dx = np.gradient(cv2.GaussianBlur(lab[..., 0], (0, 0), sigma))
        maps += [np.sqrt(np.abs(slope)) for slope in (dx, dy, dx + dy, dx - dy)]
    cells = resized(np.dstack(maps), (len(image) // 8, image.shape[1] // 8), area=True)
    height = np.broadcast_to(np.linspace(0, 1, len(cells))[:, None], cells.shape[:2])
    return np.dstack([cells, cv2.GaussianBlur(cells, (0, 0), 3), height, height**2])


def dinov2_features():
    """A function from an image to its grid of tokens, one for 14 pixels."""
    import torch
    from transformers import AutoModel

    model = AutoModel.from_pretrained("facebook/dinov2-small").eval()

    def tokens(image):
        rows, columns = (round(side / 14) for side in image.shape[:2])
        pixels = resized(image, (14 * rows, 14 * columns)) / 255
        pixels = (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        with torch.inference_mode():
            found = model(torch.from_numpy(pixels).float().permute(2, 0, 1)[None])
        return found.last_hidden_state[0, 1:].reshape(rows, columns, -1).numpy()

    return tokens


def classifier(data_set, features):
    """Logistic regression on the cells of the training images, as a function of an image."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    images, masks = sample(data_set, "fit")
    n_classes, rows, labels = len(masks.legend), [], []
    for image, mask in zip(images, masks, strict=True):
        cells = features(image)
        shares = resized(one_hot(mask, n_classes), cells.shape[:2], area=True)
        rows.append(cells[shares.max(axis=2) > 0.5])
        labels.append(shares.argmax(axis=2)[shares.max(axis=2) > 0.5])
    step = 1 + sum(map(len, rows)) // 20_000
    model = make_pipeline(StandardScaler(), LogisticRegression(C=0.02, max_iter=500))
    model.fit(np.concatenate(rows)[::step], np.concatenate(labels)[::step])

    def predict(image, _):
        cells = features(image)
        found = np.zeros((*cells.shape[:2], n_classes), np.float32)
        flat = model.predict_proba(cells.reshape(-1, cells.shape[2]))
        found[..., model.classes_] = flat.reshape(*cells.shape[:2], -1)
        return found

    return predict


def damaged_truth(n_classes):
    """A function of a mask: filled in, shifted, blurred and made noisy, in cells of 8 pixels."""
    from scipy import ndimage, special

    rng = np.random.default_rng(0)

    def predict(_, mask):
        nearest = ndimage.distance_transform_edt(mask < 0, return_indices=True)[1]
        shifted = ndimage.shift(
            mask[tuple(nearest)], rng.integers(-6, 7, 2), order=0, mode="nearest"
        )
        cells = resized(
            one_hot(shifted, n_classes), (len(mask) // 8, mask.shape[1] // 8), area=True
        )
        noise = ndimage.gaussian_filter(rng.normal(size=cells.shape), (1, 1, 0))
        logits = 5 * ndimage.gaussian_filter(cells, (1, 1, 0)) + 4 * noise
        return special.softmax(logits, axis=2).astype(np.float32)

    return predict


SOURCES = {
    "simple": lambda data_set, _: classifier(data_set, simple_features),
    "dinov2": lambda data_set, _: classifier(data_set, dinov2_features()),
    "damaged": lambda _, n_classes: damaged_truth(n_classes),
}


def cases(data_set, source, part="test"):
    """A list of (image, coarse probabilities, mask)."""
    images, masks = sample(data_set, part)
    predict = SOURCES[source](data_set, len(masks.legend))
    return [(image, predict(image, mask), mask) for image, mask in zip(images, masks, strict=True)]


def enlarged(image, probabilities):
    import cv2

    return cv2.resize(probabilities, image.shape[1::-1])


def by_fgraph(image, probabilities):
    from vision.refinement import refine

    return refine(image, probabilities)


def by_densecrf(image, probabilities, colour, weight):
    from pydensecrf import densecrf, utils

    height, width, n_classes = (fine := enlarged(image, probabilities)).shape
    crf = densecrf.DenseCRF2D(width, height, n_classes)
    crf.setUnaryEnergy(np.ascontiguousarray(utils.unary_from_softmax(fine.transpose(2, 0, 1))))
    crf.addPairwiseGaussian(sxy=3, compat=3)
    crf.addPairwiseBilateral(sxy=80, srgb=colour, rgbim=image, compat=weight)
    return np.asarray(crf.inference(5)).T.reshape(height, width, n_classes)


def accuracy(inputs, results):
    masks = [mask for _, _, mask in inputs]
    right = sum((r.argmax(axis=2) == mask).sum() for r, mask in zip(results, masks, strict=True))
    return 100 * float(right / sum((mask >= 0).sum() for mask in masks))


def scored(method, inputs, **options):
    """Refines every image. The gain is in points of pixel accuracy, over bilinear enlargement."""
    before = accuracy(inputs, (enlarged(image, coarse) for image, coarse, _ in inputs))

    def solve():
        after = accuracy(inputs, (method(image, coarse, **options) for image, coarse, _ in inputs))
        return Answer(notes={"before": round(before, 2), "gain": round(after - before, 2)})

    return solve


NEEDS = ("cv2", "pydensecrf.densecrf")
CONTENDERS = [
    Contender("fgraph", partial(scored, by_fgraph), ("vision.refinement", "scipy.sparse")),
    # The best of 14 settings on half of the "tune" images, by mean gain over the workloads.
    Contender("pydensecrf, tuned", partial(scored, by_densecrf, colour=5, weight=4), NEEDS),
    Contender("pydensecrf, README", partial(scored, by_densecrf, colour=13, weight=10), NEEDS),
]
WORKLOADS = [
    Workload(
        f"refine/{data_set}-{source}",
        f"coarse probabilities of {N_SCORED} test images, sharpened and scored",
        partial(cases, data_set, source),
        CONTENDERS,
        needs_data=True,
        by_default=False,
        repeat_for=0,
    )
    for data_set in DATA_SETS
    for source in SOURCES
]
