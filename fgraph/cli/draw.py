"""`fgraph draw`: a Bayesian network as arrows, anything else as variables and factors."""

import argparse
import io
import math
from typing import Any

import fgraph as fg
from fgraph.graph import model_of
from fgraph.io.files import extension_of, write_bytes

_PICTURES = (".png", ".svg", ".pdf")
_MOST_NODES_IN_A_PICTURE = 1500


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument(
        "-o", "--output", metavar="FILE", required=True, help=".png, .svg, .pdf, or Graphviz .dot"
    )
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    extension = extension_of(args.output)
    if extension not in (*_PICTURES, ".dot", ".gv"):
        raise fg.FormatError(f"{args.output}: a drawing should end in .png, .svg, .pdf or .dot")
    network = _network(fg.read(args.model))
    if extension in _PICTURES and len(network) > _MOST_NODES_IN_A_PICTURE:
        raise fg.FactorGraphError(
            f"{len(network):,} nodes are too many for a picture, whose limit is "
            f"{_MOST_NODES_IN_A_PICTURE:,}; write a .dot file"
        )
    write_bytes(
        args.output, _picture(network, extension) if extension in _PICTURES else _dot(network)
    )


def _network(graph: fg.FactorGraph) -> Any:
    """Numbered nodes; variables have a label and factors do not."""
    import networkx as nx

    from fgraph.io.conditionals import network_of

    try:
        parents = network_of(model_of(graph), "").parents
        edges = [(parent, v) for v, own in enumerate(parents) for parent in own]
        network: Any = nx.DiGraph()
    except fg.FormatError:
        structure, n = model_of(graph).structure, graph.n_variables
        edges = [(int(v), n + f) for f in range(graph.n_factors) for v in structure.scope_of(f)]
        network = nx.Graph()
    network.add_nodes_from((v, {"label": str(name)}) for v, name in enumerate(graph.names))
    network.add_edges_from(edges)
    return network


def _dot(network: Any) -> bytes:
    keyword, arrow = ("digraph", "->") if network.is_directed() else ("graph", "--")
    lines = [f"{keyword} {{"]
    for node, label in network.nodes(data="label"):
        if label is None:
            lines.append(f'  {node} [label="", shape=square, style=filled, width=0.15];')
        else:
            text = label.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
            lines.append(f'  {node} [label="{" ".join(text.splitlines())}"];')
    lines += [f"  {a} {arrow} {b};" for a, b in network.edges]
    return "\n".join([*lines, "}", ""]).encode()


def _picture(network: Any, extension: str) -> bytes:
    import networkx as nx
    from matplotlib.figure import Figure

    # An unseen node holds separate components together.
    linked = network.to_undirected()
    components = [min(component) for component in nx.connected_components(linked)]
    linked.add_edges_from((-1, node) for node in components * (len(components) > 1))
    layout = nx.kamada_kawai_layout if len(network) <= 400 else nx.forceatlas2_layout
    position = layout(linked, pos=nx.spring_layout(linked, seed=0))
    side = min(1 + 1.2 * math.sqrt(len(network)), 30)
    figure = Figure((1.3 * side, side))
    axes, boxes = figure.add_axes((0, 0, 1, 1)), {}
    for node, label in network.nodes(data="label"):
        style = {"boxstyle": "round,pad=0.35", "fc": "#dbe9f6", "ec": "#3b6ea5"}
        if label is None:
            style = {"boxstyle": "square,pad=0.3", "fc": "#444", "ec": "#444"}
        axes.plot(*position[node])
        boxes[node] = axes.text(
            position[node][0],
            position[node][1],
            label or "   ",
            size=3 if label is None else 9,
            ha="center",
            va="center",
            bbox=style,
            parse_math=False,
        ).get_bbox_patch()
    for a, b in network.edges:
        style = {"arrowstyle": "-|>" if network.is_directed() else "-", "color": "#777"}
        ends = {"patchA": boxes[a], "patchB": boxes[b], "shrinkA": 0, "shrinkB": 0}
        axes.annotate("", position[b], position[a], arrowprops=style | ends, zorder=4)
    axes.set_axis_off()
    buffer = io.BytesIO()
    figure.savefig(buffer, format=extension[1:], dpi=90, bbox_inches="tight")
    return buffer.getvalue()
