"""Figures of a fit. Matplotlib is imported only when one is drawn."""

from leastwise.results.plots.kinds import PLOT_SUFFIXES, draw, draw_all, known_kinds, save_plot

__all__ = ["PLOT_SUFFIXES", "draw", "draw_all", "known_kinds", "save_plot"]
