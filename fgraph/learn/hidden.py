"""The multi-category hidden conditional random field."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from scipy import sparse
from scipy.special import softmax

from fgraph._names import is_integer
from fgraph._types import Array
from fgraph.errors import FactorGraphError
from fgraph.graph import FactorGraph
from fgraph.inference import marginals
from fgraph.learn.categories import (
    CategoryLikelihood,
    CategoryPasses,
    Comparison,
    all_states,
    category_indices,
)
from fgraph.learn.estimator import Estimator, Problem
from fgraph.learn.labels import NodeLabels
from fgraph.learn.likelihood import checked_sample_weights
from fgraph.learn.pairwise import Pairwise
from fgraph.learn.samples import Samples, as_list, read_samples
from fgraph.learn.tags import TagForm, read_tags, write_tags
from fgraph.results import ProgressCallback
from fgraph.solvers.bp import BP
from fgraph.solvers.schedules import Layers

_FEW_CATEGORIES, _MOST_JOINT_CATEGORIES = 5, 12


class HiddenCRF(Estimator):
    """Labels whole graphs, each with any number of categories, through hidden node states.

    The nodes form a `CRF` whose labels are never seen. Each category that is present adds
    `category_prior_` once, and its row of `category_coef_` at every node.

    n_hidden: the states of a node. By default there is one per category and one more.
    objective: "joint" maximises the likelihood, with a pass for each set of categories;
        "conditional" that of each category given the others. "auto" is joint for up to five.
    inference: "exact" sums over each set of categories, and "layers" is belief propagation with
        the two-layer schedule. "auto" is exact for up to five.
    random_state: seeds the first weights; from zeros, the hidden states would all stay alike.

    The other options are those of `CRF`.
    """

    form_: TagForm

    def __init__(
        self,
        l2: float = 1.0,
        max_iter: int = 200,
        *,
        n_hidden: int | None = None,
        objective: Literal["auto", "joint", "conditional"] = "auto",
        inference: Literal["auto", "exact", "layers"] = "auto",
        random_state: Any = 0,
        tol: float = 1e-5,
        fit_intercept: bool = True,
        symmetric: bool | None = None,
        warm_start: bool = False,
        feature_key: str = "features",
        threads: int | None = None,
        progress: bool | ProgressCallback = False,
    ) -> None:
        self.l2, self.max_iter, self.tol, self.n_hidden = l2, max_iter, tol, n_hidden
        self.objective, self.inference, self.random_state = objective, inference, random_state
        self.fit_intercept, self.symmetric, self.warm_start = fit_intercept, symmetric, warm_start
        self.feature_key, self.threads, self.progress = feature_key, threads, progress

    @property
    def category_coef_(self) -> Array:
        """Shaped (categories, hidden states)."""
        return self.weights_[category_indices(self._fitted_layout(), len(self.classes_))[0]]

    @property
    def category_prior_(self) -> Array:
        return self.weights_[category_indices(self._fitted_layout(), len(self.classes_))[1]]

    def fit(
        self, X: Any, y: Any, node_labels: Any = None, sample_weight: Any = None, client: Any = None
    ) -> Self:
        """y is a 0/1 matrix with a column per category, a set per sample, or one label each.

        `node_labels` has None or, as for `CRF`, the labels of a sample's nodes. A category's label
        stands for the hidden state with its index.
        """
        form, problem = self._problem(X, y, node_labels, sample_weight)
        self._optimise(problem, client)
        self.form_ = form
        return self

    def predict(self, X: Any) -> Any:
        """The categories that are likelier present than not, in the form that `fit` was given."""
        probabilities = self.predict_proba(X)
        return write_tags(self.form_, self.classes_, probabilities)

    def predict_proba(self, X: Any) -> Array:
        """The probability of each category, shaped (samples, categories)."""
        return self._infer(self._read(X), wants_nodes=False)

    def hidden_proba(self, X: Any) -> list[Array]:
        """For each sample, its nodes' marginals, shaped (nodes, hidden states)."""
        samples = self._read(X)
        return samples.split(self._infer(samples, wants_nodes=True))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of right decisions, of which each sample has one, or one per category."""
        found = self.predict_proba(X)
        form, classes, present = read_tags(y, len(found))
        if form == "matrix" and len(classes) != len(self.classes_):
            raise FactorGraphError(
                f"y has {len(classes)} columns for {len(self.classes_)} categories"
            )
        if form != "matrix":
            present = present @ (classes[:, None].astype(object) == self.classes_.astype(object))
        if self.form_ == "single":
            is_right = present[np.arange(len(found)), found.argmax(axis=1)]
        else:
            is_right = (present == (found > 0.5)).mean(axis=1)
        return float(
            np.average(is_right, weights=checked_sample_weights(sample_weight, (len(found),)))
        )

    def factor_graph(self, sample: Any) -> FactorGraph:
        """One sample as a graph: its nodes, then its categories, binary unless exclusive."""
        return self._graph(self._read([sample]))

    def _problem(
        self, X: Any, y: Any, node_labels: Any, sample_weight: Any
    ) -> tuple[TagForm, Problem]:
        X = as_list(X, "X")
        samples = read_samples(X, self.feature_key)
        form, classes, present = read_tags(y, len(X))
        if len(classes) == 0:
            raise FactorGraphError("no sample has a category")
        n_hidden = len(classes) + 1 if self.n_hidden is None else self.n_hidden
        if not (is_integer(n_hidden) and n_hidden >= 2):
            raise FactorGraphError(f"n_hidden must be an integer from 2, not {n_hidden!r}")
        _enumerates("inference", self.inference, ("exact", "layers"), form, len(classes))
        is_joint = _enumerates(
            "objective", self.objective, ("joint", "conditional"), form, len(classes)
        )
        comparison: Comparison = "joint" if is_joint else "conditional"
        comparison = "single" if form == "single" else comparison
        layout = self._layout_for(X, samples, int(n_hidden))
        weights = checked_sample_weights(sample_weight, (len(X),))
        allowed = None
        if node_labels is not None:
            allowed = _allowed(node_labels, samples, form, classes, int(n_hidden))

        def shard(first: int, end: int) -> Callable[[], CategoryLikelihood]:
            own = None if allowed is None else allowed[slice(*samples.node_start[[first, end]])]
            rest = present[first:end], own, weights[first:end], comparison
            return partial(CategoryLikelihood, layout, samples.between(first, end), *rest)

        n_rows = 2 ** len(classes) if comparison == "joint" else len(classes) + 1
        start, work = self._start(layout, samples, len(classes)), layout.work(samples, n_rows)
        return form, Problem(samples, layout, classes, start, work, shard)

    def _start(self, layout: Pairwise, samples: Samples, n_categories: int) -> Array:
        """Each category leans to the hidden state with its index, and the rest is small noise."""
        rng, features = np.random.default_rng(self.random_state), samples.features
        links, priors = category_indices(layout, n_categories)
        start, n_nodes = np.zeros(priors[-1] + 1), max(features.shape[0], 1)
        values = features.data if sparse.issparse(features) else features.ravel()
        nodes = layout.node_indices()[: layout.n_features]
        start[nodes] = rng.normal(0, 0.1 / (np.sqrt(values @ values / n_nodes) or 1), nodes.shape)
        leaning = np.eye(*links.shape) + rng.normal(0, 0.1, links.shape)
        leaning -= leaning.mean(axis=1, keepdims=True)
        start[links] = leaning * np.sqrt(samples.n_samples / n_nodes)
        return start

    def _is_consistent(self) -> bool:
        k, n = self._layout.n_states, len(self.classes_)
        is_known = self.form_ in ("matrix", "sets", "single")
        return (
            is_known
            and min(k, n) > 0
            and self.weights_.shape == (self._layout.n_weights + n * (k + 1),)
        )

    def _infer(self, samples: Samples, wants_nodes: bool) -> Array:
        n = len(self.classes_)
        if samples.n_samples == 0:
            return np.empty((0, n))
        if not _enumerates("inference", self.inference, ("exact", "layers"), self.form_, n):
            return self._by_shard(samples, partial(self._by_layers, wants_nodes), 2 * n)
        states = all_states("single" if self.form_ == "single" else "joint", n)
        return self._by_shard(samples, partial(self._exactly, states, wants_nodes), len(states))

    def _exactly(self, states: Array, wants_nodes: bool, samples: Samples, threads: int) -> Array:
        """A graph with loops gets the mean over the spanning trees that it was trained on."""
        passes = CategoryPasses(
            self._layout, samples, np.repeat(states[:, None], samples.n_samples, 1)
        )
        result, scores = passes.scores(self.weights_, None, threads)
        shares = softmax(scores, axis=0) * passes.cover.share
        if wants_nodes:
            by_table = passes.linear.zeros()
            passes.expectations.add(result, shares, by_table)
            return by_table[0]
        found = np.zeros((samples.n_samples, states.shape[1]))
        np.add.at(found, passes.cover.group_of, shares.T @ states)
        return np.minimum(found, 1)

    def _by_layers(self, wants_nodes: bool, samples: Samples, threads: int) -> Array:
        n, n_nodes = samples.n_samples, samples.features.shape[0]
        graph = self._graph(samples)
        hidden, categories = np.arange(n_nodes), np.arange(n_nodes, graph.n_variables)
        solver = BP(Layers([hidden, categories]), tol=1e-5)
        result = marginals(graph, solver=solver, threads=threads)
        if wants_nodes:
            return result[hidden].reshape(-1, self._layout.n_states)
        return result[categories][:, 1].reshape(n, -1)

    def _graph(self, samples: Samples) -> FactorGraph:
        """All the nodes, then each sample's categories."""
        graph, links, priors = FactorGraph(), self.category_coef_, self.category_prior_
        nodes = graph.add_variables(samples.features.shape[0], self._layout.n_states)
        graph.add_unaries(nodes, log_potentials=samples.features @ self.coef_.T + self.intercept_)
        tables = self.label_table_
        if self._layout.n_edge_features:
            tables = tables + np.tensordot(samples.edge_features, self.edge_coef_, 1)
        graph.add_factors(samples.edges, log_potentials=tables)
        if self.form_ == "single":
            links, priors = links[None], priors[None]
        else:
            links = np.stack([0 * links, links], axis=1)
            priors = np.column_stack([0 * priors, priors])
        categories = graph.add_variables((samples.n_samples, len(priors)), priors.shape[1])
        graph.add_unaries(categories, log_potentials=np.tile(priors, (len(categories), 1, 1)))
        for own, table in zip(categories[samples.sample_of_node].T, links, strict=True):
            graph.add_factors(np.column_stack([own, nodes]), log_potentials=table)
        return graph


def _enumerates(name: str, value: str, choices: tuple[str, str], form: TagForm, n: int) -> bool:
    """Whether an option chooses the first way, which visits every set of `n` categories."""
    if value not in ("auto", *choices):
        raise FactorGraphError(f"{name} is 'auto', {choices[0]!r} or {choices[1]!r}, not {value!r}")
    if form != "single" and value == choices[0] and n > _MOST_JOINT_CATEGORIES:
        raise FactorGraphError(
            f"{name}={value!r} takes up to {_MOST_JOINT_CATEGORIES} categories, not {n}"
        )
    return form == "single" or value == choices[0] or (value == "auto" and n <= _FEW_CATEGORIES)


def _allowed(
    node_labels: Any, samples: Samples, form: TagForm, classes: Array, n_hidden: int
) -> Array:
    """With numbered categories, the further hidden states can be named too."""
    names = np.arange(n_hidden) if form == "matrix" else classes[:n_hidden]
    allowed, is_latent = NodeLabels(node_labels, samples.node_start).allowed(names)
    return np.column_stack([allowed, *[is_latent] * (n_hidden - len(names))])
