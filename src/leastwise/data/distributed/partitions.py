"""Running passes over partitions, as a graph: a read for each, and a tree of merges."""

import math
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
from leastwise.data.fingerprints import Fingerprint, fingerprint
from leastwise.kernels.arrays import Floats
from leastwise.rows.block import Pass, merge_as_tree
from leastwise.support.errors import InputError
from leastwise.support.threads import serial_blas

# The rows of a partition that are hashed whole. They cost little beside a task of Dask's.
_SAMPLE_ROWS = 256
# Up to 4 MB, fetching the rows once costs no more than the further passes that small fits make.
_HELD_CELLS = 2**19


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


def _checked(batches: Callable, place: Place, held: Any) -> Iterator[Any]:
    rows = 0
    for batch in batches(held, place):
        if batch.rows:
            yield batch
        rows += batch.rows
    if place.rows not in (None, rows):
        raise rows_changed(f"Partition {place.number} does not have the expected number of rows")


def rows_changed(symptom: str) -> InputError:
    """The error for partitions that differ each time they are computed."""
    return InputError(
        f"{symptom}, so the data changed while it was being read. Call .persist() on the Dask "
        "collection that the inputs come from, or fit a copy that stays still."
    )


def _blocks(batch: Any, width: int) -> Iterator[Any]:
    return (batch.cut(*bounds) for bounds in block_bounds(batch.rows, width))


def _fingerprint(batch: Any) -> Fingerprint:
    share = min(_SAMPLE_ROWS / batch.rows, 1.0)
    # A column of few distinct values, such as a response of 0 or 1, picks far too few rows.
    return fingerprint(list(batch.each_column()), share, least_rows=share * batch.rows / 4)


def _read[Partial](
    task: Pass[Partial], batches: Callable, width: int, held: Any
) -> tuple[Partial, Fingerprint]:
    seen = Fingerprint()

    def blocks() -> Iterator[Any]:
        nonlocal seen
        for batch in batches(held):
            yield from _blocks(batch, width)
            seen = seen.plus(_fingerprint(batch))

    with serial_blas:
        result = merge_as_tree(task.merge, map(task.read, blocks()))
    return result, seen


def _values_seen(batches: Callable, held: Any) -> list[int]:
    return [_fingerprint(batch).values for batch in batches(held)]


def _merge[Partial](
    merge: Callable, first: tuple[Partial, Fingerprint], second: tuple[Partial, Fingerprint]
) -> tuple[Partial, Fingerprint]:
    with serial_blas:
        return merge(first[0], second[0]), first[1].plus(second[1])


def _each_row(
    function: Callable, shape: tuple[int, ...], batches: Callable, width: int, held: Any
) -> Floats:
    blocks = (block for batch in batches(held) for block in _blocks(batch, width))
    with serial_blas:
        return np.concatenate([np.empty((0, *shape)), *map(function, blocks)])


@dataclass
class Partitions:
    """Tasks that each hold neighbouring rows.

    `batches(held, place)` turns a task's result into `Table`s or `Arrays`.
    Rows come to the client once if they are few, given the `columns` that each holds. So do fewer
    rows than `predictors`, for the passes over those write to its memory. Inputs that are
    computed `apart` pair rightly only if they are the same each time.
    """

    graph: Graph
    keys: Sequence[Any]
    batches: Callable[[Any, Place], Iterable[Any]]
    lengths: Sequence[int] | None
    count: Callable[[Any], int]
    columns: float = math.inf
    apart: bool = False
    predictors: int = 0
    _held: list[Any] | None = None
    _seen: Fingerprint | None = None

    @property
    def rows(self) -> int:
        """The number of rows, which takes a reading the first time if Dask does not know it."""
        if self.lengths is None:
            self.lengths = self.graph.gather(self.count, self.keys)
        return sum(self.lengths)

    def _places(self) -> list[Place]:
        if self.lengths is None:
            return [Place(number) for number in range(len(self.keys))]
        starts = [0, *accumulate(self.lengths)]
        return [Place(number, starts[number], rows) for number, rows in enumerate(self.lengths)]

    def _require_steady(self, places: Sequence[Place]) -> None:
        graph = Graph(self.graph)
        reads = (
            graph.add(
                partial(_values_seen, partial(_checked, self.batches, p)), self.keys[p.number]
            )
            for p in places
        )
        seen = graph.add(_listed, *reads)
        if graph.compute(seen) != graph.compute(seen):
            raise rows_changed("Dask computes these inputs apart, with other rows each time")

    def run[Partial](self, task: Pass[Partial], width: int) -> Partial:
        """The merged result of a pass."""
        if not self.rows:
            raise InputError("The data has no rows. Check what was read or filtered.")
        places = [place for place in self._places() if place.rows]
        small = self.rows * self.columns <= _HELD_CELLS
        if self.apart:
            self._require_steady(places if small else places[:1])
            self.apart = False
        reads = {
            place.number: partial(_read, task, partial(_checked, self.batches, place), width)
            for place in places
        }
        graph, merge = Graph(self.graph), partial(_merge, task.merge)
        if self.rows < self.predictors or small:
            self._held = self._held or graph.compute(graph.add(_listed, *self.keys))
            return merge_as_tree(merge, (read(self._held[n]) for n, read in reads.items()))[0]
        leaves = (graph.add(read, self.keys[n]) for n, read in reads.items())
        result, seen = graph.compute(merge_as_tree(partial(graph.add, merge), leaves))
        before, self._seen = self._seen or seen, seen
        if seen.values != before.values:
            raise rows_changed("The rows differ from one pass to the next")
        # A shuffle or a join gives its rows in any order, which most passes do not mind.
        if task.same_order and seen.order != before.order:
            raise rows_changed("The order of the rows differs from one pass to the next")
        return result

    def per_row(self, function: Callable, width: int, stand_in: Any) -> Any:
        """A lazy array of the results of `function`, whose shape a `stand_in` batch shows."""
        shape = function(stand_in).shape[1:]
        graph, name = dict(self.graph), f"leastwise-{uuid4().hex}"
        for place in self._places():
            key = (name, place.number, *[0] * len(shape))
            batches = partial(_checked, self.batches, place)
            reader = partial(_each_row, function, shape, batches, width)
            graph[key] = Task(key, reader, _argument(self.keys[place.number]))
        chunks = tuple(self.lengths or [np.nan] * len(self.keys)), *((size,) for size in shape)
        return da.Array(graph, name, chunks, meta=np.empty((0, *shape)))
