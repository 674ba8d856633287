"""`fgraph solve --rows`: a row of answers for each case in a CSV file."""

import argparse
import csv
import io
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

import fgraph as fg
from fgraph.commands import as_cell
from fgraph.graph.factor_graph import compact_model_of
from fgraph.io.cases import USUAL_GAPS, CaseFile, replaced
from fgraph.io.records import Field, records


def evidence_in(
    cases: CaseFile,
    graph: fg.FactorGraph,
    others: Sequence[str],
    option: str,
    missing: Sequence[str],
    kept: Sequence[str] = (),
) -> dict[str, Sequence[str]]:
    """The columns but for `others`, and for those of `kept` that are no variables."""
    names = compact_model_of(graph).structure.names
    labels = set(map(str, names.labels()))
    cases.check_has(kept)
    columns = cases.without([*others, *(h for h in kept if h not in labels)], missing)
    unguarded = {as_cell(h): h for h in labels - columns.keys() if as_cell(h) not in labels}
    columns = {unguarded.get(heading, heading): cells for heading, cells in columns.items()}
    try:
        variables = names.column_ids(list(columns))
    except fg.FactorGraphError as error:
        raise fg.FactorGraphError(f"{error}, or name it after {option}") from None
    for variable, (heading, cells) in zip(variables, list(columns.items()), strict=True):
        states = names.states_of.get(variable, ())
        # A state's own name comes first, then its form in a result, then a usual word for a gap.
        meant = dict.fromkeys(USUAL_GAPS, "") | {as_cell(state): state for state in states}
        meant = {text: meant[text] for text in meant.keys() - states}
        columns[heading] = cases.with_points(replaced(cells, meant), states)
    return columns


def as_csv(result: Any, cases: CaseFile, args: argparse.Namespace, separator: str) -> str:
    """The kept columns, then the answers, then how good they are. Impossible rows have none."""
    columns: list[tuple[str, list[str]]] = []
    if isinstance(result, fg.Marginals):
        for name, table in result.to_dict().items():
            names = result._model.structure.names
            states = names.state_labels(names.id(name), table.shape[1])
            columns += [(f"{name}={s}", _texts(p)) for s, p in zip(states, table.T, strict=True)]
    elif isinstance(result, fg.Assignment):
        for name, states in result.to_dict().items():
            text_of = {s: "" if s in (None, -1) else as_cell(str(s)) for s in set(states)}
            columns.append((str(name), list(map(text_of.__getitem__, states))))
    score, flag = ("log_score", "optimal") if args.task in ("map", "mmap") else ("log_z", "exact")
    columns.append((score, _texts(getattr(result, score))))
    columns.append((flag, list(map(str, getattr(result, flag).tolist()))))
    answers = dict(columns)
    kept = [
        (f"{heading} (given)" if heading in answers else heading, list(map(as_cell, cells)))
        for heading, cells in cases.columns.items()
        if heading in ("", *args.keep)
    ]
    text, (headings, cells) = io.StringIO(), zip(*kept, *columns, strict=True)
    csv.writer(text, delimiter=separator).writerows(
        itertools.chain([map(as_cell, headings)], zip(*cells, strict=True))
    )
    return text.getvalue()


def _texts(numbers: Any) -> list[str]:
    """A spreadsheet has no number for NaN, and would take -inf for a formula."""
    is_finite = np.isfinite(numbers)
    texts = records(len(numbers), Field(np.where(is_finite, numbers, 0))).decode().split()
    for row in np.flatnonzero(~is_finite):
        texts[row] = ""
    return texts
