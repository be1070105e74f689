"""The test of a model against a larger one that has further fixed effects."""

import numpy as np

from leastwise.data.effects import Effect, effects_in
from leastwise.results.effects import written
from leastwise.results.fit import Fit
from leastwise.results.hypotheses import WaldTest, f_test
from leastwise.support.errors import InputError, listing


def _columns(effect: Effect, fit: Fit) -> set[tuple[str, str]]:
    """The columns that make an effect's levels and its slopes."""
    options = fit.usage.options
    return {(o.partition("[")[0], str(options[o] or o)) for o in (*effect.factors, *effect.slopes)}


def _effects_lacking(small: Fit, large: Fit) -> list[str]:
    """The smaller's effects that none of the larger's holds, as `firm[t]` or `firm:year` holds `firm`."""
    theirs = [_columns(effect, large) for effect in effects_in(large.usage.options)]
    return [
        written(effect, small.usage.options)
        for effect in effects_in(small.usage.options)
        if not any(_columns(effect, small) <= own for own in theirs)
    ]


def further_effects_test(small: Fit, large: Fit) -> WaldTest:
    """The F test of the residual sums of squares. Effects keep no moments that could show the
    models to be nested, so their names must."""
    if not large.spec.has_leverage or large.spec.has_bounds:
        raise InputError(
            "Fixed effects can be tested only for least squares without bounds. "
            "Put them among the terms, as in C(firm), and use test()."
        )
    terms = set(small.encoder.schema.predictors) - set(large.encoder.schema.predictors)
    extra = [*sorted(terms), *_effects_lacking(small, large)]
    if extra or not (small._formula and large._formula) or np.any(large.rss > small.rss):
        lacks = f" The larger lacks {listing(extra)}." if extra else ""
        raise InputError(
            "Models with different fixed effects are known to be nested only if the larger's "
            f"formula has every term and effect of the smaller's.{lacks} Rank them with lw.compare."
        )
    errors = large.solution.uncertainty
    if errors is None or errors.label != "classical":
        raise InputError(
            "Fixed effects can be tested only with classical errors. Fit the larger model without "
            "`cov_type`, `cluster` or `sigma`."
        )
    added, left = large.rank - small.rank, errors.df
    with np.errstate(divide="ignore", invalid="ignore"):
        gain = (small.solution.residual / large.solution.residual) ** 2 - 1
    return f_test(large._by_target(gain * left / added), added, left)
