"""The stops at which a slope is held: its bounds, and zero if its absolute value has a cost.

Slopes here are in the data's units, so that one at a bound is exactly there. `norms` are those of
the columns and then of y.
"""

import math

from leastwise.kernels.arrays import EPSILON, Array, Floats
from leastwise.kernels.jit import kernel
from leastwise.kernels.simd import greater, lesser
from leastwise.linalg.bounded.descent import next_stop

# A slope this near to a stop, relative to sd(y)/sd(x), is at it.
NEGLIGIBLE = 8 * EPSILON
# A held slope is in doubt if it is within this many roundings of being urged to move.
_DOUBTFUL = 64.0


@kernel
def write_start(
    scaled: Floats,
    norms: Floats,
    varies: Array,
    low: Floats,
    high: Floats,
    costs: Floats,
    slopes: Floats,
    sides: Floats,
    free: Array,
) -> int:
    """From the slopes of unit columns, the same within their bounds, and the signs that they must
    keep. Lists those that are at no stop in `free`, and returns how many they are."""
    count, size = 0, norms[-1]
    for j in range(slopes.shape[0]):
        slope = scaled[j] * size / norms[j]
        if not varies[j]:
            slope = 0.0
        elif scaled[j] == low[j] * norms[j] / size:
            slope = low[j]
        elif scaled[j] == high[j] * norms[j] / size:
            slope = high[j]
        slopes[j] = slope = lesser(greater(slope, low[j]), high[j]) + 0.0
        sides[j] = math.copysign(1.0, slope) if slope != 0 and costs[j] > 0 else 0.0
        if slope != 0 and low[j] < slope < high[j]:
            free[count] = j
            count += 1
    return count


@kernel
def walk_to_stop(
    low: Floats, high: Floats, sides: Floats, step: Floats, most: float, slopes: Floats
) -> int:
    """If a slope meets a stop within `most` times a step, move them all that far and return which
    it is. Otherwise return -1."""
    share, blocked = most, -1
    for j in range(slopes.shape[0]):
        reach = (next_stop(low[j], high[j], sides[j], step[j] > 0) - slopes[j]) / step[j]
        if step[j] != 0 and reach < share:
            share, blocked = reach, j
    if blocked < 0:
        return blocked
    for j in range(slopes.shape[0]):
        stop = next_stop(low[j], high[j], sides[j], step[j] > 0)
        slope = slopes[j] + share * step[j]
        past = slope > stop if step[j] > 0 else slope < stop
        slopes[j] = stop if past or j == blocked else slope
    return blocked


@kernel
def list_doubtful(
    pulls: Floats,
    residual: float,
    blur: float,
    noise: Floats,
    free: Array,
    urges: Floats,
    columns: Array,
) -> int:
    """List the held `columns` whose slopes may be urged to leave their stops, given the `blur` in
    the pulls and each column's `noise`. Returns how many they are."""
    count, free_noise = 0, 0.0
    for j in free:
        urges[j], free_noise = -math.inf, greater(noise[j], free_noise)
    for j in range(urges.shape[0]):
        rounding = (noise[j] + free_noise) * (residual + abs(pulls[j]))
        if urges[j] > -_DOUBTFUL * (blur + rounding):
            columns[count] = j
            count += 1
    return count


@kernel
def hold_if_near(
    low: Floats,
    high: Floats,
    sides: Floats,
    norms: Floats,
    ridge: Floats,
    free: Array,
    slopes: Floats,
) -> int:
    """Put the `free` slopes that are at a stop but for rounding exactly there. The others move to
    the front of `free`, and their count is returned."""
    count = 0
    for i in range(free.shape[0]):
        j = free[i]
        below = next_stop(low[j], high[j], sides[j], False)
        above = next_stop(low[j], high[j], sides[j], True)
        stop = below if abs(below - slopes[j]) <= abs(above - slopes[j]) else above
        if abs(stop - slopes[j]) * norms[j] / norms[-1] <= NEGLIGIBLE / (1 + ridge[i]):
            slopes[j] = stop
        else:
            free[count] = j
            count += 1
    return count
