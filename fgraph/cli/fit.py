"""`fgraph fit`."""

import argparse
import shlex
import sys
from collections.abc import Sequence
from typing import Any

import fgraph as fg
from fgraph.cli.solve import SEVERAL, add_missing_argument, check_spares_inputs
from fgraph.io import writer_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", nargs="?", help="a network to start from")
    parser.add_argument("--arcs", metavar="FILE", help="or a CSV file with the headings from, to")
    parser.add_argument("--rows", metavar="FILE", required=True, help="a CSV file of cases")
    parser.add_argument("-o", "--output", metavar="FILE", required=True, help="the fitted network")
    parser.add_argument("--prior", type=float, default=1.0, help="added to every count (1)")
    parser.add_argument(
        "--hidden", metavar="NAME=N", help="with --arcs: a variable's number of states", **SEVERAL
    )
    parser.add_argument("--fixed", metavar="NAME", help="variables whose tables stay", **SEVERAL)
    parser.add_argument("--free-zeros", action="store_true", help="let MODEL's zeros change")
    parser.add_argument("--ignore", metavar="COLUMN", help="columns to leave out", **SEVERAL)
    parser.add_argument("--weight", metavar="COLUMN", help="how often each row counts")
    add_missing_argument(parser)
    parser.add_argument("--max-iter", type=int, metavar="N", help="the most passes over the rows")
    parser.add_argument("--tol", type=float, help="the relative gain at which to stop")
    parser.add_argument("--seed", type=int, metavar="N", help="for hidden variables' starts (0)")
    parser.add_argument("--threads", type=int, metavar="N", help="all cores by default")
    parser.set_defaults(run=run, blame="rows")


def run(args: argparse.Namespace) -> None:
    from fgraph.cli.rows import evidence_in
    from fgraph.graph.factor_graph import compact_model_of
    from fgraph.graph.network import NotANetworkError, families_of
    from fgraph.io.cases import read_cases
    from fgraph.learn.networks import fit_network

    if (args.model is None) == (args.arcs is None) or (args.model and args.hidden):
        raise fg.FormatError("give either MODEL, or --arcs FILE and perhaps --hidden")
    writer_of(args.output)
    check_spares_inputs(args.output, args.model, args.arcs, args.rows)
    cases, others = read_cases(args.rows), args.ignore + [args.weight] * bool(args.weight)
    network: Any = fg.read(args.model) if args.model else _arcs(args.arcs)
    try:
        if args.model:
            families_of(compact_model_of(network).structure)
    except NotANetworkError as error:
        raise fg.FormatError(f"{args.model}: {error}") from None
    given = {name: getattr(args, name) for name in ("max_iter", "tol", "seed", "threads")}
    with cases.blamed():
        if args.model:
            rows = evidence_in(cases, network, others, "--ignore", args.missing)
        else:
            rows = {h: cases.with_points(c) for h, c in cases.without(others, args.missing).items()}
            _check_possible_gaps(rows, args.missing)
        weights = _weights(cases.with_points(cases.columns[args.weight])) if args.weight else None
        fitted = fit_network(
            network,
            rows,
            args.prior,
            states=dict(map(_hidden, args.hidden)) or None,
            fixed=args.fixed,
            keep_zeros=not args.free_zeros,
            sample_weight=weights,
            progress=sys.stderr.isatty(),
            **{name: value for name, value in given.items() if value is not None},
        )
    fg.write(fitted, args.output)


def _arcs(path: str) -> list[tuple[str, str]]:
    from fgraph.io.cases import read_cases
    from fgraph.learn.arcs import arcs_in

    table = read_cases(path)
    with table.blamed():
        return list(filter(any, arcs_in(table.columns)))


def _hidden(text: str) -> tuple[str, int]:
    name, _, count = text.rpartition("=")
    if not (name and count.isdecimal()):
        raise fg.FormatError(f"--hidden takes NAME=N, with a number of states, not {text!r}")
    return name, int(count)


def _weights(cells: Sequence[str]) -> list[float]:
    from fgraph.graph.values import are_numbers

    for row, cell in enumerate(cells):
        if not (are_numbers([cell]) and 0 <= float(cell) < float("inf")):
            raise fg.FactorGraphError(f"row {row}: a weight is a number from 0, not {cell!r}")
    return list(map(float, cells))


def _check_possible_gaps(columns: dict[str, Sequence[str]], missing: Sequence[str]) -> None:
    """Without a model, only the user knows whether NA is a gap or North America."""
    from fgraph.io.cases import USUAL_GAPS

    found = {word: h for h, cells in columns.items() for word in USUAL_GAPS.intersection(cells)}
    if found and "" not in missing:
        words = sorted(found)
        raise fg.FactorGraphError(
            f"row {columns[found[words[0]]].index(words[0])}: {words[0]} in column "
            f"{found[words[0]]!r} could be a gap or a state; for gaps give --missing "
            f"{shlex.join(words)}, and for states give --missing ''"
        )
