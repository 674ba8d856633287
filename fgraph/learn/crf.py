"""The conditional random field."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from scipy.sparse import csr_array

from fgraph._support.types import Array
from fgraph.errors import FactorGraphError
from fgraph.graph.factor_graph import FactorGraph, from_model
from fgraph.graph.model import Model, Tables
from fgraph.graph.tables import number_array
from fgraph.inference import marginals, most_probable
from fgraph.learn.cover import Cover, components, whole
from fgraph.learn.estimator import Estimator, TrainingSet
from fgraph.learn.label_scaling import LabelScaling
from fgraph.learn.labels import NodeLabels, checked_classes, labels_of_graphs
from fgraph.learn.likelihood import checked_sample_weights
from fgraph.learn.nodes import Labelled, compiled
from fgraph.learn.optimise import Optimiser
from fgraph.learn.samples import JoinedSamples, as_list
from fgraph.learn.sparsity import Pairs
from fgraph.learn.terms import multiply
from fgraph.learn.transitions import Transitions, at_ends, logs_of
from fgraph.learn.workers import Objective
from fgraph.results import ProgressCallback
from fgraph.solvers.base import Answer, Query, Solver
from fgraph.solvers.exact.junction_tree import JunctionTree
from fgraph.solvers.passing.bp import BP
from fgraph.solvers.passing.trws import TRWS


class _LoopyBP(Solver):
    """Most graphs settle in a few sweeps. The others get more, with more damping, or a warning."""

    def solve(self, query: Query) -> Answer:
        answer = BP(damping=0.2, tol=1e-6, max_iter=30).solve(query)
        if answer.warning:
            answer = BP(damping=0.5, tol=1e-3, max_iter=300).solve(
                replace(query, start=answer.state)
            )
        if answer.warning:  # in words that are the same for every shard, and so are shown once
            answer.warning = (
                "belief propagation did not converge on a graph with loops, so its probabilities "
                "may be far off; give predict_proba another solver=, such as fg.JoinGraph()"
            )
        return answer


_CHEAP_CLIQUE = 10**5
_LOOPY_MARGINALS = _LoopyBP()
_LOOPY_ASSIGNMENT = TRWS(tol=0, max_iter=30)  # the best labels that this much work finds


class CRF(Estimator):
    """Labels the nodes of graphs: p(labels) is proportional to the exponential of

        sum over nodes of coef_[label] . features + sum over edges of table[label, label'],

    where an edge's table is `label_table_` plus its features times `edge_coef_`. Fitting minimises
    -sum of log p(observed labels) + (l2 / 2) * sum of weight^2 + l1 * sum of |weight|.

    A sample is `(node_features, edges)`, `(node_features, edges, edge_features)`, or a networkx
    graph with the attributes `feature_key` and, if y is left out, `label_key`.

    sparse: keep weights only for the pairs of feature and label that occur in training.
    forbidden: pairs of labels that an edge's first and second node may not take. (None, label)
        rules the label out where no edge leads to a node, and (label, None) where none leaves it.
    tol: stop when a step gains less than this share of the objective; 0 runs `max_iter` steps.
    fit_intercept: add a weight per label that has no prior.
    symmetric: whether the tables are. By default only undirected networkx graphs make them so.
    classes: the labels, in the order of the columns. By default those that occur, sorted; -1 is
        among them only if the one other is +1.
    void: let latent nodes take one more label, which is never predicted.
    class_weight: "balanced" or a mapping. A connected graph gets the mean weight of its labels.
    loopy: "trees" trains a graph with loops on spanning trees that together hold every edge;
        "exact" uses the junction tree, and so refuses wide graphs.
    """

    allowed_ends_: Array | None = None  # as in `Transitions`

    def __init__(
        self,
        l2: float = 1.0,
        max_iter: int = 200,
        *,
        l1: float = 0.0,
        sparse: bool = False,
        forbidden: Any = None,
        tol: float = Optimiser.tol,
        fit_intercept: bool = False,
        symmetric: bool | None = None,
        classes: Any = None,
        void: bool = False,
        class_weight: Literal["balanced"] | Mapping[Any, float] | None = None,
        loopy: Literal["trees", "exact"] = "trees",
        warm_start: bool = False,
        feature_key: str = "features",
        label_key: str = "label",
        threads: int | None = None,
        progress: bool | ProgressCallback = False,
    ) -> None:
        self.l2, self.max_iter, self.tol = l2, max_iter, tol
        self.l1, self.sparse, self.forbidden = l1, sparse, forbidden
        self.fit_intercept, self.symmetric, self.classes = fit_intercept, symmetric, classes
        self.void, self.class_weight, self.loopy = void, class_weight, loopy
        self.warm_start, self.feature_key, self.label_key = warm_start, feature_key, label_key
        self.threads, self.progress = threads, progress

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, client: Any = None) -> Self:
        """Each node has a label, a set of allowed labels, or -1 or None if it is latent.

        With a `dask.distributed.Client`, its workers hold the samples and do the work.
        """
        return self._fit(self._training_set(X, y, sample_weight), client)

    def predict(self, X: Any, solver: Solver | None = None) -> list[Array]:
        """Each sample's most probable labels, taken together.

        Exact on forests and on graphs with few loops; otherwise by TRW-S, or by `solver`.
        """
        samples = self._read(X)
        return samples.split(self.classes_[self._decode(samples, solver)])

    def predict_proba(self, X: Any, solver: Solver | None = None) -> list[Array]:
        """Each sample's marginals, shaped (nodes, classes). On a graph with many loops, by BP."""
        samples = self._read(X)
        return samples.split(self._by_shard(samples, partial(self._solve, False, solver)))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The share of the labelled nodes that are predicted right, or within their sets."""
        X = as_list(X, "X")
        samples = self._read(X)
        labels = NodeLabels(labels_of_graphs(X, y, self.label_key), samples.node_start)
        return labels.share_right(self.classes_, self._decode(samples, None), sample_weight)

    def factor_graph(self, sample: Any) -> FactorGraph:
        """One sample as a graph whose variables are its nodes, to condition or solve at will.

        The states have no names: state `i` stands for the label `classes_[i]`.
        """
        samples = self._read([sample])
        model = self._model(samples, whole(samples.edges, samples.sample_of_node, np.ones(1, bool)))
        return from_model(model._replace(structure=model.structure.changed(parts=None)))

    def _fit(self, training: TrainingSet, client: Any) -> Self:
        self._optimise(training, client)
        self.allowed_ends_ = training.rules.ends if training.rules else None
        return self

    def _optimiser(self) -> Optimiser:
        return replace(super()._optimiser(), l1=self.l1)

    def _training_set(self, X: Any, y: Any, sample_weight: Any) -> TrainingSet:
        X = as_list(X, "X")
        samples = self._read_for_fit(X)
        labels = NodeLabels(labels_of_graphs(X, y, self.label_key), samples.node_start)
        return self._checked_set(X, samples, labels, sample_weight)

    def _checked_set(
        self, X: list[Any], samples: JoinedSamples, labels: NodeLabels, sample_weight: Any
    ) -> TrainingSet:
        if self.loopy not in ("trees", "exact"):
            raise FactorGraphError(f"loopy is 'trees' or 'exact', not {self.loopy!r}")
        optimiser = self._optimiser()
        classes = labels.classes() if self.classes is None else checked_classes(self.classes)
        allowed, is_latent = labels.allowed(classes)
        if is_latent.all():
            raise FactorGraphError(
                f"no sample has a labelled node, from sample 0 to sample {len(X) - 1}"
                if X
                else "there are no samples"
            )
        if len(classes) == 1 and self.classes is None:
            raise FactorGraphError(
                f"every labelled node has the label {classes.item()!r}, so there is nothing to "
                "learn; if -1 is a class, or a class does not occur, list them all in classes="
            )
        if self.classes is None:
            labels.warn_of_a_lost_class(classes, samples.features)
        weights = checked_sample_weights(sample_weight, (len(X),))[samples.sample_of_node]
        weights *= self._emphasis(classes, allowed, is_latent, weights)
        allowed = np.column_stack([allowed, is_latent]) if self.void else allowed
        data, pairs, is_used = Labelled(samples, allowed, is_latent, weights, self.void), None, None
        if self.sparse:
            samples = samples._replace(features=csr_array(samples.features))
            pairs = Pairs.occurring(samples.features, data.seen())
        layout = self._layout_for(X, samples, allowed.shape[1], pairs)
        if not self.sparse:
            samples, is_used = samples.compacted()
            layout = layout._replace(n_features=samples.features.shape[1])
        samples, basis = layout.sheared(samples, optimiser.l2, layout.n_weights, optimiser.l1)
        data = data._replace(samples=samples)
        rules = Transitions.without(self.forbidden, classes, layout.n_states, layout.is_symmetric)
        if rules:
            rules.check(samples, np.where(is_latent, -1, data.states()), classes)

        def shard(first: int, end: int) -> Callable[[], Objective]:
            return partial(compiled, layout, data.between(first, end), self.loopy, rules)

        start, work = np.zeros(layout.n_weights), layout.work(samples)
        rescaled = partial(LabelScaling, layout, data) if self.sparse else None
        return TrainingSet(
            samples, basis, layout, classes, start, work, shard, is_used, rules, rescaled
        )

    def _emphasis(self, classes: Array, allowed: Array, is_latent: Array, weights: Array) -> Array:
        """The class weight of each node."""
        if self.class_weight is None:
            return np.ones(len(allowed))
        shares = allowed / allowed.sum(axis=1, keepdims=True)
        if isinstance(self.class_weight, Mapping):
            by_class = number_array(
                [self.class_weight.get(c, 1) for c in classes.tolist()], "class_weight"
            )
            named, known = set(self.class_weight), set(classes.tolist())
            if named - known and known - named:  # a fold may merely lack a class
                raise FactorGraphError(f"class_weight names {(named - known).pop()!r}, no class")
            if not ((by_class >= 0) & (by_class < np.inf)).all():
                raise FactorGraphError("class weights must be finite and not negative")
        elif isinstance(self.class_weight, str) and self.class_weight == "balanced":
            counts = (weights * ~is_latent) @ shares
            mean = counts.sum() / np.count_nonzero(counts)
            by_class = mean / np.where(counts > 0, counts, np.inf)
        else:
            raise FactorGraphError(
                f"class_weight is 'balanced' or a mapping, not {self.class_weight!r}"
            )
        emphasis: Array = shares @ by_class
        return emphasis

    def _is_consistent(self) -> bool:
        k, n_states, ends = len(self.classes_), self._layout.n_states, self.allowed_ends_
        if ends is not None and (ends.shape != (2, n_states) or ends.dtype != bool):
            return False
        return super()._is_consistent() and k > 0 and n_states in (k, k + 1)

    def _check_for_prediction(self) -> None:
        """Only the weights that every sample needs. `_scores` checks those that it meets."""
        self._check_weights(first=self._layout.n_feature_weights)

    def _scores(self, features: Any) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            scores = self._layout.scores(features, self.weights_)
            size = np.vdot(scores, scores)
        if not size < 1e280:
            self._check_weights()
        return scores

    def _decode(self, samples: JoinedSamples, solver: Solver | None) -> Array:
        return self._by_shard(samples, partial(self._solve, True, solver))

    def _model(self, samples: JoinedSamples, cover: Cover) -> Model:
        """Without the void label."""
        layout, k = self._layout, len(self.classes_)
        model, unaries, pairs = cover.model(k)
        scores = self._scores(samples.features)[:, :k]
        if self.allowed_ends_ is not None:
            nodes, possible = at_ends(self.allowed_ends_[:, :k], samples)
            scores[nodes] += logs_of(possible)
        edges = layout.edge_term(samples, cover, pairs)
        weights = self.weights_[layout.table_indices()[:, :k, :k]].reshape(-1, k * k)
        tables = np.empty((len(edges.features), k * k))
        with np.errstate(invalid="ignore"):  # BLAS pads with zeros, which meet a table's -inf
            multiply(edges.features, weights, tables)
        changes = [
            (unaries[0], _tables(scores), cover.node_of),
            (pairs, _tables(tables), edges.table_of),
        ]
        return model._replace(values=model.values.replaced(changes))

    def _solve(
        self, maximise: bool, solver: Solver | None, samples: JoinedSamples, threads: int
    ) -> Array:
        n, k = samples.features.shape[0], len(self.classes_)
        component, n_loops = components(n, samples.edges)
        widest = np.minimum(n_loops + 2, np.bincount(component, minlength=len(n_loops)))
        is_cheap = (widest * math.log(k) <= math.log(_CHEAP_CLIQUE)) | (self.loopy == "exact")
        choices = [BP(), JunctionTree(), _LOOPY_ASSIGNMENT if maximise else _LOOPY_MARGINALS]
        choice = np.where(n_loops == 0, 0, np.where(is_cheap, 1, 2)) * (solver is None)
        found = np.empty(n, np.intp) if maximise else np.empty((n, k))
        infer = most_probable if maximise else marginals
        for chosen in np.flatnonzero(np.bincount(choice)):
            cover = whole(samples.edges, component, choice == chosen)
            graph, method = from_model(self._model(samples, cover)), solver or choices[chosen]
            result = infer(graph, solver=method, threads=threads)
            found[cover.node_of] = result[np.arange(len(cover.node_of))]
        return found


def _tables(rows: Array) -> Tables:
    return Tables(rows.ravel(), rows.shape[1] * np.arange(len(rows) + 1))
