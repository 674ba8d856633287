"""Aliases for annotations."""

import os
from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
FilePath: TypeAlias = str | os.PathLike[str]
