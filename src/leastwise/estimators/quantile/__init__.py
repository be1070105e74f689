"""Least absolute deviations and quantiles."""
