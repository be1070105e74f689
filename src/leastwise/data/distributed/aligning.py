"""Inputs that are chunked in different ways, as partitions that hold the same rows of each."""

import math
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias
lazy import pandas as pd

from leastwise.data.converting import as_array
from leastwise.data.distributed.partitions import Graph, inline, rows_changed
from leastwise.data.distributed.tables import DaskTables
from leastwise.data.frames import as_frame, is_dask, require_aligned
from leastwise.data.rowoptions import is_constant
from leastwise.data.series import is_series
from leastwise.support.errors import InputError, counted


def _origin(collection: Any) -> frozenset[str] | None:
    """For an array, the conversions from frames that it rests on. For a frame, None.

    A conversion, either way, optimises its input there and then. Collections of different origins
    may therefore each hold a copy of the same random draw or shuffle.
    """
    if not isinstance(collection, da.Array):
        return None
    return frozenset(layer for layer in collection.dask.layers if "values" in str(layer))


def _parts(collections: Mapping[str, Any], graph: Graph) -> dict[str, Any]:
    """Add partitions of whole rows to the graph. Gives each collection's keys, and known lengths.

    Optimised apart, each collection would have its own copy of a random draw or a shuffle. Arrays
    can be optimised together, but frames each get a shuffle of their own even then.
    """
    found, graphs = {}, []
    for name, values in collections.items():
        if isinstance(values, da.Array):
            values = values.rechunk({1: -1}) if values.ndim == 2 else values
            parts = list(values.to_delayed(optimize_graph=False).flat)
            lengths = None if np.isnan(values.shape[0]) else list(values.chunks[0])
        else:
            parts, lengths = values.to_delayed(optimize_graph=len(collections) == 1), None
        found[name] = [part.key for part in parts], lengths
        graphs.append(parts[0].dask)
    if all(isinstance(values, da.Array) for values in collections.values()):
        wanted = [key for keys, _ in found.values() for key in keys]
        graphs = [da.optimize(HighLevelGraph.merge(*graphs), wanted)]
    for tasks in graphs:
        for key, task in tasks.items():
            # from_delayed files aliases under keys other than their own, which breaks array fusion.
            graph[key] = Alias(key, task.target) if isinstance(task, Alias) else task
    return found


def _counted(parts: Mapping[str, Any], graph: Graph) -> dict[str, Any]:
    """The same keys with all their lengths. The unknown ones are counted in a single reading."""
    unknown = [key for keys, lengths in parts.values() if lengths is None for key in keys]
    found = dict(zip(unknown, graph.gather(_length, unknown), strict=True)) if unknown else {}
    return {n: (keys, lengths or [found[k] for k in keys]) for n, (keys, lengths) in parts.items()}


def _rows(values: Any, start: int, stop: int) -> Any:
    return getattr(values, "iloc", values)[start:stop]


def _spliced(spans: Sequence[tuple[int, int]], *parts: Any) -> Any:
    pieces = [_rows(part, *span) for part, span in zip(parts, spans, strict=True)]
    if len(pieces) == 1:
        return pieces[0]
    if hasattr(pieces[0], "iloc"):
        return pd.concat(pieces)
    return (np.ma if any(map(np.ma.isMaskedArray, pieces)) else np).concatenate(pieces)


def _recut(keys: list[Any], lengths: list[int], edges: list[int]) -> list[Any]:
    own, found = [0, *accumulate(lengths)], []
    if own == edges:
        return keys
    for start, stop in pairwise(edges):
        first = min(bisect_right(own, start), len(keys)) - 1
        numbers = range(first, max(bisect_right(own, stop - 1), first + 1))
        spans = [(max(start - own[n], 0), stop - own[n]) for n in numbers]
        found.append(inline(partial(_spliced, spans), *(keys[n] for n in numbers)))
    return found


def _only_counts(index: Any) -> bool:
    """Whether an index merely numbers the rows, starting again with each file that they came from."""
    labels = index.to_numpy()
    return labels.dtype.kind == "i" and bool(((np.diff(labels) == 1) | (labels[1:] == 0)).all())


def _named(names: Sequence[str], constants: Mapping[str, Any], *values: Any) -> dict[str, Any]:
    if len({_length(value) for value in values}) > 1:
        raise rows_changed("The inputs have different numbers of rows in one partition")
    labelled = [value for value in values if hasattr(value, "iloc")]
    if not all(_only_counts(value.index) for value in labelled):
        require_aligned(*labelled)
    return {**dict(zip(names, values, strict=True)), **constants}


def _length(values: Any) -> int:
    return values.shape[0] if hasattr(values, "shape") else len(values)


def _count(held: Mapping[str, Any]) -> int:
    return _length(held["X"])


def aligned(inputs: Mapping[str, Any], batches: Callable) -> DaskTables:
    """Partitions that hold a dict like `inputs`, cut where the Dask collection "X" is.

    Rows are paired by position, so unknown lengths are counted if there is anything to pair.
    """
    graph = Graph()
    constants = {n: v.compute() if is_dask(v) else v for n, v in inputs.items() if is_constant(v)}
    lazy = {n: v for n, v in inputs.items() if n not in constants and is_dask(v)}
    others = {n: v for n, v in inputs.items() if n not in constants and n != "X"}
    parts = _parts(lazy, graph)
    if others:
        parts = _counted(parts, graph)
    keys, lengths = parts["X"]
    edges, columns = [0, *accumulate(lengths or ())], [keys]
    for name, values in others.items():
        if name in parts:
            own, sizes = parts[name]
            _require_rows(name, sum(sizes), edges[-1])
            columns.append(_recut(own, sizes, edges))
        else:
            labelled = is_series(values) or as_frame(values) is not None
            values = values if labelled else as_array(name, values)
            _require_rows(name, len(values), edges[-1])
            pieces = [_rows(values, *span) for span in pairwise(edges)]
            columns.append([inline(partial(_rows, p, 0, len(p))) for p in pieces])
    pack = partial(_named, ["X", *others], constants)
    packed = [inline(pack, *row) for row in zip(*columns, strict=True)]
    apart = len(set(map(_origin, lazy.values()))) > 1
    width = sum(math.prod(inputs[name].shape[1:]) for name in lazy)
    return DaskTables(graph, packed, batches, lengths, _count, width, apart)


def _require_rows(name: str, found: int, rows: int) -> None:
    if found != rows:
        raise InputError(
            f"{name} has {counted(found, 'value')} for {counted(rows, 'row')}. Give one for each row."
        )
