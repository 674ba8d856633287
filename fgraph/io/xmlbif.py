"""XMLBIF. In a table, the variable's own state changes fastest, or in version 0.2 slowest."""

import functools
import html
import math
import re
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from fgraph._support.types import FilePath
from fgraph.errors import FormatError
from fgraph.graph.model import Model
from fgraph.io.conditionals import network_of
from fgraph.io.files import as_text, read_bytes
from fgraph.io.networks import NetworkReader

_OLDER_TAGS = {"VALUE": "OUTCOME", "PROBABILITY": "DEFINITION"}
_OWN_ENCODING = re.compile(rb"""<\?xml[^>]*encoding=["'](?!(?i:utf|us-ascii))""")
_DECLARATION = re.compile(r"<\?xml\s[^>]*>", re.IGNORECASE)  # version 0.2 has it in capitals
_UNESCAPED = re.compile(r"<(?=[\d\s=.-])|&(?!#?\w+;)")
_NOT_XML = re.compile("[\0-\x08\x0b-\x1f]")
_START = """<?xml version='1.0' encoding='utf-8'?>
<BIF VERSION="0.3">
  <NETWORK>
    <NAME>unknown</NAME>
"""


def read(path: FilePath) -> Model:
    root = parsed(path)
    network = NetworkReader(lambda place, cause: FormatError(f"{path}: {place}: {cause}"))
    found = _children(root).get("NETWORK", [])
    if len(found) != 1:
        raise network.error(f"<{root.tag}>", f"expected one <NETWORK>, found {len(found)}")
    elements = _children(found[0])
    version = {key.upper(): value for key, value in root.attrib.items()}.get("VERSION")
    is_older = version == "0.2" or (
        version is None and any(tag.tag.upper().endswith("PROBABILITY") for tag in found[0])
    )
    for i, element in enumerate(elements.get("VARIABLE", ())):
        place, kind, texts = f"<VARIABLE> {i + 1}", element.get("TYPE", "nature"), _texts(element)
        if kind.lower() not in ("nature", "discrete", "chance"):
            raise network.error(place, f"variables of type {kind!r} are not supported")
        network.add_variable(place, _one(network, place, texts, "NAME"), texts.get("OUTCOME", []))
    for i, element in enumerate(elements.get("DEFINITION", ())):
        place, texts = (
            f"<DEFINITION> {i + 1}" if not is_older else f"table {i + 1} of XMLBIF 0.2",
            _texts(element),
        )
        child = _one(network, place, texts, "FOR")
        scope, shape = network.family(place, child, texts.get("GIVEN", []))
        words = _one(network, place, texts, "TABLE")
        table = network.numbers(place, words, math.prod(shape))
        network.add_table(place, scope, table.reshape(shape[-1], -1).T if is_older else table)
    return network.model("<NETWORK>")


def parsed(path: FilePath) -> Element:
    source: bytes | str = (data := read_bytes(path).lstrip())
    if not _OWN_ENCODING.match(data):  # an editor changes the encoding, but not its declaration
        text = as_text(data, path).lstrip()
        source = text[found.end() :] if (found := _DECLARATION.match(text)) else text
        if "<PROPERTY>software aGrUM" in source[:1000]:  # which does not escape the state <5
            source = _UNESCAPED.sub(lambda match: html.escape(match[0]), source)
    try:
        return ElementTree.fromstring(source)
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise FormatError(f"{path}: not well-formed XML: {error}") from None


@functools.lru_cache(32)
def _standard(tag: str) -> str:
    name = tag.rpartition("}")[2].upper()
    return _OLDER_TAGS.get(name, name)


def _children(element: Element) -> dict[str, list[Element]]:
    by_tag: dict[str, list[Element]] = {}
    for child in element:
        by_tag.setdefault(_standard(child.tag), []).append(child)
    return by_tag


def _texts(element: Element) -> dict[str, list[str]]:
    by_tag: dict[str, list[str]] = {}
    for child in element:
        text = "".join(child.itertext()) if len(child) else child.text or ""
        by_tag.setdefault(_standard(child.tag), []).append(text.strip())
    return by_tag


def _one(network: NetworkReader, place: str, texts: dict[str, list[str]], tag: str) -> str:
    found = texts.get(tag, [])
    if len(found) != 1:
        raise network.error(place, f"expected one <{tag}>, found {len(found)}")
    return found[0]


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
