"""Panels of a block's rows about a centre, for kernels that go on to whiten or move them."""

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import inline
from leastwise.rows.block import Block
from leastwise.rows.layout import layout_of
from leastwise.rows.panel import load_panel, scratch_panel, subtract_centre

# The panel; the block's table and weights; and the origin and the mean to take from its rows.
type Centred = tuple[Floats, Array, Floats, Floats, Floats]


def centred(block: Block, origin: Floats, mean: Floats) -> Centred:
    """All that `load_centred` needs, with this thread's panel."""
    layout = layout_of(block)
    return scratch_panel(layout.width, block.rows), layout.table, layout.weights, origin, mean


@inline
def load_centred(reading: Centred, start: int, count: int, width: int) -> int:
    """Load some rows, with their first `width` columns centred. Returns how many are kept."""
    panel, table, weights, origin, mean = reading
    kept = load_panel(table, weights, start, count, panel)[0]
    subtract_centre(panel, width, count, origin, mean)
    return kept
