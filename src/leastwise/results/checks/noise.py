"""Whether the noise has one size, and whether it is normal."""

import math
from functools import partial
from operator import add

import numpy as np
from scipy import special

from leastwise.kernels.arrays import Floats
from leastwise.linalg.summary import summarise
from leastwise.results.checks.subject import Finding, Residuals, Subject, tested, undefined
from leastwise.rows.absorbed import absorbed_by
from leastwise.rows.block import Block, Pass, Weighting
from leastwise.rows.picking import Reshaped, with_computed
from leastwise.rows.sparse import leading
lazy from leastwise.selection.effects import may_be_uneven

# Values near one that vary by less than this are all equal, but for rounding.
_NO_SPREAD = 1e-10


def _with_squares(block: Block, residuals: Residuals) -> Block:
    values, copies = residuals.weighted(block)
    pieces = [*leading(block.pieces, residuals.plane.slopes.shape[1]), values**2]
    return Block(pieces, block.rows, block.start, Weighting(copies, counts=copies))


def breusch_pagan(subject: Subject) -> Finding:
    """Koenker's form: n·R² of the squared residuals on a constant and the predictors."""
    fit, errors, source, residuals = subject
    schema = with_computed(source.schema, [], ["squared residual"])._replace(intercept=True)
    squares = Reshaped(source, partial(_with_squares, residuals=residuals), schema)
    found = summarise(squares).least_squares("min_norm", known_noise=False)
    df, variation = found.parameters - 1, found.variation[0]
    if not df:
        return undefined("no predictor varies")
    if variation < _NO_SPREAD * math.sqrt(fit.nobs):
        return undefined("the residuals are all of one size")
    # A level's squares are alike, and in a pair equal, so each dummy costs a row.
    left = fit.nobs - (dummies := min(subject.dummies, int(df)))
    count = left if subject.is_misled(dummies**2 / (left * math.sqrt(2 * df))) else fit.nobs
    if count < fit.nobs and found.answer.residual[0] < _NO_SPREAD * variation:
        return undefined("the two residuals of each level are of one size")
    statistic = count * max(1 - (found.answer.residual[0] / variation) ** 2, 0.0)
    if errors.label not in ("classical", "known noise"):
        advice = "The standard errors allow for that, but prediction intervals need `weights`."
    elif fit.spec.known_noise:
        advice = "`sigma` does not describe it. Correct that, or give cov_type='hc3'."
    else:
        advice = "Give cov_type='hc3', or `weights` that describe it."
    advice = f"The size of the noise changes with the predictors. {advice}"
    return tested(statistic, special.chdtrc(df, statistic), advice)


def _read_powers(block: Block, residuals: Residuals, centre: float) -> Floats:
    values, copies = residuals.weighted(block)
    return copies @ np.vander(values - centre, 5, increasing=True)


def power_sums(subject: Subject, centre: float = 0.0) -> Floats:
    """Σ (e - centre)ᵏ over the weighted residuals e, for k from 0 to 4."""
    reader = partial(_read_powers, residuals=subject.residuals, centre=centre)
    return subject.source.run(Pass(reader, add))


def jarque_bera(subject: Subject) -> Finding:
    """n·(skewness² + excess kurtosis² / 4) / 6, about the residuals' mean."""
    dummies = absorbed_by(subject.source).dummies
    if dummies is not None and may_be_uneven(dummies, subject.fit.nobs):
        return undefined("the fixed effects are too many to find what each row's residual lost")
    sums = power_sums(subject)
    if abs(mean := sums[1] / sums[0]) > _NO_SPREAD:
        sums = power_sums(subject, mean)
    _, _, second, third, fourth = sums / sums[0]
    if second < _NO_SPREAD**2:
        return undefined("the residuals are all equal")
    skewness, excess = third / second**1.5, fourth / second**2 - 3
    statistic = sums[0] * (skewness**2 + excess**2 / 4) / 6
    advice = (
        f"The noise is not normal (skewness {skewness:z.2f}, excess kurtosis {excess:z.2f}). That "
        "harms prediction intervals, and tests on few rows. Look for outliers with diagnose(), "
        "transform the response, or use lad."
    )
    return tested(statistic, special.chdtrc(2, statistic), advice)
