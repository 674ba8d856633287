"""Models that label single pixels without patches."""
