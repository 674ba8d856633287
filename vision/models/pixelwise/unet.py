"""A small U-Net: convolutions at four resolutions, each corrected by the coarser ones."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from vision._types import Array
from vision.errors import VisionError
from vision.models.pixelwise import _layers
from vision.part import Part

WIDTHS = (16, 32, 32, 32)  # channels at each resolution
CELL = 2 ** (len(WIDTHS) - 1)  # a map's sides are multiples of this
MARGIN = 12  # mirrored pixels around an image, which keep its opposite edges apart
FIRST_CONVOLUTION = 2

# Takes the gradient of a layer's output to that of its input, and notes those of its weights.
Backward = Callable[[Array, "UNet"], Array]


@dataclass(eq=False)
class UNet(Part):
    """The layers are the one that reads the features, the one that gives the logits, and then two
    3 x 3 convolutions for each resolution: before and after the coarser ones are added."""

    weights: list[Array]
    biases: list[Array]

    def __post_init__(self) -> None:
        """The kernels trust these shapes."""
        self.weights, self.biases = (
            [np.ascontiguousarray(array, np.float32) for array in own]
            for own in (self.weights, self.biases)
        )
        shapes = _shapes(len(self.weights[0]), len(self.biases[1]))
        if [own.shape for own in self.weights + self.biases] != shapes + [s[1:] for s in shapes]:
            raise VisionError("the layers of a UNet do not fit each other")

    @classmethod
    def random(cls, n_features: int, frequencies: Array, rng: np.random.Generator) -> Self:
        shapes = _shapes(n_features, len(frequencies))
        weights = [rng.standard_normal(shape) / shape[0] ** 0.5 for shape in shapes]
        biases = [np.zeros(shape[1]) for shape in shapes]
        weights[1], biases[1] = weights[1] / 10, np.log(frequencies)
        return cls(weights, biases)

    def zeros(self) -> "UNet":
        return UNet(*([np.zeros_like(x) for x in own] for own in (self.weights, self.biases)))

    def reading(self, mean: Array, axes: Array) -> "UNet":
        """A copy that answers for x as this does for (x - mean) @ axes."""
        weights, biases = ([x.copy() for x in own] for own in (self.weights, self.biases))
        weights[0] = axes @ weights[0]
        biases[0] -= mean @ weights[0]
        return UNet(weights, biases)

    def logits(self, planes: Array, shape: tuple[int, ...]) -> Array:
        """Shaped (*shape, classes), from features shaped (features, pixels)."""
        margins = [(MARGIN, MARGIN + -(side + 2 * MARGIN) % CELL) for side in shape]
        first = np.pad(self._first(planes.T).reshape(*shape, -1), [*margins, (0, 0)], "symmetric")
        maps = self._level(FIRST_CONVOLUTION, first)[0]
        found = self._last(maps.reshape(-1, WIDTHS[0])).reshape(*maps.shape[:2], -1)
        return found[MARGIN : MARGIN + shape[0], MARGIN : MARGIN + shape[1]]

    def forward(self, features: Array, n_columns: int) -> tuple[Array, Callable[[Array], "UNet"]]:
        """Logits, in a row for each row of `features`; and what gives the weights' gradients."""
        first = self._first(features)
        maps, backward = self._level(FIRST_CONVOLUTION, first.reshape(-1, n_columns, WIDTHS[0]))
        last = maps.reshape(first.shape)

        def slopes_of(errors: Array) -> "UNet":
            slopes, ones = self.zeros(), np.ones(len(errors), np.float32)
            slopes.weights[1], slopes.biases[1] = last.T @ errors, ones @ errors
            blame = backward((errors @ self.weights[1].T).reshape(maps.shape), slopes)
            blame = blame.reshape(first.shape)
            blame *= first > 0
            slopes.weights[0], slopes.biases[0] = features.T @ blame, ones @ blame
            return slopes

        return self._last(last), slopes_of

    def _first(self, features: Array) -> Array:
        rows: Array = features @ self.weights[0]
        rows += self.biases[0]
        np.maximum(rows, 0, out=rows)
        return rows

    def _last(self, rows: Array) -> Array:
        logits: Array = rows @ self.weights[1] + self.biases[1]
        return logits

    def _level(self, layer: int, x: Array) -> tuple[Array, Backward]:
        maps, back_before = self._convolved(layer, x)
        back_coarser = None
        if layer + 2 < len(self.weights):
            coarser, back_coarser = self._level(layer + 2, _halved(maps, 0.25))
            maps = _with_doubled(maps, coarser, 1)
        out, back_after = self._convolved(layer + 1, maps)

        def backward(blame: Array, slopes: "UNet") -> Array:
            blame = back_after(blame, slopes)
            if back_coarser:
                blame = _with_doubled(blame, back_coarser(_halved(blame, 1), slopes), 0.25)
            return back_before(blame, slopes)

        return out, backward

    def _convolved(self, layer: int, x: Array) -> tuple[Array, Backward]:
        weights, bias = self.weights[layer], self.biases[layer]
        out = np.empty((*x.shape[:2], len(bias)), np.float32)
        _layers.convolve(x, weights, bias, out)

        def backward(blame: Array, slopes: "UNet") -> Array:
            transposed = weights.reshape(3, -1, len(bias)).transpose(0, 2, 1).copy()
            earlier, sums = np.zeros_like(x), np.zeros_like(out[0])
            _layers.blame_convolution(
                x, transposed, out, blame, earlier, slopes.weights[layer], sums
            )
            slopes.biases[layer] = sums.sum(axis=0)
            return earlier

        return out, backward


def _shapes(n_features: int, n_classes: int) -> list[tuple[int, int]]:
    shapes = [(n_features, WIDTHS[0]), (WIDTHS[0], n_classes)]
    for finer, width in zip((WIDTHS[0], *WIDTHS), WIDTHS, strict=False):
        shapes += [(9 * finer, width), (9 * width, finer)]
    return shapes


def _halved(maps: Array, scale: float) -> Array:
    out = np.empty((len(maps) // 2, maps.shape[1] // 2, maps.shape[2]), np.float32)
    _layers.halve(maps, scale, out)
    return out


def _with_doubled(fine: Array, coarse: Array, scale: float) -> Array:
    out = np.empty_like(fine)
    _layers.add_doubled(fine, coarse, scale, out)
    return out
