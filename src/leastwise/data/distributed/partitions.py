"""Running passes over partitions, as a graph: a read for each, and a tree of merges."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, compress
from typing import Any, NamedTuple, Self
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.task_spec import Task, TaskRef

from leastwise.data.blocking import block_bounds
from leastwise.data.fingerprints import Fingerprint, fingerprint
from leastwise.data.table import Table
from leastwise.kernels.arrays import Floats
from leastwise.rows.block import Pass, merge_as_tree
from leastwise.support.errors import InputError
from leastwise.support.threads import serial_blas

# The rows of a partition that are hashed whole. They cost little beside a task of Dask's.
_SAMPLE_ROWS = 256
# Up to 4 MB, fetching the rows once costs no more than the further passes that small fits make.
_HELD_CELLS = 2**19

type _Seen[Partial] = tuple[Partial, Fingerprint]  # A result, and the rows that it came from.


class Graph(dict):
    """Dask tasks by their keys."""

    def add(self, function: Callable, *keys: Any) -> str:
        """Add a call of `function` on the results of other tasks, and return its key."""
        key = f"leastwise-{uuid4().hex}"
        self[key] = Task(key, function, *map(_argument, keys))
        return key

    def reduce(self, read: Callable, merge: Callable, keys: Iterable[Any]) -> Any:
        """`read` of each of some results, applied where they lie, and merged as a tree."""
        graph = Graph(self)
        root = merge_as_tree(partial(graph.add, merge), (graph.add(read, key) for key in keys))
        return dask.compute(Delayed(root, dict(graph)))[0]

    def gather(self, function: Callable, keys: Iterable[Any]) -> list[Any]:
        """The same, as a list."""
        graph = Graph(self)
        root = graph.add(_listed, *[graph.add(function, key) for key in keys])
        return dask.compute(Delayed(root, dict(graph)))[0]


def inline(function: Callable, *keys: Any) -> Task:
    """A call that stands in for a key, and runs inside the task that uses it.

    Its result is never stored, so Dask cannot spill it or move it to another worker.
    """
    return Task(None, function, *map(_argument, keys))


def _argument(key: Any) -> Task | TaskRef:
    return key if isinstance(key, Task) else TaskRef(key)


def _listed(*items: Any) -> list[Any]:
    return list(items)


class Place(NamedTuple):
    """A partition's number, and its position and length if the rows have been counted."""

    number: int
    start: int = 0
    rows: int | None = None

    def located(self, table: Table) -> Table:
        """A table that starts the partition, knowing where its rows are."""
        file = f"partition {self.number}" if self.rows is None else None
        return table._replace(start=self.start, file=file)


def _checked(batches: Callable, place: Place, held: Any) -> Iterator[Table]:
    rows = 0
    for table in batches(held, place):
        if table.rows:
            yield table
        rows += table.rows
    if place.rows not in (None, rows):
        raise rows_changed(f"Partition {place.number} does not have the expected number of rows")


def rows_changed(symptom: str) -> InputError:
    """The error for partitions that differ each time they are computed."""
    return InputError(
        f"{symptom}, so the data changed while it was being read. Call .persist() on the Dask "
        "collection that the inputs come from, or fit a copy that stays still."
    )


def _blocks(table: Table, width: int) -> Iterator[Table]:
    return (table.cut(*bounds) for bounds in block_bounds(table.rows, width))


def _fingerprint(table: Table) -> Fingerprint:
    share = min(_SAMPLE_ROWS / table.rows, 1.0)
    # A column of few distinct values, such as a response of 0 or 1, picks far too few rows.
    return fingerprint(table, share, least_rows=share * table.rows / 4)


def _read[Partial](task: Pass[Partial], width: int, tables: Iterable[Table]) -> _Seen[Partial]:
    seen = Fingerprint()

    def blocks() -> Iterator[Any]:
        nonlocal seen
        for table in tables:
            yield from _blocks(table, width)
            seen = seen.plus(_fingerprint(table))

    with serial_blas:
        result = merge_as_tree(task.merge, map(task.read, blocks()))
    return result, seen


def _values_seen(tables: Iterable[Table]) -> list[int]:
    return [_fingerprint(table).values for table in tables]


def _merge[P](merge: Callable[[P, P], P], first: _Seen[P], second: _Seen[P]) -> _Seen[P]:
    with serial_blas:
        return merge(first[0], second[0]), first[1].plus(second[1])


def _each_row(function: Callable, shape: tuple, width: int, tables: Iterable[Table]) -> Floats:
    blocks = (block for table in tables for block in _blocks(table, width))
    with serial_blas:
        return np.concatenate([np.empty((0, *shape)), *map(function, blocks)])


@dataclass
class Partitions:
    """Tasks that each hold neighbouring rows.

    `batches(held, place)` turns a task's result into tables.
    Rows come to the client once if they are few, given the `columns` that each holds. So do fewer
    rows than `predictors`, for the passes over those write to its memory. Inputs that are
    computed `apart` pair rightly only if they are the same each time.
    """

    graph: Graph
    keys: Sequence[Any]
    batches: Callable[[Any, Place], Iterable[Table]]
    lengths: Sequence[int] | None
    count: Callable[[Any], int]
    columns: float = math.inf
    apart: bool = False
    predictors: int = 0
    blank: Callable[[], Table] | None = None
    _held: list[list[Table]] | None = None
    _seen: Fingerprint | None = None

    @property
    def rows(self) -> int:
        """The number of rows, which takes a reading the first time if Dask does not know it."""
        if self.lengths is None:
            self.lengths = self.graph.gather(self.count, self.keys)
        return sum(self.lengths)

    def expect_passes(self) -> None:
        pass

    def encoded_as(self, predictors: int, blank: Callable[[], Table]) -> Self:
        return replace(self, predictors=predictors, blank=blank)

    def _tables(self) -> list[Task]:
        """For each partition, a call that gives its tables."""
        places = [Place(number) for number in range(len(self.keys))]
        if self.lengths is not None:
            starts = [0, *accumulate(self.lengths)]
            places = [Place(n, starts[n], rows) for n, rows in enumerate(self.lengths)]
        return [inline(partial(_checked, self.batches, p), self.keys[p.number]) for p in places]

    def run[Partial](self, task: Pass[Partial], width: int) -> Partial:
        """The merged result of a pass."""
        if not self.rows:
            raise InputError("The data has no rows. Check what was read or filtered.")
        graph, filled = self.graph, list(compress(self._tables(), self.lengths or ()))
        small = self.rows * self.columns <= _HELD_CELLS
        if self.apart:
            tried = filled if small else filled[:1]
            if graph.gather(_values_seen, tried) != graph.gather(_values_seen, tried):
                raise rows_changed("Dask computes these inputs apart, with other rows each time")
            self.apart = False
        read, merge = partial(_read, task, width), partial(_merge, task.merge)
        if self.rows < self.predictors or small:
            self._held = self._held or graph.gather(list, filled)
            return merge_as_tree(merge, map(read, self._held))[0]
        result, seen = graph.reduce(read, merge, filled)
        before, self._seen = self._seen or seen, seen
        if seen.values != before.values:
            raise rows_changed("The rows differ from one pass to the next")
        # A shuffle or a join gives its rows in any order, which most passes do not mind.
        if task.same_order and seen.order != before.order:
            raise rows_changed("The order of the rows differs from one pass to the next")
        return result

    def per_row(self, function: Callable[[Table], Floats], width: int) -> Any:
        """A lazy array of the results of `function`."""
        shape = () if self.blank is None else function(self.blank()).shape[1:]
        graph, name = dict(self.graph), f"leastwise-{uuid4().hex}"
        for number, tables in enumerate(self._tables()):
            key = (name, number, *[0] * len(shape))
            graph[key] = Task(key, partial(_each_row, function, shape, width), tables)
        chunks = tuple(self.lengths or [np.nan] * len(self.keys)), *((size,) for size in shape)
        return da.Array(graph, name, chunks, meta=np.empty((0, *shape)))
