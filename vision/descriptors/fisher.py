"""Fisher vectors of dense local descriptors, pooled at four reaches around each patch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from vision._types import Array
from vision.descriptors import coding
from vision.descriptors.base import Descriptor, Reach
from vision.descriptors.dense import KINDS, balanced_colours
from vision.intensities import shrunk
from vision.part import check_choice, check_count, check_fitted
from vision.patches import Patches
from vision.picture import Picture

MOST_PIXELS, MOST_VALUES = 300_000, 1_500_000
SAMPLED_POINTS, SAMPLED_POOLS = 60_000, 4_000
MOST_PIECES = 800
REGION_COUNTS = (40, 20, 10, 5)
PIECES_IN_A_WINDOW = 6
WINDOW_COLOUR = 0.25  # in `balanced_colours`


class Pools(NamedTuple):
    """`pieces` is a label image: patches, merged if they are very many.

    `gather`, shaped (pools, pieces), weighs the pieces of each pool. For each reach, `scatter` has
    its pools and their weights in each patch.
    """

    pieces: Array
    gather: Array
    scatter: list[tuple[slice, Array]]


@dataclass(eq=False)
class FisherVectors(Descriptor):
    """How local descriptors differ, in mean and spread, from the nearest of `n_words` words.

    The differences are summed over the patch, a window of like colour, the regions of the pyramid
    that hold it, and the image. Each of the four gives `n_components` principal components. An
    image and its mirror image are described alike.

    kind: "gradients", "colours" or "textures".
    n_dimensions: the principal components of a local descriptor that are kept.
    """

    kind: str = "gradients"
    n_words: int = 64
    n_dimensions: int = 48
    n_components: int = 160

    def __post_init__(self) -> None:
        check_choice("kind", self.kind, tuple(KINDS))
        check_count("n_words", self.n_words, most=512)
        check_count("n_dimensions", self.n_dimensions, most=128)
        check_count("n_components", self.n_components, most=1024)

    def reaches(self, width: int) -> Array:
        return np.repeat([Reach.PATCH, Reach.WINDOW, Reach.REGION, Reach.IMAGE], width // 4)

    def sample(
        self, picture: Picture, patches: Patches, n_images: int, rng: np.random.Generator
    ) -> tuple[Array, Pools]:
        """The pixels themselves, because the components can only be learnt after the words."""
        return picture.shared(_bounded).pixels, picture.shared(_pools, patches)

    def learn(self, samples: Sequence[tuple[Array, Pools]]) -> None:
        rng, points, vectors = np.random.default_rng(0), [], []
        for pixels, _ in samples:
            maps, mirror = KINDS[self.kind](Picture(pixels))
            rows = np.concatenate([cells.reshape(-1, cells.shape[2]) for cells in maps])
            points.append(rows[coding.some_of(len(rows), SAMPLED_POINTS, len(samples), rng)])
        self._learn_words(coding.stacked(points), mirror)
        for pixels, pools in samples:
            # The wider reaches have few pools, and need as many samples as the others.
            share = -(-SAMPLED_POOLS // (len(samples) * len(pools.scatter)))
            own = [rng.permutation(np.r_[rows])[:share] for rows, _ in pools.scatter]
            gather = pools.gather[np.concatenate(own)]
            vectors.append(_normalised(gather @ self._sums(Picture(pixels), pools)))
        self.centre_, self.components_ = coding.leading_axes(np.vstack(vectors), self.n_components)

    def describe(self, picture: Picture, patches: Patches) -> Array:
        check_fitted(self, "components_")
        pools = picture.shared(_pools, patches)
        vectors = _normalised(pools.gather @ self._sums(picture.shared(_bounded), pools))
        # Unseen images project shorter than those that made the components; unit length hides it.
        reduced = _unit_rows(vectors @ self.components_ - self.centre_ @ self.components_)
        return np.hstack([weights @ reduced[rows] for rows, weights in pools.scatter])

    def _learn_words(self, points: Array, mirror: Array) -> None:
        """With the mirror images included, mirroring keeps or negates each component."""
        n = min(self.n_dimensions, points.shape[1])
        self.mean_, self.axes_ = coding.principal_axes(np.vstack([points, points[:, mirror]]), n)
        self.is_odd_ = (self.axes_ * self.axes_[mirror]).sum(axis=0) < 0
        reduced = self._reduced(points)
        self.words_ = coding.k_means(reduced, self.n_words)
        words = coding.nearest(reduced, self.words_)
        members = coding.one_hot(words, self.n_words)
        counts = members.sum(axis=1)[:, None] + 1
        variances = members @ np.square(reduced - self.words_[words]) / counts
        self.spreads_ = np.sqrt(variances + 0.01 * reduced.var(axis=0) + np.float32(1e-8))
        self.rarities_ = 1 / np.sqrt(counts + counts.mean() / 20)

    def _reduced(self, points: Array) -> Array:
        """Of a descriptor and its mirror image, the one whose first odd component is positive."""
        reduced: Array = points @ self.axes_
        reduced -= self.mean_ @ self.axes_
        is_turned = reduced[:, self.is_odd_.argmax(), None] < 0
        reduced *= 1 - is_turned * (2 * self.is_odd_).astype(np.float32)
        return reduced

    def _sums(self, picture: Picture, pools: Pools) -> Array:
        """Each piece's Fisher vector, not yet normalised."""
        maps, n_pieces = KINDS[self.kind](picture).maps, pools.gather.shape[1]
        points = np.vstack([self._reduced(cells.reshape(-1, cells.shape[2])) for cells in maps])
        owners = [
            cv2.resize(pools.pieces, cells.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
            for cells in maps
        ]
        words = coding.nearest(points, self.words_)
        bins = np.concatenate(owners, axis=None).astype(np.int32) * self.n_words + words
        members = coding.one_hot(bins, n_pieces * self.n_words)
        members.data *= self.rarities_[words, 0]
        points -= self.words_.take(words, axis=0)
        points /= self.spreads_.take(words, axis=0)
        moments = np.hstack([points, (points * points - 1) * np.float32(0.5**0.5)])
        sums: Array = (members @ moments).reshape(n_pieces, -1)
        return sums


def _bounded(picture: Picture) -> Picture:
    area = min(MOST_PIXELS, MOST_VALUES // picture.pixels.shape[2])
    return Picture(shrunk(picture.pixels, area))


def _pools(picture: Picture, patches: Patches) -> Pools:
    from vision.structure import Pyramid  # which itself imports descriptors

    hierarchy = Pyramid().link(picture, patches).hierarchy
    assert hierarchy is not None
    _, firsts, piece_of = np.unique(
        hierarchy.cut(MOST_PIECES), return_index=True, return_inverse=True
    )

    def regions(counts: Sequence[int]) -> tuple[Array, Array]:
        cuts = np.array([hierarchy.cut(count)[firsts] for count in counts])
        holds = (cuts == np.unique(cuts)[:, None, None]).mean(axis=1, dtype=np.float32)
        return np.sign(holds), holds.T

    n, nodes = len(firsts), hierarchy.cut(MOST_PIECES)[firsts]
    places = hierarchy.means(patches.centres)[nodes] / math.sqrt(patches.labels.size)
    colours = hierarchy.means(patches.mean(balanced_colours(picture)))[nodes]
    levels = [
        regions([-(-n // 2), -(-n // 4)]),
        _windows(places, colours * math.sqrt(min(3 / colours.shape[1], 1))),
        regions(REGION_COUNTS),
        regions([1]),
    ]
    ends = np.cumsum([len(gather) for gather, _ in levels]).tolist()
    return Pools(
        patches.paint(piece_of.astype(np.uint16)),
        np.vstack([gather for gather, _ in levels]),
        [(slice(end - len(g), end), s[piece_of]) for end, (g, s) in zip(ends, levels, strict=True)],
    )


def _windows(places: Array, colours: Array) -> tuple[Array, Array]:
    """Gaussians in place and colour, which unlike regions cannot be led astray by one merge."""
    count = -(-len(places) // PIECES_IN_A_WINDOW)
    points = np.hstack([places * 2 * math.sqrt(count), colours / WINDOW_COLOUR])
    squares = np.square(coding.k_means(points, count)[:, None] - points).sum(axis=2)
    gather = np.exp(np.maximum(-squares / 2, coding.LEAST_LOG))
    scatter = np.exp(np.maximum(2 * (squares.min(axis=0) - squares), coding.LEAST_LOG))
    return gather.astype(np.float32), (scatter / scatter.sum(axis=0)).T.astype(np.float32)


def _normalised(vectors: Array) -> Array:
    """Signed square roots, so that a repeated texture does not drown the rest."""
    return _unit_rows(np.copysign(np.sqrt(np.abs(vectors)), vectors, out=vectors))


def _unit_rows(rows: Array) -> Array:
    rows *= 1 / np.sqrt(np.einsum("ij,ij->i", rows, rows) + np.float32(1e-12))[:, None]
    return rows
