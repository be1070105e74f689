"""Figures of a fit. Matplotlib is imported only when one is drawn."""

from leastwise.results.plots.kinds import KINDS, PLOT_SUFFIXES, draw, draw_all, save_plot

__all__ = ["KINDS", "PLOT_SUFFIXES", "draw", "draw_all", "save_plot"]
