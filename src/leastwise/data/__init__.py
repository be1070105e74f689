"""Arrays, frames, formulas and files, turned into sources of blocks."""
