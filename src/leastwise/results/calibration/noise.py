"""The noise of a new reading, which may depend on where on the curve it lies."""

from numbers import Real
from typing import Any, NamedTuple, Protocol

import numpy as np

from leastwise.data.columns import Column
from leastwise.data.formula.inverse import undone
from leastwise.data.rowoptions import Term, resolve
from leastwise.data.table import Table, count_gaps
from leastwise.data.terms import is_term, term_column, term_of
from leastwise.kernels.arrays import Floats
from leastwise.results.calibration.curve import Curve
from leastwise.results.curves import own_units
from leastwise.support.errors import InputError

# The options that set a row's noise in y, and the power of each that its size follows.
POWERS = {"sigma": 1.0, "sigma_y": 1.0, "weights": -0.5}


def terms_of(curve: Curve) -> dict[str, Term]:
    """Those of the fit's options that are terms in the curve's own columns, such as 1/conc^2."""
    own = {curve.column}
    if curve.design and len(read := curve.design.formula.responses[0].node.columns()) == 1:
        own.update(read)
    return {
        option: term_of(str(text))
        for option in POWERS
        if is_term(text := curve.fit.usage.options.get(option))
        and own.issuperset(term_of(str(text)).columns)
    }


def checked_replicates(replicates: Any, shape: tuple[int, ...]) -> Floats:
    """How many readings each of these is the mean of."""
    counts = np.asarray(replicates)
    whole = counts.dtype.kind in "iuf" and bool(np.all((counts >= 1) & (counts % 1 == 0)))
    if not whole or counts.shape not in ((), shape):
        given = f"={replicates!r}" if isinstance(replicates, Real | str) else ""
        raise InputError(
            f"replicates{given} cannot be used. Give how many readings were averaged: a whole number "
            "from 1, for all or for each."
        )
    return counts.astype(float)


class AnyNoise(Protocol):
    """A model of some readings' noise."""

    def at(self, x: Floats, readings: Floats) -> Floats:
        """Their standard deviations, were they to lie at these x."""


class Noise:
    """The standard deviation of readings of some `shape`, in the units of the response's term.

    `options` are their own `sigma` or `weights`. Without any, they are like the fit's rows.
    """

    def __init__(
        self, curve: Curve, options: dict[str, Any], replicates: Any, shape: tuple[int, ...]
    ) -> None:
        fit, self.column = curve.fit, curve.column
        if (size := fit.spec.noise_in_y) is None:
            raise InputError(
                f"{curve.method} needs a model of a new reading's noise. {fit.spec.instead}"
            )
        self.terms = {} if options else terms_of(curve)
        if isinstance(size, str) and "sigma" not in options and size not in self.terms:
            raise InputError(
                f"Each row of the fit had its own `{size}`, so the noise of a new reading is not "
                "known. Give its sigma= (--sigma)."
            )
        unit = fit._unit_noise[0] * (1.0 if isinstance(size, str) else size)
        self._size = 1.0 if "sigma" in options else unit
        options = fit.usage.for_readings(options, in_rows=bool(self.terms))
        given = {option: value for option, value in options.items() if option not in self.terms}
        self._size /= np.sqrt(_weights(given, shape))
        self._size *= fit._noise_of_mean(checked_replicates(replicates, shape))

    def at(self, x: Floats, readings: Floats) -> Floats:
        """For readings at these x. NaN where a term of the fit gives no positive number."""
        noise = self._size * np.ones(x.shape)
        for option, term in self.terms.items():
            columns = {
                name: Column("number", (np.ravel(x if name == self.column else readings),))
                for name in term.columns
            }
            values = term_column(option, term, Table(columns, {}, x.size)).floats()
            values = np.where(np.isfinite(values) & (values > 0), values, np.nan)
            noise = noise * values.reshape(x.shape) ** POWERS[option]
        return noise


class Floored(NamedTuple):
    """Noise that falls no further below the point (`x`, `reading`)."""

    noise: AnyNoise
    x: float
    reading: float

    def at(self, x: Floats, readings: Floats) -> Floats:
        below = x < self.x
        return self.noise.at(np.where(below, self.x, x), np.where(below, self.reading, readings))


def floored(curve: Curve, noise: AnyNoise) -> AnyNoise:
    """Weights such as 1/x² would make a blank free of noise, which no instrument is. They are
    followed only down to the lowest standard."""
    if not isinstance(noise, Noise) or not noise.terms or not curve.extent or curve.extent[0] <= 0:
        return noise
    if not np.isnan(noise.at(np.zeros(1), np.zeros(1))).any():
        return noise
    height = curve.heights(np.array(curve.extent[:1]))
    return Floored(noise, curve.extent[0], undone(own_units(curve.fit), height)[0])


def _weights(options: dict[str, Any], shape: tuple[int, ...]) -> Floats | float:
    rows = int(np.prod(shape))
    table = Table({}, resolve(options, {}, rows), rows)
    count_gaps(table, table.named_columns(), "drop")
    weighting = table.weighting()
    if weighting is None:
        return 1.0
    return np.where(weighting.loss > 0, weighting.loss, np.nan).reshape(shape)
