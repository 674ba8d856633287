"""The `fgraph-vision` command. Each module adds its commands, and imports little until one runs."""

import os
import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress

import fgraph as fg
from fgraph.commands import Parser
from vision.cli import categorize, segmentation, single, view


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status. Without `arguments`, it takes the process as its own."""
    parser = Parser(prog="fgraph-vision", description="Labels the pixels of images.")
    parser.add_argument("--version", action="version", version=f"fgraph {fg.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (segmentation, single, view, categorize):
        module.add_commands(commands)
    return _run_as_process(parser) if arguments is None else parser.run(arguments)


def _run_as_process(parser: Parser) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a writer clears up
    status = parser.run(None)
    if status and threading.active_count() > 1:
        # Python's own exit aborts if an abandoned job is still inside OpenCV.
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(status)
    return status
