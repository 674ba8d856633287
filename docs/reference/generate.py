"""Writes the API reference into the folder named on the command line."""

import importlib
import re
import sys
from pathlib import Path

import pdoc

MODULES = [
    "fgraph",
    "fgraph.learn",
    "fgraph.interop.torch",
    "fgraph.io.archive",
    "fgraph.io.files",
    "vision",
    "vision.datasets",
    "vision.descriptors",
    "vision.models",
    "vision.output",
    "vision.patches",
    "vision.structure",
]


def with_options_listed(docstring):
    """Markdown would run the lines that begin with `name:` together."""
    return re.sub(r"^([a-z]\w*(?:, \w+)*): ", r"- `\1`: ", docstring, flags=re.MULTILINE)


if __name__ == "__main__":
    # pdoc reads a module's dictionary, which lacks the names that load on first use.
    for module in map(importlib.import_module, MODULES):
        vars(module).update(
            {name: getattr(module, name) for name in vars(module).get("__all__", ())}
        )
    pdoc.render.configure(show_source=False, template_directory=Path(__file__).parent)
    pdoc.render.env.filters["to_markdown"] = with_options_listed
    pdoc.pdoc(*MODULES, output_directory=Path(sys.argv[1]))
