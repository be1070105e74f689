"""Other ways to see the same rows. Each is a source, so views compose and every pass runs on them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.rows.block import Block, Pass, Schema, Source


def _seen[Result](
    change: Callable[[Block], Block], read: Callable[[Block], Result], block: Block
) -> Result:
    return read(change(block))


@dataclass(frozen=True)
class View:
    """A source whose blocks are changed as they are read."""

    source: Source
    change: Callable[[Block], Block]

    @property
    def schema(self) -> Schema:
        return self.source.schema

    @property
    def rows(self) -> int:
        return self.source.rows

    def run[Partial](self, task: Pass[Partial]) -> Partial:
        return self.source.run(task._replace(read=partial(_seen, self.change, task.read)))

    def keeping(self) -> Source:
        return replace(self, source=self.source.keeping())

    def per_row(self, function: Callable[[Block], Floats]) -> Floats:
        return self.source.per_row(partial(_seen, self.change, function))


def with_shares(block: Block, shares: Array) -> Block:
    """The block with each row's weight multiplied by its share. Zero leaves the row out."""
    loss = 1.0 if block.weighting is None else block.weighting.loss
    return block.reweighted(np.where(shares > 0, loss, 0.0) * shares)


def _reweighted(shares: Callable[[Block], Array], block: Block) -> Block:
    return with_shares(block, shares(block))


def reweighted(source: Source, shares: Callable[[Block], Array]) -> Source:
    """The rows `with_shares`. For Dask to pickle it, `shares` is a module's function or a `partial`."""
    return View(source, partial(_reweighted, shares))


@dataclass(frozen=True)
class OneBlock:
    """A block as a source."""

    schema: Schema
    block: Block

    @property
    def rows(self) -> int:
        return self.block.rows

    def run[Partial](self, task: Pass[Partial]) -> Partial:
        return task.read(self.block)

    def keeping(self) -> Source:
        return self

    def per_row(self, function: Callable[[Block], Floats]) -> Floats:
        return function(self.block)
