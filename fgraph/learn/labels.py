"""Nodes' labels, in each form that users give them, as a mask of allowed classes."""

import itertools
from collections.abc import Iterable, Mapping, Set
from numbers import Real
from typing import Any

import numpy as np

from fgraph._support.types import Array
from fgraph._support.warning import warn
from fgraph.errors import FactorGraphError
from fgraph.learn.frames import in_order_of
from fgraph.learn.likelihood import checked_sample_weights
from fgraph.learn.samples import as_list, error_at, is_networkx, per_sample

MOST_CLASSES = 20_000
_FEWEST_COMPARED, _MOST_COMPARED = 30, 1000  # nodes; among fewer, chance would set some apart
_NO_LABEL = np.iinfo(np.int64).min  # for None in an array of integers, where -1 may be a class


class NodeLabels:
    """Each node has a label, a set of them, or None, NaN or a marker if it is latent.

    A sample may instead have a boolean matrix or DataFrame of the allowed classes, or None. A
    negative number or a blank string is a label only if it is among the classes.
    """

    def __init__(self, y: Any, node_start: Array, markers: tuple[int, ...] = (-1,)) -> None:
        self._markers = markers
        samples, self._start = as_list(y, "y"), node_start
        if len(samples) != len(node_start) - 1:
            raise FactorGraphError(f"X has {len(node_start) - 1} samples, but y has {len(samples)}")
        self._masks: dict[int, Array] = {}
        columns = per_sample(self._column, itertools.count(), samples, np.diff(node_start).tolist())
        self._codes, distinct = _factorised(columns)
        self._sets = [self._checked(code, value) for code, value in enumerate(distinct)]

    def classes(self) -> Array:
        """Those that occur, in order. Beside +1 alone, -1 is the other class."""
        found = {label for labels in self._sets for label in labels or () if not is_blank(label)}
        if found != {-1, 1} or self._masks:
            found = {label for label in found if isinstance(label, str) or label >= 0}
        found |= set(range(max((mask.shape[1] for mask in self._masks.values()), default=0)))
        return sorted_classes(found)

    def allowed(self, classes: Array, must_be_known: bool = True) -> tuple[Array, Array]:
        """A mask shaped (nodes, classes), and whether each node is latent."""
        column_of = {label: k for k, label in enumerate(classes.tolist())}
        latent = [[marker] for marker in self._markers if marker not in column_of]
        sets = [None if labels in latent else labels for labels in self._sets]
        rows = np.zeros((len(self._sets), len(classes)), bool)
        for code, labels in enumerate(sets):
            known = [column_of[label] for label in labels or () if label in column_of]
            for unknown in (label for label in labels or () if label not in column_of):
                if not isinstance(unknown, str) and unknown < 0:
                    rule = "a negative label must be among the classes, and -1 or None is latent"
                    raise self._error(code, f"has the label {unknown!r}; {rule}")
                if is_blank(unknown):
                    rule = "give None if it is latent, or list the label in classes="
                    raise self._error(code, f"has the blank label {unknown!r}; {rule}")
                if must_be_known:
                    raise self._error(
                        code, f"has the label {unknown!r}, which is not among the classes"
                    )
            rows[code, slice(None) if labels is None else known] = True
        allowed = rows[self._codes]
        is_latent = np.array([labels is None for labels in sets], bool)[self._codes]
        for i, mask in self._masks.items():
            if mask.shape[1] != len(classes):
                raise FactorGraphError(
                    f"sample {i}: has {mask.shape[1]} columns for {len(classes)} classes"
                )
            nodes = slice(self._start[i], self._start[i + 1])
            allowed[nodes], is_latent[nodes] = mask, mask.all(axis=1)
        return allowed, is_latent

    def share_right(self, classes: Array, states: Array, sample_weight: Any) -> float:
        """Of the labelled nodes, those whose state is their label or within their set."""
        allowed, is_latent = self.allowed(classes, must_be_known=False)
        sizes = np.diff(self._start)
        weights = np.repeat(checked_sample_weights(sample_weight, sizes.shape), sizes) * ~is_latent
        if not weights.any():
            raise FactorGraphError("no sample has a labelled node")
        return float(np.average(allowed[np.arange(len(allowed)), states], weights=weights))

    def warn_of_a_lost_class(self, classes: Array, features: Any) -> None:
        """Among 0 and 1, the label -1 marks latent nodes. It may have been meant as a third."""
        if classes.tolist() != [0, 1] or [-1] not in self._sets:
            return
        latent, *known = (
            np.flatnonzero(np.array([labels == [label] for labels in self._sets])[self._codes])
            for label in (-1, 0, 1)
        )
        if all(_are_apart(features, latent, nodes) for nodes in known):
            warn(
                "the nodes labelled -1 count as latent, and score leaves them out, but their "
                "features set them apart from both 0 and 1; pass classes=[-1, 0, 1] if they are "
                "a class, or else classes=[0, 1]"
            )

    def _column(self, sample: int, labels: Any, n_nodes: int) -> Any:
        if labels is None:
            return np.full(n_nodes, _NO_LABEL)
        is_plain = type(labels) is np.ndarray or type(labels) is list
        if not is_plain and (not hasattr(labels, "__len__") or isinstance(labels, Set | Mapping)):
            raise FactorGraphError(f"its labels must be a list, not {type(labels).__name__}")
        if len(labels) != n_nodes:
            raise FactorGraphError(f"it has {n_nodes} nodes, but {len(labels)} labels")
        if hasattr(labels, "columns"):
            table = np.asarray(labels)
            if table.dtype == bool:
                return [frozenset(itertools.compress(labels.columns, row)) for row in table]
            labels = table[:, 0] if table.shape[1] == 1 else table
        if not hasattr(labels, "dtype"):
            return list(labels)
        array = np.asarray(
            labels.to_numpy(object, na_value=None) if hasattr(labels, "isna") else labels
        )
        if isinstance(labels, np.ma.MaskedArray) and np.ma.is_masked(labels):
            if array.ndim == 1:
                return labels.tolist()
            array = labels.filled(True)  # a class that is not known to be ruled out
        if array.ndim == 2 and array.dtype == bool:
            if not array.any(axis=1).all():
                raise FactorGraphError(f"node {array.any(axis=1).argmin()} is allowed no label")
            self._masks[sample] = array
            return np.full(n_nodes, _NO_LABEL)
        if array.ndim != 1:
            raise FactorGraphError(f"its labels must have shape ({n_nodes},), not {array.shape}")
        return array.astype(np.int64, copy=False) if array.dtype.kind in "iu" else array.tolist()

    def _checked(self, code: int, value: Any) -> list[Any] | None:
        if value is None or value == _NO_LABEL:
            return None
        labels = list(value) if isinstance(value, frozenset) else [value]
        if not labels:
            raise self._error(code, "is allowed no label")
        for label in labels:
            if not is_label(label):
                raise self._error(
                    code, f"has the label {label!r}; {LABEL_RULE}, and -1 or None is latent"
                )
        return labels

    def _error(self, code: int, cause: str) -> FactorGraphError:
        return error_at(int((self._codes == code).argmax()), self._start, "node", cause)


LABEL_RULE = "labels are strings or whole numbers"


def is_label(label: object) -> bool:
    if isinstance(label, Real | np.bool_):
        return abs(float(label)) < 2**63 and float(label).is_integer()
    return isinstance(label, str)


def is_blank(label: object) -> bool:
    """Such a label may be a gap in a spreadsheet, or a class, as the space is among letters."""
    return isinstance(label, str) and not label.strip()


def _are_apart(features: Any, first: Array, second: Array) -> bool:
    """Whether a direction found on half of these nodes tells four fifths of the others apart."""
    if min(len(first), len(second)) < _FEWEST_COMPARED:
        return False
    (a, other_a), (b, other_b) = (
        [features[half[:: 1 + len(half) // _MOST_COMPARED]] for half in np.array_split(nodes, 2)]
        for nodes in (first, second)
    )
    mean_a, mean_b = a.mean(axis=0), b.mean(axis=0)
    squares = (a * a).mean(axis=0) + (b * b).mean(axis=0)
    spread = squares - 2 * mean_a * mean_b  # the mean square difference between the two kinds
    direction = (mean_a - mean_b) / np.where(spread > 1e-12 * squares, spread, np.inf)
    return bool(np.quantile(other_a @ direction, 0.2) > np.quantile(other_b @ direction, 0.8))


def sorted_classes(labels: Iterable[Any]) -> Array:
    return checked_classes(sorted(labels, key=lambda label: (isinstance(label, str), label)))


def checked_classes(given: Any) -> Array:
    labels = as_list(given, "classes")
    if not all(map(is_label, labels)) or len(set(labels)) != len(labels):
        raise FactorGraphError(f"classes must all differ, and {LABEL_RULE}")
    if len({isinstance(label, str) for label in labels}) > 1:
        raise FactorGraphError(
            f"the labels mix numbers and strings: {labels[0]!r} and {labels[-1]!r}"
        )
    if len(labels) > MOST_CLASSES:
        raise FactorGraphError(f"there are {len(labels):,} classes; the limit is {MOST_CLASSES:,}")
    classes = np.array(labels)
    return classes.astype(int) if classes.dtype.kind == "f" else classes


def labels_of_graphs(X: list[Any], y: Any, attribute: str) -> Any:
    """Puts in the nodes' order the labels that are an attribute, a mapping or a pandas object."""
    if y is None:
        if not all(map(is_networkx, X)):
            raise FactorGraphError("y may be left out only if every sample is a networkx graph")
        return [[label for _, label in graph.nodes(data=attribute)] for graph in X]
    samples = as_list(y, "y")
    return per_sample(_by_node, X, samples) + samples[len(X) :]


def _by_node(sample: Any, labels: Any) -> Any:
    if type(labels) is np.ndarray:
        return labels
    if is_networkx(sample) and isinstance(labels, Mapping):
        if unknown := [node for node in labels if node not in sample]:
            raise FactorGraphError(f"there is no node {unknown[0]!r}")
        return [labels.get(node) for node in sample]
    if hasattr(labels, "iloc") and is_networkx(sample):
        return in_order_of(labels, list(sample))
    if hasattr(labels, "iloc") and hasattr(sample[0], "iloc"):
        return in_order_of(labels, sample[0].index)
    return labels


def _factorised(columns: list[Any]) -> tuple[Array, list[Any]]:
    """Each node's place among the distinct labels, and those."""
    if all(type(column) is np.ndarray for column in columns):
        values, codes = np.unique(np.concatenate([np.empty(0, int), *columns]), return_inverse=True)
        return codes, values.tolist()
    labels = list(itertools.chain.from_iterable(columns))
    if not {*map(type, labels)} <= {str, int, type(None)}:
        labels = list(map(_hashable, labels))
    code_of = {label: code for code, label in enumerate(dict.fromkeys(labels))}
    return np.fromiter(map(code_of.__getitem__, labels), int, len(labels)), list(code_of)


def _hashable(label: Any) -> Any:
    label = label.item() if isinstance(label, np.generic) else label
    if isinstance(label, str | int):
        return label
    if isinstance(label, Set):
        return frozenset(label)
    if isinstance(label, Real):
        return None if label != label else label
    is_missing = label is None or label is np.ma.masked or type(label).__name__ == "NAType"
    return None if is_missing else _Unusable(label)


class _Unusable:
    """Stands for something that is no label and may have no hash, until it can be reported."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __repr__(self) -> str:
        return repr(self.value)
