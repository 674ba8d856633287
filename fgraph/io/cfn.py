"""toulbar2's format for cost function networks: JSON in which most punctuation is optional."""

import itertools
import math
import re

import numpy as np

from fgraph._support.types import Array, FilePath, Integer, Name
from fgraph.errors import FormatError
from fgraph.graph.model import Model
from fgraph.graph.names import Names
from fgraph.io.cost_functions import (
    EVERY_COST,
    FORMULA,
    Functions,
    Network,
    domain_sizes,
    n_parameters,
)
from fgraph.io.files import error_at, read_text
from fgraph.io.tokens import Words

_PLAIN = bytes.maketrans(b'{}",:', b"[]   ")
_TOKEN = re.compile(r'#[^\r\n]*|([][{}]|[^][{}\s",:#]+)', re.ASCII)
_NUMBER_AS_KEY = re.compile(r'"[-+.\d]+"\s*:')
_SOUND_QUOTES = re.compile(r'(?:[^"#]++|#[^\r\n]*+|"[^][{}\s",:#]*+")*+', re.ASCII)
_ORDERS = [
    ("problem", "variables", "functions"),
    ("name", "mustbe"),
    ("scope", "defaultcost", "costs"),
    ("scope", "type", "params"),
]
_BOUND = re.compile(r"([<>])([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)", re.ASCII | re.IGNORECASE)


def read(path: FilePath) -> Model:
    file = _File(path)
    file.take("[")
    file.open("problem")
    file.skip("name")
    if not file.next.startswith(("<", ">")) and file.next != "mustbe":
        file.advance()
    file.skip("mustbe")
    bound = _BOUND.fullmatch(file.next)
    if bound is None:
        raise file.unexpected(file.at, "a bound such as <100 or >-2.5")
    file.advance()
    file.take("]")
    file.variables()
    functions = file.functions()
    file.take("]")
    file.check_end(file.at)
    network = Network(file, file.n_states, functions, 1 if bound[1] == "<" else -1)
    full = np.flatnonzero(functions.n_tuples == EVERY_COST)
    for f in full[np.array(file.n_costs) != network.sizes[full]][:1]:
        cause = f"function {f} needs {network.sizes[f]:.15g} costs, one for each tuple of states"
        raise file.error(functions.listed_at[f], cause)
    name_of = {variable: name for name, variable in file.id_of.items()}
    names = Names(len(file.n_states), file.id_of, name_of, file.states_of)
    return network.model(float(bound[2]), names)


class _File(Words):
    """Walks through the tokens, and puts the number that each name stands for in its place."""

    def __init__(self, path: FilePath) -> None:
        self.original = read_text(path)
        if key := _NUMBER_AS_KEY.search(self.original):
            raise error_at(path, self.original, key.start(), "a name cannot be a number")
        sound = _SOUND_QUOTES.match(self.original)
        if sound and sound.end() < len(self.original):  # it would be taken for several names
            cause = "text in quotes cannot hold a space or any of , : # [ ] { }"
            raise error_at(path, self.original, sound.end(), cause)
        data = self.original.encode().translate(_PLAIN)
        super().__init__(path, data.replace(b"[", b" [ ").replace(b"]", b" ] ").decode())
        self.at, self.next = 0, self.word(0)
        self.id_of: dict[Name, int] = {}
        self.states_of: dict[int, tuple[str, ...]] = {}
        self.index_of: dict[int, dict[str, int]] = {}
        self.n_costs: list[int] = []  # of the functions that list every cost
        self._words = iter(np.flatnonzero(~np.isfinite(self.numbers)).tolist())

    def error(self, position: Integer, cause: str) -> FormatError:
        starts = (token.start() for token in _TOKEN.finditer(self.original) if token[1])
        offset = next(itertools.islice(starts, int(position), None), len(self.original.rstrip()))
        return error_at(self.path, self.original, offset, cause)

    def unexpected(self, position: Integer, expected: str) -> FormatError:
        for order in _ORDERS:
            if self.word(position) in order:
                expected += f" (fields must come in the order {', '.join(order)})"
                break
        return super().unexpected(position, expected)

    def advance(self) -> None:
        self.at += 1
        self.next = self.word(self.at)

    def skip(self, word: str) -> bool:
        if self.next != word:
            return False
        self.advance()
        return True

    def take(self, bracket: str) -> None:
        if not self.skip(bracket):
            raise self.unexpected(
                self.at, f"{'an opening' if bracket == '[' else 'a closing'} bracket"
            )

    def open(self, tag: str) -> None:
        self.skip(tag)
        self.take("[")

    def name(self) -> str:
        word = self.next
        if word in ("", "]"):
            raise self.unexpected(self.at, "a name")
        self.advance()
        return word

    def items(self) -> tuple[int, int, list[int]]:
        """Passes a list. Returns its first position, its length and the positions of its words."""
        self.take("[")
        first, words = self.at, list[int]()
        for at in self._words:
            if at >= first:
                word = self.word(at)
                if word == "]":
                    self.at = at
                    self.advance()
                    return first, at - first, words
                if word == "[":
                    raise self.unexpected(at, "a closing bracket")
                words.append(at)
        raise self.unexpected(len(self.numbers), "a closing bracket")

    def variables(self) -> None:
        self.open("variables")
        sizes_at: list[int] = []
        while not self.skip("]"):
            variable = len(sizes_at)
            if self.next != "[" and not self._is_number():
                if self.id_of.setdefault(self.next, variable) != variable:
                    raise self.error(self.at, f"two variables are named {self.next!r}")
                self.name()
            sizes_at.append(self.at)
            if self._is_number():
                self.advance()
                continue
            first, count, words = self.items()
            if len(words) < count:
                raise self.error(first, "a name cannot be a number")
            states = self.states_of[variable] = tuple(map(self.word, range(first, first + count)))
            self.index_of[variable] = {state: i for i, state in enumerate(states)}
            if not 0 < count == len(self.index_of[variable]):
                raise self.error(first, "a variable needs states, each with a name of its own")
            self.numbers[first - 1] = count
        self.n_states: Array = domain_sizes(self, np.array(sizes_at, np.int64))

    def _is_number(self) -> bool:
        return self.at < len(self.numbers) and math.isfinite(self.numbers[self.at])

    def functions(self) -> Functions:
        self.open("functions")
        rows: list[list[int]] = []
        number_of: dict[str, int] = {}
        while not self.skip("]"):
            if self.next != "[":
                name = self.name()
                number_of[name] = -1 if name in number_of else len(rows)
            rows.append([*self._function(), len(rows)])
        found = Functions(*np.array(rows, np.int64).reshape(-1, 6).T)
        shares = found.default_at < 0
        for f in np.flatnonzero(shares):
            found.source[f] = source = number_of.get(self.word(found.listed_at[f]), -1)
            if source < 0 or shares[source]:
                raise self.unexpected(found.listed_at[f], "the name of one function with costs")
        return found

    def _function(self) -> tuple[int, int, int, int, int]:
        """The fields of `Functions` up to `n_tuples`. Shared costs have no `default_at`."""
        self.take("[")
        self.skip("scope")
        scope_at, arity, names = self.items()
        for at in names:
            if self.word(at) not in self.id_of:
                raise self.unexpected(at, "a variable")
            self.numbers[at] = self.id_of[self.word(at)]
        is_untagged_type = self.next not in ("[", "costs", "defaultcost") and not self._is_number()
        if self.skip("type") or (is_untagged_type and self.word(self.at + 1) != "]"):
            default_at, n_tuples = self.at, FORMULA
            needed = n_parameters(self, self.at, arity)
            self.advance()
            self.skip("params")
            listed_at, count, _ = self.items()
            if count != needed:
                raise self.error(listed_at, f"this formula takes {needed} parameters, not {count}")
        elif self.skip("defaultcost") or self._is_number():
            default_at = self.at
            self.advance()
            self.skip("costs")
            listed_at, count, names = self.items()
            n_tuples, rest = divmod(count, arity + 1)
            if rest:
                raise self.error(listed_at, f"each tuple needs {arity} states and a cost")
            self._resolve_states(names, listed_at, self.numbers[scope_at:][:arity].tolist())
        else:
            self.skip("costs")
            if self.next == "[":
                default_at, n_tuples = 0, EVERY_COST
                listed_at, count, _ = self.items()
                self.n_costs.append(count)
            else:
                default_at, listed_at, n_tuples = -1, self.at, 0
                self.name()
        self.take("]")
        return arity, scope_at, default_at, listed_at, n_tuples

    def _resolve_states(self, names: list[int], first: int, scope: list[float]) -> None:
        columns = [self.index_of.get(variable, {}) for variable in scope]  # type: ignore[call-overload]
        for at in names:
            column = (at - first) % (len(scope) + 1)
            if column < len(scope):
                self.numbers[at] = columns[column].get(self.word(at), np.nan)
