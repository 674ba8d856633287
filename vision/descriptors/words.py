"""Context for a patch from the visual words of the SIFT keypoints around it."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from vision._types import Array
from vision.descriptors import coding
from vision.descriptors.base import Descriptor
from vision.descriptors.sift import upright_keypoints
from vision.errors import VisionError
from vision.part import check_choice, check_count, check_fitted, check_number
from vision.patches import Patches
from vision.patches.keypoints import sift_keypoints
from vision.picture import Picture

CLUSTERED_KEYPOINTS = 25_000
SAMPLED_PATCHES = 6000
DOUBT = 10  # keypoints added to each window's total, so that one with few says little
PLSA_ROUNDS = 50
PLSA_PRIOR = 0.1  # a count added everywhere, so that an unseen word is spread over the topics
FINDERS = {"upright": upright_keypoints, "keypoint": sift_keypoints}


@dataclass(frozen=True, eq=False)
class _Layout:
    """An image's keypoints and some patches' centres, in units of its diagonal."""

    centres: Array
    positions: Array
    descriptors: Array  # SIFT's own bytes

    def window_roots(self, scale: float, values: Array | csr_array) -> Array:
        """Square roots of the shares of the keypoints' rows of `values` around each centre."""
        sums = np.empty((len(self.centres), values.shape[1]), np.float32)
        for run in coding.runs(len(sums), max(len(self.positions), 1)):
            exponents = cdist(self.centres[run], self.positions, "sqeuclidean") * (-(scale**2) / 2)
            weights = np.exp(np.maximum(exponents, coding.LEAST_LOG), dtype=np.float32)
            sums[run] = weights @ values
        sums /= sums.sum(axis=1, keepdims=True) + DOUBT
        return np.sqrt(sums, out=sums)


class _Words(Descriptor):
    """Learns a vocabulary, and describes patches in Gaussian windows of several scales."""

    scales: Sequence[float]
    n_words: int
    orientation: str

    def __post_init__(self) -> None:
        if np.ndim(self.scales) != 1 or len(self.scales) == 0:
            raise VisionError(f"scales must be a list of numbers, not {self.scales!r}")
        self.scales = tuple(self.scales)
        for scale in self.scales:
            check_number("each scale", scale, most=10_000)
        check_count("n_words", self.n_words, most=coding.MAX_WORDS)
        check_choice("orientation", self.orientation, tuple(FINDERS))

    def sample(
        self, picture: Picture, patches: Patches, n_images: int, rng: np.random.Generator
    ) -> _Layout:
        chosen = coding.some_of(patches.count, SAMPLED_PATCHES, n_images, rng)
        return self._layout(picture, patches.centres[chosen])

    def learn(self, samples: Sequence[_Layout]) -> None:
        found = coding.stacked([sample.descriptors for sample in samples])
        chosen = coding.some_of(len(found), CLUSTERED_KEYPOINTS, 1, np.random.default_rng(0))
        self.words_ = coding.k_means(coding.root_shares(found[chosen]), self.n_words)
        self._learn_from_words(samples, [self._words(sample) for sample in samples])

    def describe(self, picture: Picture, patches: Patches) -> Array:
        check_fitted(self, "words_")
        layout = self._layout(picture, patches.centres)
        return np.hstack(self._describe_from_words(layout, self._words(layout)))

    @abstractmethod
    def _learn_from_words(self, layouts: Sequence[_Layout], words: Sequence[csr_array]) -> None: ...

    @abstractmethod
    def _describe_from_words(self, layout: _Layout, words: csr_array) -> list[Array]: ...

    def _layout(self, picture: Picture, centres: Array) -> _Layout:
        positions, descriptors = picture.shared(FINDERS[self.orientation])
        diagonal = np.hypot(*picture.shape)
        return _Layout(centres / diagonal, positions / diagonal, descriptors.astype(np.uint8))

    def _words(self, layout: _Layout) -> csr_array:
        """Shaped (keypoints, words), with a one in each row."""
        words = coding.nearest(coding.root_shares(layout.descriptors), self.words_)
        return coding.one_hot(words, self.n_words).T


@dataclass(eq=False)
class WindowedWords(_Words):
    """For each scale, the principal components of the histogram of the words in a window.

    The window's standard deviation is the image's diagonal over the scale, so 0 is the whole image.
    """

    scales: Sequence[float] = (6, 12)
    n_words: int = 1000
    n_components: int = 20
    orientation: str = "upright"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("n_components", self.n_components, most=self.n_words)

    def _learn_from_words(self, layouts: Sequence[_Layout], words: Sequence[csr_array]) -> None:
        self.projections_ = []
        for scale in self.scales:
            roots = [a.window_roots(scale, b) for a, b in zip(layouts, words, strict=True)]
            self.projections_.append(coding.principal_axes(np.vstack(roots), self.n_components))

    def _describe_from_words(self, layout: _Layout, words: csr_array) -> list[Array]:
        return [
            layout.window_roots(scale, words) @ axes - mean @ axes
            for scale, (mean, axes) in zip(self.scales, self.projections_, strict=True)
        ]


@dataclass(eq=False)
class LatentTopics(_Words):
    """For each scale, the pLSA topics of the words in a window. Scales are as in WindowedWords."""

    scales: Sequence[float] = (24,)
    n_words: int = 1000
    n_topics: int = 20
    orientation: str = "upright"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("n_topics", self.n_topics, most=1000)

    def _learn_from_words(self, layouts: Sequence[_Layout], words: Sequence[csr_array]) -> None:
        self.topics_ = word_topics(np.array([w.sum(axis=0) for w in words]), self.n_topics)

    def _describe_from_words(self, layout: _Layout, words: csr_array) -> list[Array]:
        topics = words @ self.topics_
        return [layout.window_roots(scale, topics) for scale in self.scales]


def word_topics(counts: Array, n_topics: int) -> Array:
    """p(topic | word) shaped (words, topics), by EM for pLSA on counts shaped (images, words)."""
    rng = np.random.default_rng(0)
    mixes = 1 + rng.random((len(counts), n_topics))
    usage = 1 + rng.random((n_topics, counts.shape[1]))
    for _ in range(PLSA_ROUNDS):
        mixes /= mixes.sum(axis=1, keepdims=True)
        usage /= usage.sum(axis=1, keepdims=True)
        surprise = counts / (mixes @ usage)
        mixes, usage = (
            mixes * (surprise @ usage.T) + PLSA_PRIOR,
            usage * (mixes.T @ surprise) + PLSA_PRIOR,
        )
    return np.ascontiguousarray((usage / usage.sum(axis=0)).T, np.float32)
