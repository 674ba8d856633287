"""The `fgraph` command."""

from collections.abc import Sequence

import fgraph as fg
from fgraph.cli import draw, fit, info, solve
from fgraph.commands import Parser


def main(arguments: Sequence[str] | None = None) -> int:
    return _parser().run(arguments)


def _parser() -> Parser:
    parser = Parser(prog="fgraph", description="Inference on discrete factor graphs.")
    parser.add_argument("--version", action="version", version=f"fgraph {fg.__version__}")
    parser.set_defaults(blame="model")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    solve.add_arguments(commands.add_parser("solve", help="answer a question about a model"))
    fit.add_arguments(commands.add_parser("fit", help="learn a Bayesian network's tables"))
    info.add_arguments(commands.add_parser("info", help="describe a model"))
    draw.add_arguments(commands.add_parser("draw", help="draw a model"))
    convert = commands.add_parser("convert", help="write a model in another format")
    convert.add_argument("model", metavar="IN")
    convert.add_argument("output", metavar="OUT")
    convert.set_defaults(run=lambda args: fg.write(fg.read(args.model), args.output))
    return parser
