"""What `CRF` and `HiddenCRF` share: options, the fit itself, their weights and their files."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from fgraph._support.limits import MAX_WEIGHTS
from fgraph._support.types import Array, FilePath
from fgraph.errors import FactorGraphError, TooLargeError
from fgraph.graph.tables import number_array
from fgraph.io import archive
from fgraph.learn.conditioning import scalings
from fgraph.learn.frames import Columns, columns_of, order_of
from fgraph.learn.labels import checked_classes
from fgraph.learn.offsets import Basis
from fgraph.learn.optimise import Optimiser, Scaling
from fgraph.learn.pairwise import Pairwise
from fgraph.learn.samples import JoinedSamples, is_networkx, read_samples
from fgraph.learn.sparsity import Pairs
from fgraph.learn.transitions import Transitions
from fgraph.learn.workers import Objective, shard_ends, spread, thread_map
from fgraph.results import ProgressCallback

FORMAT = archive.Format("fgraph.learn", 2, earlier=(1,))
_USELESS_START = 1000  # times a cold start's loss, as after a change of the features' units
_NAMES = "feature_names_in_", "edge_feature_names_in_"


class Weights:
    """Some of an estimator's `weights_`, as an attribute whose edits reach them.

    `indices(estimator)` says which, with -1 for a fixed zero. It is a view where it can be one,
    and otherwise read-only; assigning to it works either way.
    """

    def __init__(self, indices: Callable[[Any], Array], transposed: bool = False) -> None:
        self._indices, self._axes = indices, np.transpose if transposed else np.asarray
        self.__doc__ = indices.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, estimator: Any, owner: type | None = None) -> Any:
        if estimator is None:
            return self
        if self._name == "coef_" and (layout := estimator._fitted_layout()).pairs:
            values = estimator.weights_[: layout.n_feature_weights]
            shape = layout.n_states, layout.n_features
            matrix = sparse.csc_array((values, *layout.pairs[::-1]), shape, copy=True)
            matrix.data.flags.writeable = False
            return matrix
        indices, weights = self._indices(estimator), estimator.weights_
        first = indices.flat[0] if indices.size else 0
        if first >= 0 and (np.diff(indices.ravel()) == 1).all():
            return self._axes(weights[first : first + indices.size].reshape(indices.shape))
        copy = np.where(indices < 0, 0, weights[indices])
        copy.flags.writeable = False
        return self._axes(copy)

    def __set__(self, estimator: Any, values: Any) -> None:
        columns, values = (
            columns_of(values),
            values.toarray() if sparse.issparse(values) else values,
        )
        indices, values = self._axes(self._indices(estimator)), number_array(values, self._name)
        if values.shape != indices.shape:
            raise FactorGraphError(f"{self._name} has shape {indices.shape}, not {values.shape}")
        if self._name == "coef_":
            order = order_of(columns, estimator._names()[0], "the weights")
            values = values if order is None else values[:, order]
        padded = np.append(estimator.weights_, 0)
        padded[indices], padded[-1] = values, 0
        if not np.array_equal(padded[indices], values, equal_nan=True):
            cause = "zero without fit_intercept" if indices.min() < 0 else "symmetric in this model"
            cause = "zero where a sparse model has no weight" if self._name == "coef_" else cause
            raise FactorGraphError(f"{self._name} must be {cause}")
        estimator.weights_[:] = padded[:-1]


class Estimator(BaseEstimator):  # type: ignore[misc]
    """A pairwise random field over each sample's nodes, fitted by L-BFGS."""

    l2: float
    max_iter: int
    tol: float
    fit_intercept: bool
    symmetric: bool | None
    warm_start: bool
    feature_key: str
    threads: int | None
    progress: bool | ProgressCallback

    classes_: Array
    weights_: Array
    _layout: Pairwise

    @property
    def n_features_in_(self) -> int:
        return self._fitted_layout().n_features

    @partial(Weights, transposed=True)
    def coef_(self) -> Array:
        """Shaped (states, node features). That of a sparse model is a SciPy sparse array."""
        layout = self._fitted_layout()
        return layout.node_indices()[: layout.n_features]

    @Weights
    def intercept_(self) -> Array:
        layout = self._fitted_layout()
        return layout.intercept_indices() if layout.has_intercept else np.full(layout.n_states, -1)

    @Weights
    def label_table_(self) -> Array:
        """The log-potential of an edge, by the states of its first and its second node."""
        indices: Array = self._fitted_layout().table_indices()[0]
        return indices

    @Weights
    def edge_coef_(self) -> Array:
        """What each edge feature adds to that, shaped (edge features, states, states)."""
        return self._fitted_layout().table_indices()[1:]

    def save(self, path: FilePath) -> None:
        """Writes a file for `fgraph.learn.load`. It holds numbers and text only."""
        archive.save(path, FORMAT, self.to_dict())

    @classmethod
    def load(cls, path: FilePath) -> Self:
        return archive.load(path, FORMAT, cls.from_dict)

    def to_dict(self) -> dict[str, Any]:
        """The fitted estimator as plain values and arrays."""
        layout = self._fitted_layout()
        self._check_weights()
        learnt = {name: value for name, value in vars(self).items() if _is_learnt(name)}
        return {
            "kind": type(self).__name__,
            "options": stored_options(self),
            "layout": layout[:-1],
            "pairs": layout.pairs,
            "learnt": learnt,
        }

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> Self:
        kinds = {kind.__name__: kind for kind in (cls, *cls.__subclasses__())}
        archive.require(
            content["kind"] in kinds, f"a {content['kind']} in place of a {cls.__name__}"
        )
        options = dict(content["options"])
        if isinstance(options.get("class_weight"), list):
            options["class_weight"] = dict(options["class_weight"])
        self: Self = kinds[content["kind"]](**options)
        archive.require(
            [type(n) in (int, bool) and n >= 0 for n in content["layout"]], "the layout"
        )
        archive.require([*map(_is_learnt, content["learnt"])], "an attribute")
        pairs = Pairs(*content["pairs"]) if content.get("pairs") is not None else None
        layout = Pairwise._make([*content["layout"], pairs])
        archive.require(
            pairs is None or pairs.is_valid(layout.n_features, layout.n_states), "the list of pairs"
        )
        self.__dict__.update(content["learnt"], _layout=layout)
        self.classes_ = checked_classes(self.classes_.tolist())
        self.weights_ = np.array(self.weights_, float)
        archive.require(self._is_consistent(), "the number of weights or classes")
        self._check_weights()
        for names, width in zip(self._names(), self._layout[1:3], strict=True):
            archive.require(names is None or len(names) == width, "the number of features' names")
        return self

    def _check_shapes(self) -> None:
        if not (isinstance(self.weights_, np.ndarray) and self._is_consistent()):
            raise FactorGraphError("weights_ and classes_ must keep the shapes that fit gave them")

    def _check_weights(self, first: int = 0) -> None:
        """Users may have edited them. In the label table, -inf forbids a pair of labels."""
        self._check_shapes()
        weights, start = self.weights_[first:], self._layout.n_node_weights - first
        is_valid, table = np.abs(weights) < 1e140, slice(start, start + self._layout.table_size)
        is_valid[table] |= weights[table] == -np.inf
        if not is_valid.all():
            raise FactorGraphError(
                f"a weight is {weights[~is_valid][0]}; they must be finite and below 1e140, "
                "but for -inf in label_table_"
            )

    def _names(self) -> tuple[Columns, Columns]:
        nodes, edges = (self._columns(attribute) for attribute in _NAMES)
        return nodes, edges

    def _columns(self, attribute: str) -> Columns:
        return tuple(getattr(self, attribute).tolist()) if hasattr(self, attribute) else None

    def _keep_columns(self, attribute: str, names: Columns) -> None:
        """As in scikit-learn, there is no such attribute after a fit on arrays."""
        self.__dict__.pop(attribute, None)
        if names is not None:
            setattr(self, attribute, np.array(names, str))

    def _read_for_fit(self, X: list[Any]) -> JoinedSamples:
        names = self._names() if self.warm_start else (None, None)
        return read_samples(X, self.feature_key, names=names)

    def _is_consistent(self) -> bool:
        return bool(self.weights_.shape == (self._layout.n_weights,))

    def _fitted_layout(self) -> Pairwise:
        check_is_fitted(self, "weights_")
        return self._layout

    def _layout_for(
        self, X: list[Any], samples: JoinedSamples, n_states: int, pairs: Pairs | None = None
    ) -> Pairwise:
        symmetric = self.symmetric
        if symmetric is None:
            is_undirected = [is_networkx(sample) and not sample.is_directed() for sample in X]
            symmetric = is_undirected[0]
            if (not symmetric) in is_undirected:
                raise FactorGraphError(
                    f"sample {is_undirected.index(not symmetric)}: directed and undirected graphs "
                    "are mixed; choose with symmetric="
                )
        widths = samples.features.shape[1], samples.edge_features.shape[1]
        layout = Pairwise(n_states, *widths, bool(self.fit_intercept), bool(symmetric), pairs)
        if layout.n_weights > MAX_WEIGHTS:
            raise TooLargeError(
                f"{n_states:,} labels and {widths[0]:,} features make {layout.n_weights:,} "
                f"weights; the limit is {MAX_WEIGHTS:,}"
            )
        return layout

    def _optimiser(self) -> Optimiser:
        return Optimiser(self.l2, self.max_iter, self.tol, self.progress)

    def _optimise(self, training: "TrainingSet", client: Any) -> None:
        layout, start, optimiser = training.layout, training.start, self._optimiser()
        full, places = layout.widened(training.is_used, len(start))
        weights = np.zeros(len(start) + full.n_weights - layout.n_weights)
        starts = [start]
        if self.warm_start and hasattr(self, "weights_"):
            earlier = self._weights_for(full, training)
            starts.append(earlier[places])
            weights += earlier * (self.l2 == optimiser.l1 == 0)  # only a prior moves an unused one
        has_prior = np.ones(len(start), bool)
        has_prior[layout.intercept_indices()] = False
        builders = [training.shard(*ends) for ends in shard_ends(training.work, len(start))]
        with spread(
            builders, 8 * training.samples.features.size, self.threads, client
        ) as objective:
            prior = training.basis.curvature(self.l2 * has_prior)
            scaling, fallback = scalings(
                layout, training.samples, objective.curvature(), prior, whitens=not optimiser.l1
            )
            scaling = training.rescaled(prior, scaling) if training.rescaled else scaling
            if len(starts) > 1:
                cold, warm = (abs(objective(training.basis.phi(own))[0]) for own in starts)
                start = starts[1] if warm < _USELESS_START * cold else start
            found = optimiser.run(
                objective, start, lambda _: scaling, has_prior, (), training.basis, fallback
            )
        for attribute, names in zip(_NAMES, training.samples.names, strict=True):
            self._keep_columns(attribute, names)
        weights[places] = found.weights
        if training.rules:
            weights[full.table_indices()[0][~training.rules.pairs]] = -np.inf
        if full.pairs:  # `l1` leaves many at zero
            is_kept = (weights != 0) | (np.arange(len(weights)) >= full.n_feature_weights)
            pairs = full.pairs.kept(is_kept[: full.n_feature_weights])
            full, weights = full._replace(pairs=pairs), weights[is_kept]
        self._layout, self.classes_ = full, training.classes
        self.weights_, self.objective_, self.n_iter_ = weights, found.objective, found.n_iter

    def _weights_for(self, layout: Pairwise, training: "TrainingSet") -> Array:
        """The fitted weights, to start from in a layout whose pairs may differ."""
        own, weights = self._layout, self.weights_.copy()
        is_alike = own[:-1] == layout[:-1] and bool(own.pairs) == bool(layout.pairs)
        if not (is_alike and np.array_equal(self.classes_, training.classes)):
            raise FactorGraphError("warm_start needs the same classes, features and options")
        if training.rules:
            weights[own.table_indices()[0][~training.rules.pairs]] = 0
        if not np.isfinite(weights).all():
            raise FactorGraphError("warm_start needs finite weights")
        if own.pairs and layout.pairs:
            keys = own.pairs.keys(own.n_states), layout.pairs.keys(own.n_states)
            _, old, new = np.intersect1d(*keys, assume_unique=True, return_indices=True)
            moved = np.zeros(layout.n_feature_weights)
            moved[new] = weights[old]
            weights = np.append(moved, weights[own.n_feature_weights :])
        return weights

    def _check_for_prediction(self) -> None:
        self._check_weights()

    def _read(self, X: Any) -> JoinedSamples:
        layout = self._fitted_layout()
        self._check_for_prediction()
        widths = layout.n_features, layout.n_edge_features
        return read_samples(X, self.feature_key, widths, self._names())

    def _by_shard(
        self, samples: JoinedSamples, solve: Callable[[JoinedSamples, int], Array], n_rows: int = 1
    ) -> Array:
        """`solve(shard, threads)` on every shard, joined."""
        ends = shard_ends(self._layout.work(samples, n_rows)) or [(0, 0)]
        with thread_map(len(ends), self.threads) as (run, threads):
            return np.concatenate(
                list(run(lambda span: solve(samples.between(*span), threads), ends))
            )


class TrainingSet(NamedTuple):
    """A checked training set. `shard(first, end)` returns what compiles those samples."""

    samples: JoinedSamples  # sheared, as `basis` says
    basis: Basis
    layout: Pairwise
    classes: Array
    start: Array  # the first weights
    work: Array  # per sample
    shard: Callable[[int, int], Callable[[], Objective]]
    is_used: Array | None = None  # per given feature, if `samples` and `layout` leave some out
    rules: Transitions | None = None
    rescaled: Callable[[Array, Scaling], Scaling] | None = None  # a better one, given the prior


def stored_options(estimator: Any) -> dict[str, Any]:
    """In forms that a file can hold, and without those that suit only one machine."""
    options: dict[str, Any] = estimator.get_params() | {"progress": False, "threads": None}
    if isinstance(options.get("class_weight"), Mapping):
        options["class_weight"] = list(options["class_weight"].items())
    if options.get("classes") is not None:
        options["classes"] = list(options["classes"])
    if options.get("forbidden") is not None:
        options["forbidden"] = [list(pair) for pair in options["forbidden"]]
    return options


def _is_learnt(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")
