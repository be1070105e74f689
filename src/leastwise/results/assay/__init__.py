"""A whole calibration run: standards and unknowns in, and tables of results out."""
