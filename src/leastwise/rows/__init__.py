"""Blocks of rows, the passes over them, and the moments that they give."""
