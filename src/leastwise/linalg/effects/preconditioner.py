"""A preconditioner for levels that few rows connect, as firms are by workers who seldom move.

Beside the first effect, each other effect's part of S is the Laplacian of a graph on its levels.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.hashing import uniforms
from leastwise.kernels.laplacian import factor_laplacian, solve_laplacian
from leastwise.linalg.effects.layout import Place
from leastwise.linalg.effects.links import Links, Pairs

# A factor seldom makes more than this many edges for each that the graph had.
_ROOM = 6

type _Factor = tuple[Array, Array, Floats, Floats]


class _Part(NamedTuple):
    """One effect, whose levels lie from `start`. They are eliminated in `order`, each in its turn."""

    start: int
    order: Array
    turns: Array
    factor: _Factor


def _factor(graph: Pairs, turns: Array, count: int) -> _Factor:
    room = _ROOM * (int(graph.starts[-1]) + count)
    while True:
        heads, edges = np.full(count, -1), np.empty((room, 2), np.int64)
        scratch = np.empty(room), np.empty(count, np.int64), np.zeros((3, count))
        ends, neighbours = np.zeros(count + 1, np.int64), np.empty(room, np.int32)
        shares, pivots = np.empty(room), np.empty(count)
        if factor_laplacian(
            *graph, turns, heads, edges, *scratch, ends, neighbours, shares, pivots
        ):
            return ends, neighbours, shares, pivots
        room *= 2


def _solve(parts: Sequence[_Part], diagonal: Floats, sums: Floats) -> Floats:
    has_slopes = sum(len(part.order) for part in parts) < len(sums)
    x = sums * diagonal if has_slopes else np.empty(sums.shape)
    for start, order, turns, factor in parts:
        solve_laplacian(*factor, own := sums.take(order, axis=0))
        own.take(turns, axis=0, out=x[start : start + len(order)], mode="clip")
    return x


def laplacian_preconditioner(
    links: Links, first: Place, places: Sequence[Place], diagonal: Floats
) -> Callable[[Floats], Floats]:
    """An approximate solve with S. `places` are those of all but the first effect, and `diagonal`
    is what stands in for the inverse in the columns of slopes."""
    graph, parts = links.across.cut(0, first.count), []
    lengths = np.diff(graph.starts)
    linking = graph.places[: graph.starts[-1]][np.repeat(lengths > len(places), lengths)]
    degrees = np.bincount(linking, minlength=links.others)
    for place in places:
        own = np.arange(place.count) + place.start - links.first
        # Levels with few links go first. Ties are broken at random, which keeps the factor short.
        order = own[np.argsort(degrees[own] + uniforms(0, place.count, 0))]
        turns = np.full(links.others, -1)
        turns[order] = np.arange(place.count)
        parts.append(_Part(own[0], order, turns[own], _factor(graph, turns, place.count)))
    return partial(_solve, parts, diagonal)
