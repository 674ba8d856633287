"""Estimates of log Z and marginals by sampling, with their errors."""
