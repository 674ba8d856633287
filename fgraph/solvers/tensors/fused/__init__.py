"""Triton kernels for the hottest work. The tensor code beside this folder is their oracle.

They have never run on a GPU, only in Triton's interpreter, so they are off unless asked for.
"""

import contextlib
import os
from typing import Any

import torch

from fgraph.solvers.tensors.logs import Tensor

MOST_STATES = 128  # of a variable: more would not fit the registers
MOST_ENTRIES = 2**30  # of an array, as offsets have 32 bits


def is_wanted(values: Tensor) -> bool:
    """Whether the user asks for the kernels, and they take this type on this device."""
    can_run = values.is_cuda or os.environ.get("TRITON_INTERPRET") == "1"
    return os.environ.get("FGRAPH_TRITON") == "1" and can_run and values.dtype == torch.float32


def launch(kernel: Any, programs: int, *arguments: Any, **constants: Any) -> None:
    """Triton launches on the current device, which need not be that of the first argument."""
    first = arguments[0]
    with torch.cuda.device(first.device) if first.is_cuda else contextlib.nullcontext():
        kernel[(programs,)](*arguments, **constants)
