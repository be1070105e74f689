"""A whole calibration: from a fit, its standards and some unknowns to tables of results."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from leastwise.data.accepted import Data
from leastwise.data.formula.design import Design
from leastwise.data.named import dialect_of
from leastwise.kernels.arrays import Array, Floats
from leastwise.results.assay.analytes import Analytes
from leastwise.results.assay.outcome import Calibration
from leastwise.results.assay.sheets import Rows, read_rows, read_together
from leastwise.results.assay.standards import (
    Panel,
    fitted_rows,
    misfit,
    needs_columns,
    noise_along,
    row_options,
    stated_noise,
)
from leastwise.results.assay.unknowns import Samples, carried, samples_of
from leastwise.results.calibration.curve import Curve
from leastwise.results.calibration.inversion import located, read_back
from leastwise.results.calibration.limits import Limits, limits_under, noted, require_chances
from leastwise.results.calibration.noise import POWERS, checked_replicates, floored
from leastwise.results.calibration.ratios import in_one_column, ratio_of
from leastwise.results.curves import input_column
from leastwise.results.distributions import require_level
from leastwise.results.fit import Fit
from leastwise.results.fits import Fits
from leastwise.support.errors import InputError, counted, warn

_INTERPOLATED = (
    "Where a reading states no error of its own, it is interpolated from the standards'."
)
_WITHOUT_STANDARDS = "The standards were not given, so the noise of a blank is not known."


class _Settings(NamedTuple):
    level: float
    alpha: float
    beta: float
    k: float


class _Analyte:
    """One curve, with its standards if they were given."""

    def __init__(self, fit: Fit, standards: Rows | None, columns: tuple[str, str], how: _Settings):
        fit = in_one_column(fit)
        self.fit, self.columns, self.how = fit, columns, how
        self.standards = None if standards is None else fitted_rows(fit, standards, columns)
        x = None if self.standards is None else self.standards.numbers(columns[0])
        self.curve = Curve(fit, "calibrate", None if x is None else (x.min(), x.max()))

    def limits(self, replicates: float) -> Limits:
        if self.standards is None and needs_columns(self.curve):
            return noted(_WITHOUT_STANDARDS)
        noise = noise_along(self.curve, self.standards, np.array(np.nan), np.array(replicates))
        return limits_under(self.curve, noise, *self.how[1:])

    def figures(self, replicates: float) -> tuple[dict[str, float], list[str]]:
        """The curve's row in the table, and its notes."""
        fit, limits = self.fit, self.limits(replicates)
        figures = {"standards": fit.nobs, **dict(zip(fit.names, fit.coef.tolist(), strict=True))}
        figures |= {"r2": float(fit.r2), "lack_of_fit_p": math.nan, **limits._asdict()}
        notes = [note.text for note in fit.solution.notes if note.warns]
        if self.standards is not None:
            _, figures["lack_of_fit_p"], advice = misfit(self.curve, self.standards)
            notes += [f"Lack of fit: {advice}"] if advice else []
            notes += [_INTERPOLATED] if needs_columns(self.curve) else []
        return figures, [*notes, *filter(None, [limits.note])]

    def recovery(self) -> list[Floats]:
        """Each standard's value and reading, what the curve finds for it, and that in percent."""
        assert self.standards is not None
        x, readings = map(self.standards.numbers, self.columns)
        found = located(self.curve, self.curve.as_response(readings))[0]
        found = found * np.nan if self.fit.aliased else found
        return [x, readings, found, 100 * found / np.where(x == 0, np.nan, x)]

    def panel(self, label: str, found: Floats, readings: Floats) -> Panel:
        assert self.standards is not None
        x, signals, _, recovery = self.recovery()
        return Panel(label, self.fit, self.standards.frame, x, signals, recovery, found, readings)

    def results(self, samples: Samples, rows: Array, unknowns: Rows) -> tuple[Floats, Array]:
        """x and its interval for some of the samples, and their flags."""
        readings, counts = samples.readings[rows], samples.counts[rows].clip(1)
        own = np.array(np.nan)
        if needs_columns(self.curve):
            own = np.sqrt(samples.means(stated_noise(self.curve, unknowns) ** 2))[rows]
        noise = noise_along(self.curve, self.standards, own, counts)
        found = read_back(self.curve, readings, floored(self.curve, noise), self.how.level)
        x, verdicts = np.asarray(found.x), np.full(len(rows), "", object)
        for count in np.unique(counts):
            decision, _, quantification = self.limits(count)
            verdicts[(counts == count) & (x < quantification)] = "below the quantification limit"
            verdicts[(counts == count) & (x < decision)] = "not detected"
        flags = ["; ".join(filter(None, pair)) for pair in zip(verdicts, found.flags, strict=True)]
        return np.array(found), np.array(flags, object)


def _columns(fit: Fit) -> tuple[Design, str, list[str]]:
    """The fit's design, the concentration's column, and those that make the response."""
    design = fit.encoder
    if not isinstance(design, Design) or design.text is None:
        raise InputError('calibrate needs a fit of a formula, such as "signal ~ conc". Fit one.')
    readings = [name for own in design.formula.responses for name in own.node.columns()]
    column, is_one = input_column(in_one_column(fit)), readings and len(fit.targets) == 1
    if column is None or not is_one or column in readings:
        raise InputError(
            f"{design.text!r} is no calibration curve. Give one response, and terms that all come "
            "from one other column of numbers or from one ratio, as I(conc / added) does. Use by= "
            "(--by) for a curve for each analyte."
        )
    return design, column, readings


def calibrate(
    fit: Fit | Fits,
    standards: Data | None = None,
    unknowns: Data | None = None,
    *,
    sample: str | None = None,
    replicates: int = 1,
    dilution: str | float | None = None,
    level: float = 0.95,
    alpha: float = 0.05,
    beta: float = 0.05,
    k: float = 3.0,
) -> Calibration:
    """The concentration of each unknown, with the recovery, lack of fit and limits of its curve.

    Parameters
    ----------
    fit
        A curve such as "signal ~ conc" or "I(area / IS) ~ conc", or `Fits` with one for each analyte.
        With "I(conc / added)" on the right, each ratio that is found is multiplied by `added`.
    standards, unknowns
        Frames or files. Without `unknowns`, they are the standards' rows that have no concentration.
    sample
        A column of the unknowns. Rows that agree in it are replicates, and are averaged.
    replicates
        How many readings each row is already the mean of. The table's limits are for as many.
    dilution
        A number, column or term by which results are multiplied, after they have been flagged.
    level, alpha, beta, k
        As in `Fit.invert` and `Fit.limits`.
    """
    how, analytes = _Settings(level, alpha, beta, k), Analytes(fit)
    require_level(level)
    require_chances(alpha, beta, k)
    count = float(checked_replicates(replicates, ()))
    design, column, inputs = _columns(analytes.first)
    reading = inputs[0] if len(inputs) == 1 else analytes.first.targets[0]
    ratio = ratio_of(analytes.first)
    amount, *divisor = ratio.columns() if ratio else [column]
    columns, needed = (column, reading), [amount, *divisor, *inputs]
    if standards is None and unknowns is None:
        raise InputError("calibrate has no rows to work on. Give standards, unknowns or both.")
    options = row_options(analytes.first)
    terms = [*(term for option, term in options.items() if option in POWERS), dilution]
    named, fitted = [*analytes.columns, *filter(None, [sample])], [*options.values(), dilution]
    known: Rows | None = None
    if unknowns is None:
        known, new = read_together(standards, needed, fitted, named)
    else:
        if standards is not None:
            known = read_rows(standards, "standards", needed, fitted, analytes.columns)
        new = read_rows(unknowns, "unknowns", [*inputs, *divisor], terms, named)
        for name in (*inputs, *divisor):
            _require_same_unit(analytes.first, new, name)
    response = *design.formula.responses[0], design.states
    known, new = known and known.with_term(*response), new.with_term(*response)
    known = known.with_term(column, ratio, {}) if known and ratio else known
    curves = _curves(analytes, known, columns, how)
    samples = samples_of(new, analytes.places(new), sample, reading, count)
    found = np.full((3, len(samples.readings)), np.nan)
    flags = np.full(len(samples.readings), "no curve", object)
    for place, curve in enumerate(curves):
        if isinstance(curve, _Analyte) and len(rows := np.flatnonzero(samples.curves == place)):
            found[:, rows], flags[rows] = curve.results(samples, rows, new)
    panels = [
        own.panel(label, found[0, samples.curves == n], samples.readings[samples.curves == n])
        for n, (label, own) in enumerate(zip(analytes.labels, curves, strict=True))
        if isinstance(own, _Analyte) and own.standards is not None
    ]
    hidden = [reading, *([amount] if unknowns is None else [])]
    factors = samples.factors(new, dilution, is_dilution=True)
    factors *= samples.factors(new, next(iter(divisor), None), is_dilution=False)
    results = [
        *carried(new, samples, hidden, named),
        *[(reading, samples.readings), ("readings", samples.counts.astype(int))],
        *zip((amount, "low", "high"), found * factors, strict=True),
        ("flag", flags),
    ]
    table, notes = _curve_table(analytes, curves, count)
    notes += [f"The standards and the limits are given as {column}."] if ratio else []
    told = analytes.first.usage.remarks.notes
    notes += [f"Unknowns: {note}" for note in new.remarks.notes if note not in told]
    if not new.frame.rows:
        notes.append(f"There are no unknowns: every row that was kept has a value of {amount!r}.")
    if lost := int(np.isnan(found[0]).sum()):
        warn(f"No {amount} was found for {counted(lost, 'unknown')}. The flags say why.")
    return Calibration(
        _frame(results),
        _recovery_table(analytes, curves, columns),
        table,
        [*_conventions(analytes.first, (amount, reading), how, count, dilution), *notes],
        level,
        f"{analytes.first.spec.title}: {analytes.first._formula}",
        panels,
        dialect_of(standards if unknowns is None else unknowns, inputs[0]),
    )


def _require_same_unit(fit: Fit, unknowns: Rows, reading: str) -> None:
    theirs, ours = (own.units.get(reading) for own in (fit.usage.remarks, unknowns.remarks))
    if theirs and ours and theirs.replace(" ", "") != ours.replace(" ", ""):
        raise InputError(
            f"{reading!r} is in {theirs} in the standards, and in {ours} in the unknowns. Give both "
            "in one unit."
        )


def _curves(
    analytes: Analytes, known: Rows | None, columns: tuple[str, str], how: _Settings
) -> list[_Analyte | str]:
    """Each curve, or why there is none."""
    places = None if known is None else analytes.places(known)
    curves: list[_Analyte | str] = []
    for place, fit in enumerate(analytes.fits):
        if analytes.columns and (fit.solution.uncertainty is None or fit.aliased):
            curves.append(f"There is no curve. {analytes.reasons[place]}")
        else:
            own = None if known is None else known.only(np.flatnonzero(places == place))
            curves.append(_Analyte(fit, own, columns, how))
    return curves


def _frame(columns: list[tuple[str, Any]]) -> pd.DataFrame:
    """A column of the user's, which come first, gives way to one of ours that has its name."""
    named: dict[str, Any] = {}
    for name, values in reversed(columns):
        while name in named:
            name += " (given)"
        named[name] = values
    return pd.DataFrame(dict(reversed(named.items())))


def _recovery_table(
    analytes: Analytes, curves: list[_Analyte | str], columns: tuple[str, str]
) -> pd.DataFrame:
    names = [*columns, "found", "recovery"]
    parts = [
        _frame([*key.items(), *zip(names, own.recovery(), strict=True)])
        for key, own in zip(analytes.keys, curves, strict=True)
        if isinstance(own, _Analyte) and own.standards is not None
    ]
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=names)


def _curve_table(
    analytes: Analytes, curves: list[_Analyte | str], replicates: float
) -> tuple[pd.DataFrame, list[str]]:
    """A row for each curve, and each note once, with its curves unless it holds for all."""
    rows, said = [], dict[str, list[str]]()
    for key, label, own in zip(analytes.keys, analytes.labels, curves, strict=True):
        figures, notes = ({}, [own]) if isinstance(own, str) else own.figures(replicates)
        rows.append(_frame([(name, [value]) for name, value in (*key.items(), *figures.items())]))
        for note in notes:
            said.setdefault(note, []).append(label)
    notes = [n if len(own) == len(rows) else f"{', '.join(own)}: {n}" for n, own in said.items()]
    return pd.concat(rows, ignore_index=True), notes


def _conventions(
    fit: Fit, columns: tuple[str, str], how: _Settings, replicates: float, dilution: Any
) -> list[str]:
    units = fit.usage.remarks.units
    notes = [
        f"Intervals are at {100 * how.level:g}%. Limits follow DIN 32645, with α = {how.alpha:g}, "
        f"β = {how.beta:g} and k = {how.k:g}, for {counted(replicates, 'reading')}. Each unknown is "
        "flagged by the limits for its own number of readings.",
        *(f"{name} is in {units[name]}." for name in columns if name in units),
        *fit.usage.remarks.notes,
    ]
    if fit.usage.weighting:
        notes.append(f"Standards are weighted: {fit.usage.weighting}.")
    if dilution is not None:
        notes.append(f"Results are multiplied by {dilution}. Flags and limits are as measured.")
    return notes
