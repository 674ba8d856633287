"""The error for bad images, masks and options. Malformed files raise `fgraph.FormatError`."""

from fgraph import FactorGraphError


class VisionError(FactorGraphError):
    """An image, a mask or an option is not what the call needs."""
