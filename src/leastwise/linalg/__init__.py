"""Factors of the moments: rank, spectra, solves and their checks."""
