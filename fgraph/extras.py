"""The error for a library that comes with one of the package's extras."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def needing(extra: str) -> Iterator[None]:
    """Wraps imports, so that a missing module comes with the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{error.name} is not installed. It comes with the {extra!r} extra: in a clone of "
            f"fgraph, run pip install '.[{extra}]'",
            name=error.name,
        ) from None
