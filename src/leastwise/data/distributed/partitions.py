"""Running passes over partitions, as a graph: a read for each, and a tree of merges."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.task_spec import Task, TaskRef

from leastwise.data.blocking import block_bounds
from leastwise.errors import InputError
from leastwise.passes.block import Floats, Pass, merge_as_tree
from leastwise.threads import serial_blas


class Graph(dict):
    """Dask tasks by their keys."""

    def add(self, function: Callable, *keys: Any) -> str:
        """Add a call of `function` on the results of other tasks, and return its key."""
        key = f"leastwise-{uuid4().hex}"
        self[key] = Task(key, function, *map(_argument, keys))
        return key

    def compute(self, key: Any) -> Any:
        """One task's result, from whichever scheduler is current."""
        return dask.compute(Delayed(key, dict(self)))[0]

    def gather(self, function: Callable, keys: Sequence[Any]) -> list[Any]:
        """`function` of each of some results, applied where they lie."""
        graph = Graph(self)
        return graph.compute(graph.add(_listed, *[graph.add(function, key) for key in keys]))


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

    def located(self, table: Any) -> Any:
        """A table that starts the partition, knowing where its rows are."""
        file = f"partition {self.number}" if self.rows is None else None
        return table._replace(start=self.start, file=file)


def _blocks(batches: Callable, place: Place, width: int, held: Any) -> Iterator[Any]:
    rows = 0
    for batch in batches(held, place):
        if batch.rows:
            yield from (batch.cut(*bounds) for bounds in block_bounds(batch.rows, width))
        rows += batch.rows
    if place.rows not in (None, rows):
        raise changed_length(place.number)


def changed_length(number: int) -> InputError:
    """The error for a partition that is not as long as it was, or as Dask said."""
    return InputError(
        f"Partition {number} does not have the number of rows expected of it, so the data changed "
        "while it was being read. Persist it, or fit a copy that stays still."
    )


def _read[Partial](task: Pass[Partial], blocks: Callable, held: Any) -> Partial:
    with serial_blas:
        return merge_as_tree(task.merge, map(task.read, blocks(held)))


def _merge[Partial](merge: Callable, first: Partial, second: Partial) -> Partial:
    with serial_blas:
        return merge(first, second)


def _each_row(function: Callable, shape: tuple[int, ...], blocks: Callable, held: Any) -> Floats:
    with serial_blas:
        return np.concatenate([np.empty((0, *shape)), *map(function, blocks(held))])


@dataclass
class Partitions:
    """Tasks that each hold neighbouring rows.

    `batches(held, place)` turns a task's result into objects with `rows` and `cut(start, stop)`.
    With fewer rows than `predictors`, passes run on the client, for they write to its memory.
    """

    graph: Graph
    keys: Sequence[Any]
    batches: Callable[[Any, Place], Iterable[Any]]
    lengths: Sequence[int] | None
    count: Callable[[Any], int]
    predictors: int = 0
    _held: list[Any] | None = None

    @property
    def rows(self) -> int:
        """The number of rows, which takes a reading the first time if Dask does not know it."""
        if self.lengths is None:
            self.lengths = self.graph.gather(self.count, self.keys)
        return sum(self.lengths)

    def _numbered(self, width: int) -> list[tuple[int, Callable, int | None]]:
        places = [Place(number) for number in range(len(self.keys))]
        if self.lengths is not None:
            starts = [0, *accumulate(self.lengths)]
            places = [Place(n, starts[n], rows) for n, rows in enumerate(self.lengths)]
        return [
            (place.number, partial(_blocks, self.batches, place, width), place.rows)
            for place in places
        ]

    def run[Partial](self, task: Pass[Partial], width: int) -> Partial:
        """The merged result of a pass. Nothing else reaches the client."""
        if not self.rows:
            raise InputError("The data has no rows. Check what was read or filtered.")
        reads = {
            k: partial(_read, task, blocks) for k, blocks, rows in self._numbered(width) if rows
        }
        graph = Graph(self.graph)
        if self.rows < self.predictors:
            self._held = self._held or graph.compute(graph.add(_listed, *self.keys))
            return merge_as_tree(task.merge, (read(self._held[n]) for n, read in reads.items()))
        leaves = (graph.add(read, self.keys[n]) for n, read in reads.items())
        return graph.compute(merge_as_tree(partial(graph.add, partial(_merge, task.merge)), leaves))

    def per_row(self, function: Callable, width: int, stand_in: Any) -> Any:
        """A lazy array of the results of `function`, whose shape a `stand_in` batch shows."""
        shape = function(stand_in).shape[1:]
        graph, name = dict(self.graph), f"leastwise-{uuid4().hex}"
        for number, blocks, _ in self._numbered(width):
            key = (name, number, *[0] * len(shape))
            reader = partial(_each_row, function, shape, blocks)
            graph[key] = Task(key, reader, _argument(self.keys[number]))
        chunks = tuple(self.lengths or [np.nan] * len(self.keys)), *((size,) for size in shape)
        return da.Array(graph, name, chunks, meta=np.empty((0, *shape)))
