"""Arithmetic on a block of rows, in Numba and BLAS. Nothing here knows any statistics."""
