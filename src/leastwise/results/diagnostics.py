"""Leverage, studentised residuals and Cook's distance of the rows that were fitted."""

import math
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from leastwise.covariance.farrows import far_leverage, from_other_rows
from leastwise.covariance.leverage import WhitenedSquares
from leastwise.data.sources import in_blocks_for, is_in_memory
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import kernel
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.results.asfitted import as_fitted, plane_as_fitted
from leastwise.results.prediction import ROW_WORK, one_copy_weights
from leastwise.results.statistics import Statistics
from leastwise.rows.absorbed import absorbed_by
from leastwise.rows.block import Block, Pass, Source
from leastwise.rows.inplace import PackedPlane
from leastwise.support.errors import InputError, counted
from leastwise.support.threads import serial_blas
lazy from leastwise.covariance.alone import directions_of, with_effects_leverage
lazy from leastwise.linalg.effects.leverage import Whitening, whitening_of

# The columns that a block gives. Two more follow for each target: studentised, and Cook's distance.
_LEVERAGE, _COPIES, _UNEXPLAINED, _BY_TARGET = range(4)
# The fitted rows give back the fit's own residual to within this share of y's variation.
_SAME_RESIDUAL = 1e-5
_ONE_EACH = np.empty(0)  # In place of the rows' counts or weights.


class Diagnostics(NamedTuple):
    """One value for each row, NaN where the row was not fitted or the value is undefined.

    `studentized` residuals use the noise estimated without their own row, as R's `rstudent` does.
    """

    leverage: Floats
    studentized: Floats
    cooks_distance: Floats


class Influence(NamedTuple):
    """What a block needs to know of a fit to diagnose its rows."""

    plane: PackedPlane
    squares: WhitenedSquares
    figures: tuple[float, Floats, Floats, float, int]  # As `_write_diagnostics` takes them.
    unexplained: float  # The root of what the fitted rows' parts add up to.
    effects: Whitening | None = None

    def read(self, block: Block) -> Floats:
        """Each row's diagnostics, and its part in two sums that show whether these rows were
        fitted: its count, and its squared residuals over the targets' sizes."""
        leverage = self.squares(block)
        residuals, weights = self.plane.residuals(block), _ONE_EACH
        copies = _ONE_EACH if block.counts is None else block.copies()
        if block.weighting is not None:
            leverage *= (weights := one_copy_weights(block))
        if self.effects is not None:
            leverage = with_effects_leverage(leverage, block, self.effects)
        out = np.empty((_BY_TARGET + 2 * residuals.shape[1], block.rows))
        residuals = np.ascontiguousarray(residuals.T)
        _write_diagnostics(leverage, residuals, weights, copies, *self.figures, out)
        return out.T


def require_fitted_rows(method: str, fit: Statistics, count: float, gap: float) -> None:
    """Refuse rows whose `count` is not the fit's, or whose residual misses it by a `gap`."""
    if count != fit.nobs or abs(gap) > _SAME_RESIDUAL:
        raise InputError(
            f"{method} needs the {counted(fit.nobs, 'row')} that were fitted, and was given other "
            "rows. Give the same data, with the same --where if there was one. For new rows, use "
            "residuals() or interval()."
        )


def errors_to_diagnose(fit: Statistics) -> Uncertainty:
    """The uncertainty that leverages come from, unless the fit has none."""
    if not fit.spec.has_leverage:
        raise InputError(f"{fit.spec.title} has no diagnose. Use residuals(), or plain ols.")
    fit._errors("diagnose")
    if (errors := fit._influence) is None:
        raise InputError(
            "diagnose needs a least-squares fit with more rows than terms, and not an "
            "iterative one. Use residuals()."
        )
    return errors


def influence_of(fit: Statistics) -> Influence:
    """All that `diagnostics_of` needs of a fit, unless it has no leverages."""
    errors, solution = errors_to_diagnose(fit), fit.solution
    df = math.inf if fit.spec.known_noise else float(fit.df_resid)
    sizes = np.where(solution.variation > 0, solution.variation, 1.0)
    figures = errors.full_leverage, fit._unit_noise, sizes, df, fit.rank
    plane, unexplained = PackedPlane(plane_as_fitted(fit)), math.hypot(*solution.residual / sizes)
    return Influence(plane, WhitenedSquares(errors), figures, unexplained)


def _read_listed(block: Block, influence: Influence) -> list[Floats]:
    return [influence.read(block)]


def _read_directions(block: Block, errors: Uncertainty, places: Array) -> list[Floats]:
    own = places[(places >= block.start) & (places < block.start + block.rows)] - block.start
    with serial_blas:
        return directions_of(block.take(own), errors) if len(own) else []


def _redo_far_rows(
    errors: Uncertainty, influence: Influence, source: Source, found: Floats
) -> None:
    """Diagnose again the rows whose leverage is very nearly one."""
    (places,) = (found[_LEVERAGE] > far_leverage(errors)).nonzero()
    if not len(places) or not len(places := places[found[_LEVERAGE, places] < 1]):
        return
    read = partial(_read_directions, errors=errors, places=places)
    far = source.run(Pass(read, add, same_order=True))
    left, pulls = from_other_rows(source, errors, np.array(far), influence.plane.residuals, True)
    # At a leverage of a half, these residuals are studentised as the rows' own are.
    halves, odds = np.full(len(far), 0.5), ((1 - left) / left).T
    residuals = np.ascontiguousarray((pulls / np.sqrt(2 * left * (1 - left))).T)
    out = np.empty((len(found), len(far)))
    _write_diagnostics(halves, residuals, _ONE_EACH, _ONE_EACH, *influence.figures, out)
    out[_BY_TARGET + 1 :: 2] *= odds
    found[_BY_TARGET:, places] = out[_BY_TARGET:]


def diagnostics_of(fit: Statistics, influence: Influence, source: Source) -> Diagnostics:
    """The diagnostics of a source's rows, which are refused unless they are the fit's own."""
    if fit.solution.effects is None:
        work = influence.squares.lengths.work + influence.plane.work + ROW_WORK
        source = in_blocks_for(source, work, influence.squares.by_codes)
    elif dummies := absorbed_by(source := as_fitted(fit, source)).dummies:
        influence = influence._replace(effects=whitening_of(dummies, instead="Use residuals()."))
    if fit.solution.effects is not None or is_in_memory(source):
        found = np.asarray(source.per_row(influence.read)).T
    else:  # Far rows need more readings, and only a pass lets an iterator be read again.
        found = np.concatenate(source.run(Pass(partial(_read_listed, influence=influence), add))).T
    count, unexplained = np.add.reduce(found[_COPIES:_BY_TARGET], axis=1).tolist()
    require_fitted_rows("diagnose", fit, count, math.sqrt(unexplained) - influence.unexplained)
    if influence.effects is None:
        _redo_far_rows(errors_to_diagnose(fit), influence, source, found)
    if fit.encoder.schema.single:
        return Diagnostics(found[_LEVERAGE], found[_BY_TARGET], found[_BY_TARGET + 1])
    return Diagnostics(found[_LEVERAGE], found[_BY_TARGET::2].T, found[_BY_TARGET + 1 :: 2].T)


@kernel
def _write_diagnostics(
    leverage: Floats,
    residuals: Floats,
    weights: Floats,
    copies: Floats,
    full_leverage: float,
    noise: Floats,
    sizes: Floats,
    df: float,
    rank: int,
    out: Floats,
) -> None:
    """Rows run along the last axis, and each loop is simple enough to be vectorised."""
    per_term, counts, unexplained = 1 / rank, out[_COPIES], out[_UNEXPLAINED]
    for i in range(leverage.shape[0]):
        leverage[i] = 1.0 if leverage[i] > full_leverage else leverage[i]
        count = copies[i] if copies.shape[0] else 1.0
        out[_LEVERAGE, i], unexplained[i] = leverage[i], 0.0
        counts[i] = count if leverage[i] >= 0 else 0.0
    for t in range(noise.shape[0]):
        size, unit = sizes[t], noise[t] if noise[t] > 0 else np.nan
        own, studentized, cooks = residuals[t], out[_BY_TARGET + 2 * t], out[_BY_TARGET + 2 * t + 1]
        for i in range(weights.shape[0]):
            own[i] *= math.sqrt(weights[i])
        for i in range(leverage.shape[0]):
            share = counts[i] * (own[i] / size) ** 2
            unexplained[i] += share if leverage[i] >= 0 else 0.0
        freedom = df - 1 if df > 1 else np.nan
        for i in range(leverage.shape[0]):
            h, standard = leverage[i], own[i] / unit
            stretch = 1 / (1 - h if h < 1 else np.nan)
            square = standard * standard * stretch
            without = freedom / (df - square if df > square else 0.0)
            studentized[i] = standard * math.sqrt(stretch * (1.0 if df == math.inf else without))
            cooks[i] = square * h * stretch * per_term
