"""A fit as a function of one column: its height and its error at any x."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from leastwise.covariance.rowerrors import RowErrors
from leastwise.data.formula.design import Design
from leastwise.data.formula.evaluation import SCALINGS
from leastwise.data.formula.inverse import Extent, Step, inverse_steps, undone, unscaling, values_at
from leastwise.data.formula.syntax import SPLINES, Node
from leastwise.data.formula.transforms import basis_columns
from leastwise.kernels.arrays import Floats
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.results.calibration.ratios import in_one_column
from leastwise.results.curves import block_at, input_column
from leastwise.results.prediction import read_predictions
from leastwise.results.statistics import Statistics
from leastwise.support.errors import InputError, listing

_INSIDE = 1e-12  # Of a spline's range: exp(log(x)) may round to just outside it.


def _before_polynomial(node: Node, values: Floats, state: Mapping[str, Any]) -> Floats:
    """The arguments at which the first column of poly() has these values."""
    centre, unit = state.get("centre", 0.0), state["norms"][1] if state else 1.0
    at, beyond = next(iter(basis_columns(node, centre + np.array([0, unit]), state).values()))
    return centre + unit * (values - at) / (beyond - at)


class Curve:
    """x is in its column's own units, and heights are values of the response's term, such as log(y).

    `extent` is the range of the standards, if it is known. `method` is named in refusals.
    """

    errors: Uncertainty
    _row_errors: RowErrors

    def __init__(self, fit: Statistics, method: str, extent: Extent | None = None) -> None:
        fit = in_one_column(fit) if method == "limits" else fit
        errors = fit._errors(method)
        fit._refuse_effects(
            method,
            "each level has a curve of its own",
            "Fit those curves apart, with by= (--by) in place of the effects.",
        )
        schema, column = fit.encoder.schema, input_column(fit)
        if fit._offset:
            raise InputError(
                f"{method} cannot undo {fit._offset}. Take it from the response before fitting, or "
                "make it a term and fix its coefficient with `constraints`."
            )
        if len(schema.targets) > 1:
            raise InputError(
                f"{method} needs a fit of one response, and this has {listing(schema.targets)}. Fit "
                "each of them alone."
            )
        self.design = design = fit.encoder if isinstance(fit.encoder, Design) else None
        # A lone term of several columns, such as I(c / standard), is x itself. Only invert can do
        # with that, as the others predict at values of x.
        lone = method == "invert" and len(schema.predictors) == 1
        self.is_compound = bool(column is None and lone and design and not design.levels)
        if (column := schema.predictors[0] if self.is_compound else column) is None:
            raise InputError(
                f"{method} cannot undo {listing(schema.predictors) or 'a constant'}: it needs "
                "terms that all come from one column of numbers. Fit such a curve, "
                "with by= (--by) to have one for each group."
            )
        if errors is None or (row_errors := fit._row_errors) is None:
            raise InputError(f"{method} needs a fit with more rows than terms. Add standards.")
        self.fit, self.errors, self.column, self.method = fit, errors, column, method
        self._row_errors = row_errors
        self.is_line = self.is_compound or (len(schema.predictors) == 1 and not self._is_polynomial)
        self.extent = extent or self._fitted_extent()

    @property
    def _is_polynomial(self) -> bool:
        return self.design is not None and self.design.formula.factors[0].node.operation == "poly"

    @cached_property
    def steps(self) -> list[Step]:
        """The way from a line's one term back to its column."""
        if self.design is None:
            return []
        factor, *others = self.design.formula.factors
        if self.is_compound:
            scaled = not others and factor.node.operation in SCALINGS
            return [unscaling(self.design.states[factor.node])] if scaled else []
        if others:
            raise InputError(
                f"{self.method} cannot undo {self.fit.encoder.schema.predictors[0]!r}, which is an "
                "interaction. Write it as one term, inside I(...)."
            )
        return inverse_steps(factor, self.design.states, self.design.extent)

    def _fitted_extent(self) -> Extent | None:
        """The range of the column, from that of a term which can be undone."""
        schema, design, ranges = self.fit.encoder.schema, self.design, self.fit.usage.ranges
        if not ranges:
            return None
        ends = np.array(ranges) + schema.base[:-1, None]
        if design is None:
            return ends[0, 0], ends[0, 1]
        for factor in design.formula.factors:
            if not (places := schema.terms.get(factor.name)):
                continue
            state, own = design.states.get(factor.node, {}), ends[places[0]]
            if factor.node.operation in SPLINES:
                own = np.array([state["lower_bound"], state["upper_bound"]])
                factor = factor._replace(node=factor.node.arguments[0])
                if factor.node.operation != "column":
                    own += _INSIDE * (own[::-1] - own)
            elif factor.node.operation == "poly":  # Its first column is a line in its argument.
                own = _before_polynomial(factor.node, own, state)
                factor = factor._replace(node=factor.node.arguments[0])
            try:
                x = undone(inverse_steps(factor, design.states, design.extent), own)
            except InputError:
                continue
            return x.min(), x.max()
        return None

    def _evaluated(self, x: Floats, errors: bool) -> Floats:
        block = block_at(self.fit, self.column, x, {})
        if not errors:
            base = self.fit.encoder.schema.base
            return read_predictions(block, self.fit._packed_plane, base)[:, 0]
        return np.array([self._row_errors(block)[0], self._row_errors.degrees(block)])

    def _where_defined(self, x: Floats, errors: bool) -> Floats:
        found, known = np.full((2, *x.shape) if errors else x.shape, np.nan), np.isfinite(x)
        for node in (factor.node for factor in self.design.formula.factors) if self.design else ():
            if self.design and node.operation in SPLINES:  # Some refuse to go past their bounds.
                state = self.design.states[node]
                inner = values_at(node.arguments[0], x.ravel(), self.design.states).reshape(x.shape)
                known &= (inner >= state["lower_bound"]) & (inner <= state["upper_bound"])
        if known.any():
            with np.errstate(all="ignore"):
                found[..., known] = self._evaluated(x[known], errors)
        return np.where(np.isfinite(found[0] if errors else found), found, np.nan)

    def heights(self, x: Floats) -> Floats:
        """ŷ, or NaN where a term is undefined."""
        return self._where_defined(np.asarray(x, float), errors=False)

    def spread(self, x: Floats) -> tuple[Floats, Floats]:
        """The standard error of ŷ, and its degrees of freedom."""
        se, df = self._where_defined(np.asarray(x, float), errors=True)
        return se, df

    def as_response(self, readings: Floats) -> Floats:
        """Readings of the response's column as values of its term, or NaN where that is undefined."""
        if self.design is None:
            return readings
        node = self.design.formula.responses[0].node
        if len(node.columns()) != 1:  # Such as I(s / standard), whose own value is the reading.
            return readings
        values = values_at(node, readings.reshape(-1), self.design.states).reshape(readings.shape)
        return np.where(np.isfinite(values), values, np.nan)
