"""Bytes to and from files: compression by extension, a size limit, and atomic writes.

This module is public, for clients that have files of their own.
"""

import bz2
import gzip
import lzma
import os
import shutil
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fgraph._limits import MAX_FILE_BYTES
from fgraph._types import FilePath
from fgraph.errors import FormatError

_READ_UNMEASURED = 2**28
_COMPRESSION: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".xz": lzma.open, ".bz2": bz2.open}


def extension_of(path: FilePath) -> str:
    """The extension in lower case, ignoring one that names a compression."""
    name = Path(Path(path).name.lower())
    return (Path(name.stem) if name.suffix in _COMPRESSION else name).suffix


def read_bytes(path: FilePath) -> bytearray:
    data, is_measured = bytearray(), False
    with _opener(path)(path, "rb") as file:
        try:
            while len(data) <= MAX_FILE_BYTES and (chunk := file.read(1 << 22)):
                data += chunk
                if len(data) > _READ_UNMEASURED and not is_measured and os.path.isfile(path):
                    file.seek(MAX_FILE_BYTES)  # keeps nothing, so a bomb takes no memory
                    check_size(path, MAX_FILE_BYTES + len(file.read(1)), MAX_FILE_BYTES)
                    is_measured = bool(file.seek(len(data)))
        except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
            raise FormatError(f"{path}: cannot be decompressed: {error}") from None
    check_size(path, len(data), MAX_FILE_BYTES)
    return data


def check_size(path: FilePath, n_bytes: int, limit: int) -> None:
    if n_bytes > limit:
        raise FormatError(f"{path}: holds more than the limit of {limit:,} bytes")


def read_text(path: FilePath) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise FormatError(f"{path}:{line}: not UTF-8 text; save the file as UTF-8") from None


def write_bytes(path: FilePath, data: bytes) -> None:
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device is not replaced
        Path(path).write_bytes(data)
        return
    target = Path(path).resolve()
    temporary = target.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        with _opener(path)(temporary, "xb") as file:
            file.write(data)
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        temporary.unlink(missing_ok=True)


def error_at(path: FilePath, text: str, offset: int, cause: str) -> FormatError:
    """An error that names the file, and the line and column of a character."""
    lines = (text[:offset] + ".").splitlines()
    return FormatError(f"{path}:{len(lines)}:{len(lines[-1])}: {cause}")


def _opener(path: FilePath) -> Callable[..., Any]:
    return _COMPRESSION.get(Path(path).suffix.lower()) or open
