"""What the standards say of their curve: recovery, lack of fit, and the noise along it."""

import math
from typing import Any, NamedTuple

import numpy as np

from leastwise.data.frames import Frame
from leastwise.data.opening import open_with
from leastwise.kernels.arrays import Floats
from leastwise.results.assay.sheets import Rows
from leastwise.results.calibration.curve import Curve
from leastwise.results.calibration.noise import POWERS, AnyNoise, Noise, terms_of
from leastwise.results.checks.replicates import lack_of_fit
from leastwise.results.checks.subject import Finding, Residuals, Subject, tested, undefined
from leastwise.results.ranges import ranges_of
from leastwise.results.statistics import Statistics
from leastwise.rows.block import Source
from leastwise.support.errors import InputError, counted

_ROUNDING = 1e-6  # Of the standards' range: they may have been fitted as float32.


class Panel(NamedTuple):
    """What is drawn of one curve."""

    label: str
    fit: Statistics
    frame: Frame  # Of the standards, whose x, readings and recovery follow.
    levels: Floats
    signals: Floats
    recovery: Floats
    found: Floats  # The unknowns' x, before any dilution.
    readings: Floats


def row_options(fit: Statistics) -> dict[str, Any]:
    """The options that the fit read from each standard."""
    for option, value in fit.usage.options.items():
        if value is None:
            raise InputError(
                f"The fit was given `{option}` as values, which it does not keep. To calibrate with "
                f"it, fit with `{option}` as the name of a column, or as a term."
            )
    return dict(fit.usage.options)


def fitted_rows(fit: Statistics, standards: Rows, columns: tuple[str, str]) -> Rows:
    """The standards that were fitted. They are refused unless their number and range are the fit's."""
    options = row_options(fit)
    used = np.isfinite([standards.numbers(name) for name in columns]).all(axis=0)
    for option, term in options.items():
        if option in ("weights", "counts"):
            used &= standards.numbers(term) > 0
        elif option.startswith(("sigma", "rho")):
            used &= ~np.isnan(standards.numbers(term))
    if (count := standards.numbers(options.get("counts", 1.0))[used].sum()) != fit.nobs:
        raise InputError(
            f"The curve was fitted to {counted(fit.nobs, 'row')}, and these standards have "
            f"{count:,.0f}. Give the standards that were fitted, and then the unknowns."
        )
    standards = standards.only(np.flatnonzero(used))
    if ranges := fit.usage.ranges:
        own = ranges_of(fit.encoder, _source_of(fit, standards))
        if not np.allclose(own, ranges, _ROUNDING, _ROUNDING * np.ptp(ranges, axis=1)[:, None]):
            raise InputError(
                f"These standards span other values of {columns[0]!r} than those that the curve was "
                "fitted to. Give the standards that were fitted, in the same units."
            )
    return standards


def _source_of(fit: Statistics, standards: Rows) -> Source:
    return open_with(fit.encoder, standards.frame, None, row_options(fit), "drop", True)


def misfit(curve: Curve, standards: Rows) -> Finding:
    """The F test against replicates or, with known errors and no such test, the χ² test."""
    fit, found = curve.fit, None
    if fit.spec.has_leverage and fit.solution.residual[0] > 0:
        residuals = Residuals(fit.solution.plane, 0, fit.solution.residual[0] / math.sqrt(fit.nobs))
        found = lack_of_fit(Subject(fit, curve.errors, _source_of(fit, standards), residuals))
    if found is not None:
        return found
    if fit.spec.known_noise and fit.df_resid > 0:
        advice = "The standards miss the curve by more than their stated errors allow (χ²)."
        return tested(float(fit.chi2), float(fit.chi2_p), advice)
    if not fit.spec.has_leverage:
        return undefined("the test is for least squares, or for known errors")
    return undefined("no standard is repeated" if fit.solution.residual[0] else "the fit is exact")


def needs_columns(curve: Curve) -> bool:
    """Whether the noise was read from columns beside the curve's own, such as `sd`."""
    options, terms = curve.fit.usage.options, terms_of(curve)
    return any(isinstance(options.get(option), str) and option not in terms for option in POWERS)


def stated_noise(curve: Curve, rows: Rows) -> Floats:
    """Each row's noise by the fit's own options. NaN if the rows lack what those read."""
    fit = curve.fit
    size = fit.spec.noise_in_y
    noise = np.full(rows.frame.rows, fit._unit_noise[0] * (size if isinstance(size, float) else 1))
    for option, term in fit.usage.options.items():
        if option in POWERS and term is not None:
            values = rows.numbers(term) if rows.has(term) else np.full(len(noise), np.nan)
            noise *= np.where(values > 0, values, np.nan) ** POWERS[option]
    return noise


class Interpolated(NamedTuple):
    """Noise that is a reading's `own` where it has one, and else lies between the standards'."""

    levels: Floats
    sizes: Floats
    own: Floats
    of_mean: Floats  # The share of it that is left in the mean of the replicates.

    def at(self, x: Floats, readings: Floats) -> Floats:
        between = np.interp(x, self.levels, self.sizes)
        return np.where(np.isnan(self.own), between, self.own) * self.of_mean


def noise_along(curve: Curve, standards: Rows | None, own: Floats, replicates: Floats) -> AnyNoise:
    """The noise of readings, each of which may have stated its `own`."""
    if not needs_columns(curve) or curve.fit.spec.noise_in_y is None:
        return Noise(curve, {}, replicates, replicates.shape)
    of_mean = curve.fit._noise_of_mean(replicates)
    if standards is None:
        if np.isnan(own).all():
            return Noise(curve, {}, replicates, replicates.shape)  # It says what is lacking.
        return Interpolated(np.zeros(1), np.full(1, np.nan), own, of_mean)
    levels, places = np.unique(standards.numbers(curve.column), return_inverse=True)
    variances = np.bincount(places, stated_noise(curve, standards) ** 2) / np.bincount(places)
    return Interpolated(levels, np.sqrt(variances), own, of_mean)
