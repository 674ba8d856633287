"""How every command parses, reports and exits. Public, for clients with commands of their own."""

import argparse
import contextlib
import os
import re
import signal
import sys
import threading
import warnings
from collections.abc import Sequence
from typing import NoReturn

from fgraph.errors import FactorGraphError, FormatError


def as_cell(text: str) -> str:
    """Text for a CSV file. A spreadsheet would run a cell that starts like a formula."""
    is_formula = text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if is_formula and not re.fullmatch(r"[-+][\d.]+", text) else text


def as_sheet(text: str) -> bytes:
    """The content of a CSV file. Excel reads it as UTF-8 only if it has a byte order mark."""
    return text.encode("utf-8" if text.isascii() else "utf-8-sig", "backslashreplace")


class Parser(argparse.ArgumentParser):
    """Each command sets the default `run`. `blame` may name the argument that errors are about."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}\n")

    def run(self, arguments: Sequence[str] | None) -> int:
        """Returns 0, or 2 after one line on stderr that names the cause; 130 if it is interrupted.

        Without `arguments`, it reads the process's own, and takes charge of its signals and exit.
        """
        if arguments is not None:
            return self._run(self.parse_args(arguments))
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a writer clears up
        status = self._run(self.parse_args())
        if status and threading.active_count() > 1:
            # Python's own exit aborts if an abandoned job is still inside compiled code.
            with contextlib.suppress(OSError):
                sys.stdout.flush()
            os._exit(status)
        return status

    def _run(self, args: argparse.Namespace) -> int:
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", UserWarning)
                args.run(args)
            sys.stdout.flush()
        except BrokenPipeError:  # the reader, such as `head`, has seen enough
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 0
        except KeyboardInterrupt:
            return 130
        except OSError as error:
            return self._fail(
                f"{error.filename}: {error.strerror}" if error.filename else str(error)
            )
        except (FormatError, ModuleNotFoundError) as error:
            return self._fail(str(error))
        except (FactorGraphError, MemoryError) as error:
            subject = f"{getattr(args, args.blame)}: " if hasattr(args, "blame") else ""
            return self._fail(subject + (str(error) or "out of memory"))
        for message in dict.fromkeys(str(warning.message) for warning in caught):
            print(f"{self.prog}: warning: {message}", file=sys.stderr)
        return 0

    def _fail(self, message: str) -> int:
        print(f"{self.prog}: {' '.join(message.splitlines())}", file=sys.stderr)
        return 2
