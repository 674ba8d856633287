"""Belief propagation in PyTorch's operations, on any device.

Arrays have their states first and the rows of a batch last, so that neighbouring entries belong to
neighbouring nodes or rows. An axis of nodes or rows has length 1 where all share their values.
"""

from fgraph.extras import needing

with needing("torch"):
    import torch  # noqa: F401
