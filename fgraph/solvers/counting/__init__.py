"""Exact sums on graphs whose zeros and repeated entries make search quicker than tables."""
