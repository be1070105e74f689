"""Figures of a fit. Matplotlib is imported only when one is drawn."""
