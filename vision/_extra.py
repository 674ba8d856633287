"""Each public package imports this first, so that a missing extra is named."""

from fgraph.extras import needing

with needing("vision"):
    import cv2  # noqa: F401
