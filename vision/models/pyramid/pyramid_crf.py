"""A conditional random field over the hierarchy itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from tqdm import tqdm

import fgraph as fg
from fgraph.learn import fixed_point_gradient
from fgraph.threads import one_blas_thread
from vision._types import Array
from vision.models.base import Model, Scene
from vision.models.pyramid.regions import fit_region_scorer
from vision.models.pyramid.smoothing import hierarchy_of
from vision.part import check_count, check_fitted, check_number
from vision.patches import majority
from vision.structure import Hierarchy

# Edges are of a kind, with a Potts weight each, by how far apart the merged regions' scores are.
CONTRASTS = 0.05, 0.1, 0.2, 0.3, 0.5
N_KINDS, N_SIZE_FEATURES = len(CONTRASTS) + 1, 4
FORGIVENESS = 0.1  # added to a true label's marginal, so that hopeless patches do not steer the fit
PRIOR = 10.0
TRUST, POTTS = 1.5, 5.0  # where the weights are zero
# What a weight of 1 adds. These make the loss curve alike in all directions.
POTTS_UNIT, BIAS_UNIT, TABLE_UNIT = 3.0, 0.1, 0.3


@dataclass(eq=False)
class PyramidCRF(Model):
    """A tree CRF with a label for each patch and a latent one for each region above it.

    n_landmarks, l2: the size and the prior of the kernel regression that scores each node.
    max_iter: L-BFGS steps on the weights that combine those scores.
    """

    n_landmarks: int = 1000
    l2: float = 0.002
    max_iter: int = 20

    def __post_init__(self) -> None:
        check_count("n_landmarks", self.n_landmarks, most=5000)
        check_number("l2", self.l2, 1e-4)
        check_count("max_iter", self.max_iter)

    def fit(self, scenes: Sequence[Scene], counts: Sequence[Array], progress: bool = False) -> Self:
        from scipy.optimize import minimize

        with one_blas_thread(), tqdm(total=self.max_iter, disable=not progress, leave=False) as bar:
            self.scorer_, scores = fit_region_scorer(scenes, counts, self.n_landmarks, self.l2)
            field = Field(list(map(hierarchy_of, scenes)), scores)
            self.weights_: Array = minimize(
                field.loss,
                np.zeros(field.n_weights),
                (majority(np.concatenate(counts)),),
                "L-BFGS-B",
                jac=True,
                tol=1e-5,
                callback=lambda _: bar.update(),
                options={"maxiter": self.max_iter},
            ).x
        return self

    def predict_proba(self, scenes: Sequence[Scene]) -> list[Array]:
        return [
            fg.marginals(self.factor_graph(scene), threads=1)[np.arange(len(scene.areas))]
            for scene in scenes
        ]

    @property
    def n_features(self) -> int:
        return len(self.scorer_.standardiser.mean)

    def factor_graph(self, scene: Scene) -> fg.FactorGraph:
        """Its variables are the hierarchy's nodes."""
        check_fitted(self, "weights_")
        return Field([hierarchy_of(scene)], [self.scorer_(scene)]).at(self.weights_)[0]


class Field:
    """Hierarchies as one factor graph, given each node's class scores.

    The weights set how far each node's scores are trusted, by its size; the Potts strength of each
    kind of edge; a bias per class; and a symmetric table of labels. Zeros give a sound model.
    """

    def __init__(self, trees: Sequence[Hierarchy], scores: Sequence[Array]) -> None:
        firsts = np.cumsum([0, *map(len, scores)])[:-1]
        self._scores = np.concatenate(scores)
        self._size_features = np.concatenate(list(map(_size_features, trees)))
        self._patches = np.flatnonzero(self._size_features[:, 0])
        children = np.concatenate([t.children + at for t, at in zip(trees, firsts, strict=True)])
        merges = np.flatnonzero(self._size_features[:, 0] == 0)
        edges = np.stack(np.broadcast_arrays(children, merges[:, None]), axis=2)
        contrasts = np.linalg.norm(np.subtract(*self._scores[children.T]), axis=1)
        kinds, k = np.searchsorted(CONTRASTS, contrasts), self._scores.shape[1]
        self._graph = graph = fg.FactorGraph()
        self._nodes = graph.add_variables(len(self._scores), states=k)
        self._unaries = graph.add_unaries(self._nodes, log_potentials=np.zeros(k))
        self._edges = [
            graph.add_factors(edges[kinds == kind].reshape(-1, 2), log_potentials=np.zeros((k, k)))
            for kind in range(N_KINDS)
        ]
        self.n_weights = N_SIZE_FEATURES + N_KINDS + k + k * k

    def at(self, weights: Array) -> tuple[fg.FactorGraph, Array]:
        """The graph, and its nodes' log-potentials."""
        k, graph = self._scores.shape[1], self._graph
        _, potts, bias, table = np.split(weights, np.cumsum([N_SIZE_FEATURES, N_KINDS, k]))
        unaries = self._scores * self._trust(weights)[:, None]
        unaries[self._patches] += BIAS_UNIT * bias
        table = TABLE_UNIT * table.reshape(k, k)
        for edges, strength in zip(self._edges, POTTS + POTTS_UNIT * potts, strict=True):
            graph = graph.with_values(edges, log_potentials=table + table.T + strength * np.eye(k))
        return graph.with_values(self._unaries, log_potentials=unaries), unaries

    def loss(self, weights: Array, labels: Array) -> tuple[float, Array]:
        """Minus the log of each labelled patch's marginal, with a prior; and the gradient."""
        truth = self._patches[labels >= 0], labels[labels >= 0]
        graph, unaries = self.at(weights)
        result = fg.marginals(graph)
        marginals = result[self._nodes][truth]
        chances = marginals + FORGIVENESS

        def expected(nudges: Array | None) -> Array:
            if nudges is None:
                return self._expected(result, weights)
            nudged = unaries.copy()
            nudged[truth] += nudges
            solved = fg.marginals(graph.with_values(self._unaries, log_potentials=nudged))
            return self._expected(solved, weights)

        gradient = fixed_point_gradient(expected, marginals, 1 / chances)
        pull = PRIOR * weights
        return pull @ weights / 2 - np.log(chances).sum(), pull - gradient

    def _trust(self, weights: Array) -> Array:
        trust: Array = TRUST * np.exp(self._size_features @ weights[:N_SIZE_FEATURES])
        return trust

    def _expected(self, result: fg.Marginals, weights: Array) -> Array:
        """The gradient of log Z."""
        marginals, k = result[self._nodes], self._scores.shape[1]
        pairs = np.array(
            [result.factor_sum(e) if len(e) else np.zeros((k, k)) for e in self._edges]
        )
        mean_scores, table = np.einsum("ij,ij->i", marginals, self._scores), pairs.sum(axis=0)
        return np.concatenate(
            [
                (mean_scores * self._trust(weights)) @ self._size_features,
                POTTS_UNIT * np.trace(pairs, axis1=1, axis2=2),
                BIAS_UNIT * marginals[self._patches].sum(axis=0),
                TABLE_UNIT * (table + table.T).ravel(),
            ]
        )


def _size_features(tree: Hierarchy) -> Array:
    """By node: is it a patch, 1, and the logs of its size and of its smaller child's."""
    sizes = tree.sizes
    added = np.append(sizes[: tree.n_patches], sizes[tree.children].min(axis=1))
    return np.column_stack([sizes == 1, np.ones(len(sizes)), np.log(sizes) / 3, np.log(added) / 2])
