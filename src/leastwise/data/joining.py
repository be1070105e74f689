"""Columns from several batches as one, whatever types the batches stored them in."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from itertools import chain, pairwise

import numpy as np
lazy import pandas as pd

from leastwise.data.columns import (
    SHORTEST_CHUNK,
    Column,
    Level,
    all_missing,
    holds_huge_integers,
    recoded,
)
from leastwise.data.labels import in_natural_order, twins
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.ticks import NO_TICKS


def concatenated(parts: Sequence[Column]) -> Column:
    """Columns end to end. Those with no values take the kind of the others."""
    joined, codes = _joined(parts), dict(pair for part in parts for pair in part.codes.items())
    agree = all(part.codes and part.codes.items() <= codes.items() for part in parts)
    joined.codes = codes if agree else frozendict()
    return joined


def _joined(parts: Sequence[Column]) -> Column:
    first = parts[0]
    forms = {(part.kind, part.divisor, part.chunks[0].dtype) for part in parts}
    if len(forms) == 1 and first.kind != "label":
        chunks = [chunk for part in parts for chunk in part.chunks if len(chunk)]
        if not chunks or sum(map(len, chunks)) < SHORTEST_CHUNK * len(chunks):
            chunks = [np.concatenate([part.values for part in parts])]
        return replace(first, chunks=chunks, _ends=None)
    informative = [part for part in parts if not part.is_empty()] or [first]
    kind = informative[0].kind
    parts = [part if part.kind == kind else all_missing(kind, len(part)) for part in parts]
    if kind == "label":
        return _joined_labels(parts)
    exact = any(part.divisor or holds_huge_integers(part.values) for part in informative)
    if exact and all(map(_is_whole, parts)):
        divisor = math.lcm(*(part.divisor or 1 for part in parts))
        ticks = np.concatenate([_ticks(part, divisor) for part in parts])
        return Column(kind, (ticks,), divisor, is_duration=informative[0].is_duration)
    values = np.concatenate([part.floats() if part.divisor else part.values for part in parts])
    # Gaps or whole numbers beside float32 must not change what its 0.1 is compared with.
    if any(part.chunks[0].dtype == np.float32 for part in informative):
        with np.errstate(over="ignore"):
            singles = values.astype(np.float32, copy=False)
        values = singles if np.array_equal(singles, values, equal_nan=True) else values
    return Column(kind, (values,))


def as_first_seen(column: Column, seen: Floats) -> tuple[Column, Floats]:
    """Groups where a float32's 0.1 and a float64's are one: the latter, unless the former was `seen`.
    Also gives the fractions that have then been seen."""
    values = column.values if column.chunks[0].dtype.kind == "f" else np.empty(0)
    if not len(own := values[values > np.floor(values)]):
        return column, seen
    if not (pairs := twins(both := np.union1d(seen, own))):
        return column, both
    earlier, floats = set(seen), pd.Series(column.floats())
    swaps = dict(pair[::-1] if pair[0] in earlier else pair for pair in pairs.items())
    swapped = floats.map(swaps).fillna(floats).to_numpy()
    return replace(column, chunks=(swapped,), _ends=None), np.setdiff1d(both, [*swaps])


def _joined_labels(parts: Sequence[Column]) -> Column:
    labels = list(dict.fromkeys(label for part in parts for label in part.labels))
    places = {label: place for place, label in enumerate(labels)}
    codes = [recoded(part.values, [places[label] for label in part.labels]) for part in parts]
    orders = tuple(dict.fromkeys(order for part in parts for order in part.orders))
    return Column("label", (np.concatenate(codes),), labels=labels, orders=orders)


def merged_order(orders: Sequence[Sequence[Level]]) -> list[Level]:
    """One order that agrees with each batch's order of its own labels, and is otherwise sorted.

    If the batches contradict each other, labels stand in the order in which they first came.
    """
    labels = list(dict.fromkeys(chain(*orders)))
    if len(orders) == 1:
        return labels
    ranked = in_natural_order(labels)
    ranks = {label: rank for rank, label in enumerate(ranked)}
    sorter: TopologicalSorter[int] = TopologicalSorter(dict.fromkeys(ranks.values(), ()))
    for before, after in set(chain(*map(pairwise, orders))):
        sorter.add(ranks[after], ranks[before])
    try:
        sorter.prepare()
    except CycleError:
        return labels
    ready: list[int] = []
    merged = []
    while sorter.is_active():
        for rank in sorter.get_ready():
            heapq.heappush(ready, rank)
        sorter.done(rank := heapq.heappop(ready))
        merged.append(ranked[rank])
    return merged


def _is_whole(column: Column) -> bool:
    if column.values.dtype.kind != "f":
        return True
    present = column.values[~column.missing()]
    return bool((np.isfinite(present) & (present == np.floor(present))).all())


def _ticks(column: Column, divisor: int) -> Array:
    """Whole numbers or ticks, counted `divisor` to the unit."""
    gaps, factor = column.missing(), divisor // (column.divisor or 1)
    values = np.where(gaps, 0, column.values)
    largest = max(int(values.max(initial=1)), -int(values.min(initial=0)))
    if largest * factor < 2**63:
        ticks = values.astype(np.int64) * factor
    else:
        ticks = np.array([int(value) * factor for value in values], object)
    ticks[gaps] = int(NO_TICKS)
    return ticks
