"""`fgraph solve`."""

import argparse
import contextlib
import dataclasses
import os
import sys
from collections.abc import Callable
from typing import Any

import fgraph as fg
from fgraph.commands import as_sheet
from fgraph.graph.factor_graph import model_of
from fgraph.io.files import extension_of, write_bytes

# By their names in `fgraph`, which imports each when it is used.
_TASKS = {"mar": "marginals", "map": "most_probable", "mmap": "marginal_map", "pr": "log_partition"}
_SOLVERS = {
    "auto": "BP",  # only if BP's options are given
    "junction-tree": "JunctionTree",
    "contraction": "Contraction",
    "bp": "BP",
    "trws": "TRWS",
    "branch-and-bound": "BranchAndBound",
    "expansion": "Expansion",
    "local-search": "LocalSearch",
    "join-graph": "JoinGraph",
    "mini-buckets": "MiniBuckets",
    "tree-reweighted": "TreeReweighted",
    "mean-field": "MeanField",
    "gibbs": "Gibbs",
}
SEVERAL: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
_SCHEDULES = ("parallel", "sequential", "residual")
_SEPARATORS = {".csv": ",", ".tsv": "\t"}
# Names that promise something other than a result in the UAI competitions' text.
_OTHER_FORMATS = (
    ".xlsx .xls .ods .parquet .feather .h5 .mat .npy .npz .pkl .pickle .yaml .yml .toml .jsonl "
    ".html .xml .png .jpg .svg .pdf .dot .bif .xmlbif .bifxml .net .fg .alist .zip "
    ".xdsl .wcsp .cfn .cnf .wcnf"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("--evidence", metavar="FILE", help="UAI evidence")
    parser.add_argument("--query", metavar="FILE", help="for mmap: a count, then variable ids")
    parser.add_argument(
        "--observe",
        metavar="NAME=STATE",
        help="names, or else ids and state indices",
        **SEVERAL,
    )
    parser.add_argument("--rows", metavar="FILE", help="a CSV file with a case on each line")
    parser.add_argument(
        "--keep",
        metavar="COLUMN",
        help="with --rows: columns, such as ids, that are copied to the result",
        **SEVERAL,
    )
    parser.add_argument(
        "--ignore", metavar="COLUMN", help="with --rows: columns that are no evidence", **SEVERAL
    )
    add_missing_argument(parser)
    parser.add_argument(
        "--allow-impossible",
        action="store_true",
        help="with --rows: leave the answers to an impossible case empty",
    )
    parser.add_argument(
        "--task",
        type=str.lower,
        choices=_TASKS,
        default="mar",
        help="marginals (the default), the most probable assignment, that of the --query "
        "variables alone, or log Z",
    )
    parser.add_argument(
        "--solver",
        type=str.lower,
        choices=[*_SOLVERS, *_SCHEDULES],
        default="auto",
        help="a schedule's name means BP with that schedule",
    )
    parser.add_argument("--damping", type=float, help="for BP: the weight of the old message")
    parser.add_argument("--tol", type=float, help="the change at which to stop")
    parser.add_argument("--max-iter", type=int, metavar="N", help="the most sweeps")
    parser.add_argument("--time-limit", type=float, metavar="S", help="seconds for the solver")
    parser.add_argument("--threads", type=int, metavar="N", help="all cores by default")
    parser.add_argument("--json", action="store_true", help="print or write JSON")
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="write the result as .json, .csv or .tsv, or else in the UAI competitions' format",
    )
    parser.set_defaults(run=run)


def add_missing_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--missing",
        metavar="TEXT",
        help="what stands for a gap in the rows, as an empty cell does",
        **SEVERAL,
    )


def check_spares_inputs(output: str, *sources: str | None) -> None:
    for source in filter(None, sources):
        if os.path.isfile(output) and os.path.samefile(source, output):
            raise fg.FormatError(f"{output}: the result would replace an input; rename it")


def run(args: argparse.Namespace) -> None:
    from fgraph.io.evidence import read_query
    from fgraph.solvers.progress_bar import ProgressBar

    if (args.task == "mmap") != (args.query is not None):
        raise fg.FormatError("--task mmap and --query FILE go together")
    solver, extension = _solver(args), _checked_extension(args)
    if args.rows is None and (args.keep or args.ignore or args.missing or args.allow_impossible):
        raise fg.FormatError(
            "--keep, --ignore, --missing and --allow-impossible go with --rows FILE"
        )
    if args.rows is not None and (args.json or (args.output and extension not in _SEPARATORS)):
        raise fg.FormatError("with --rows, the result is a .csv or .tsv file, or CSV on stdout")
    sums_solutions = args.task != "map" and extension_of(args.model) == ".cnf"
    graph = _observed(fg.read(args.model, hard=sums_solutions), args)
    if not model_of(graph).is_plain:
        raise fg.FactorGraphError("holds a batch or a union; solve it in Python, after fg.read")
    asked = [] if args.query is None else [read_query(args.query, graph.n_variables)]
    bar, best = ProgressBar() if sys.stderr.isatty() else None, None

    def follow(progress: "fg.Progress") -> None:
        nonlocal best
        best = progress.best
        if bar:
            bar(progress)

    def solved(graph: fg.FactorGraph) -> Any:
        with contextlib.closing(bar) if bar else contextlib.nullcontext():
            return getattr(fg, _TASKS[args.task])(
                graph,
                *asked,
                solver=solver,
                time_limit=args.time_limit,
                threads=args.threads,
                progress=follow if args.task in ("map", "mmap") else bar,
            )

    if args.rows is not None:
        return _solve_rows(graph, solved, args, _SEPARATORS.get(extension, ","))
    try:
        result = solved(graph)
    except KeyboardInterrupt:
        if best is not None:
            print("fgraph: interrupted; this is the best assignment so far", file=sys.stderr)
            _write(best, args, extension)
        raise
    _write(result, args, extension)


def _solve_rows(
    graph: fg.FactorGraph,
    solved: Callable[[fg.FactorGraph], Any],
    args: argparse.Namespace,
    separator: str,
) -> None:
    from fgraph.cli import rows
    from fgraph.io.cases import read_cases

    cases = read_cases(args.rows)
    with cases.blamed():
        batch = graph.condition_rows(
            rows.evidence_in(
                cases, graph, args.ignore, "--keep or --ignore", args.missing, args.keep
            ),
            on_impossible="nan" if args.allow_impossible else "raise",
        )
        text = rows.as_csv(solved(batch), cases, args, separator)
    if args.output is None:
        sys.stdout.write(text)
    else:
        write_bytes(args.output, as_sheet(text))


def _write(result: Any, args: argparse.Namespace, extension: str) -> None:
    from fgraph.cli import report
    from fgraph.io import answers

    if args.output is None:
        print(report.as_json(result) if args.json else report.as_text(result))
    elif args.json or extension == ".json":
        write_bytes(args.output, f"{report.as_json(result)}\n".encode())
    elif extension in _SEPARATORS:
        write_bytes(args.output, as_sheet(report.as_csv(result, _SEPARATORS[extension])))
    else:
        write_bytes(args.output, answers.encode(result))


def _checked_extension(args: argparse.Namespace) -> str:
    if args.output is None:
        return ""
    extension = extension_of(args.output)
    if extension in _OTHER_FORMATS.split() or (args.json and extension in _SEPARATORS):
        choice = (
            ".json" if args.json else ".json, .csv, .tsv, or .MAR, .MPE, .MMAP or .PR for UAI text"
        )
        raise fg.FormatError(f"{args.output}: the result's name should end in {choice}")
    check_spares_inputs(args.output, args.model, args.evidence, args.query, args.rows)
    return extension


def _solver(args: argparse.Namespace) -> Any:
    given = {name: getattr(args, name) for name in ("damping", "tol", "max_iter")}
    options = {name: value for name, value in given.items() if value is not None}
    if args.solver in _SCHEDULES:
        return fg.BP(args.solver, **options)
    if args.solver == "auto" and not options:
        return None
    kind = getattr(fg, _SOLVERS[args.solver])
    for name in options.keys() - {field.name for field in dataclasses.fields(kind)}:
        raise fg.FactorGraphError(f"{args.solver} takes no --{name.replace('_', '-')}")
    return kind(**options)


def _observed(graph: fg.FactorGraph, args: argparse.Namespace) -> fg.FactorGraph:
    if args.evidence:
        evidence = fg.read_evidence(args.evidence)
        try:
            graph = graph.condition(evidence)
        except fg.FactorGraphError as error:
            raise fg.FormatError(f"{args.evidence}: {error}") from None
    if not args.observe:
        return graph
    names = {str(name): name for name in graph.names if not isinstance(name, int)}
    for observation in args.observe:
        # Names may hold "=" themselves, as in the state ">=7.5".
        cuts = [i for i, character in enumerate(observation) if character == "="]
        if not cuts:
            raise fg.FactorGraphError(f"--observe takes NAME=STATE, not {observation!r}")
        cut = next((i for i in cuts if observation[:i] in names), cuts[0])
        name, state = observation[:cut], observation[cut + 1 :]
        variable = names.get(name, int(name) if name.isdecimal() else name)
        with contextlib.suppress(fg.FactorGraphError):  # as a name, before it is tried as an index
            graph = graph.condition({variable: state})
            continue
        graph = graph.condition({variable: int(state) if state.isdecimal() else state})
    return graph
