"""Dask arrays of ordinary numbers as a source."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from leastwise.data.distributed.aligning import aligned
from leastwise.data.distributed.partitions import Place
from leastwise.data.rowoptions import resolve
from leastwise.data.sides import by_position
from leastwise.data.sources import Arrays
from leastwise.data.table import Table
from leastwise.kernels.arrays import Floats
from leastwise.rows.block import Block, Pass, Schema, Source
from leastwise.support.errors import InputError


def _batches(schema: Schema, missing: str, held: dict[str, Any], place: Place) -> Iterator[Arrays]:
    if hasattr(held["X"], "nnz"):
        raise InputError("This Dask array has sparse chunks. Pass one SciPy sparse matrix instead.")
    if rows := len(held["X"]):
        sides = {"X": schema.predictors, "y": schema.targets}
        arrays = tuple(by_position(s, held[s], names) for s, names in sides.items() if s in held)
        options = resolve({o: v for o, v in held.items() if o not in sides}, {}, rows)
        yield Arrays(schema, arrays, place.located(Table({}, options, rows)), missing)


class DaskArraySource:
    """X and y, or X alone, read on the workers that hold them."""

    def __init__(self, schema: Schema, inputs: Mapping[str, Any], missing: str) -> None:
        self.schema, self._responses = schema, "y" in inputs
        self.partitions = aligned(inputs, partial(_batches, schema, missing))
        self.partitions.predictors = len(schema.predictors)

    @property
    def rows(self) -> int:
        return self.partitions.rows

    def run[Partial](self, task: Pass[Partial]) -> Partial:
        return self.partitions.run(task, len(self.schema.base))

    def keeping(self) -> Source:
        return self

    def per_row(self, function: Callable[[Block], Floats]) -> Floats:
        width = len(self.schema.base if self._responses else self.schema.predictors)
        return self.partitions.per_row(function, width, Block([np.zeros((1, width))], 1))
