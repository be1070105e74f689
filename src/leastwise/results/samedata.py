"""Whether two fits' likelihoods are of the same data: the same y and weights, row for row.

Fits keep no rows, so this rests on checksums. Equal values in another order are the same data if
whole rows were moved, and not if y alone was. Only a predictor that both fits have can tell which.
"""

import math
from typing import NamedTuple

from leastwise.results.fit import Fit
from leastwise.rows.moments import column_norms

# Sums over the same rows in another order, or by another route, agree to better than this.
_ROUNDING = 1e-9


class _Predictor(NamedTuple):
    mean: float
    deviation: float
    correlation: float  # With y.

    def is_same_column(self, other: _Predictor) -> bool:
        gap = abs(self.mean - other.mean) + abs(self.deviation - other.deviation)
        return gap <= _ROUNDING * (abs(self.mean) + self.deviation)


def same_response(first: Fit, second: Fit) -> bool:
    """Whether y took the same values, in any order."""
    a, b = first.solution.tally, second.solution.tally
    return (a.nobs, a.checksum) == (b.nobs, b.checksum)


def same_data(first: Fit, second: Fit) -> bool:
    """Whether each row had the same y and weight in both fits."""
    a, b = first.solution.tally, second.solution.tally
    # The weights must have the same sum, and so must their logarithms.
    same_sums = math.isclose(a.weight, b.weight, rel_tol=_ROUNDING)
    same_logs = abs(a.log_weight - b.log_weight) <= _ROUNDING * a.nobs
    if not (same_response(first, second) and same_sums and same_logs):
        return False
    orders = a.order, b.order
    if None not in orders and orders[0] == orders[1]:
        return True
    ours, theirs = _predictors(first), _predictors(second)
    agreements = [
        abs(ours[name].correlation - theirs[name].correlation) <= _ROUNDING
        for name in ours.keys() & theirs.keys()
        if ours[name].is_same_column(theirs[name])
    ]
    # A model whose order was not saved is trusted unless a predictor says otherwise.
    return all(agreements) and (bool(agreements) or None in orders)


def _predictors(fit: Fit) -> dict[str, _Predictor]:
    """The predictors that vary. Only centred moments show how they pair with y."""
    moments, schema = fit.solution.moments, fit.encoder.schema
    if moments is None or not schema.intercept or not moments.variation[0]:
        return {}
    norms, means = column_norms(moments.triangle), schema.base + moments.origin + moments.mean
    products = moments.triangle.T @ (moments.projection[:, 0] / moments.variation[0])
    root_weight = math.sqrt(moments.tally.weight)
    return {
        name: _Predictor(means[j], norms[j] / root_weight, products[j] / norms[j])
        for j, name in enumerate(schema.predictors)
        if norms[j]
    }
