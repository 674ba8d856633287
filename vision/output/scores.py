"""Accuracy figures from confusion matrices."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vision._types import Array
from vision.errors import VisionError
from vision.runs import runs_of

_WHOLE_PERCENTS = np.array([".", *map(str, range(1, 101))], object)


def confusion(truth: Any, predicted: Any, n_classes: int) -> Array:
    """Counts shaped (true class, predicted class), leaving out where the truth is -1."""
    truth, predicted = np.asarray(truth), np.asarray(predicted)
    if truth.shape != predicted.shape:
        raise VisionError(f"the truth is shaped {truth.shape}, the prediction {predicted.shape}")
    starts, lengths = runs_of(truth.ravel(), predicted.ravel())
    is_labelled = truth.take(starts) != -1
    starts, lengths = starts[is_labelled], lengths[is_labelled]
    rows, columns = truth.take(starts), predicted.take(starts)
    for name, labels in (("true", rows), ("predicted", columns)):
        if labels.size and not (
            labels.dtype.kind in "bui" and labels.min() >= 0 and labels.max() < n_classes
        ):
            raise VisionError(f"{name} labels must be whole numbers from 0 to {n_classes - 1}")
    cells = rows.astype(np.intp) * n_classes + columns.astype(np.intp)
    return np.bincount(cells, lengths, n_classes**2).astype(np.intp).reshape(n_classes, n_classes)


@dataclass(frozen=True, eq=False, repr=False)
class Scores:
    """Fractions from the `confusion` of pixels and, optionally, of patches, summed over images.

    Means over classes leave out those that are absent from the truth.
    """

    names: Sequence[str]
    pixels: Array
    patches: Array | None = None

    def __post_init__(self) -> None:
        shape = (len(self.names),) * 2
        for matrix in (self.pixels, self.patches):
            if matrix is not None and np.shape(matrix) != shape:
                raise VisionError(f"a confusion matrix must be {shape}, not {np.shape(matrix)}")
        if not self.pixels.any():
            raise VisionError("the masks have no labelled pixels to score")

    @property
    def pixel_accuracy(self) -> float:
        return float(self.pixels.trace() / self.pixels.sum())

    @property
    def patch_accuracy(self) -> float | None:
        if self.patches is None or not self.patches.any():
            return None
        return float(self.patches.trace() / self.patches.sum())

    @property
    def class_accuracy(self) -> float:
        return self._mean("accuracy")

    @property
    def mean_iou(self) -> float:
        return self._mean("iou")

    @property
    def classes(self) -> dict[str, dict[str, Any]]:
        """Each class's true pixels, accuracy (recall), precision and IoU; None where undefined."""
        true, predicted = self.pixels.sum(axis=1).tolist(), self.pixels.sum(axis=0).tolist()
        columns = zip(self.names, self.pixels.diagonal().tolist(), true, predicted, strict=True)
        return {
            name: {
                "pixels": n_true,
                "accuracy": right / n_true if n_true else None,
                "precision": right / n_predicted if n_predicted else None,
                "iou": right / (n_true + n_predicted - right) if n_true else None,
            }
            for name, right, n_true, n_predicted in columns
        }

    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON, with None in place of NaN."""
        return self._summary() | {"classes": self.classes, "confusion": self.pixels.tolist()}

    def __repr__(self) -> str:
        figures = [f"{key}={x:.4f}" for key, x in self._summary().items() if x is not None]
        return f"Scores({', '.join(figures)})"

    def __str__(self) -> str:
        titles = ("pixel accuracy", "class accuracy", "mean IoU", "patch accuracy")
        figures = zip(titles, self._summary().values(), strict=True)
        summary = [[title, f"{percent(x)}%"] for title, x in figures if x is not None]
        shown = np.flatnonzero(self.pixels.sum(axis=0) + self.pixels.sum(axis=1)).tolist()
        classes = [["class", "share", "accuracy", "precision", "IoU"]]
        matrix = [["true \\ predicted, %", *map(str, shown)]]
        by_class, n_pixels = list(self.classes.values()), self.pixels.sum()
        for index in shown:
            total, *fractions = by_class[index].values()
            name = f"{index:>{len(str(shown[-1]))}} {' '.join(self.names[index].split())}"
            classes.append([name, *map(percent, [total / n_pixels, *fractions])])
            if total:
                row = np.rint(100 * self.pixels[index, shown] / total).astype(int)
                matrix.append([name, *_WHOLE_PERCENTS[row].tolist()])
        return "\n\n".join(
            [text_table(summary), text_table(classes), text_table(matrix, gap=1, least=3)]
        )

    def _summary(self) -> dict[str, Any]:
        keys = ("pixel_accuracy", "class_accuracy", "mean_iou", "patch_accuracy")
        return {key: getattr(self, key) for key in keys}

    def _mean(self, key: str) -> float:
        return float(np.mean([row[key] for row in self.classes.values() if row["pixels"]]))


def percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{100 * fraction:.1f}"


def text_table(rows: list[list[str]], gap: int = 2, least: int = 0) -> str:
    first, *widths = (max(least, *map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        (" " * gap).join([name.ljust(first), *map(str.rjust, cells, widths)])
        for name, *cells in rows
    )
