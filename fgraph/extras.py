"""The error for a library that comes with one of the package's extras."""

import contextlib
import shlex
from collections.abc import Iterator


@contextlib.contextmanager
def needing(extra: str) -> Iterator[None]:
    """Wraps imports, so that a missing module comes with the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{error.name} is not installed. It comes with the {extra!r} extra: {_remedy(extra)}",
            name=error.name,
        ) from None
    except ImportError as error:
        if "libGL" not in str(error):
            raise
        raise ModuleNotFoundError(
            "OpenCV needs libGL, which this machine lacks. For the 'vision-headless' extra, which "
            f"does without it, first run pip uninstall opencv-python; {_remedy('vision-headless')}",
            name=error.name,
        ) from None


def _remedy(extra: str) -> str:
    """Names the libraries themselves, since there may be no clone, and fgraph is not on PyPI."""
    from importlib import metadata

    in_a_clone = f"in a clone of fgraph, run pip install '.[{extra}]'"
    try:
        requirements = [line.partition(";") for line in metadata.requires("fgraph-engine") or ()]
    except metadata.PackageNotFoundError:
        return in_a_clone
    libraries = [library for library, _, marker in requirements if f'"{extra}"' in marker]
    return f"{in_a_clone}; or anywhere, pip install {shlex.join(libraries)}"
