"""What `CRF` and `HiddenCRF` share: options, the fit itself, their weights and their files."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from fgraph._limits import MAX_WEIGHTS
from fgraph._types import Array, FilePath
from fgraph.errors import FactorGraphError, TooLargeError
from fgraph.io import archive
from fgraph.learn.labels import checked_classes
from fgraph.learn.optimise import MOST_WHITENED, Scaling, Search
from fgraph.learn.pairwise import Pairwise
from fgraph.learn.samples import Samples, is_networkx, read_samples
from fgraph.learn.workers import Objective, shard_ends, spread, thread_map
from fgraph.results import ProgressCallback

FORMAT = archive.Format("fgraph.learn", 1)
_ROWS_PER_FEATURE = 30  # enough to estimate how features correlate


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

    @property
    def coef_(self) -> Array:
        """Shaped (states, node features)."""
        layout = self._fitted_layout()
        return self.weights_[layout.node_indices()[: layout.n_features].T]

    @property
    def intercept_(self) -> Array:
        layout = self._fitted_layout()
        intercept: Array = self.weights_[layout.node_indices()[layout.n_features :]].sum(axis=0)
        return intercept

    @property
    def label_table_(self) -> Array:
        """The log-potential of an edge, by the states of its first and its second node."""
        table: Array = self.weights_[self._fitted_layout().table_indices()[0]]
        return table

    @property
    def edge_coef_(self) -> Array:
        """What each edge feature adds to that, shaped (edge features, states, states)."""
        return self.weights_[self._fitted_layout().table_indices()[1:]]

    def save(self, path: FilePath) -> None:
        """Writes a file for `fgraph.learn.load`. It holds numbers and text only."""
        archive.save(path, FORMAT, self.to_dict())

    @classmethod
    def load(cls, path: FilePath) -> Self:
        return archive.load(path, FORMAT, cls.from_dict)

    def to_dict(self) -> dict[str, Any]:
        """The fitted estimator as plain values and arrays."""
        layout = self._fitted_layout()
        options = self.get_params() | {"progress": False, "threads": None}
        if isinstance(options.get("class_weight"), Mapping):
            options["class_weight"] = list(options["class_weight"].items())
        if options.get("classes") is not None:
            options["classes"] = list(options["classes"])
        learnt = {name: value for name, value in vars(self).items() if _is_learnt(name)}
        return {"kind": type(self).__name__, "options": options, "layout": layout, "learnt": learnt}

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
        self.__dict__.update(content["learnt"], _layout=Pairwise(*content["layout"]))
        self.classes_ = checked_classes(self.classes_.tolist())
        self.weights_ = np.array(self.weights_, float)
        archive.require(np.abs(self.weights_) < 1e140, "a weight")
        archive.require(self._is_consistent(), "the number of weights or classes")
        return self

    def _is_consistent(self) -> bool:
        return bool(self.weights_.shape == (self._layout.n_weights,))

    def _fitted_layout(self) -> Pairwise:
        check_is_fitted(self, "weights_")
        return self._layout

    def _layout_for(self, X: list[Any], samples: Samples, n_states: int) -> Pairwise:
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
        layout = Pairwise(n_states, *widths, bool(self.fit_intercept), bool(symmetric))
        if layout.n_weights > MAX_WEIGHTS:
            raise TooLargeError(
                f"{n_states:,} labels and {widths[0]:,} features make {layout.n_weights:,} "
                f"weights; the limit is {MAX_WEIGHTS:,}"
            )
        return layout

    def _optimise(self, problem: "Problem", client: Any) -> None:
        layout, start = problem.layout, problem.start
        search = Search(self.l2, self.max_iter, self.tol, self.progress)
        full, places = layout.widened(problem.is_used, len(start))
        weights = np.zeros(len(start) + full.n_weights - layout.n_weights)
        if self.warm_start and hasattr(self, "weights_"):
            if self._layout != full or not np.array_equal(self.classes_, problem.classes):
                raise FactorGraphError("warm_start needs the same classes, features and options")
            start = self.weights_[places]
            weights += self.weights_ * (self.l2 == 0)  # only the prior moves an unused weight
        has_prior = np.ones(len(start), bool)
        has_prior[layout.node_indices()[layout.n_features :]] = False
        builders = [problem.shard(*ends) for ends in shard_ends(problem.work, len(start))]
        with spread(builders, 8 * problem.samples.features.size, self.threads, client) as objective:
            diagonal = objective.curvature() + self.l2 * has_prior
            gram = _gram(problem, diagonal[: layout.n_node_weights : layout.n_states], self.l2)
            scaling = Scaling(diagonal, gram, layout.n_states)
            found = search.run(objective, start, lambda _: scaling, has_prior)
        weights[places] = found.weights
        self._layout, self.classes_ = full, problem.classes
        self.weights_, self.objective_, self.n_iter_ = weights, found.objective, found.n_iter

    def _read(self, X: Any) -> Samples:
        layout = self._fitted_layout()
        return read_samples(X, self.feature_key, (layout.n_features, layout.n_edge_features))

    def _by_shard(
        self, samples: Samples, solve: Callable[[Samples, int], Array], n_rows: int = 1
    ) -> Array:
        """`solve(shard, threads)` on every shard, joined."""
        ends = shard_ends(self._layout.work(samples, n_rows)) or [(0, 0)]
        with thread_map(len(ends), self.threads) as (run, threads):
            return np.concatenate(
                list(run(lambda span: solve(samples.between(*span), threads), ends))
            )


class Problem(NamedTuple):
    """A checked training set. `shard(first, end)` returns what compiles those samples."""

    samples: Samples
    layout: Pairwise
    classes: Array
    start: Array  # the first weights
    work: Array  # per sample
    shard: Callable[[int, int], Callable[[], Objective]]
    is_used: Array | None = None  # per given feature, if `samples` and `layout` leave some out


def load(path: FilePath) -> Any:
    """Reads a `CRF` or a `HiddenCRF` that `save` wrote."""
    return Estimator.load(path)


def from_dict(content: Mapping[str, Any]) -> Any:
    """The estimator whose `to_dict` gave this."""
    return Estimator.from_dict(content)


def _is_learnt(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def _gram(problem: Problem, diagonal: Array, l2: float) -> Array | None:
    """The Hessian's block for one state's node weights: `diagonal`, and how features correlate."""
    features, layout = problem.samples.features, problem.layout
    if sparse.issparse(features) or not 0 < len(diagonal) <= MOST_WHITENED:
        return None
    count = min(len(features), max(_ROWS_PER_FEATURE * len(diagonal), 2000))
    rows = layout.node_features(
        features[np.random.default_rng(0).choice(len(features), count, False)]
    )
    products = rows.T @ rows
    prior = l2 * (np.arange(len(diagonal)) < layout.n_features)
    scale = np.sqrt(np.maximum(diagonal - prior, 0) / np.maximum(products.diagonal(), 1e-150))
    gram: Array = products * scale * scale[:, None]
    np.fill_diagonal(gram, diagonal)
    return gram
