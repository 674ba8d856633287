"""Soft textons: a mixture of Gaussians over the responses of the filter bank."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vision._types import Array
from vision.descriptors import coding
from vision.descriptors.base import Descriptor
from vision.descriptors.filters import filter_strengths
from vision.descriptors.pooling import pool
from vision.part import check_count, check_fitted
from vision.patches import Patches
from vision.picture import Picture

SAMPLED_RESPONSES = 40_000
DIMENSIONS = 16
EM_ROUNDS = 15
LEAST_VARIANCE = 0.01


@dataclass(eq=False)
class TextureMixture(Descriptor):
    """Square roots of each patch's mean membership of the Gaussians.

    They have full covariances, over the first 16 principal components of the responses.
    """

    n_components: int = 40

    def __post_init__(self) -> None:
        check_count("n_components", self.n_components, most=1000)

    def sample(
        self, picture: Picture, patches: Patches, n_images: int, rng: np.random.Generator
    ) -> Array:
        strengths = picture.shared(filter_strengths)
        points: Array = strengths.reshape(len(strengths), -1).T
        return points[coding.some_of(len(points), SAMPLED_RESPONSES, n_images, rng)]

    def learn(self, samples: Sequence[Array]) -> None:
        points = coding.stacked(samples)
        self.mean_, self.axes_ = coding.principal_axes(points, DIMENSIONS)
        reduced = (points - self.mean_) @ self.axes_
        clusters = coding.nearest(reduced, coding.k_means(reduced, self.n_components))
        memberships = coding.one_hot(clusters, self.n_components).toarray()
        terms = _quadratic_terms(np.ascontiguousarray(reduced.T))
        for _ in range(EM_ROUNDS):
            self.means_, self.covariances_, log_weights = _gaussians(memberships @ terms.T)
            coefficients = _log_density_coefficients(self.means_, self.covariances_)
            coefficients[:, 0] += log_weights
            memberships = _softmax(coefficients @ terms)

    def describe(self, picture: Picture, patches: Patches) -> Array:
        check_fitted(self, "covariances_")
        strengths = picture.shared(filter_strengths)
        columns = strengths.reshape(len(strengths), -1)
        coefficients = _log_density_coefficients(self.means_, self.covariances_)
        memberships = np.empty((columns.shape[1], self.n_components), np.float32)
        for run in coding.runs(len(memberships), coefficients.shape[1]):
            reduced = self.axes_.T @ (columns[:, run] - self.mean_[:, None])
            memberships[run] = _softmax(coefficients @ _quadratic_terms(reduced)).T
        return coding.root_shares(pool(patches, memberships.reshape(*strengths.shape[1:], -1)))


def _quadratic_terms(columns: Array) -> Array:
    """1, each coordinate and each product of two, in which a Gaussian's log density is linear."""
    products = [columns[i] * columns[i:] for i in range(DIMENSIONS)]
    return np.concatenate([np.ones_like(columns[:1]), columns, *products])


def _gaussians(sums: Array) -> tuple[Array, Array, Array]:
    """Means, covariances and unnormalised log weights, from each Gaussian's summed terms."""
    counts = sums[:, 0].astype(np.float64) + 1e-6
    means, products = np.split(sums[:, 1:] / counts[:, None], [DIMENSIONS], axis=1)
    i, j = np.triu_indices(DIMENSIONS)
    covariances = np.empty((len(sums), DIMENSIONS, DIMENSIONS))
    covariances[:, i, j] = covariances[:, j, i] = products - means[:, i] * means[:, j]
    return means, covariances + LEAST_VARIANCE * np.eye(DIMENSIONS), np.log(counts)


def _log_density_coefficients(means: Array, covariances: Array) -> Array:
    """What multiplies `_quadratic_terms` to give each log density, up to a shared constant."""
    precisions = np.linalg.inv(covariances)
    linear = np.einsum("kij,kj->ki", precisions, means)
    constant = -((linear * means).sum(axis=1) + np.linalg.slogdet(covariances)[1]) / 2
    i, j = np.triu_indices(DIMENSIONS)
    quadratic = -precisions[:, i, j] / np.where(i == j, 2, 1)
    return np.hstack([constant[:, None], linear, quadratic], dtype=np.float32)


def _softmax(logs: Array) -> Array:
    logs -= logs.max(axis=0)
    shares: Array = np.exp(np.maximum(logs, coding.LEAST_LOG, out=logs), out=logs)
    shares /= shares.sum(axis=0)
    return shares
