"""An approximate Cholesky factor of a graph's Laplacian, after Kyng and Sachdeva (2016).

Eliminating a node joins all its neighbours to each other. Here a random tree with the same expected
weights stands for those edges, so the graph never grows. It is exact along a chain.

Each edge is listed at the end that is eliminated first: `heads[node]` is its first edge, and
`edges[n]` holds an edge's far end and the next of the list.
"""

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.hashing import uniform
from leastwise.kernels.jit import kernel, routine, variable
from leastwise.kernels.simd import LANES, fma, load, splat, store


@routine
def _sort_by_weight(nodes: Array, weights: Floats, count: int) -> None:
    """Shell's sort, which needs no memory."""
    gap = 1
    while 3 * gap < count:
        gap = 3 * gap + 1
    while gap:
        for i in range(gap, count):
            node, weight, j = nodes[i], weights[i], i
            while j >= gap and weights[j - gap] > weight:
                nodes[j], weights[j] = nodes[j - gap], weights[j - gap]
                j -= gap
            nodes[j], weights[j] = node, weight
        gap //= 3


@routine
def _join_neighbours(
    nodes: Array,
    weights: Floats,
    count: int,
    running: Floats,
    heads: Array,
    edges: Array,
    strengths: Floats,
    used: int,
) -> int:
    """Add the tree that replaces a node with these neighbours. Returns the edges now `used`."""
    _sort_by_weight(nodes, weights, count)
    total = 0.0
    for i in range(count):
        total += weights[i]
        running[i] = total
    for i in range(count - 1):
        rest = total - running[i]
        wanted, low, high = running[i] + uniform(used, count) * rest, i + 1, count - 1
        while low < high:
            middle = (low + high) // 2
            if running[middle] < wanted:
                low = middle + 1
            else:
                high = middle
        near, far = (nodes[i], nodes[low]) if nodes[i] < nodes[low] else (nodes[low], nodes[i])
        edges[used, 0], edges[used, 1], heads[near] = far, heads[near], used
        strengths[used] = weights[i] * (rest / total)
        used += 1
    return used


@kernel
def factor_laplacian(
    starts: Array,
    places: Array,
    data: Floats,
    turns: Array,
    heads: Array,
    edges: Array,
    strengths: Floats,
    nodes: Array,
    scratch: Floats,
    ends: Array,
    neighbours: Array,
    shares: Floats,
    pivots: Floats,
) -> bool:
    """Eliminate the rows of a bipartite graph, and then each column in its turn, which is -1 for
    one that takes no part. The factor is in `ends`, `neighbours`, `shares` and `pivots`, by turn.

    False if `edges` has too little room. The factor never needs more than it does.
    """
    weights, running, sums, used = scratch[0], scratch[1], scratch[2], variable(0)
    for row in range(starts.shape[0] - 1):
        count = variable(0)
        for at in range(starts[row], starts[row + 1]):
            if turns[places[at]] >= 0:
                nodes[count], weights[count] = turns[places[at]], data[at]
                count += 1
        used = _join_neighbours(nodes, weights, count, running, heads, edges, strengths, used)
    for node in range(heads.shape[0]):
        count, total, edge = variable(0), 0.0, heads[node]
        while edge >= 0:
            far = edges[edge, 0]
            if sums[far] == 0 and strengths[edge] > 0:
                nodes[count] = far
                count += 1
            sums[far] += strengths[edge]
            total += strengths[edge]
            edge = edges[edge, 1]
        if used + count > edges.shape[0]:
            return False
        for i in range(count):
            weights[i], sums[nodes[i]] = sums[nodes[i]], 0.0
            neighbours[ends[node] + i], shares[ends[node] + i] = nodes[i], weights[i] / total
        ends[node + 1], pivots[node] = ends[node] + count, 1 / total if count else 0.0
        used = _join_neighbours(nodes, weights, count, running, heads, edges, strengths, used)
    return True


@kernel
def solve_laplacian(
    ends: Array, neighbours: Array, shares: Floats, pivots: Floats, x: Floats
) -> None:
    """Solve in place. The last node of each connected set gets zero."""
    for b in range(0, x.shape[1], LANES):
        for node in range(pivots.shape[0]):
            own = load(x, node, b)
            for at in range(np.uint64(ends[node]), np.uint64(ends[node + 1])):
                far = np.int64(neighbours[at])
                store(x, far, b, fma(splat(shares[at]), own, load(x, far, b)))
        for node in range(pivots.shape[0] - 1, -1, -1):
            own = load(x, node, b) * splat(pivots[node])
            for at in range(np.uint64(ends[node]), np.uint64(ends[node + 1])):
                own = fma(splat(shares[at]), load(x, np.int64(neighbours[at]), b), own)
            store(x, node, b, own)
