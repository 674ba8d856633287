"""The headline workloads."""
