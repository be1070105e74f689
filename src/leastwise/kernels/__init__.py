"""Numba's building blocks. Nothing here knows any statistics."""
