"""Hugin's `.net` language, for discrete chance nodes. The node's own state changes fastest."""

import math
import re
from functools import partial

import numpy as np

from fgraph._model import Model
from fgraph._types import Array, FilePath
from fgraph.io.conditionals import ROUNDING, network_of
from fgraph.io.files import error_at, read_text
from fgraph.io.networks import NetworkReader, blanked

_QUOTED = r'"(?:[^"\\]++|\\.)*+"'
_COMMENT = re.compile(rf"{_QUOTED}?|%[^\r\n]*+", re.DOTALL)  # an open quote runs to the end
_BLOCK = re.compile(rf'\s*+([^{{}}"]*+)\{{((?:[^{{}}"]++|{_QUOTED})*+)\}}', re.DOTALL)
_ATTRIBUTE = re.compile(rf'\s*+(\w++)\s*+=((?:[^;"]++|{_QUOTED})*+);', re.DOTALL)
_NODE = re.compile(r"(?:discrete\s+)?node\s+(\S+)\s*", re.IGNORECASE)
_POTENTIAL = re.compile(r"potential\s*\(\s*([^\s|()]+)\s*(?:\|([^()]*))?\)\s*", re.IGNORECASE)
_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_TRUE_NAME = "fgraph_name"  # an attribute for a name that is no identifier


def read(path: FilePath) -> Model:
    original = read_text(path)
    text = _COMMENT.sub(blanked, original) if "%" in original else original
    network = NetworkReader(partial(error_at, path, original))
    potentials, at = [], 0
    while block := _BLOCK.match(text, at):
        place, at = block.start(1), block.end()
        attributes = _attributes(network, block)
        if node := _NODE.fullmatch(block[1]):
            states = _strings(attributes.get("states", ""))
            if not any(states):  # unlabelled states are known by their values, or by position
                values = attributes.get("state_values", "").strip("() \t\r\n").split()
                states = values if len(values) == len(states) else [*map(str, range(len(states)))]
            network.add_variable(place, node[1], states)
            if _TRUE_NAME in attributes:
                network.names[-1:] = _strings(attributes[_TRUE_NAME])[:1] or [node[1]]
        elif potential := _POTENTIAL.fullmatch(block[1]):
            potentials.append((place, potential[1], (potential[2] or "").split(), attributes))
        elif block[1].strip().lower() != "net":
            found = " ".join(block[1].split())[:40]
            raise network.error(place, f"only discrete chance nodes are supported, not {found!r}")
    if text[at:].strip() or at == 0:
        at = len(text) - len(text[at:].lstrip())
        raise network.error(at, "expected a whole net, node or potential block")
    for place, child, parents, attributes in potentials:
        scope, shape = network.family(place, child, parents)
        words = attributes.get("data", "").replace("(", " ").replace(")", " ")
        network.add_table(place, scope, network.numbers(place, words, math.prod(shape)))
    return network.model(0, _normalise)


def _attributes(network: NetworkReader, block: re.Match[str]) -> dict[str, str]:
    attributes, at, body = {}, 0, block[2]
    while found := _ATTRIBUTE.match(body, at):
        attributes[found[1].lower()], at = found[2], found.end()
    if body[at:].strip():
        raise network.error(block.end(2) - len(body[at:].lstrip()), "expected: NAME = VALUE;")
    return attributes


def _strings(value: str) -> list[str]:
    def unescape(match: re.Match[str]) -> str:
        return "\n" if match[1] == "n" else match[1]

    if "\\" not in value:
        return value.split('"')[1::2]
    return [re.sub(r"\\(.)", unescape, word[1:-1]) for word in re.findall(_QUOTED, value)]


def _normalise(entries: Array, widths: Array) -> None:
    """Hugin takes a row as proportions. One that misses 1 only by rounding stays as written."""
    with np.errstate(over="ignore", invalid="ignore"):
        totals = np.add.reduceat(entries, widths.cumsum() - widths)
    scales = (np.abs(totals - 1) > ROUNDING) & (totals > 0) & (totals < np.inf)
    entries /= np.repeat(np.where(scales, totals, 1), widths)


def encode(model: Model, path: FilePath) -> bytes:
    network, prefix = network_of(model, path), "node"
    while any(name.startswith(prefix) for name in network.names):
        prefix += "_"
    ids = [n if _IDENTIFIER.fullmatch(n) else f"{prefix}{v}" for v, n in enumerate(network.names)]
    blocks = ["net\n{\n}\n"]
    for node, name, states in zip(ids, network.names, network.states, strict=True):
        keys = () if node == name else ("label", _TRUE_NAME)
        named = "".join([f"  {key} = {_quoted(name)};\n" for key in keys])
        listed = " ".join(map(_quoted, states))
        blocks.append(f"node {node}\n{{\n  states = ({listed});\n{named}}}\n")
    for node, parents, rows in zip(ids, network.parents, network.rows(b" "), strict=True):
        for parent in reversed(parents):  # each level goes without its outermost brackets
            size = len(network.states[parent])
            rows = [
                "(" + ")\n    (".join(rows[i : i + size]) + ")" for i in range(0, len(rows), size)
            ]
        given = f" | {' '.join([ids[p] for p in parents])}" if parents else ""
        blocks.append(f"potential ({node}{given})\n{{\n  data = ({rows[0]});\n}}\n")
    return "".join(blocks).encode()


def _quoted(name: str) -> str:
    return '"' + name.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
