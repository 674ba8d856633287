"""GeNIe's XDSL. In a table, the variable's own state changes fastest, and then the last parent's.

Its identifiers are plain words, and a node follows its parents. Other names, and another order of
the variables, are kept in properties that other programs pass over.
"""

import json
import math
import re
from collections.abc import Sequence
from html import escape
from xml.etree.ElementTree import Element

import numpy as np

from fgraph._support.limits import max_described
from fgraph._support.types import Array, FilePath
from fgraph.errors import FormatError
from fgraph.graph.model import Model
from fgraph.graph.network import families_of
from fgraph.io.conditionals import network_of
from fgraph.io.networks import NetworkReader
from fgraph.io.xmlbif import parsed

_IDENTIFIER = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
_NAMES, _ORDER = "fgraph_names", "fgraph_order"
_LAST_CHECKED_AGRUM = (3, 3, 1)
_LOOKS = (
    '<interior color="e5f6f7" /><outline color="000080" />'
    '<font color="000000" name="Arial" size="8" />'
)


def read(path: FilePath) -> Model:
    root = parsed(path)
    network = NetworkReader(lambda place, cause: FormatError(f"{path}: {place}: {cause}"))
    if root.tag != "smile":
        raise network.error(f"<{root.tag}>", "expected <smile>")
    if root.find("dynamic") is not None:
        raise network.error("<dynamic>", "temporal plates are not supported; unroll it in GeNIe")
    nodes = root.findall("nodes/*")
    order = root.findtext(f"properties/property[@id='{_ORDER}']", "").split()
    rank = {name: i for i, name in enumerate(order)}
    nodes.sort(key=lambda node: rank.get(node.get("id", ""), len(rank)))
    places = [f"<{node.tag} id={node.get('id', '')!r}>" for node in nodes]
    for node, place in zip(nodes, places, strict=True):
        if node.tag not in _TABLES:
            raise network.error(place, f"only these nodes are supported: {', '.join(_TABLES)}")
        name, *states = (own.get("id", "").strip() for own in (node, *node.findall("state")))
        if not (name and all(states)):
            raise network.error(place, "a node and each of its states need an id")
        network.add_variable(place, name, states)
    writer = "".join(genie.get("app", "") for genie in root.iterfind("extensions/genie"))
    room = max_described(sum(len(text) for text in root.itertext()))
    for node, place, name in zip(nodes, places, network.names, strict=True):
        parents = node.findtext("parents", "").split()
        if len(parents) > 1 and writer.startswith("aGrUM"):
            _check_agrum(network, writer)
            parents.reverse()
        scope, shape = network.family(place, name, parents)
        if (room := room - math.prod(shape)) < 0:
            raise network.error(place, "the tables are past the limit on size")
        network.add_table(place, scope, _TABLES[node.tag](network, place, node, shape))
    for v, node in enumerate(nodes):
        _restore_names(network, places[v], node, v)
    return network.model("<nodes>")


def _check_agrum(network: NetworkReader, writer: str) -> None:
    """Unlike GeNIe, it has the first parent fastest. A later version may have mended that."""
    if tuple(map(int, re.findall("[0-9]{1,9}", writer)[:3])) > _LAST_CHECKED_AGRUM:
        raise network.error(
            "<genie>", f"the order of the tables from {writer} is not known; save it as .bifxml"
        )


def _listed(network: NetworkReader, place: str, node: Element, shape: list[int]) -> Array:
    return network.numbers(place, node.findtext("probabilities", ""), math.prod(shape))


def _deterministic(network: NetworkReader, place: str, node: Element, shape: list[int]) -> Array:
    states = network.states[network.id_of[node.get("id", "").strip()]]
    index_of = {state: i for i, state in enumerate(states)}
    results = [index_of.get(word, -1) for word in node.findtext("resultingstates", "").split()]
    if len(results) != math.prod(shape[:-1]) or -1 in results:
        raise network.error(place, f"expected {math.prod(shape[:-1])} of its states as results")
    table: Array = np.equal.outer(results, np.arange(shape[-1])).astype(float)
    return table


def _noisy_max(network: NetworkReader, place: str, node: Element, shape: list[int]) -> Array:
    """Each parent draws a state, as does the leak, and the earliest of them in the list wins.

    A parent's distributions come in the order of its `strengths`, which lists its states.
    """
    *counts, own = shape
    text, total = node.findtext("parameters", ""), sum(counts)
    draws = network.numbers(place, text, (total + 1) * own).reshape(-1, own)
    if not ((draws >= 0).all() and np.abs(draws.sum(axis=1) - 1).max() < 0.01):
        raise network.error(place, "each run of its parameters must be a distribution")
    none_earlier = draws[:, ::-1].cumsum(axis=1)[:, ::-1]
    strengths, table, first = node.findtext("strengths", "").split(), none_earlier[-1], 0
    for count in counts:
        usual = list(map(str, range(count)))
        order = strengths[first : first + count] if strengths else usual
        if sorted(order) != sorted(usual) or len(strengths) not in (0, total):
            raise network.error(place, "the strengths must list each state of each parent once")
        table = table[..., None, :] * none_earlier[first + np.argsort(list(map(int, order)))]
        first += count
    exactly: Array = np.abs(np.diff(table, append=0))
    return exactly


_TABLES = {"cpt": _listed, "deterministic": _deterministic, "noisymax": _noisy_max}


def _restore_names(network: NetworkReader, place: str, node: Element, variable: int) -> None:
    """Only for the identifiers that are still there: the file may have been edited since."""
    if (text := node.findtext(f"property[@id='{_NAMES}']")) is None:
        return
    try:
        own, of_state = json.loads(text)
        name = own.get(network.names[variable], network.names[variable])
        states = tuple(of_state.get(state, state) for state in network.states[variable])
        if {*map(type, (name, *states))} != {str} or len(set(states)) < len(states):
            raise ValueError
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise network.error(place, f"the property {_NAMES} is damaged; delete it") from None
    network.names[variable], network.states[variable] = name, states


def encode(model: Model, path: FilePath) -> bytes:
    network, depths = network_of(model, path), families_of(model.structure).depths()
    ids, rows = _identifiers(network.names, "Node"), network.rows(b" ")
    order = list(range(len(ids)))
    if any(parent > v for v in order for parent in network.parents[v]):
        order.sort(key=depths.__getitem__)
    nodes, looks, filled = [], [], [0] * len(ids)
    for v in order:
        name, states = network.names[v], network.states[v]
        if len(states) < 2:
            raise FormatError(f"{path}: XDSL needs at least two states, and {name!r} has one")
        state_ids = _identifiers(states, "State")
        lines = [f'<state id="{state}" />' for state in state_ids]
        if network.parents[v]:
            lines.append(f"<parents>{' '.join(ids[p] for p in network.parents[v])}</parents>")
        lines.append(f"<probabilities>{' '.join(rows[v])}</probabilities>")
        if (ids[v], *state_ids) != (name, *states):
            names = json.dumps([{ids[v]: name}, dict(zip(state_ids, states, strict=True))])
            lines.append(f'<property id="{_NAMES}">{escape(names, quote=False)}</property>')
        nodes.append("\n      ".join([f'    <cpt id="{ids[v]}">', *lines]) + "\n    </cpt>\n")
        x, y = 20 + 140 * filled[depths[v]], 20 + 90 * depths[v]
        filled[depths[v]] += 1
        shown = escape("".join(filter(str.isprintable, name)) or ids[v])
        looks.append(
            f'      <node id="{ids[v]}"><name>{shown}</name>{_LOOKS}'
            f"<position>{x} {y} {x + 110} {y + 40}</position></node>\n"
        )
    listing = f'  <properties><property id="{_ORDER}">{" ".join(ids)}</property></properties>\n'
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n<smile version="1.0" id="Network">\n'
        f"{listing * (order != sorted(order))}  <nodes>\n{''.join(nodes)}  </nodes>\n"
        '  <extensions>\n    <genie version="1.0" app="fgraph" name="Network">\n'
        f"{''.join(looks)}    </genie>\n  </extensions>\n</smile>\n"
    ).encode()


def _identifiers(names: Sequence[str], prefix: str) -> list[str]:
    """Distinct, and as like the names as they can be."""
    taken, found = set(names), list(names)
    for i, name in enumerate(names):
        if not _IDENTIFIER.fullmatch(name):
            word = re.sub("[^A-Za-z0-9_]", "_", name)
            word = word if word[:1].isalpha() else prefix + word
            while word in taken:
                word += f"_{i}"
            taken.add(word)
            found[i] = word
    return found
