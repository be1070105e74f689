"""Made-up rows, on which the columns of designs can be compared without the fitted rows."""

from collections.abc import Mapping, Sequence

import numpy as np

from leastwise.data.columns import Column, Level
from leastwise.data.converting import from_arrays
from leastwise.data.formula.averages import category_of, compared_texts
from leastwise.data.formula.design import Design
from leastwise.data.formula.inverse import Extent, inverse_steps, undone
from leastwise.data.formula.parsing import Factor
from leastwise.data.formula.syntax import Node
from leastwise.data.series import as_column
from leastwise.data.table import Table
from leastwise.kernels.arrays import Floats
from leastwise.rows.panel import chunks
from leastwise.support.errors import InputError

# Enough for every cell of a product of categories, and every piece of a spline, to have rows.
_ROWS_PER_COLUMN, _LEAST_ROWS = 12, 400
_ANYWHERE = 0.1, 1.0, 10.0  # Positive, so that logarithms and roots are defined.
_OTHER_TEXT = "\0"
_MICROSECONDS_PER_DAY = 86_400e6


def _learnt_values(name: str, design: Design, node: Node) -> Floats:
    """A spline's knots, or two values about another transform's centre, in the column's units."""
    state, inner = design.states[node], node.arguments[0]
    if "knots" in state:
        values = np.array(state["knots"])
    else:
        spread = state["scale"] if "scale" in state else state["norms"][1]
        values = state["centre"] + spread * np.array([-1.0, 1.0])
    try:
        steps = inverse_steps(Factor(name, inner), design.states, None)
    except InputError:
        return np.empty(0)
    values = undone(steps, values)
    return np.unique(values[np.isfinite(values)])


def _landmarks(name: str, designs: Sequence[Design], extents: Mapping[str, Extent]) -> Floats:
    """Values among the fitted ones: as many as any design or fit remembers."""
    known = [
        _learnt_values(name, design, node)
        for design in designs
        for node, state in design.states.items()
        if state and node.columns() == [name]
    ]
    most = max([np.array(extents.get(name, ())), *known], key=len)
    return most if len(most) else np.array(_ANYWHERE)


def _probe_column(
    name: str, designs: Sequence[Design], extents: Mapping[str, Extent], shares: Floats
) -> Column:
    is_time = any(name in design.times for design in designs)
    labels: list[Level] = [] if is_time else [t for d in designs for t in compared_texts(d, name)]
    labels += [_OTHER_TEXT] if labels else []
    for design in designs:
        if (factor := category_of(design, name)) is not None:
            labels = list(design.levels[factor])
    if labels:
        return as_column(name, [labels[n] for n in (shares * len(labels)).astype(int)])
    landmarks = _landmarks(name, designs, extents)
    values = np.interp(shares, np.linspace(0, 1, len(landmarks)), landmarks)
    if is_time:
        values = (values * _MICROSECONDS_PER_DAY).astype("M8[us]")
    return from_arrays(name, [values])


def probed(designs: Sequence[Design], extents: Mapping[str, Extent]) -> list[Floats]:
    """Each design's predictors, less their bases, in the same rows. `extents` are the least and the
    greatest fitted value of some columns."""
    count = _LEAST_ROWS + _ROWS_PER_COLUMN * max(len(d.schema.predictors) for d in designs)
    names = dict.fromkeys(name for d in designs for name in d.formula.columns(responses=False))
    random = np.random.default_rng(0)
    columns = {name: _probe_column(name, designs, extents, random.random(count)) for name in names}
    found, defined = [], np.ones(count, bool)
    for design in designs:
        own = {name: columns[name] for name in design.formula.columns(responses=False)}
        block = design.encode(Table(own, {}, count), "drop", responses=False)
        _, weights, values = next(chunks(block, count))
        found.append(values.T)
        defined &= weights > 0
    return [values[defined] for values in found]
