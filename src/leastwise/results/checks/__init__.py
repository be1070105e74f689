"""Checks of what least squares assumes. Each reads the fitted rows again, in passes."""
