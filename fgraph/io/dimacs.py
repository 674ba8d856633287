"""DIMACS formulas: `.cnf`, and `.wcnf` with or without a header. Variable k has the id k - 1."""

import re

import numpy as np

from fgraph._native import storage
from fgraph._support.limits import MAX_COUNT, max_described
from fgraph._support.types import Array, FilePath
from fgraph.graph.model import Model, Tables, Values
from fgraph.io.files import error_at, extension_of, read_text
from fgraph.io.plain import Plain
from fgraph.io.tokens import Tokens, ranges

_LONGEST_TABLE = 8  # literals
_PIECE = 4  # the literals that each piece of a longer clause takes
_COMMENT = re.compile(r"\n[ \t]*[cC][^\n]*")
_WEIGHT_OF_LITERAL = re.compile(r"\n[ \t]*c p weight\b")
_HEADER = re.compile(r"\s*p[ \t]+(w?cnf)(?=\s)([^\n#]*)", re.IGNORECASE)
_HARD = re.compile(r"\n[ \t]*[hH](?=\s)")
_ODD_LINE_END = re.compile(r"\n(?<! 0\n)(?<!\n\n)")
_END = re.compile(r"\n[ \t]*%")  # SATLIB's files go on for a line after it


def read(path: FilePath, hard: bool = False) -> Model:
    content = "\n" + read_text(path).replace("\r\n", "\n").replace("\r", "\n")
    literal_weight = _WEIGHT_OF_LITERAL.search(content)
    if literal_weight:
        tokens = Tokens(path, content[1 : literal_weight.end()])
        raise tokens.error(len(tokens.numbers) - 1, "weights of literals are not supported")
    content = _COMMENT.sub("\n", _END.split(content, maxsplit=1)[0])
    tokens = Tokens(path, _HARD.sub("\ninf", content)[1:])
    header = _HEADER.match(content)
    if header is None and (extension_of(path) == ".cnf" or len(tokens.numbers) == 0):
        raise tokens.unexpected(0, "a header such as 'p cnf 3 2'")
    is_weighted = header is None or header[1].lower() == "wcnf"
    first, most, top = 0, min(MAX_COUNT, max_described(len(content)) // 4), np.inf
    if header:
        tokens.count(3, "the number of clauses")
        first, most = 4, tokens.integers(np.array([2]), "a number of variables", 0, most).item()
        if is_weighted and len(header[2].split()) > 2:
            first, top = 5, tokens.numbers[4]
            if not top > 0:
                raise tokens.unexpected(4, "the weight of hard clauses")
    else:
        _check_line_ends(path, tokens.text)
    starts, ends = _clauses(tokens, first, is_weighted)
    if header and len(starts) != tokens.numbers[3]:
        raise tokens.unexpected(3, f"{len(starts)}, the number of clauses in the file")
    weights = tokens.numbers[starts] if is_weighted else np.ones(len(starts))
    if not (weights >= 0).all():
        raise tokens.unexpected(starts[(weights >= 0).argmin()], "a clause's weight")
    lengths = ends - starts - is_weighted
    literals = tokens.integers(ranges(starts + is_weighted, lengths), "a literal", -most, most)
    n_variables = most if header else int(abs(literals).max(initial=0))
    weights = np.where(weights >= (0 if hard else top), np.inf, weights)
    return _model(n_variables, *_simplified(literals, lengths, weights))


def _check_line_ends(path: FilePath, text: str) -> None:
    """Without a count of clauses, nothing else shows that a missing 0 has joined two of them."""
    for end in _ODD_LINE_END.finditer(text):
        start = text.rfind("\n", 0, end.start()) + 1
        words = text[start : end.start()].partition("#")[0].split()
        if words and words[-1] != "0":
            raise error_at(path, text, start, "this clause does not end with 0")


def _clauses(tokens: Tokens, first: int, is_weighted: bool) -> tuple[Array, Array]:
    """The position of each clause's first token, and of the 0 that ends it."""
    ends = first + np.flatnonzero(tokens.numbers[first:] == 0)
    if is_weighted:  # a 0 that follows the end of a clause is the next one's weight
        order = np.arange(len(ends))
        opens_run = np.diff(ends, prepend=first - 1) > 1
        ends = ends[(order - np.maximum.accumulate(np.where(opens_run, order, -1))) % 2 == 0]
    starts = np.append(first, ends + 1)
    if starts[-1] < len(tokens.numbers):
        raise tokens.error(starts[-1], "this clause does not end with 0")
    return starts[:-1], ends


def _simplified(literals: Array, lengths: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Without repeated literals, and without those of clauses that always hold."""
    if storage.find_repeat(abs(literals), lengths)[0] < 0:
        return literals, lengths, weights
    clause: Array = np.repeat(np.arange(len(lengths)), lengths)
    keys, kept = np.unique((clause << 32) + 2 * abs(literals) + (literals < 0), return_index=True)
    always = np.zeros(len(lengths), bool)
    always[keys[1:][keys[1:] >> 1 == keys[:-1] >> 1] >> 32] = True
    kept = np.sort(kept[~always[clause[kept]]])
    lengths = np.bincount(clause[kept], minlength=len(lengths))
    return literals[kept], lengths, np.where(always, 0, weights)


def _model(n_variables: int, literals: Array, lengths: Array, weights: Array) -> Model:
    """A long clause is a chain of pieces. Each but the last has an extra variable that is on if
    the clause holds so far, which is the first literal of the next."""
    n_pieces = np.where(lengths > _LONGEST_TABLE, -(-lengths // _PIECE), 1)
    clause = np.repeat(np.arange(len(lengths)), n_pieces)
    rank = ranges(np.zeros(len(lengths), np.int64), n_pieces)
    has_input, has_output = rank > 0, rank < n_pieces[clause] - 1
    taken = np.where(has_output, _PIECE, lengths[clause] - _PIECE * rank)
    arity = has_input + taken + has_output
    start = storage.starts(arity)
    extra = n_variables + 1 + np.arange(has_output.sum())
    signed = np.empty(start[-1], np.int64)
    signed[ranges(start[:-1] + has_input, taken)] = literals
    signed[start[:-1][has_input]] = signed[start[1:][has_output] - 1] = extra

    # The entry in which every literal is false. Pieces share a table if they agree in that.
    bits = (signed < 0) << (np.repeat(start[1:] - 1, arity) - np.arange(start[-1]))
    false = np.diff(np.append(0, bits.cumsum())[start])
    costs, cost_of = np.unique(np.where(has_output, np.inf, weights[clause]), return_inverse=True)
    keys = ((2 * cost_of + has_output) * (_LONGEST_TABLE + 1) + arity) << _LONGEST_TABLE | false
    _, one, table_of = np.unique(keys, return_index=True, return_inverse=True)
    table_start = storage.starts(1 << arity[one])
    logs = np.zeros(table_start[-1])
    logs[table_start[:-1] + false[one]] = 0.0 - costs[cost_of[one]]
    for table in np.flatnonzero(has_output[one]):
        rows = logs[table_start[table] : table_start[table + 1]].reshape(-1, 2)
        rows[:] = -np.inf, 0
        rows[false[one[table]] >> 1] = 0, -np.inf
    tables = Tables(logs, table_start)
    model = Plain(np.full(n_variables + len(extra), 2), arity, abs(signed) - 1, tables).model()
    return model._replace(values=Values(table_of.astype(np.int32), tables))
