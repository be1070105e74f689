"""Whether the terms follow the shape of the data, and whether they can be told apart."""

import math
from functools import partial
from operator import add
from typing import cast

import numpy as np

from leastwise.kernels.arrays import Floats
from leastwise.results.asfitted import as_fitted
from leastwise.results.checks.subject import Finding, Residuals, Subject, tested, undefined
from leastwise.results.hypotheses import joint_test
from leastwise.results.record import called
from leastwise.results.solution import Solution
from leastwise.rows.absorbed import absorbed_by
from leastwise.rows.block import Block, Pass, Source
from leastwise.rows.householder import moments_pass
from leastwise.rows.picking import Reshaped, with_computed
from leastwise.rows.residuals import read_residuals
from leastwise.rows.sparse import leading
from leastwise.support.errors import InputError

_HIGH_INFLATION = 10.0  # The usual rule of thumb.
# Fitted values that vary by less than this share of y's own spread are constant, but for rounding.
_FLAT = 1e-13


def _fitted(block: Block, residuals: Residuals) -> Floats:
    """ŷ from the plane's origin. Rows with the same predictors get the same bits, as y - r would not."""
    predictors = Block(leading(block.pieces, residuals.plane.slopes.shape[1]), block.rows)
    return -read_residuals(predictors, residuals.plane)[:, residuals.target]


def _read_fitted(block: Block, residuals: Residuals, centre: float, unit: float) -> Floats:
    _, copies = residuals.weighted(block)
    values = np.where(copies > 0, (_fitted(block, residuals) - centre) / unit, 0.0)
    return np.array([copies @ values, copies @ values**2])


def _with_powers(
    block: Block, residuals: Residuals, centre: float, unit: float, powers: tuple[int, ...]
) -> Block:
    plain = residuals.plain(block)
    fitted = np.where(np.isnan(plain), 0.0, (_fitted(block, residuals) - centre) / unit)
    pieces = leading(block.pieces, residuals.plane.slopes.shape[1])
    pieces = [*pieces, *(fitted**power for power in powers), plain * residuals.size]
    return block.with_pieces(pieces)


def _standard_scale(subject: Subject) -> tuple[float, float]:
    """The centre and the spread of the fitted values. Only a model with a constant may be centred."""
    fit, _, source, residuals = subject
    own = len(source.schema.predictors) + residuals.target
    unit = fit._variation[residuals.target] / math.sqrt(fit.solution.tally.weight)
    unit = unit or residuals.size

    def means(centre: float) -> Floats:
        reader = partial(_read_fitted, residuals=residuals, centre=centre, unit=unit)
        return source.run(Pass(reader, add)) / fit.nobs

    zero = -(residuals.plane.origin + source.schema.base)[own]
    centre = unit * means(0.0)[0] if fit.has_constant else zero
    spread = math.sqrt(means(centre)[1])
    return centre, unit * spread if spread > _FLAT else 0.0


def reset(subject: Subject) -> Finding:
    """Ramsey's test that ŷ² and ŷ³ add nothing, by a refit with the fit's own covariance.

    With fixed effects the subject has the rows as they were given, and ŷ is the terms' part alone:
    an effect holds some of each row's noise, so its powers would seem to explain that. Bounds and
    constraints are for y's coefficients, so the refit of the residuals is free of them.
    """
    fit, _, source, residuals = subject
    centre, unit = _standard_scale(subject)
    spec = fit.spec.unrestricted()

    def refitted(powers: tuple[int, ...]) -> tuple[Source, Solution, int]:
        change = partial(_with_powers, residuals=residuals, centre=centre, unit=unit, powers=powers)
        schema = with_computed(source.schema, [f"fitted^{n}" for n in powers], ["residual"])
        wider = as_fitted(fit, Reshaped(source, change, schema))
        refit = spec.solve(wider)
        return wider, refit, called(refit.rank) + absorbed_by(wider).rank

    # If the fitted values are few, there may be room for only one power.
    for powers in ((2, 3), (2,)) if unit else ():
        try:
            own_rank = fit.rank if spec == fit.spec else refitted(())[2]
            wider, refit, rank = refitted(powers)
        except InputError:  # The fit was told to raise on collinear terms, and a power is one.
            continue
        if rank == own_rank + len(powers) < fit.nobs and refit.uncertainty:
            break
    else:
        return undefined("the fitted values are too few to show a curve")
    width = refit.coef.shape[1]
    restrictions = np.eye(len(powers), width + 1, width - len(powers))
    test = joint_test(restrictions, refit.coef, refit.uncertainty, wider.schema)
    if math.isnan(test.pvalue):
        return undefined("too few rows or clusters bear on a curve")
    advice = (
        "The residuals curve with the fitted values. Add powers, splines or interactions, or "
        "transform the response."
    )
    return tested(cast(float, test.statistic), cast(float, test.pvalue), advice)


def max_vif(subject: Subject) -> Finding:
    """The largest 1 / (1 - R²) of a predictor on the others."""
    fit, errors, source, _ = subject
    schema, (_, norms, reach, _) = source.schema, errors.inverse
    if not len(reach):
        return undefined("there is no predictor")
    inflation = reach**2
    # Without an intercept or fixed effects the fit's norms are not centred, and R² is.
    if fit.has_constant and not schema.intercept and fit.solution.effects is None:
        centred = source.run(moments_pass(len(schema.targets), centred=True)).norms
        inflation = inflation * (centred / norms)[: len(reach)] ** 2
    slopes = fit.solution.coef[0, 1:]
    inflation[[j - 1 for j in fit.solution.aliased if j and not math.isnan(slopes[j - 1])]] = np.inf
    worst = int(inflation.argmax())
    advice = (
        f"{schema.predictors[worst]!r} is {'nearly ' if inflation[worst] < np.inf else ''}a "
        "combination of other terms, so its own effect is poorly determined. That does no harm to "
        "predictions, or among one variable's powers. Otherwise combine or remove terms, or use ridge."
    )
    largest = max(float(inflation[worst]), 1.0)
    return Finding(largest, math.nan, advice if largest > _HIGH_INFLATION else "")
