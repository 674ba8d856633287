"""A graph frozen as flat arrays: its structure, its values and its evidence, each shared freely."""

import math
from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fgraph._native import scoring, storage
from fgraph._support.limits import MAX_TABLE
from fgraph._support.types import Array, Integer
from fgraph.errors import FactorGraphError, TooLargeError
from fgraph.factors.kinds import CALLS_PYTHON, CONSTRAINTS, DISTANCES, LOGICAL, TABLE, Code, Kind
from fgraph.graph.names import Names

_REMEMBERED = 8


class Parts(NamedTuple):
    """Where each graph of a union starts; both arrays end with the total."""

    variable_start: Array
    factor_start: Array


class Structure:
    """The variables of a graph and the scopes of its factors. Its arrays must never be written to.

    n_states: the number of states of each variable, as int32.
    state_start: where each variable starts in an array over all states, and then their total.
    scope: the int32 ids of each factor's variables, one factor after another.
    scope_start: where each factor starts in `scope`, and then its length, as int64.
    kind: for each factor, an int32 index into `kinds`. 0 is a plain table.
    kinds: the distinct kinds of factor, such as a parity check or a distance with a certain cap.
    kind_array: `kinds` in the form that the kernels read.
    has_custom: whether any factor is a `CustomFactor`.
    has_global_constraints: whether any factor is an `AllDifferent` or a `Linear`.
    names: the names of the variables and of their states.
    parts: None, or for a union the arrays `variable_start` and `factor_start`, which say where each
        of its graphs starts, and end with the totals.
    cache: a dictionary in which solvers keep what they compile from the structure alone.
    """

    __slots__ = (
        "cache",
        "has_custom",
        "has_global_constraints",
        "kind",
        "kind_array",
        "kinds",
        "n_states",
        "names",
        "parts",
        "scope",
        "scope_start",
        "state_start",
    )

    def __init__(
        self,
        *,
        n_states: Array,
        scope_start: Array,
        scope: Array,
        kind: Array | None = None,
        kinds: tuple[Kind, ...] = (TABLE,),
        names: Names | None = None,
        parts: Parts | None = None,
        state_start: Array | None = None,
    ) -> None:
        """By default, every factor is a plain table and nothing has a name."""
        self.names = Names(len(n_states), {}, {}, {}) if names is None else names
        self.n_states = n_states
        self.state_start = storage.starts(n_states) if state_start is None else state_start
        self.scope_start = scope_start
        self.scope = scope
        self.kind = np.zeros(len(scope_start) - 1, np.int32) if kind is None else kind
        self.kinds = kinds
        self.has_custom = len(kinds) > 1 and any(own.code == Code.CUSTOM for own in kinds)
        self.has_global_constraints = False
        if len(kinds) > 1 and any(own.code in CONSTRAINTS for own in kinds):
            self.has_global_constraints = len(self.factors_of(*CONSTRAINTS)) > 0
            kinds = tuple(CALLS_PYTHON if own.code in CONSTRAINTS else own for own in kinds)
        self.kind_array = storage.kind_array(kinds)
        self.parts = parts
        self.cache: dict[Hashable, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Structure, **self._arguments()), ()

    def _arguments(self) -> dict[str, Any]:
        names = ("n_states", "scope_start", "scope", "kind", "kinds", "names", "parts")
        return {name: getattr(self, name) for name in names}

    def changed(self, **arguments: Any) -> "Structure":
        """A structure with some of the constructor's arguments replaced, and nothing cached."""
        return Structure(**(self._arguments() | arguments))

    def equals(self, other: "Structure") -> bool:
        """Whether the numbers of states, the scopes and the kinds agree; names may differ."""
        names = ("n_states", "scope_start", "scope", "kind", "codes")
        return self is other or all(
            np.array_equal(getattr(self, name), getattr(other, name)) for name in names
        )

    def recall(self, key: Hashable) -> Any:
        """What was remembered under `key`, or None."""
        return self.cache.get("recent", {}).get(key)

    def remember(self, key: Hashable, value: object) -> None:
        """Caches something that depends on more than the structure; only the latest few stay."""
        recent = [*self.cache.get("recent", {}).items(), (key, value)]
        self.cache["recent"] = dict(recent[-_REMEMBERED:])

    @property
    def codes(self) -> Array:
        """The code of each of `kinds`, which says what sort of factor it is."""
        return np.array([kind.code for kind in self.kinds])

    def python_groups(self) -> list[tuple[Array, Array]]:
        """Custom factors and constraints in lists of one kind and shape, each with its scopes."""
        found: list[tuple[Array, Array]] | None = self.cache.get("python groups")
        if found is None:
            groups = alike(self, self.factors_of(Code.CUSTOM, *CONSTRAINTS))
            found = self.cache["python groups"] = [(same, self.scopes_of(same)) for same in groups]
        return found

    def constraint_groups(self) -> Iterator[tuple[Any, tuple[int, ...], Array]]:
        """The rule, the shape and the scopes of each list of constraints that are alike."""
        for same, scopes in self.python_groups() if self.has_global_constraints else ():
            if (kind := self.kind_of(same[0])).code in CONSTRAINTS:
                yield kind.detail, tuple(self.n_states[scopes[0]].tolist()), scopes

    def reaches(self) -> Array:
        """For each distance factor, the most by which its weight is multiplied; 0 for others."""
        found, factors = np.zeros(len(self.kind)), self.factors_of(*DISTANCES)
        kind, widest = self.kind[factors], self.n_states[self.scopes_of(factors)].max(1, initial=1)
        costs = (widest - 1.0) ** np.where(self.codes == Code.QUADRATIC, 2, 1)[kind]
        found[factors] = np.minimum(costs, np.array([kind.cap for kind in self.kinds])[kind])
        return found

    def factors_of(self, *codes: int) -> Array:
        """The ids of the factors whose kinds have one of these codes."""
        matches = [kind.code in codes for kind in self.kinds]
        return (
            np.flatnonzero(np.array(matches)[self.kind]) if any(matches) else np.empty(0, np.intp)
        )

    def are_of(self, factors: Array, *codes: int) -> Array:
        """Whether each factor is of one of these kinds."""
        found: Array = np.array([kind.code in codes for kind in self.kinds])[self.kind[factors]]
        return found

    def table_sizes(self) -> Array:
        """The entries in each factor's full table."""
        return storage.table_sizes(self.scope_start, self.n_states[self.scope])

    def kind_of(self, factor: Integer) -> Kind:
        """One factor's entry in `kinds`."""
        return self.kinds[int(self.kind[factor])]

    def scope_of(self, factor: Integer) -> Array:
        """The ids of one factor's variables, in the order of its table's axes."""
        return self.scope[self.scope_start[factor] : self.scope_start[factor + 1]]

    def scopes_of(self, factors: Array) -> Array:
        """The scopes of factors of one arity, shaped `factors.shape + (arity,)`."""
        start = self.scope_start[factors]
        arities = self.scope_start[factors + 1] - start
        arity = int(arities.max(initial=0))
        if (arities != arity).any():
            raise FactorGraphError("these factors differ in arity; take one shape at a time")
        scopes: Array = self.scope[np.add.outer(start, np.arange(arity))]
        return scopes

    def table_shape(self, factors: Array) -> tuple[int, ...]:
        """The shape of these factors' full tables, which must be the same for all."""
        return common_shape(self.n_states[self.scopes_of(factors.ravel())])


class Tables(NamedTuple):
    """Tables laid end to end.

    data: their float64 entries, along the last axis. Tables that differ by row have a row each.
    start: where each table starts, and then the total, as int64.
    """

    data: Array
    start: Array

    @property
    def count(self) -> int:  # type: ignore[override]
        """The number of tables."""
        return len(self.start) - 1

    def take(self, tables: Array) -> "Tables":
        """A copy of the tables with these numbers, in that order."""
        sizes = self.start[tables + 1] - self.start[tables]
        return Tables(
            storage.take_ranges(self.data, self.start[tables], sizes), storage.starts(sizes)
        )


NO_TABLES = Tables(np.empty(0), np.zeros(1, np.int64))


class Values:
    """Each factor's log-potentials, or a structured factor's parameters, as a table.

    table_of: for each factor, `t` for table `t` of `common`, or `~t` for table `t` of `per_row`.
        Factors that share a table share its number. A table's last axis changes fastest.
    common: the `Tables` that are the same in every row of a batch.
    per_row: the `Tables` that differ between the rows.
    cache: a dictionary in which solvers keep what they compute from these values.
    """

    __slots__ = ("cache", "common", "per_row", "table_of")

    def __init__(self, table_of: Array, common: Tables, per_row: Tables = NO_TABLES) -> None:
        self.table_of = table_of
        self.common = common
        self.per_row = per_row
        self.cache: dict[Hashable, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Values, (self.table_of, self.common, self.per_row)

    def take(self, factors: Array, size: int) -> Array:
        """The tables of `factors`, `size` entries each, with a row axis if any has one."""
        table = self.table_of[factors]
        varies = table < 0
        rows = self.per_row.data.shape[:-1] if varies.any() else ()
        taken = np.empty((*rows, len(factors), size))
        taken[..., ~varies, :] = self.common.take(table[~varies]).data.reshape(-1, size)
        if rows:
            taken[:, varies] = self.per_row.take(~table[varies]).data.reshape(
                *rows, varies.sum(), size
            )
        return taken

    def first_values(self, factors: Array) -> Array:
        """The first entry of each one's table, with a row axis if any has one."""
        table = self.table_of[factors]
        varies = table < 0
        found = np.empty((*(self.per_row.data.shape[:-1] if varies.any() else ()), len(factors)))
        found[..., ~varies] = self.common.data[self.common.start[table[~varies]]]
        if varies.any():
            found[:, varies] = self.per_row.data[:, self.per_row.start[~table[varies]]]
        return found

    def replaced(self, changes: Sequence[tuple[Array, Tables, Array]]) -> "Values":
        """A copy without unused tables. A change is factors, new tables and who gets which."""
        table_of = self.table_of.copy()
        kept = np.ones(len(table_of), bool)
        for factors, _, _ in changes:
            kept[factors] = False
        common, per_row = [self.common], [self.per_row]
        if self.per_row.count:
            varies = kept & (table_of < 0)
            per_row[0], renumbered = _only_used(self.per_row, ~table_of[varies])
            table_of[varies] = ~renumbered
            kept &= ~varies
        common[0], table_of[kept] = _only_used(self.common, table_of[kept])
        n_common, n_per_row = common[0].count, per_row[0].count
        for factors, new, which in changes:
            if new.data.ndim == 1:
                table_of[factors], n_common = n_common + which, n_common + new.count
                common.append(new)
            else:
                table_of[factors], n_per_row = ~(n_per_row + which), n_per_row + new.count
                per_row.append(new)
        return Values(table_of, joined(common), joined(per_row))


def _only_used(tables: Tables, used: Array) -> tuple[Tables, Array]:
    is_used = np.zeros(tables.count, bool)
    is_used[used] = True
    return tables.take(np.flatnonzero(is_used)), np.cumsum(is_used)[used] - 1


class Model(NamedTuple):
    """Everything that a solver reads. `log_tables` and `log_scores` serve every kind of factor.

    structure: the variables and the factors' scopes.
    values: the factors' numbers.
    allowed: the evidence, as a bool for each state of each variable, laid out by
        `Structure.state_start`, with a row axis if it differs by row. None allows every state.
    n_rows: the rows of a batch; None for any other graph.
    on_impossible: "raise" or "nan". The engine acts on it once the solver has answered.
    observed: more evidence, as a state or -1 for each variable and perhaps each row. It is always
        None in a query.
    """

    structure: Structure
    values: Values
    allowed: Array | None = None
    n_rows: int | None = None
    on_impossible: str = "raise"
    observed: Array | None = None

    @property
    def row_shape(self) -> tuple[int, ...]:
        """(rows,) for a batch, and () for any other graph."""
        return () if self.n_rows is None else (self.n_rows,)

    def with_rows(self, n_rows: int) -> "Model":
        """This model as a batch. If it is one already, it must have that many rows."""
        if self.n_rows not in (None, n_rows):
            raise FactorGraphError(f"the graph is a batch of {self.n_rows} rows, not {n_rows}")
        return self._replace(n_rows=n_rows)

    @property
    def is_plain(self) -> bool:
        """Whether the graph is neither a batch nor a union."""
        return self.n_rows is None and self.structure.parts is None

    def log_tables(self, factors: Array) -> Array:
        """Full tables of factors of one kind and shape, with a row axis if they differ by row."""
        kind = self.structure.kind_of(factors[0])
        shape = self.structure.table_shape(factors)
        if math.prod(shape) > MAX_TABLE:
            raise TooLargeError(f"the full table of factor {factors[0]} is too large to build")
        values = self.values.take(factors, kind.n_values(shape))
        tables: Array = kind.log_tables(values, shape)
        return tables

    def expanded_values(self, factors: Array, most_entries: int = MAX_TABLE) -> Values:
        """Values in which these structured factors have full tables, shared where they were."""
        changes = []
        for same, first, which, size in self._distinct_tables(factors):
            if size > most_entries:
                code = Code(self.structure.kind_of(same[0]).code)
                raise TooLargeError(
                    f"this solver needs the full table of factor {same[0]} ({code.name}) and of "
                    f"those like it, which is more than {most_entries:,} entries"
                )
            tables = self.log_tables(same[first])
            rows = tables.shape[: -1 - len(self.structure.scope_of(same[0]))]
            flat = tables.reshape(*rows, len(first), size // len(first))
            changes.append((same, stacked(flat), which))
        return self.values.replaced(changes) if changes else self.values

    def expanded_entries(self, factors: Array) -> int:
        """How many entries `expanded_values` would add, over all rows."""
        return sum(
            size * ((self.n_rows or 1) if self.values.table_of[same].min() < 0 else 1)
            for same, _, _, size in self._distinct_tables(factors)
        )

    def _distinct_tables(self, factors: Array) -> Iterator[tuple[Array, Array, Array, int]]:
        """Factors of one kind and shape, where each table first occurs, whose is which, and the
        entries of those tables."""
        for same in alike(self.structure, factors):
            keys = self.values.table_of[same]
            if self.structure.kind_of(same[0]).code not in LOGICAL and keys.min() >= 0:
                keys = self.values.take(same, 1)[:, 0]  # equal weights can share a table too
            _, first, which = np.unique(keys, return_index=True, return_inverse=True)
            yield same, first, which, len(first) * math.prod(self.structure.table_shape(same[:1]))

    def log_scores(self, states: Array) -> Array:
        """The scores, shaped (n, parts), of `n` assignments shaped (n, variables).

        A score is a sum of log-potentials, or -inf against the evidence. In a batch, assignment `i`
        is scored in row `i`. Every state must be one that its variable has, which is not checked.
        """
        if states.shape[1:] != self.structure.n_states.shape:
            n_variables = len(self.structure.n_states)
            raise FactorGraphError(f"states must be shaped (n, {n_variables}), not {states.shape}")
        if self.n_rows is not None and len(states) > self.n_rows:
            raise FactorGraphError(
                f"a batch of {self.n_rows} rows scores one assignment in each, not {len(states)}"
            )
        states = states.astype(np.int32, "C", "same_kind", copy=False)
        scores = scoring.log_scores(self, states)
        if self.structure.has_custom or self.structure.has_global_constraints:
            scores += self.custom_scores(states)
        if self.observed is not None:
            row, variable = np.nonzero((self.observed >= 0) & (self.observed != states))
            ends = self.structure.parts.variable_start[1:] if self.structure.parts else np.empty(0)
            scores[row, np.searchsorted(ends, variable, side="right")] = -np.inf
        return scores

    def custom_scores(self, states: Array) -> Array:
        """The share of `log_scores` that comes from factors written in Python."""
        structure = self.structure
        ends = structure.parts.factor_start[1:] if structure.parts else [len(structure.kind)]
        scores = np.zeros((len(states), len(ends)))
        for factors, logs in self.custom_logs(states) if len(states) else ():
            np.add.at(scores.T, np.searchsorted(ends, factors, side="right"), logs.T)
        return scores

    def custom_logs(self, states: Array) -> Iterator[tuple[Array, Array]]:
        """Factors written in Python, with their log-potentials shaped (assignments, factors)."""
        for factors, scopes in self.structure.python_groups():
            custom, which = self._custom(factors)
            own = states[:, scopes].astype(np.intp)
            logs = custom.log_potentials(
                own.reshape(len(states) * len(factors), -1), np.tile(which, len(states))
            )
            yield factors, logs.reshape(len(states), len(factors))

    def custom_messages(
        self, factors: Array, rows: Array, maximise: bool, decides: bool = False
    ) -> None:
        """Replaces each factor's cavities, end to end in its row, by its messages.

        With `decides`, which only the engine's own factors get, they allow one best assignment.
        """
        custom, which = self._custom(factors)
        ends = self.structure.n_states[self.structure.scope_of(factors[0])].cumsum()
        cavities = [cavity.copy() for cavity in np.split(rows, ends[:-1], axis=1)]
        send = custom.decisions if decides else partial(custom.messages, maximise=bool(maximise))
        rows[:] = np.concatenate(send(cavities, which), axis=1)

    def _custom(self, factors: Array) -> tuple[Any, Array]:
        kind = self.structure.kind_of(factors[0])
        if kind.code in CONSTRAINTS:
            return kind.detail, np.zeros(len(factors), np.intp)
        return kind.detail, self.values.take(factors, 1)[:, 0].astype(np.intp)


def stacked(tables: Array) -> Tables:
    """Tables of one size from an array shaped (tables, size) or (rows, tables, size)."""
    *rows, count, size = tables.shape
    data = np.ascontiguousarray(tables).reshape(*rows, count * size)
    return Tables(data, np.arange(count + 1, dtype=np.int64) * size)


def joined(pools: Sequence[Tables]) -> Tables:
    pools = [pool for pool in pools if pool.count] or [NO_TABLES]
    if len(pools) == 1:
        return pools[0]
    data = np.concatenate([pool.data for pool in pools], axis=-1)
    return Tables(data, joined_starts([pool.start for pool in pools]))


def joined_starts(starts: Sequence[Array]) -> Array:
    return storage.starts(np.concatenate([start[1:] - start[:-1] for start in starts]))


def common_shape(n_states: Array) -> tuple[int, ...]:
    """The one row that all rows of `n_states` must equal."""
    if len(n_states) == 0:
        return ()
    if (n_states != n_states[0]).any():
        other = n_states[(n_states != n_states[0]).any(axis=1).argmax()]
        raise FactorGraphError(
            f"these factors need tables of different shapes, {tuple(n_states[0].tolist())} and "
            f"{tuple(other.tolist())}; take one shape at a time"
        )
    return tuple(n_states[0].tolist())


def peak_states(model: Model, scores: Array) -> Array:
    start, sizes = model.structure.state_start[:-1], model.structure.n_states
    peaks = np.flatnonzero(scores == peaks_of(scores, start, sizes))
    states: Array = (peaks[np.searchsorted(peaks, start)] - start).astype(np.int32)
    return states


def peaks_of(values: Array, start: Array, sizes: Array) -> Array:
    """Each entry replaced by the largest of its stretch, such as the states of one variable."""
    return np.maximum.reduceat(values, start).repeat(sizes)


def split_by(items: Array, keys: Array) -> list[Array]:
    """`items` in lists that have equal rows of `keys`, each in its original order."""
    if len(items) == 0:
        return []
    keys = keys.reshape(len(items), -1)
    if (keys == keys[0]).all():
        return [items]
    order = np.lexsort(keys.T)
    ordered = keys[order]
    return np.split(items[order], np.flatnonzero((ordered[1:] != ordered[:-1]).any(axis=1)) + 1)


def alike(structure: Structure, factors: Array) -> list[Array]:
    """`factors` in lists of one kind and shape."""
    arity = structure.scope_start[factors + 1] - structure.scope_start[factors]
    return [
        found
        for same in split_by(factors, arity)
        for found in split_by(
            same,
            np.column_stack([structure.kind[same], structure.n_states[structure.scopes_of(same)]]),
        )
    ]
