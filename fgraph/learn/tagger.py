"""A CRF over sequences whose items have named features, as the words of a sentence do."""

import contextlib
import itertools
from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from fgraph._native import vocabulary
from fgraph._native.vocabulary import Vocabulary
from fgraph._support.types import Array, FilePath
from fgraph.errors import FactorGraphError, ZeroProbabilityError
from fgraph.graph.factor_graph import FactorGraph
from fgraph.graph.names import is_integer
from fgraph.inference import k_best, log_partition
from fgraph.io import archive
from fgraph.learn.crf import CRF
from fgraph.learn.estimator import FORMAT, stored_options
from fgraph.learn.labels import NodeLabels
from fgraph.learn.samples import JoinedSamples, as_list
from fgraph.learn.sparsity import Rows, kernel
from fgraph.learn.transitions import against_chunking, listed_pairs
from fgraph.results import ProgressCallback

_BATCH = 128  # sequences that are tagged together


class _Tagged(list[Any]):
    """Lists of labels. `cross_val_predict` joins them as arrays, which may not be ragged."""

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.fromiter(self, object, len(self)) if dtype is None else np.array([*self], dtype)


class Tagger(BaseEstimator):  # type: ignore[misc]
    """Labels each item of a sequence, by a linear-chain `CRF`.

    A sequence is a list of items. An item is a list of the names of its features, or a dict in
    which `"word": "cat"` is the feature "word:cat", a number or a bool is the value of its key,
    and a nested list or dict has its key before each name. Features that training did not see
    are ignored.

    l1, l2: the fit minimises -sum of log p + (l2 / 2) * sum of weight^2 + l1 * sum of |weight|.
    bio: rule out sequences that break a chunk, such as "O" followed by "I-NP". With "auto", they
        are ruled out if all labels are BIO, BIOES, BILOU or BMES tags and no sample breaks one.
    forbidden: more pairs of labels of which the second may not follow the first. None stands for
        the start or the end of a sequence.
    sparse: keep weights only for the pairs of feature and label that occur in training.

    The other options are those of `CRF`.
    """

    crf_: CRF

    def __init__(
        self,
        l1: float = 0.0,
        l2: float = 1.0,
        max_iter: int = 200,
        *,
        bio: bool | Literal["auto"] = "auto",
        forbidden: Any = None,
        sparse: bool = True,
        classes: Any = None,
        tol: float = 1e-5,
        threads: int | None = None,
        progress: bool | ProgressCallback = False,
    ) -> None:
        self.l1, self.l2, self.max_iter, self.tol = l1, l2, max_iter, tol
        self.bio, self.forbidden, self.sparse, self.classes = bio, forbidden, sparse, classes
        self.threads, self.progress = threads, progress

    def fit(self, X: Any, y: Any, *, sample_weight: Any = None, client: Any = None) -> Self:
        """Each item has a label, a set of the labels that it may have, or None if it is unknown."""
        if self.bio not in (True, False, "auto"):
            raise FactorGraphError(f"bio is True, False or 'auto', not {self.bio!r}")
        X, numbers = as_list(X, "X"), Vocabulary()
        rows, start = _read(X, numbers, can_grow=True)
        samples, labels = _chains(rows.matrix(len(numbers)), start), NodeLabels(y, start)
        options = self.get_params()
        del options["bio"]
        given = listed_pairs(self.forbidden)
        classes = labels.classes().tolist() if self.classes is None else self.classes

        def fitted(forbidden: list[Any]) -> CRF:
            crf = CRF(**options | {"forbidden": forbidden}, symmetric=False)
            return crf._fit(crf._checked_set(X, samples, labels, sample_weight), client)

        crf, chunking = None, []
        if self.bio == "auto":
            with contextlib.suppress(FactorGraphError):
                chunking = against_chunking(as_list(classes, "classes"))
            with contextlib.suppress(ZeroProbabilityError):  # which comes before the first step
                crf = fitted(given + chunking) if chunking else None
        elif self.bio:
            given += against_chunking(as_list(classes, "classes"))
        self.crf_ = crf or fitted(given)
        names = numbers.names()
        if (layout := self.crf_._layout).pairs:  # a feature without a weight needs no name
            is_kept = np.diff(layout.pairs.start) > 0
            pairs = layout.pairs._replace(start=layout.pairs.start[np.append(is_kept, True)])
            names = list(itertools.compress(names, is_kept))
            self.crf_._layout = layout._replace(n_features=len(names), pairs=pairs)
        self._vocabulary = Vocabulary(names)
        return self

    def predict(self, X: Any) -> list[list[Any]]:
        """Each sequence's most probable labels, taken together."""
        return _Tagged(self._by_batch(X, "best", self._fitted().classes_.astype(object)))

    def predict_single(self, sequence: Any) -> list[Any]:
        return self.predict([sequence])[0]

    def predict_marginals(self, X: Any) -> list[list[dict[Any, float]]]:
        """For each item of each sequence, the probability of every label."""
        classes = self.classes_
        return [
            [dict(zip(classes, row, strict=True)) for row in own.tolist()]
            for own in self.predict_proba(X)
        ]

    def predict_marginals_single(self, sequence: Any) -> list[dict[Any, float]]:
        return self.predict_marginals([sequence])[0]

    def predict_proba(self, X: Any) -> list[Array]:
        """Each sequence's marginals, shaped (items, classes)."""
        return self._by_batch(X, "marginals")

    def n_best(self, sequence: Any, n: int) -> list[tuple[list[Any], float]]:
        """The `n` most probable lists of labels in order, each with its probability."""
        graph, classes = self.factor_graph(sequence), self.crf_.classes_
        best, log_z = k_best(graph, _checked_count(n)), log_partition(graph).log_z
        return [
            (classes[own.states].tolist(), float(np.exp(own.log_score - log_z))) for own in best
        ]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the labelled items that are predicted right, or within their sets."""
        states = self._by_batch(X, "best")
        start = np.cumsum([0, *map(len, states)])
        joined = np.concatenate([np.empty(0, int), *states])
        return NodeLabels(y, start).share_right(self.crf_.classes_, joined, sample_weight)

    def factor_graph(self, sequence: Any) -> FactorGraph:
        """One sequence as a graph with a variable per item. State `i` is `classes_[i]`."""
        crf = self._fitted()
        rows, start = _read([sequence], self._vocabulary, can_grow=False)
        return crf.factor_graph((rows.matrix(crf.n_features_in_), _links(start)))

    def top_weights(self, n: int = 20, label: Any = None) -> list[tuple[str, Any, float]]:
        """The `n` highest weights, of one label or of all, as (feature, label, weight)."""
        features, states, weights = self._listed_weights()
        classes, names = self.classes_, self.attributes_
        if label is not None and label not in classes:
            raise FactorGraphError(f"{label!r} is not among the classes")
        order = np.argsort(-weights, kind="stable")
        order = order if label is None else order[states[order] == classes.index(label)]
        return [
            (names[features[i]], classes[states[i]], float(weights[i]))
            for i in order[: _checked_count(n)]
        ]

    @property
    def classes_(self) -> list[Any]:
        return list(self._fitted().classes_.tolist())

    @property
    def attributes_(self) -> list[str]:
        """The names of the features that the model knows."""
        self._fitted()
        return self._vocabulary.names()

    @property
    def state_features_(self) -> dict[tuple[str, Any], float]:
        """The weights other than zero, by feature and label."""
        classes, names = self.classes_, self.attributes_
        listed = zip(*(own.tolist() for own in self._listed_weights()), strict=True)
        return {(names[feature], classes[state]): weight for feature, state, weight in listed}

    @property
    def transition_features_(self) -> dict[tuple[Any, Any], float]:
        """The weights by a label and the next one. That of a forbidden pair is -inf."""
        pairs = itertools.product(self.classes_, repeat=2)
        return dict(zip(pairs, self.crf_.label_table_.ravel().tolist(), strict=True))

    def save(self, path: FilePath) -> None:
        """Writes one file for `fgraph.learn.load`, with the weights and the features' names."""
        archive.save(path, FORMAT, self.to_dict())

    @classmethod
    def load(cls, path: FilePath) -> Self:
        return archive.load(path, FORMAT, cls.from_dict)

    def to_dict(self) -> dict[str, Any]:
        """The fitted tagger as plain values and arrays."""
        crf, options = self._fitted().to_dict(), stored_options(self)
        return {"kind": Tagger.__name__, "options": options, "crf": crf, "names": self.attributes_}

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> Self:
        archive.require(
            content["kind"] == Tagger.__name__, f"a {content['kind']} in place of a Tagger"
        )
        self, names = cls(**content["options"]), content["names"]
        self.crf_, self._vocabulary = CRF.from_dict(content["crf"]), Vocabulary(names)
        layout = self.crf_._layout
        archive.require(
            {*map(type, names)} <= {str}
            and len(names) == len(self._vocabulary) == layout.n_features,
            "the list of features",
        )
        archive.require(
            layout.n_states == len(self.classes_)
            and not (layout.n_edge_features or layout.is_symmetric),
            "the layout",
        )
        return self

    def _fitted(self) -> CRF:
        if "crf_" not in vars(self):
            check_is_fitted(self, "crf_")
        return self.crf_

    def _listed_weights(self) -> tuple[Array, Array, Array]:
        """Their features, their states and themselves."""
        crf = self._fitted()
        layout, weights = crf._layout, crf.weights_[: crf._layout.n_feature_weights]
        keys = layout.pairs.keys(layout.n_states) if layout.pairs else np.arange(len(weights))
        return *np.divmod(keys[weights != 0], layout.n_states), weights[weights != 0]

    def _by_batch(self, X: Any, method: str, labels: Array | None = None) -> list[Any]:
        """What a method of the kernel's `Forest` finds for each sequence, or else those labels."""
        crf, X, found = self._fitted(), as_list(X, "X"), list[Any]()
        crf._check_for_prediction()
        layout, k = crf._layout, crf._layout.n_states
        if len(self._vocabulary) != layout.n_features:
            raise FactorGraphError("crf_ must keep the features that fit gave it")
        table = np.ascontiguousarray(crf.weights_[layout.n_node_weights :], float).reshape(1, k, k)
        for first in range(0, len(X), _BATCH):
            rows, start = _read(X[first : first + _BATCH], self._vocabulary, first, can_grow=False)
            chains, scores = kernel().chains(start), crf._scores(rows)
            if crf.allowed_ends_ is not None:
                chains.restrict_ends(scores, np.ascontiguousarray(crf.allowed_ends_))
            by_item, values = getattr(chains, method)(scores, table)
            if not values.min() > -np.inf:
                raise ZeroProbabilityError(
                    f"sample {first + values.argmin()}: every list of labels of its length has a "
                    "forbidden transition"
                )
            by_item = by_item if labels is None else labels[by_item].tolist()
            found += [by_item[a:b] for a, b in itertools.pairwise(start.tolist())]
        return found


def _read(X: list[Any], names: Vocabulary, first: int = 0, *, can_grow: bool) -> tuple[Rows, Array]:
    """The items' features, and where each sequence starts."""
    reader = vocabulary.Rows(names, can_grow)
    for i, sequence in enumerate(X, first):
        try:
            reader.add_sequence(sequence)
        except vocabulary.Unreadable as error:
            raise FactorGraphError(f"sample {i}: {error}") from None
    rows, start = reader.finish()
    return Rows(*rows), start


def _links(start: Array) -> Array:
    """An edge from each item to the next of its sequence."""
    has_previous = np.ones(start[-1] + 1, bool)
    has_previous[start] = False
    return np.add.outer(has_previous.nonzero()[0], (-1, 0))


def _chains(features: Any, start: Array) -> JoinedSamples:
    edges = _links(start)
    edge_start = np.searchsorted(edges[:, 0], start)
    return JoinedSamples(features, edges, np.empty((len(edges), 0)), start, edge_start)


def _checked_count(n: Any) -> int:
    if not (is_integer(n) and n >= 1):
        raise FactorGraphError(f"n must be an integer from 1, not {n!r}")
    return int(n)
