"""Arrays, frames, formulas and files, turned into sources of blocks. Start at `opening`.

An input becomes `Tables` (`table`): X and y through `sides`, a frame through `frames`, files and
iterators through `batches` and `streams`, Dask through `distributed`. Each named column is a `Column`
(`columns`, `series`). An encoder, `ArrayDesign` or a formula's `Design`, makes a block of each table,
and `sources` puts the two together.
"""
