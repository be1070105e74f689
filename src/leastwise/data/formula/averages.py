"""Sums over the rows of how a design's columns change with one variable, with others held at values."""

from collections.abc import Mapping, Sequence
from functools import partial, reduce
from math import prod
from typing import NamedTuple

import numpy as np

from leastwise.data.columns import Column
from leastwise.data.formula.branches import with_unread
from leastwise.data.formula.derivatives import factor_slopes, has_slope
from leastwise.data.formula.design import Design, Part
from leastwise.data.formula.levels import level_codes
from leastwise.data.formula.parsing import Factor
from leastwise.data.formula.syntax import column
from leastwise.data.rowoptions import RowOption
from leastwise.data.table import Table
from leastwise.kernels.arrays import Array, Floats
from leastwise.rows.block import Pass, by_field
from leastwise.support.errors import InputError

# Columns that have one value for all the rows.
type Setting = Mapping[str, Column]

_CHUNK_CELLS = 2**20


class Totals(NamedTuple):
    """Weighted sums, shape (settings, predictors + 1), where the last is of the offset. Terms
    without the variable are left at zero."""

    sums: Floats
    weight: float


class _Question(NamedTuple):
    design: Design
    variable: str
    settings: Sequence[Setting]
    slopes: bool
    responses: bool


def category_of(design: Design, name: str) -> Factor | None:
    """The factor that has this column's values as its levels."""
    return next((factor for factor in design.levels if factor.node.uncoded == column(name)), None)


def compared_texts(design: Design, name: str) -> list[str]:
    """The texts that a column is compared with, as in I(g == 'a')."""
    nodes = (node for factor in design.formula.computed for node in factor.node.walk())
    sides = (side for node in nodes if column(name) in node.arguments for side in node.arguments)
    return [s.value for s in sides if s.operation == "constant" and isinstance(s.value, str)]


def totals_pass(
    design: Design, variable: str, settings: Sequence[Setting], slopes: bool, responses: bool
) -> Pass[Totals]:
    """A pass over tables that sums the columns, or their `slopes`, over the complete rows."""
    question = _Question(design, variable, settings, slopes, responses)
    return Pass(partial(_read_totals, question=question), by_field())


def _read_totals(table: Table, question: _Question) -> Totals:
    design, variable, settings, slopes, responses = question
    sums = np.zeros((len(settings), len(design.schema.predictors) + 1))
    if not table.rows:
        return Totals(sums, 0.0)
    design.encode(table, "drop", responses).audit()  # Rows that a fit would refuse are refused.
    weights, stop = _weights(with_unread(design.formula, table, responses)), 0
    products, offset = [parts for _, parts in design.products], design.formula.offset
    for parts in [*products, [Part(offset, [offset.name])]] if offset else products:
        start, stop = stop, stop + prod(len(part.names) for part in parts)
        reading = [part for part in parts if variable in part.factor.node.columns()]
        if start == stop or not reading:
            continue
        # The product rule has a summand for each factor that moves.
        moving = [p for p in reading if has_slope(p.factor.node, variable)] if slopes else [None]
        for row, setting in zip(sums, settings, strict=True):
            for part in moving:
                row[start:stop] += _product_sums(question, parts, part, table, setting, weights)
    return Totals(sums, float(weights.sum()))


def _weights(table: Table) -> Floats:
    """Each row's share of an average. How noisy it is has no part in that."""
    weights, weighting = np.ones(table.rows), table.weighting()
    for factor in () if weighting is None else (weighting.weights, weighting.counts):
        weights = weights if factor is None else weights * factor
    return np.where(table.usable(), weights, 0.0)


def _with_setting(table: Table, setting: Setting, weights: Floats) -> Table:
    """The rows at a setting. Their weights keep out a row whose gap the setting has filled."""
    held = {name: own.holding(own.values.repeat(table.rows)) for name, own in setting.items()}
    options = {"weights": RowOption("weights", Column("number", (weights,)))}
    return table._replace(columns={**table.columns, **held}, options=options)


def _product_sums(
    question: _Question,
    parts: list[Part],
    moving: Part | None,
    table: Table,
    setting: Setting,
    weights: Floats,
) -> Floats:
    """Σ weight · Π parts, with the `moving` part's slope in its place."""

    def columns(place: int, rows: Table, used: Floats) -> Floats:
        """A part's values on an axis of their own. The first part's varies fastest."""
        values = _part_columns(question, parts[place], parts[place] is moving, rows, used > 0)
        return values.reshape(len(values), *[1] * place, rows.rows)

    # Parts that the setting decides need one row, which matters for a category of many levels.
    fixed = [n for n, p in enumerate(parts) if setting.keys() >= set(p.factor.node.columns())]
    varying = [n for n in range(len(parts)) if n not in fixed]
    step = max(_CHUNK_CELLS // prod(len(parts[n].names) for n in varying), 1)
    sums = np.zeros(()) if varying else weights.sum()
    for start in range(0, table.rows, step) if varying else ():
        own = weights[start : start + step]
        rows = _with_setting(table.cut(start, start + len(own)), setting, own)
        rows = with_unread(question.design.formula, rows, question.responses)
        sums = sums + reduce(np.multiply, (columns(n, rows, own) for n in varying), own).sum(
            axis=-1
        )
    for n in fixed:
        sums = sums * columns(n, Table(setting, {}, 1), np.ones(1))[..., 0]
    return np.ravel(sums)


def _part_columns(
    question: _Question, part: Part, moves: bool, table: Table, used: Array
) -> Floats:
    design, factor = question.design, part.factor
    codes = {}
    with np.errstate(all="ignore"):
        if part.coding is not None:
            codes[factor] = level_codes(factor, design.levels[factor], table, design.states)
        if moves:
            values = factor_slopes(factor.node, question.variable, table, design.states)
        else:
            values = design._columns(part, table, codes)
    values = np.where(used, values[-len(part.names) :], 0.0)
    if (broken := ~np.isfinite(values).all(axis=0)).any():
        subject = f"The slope of {factor.name!r}" if moves else repr(factor.name)
        if question.settings[0].keys() & set(factor.node.columns()):
            raise InputError(
                f"{subject} is infinite or undefined at a value in `at`. Give another."
            )
        raise InputError(
            f"{subject} is infinite or undefined in {table.place(int(broken.argmax()))}. Leave out "
            "such rows, or choose a value with `at`."
        )
    return values
