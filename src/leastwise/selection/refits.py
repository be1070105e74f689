"""Leaving single rows out for real, where no update of the whole fit can be trusted."""

from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.linalg.factor import factor_of
from leastwise.rows.absorbed import absorbed_by
from leastwise.rows.block import Block, Pass, Source, Weighting
from leastwise.rows.householder import merge_moments, moments_pass
from leastwise.rows.moments import Moments
from leastwise.rows.panel import chunks
from leastwise.rows.survey import HIGH, LOW
from leastwise.rows.views import OneBlock, View
from leastwise.rows.wide import wide_moments
from leastwise.selection.levels import refitted
lazy from leastwise.linalg.effects.within import absorb


class _Row(NamedTuple):
    position: int
    loss: float
    copies: float
    values: Floats


def _is_at(block: Block, positions: list[int]) -> Array:
    return np.isin(block.start + np.arange(block.rows), positions)


def _read_rows(block: Block, positions: list[int] | None) -> list[_Row]:
    places = np.arange(block.rows)
    if positions is not None:
        places = places[_is_at(block, positions)]
    if not len(places):
        return []
    copies = block.copies()
    return [
        _Row(block.start + place, loss, copies[place], values.copy())
        for rows, losses, columns in chunks(block.take(places))
        for place, loss, values in zip(places[rows].tolist(), losses, columns.T, strict=True)
        if loss > 0
    ]


def _read_others(block: Block, positions: list[int], task: Pass[Moments]) -> Moments:
    return task.read(_without(block, positions))


class Refits:
    """The rows at `positions` beside the moments of the rest. Of wide data, all the rows."""

    def __init__(self, source: Source, whole: Moments, positions: list[int]) -> None:
        self._schema = schema = source.schema
        self._task, self._rest = moments_pass(len(schema.targets), schema.intercept), None
        wide = whole.tally.rows < whole.predictors
        read = partial(_read_rows, positions=None if wide else positions)
        rows = source.run(Pass(read, add, same_order=True))
        self.positions, self._loss, self._copies, self._values = map(
            np.array, zip(*rows, strict=True)
        )
        if not wide:
            others = partial(_read_others, positions=positions, task=self._task)
            self._rest = source.run(Pass(others, merge_moments, same_order=True))

    def split(self, position: int) -> tuple[Moments, Moments]:
        """The moments of all but one copy of a row, and of all its copies, as each is left out in turn."""
        is_own = self.positions == position
        return self._with_rest(1 - is_own / self._copies), self._moments(is_own)

    def dependent(self, positions: list[int], rank: int) -> list[int]:
        """Those of the rows that the others span. Each of the rest adds one to `rank`, and so has
        a leverage of exactly one: levels seen once are all cleared by a single test."""
        if not positions or self._rank_without(positions) == rank - len(positions):
            return []
        if len(positions) == 1:
            return positions
        half = len(positions) // 2
        return self.dependent(positions[:half], rank) + self.dependent(positions[half:], rank)

    def _rank_without(self, positions: list[int]) -> int:
        moments = self._with_rest(~np.isin(self.positions, positions))
        if not moments.tally.rows:
            return 0
        spectrum = factor_of(moments, self._schema, standardize=True).spectrum()
        return len(spectrum.values) + self._schema.intercept

    def _moments(self, shares: Array) -> Moments:
        rows = np.flatnonzero(shares)
        weighting = Weighting(self._loss[rows] * shares[rows])
        block = Block((self._values[rows],), len(rows), weighting=weighting)
        source = OneBlock(self._schema, block)
        return wide_moments(source)[0] if self._rest is None else source.run(self._task)

    def _with_rest(self, shares: Array) -> Moments:
        if self._rest is None:
            return self._moments(shares)
        return merge_moments(self._rest, self._moments(shares)) if shares.any() else self._rest


def without_row(source: Source, position: int) -> tuple[Moments, Moments]:
    """As `Refits.split`, for a row that has no copies, with the fixed effects fitted again."""
    return refitted(source, partial(_is_at, positions=[position]))


def _without(block: Block, positions: list[int]) -> Block:
    return block.only(~_is_at(block, positions))


def absorbed_without(source: Source, positions: list[int]) -> tuple[int, ...]:
    """The columns that fixed effects would leave nothing of, but for these rows."""
    others = View(source, partial(_without, positions=positions))
    return absorb(others, absorbed_by(source).dummies.effects).absorbed.columns


def _count_others(block: Block, levels: Floats) -> Array:
    counts = np.zeros(levels.shape, np.int64)
    for _, loss, columns in chunks(block):
        counts += ((columns != levels[:, :, None]) & (loss > 0)).sum(axis=2)
    return counts


def lone_columns(source: Source, whole: Moments) -> Array:
    """Which columns would be constant but for one row. Without an intercept, zero but for one."""
    levels = whole.survey[[LOW, HIGH]] if source.schema.intercept else -source.schema.base[None]
    return source.run(Pass(partial(_count_others, levels=levels), add)).min(axis=0) == 1
