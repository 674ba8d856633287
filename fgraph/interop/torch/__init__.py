"""Inference as PyTorch layers, so that a network can learn the potentials.

Results and gradients follow the inputs' device and type, except that a result is never coarser than
float32. `log_partition` and `crf_loss` run on the CPU and have first derivatives only. The others
run on the device of their inputs.
"""

from fgraph.extras import needing

with needing("torch"):
    import torch  # noqa: F401

from fgraph.interop.torch.chain_crf import ChainCRF
from fgraph.interop.torch.loss import crf_loss
from fgraph.interop.torch.partition import log_partition
from fgraph.interop.torch.passing import MarginalsLayer, TensorMarginals, marginals

__all__ = [
    "ChainCRF",
    "MarginalsLayer",
    "TensorMarginals",
    "crf_loss",
    "log_partition",
    "marginals",
]
