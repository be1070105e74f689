"""What stands behind `Fits`: their keys, their numbers, and their tables, plots and files."""
