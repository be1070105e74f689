"""The numbers that figures show for each row, worked out one block at a time."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import add
from typing import Any, NamedTuple

import numpy as np

from leastwise.covariance.leverage import read_leverage
from leastwise.data.formula.design import OFFSET, Design
from leastwise.data.formula.inverse import Step, undone
from leastwise.data.rowoptions import given, is_extra
from leastwise.data.sources import TableSource
from leastwise.data.table import PASSED_OVER, Table
from leastwise.kernels.arrays import Array, Floats
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.results.prediction import one_copy_weights
from leastwise.results.solution import Spec
from leastwise.results.statistics import Statistics
from leastwise.rows.block import Block, Pass, Schema, Source
from leastwise.rows.panel import chunks
from leastwise.rows.residuals import Plane, read_residuals
from leastwise.support.errors import InputError, suggestion

# A quantity's name, and its target: zero for those that the targets share.
type Key = tuple[str, int]
type Facts = dict[Key, Array]
COUNT, X, LEVERAGE = ("count", 0), ("x", 0), ("leverage", 0)
# A row's place among those that were read, and the number that its user knows it by.
POSITION, NUMBER = ("position", 0), ("number", 0)
SIGMA_X, SIGMA_Y = ("sigma_x", 0), ("sigma_y", 0)


class Reading(NamedTuple):
    """What a block needs to know of a fit to give its rows' facts."""

    spec: Spec
    schema: Schema
    plane: Plane
    noise: Floats  # Of a row of weight one, for each of the targets that are read.
    column: str | None = None
    influence: Uncertainty | None = None  # Given if leverage is wanted.
    steps: Sequence[Step] = ()  # From the response to the units that "y" is wanted in.
    effects: Callable[[Block], Floats] | None = None  # Each row's fixed effects.
    derive: Callable[[Facts], Facts] = dict  # Adds a figure's own facts.
    chosen: Callable[[Block], Array] | None = None  # Which rows to keep, if not all.

    def facts(self, block: Block, table: Table | None = None) -> Facts:
        """The facts of the rows that have no gap. `table` has the input column, if it is no term."""
        x = table.columns[self.column].floats() if table and self.column else None
        predictors, targets = self.plane.slopes.shape[1], len(self.noise)
        base, residuals = self.schema.base, read_residuals(block, self.plane)
        if self.effects is not None:
            residuals = residuals - self.effects(block)
        stated = self.spec.stated_errors(block, self.schema)
        facts: Facts = {(name, 0): sigma for name, sigma in stated.items()}
        first = 0 if self.column and x is None else predictors
        values = np.empty((predictors + targets - first, block.rows))
        for rows, _, columns in chunks(block):
            values[:, rows] = columns[first : predictors + targets]
        values += base[first : predictors + targets, None]
        if self.column:
            facts[X] = values[0] if x is None else x
        facts[POSITION] = block.start + np.arange(block.rows)
        facts[NUMBER] = facts[POSITION] if table is None else _numbers(table)
        facts[COUNT] = np.ones(block.rows) if block.counts is None else block.counts
        with np.errstate(all="ignore"):
            precision = self.spec.precision(block, one_copy_weights(block), self.plane, self.schema)
            if self.influence is not None:
                facts[LEVERAGE] = leverage = read_leverage(block, self.influence)
                precision = precision / np.sqrt(np.where(leverage < 1, 1 - leverage, np.nan))
            for t, y in enumerate(values[-targets:]):
                facts["y", t], facts["fitted", t] = y, y - residuals[:, t]
                # Rounding would spread out a constant.
                if self.effects is None and not self.plane.slopes[t].any():
                    origin = base[predictors + t] + self.plane.origin[predictors + t]
                    facts["fitted", t] = np.full(block.rows, origin + self.plane.terms[0, t, 0])
                if OFFSET in block.extras:
                    facts["y", t] = y + block.extras[OFFSET]
                    facts["fitted", t] += block.extras[OFFSET]
                facts["residual", t] = residuals[:, t]
                facts["standard", t] = residuals[:, t] * (precision / self.noise[t])
                facts["root", t] = np.sqrt(np.abs(facts["standard", t]))
        if self.steps:
            facts["y", 0] = undone(self.steps, facts["y", 0])
        facts = self.derive(facts)
        kept = ~np.isnan(residuals[:, 0])
        if self.chosen is not None:
            kept &= self.chosen(block)
        return facts if kept.all() else {key: column[kept] for key, column in facts.items()}

    def run[Partial](
        self,
        source: Source,
        read: Callable[[Facts], Partial],
        merge: Callable[[Partial, Partial], Partial],
    ) -> Partial:
        """One pass over the rows' facts."""
        if isinstance(source, TableSource) and isinstance(source.design, Design):
            on_table: Any = partial(self._of_table, source.design, read)
            return source.tables.run(Pass(on_table, merge), len(source.schema.base))
        return source.run(Pass(partial(self._of_block, read), merge))

    def _of_block[Partial](self, read: Callable[[Facts], Partial], block: Block) -> Partial:
        return read(self.facts(block))

    def _of_table[Partial](
        self, design: Design, read: Callable[[Facts], Partial], table: Table
    ) -> Partial:
        block = design.encode(table, "drop", responses=True)
        return read(self.facts(block, table))


def _numbers(table: Table) -> Array:
    """Rows count from 0 in memory, and from 1 in each file, as they do in messages."""
    positions = table.start + np.arange(table.rows)
    if table.file is None:
        return positions
    starts = np.array([table.file_start, *(start for start, _ in table.later_files)])
    passed = table.options[PASSED_OVER].column.values if PASSED_OVER in table.options else 0
    return positions + passed - starts[np.searchsorted(starts, positions, "right") - 1] + 1


def row_numbers(source: Source) -> Array | None:
    """The number that its user knows each row by, if that may not be its position."""
    if not (isinstance(source, TableSource) and isinstance(source.design, Design)):
        return None
    task: Any = Pass(_listed_numbers, add)
    return np.concatenate(source.tables.run(task, len(source.schema.base)))


def _listed_numbers(table: Any) -> list[Array]:
    return [_numbers(table)]


def reading_of(fit: Statistics, targets: int) -> Reading:
    """The reading of a fit's first targets, with neither the input column nor leverage."""
    noise = fit._unit_noise[:targets]
    noise = np.where(noise > 0, noise, np.nan)
    plane, effects = fit.solution.plane, fit.solution.effects
    reader = None if effects is None else effects.reader(plane.origin)
    return Reading(fit.spec, fit.encoder.schema, plane, noise, effects=reader)


def influence_of(fit: Statistics) -> Uncertainty | None:
    """What gives the rows' leverage, if the fit holds all of that: it keeps none of its effects'."""
    whole = fit.spec.has_leverage and fit.solution.effects is None
    return fit._influence if whole else None


def open_rows(fit: Statistics, data: Any, y: Any, options: Mapping[str, Any]) -> Source | None:
    """The rows with the fit's own per-row options, or None if there is no data."""
    options = given(**options)
    extras = [option for option in fit.usage.options if is_extra(option)]
    known = ["sigma", "weights", "counts", *dict.fromkeys(o.partition("[")[0] for o in extras)]
    known += ["absorb"] if fit.solution.effects is not None else []
    for option in options.keys() - known:
        raise InputError(
            f"Plots of this fit have no option {option!r}. {suggestion(option, known)}"
        )
    if data is None:
        if options or y is not None:
            raise InputError("`y` and per-row options describe data, and none was given. Give it.")
        return None
    if fit.solution.effects is not None:
        levels = fit.usage.for_levels(options.pop("absorb", None))
        options |= levels
    if "sigma_x" in options and "sigma_x" not in extras:
        sizes = options.pop("sigma_x")
        parts = sizes.items() if isinstance(sizes, Mapping) else enumerate(np.atleast_2d(sizes).T)
        options |= {name: size for term, size in parts if (name := f"sigma_x[{term}]") in extras}
    # Folds say nothing about a row, so a stand-in spares the user giving them again.
    options = fit.usage.for_rows(
        {"folds": 0} | options, same_rows=True, known_noise=fit.spec.known_noise
    )
    del options["folds"]
    return fit.usage.new_rows(fit.encoder, data, y, options, responses=True)
