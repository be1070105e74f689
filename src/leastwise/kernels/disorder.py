"""Whether the indices of sparse rows can be used as they are."""

from leastwise.kernels.arrays import Array
from leastwise.kernels.jit import kernel

DAMAGED = -1


@kernel
def count_disorder(starts: Array, columns: Array, width: int) -> int:
    """How many entries fail to lie right of the one before them in their row, or `DAMAGED` if any
    lies outside the matrix. `starts` must begin at zero, and end within `columns`."""
    entries = starts[-1]
    if not entries:
        return DAMAGED if starts.any() else 0
    # One loop over all the entries is vectorised, where a loop for each short row would not be.
    descents, lowest, highest = 0, columns[0], columns[0]
    for n in range(entries - 1):
        descents += columns[n + 1] <= columns[n]
        lowest, highest = min(lowest, columns[n + 1]), max(highest, columns[n + 1])
    if lowest < 0 or highest >= width:
        return DAMAGED
    for i in range(len(starts) - 1):
        start, stop = starts[i], starts[i + 1]
        if not start <= stop <= entries:
            return DAMAGED
        if 0 < start < stop:  # A descent from one row to the next is in order.
            descents -= columns[start] <= columns[start - 1]
    return descents
