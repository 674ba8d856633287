"""Sphinx's configuration. The source is the whole repository, so one link works in both places."""

import re

from docutils.utils import new_document
from myst_parser.parsers.sphinx_ import MystParser
from sphinx.util.docutils import SphinxDirective

NAVIGATION = {
    "Getting started": """docs/install docs/tutorial docs/image-tutorial examples/README
        docs/painting docs/migrating""",
    "The engine": """docs/graphs docs/constraints docs/inference docs/solvers docs/learning
        docs/tagging docs/pytorch docs/networks docs/dynamic docs/files""",
    "Images": """docs/segmentation docs/datasets docs/size-and-brightness docs/default-preset
        docs/pyramids docs/patches docs/volumes docs/measurements
        docs/descriptors docs/scribble docs/refine docs/categorisation docs/viewer""",
    "Commands, limits and speed": "docs/command-line docs/limits docs/benchmarks docs/survey",
    "Development": "docs/extending CONTRIBUTING docs/architecture docs/kernels CHANGELOG",
    "API reference": "docs/reference/*",
}

project = html_title = "fgraph"
root_doc = "README"
include_patterns = ["*.md", "examples/*.md", "docs/**"]
exclude_patterns = [".*", "build"]  # so that no time goes on searching them
extensions = ["myst_parser", "sphinx.ext.autodoc"]
myst_heading_anchors = 4
smartquotes = False  # docstrings quote strings that readers will copy

html_theme = "furo"
html_extra_path = ["index.html"]
html_copy_source = html_show_copyright = False
toc_object_entries_show_parents = "hide"

autodoc_typehints = "none"  # aliases such as `Array` would be spelt out at great length
autodoc_default_options = {
    "members": True,
    "undoc-members": True,
    "inherited-members": (
        "BaseEstimator, BaseException, ClassifierMixin, Module, _MetadataRequester, tuple"
    ),
}


def add_navigation(app, name, source):
    """Added here, so that the README stays plain Markdown."""
    if name == root_doc:
        for caption, pages in NAVIGATION.items():
            lines = ["```{toctree}", ":hidden:", ":glob:", f":caption: {caption}", *pages.split()]
            source[0] += "\n".join(["", *lines, "```", ""])


class Markdown(SphinxDirective):
    """autodoc expects reStructuredText, and the docstrings are Markdown."""

    has_content = True

    def run(self):
        document = new_document(self.env.docname, self.state.document.settings)
        MystParser().parse("\n".join(self.content), document)
        return document.children


def as_markdown(app, kind, name, value, options, lines):
    """Also makes a list of the lines that begin with `option:`, which would run together."""
    if any(lines):
        listed = [re.sub(r"^([a-z]\w*(?:, \w+)*): ", r"- `\1`: ", line) for line in lines]
        lines[:] = [".. markdown::", "", *(f"   {line}" for line in listed), ""]


def skip_requests(app, kind, name, value, skip, options):
    """scikit-learn adds a `set_..._request` method for each of an estimator's own."""
    return name.endswith("_request") or None


def setup(app):
    app.add_directive("markdown", Markdown)
    app.connect("source-read", add_navigation)
    app.connect("autodoc-process-docstring", as_markdown)
    app.connect("autodoc-skip-member", skip_requests)
