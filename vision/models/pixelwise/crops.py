"""Batches of small squares from the training images, turned, scaled and exposed at random."""

from collections import deque
from collections.abc import Callable, Sequence

import numpy as np

from vision._types import Array
from vision.patches.planes import blurred
from vision.sheets import Sheet

SIDE, RIM = 48, 4  # of a crop; its rim lacks surroundings, and is not learnt from
WINDOW = 128  # crops are cut from windows, whose features are worth computing at once
CROPS_PER_WINDOW, N_WINDOWS = 8, 24
BALANCE = 0.6  # a pixel is drawn in proportion to its class's frequency to the power -BALANCE
# Standard deviations: of log scale, log gain and log gamma, and of blur and noise beside the grain.
ZOOM, GAIN, GAMMA, BLUR, NOISE = 0.1, 0.1, 0.12, 0.35, 0.5
CAST = 0.04  # and of each colour's own log gain
_STRIDE = 4  # between the pixels on which a crop may be centred


class Crops:
    """`describe` turns pixels into rows of features. `exposure` scales the changes of level."""

    def __init__(
        self,
        sheets: Sequence[Sheet],
        frequencies: Array,
        describe: Callable[[Array], Array],
        exposure: float,
        rng: np.random.Generator,
    ) -> None:
        self._sheets, self._describe, self._exposure, self._rng = sheets, describe, exposure, rng
        self._chances = np.append(frequencies**-BALANCE, 0)
        self._places = [np.flatnonzero(sheet.mask >= 0) for sheet in sheets]
        self._places = [rng.permutation(own)[: 1 + len(own) // 8] for own in self._places]
        chances = [
            self._chances[sheet.mask.take(own)]
            for sheet, own in zip(sheets, self._places, strict=True)
        ]
        self._bounds, self._ends = (
            np.cumsum(np.concatenate(chances)),
            np.cumsum([*map(len, chances)]),
        )
        self._windows: deque[tuple[Array, Array, Array]] = deque(maxlen=N_WINDOWS)
        self._n_cut = 0

    def batch(self, count: int) -> tuple[Array, Array]:
        """Features and classes, in a row for each pixel of `count` crops one above the other."""
        features, masks = zip(*(self._crop() for _ in range(count)), strict=True)
        labels = np.full((count, SIDE, SIDE), -1, np.int16)
        labels[:, RIM:-RIM, RIM:-RIM] = np.array(masks)[:, RIM:-RIM, RIM:-RIM]
        return np.concatenate(features).reshape(labels.size, -1), labels.ravel()

    def _crop(self) -> tuple[Array, Array]:
        rng = self._rng
        if self._n_cut % CROPS_PER_WINDOW == 0 or len(self._windows) < CROPS_PER_WINDOW:
            self._windows.append(self._window())
        self._n_cut += 1
        features, mask, bounds = self._windows[rng.integers(len(self._windows))]
        centre = divmod(int(bounds.searchsorted(rng.random() * bounds[-1])), WINDOW // _STRIDE)
        top, left = (
            min(max(_STRIDE * at - int(rng.integers(SIDE)), 0), WINDOW - SIDE) for at in centre
        )
        down, across = rng.integers(2, size=2) * 2 - 1
        crops = (own[top : top + SIDE, left : left + SIDE] for own in (features, mask))
        first, second = (own[::down, ::across] for own in crops)
        return (first, second) if rng.random() < 0.5 else (first.swapaxes(0, 1), second.T)

    def _window(self) -> tuple[Array, Array, Array]:
        """Features, classes, and the running sum of the chances of being a crop's centre."""
        rng = self._rng
        drawn = self._bounds.searchsorted(rng.random() * self._bounds[-1])
        index = self._ends.searchsorted(drawn, "right")
        (pixels, mask), place = self._sheets[index], self._places[index][drawn - self._ends[index]]
        places = _warped(divmod(int(place), mask.shape[1]), mask.shape, rng)
        features = self._describe(self._exposed(pixels.reshape(mask.size, -1).take(places, 0)))
        mask = mask.take(places)
        bounds = np.cumsum(self._chances[mask[::_STRIDE, ::_STRIDE]])
        return features.reshape(WINDOW, WINDOW, -1), mask, bounds

    def _exposed(self, pixels: Array) -> Array:
        rng = self._rng
        grain = pixels - np.dstack([blurred(pixels[..., k], 1.5) for k in range(pixels.shape[2])])
        pixels -= float(np.clip(BLUR * rng.normal(), -0.7, 1)) * grain
        noise = rng.standard_normal((WINDOW, WINDOW, 1), np.float32)
        pixels += noise * (NOISE * abs(rng.normal()) * float(grain.std()))
        if not self._exposure:
            return pixels
        spreads = self._exposure * np.array([GAIN, GAIN, GAMMA])
        contrast, gain, gamma = np.exp(rng.normal(0, spreads)).tolist()
        pixels = contrast * pixels + (gain - contrast) * float(pixels.mean())
        if pixels.shape[2] == 3:
            pixels *= np.exp(rng.normal(0, CAST * self._exposure, 3), dtype=np.float32)
        exposed: Array = pixels.clip(1e-4, 1) ** gamma
        return exposed


def _warped(centre: tuple[int, int], shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """The flat index of each pixel of a window. Interpolation would smooth the grain."""
    angle, zooms = rng.uniform(0, 2 * np.pi), np.exp(ZOOM * (rng.normal() + rng.normal(size=2) / 2))
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * zooms
    down, across = np.arange(WINDOW) - rng.integers(SIDE // 2, WINDOW - SIDE // 2, size=(2, 1))
    rows, columns = (
        np.pad(np.arange(side), 2 * WINDOW, "symmetric").take(
            np.add.outer(a * down + at + 2 * WINDOW + 0.5, b * across).astype(int), mode="clip"
        )
        for (a, b), at, side in zip(turn, centre, shape, strict=True)
    )
    places: Array = rows * shape[1] + columns
    return places
