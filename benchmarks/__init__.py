"""Side-by-side timings against peers. Run with `make bench`."""
