"""XMLBIF 0.3. In a table, the variable's own state changes fastest."""

import functools
import html
import math
import re
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from fgraph._model import Model
from fgraph._types import FilePath
from fgraph.errors import FormatError
from fgraph.io.conditionals import network_of
from fgraph.io.files import read_bytes
from fgraph.io.networks import NetworkReader

_NOT_XML = re.compile("[\0-\x08\x0b-\x1f]")
_START = """<?xml version='1.0' encoding='utf-8'?>
<BIF VERSION="0.3">
  <NETWORK>
    <NAME>unknown</NAME>
"""


def read(path: FilePath) -> Model:
    try:
        root = ElementTree.fromstring(bytes(read_bytes(path)).lstrip())
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise FormatError(f"{path}: not well-formed XML: {error}") from None
    network = NetworkReader(lambda place, cause: FormatError(f"{path}: {place}: {cause}"))
    found = _children(root, "NETWORK")
    if len(found) != 1:
        raise network.error(f"<{root.tag}>", f"expected one <NETWORK>, found {len(found)}")
    for i, element in enumerate(_children(found[0], "VARIABLE")):
        place = f"<VARIABLE> {i + 1}"
        if element.get("TYPE", "nature").lower() not in ("nature", "discrete", "chance"):
            raise network.error(
                place, f"variables of type {element.get('TYPE')!r} are not supported"
            )
        states = _texts(element, "OUTCOME", "VALUE")
        network.add_variable(place, _one(network, place, element, "NAME"), states)
    for i, element in enumerate(_children(found[0], "DEFINITION", "PROBABILITY")):
        place = f"<DEFINITION> {i + 1}"
        child, parents = _one(network, place, element, "FOR"), _texts(element, "GIVEN")
        scope, shape = network.family(place, child, parents)
        words = _one(network, place, element, "TABLE")
        network.add_table(place, scope, network.numbers(place, words, math.prod(shape)))
    return network.model("<NETWORK>")


def _children(element: Element, *tags: str) -> list[Element]:
    return [child for child in element if child.tag.rpartition("}")[2].upper() in tags]


def _texts(element: Element, *tags: str) -> list[str]:
    return ["".join(child.itertext()).strip() for child in _children(element, *tags)]


def _one(network: NetworkReader, place: str, element: Element, tag: str) -> str:
    texts = _texts(element, tag)
    if len(texts) != 1:
        raise network.error(place, f"expected one <{tag}>, found {len(texts)}")
    return texts[0]


def encode(model: Model, path: FilePath) -> bytes:
    @functools.cache
    def escaped(name: str) -> str:
        if name != name.strip() or _NOT_XML.search(name):
            raise FormatError(f"{path}: XMLBIF cannot hold the name {name!r}")
        return html.escape(name, quote=False)

    network, blocks = network_of(model, path), [_START]
    names = list(map(escaped, network.names))
    for name, states in zip(names, network.states, strict=True):
        outcomes = "".join([f"      <OUTCOME>{escaped(state)}</OUTCOME>\n" for state in states])
        blocks.append(
            f'    <VARIABLE TYPE="nature">\n      <NAME>{name}</NAME>\n{outcomes}    </VARIABLE>\n'
        )
    for name, parents, rows in zip(names, network.parents, network.rows(b" "), strict=True):
        given = "".join([f"      <GIVEN>{names[p]}</GIVEN>\n" for p in parents])
        blocks.append(
            f"    <DEFINITION>\n      <FOR>{name}</FOR>\n{given}"
            f"      <TABLE>{' '.join(rows)}</TABLE>\n    </DEFINITION>\n"
        )
    return "".join([*blocks, "  </NETWORK>\n</BIF>\n"]).encode()
