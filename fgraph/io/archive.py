"""NumPy archives with a JSON header that names their format and its version. No pickle.

`save` and `load` are public, for clients that store models of their own.
"""

import io
import json
import zipfile
import zlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fgraph._limits import MAX_FILE_BYTES
from fgraph._types import Array, FilePath
from fgraph.errors import FormatError
from fgraph.io.files import read_bytes, write_bytes

T = TypeVar("T")

_DAMAGE = (ValueError, TypeError, LookupError, EOFError, OSError, RuntimeError, ArithmeticError,
           AttributeError, MemoryError, zipfile.BadZipFile, zlib.error)  # fmt: skip
_ARRAY = "__array__"


class Format(NamedTuple):
    name: str
    version: int


def save(path: FilePath, form: Format, content: Any) -> None:
    """Stores whatever JSON can hold, with arrays of numbers or strings anywhere in it."""
    arrays: dict[str, Array] = {}

    def set_aside(item: Any) -> Any:
        if isinstance(item, np.generic):
            return item.item()
        if not isinstance(item, np.ndarray) or item.dtype.hasobject:
            raise FormatError(f"{path}: a file cannot hold {item!r}")
        arrays[key := f"array_{len(arrays)}"] = item
        return {_ARRAY: key}

    header = {"content": json.loads(json.dumps(content, default=set_aside))}
    write_bytes(path, encode(path, form, header, arrays))


def load(path: FilePath, form: Format, build: Callable[[Any], T]) -> T:
    """`build(content)`. If that fails on what it finds, the error names the file."""

    def restore(header: Any, arrays: Mapping[str, Array]) -> T:
        def put_back(item: dict[str, Any]) -> Any:
            return arrays[item[_ARRAY]] if _ARRAY in item else item

        return build(json.loads(json.dumps(header["content"]), object_hook=put_back))

    return read(path, form, restore)


def encode(path: FilePath, form: Format, header: dict[str, Any], arrays: dict[str, Any]) -> bytes:
    text = json.dumps(
        {"format": form.name, "version": form.version, **header}, default=np.generic.item
    )
    buffer = io.BytesIO()
    np.savez(buffer, header=np.frombuffer(text.encode(), np.uint8), **arrays)
    if buffer.tell() > MAX_FILE_BYTES:
        raise FormatError(f"{path}: would be past the limit of {MAX_FILE_BYTES:,} bytes")
    return buffer.getvalue()


def read(path: FilePath, form: Format, build: Callable[[Any, Mapping[str, Array]], T]) -> T:
    buffer = io.BytesIO(read_bytes(path))
    try:
        with zipfile.ZipFile(buffer) as archive:
            require(sum(i.file_size for i in archive.infolist()) <= MAX_FILE_BYTES, "its size")
        buffer.seek(0)
        with np.load(buffer, allow_pickle=False) as arrays:
            header = json.loads(arrays["header"].tobytes())
            if header["format"] != form.name:
                raise ValueError(f"it holds the format {header['format']!r}")
            if header["version"] != form.version:
                raise FormatError(
                    f"{path}: has format version {header['version']}; "
                    f"this fgraph reads {form.version}"
                )
            return build(header, arrays)
    except FormatError:
        raise
    except _DAMAGE as error:
        raise FormatError(f"{path}: not an {form.name} file, or a damaged one: {error}") from None


def require(condition: Any, what: str) -> None:
    """For the checks that `build` makes."""
    if not np.all(condition):
        raise ValueError(f"{what} is invalid")
