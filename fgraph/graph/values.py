"""Which state a user's value means. No other module decides that.

A value and a state's name match if their texts have the same meaning: the same number, truth
value or interval, or else the same words. An integer is an index only where that is unambiguous.
"""

import re
from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from fgraph.errors import FactorGraphError

# Stricter than `float`, which takes the name "1_2" for twelve.
_NUMBER = r"[-+]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[-+]?[0-9]+)?|inf(?:inity)?)"
_ONE_NUMBER = re.compile(_NUMBER, re.IGNORECASE)
_INTEGER = re.compile(r"[-+]?[0-9]{1,99}")
_INTERVAL = re.compile(rf"([][(])\s*({_NUMBER})\s*[,;]\s*({_NUMBER})\s*([][)])", re.IGNORECASE)
_RANGE = re.compile(rf"[<>≤≥]=?\s*{_NUMBER}|{_NUMBER}\s*(?:\+|(?:[-\u2013]|to)\s*{_NUMBER})", re.I)
_TRUE, _FALSE = ("truth", True), ("truth", False)  # a bare True would equal the number 1
_TRUTH_WORDS = dict.fromkeys(("true", "yes", "t", "y"), _TRUE)
_TRUTH_WORDS |= dict.fromkeys(("false", "no", "f", "n"), _FALSE)
_OPPOSITE_LETTER = {"t": "f", "f": "t", "y": "n", "n": "y"}
_DIGITS = 14  # pandas' default parser can be off in the last digits of a float
_MOST_FRACTIONS = 50  # more distinct ones are measurements


class _Meanings(NamedTuple):
    exact: dict[str, int]
    indices: dict[Hashable, list[int]]
    has_numbers: bool
    has_values: bool  # numbers, intervals or both truth values: a cell is no index then


class States:
    """The states of one variable, which errors call `label`. `names` may be empty."""

    __slots__ = ("_known", "count", "label", "names")

    def __init__(self, label: object, names: tuple[str, ...], count: int) -> None:
        self.label = label
        self.names = names
        self.count = count
        self._known: _Meanings | None = None

    def of_evidence(self, value: Any) -> int:
        """The index for a value in a mapping, where an integer is an index."""
        value = _unwrapped(value)
        if not isinstance(value, str) and self.is_missing(value):
            hint = f", or give {str(value)!r} for that state" if str(value) in self.names else ""
            raise self._refusal(
                f"cannot be observed as {value}; leave it out if it is unobserved{hint}"
            )
        if isinstance(value, bool) or not isinstance(value, int | np.integer):
            return self.of_cell(value)
        if not (self.names and self._meanings.has_numbers):
            return self._at(int(value))
        if not 0 <= value < self.count:
            return self.of_cell(value)
        named = self._matches(str(value))
        if named == [value]:
            return int(value)
        other = f"{self.names[named[0]]!r} for the state of that name, or " if named else ""
        raise self._refusal(
            f"has states named by numbers, so the integer {value} is ambiguous: "
            f"give {other}{self.names[value]!r} for the state at index {value}"
        )

    def of_cell(self, value: Any) -> int:
        """The index for a value in a table."""
        value = _unwrapped(value)
        if not self.names and isinstance(value, np.integer):
            return self._at(int(value))
        text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        is_text = isinstance(value, str | bytes)
        if self.names:
            if is_text and text in self._meanings.exact:
                return self._meanings.exact[text]
            named = self._matches(text)
            if len(named) == 1:
                return named[0]
            if named:
                raise self._refusal(
                    f"has the states {listed([self.names[i] for i in named])}, so {text} is "
                    "ambiguous: give the name as text (in pandas, read the file with dtype=str)"
                )
        if isinstance(value, bool | np.bool_):
            if not self.names and self.count == 2:
                return int(value)
        elif isinstance(index := _meaning(text), int) and not (is_text and self.names):
            if not (self.names and self._meanings.has_values):
                return self._at(index)
            if index in (0, 1) and self._matches(str(bool(index))) == [index]:
                return index  # as a truth value and as an index, it is the same state
        known = f"its states are {listed(self.names)}"
        known = known if self.names else f"its states are 0 to {self.count - 1}, without names"
        if isinstance(value, bool | np.bool_) and self._matches("0") and self._matches("1"):
            known += "; if true means 1, give the number, as with a column's .astype(int)"
        problem = f"has no state named {text!r}" if is_text else f"cannot be observed as {text}"
        raise self._refusal(f"{problem}; {known}")

    def is_missing(self, cell: Any) -> bool:
        """Whether a table's cell is empty, in any of the ways that libraries have for that."""
        if isinstance(cell, str):
            return not cell.strip() and cell not in self.names
        if isinstance(cell, float | np.floating | np.datetime64):
            return bool(cell != cell)
        return cell is None or type(cell).__name__ in ("NAType", "NaTType", "MaskedConstant")

    @property
    def _meanings(self) -> _Meanings:
        self._known = self._known or _meanings_of(self.names)
        return self._known

    def _matches(self, text: str) -> list[int]:
        indices = self._meanings.indices
        return indices.get(text.strip()) or indices.get(_meaning(text), [])

    def _at(self, index: int) -> int:
        if not 0 <= index < self.count:
            raise self._refusal(f"has states 0 to {self.count - 1}, not {index}")
        return index

    def _refusal(self, problem: str) -> FactorGraphError:
        return FactorGraphError(f"variable {self.label!r} {problem}")


def name_of_cell(value: Any) -> str:
    """The name of a new state for this value. Integers with gaps come as floats."""
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def spelt_once(names: tuple[str, ...]) -> list[str]:
    """One name for spellings that are plainly one value, such as 1 and 1.0, or TRUE and True.

    Others of the same meaning stay apart, since 1.1 and 1.10, or T and Y, may well be codes.
    """

    def plain(name: str) -> str:
        name = name.strip()
        if len(name) > 1 and name.lower() in _TRUTH_WORDS:
            return name.lower()
        return re.sub(r"^(-?[0-9]+)\.0+$", r"\1", name)

    kept: list[str] = []
    for indices in _meanings_of(names).indices.values():
        group = [names[i] for i in indices]
        is_one = len(group) == 1 or len(set(map(plain, group))) == 1
        kept += [min(group, key=lambda name: (len(name), name))] if is_one else group
    return kept


def look_alikes(names: Sequence[str]) -> list[str]:
    """Some names that differ only in spelling. Short codes, such as AA and Aa, do not count."""
    groups: dict[Hashable, list[str]] = {}
    for name in names:
        if len(name) > 2 or not name.isalpha() or name.lower() == "no":
            groups.setdefault(_meaning(name.lower()), []).append(name)
    for name in names:
        group = groups.get(_meaning(name), []) if name.lower() in _OPPOSITE_LETTER else []
        if group and group[0][0].lower() == name.lower():  # Y and Yes
            group.append(name)
    return next((group for group in groups.values() if len(group) > 1), [])


def check_discrete(names: Sequence[str], source: str) -> None:
    if are_numbers(names) and sum(not float(x).is_integer() for x in names) > _MOST_FRACTIONS:
        raise FactorGraphError(
            f"{source} has {len(names):,} different numbers; divide them into a few ranges "
            "first, as pandas.cut does, or leave them out"
        )


def in_order(names: Iterable[str]) -> list[str]:
    """By value if they are all numbers, and else as text."""
    found = sorted(names)
    return sorted(found, key=float) if are_numbers(found) else found


def are_numbers(names: Iterable[str]) -> bool:
    return all(map(_ONE_NUMBER.fullmatch, names))


def listed(items: Sequence[object]) -> str:
    return ", ".join(map(repr, items[:10])) + (", ..." if len(items) > 10 else "")


def _unwrapped(value: Any) -> Any:
    """The number in an array or a tensor without axes."""
    is_wrapped = not isinstance(value, np.generic) and getattr(value, "ndim", None) == 0
    return value.item() if is_wrapped and value is not np.ma.masked else value


@lru_cache(1024)
def _meanings_of(names: tuple[str, ...]) -> _Meanings:
    indices: dict[Hashable, list[int]] = {}
    words = [name.strip().lower() for name in names]
    for index, (name, word) in enumerate(zip(names, words, strict=True)):
        is_a_mere_letter = word in _OPPOSITE_LETTER and _OPPOSITE_LETTER[word] not in words  # M, F
        indices.setdefault(name.strip() if is_a_mere_letter else _meaning(name), []).append(index)
    has_numbers = any(isinstance(key, int | float) for key in indices)
    has_ranges = any(_INTERVAL.fullmatch(word) or _RANGE.fullmatch(word) for word in words)
    has_values = has_numbers or has_ranges or (_TRUE in indices and _FALSE in indices)
    return _Meanings({name: i for i, name in enumerate(names)}, indices, has_numbers, has_values)


def _meaning(text: str) -> Hashable:
    text = text.strip()
    if _ONE_NUMBER.fullmatch(text):
        return _number(text)
    if interval := _INTERVAL.fullmatch(text):
        opening, low, high, closing = interval.groups()
        return opening == "[", _number(low), _number(high), closing == "]"
    return _TRUTH_WORDS.get(text.lower(), text)


def _number(text: str) -> int | float:
    if _INTEGER.fullmatch(text):
        return int(text)
    number = float(text)
    if number.is_integer():
        return int(number)
    if float(single := np.float32(number)) == number:  # such as 0.1, widened from float32
        number = float(str(single))
    return float(f"{number:.{_DIGITS}g}")
