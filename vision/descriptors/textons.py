"""Histograms of textons: the typical responses of the filter bank."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.sparse import csr_array

from vision._types import Array
from vision.descriptors import coding
from vision.descriptors.base import Descriptor
from vision.descriptors.filters import filter_strengths
from vision.descriptors.pooling import cell_weights
from vision.part import check_count, check_fitted
from vision.patches import Patches
from vision.picture import Picture

CLUSTERED_RESPONSES = 60_000
SAMPLED_PATCHES = 4000
SAMPLED_PATCH_RESPONSES = 500_000


@dataclass(frozen=True, eq=False)
class _Sample:
    anywhere: Array  # responses from all over the image
    within: Array  # responses inside a few patches
    weights: csr_array  # shaped (those patches, those responses)


@dataclass(eq=False)
class Textons(Descriptor):
    """The principal components of the square roots of each patch's texton histogram."""

    n_textons: int = 300
    n_components: int = 40

    def __post_init__(self) -> None:
        check_count("n_textons", self.n_textons, most=coding.MAX_WORDS)
        check_count("n_components", self.n_components, most=self.n_textons)

    def sample(
        self, picture: Picture, patches: Patches, n_images: int, rng: np.random.Generator
    ) -> _Sample:
        def some_of(count: int, total: int) -> Array:
            return coding.some_of(count, total, n_images, rng)

        strengths = picture.shared(filter_strengths)
        points = strengths.reshape(len(strengths), -1).T
        weights = cell_weights(patches, strengths.shape[1:]).tocsr()
        weights = weights[some_of(patches.count, SAMPLED_PATCHES)]
        cells = np.flatnonzero(weights.sum(axis=0))
        cells = cells[some_of(len(cells), SAMPLED_PATCH_RESPONSES)]
        anywhere = points[some_of(len(points), CLUSTERED_RESPONSES)]
        return _Sample(anywhere, points[cells], weights[:, cells])

    def learn(self, samples: Sequence[_Sample]) -> None:
        points = coding.stacked([sample.anywhere for sample in samples])
        self.textons_ = coding.k_means(points, self.n_textons)
        histograms = [
            sample.weights
            @ coding.one_hot(coding.nearest(sample.within, self.textons_), self.n_textons).T
            for sample in samples
        ]
        roots = coding.root_shares(np.concatenate([sparse.toarray() for sparse in histograms]))
        self.mean_, self.axes_ = coding.principal_axes(roots, self.n_components)

    def describe(self, picture: Picture, patches: Patches) -> Array:
        check_fitted(self, "axes_")
        strengths = picture.shared(filter_strengths)
        textons = coding.nearest(strengths.reshape(len(strengths), -1).T, self.textons_)
        per_pixel = cv2.resize(
            textons.reshape(strengths.shape[1:]),
            picture.shape[::-1],
            interpolation=cv2.INTER_NEAREST,
        )
        roots = coding.root_shares(patches.histogram(per_pixel, self.n_textons))
        components: Array = (roots - self.mean_) @ self.axes_
        return components
