"""Hidden Markov models of sequences of symbols, as a front on dynamic networks."""

import itertools
from collections.abc import Iterable, Sequence, Set
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from fgraph._native import storage
from fgraph._support.limits import MAX_NETWORK_ENTRIES
from fgraph._support.machine import within_memory
from fgraph._support.types import Array
from fgraph.errors import FactorGraphError, TooLargeError, ZeroProbabilityError
from fgraph.graph.dynamic import steps_of
from fgraph.graph.factor_graph import FactorGraph, from_model, model_of
from fgraph.graph.names import is_integer
from fgraph.graph.network import NotANetworkError, check_conditional, families_of
from fgraph.graph.values import States, check_discrete, in_order, name_of_cell
from fgraph.inference import marginals, most_probable
from fgraph.io.plain import pieces
from fgraph.learn.distributions import Distributions
from fgraph.learn.em import EM
from fgraph.learn.networks import sequences
from fgraph.results import ProgressCallback
from fgraph.solvers.passing.bp import BP

_NAMES = [("state", 0), ("state", 1), ("symbol", 0), ("symbol", 1)]
_SCOPES = [(0,), (0, 1), (0, 2), (1, 3)]
_GAP, _UNKNOWN = -1, -2


class HMM(BaseEstimator):  # type: ignore[misc]
    """A hidden Markov model, fitted by Baum-Welch to sequences of any lengths.

    `X` is a list of sequences of words, letters or integers. None, NaN and "" are gaps.

    prior: the count that is added to every entry of the tables.
    warm_start: whether `fit` goes on from the present tables and symbols. Zeros then stay zero.
    The other options are those of `fit_network`.

    graph_: the fitted model as a dynamic graph of "state" and "symbol", for `Filter` and `write`.
    n_iter_: the passes over the data.
    """

    graph_: FactorGraph

    def __init__(
        self,
        n_states: int = 2,
        *,
        prior: float = 0.01,
        max_iter: int = 500,
        tol: float = 1e-6,
        n_starts: int = 4,
        seed: int | None = 0,
        warm_start: bool = False,
        threads: int | None = None,
        progress: bool | ProgressCallback = False,
    ) -> None:
        self.n_states, self.prior, self.max_iter, self.tol = n_states, prior, max_iter, tol
        self.n_starts, self.seed, self.warm_start = n_starts, seed, warm_start
        self.threads, self.progress = threads, progress

    @classmethod
    def from_tables(
        cls, start: Any, transition: Any, emission: Any, symbols: Any = None, **options: Any
    ) -> Self:
        """A model that is ready to use, or to fit further. The symbols are 0, 1, ... by default."""
        symbols = range(np.shape(emission)[-1]) if symbols is None else symbols
        graph = _graph(start, transition, emission, list(map(name_of_cell, symbols)))
        return cls.from_graph(graph, **options)

    @classmethod
    def from_graph(cls, graph: FactorGraph, **options: Any) -> Self:
        """The same from the `graph_` of an earlier model, as `fgraph.read` returns it."""
        model = model_of(graph)
        if (
            graph.names != _NAMES
            or not model.is_plain
            or model.allowed is not None
            or list(map(graph.scope, range(graph.n_factors))) != _SCOPES
            or model.values.table_of[2] != model.values.table_of[3]
        ):
            raise FactorGraphError("the graph is not the graph_ of an HMM")
        if "" in graph.state_names(("symbol", 0)):
            raise FactorGraphError("the empty string stands for a gap, so it cannot be a symbol")
        try:
            check_conditional(model, families_of(model.structure))
        except NotANetworkError:
            raise FactorGraphError(
                "start, and each row of transition and of emission, must sum to 1"
            ) from None
        self = cls(int(graph.n_states[0]), **{"warm_start": True} | options)
        self.graph_ = graph
        return self

    @within_memory
    def fit(self, X: Iterable[Sequence[Any]], y: None = None, sample_weight: Any = None) -> Self:
        """Learns the tables without labels. For labelled steps, see `fit_network`."""
        if y is not None:
            raise FactorGraphError("an HMM is fitted to a list of sequences, without labels")
        options = self.prior, self.max_iter, self.tol, self.n_starts, self.seed
        em = EM(*options, self.threads, self.progress)
        is_warm = self.warm_start and hasattr(self, "graph_")
        codes, names, lengths = _encoded(X, self.symbols_ if is_warm else [])
        if is_warm and self.n_states != len(self.start_):
            raise FactorGraphError(f"warm_start needs the same {len(self.start_)} states")
        graph = self.graph_ if is_warm else self._uniform(in_order({*names} - {""}))
        symbols = _indices(graph, codes, names, may_be_unknown=False)
        cases = sequences(np.c_[np.full_like(symbols, -1), symbols], lengths, sample_weight)
        tables = Distributions(model_of(graph), np.empty(0, int), keep_zeros=True)
        model, self.n_iter_ = em.fit(steps_of(model_of(graph)), tables, cases)
        self.graph_ = from_model(model)
        return self

    def predict(self, X: Iterable[Sequence[Any]]) -> list[Array]:
        """Each sequence's most probable path of states. An unknown symbol counts as a gap."""
        result, start = self._solved(most_probable, X, may_be_unknown=True)
        return pieces(np.array(result.states), start)

    def predict_proba(self, X: Iterable[Sequence[Any]]) -> list[Array]:
        """For each sequence, the probabilities shaped (steps, states) given all of it."""
        result, start = self._solved(marginals, X, may_be_unknown=True)
        return pieces(result[np.arange(start[-1])].reshape(-1, len(self.start_)).copy(), start)

    def score(self, X: Iterable[Sequence[Any]], y: None = None) -> float:
        """The sequences' total log-likelihood. An unknown symbol is refused."""
        try:
            return float(self._solved(marginals, X, may_be_unknown=False)[0].log_z)
        except ZeroProbabilityError:
            return -np.inf

    @property
    def start_(self) -> Array:
        """The probabilities of the first state."""
        return self._table(0)

    @property
    def transition_(self) -> Array:
        """Shaped (state, next state)."""
        return self._table(1)

    @property
    def emission_(self) -> Array:
        """Shaped (state, symbol)."""
        return self._table(2)

    @property
    def symbols_(self) -> list[str]:
        """The symbols as text, in the order of the columns of `emission_`."""
        check_is_fitted(self, "graph_")
        return self.graph_.state_names(("symbol", 0))

    def _table(self, factor: int) -> Array:
        check_is_fitted(self, "graph_")
        table: Array = np.exp(self.graph_.log_table(factor))
        table.flags.writeable = False
        return table

    def _uniform(self, symbols: list[str]) -> FactorGraph:
        k = self.n_states
        if not (is_integer(k) and k >= 1):
            raise FactorGraphError(f"n_states must be an integer from 1, not {k!r}")
        if not symbols:
            raise FactorGraphError("the sequences hold no symbol")
        check_discrete(symbols, "X")
        if int(k) * (int(k) + len(symbols)) > MAX_NETWORK_ENTRIES:
            raise TooLargeError(
                f"{k:,} states and {len(symbols):,} symbols need tables past the limit of "
                f"{MAX_NETWORK_ENTRIES:,} entries"
            )
        return _graph(np.ones(k), np.ones((k, k)), np.ones((k, len(symbols))), symbols)

    @within_memory
    def _solved(self, call: Any, X: Any, may_be_unknown: bool) -> tuple[Any, Array]:
        """The result on the chains of states, and where each starts."""
        check_is_fitted(self, "graph_")
        codes, names, lengths = _encoded(X, self.symbols_)
        symbols, start = (
            _indices(self.graph_, codes, names, may_be_unknown),
            storage.starts(lengths),
        )
        first, transition, emission = map(self.graph_.log_table, range(3))
        logs = np.where(symbols[:, None] >= 0, emission.T[symbols], 0)
        firsts = start[:-1][lengths > 0]
        logs[firsts] += first
        chains = FactorGraph()
        x = chains.add_variables(len(symbols), len(first))
        chains.add_unaries(x, log_potentials=logs)
        later = np.delete(x, firsts)
        chains.add_factors(np.c_[later - 1, later], log_potentials=transition)
        try:
            return call(chains, solver=BP(), threads=self.threads), start
        except ZeroProbabilityError:
            raise ZeroProbabilityError("a sequence has probability zero in this model") from None


def _graph(start: Any, transition: Any, emission: Any, symbols: list[str]) -> FactorGraph:
    graph = FactorGraph()
    graph.add_variables(2, len(start), _NAMES[:2])
    graph.add_variables(2, symbols, _NAMES[2:])
    graph.add_factor(_SCOPES[0], potentials=start)
    graph.add_factor(_SCOPES[1], potentials=transition)
    graph.add_factors(np.array(_SCOPES[2:]), potentials=emission)
    return graph


def _encoded(X: Any, known: list[str]) -> tuple[Array, list[str], Array]:
    """A code for each step, each code's name, and the lengths. A gap's name is empty."""
    is_column = getattr(X, "shape", ())[1:] == (1,)  # hmmlearn's form, or many one-step sequences
    try:
        if is_column or isinstance(X, str) or hasattr(X, "columns"):
            raise TypeError
        lists = [own.tolist() if isinstance(own, np.ndarray) else own for own in X]
        lengths = np.array(list(map(len, lists)), np.int64)
    except TypeError:
        raise FactorGraphError(
            "X is a list of sequences; pass one as [sequence], or cut a column with np.split"
        ) from None
    if any(isinstance(own, str) for own in lists) and max(map(len, known), default=0) > 1:
        raise FactorGraphError(
            "a string would be a sequence of letters, but this model has longer symbols; "
            "give each sequence as a list, as in [text.split()]"
        )
    for i, own in enumerate(lists):
        if type(own) is not list and (isinstance(own, Set | dict) or hasattr(own, "columns")):
            raise FactorGraphError(
                f"sequence {i} is a {type(own).__name__}, but must list its symbols in order"
            )
    cells = np.fromiter(itertools.chain.from_iterable(lists), object, lengths.sum())
    codes, first = storage.factorize(cells)
    if any(isinstance(cell, list | dict | set | np.ndarray) for cell in cells[first]):
        raise FactorGraphError("a sequence holds one symbol for each step, such as a word")
    is_missing = States("", (), 0).is_missing
    names = [
        "" if not isinstance(c, str) and is_missing(c) else name_of_cell(c) for c in cells[first]
    ]
    return codes, [*names, ""], lengths


def _indices(graph: FactorGraph, codes: Array, names: list[str], may_be_unknown: bool) -> Array:
    index_of = {"": _GAP} | dict(zip(graph.state_names(("symbol", 0)), itertools.count()))
    indices = np.array([index_of.get(name, _UNKNOWN) for name in names], np.int32)
    indices[-1] = _GAP
    if not may_be_unknown and indices.min() == _UNKNOWN:
        raise FactorGraphError(
            f"the model does not know the symbol {names[indices.argmin()]!r}; replace such "
            "symbols by one that it was fitted with, or by None for a gap"
        )
    found: Array = np.maximum(indices, _GAP)[codes]
    return found
