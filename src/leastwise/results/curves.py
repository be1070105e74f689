"""Fits that are a function of one column, as plots and calibrations need them."""

import numpy as np

from leastwise.data.columns import Column
from leastwise.data.formula.design import Design
from leastwise.data.formula.inverse import Step, inverse_steps
from leastwise.data.frames import Frame
from leastwise.data.rowoptions import Options
from leastwise.data.streams import Request, table_of
from leastwise.data.terms import with_terms
from leastwise.kernels.arrays import Floats
from leastwise.results.statistics import Statistics
from leastwise.rows.block import Block
from leastwise.support.errors import InputError

_TICKS_PER_DAY = 86_400 * 10**6


def input_column(fit: Statistics) -> str | None:
    """The name of the one column of numbers or dates that the fit is a function of, if it is."""
    encoder = fit.encoder
    if fit.solution.effects is not None:
        return None
    if isinstance(encoder, Design):
        is_curve = not (encoder.levels or encoder.formula.offset)
        names = encoder.formula.columns(responses=False) if is_curve else []
    else:
        names = list(encoder.schema.predictors)
    return names[0] if len(names) == 1 else None


def own_units(fit: Statistics) -> list[Step]:
    """The way from a response such as log(y) back to its column. Empty if there is none to take."""
    encoder = fit.encoder
    if not isinstance(encoder, Design) or len(encoder.formula.responses) > 1:
        return []
    try:
        return inverse_steps(encoder.formula.responses[0], encoder.states, None)
    except InputError:
        return []


def response_column(fit: Statistics) -> str | None:
    """What the one response is called, in its `own_units`."""
    if isinstance(fit.encoder, Design) and own_units(fit):
        return fit.encoder.formula.responses[0].node.columns()[0]
    return fit.targets[0] if len(fit.targets) == 1 else None


def block_at(fit: Statistics, column: str, x: Floats, options: Options) -> Block:
    """New rows whose input column has these values. Dates are in days."""
    encoder, values = fit.encoder, Column("number", (x,))
    if isinstance(encoder, Design) and column in encoder.times:
        values = Column("time", (np.round(x * _TICKS_PER_DAY).astype(np.int64),), _TICKS_PER_DAY)
    frame, options = Frame([column], len(x), lambda _: values), with_terms(options, [column])
    table = table_of(frame, Request([column]), options)
    if not isinstance(encoder, Design):
        return Block((x,), len(x), weighting=table.weighting())
    block = encoder.encode(table, "drop", responses=False)
    block.audit = dict  # A term that is undefined between the rows only breaks the curve.
    return block
