"""Reading and writing models. The extension names the format; .gz, .xz and .bz2 are transparent."""

import importlib
from typing import Any

from fgraph._support.types import Evidence, FilePath
from fgraph.errors import FormatError
from fgraph.graph.factor_graph import FactorGraph, from_model, model_of

# Each module has `read(path)` and perhaps `encode(model, path)`, and is imported when first used.
_MODULES = {
    ".uai": "uai",
    ".lg": "uai",
    ".fg": "libdai",
    ".bif": "bif",
    ".xmlbif": "xmlbif",
    ".bifxml": "xmlbif",
    ".xml": "xmlbif",
    ".net": "hugin",
    ".xdsl": "xdsl",
    ".alist": "alist",
    ".npz": "npz",
    ".wcsp": "wcsp",
    ".cfn": "cfn",
    ".cnf": "dimacs",
    ".wcnf": "dimacs",
}


def read(path: FilePath, *, hard: bool = False) -> FactorGraph:
    """Reads a model.

    hard: for a `.cnf` file, forbids breaking a clause, which otherwise costs 1. Z is then the
        number of the formula's solutions.
    """
    from fgraph.io.files import extension_of

    module = _format_of(path)
    if hard and extension_of(path) != ".cnf":
        raise FormatError(f"{path}: hard=True is only for .cnf files")
    return from_model(module.read(path, hard) if hard else module.read(path))


def write(graph: FactorGraph, path: FilePath) -> None:
    """Writes a model. An existing file is replaced only once the new one is complete."""
    from fgraph.io.files import write_bytes

    write_bytes(path, writer_of(path)(model_of(graph), path))


def writer_of(path: FilePath) -> Any:
    """Its `encode`. A long job asks for it first, so as not to fail at the very end."""
    module = _format_of(path)
    if not hasattr(module, "encode"):
        raise FormatError(f"{path}: fgraph only reads this format; write a .LG or .npz file")
    return module.encode


def read_evidence(path: FilePath) -> dict[int, int]:
    """Reads UAI evidence, in either layout, as a mapping from variable ids to state indices."""
    from fgraph.io import evidence

    return evidence.read(path)


def write_evidence(evidence: Evidence, path: FilePath) -> None:
    """Writes a mapping from variable ids to state indices as UAI evidence."""
    from fgraph.io.evidence import encode
    from fgraph.io.files import write_bytes

    write_bytes(path, encode(evidence))


def _format_of(path: FilePath) -> Any:
    from fgraph.io.files import extension_of

    extension = extension_of(path)
    if extension not in _MODULES:
        known = ", ".join(_MODULES)
        raise FormatError(f"{path}: cannot tell the format from the name; it should end in {known}")
    return importlib.import_module(f"{__name__}.{_MODULES[extension]}")
