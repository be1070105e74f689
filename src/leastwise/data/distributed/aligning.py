"""Inputs that are chunked in different ways, as partitions that hold the same rows of each."""

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from dask.task_spec import Alias

from leastwise.data.columns import as_array
from leastwise.data.distributed.partitions import Graph, Partitions, inline
from leastwise.data.frames import as_frame, is_dask, require_aligned
from leastwise.data.series import is_series
from leastwise.errors import InputError, counted


def _parts(values: Any, graph: Graph, alone: bool = False) -> tuple[list[Any], list[int] | None]:
    """Add a collection's partitions of whole rows to the graph: their keys, and known lengths."""
    lengths = None
    if hasattr(values, "chunks"):
        values = values.rechunk({1: -1}) if values.ndim == 2 else values
        lengths = None if np.isnan(values.shape[0]) else list(values.chunks[0])
    # Optimised apart, two columns of one shuffled frame would each be shuffled in their own way.
    parts = values.to_delayed(optimize_graph=alone or hasattr(values, "chunks"))
    parts = parts if isinstance(parts, list) else list(parts.flat)
    for key, task in parts[0].dask.items():
        # from_delayed files aliases under keys other than their own, which breaks array fusion.
        graph[key] = Alias(key, task.target) if isinstance(task, Alias) else task
    return [part.key for part in parts], lengths


def _rows(values: Any, start: int, stop: int) -> Any:
    return getattr(values, "iloc", values)[start:stop]


def _spliced(spans: Sequence[tuple[int, int]], *parts: Any) -> Any:
    pieces = [_rows(part, *span) for part, span in zip(parts, spans, strict=True)]
    if len(pieces) == 1:
        return pieces[0]
    if hasattr(pieces[0], "iloc"):
        import pandas as pd

        return pd.concat(pieces)
    return (np.ma if any(map(np.ma.isMaskedArray, pieces)) else np).concatenate(pieces)


def _recut(graph: Graph, keys: list[Any], lengths: list[int], edges: list[int]) -> list[Any]:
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
    labelled = [value for value in values if hasattr(value, "iloc")]
    if not all(_only_counts(value.index) for value in labelled):
        require_aligned(*labelled)
    return {**dict(zip(names, values, strict=True)), **constants}


def _count(held: Mapping[str, Any]) -> int:
    return int(np.shape(held["X"])[0])


def _is_constant(value: Any) -> bool:
    """Whether an option is a column's name, or one number for all the rows."""
    return np.isscalar(value) or getattr(value, "ndim", 1) == 0


def aligned(inputs: Mapping[str, Any], batches: Callable) -> Partitions:
    """Partitions that hold a dict like `inputs`, cut where the Dask collection "X" is.

    Rows are paired by position, so unknown lengths are counted if there is anything to pair.
    """
    graph = Graph()
    constants = {n: v.compute() if is_dask(v) else v for n, v in inputs.items() if _is_constant(v)}
    others = {n: v for n, v in inputs.items() if n not in constants and n != "X"}
    keys, lengths = _parts(inputs["X"], graph, alone=not any(map(is_dask, others.values())))
    if others and lengths is None:
        lengths = graph.gather(len, keys)
    edges, columns = [0, *accumulate(lengths or ())], [keys]
    for name, values in others.items():
        if is_dask(values):
            own, sizes = _parts(values, graph)
            sizes = sizes or graph.gather(len, own)
            _require_rows(name, sum(sizes), edges[-1])
            columns.append(_recut(graph, own, sizes, edges))
        else:
            labelled = is_series(values) or as_frame(values) is not None
            values = values if labelled else as_array(name, values)
            _require_rows(name, len(values), edges[-1])
            pieces = [_rows(values, *span) for span in pairwise(edges)]
            columns.append([inline(partial(_rows, p, 0, len(p))) for p in pieces])
    pack = partial(_named, ["X", *others], constants)
    packed = [inline(pack, *row) for row in zip(*columns, strict=True)]
    return Partitions(graph, packed, batches, lengths, _count)


def _require_rows(name: str, found: int, rows: int) -> None:
    if found != rows:
        raise InputError(
            f"{name} has {counted(found, 'value')} for {counted(rows, 'row')}. Give one for each row."
        )
