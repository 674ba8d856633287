"""A small Bayesian network as SVG, for notebooks: arrows run down, and bars show probabilities."""

import itertools
import re
import unicodedata
from collections.abc import Callable
from html import escape

import numpy as np

from fgraph._support.types import Array
from fgraph.errors import FactorGraphError
from fgraph.graph.model import Model
from fgraph.graph.network import check_conditional, families_of

_MOST_VARIABLES, _MOST_ARCS, _MOST_ENTRIES = 40, 120, 2**20
_MOST_BARS, _LONGEST_NAME = 8, 24
# In pixels.
_LETTER, _LINE, _TITLE, _PADDING, _BAR, _PERCENT, _APART, _BETWEEN = 7.2, 16, 22, 7, 50, 46, 16, 44
_INK, _BLUE, _AMBER = "#222", ("#dbe9f6", "#3b6ea5"), ("#fbe7c0", "#b9770e")


def picture(
    model: Model, marginal_of: Callable[[int], Array | None] = lambda _: None
) -> str | None:
    """None unless the model is a small network. Variables with evidence are amber."""
    structure, n = model.structure, len(model.structure.n_states)
    if not (0 < n <= _MOST_VARIABLES and model.is_plain):
        return None
    if len(structure.scope) - n > _MOST_ARCS or structure.table_sizes().sum() > _MOST_ENTRIES:
        return None
    try:
        families = families_of(structure, may_have_soft_evidence=True)
        check_conditional(model, families)
    except FactorGraphError:
        return None
    has_evidence = np.isin(np.arange(n), structure.scope[structure.scope_start[n] :])
    if model.allowed is not None:
        has_evidence |= ~np.logical_and.reduceat(model.allowed, structure.state_start[:-1])
    if model.observed is not None:
        has_evidence |= model.observed >= 0
    titles = [str(structure.names.label(v)) for v in range(n)]
    bars = [_bars(model, v, marginal_of(v)) for v in range(n)]
    sizes = [_size(title, own) for title, own in zip(titles, bars, strict=True)]
    depths, paths = _layers([families.parents(v) for v in range(n)], families.depths())
    widths, heights = np.array(sizes + [(0, 0)] * (len(depths) - n), float).T
    x = _centres(depths, paths, widths)
    tallest = np.array([heights[depths == layer].max() for layer in range(depths.max() + 1)])
    bottom = np.cumsum(tallest + _BETWEEN)[depths] - _BETWEEN + _PADDING
    top = bottom - tallest[depths]
    parts = []
    for path in paths:
        child = path[-1]
        rivals = sorted((other[-2] for other in paths if other[-1] == child), key=lambda u: x[u])
        landing = x[child] + widths[child] * (
            (rivals.index(path[-2]) + 1) / (len(rivals) + 1) - 0.5
        )
        stops = [(x[u], top[u], bottom[u]) for u in path[:-1]] + [(landing, top[child] - 7, 0)]
        parts.append(_arrow(top[path[0]] + heights[path[0]], stops))
    for v in range(n):
        corner = f"translate({x[v] - widths[v] / 2:.1f} {top[v]:.1f})"
        box = _box(titles[v], bars[v], sizes[v], _AMBER if has_evidence[v] else _BLUE)
        parts.append(f'<g transform="{corner}">{box}</g>')
    width, height = (x + widths / 2).max() + _PADDING, bottom.max() + _PADDING
    # The classes stop MathJax from reading a name between dollar signs as a formula.
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" class="tex2jax_ignore mathjax_ignore" '
        f'width="{width:.0f}" height="{height:.0f}" viewBox="0 0 {width:.0f} {height:.0f}" '
        f'style="max-width: 100%; height: auto" font-family="sans-serif" font-size="12" '
        f'fill="{_INK}">{"".join(parts)}</svg>'
    )


def _bars(model: Model, variable: int, probabilities: Array | None) -> list[tuple[str, float]]:
    """Of many states, the likeliest get a bar each and the rest share one."""
    if probabilities is None or np.isnan(probabilities).any():
        return []
    labels = model.structure.names.state_labels(variable, len(probabilities))
    count = len(labels) if len(labels) <= _MOST_BARS else _MOST_BARS - 1
    shown, rest = np.split(np.argsort(-probabilities, kind="stable"), [count])
    found = [(str(labels[state]), float(probabilities[state])) for state in np.sort(shown)]
    return found + [(f"{len(rest)} others", float(probabilities[rest].sum()))] * (len(rest) > 0)


def _layers(parents: list[list[int]], depths: list[int]) -> tuple[Array, list[list[int]]]:
    """Each node's layer, and each arc's nodes: it gets an unseen one in each layer it crosses."""
    arcs = [(parent, v) for v, own in enumerate(parents) for parent in own]
    for v in sorted(range(len(parents)), key=lambda v: -depths[v]):
        depths[v] = min((depths[c] - 1 for p, c in arcs if p == v), default=depths[v])
    paths = []
    for parent, child in arcs:
        crossed = range(depths[parent] + 1, depths[child])
        paths.append([parent, *range(len(depths), len(depths) + len(crossed)), child])
        depths += crossed
    return np.array(depths), paths


def _centres(depths: Array, paths: list[list[int]], widths: Array) -> Array:
    """Sweeps up and down, moving each layer's nodes as near to their neighbours as they fit."""
    links = np.zeros((len(depths), len(depths)), bool)
    for u, v in itertools.chain.from_iterable(map(itertools.pairwise, paths)):
        links[u, v] = links[v, u] = True
    layers = [np.flatnonzero(depths == layer) for layer in range(depths.max() + 1)]
    x = np.zeros(len(depths))
    for sweep in range(16):
        direction = 1 if sweep % 2 == 0 else -1
        for nodes in layers[::direction]:
            pulls = links[nodes] & ((depths == depths[nodes[0]] - direction) | (sweep >= 10))
            wanted = (pulls @ x + 0.01 * x[nodes]) / (pulls.sum(axis=1) + 0.01)
            order = np.argsort(wanted, kind="stable")
            room = widths[nodes[order]] + _APART
            packed = room.cumsum() - room / 2
            shifts = wanted[order] - packed  # nodes do not overlap if these never fall
            rising = np.maximum.accumulate(shifts) + np.minimum.accumulate(shifts[::-1])[::-1]
            x[nodes[order]] = packed + rising / 2
    centres: Array = x - (x - widths / 2).min() + _PADDING
    return centres


def _arrow(start: float, stops: list[tuple[float, float, float]]) -> str:
    """A stop is an x, and the top and bottom of its layer. Curves keep between the layers."""
    line = f"M{stops[0][0]:.1f} {start:.1f}"
    for (x, _, bottom), (next_x, top, _) in itertools.pairwise(stops):
        middle = (bottom + top) / 2
        line += (
            f"V{bottom:.1f}C{x:.1f} {middle:.1f} {next_x:.1f} {middle:.1f} {next_x:.1f} {top:.1f}"
        )
    head = f"M{stops[-1][0] - 3.5:.1f} {stops[-1][1]:.1f}h7l-3.5 7z"
    return f'<path d="{line}" fill="none" stroke="#888"/><path d="{head}" fill="#888"/>'


def _size(title: str, bars: list[tuple[str, float]]) -> tuple[float, float]:
    row = max((_width(label) + _PADDING + _BAR + _PERCENT for label, _ in bars), default=0)
    height = _TITLE + (len(bars) * _LINE + _PADDING if bars else 0)
    return max(1.1 * _width(title), row) + 2 * _PADDING, height


def _box(
    title: str, bars: list[tuple[str, float]], size: tuple[float, float], colours: tuple[str, str]
) -> str:
    (width, height), (pale, strong) = size, colours
    frame, left = f'width="{width:.1f}" rx="4"', width - _PADDING - _PERCENT - _BAR
    parts = [
        f'<rect {frame} height="{height}" fill="#fff"/>',
        f'<rect {frame} height="{_TITLE}" fill="{pale}"/>',
        f'<rect {frame} height="{height}" fill="none" stroke="{strong}"/>',
        _text(title, width / 2, 15, 'text-anchor="middle" font-weight="bold"'),
    ]
    for i, (label, p) in enumerate(bars):
        y = _TITLE + (i + 1) * _LINE
        bar = f'<rect x="{left:.1f}" y="{y - 9}" height="10"'
        percent = "<0.1" if 0 < p < 5e-4 else ">99.9" if 0.9995 <= p < 1 else f"{100 * p:.1f}"
        parts += [
            _text(label, _PADDING, y),
            f'{bar} width="{_BAR}" fill="#eee"/>{bar} width="{_BAR * p:.1f}" fill="{strong}"/>',
            _text(f"{percent}%", width - _PADDING, y, 'text-anchor="end" font-size="11"'),
        ]
    return "".join(parts)


def _shown(name: str) -> str:
    name = re.sub("[\0-\x1f\ud800-\udfff\ufffe\uffff]", " ", name)  # XML cannot hold these
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"


def _width(name: str) -> float:
    wide = (unicodedata.east_asian_width(letter) in "WF" for letter in _shown(name))
    return _LETTER * (len(_shown(name)) + sum(wide) + 0.2 * sum(map(str.isupper, _shown(name))))


def _text(name: str, x: float, y: float, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y}" {style}>{escape(_shown(name))}</text>'
