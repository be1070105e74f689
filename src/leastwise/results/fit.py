"""The result of every estimator."""

import math
import os
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from typing import Any, Self

from numpy.typing import ArrayLike
lazy import pandas as pd

from leastwise.data.accepted import Data, PerRow
from leastwise.data.frames import is_dask
from leastwise.data.rowoptions import given
from leastwise.data.sources import fill_rows, in_blocks_for
from leastwise.kernels.arrays import Floats
from leastwise.results import prediction, summary
from leastwise.results.hypotheses import WaldTest, wald_test
from leastwise.results.layout import as_html, as_text
from leastwise.results.solution import Solution
from leastwise.results.statistics import ByTarget, Statistics
from leastwise.rows.block import Source
from leastwise.support.errors import InputError, suggestion, warn
from leastwise.support.names import find_name
from leastwise.support.threads import serial_blas
lazy from leastwise.linalg.stack import require_moments
lazy from leastwise.results import anova, expressions, margins
lazy from leastwise.results.calibration.bias import bias_table
lazy from leastwise.results.calibration.curve import Curve
lazy from leastwise.results.calibration.inversion import Inversion, inversion
lazy from leastwise.results.calibration.limits import Limits, limits_under
lazy from leastwise.results.calibration.noise import Noise
lazy from leastwise.results.checks.table import Checks, checks_of
lazy from leastwise.results.diagnostics import Diagnostics, Influence, diagnostics_of, influence_of
lazy from leastwise.results.effects import read_with_effects
lazy from leastwise.results.figure import Plot
lazy from leastwise.results.functions import Estimated
lazy from leastwise.results.plots.kinds import draw
lazy from leastwise.results.plots.page import Page
lazy from leastwise.results.ranges import ranges_of
lazy from leastwise.results.report import write_report
lazy from leastwise.results.storage.files import read_file, write_file
lazy from leastwise.results.updating import open_more

# BLAS does not use threads for work this small, so holding it would only cost time.
_SMALL_WIDTH, _SMALL_ROWS = 16, 1024
_NO_HOLD = nullcontext()


def blas_hold(source: Source, on_rows: bool = True) -> AbstractContextManager[None]:
    """The hold on BLAS that work on this source needs, if BLAS is used `on_rows` or only on factors."""
    small = len(source.schema.base) < _SMALL_WIDTH and (not on_rows or source.rows < _SMALL_ROWS)
    return _NO_HOLD if small else serial_blas


def warn_of(solution: Solution) -> None:
    """Issue the solution's warnings."""
    for note in solution.notes:
        if note.warns:
            warn(note.text)


class Fit(Statistics):
    """A fitted model. It is immutable and keeps no rows.

    Methods take `data` as the fit did: a frame for a formula, otherwise `X, y`. With several
    targets, the target axis comes next after the terms or rows. Given Dask data, `predict`,
    `residuals` and `interval` return lazy Dask arrays.
    """

    def __getitem__(self, name: str) -> ByTarget:
        """The coefficient of a term."""
        places = find_name(name, self._places)
        if places is None:
            raise UnknownKey(f"The fit has no term {name!r}. {suggestion(name, self.names)}")
        values = self._by_target(self.solution.coef.T[list(places)])
        return values[0] if len(places) == 1 else values

    __iter__ = None

    def __repr__(self) -> str:
        return "\n\n".join(map(as_text, summary.sheets(self)))

    def _repr_html_(self) -> str:
        return "".join(map(as_html, summary.sheets(self)))

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """The coefficient table, as a pandas DataFrame."""
        return summary.table_frame(self, level)

    def test(self, hypothesis: str) -> WaldTest:
        """A Wald test of restrictions such as "a = b, c = 0". A term's name tests all its columns."""
        return wald_test(self, hypothesis, self._places)

    def estimate(self, expression: str, level: float = 0.95) -> Estimated:
        """A function of the coefficients, such as "a - b" or "a / b", with its error and interval.

        They are exact if it is linear, and otherwise come from the delta method.
        """
        return expressions.estimate(self, expression, self._places, level)

    def margins(
        self,
        variable: str,
        data: Data,
        *,
        at: Mapping[str, Any] | None = None,
        level: float = 0.95,
        weights: PerRow = None,
        counts: PerRow = None,
    ) -> pd.DataFrame:
        """The slope of ŷ in a column, averaged over the rows of `data`. For a category, the average
        change from its baseline to each other level.

        `at` holds columns at each combination of some values, as in {"age": [30, 40]}. The average
        has the fit's own `weights` and `counts`, unless others are given.
        """
        options = given(weights=weights, counts=counts)
        return margins.margins(self, variable, data, at, options, level)

    def anova(self) -> pd.DataFrame:
        """A type II test of each term, in the fit's covariance: F or, where the noise is known, χ²."""
        return anova.anova_table(self)

    def predict(self, new: Data, *, absorb: PerRow = None) -> Floats:
        """One prediction for each row of `new`, NaN where it has a gap. Columns are matched by name.

        A fit of a formula also gives NaN where its data cannot determine the prediction, as for a
        level of a fixed effect that was not fitted. Give `absorb` if the fit had it as values.
        """
        options = self.usage.for_levels(absorb)
        source = self.usage.new_rows(self.encoder, new, None, options, responses=False)
        return self._by_target(self._along(source, responses=False))

    def residuals(self, data: Data, y: Data | None = None, *, absorb: PerRow = None) -> Floats:
        """y - ŷ for each row, NaN where it has a gap."""
        options = self.usage.for_levels(absorb)
        source = self.usage.new_rows(self.encoder, data, y, options, responses=True)
        return self._by_target(self._along(source, responses=True))

    def interval(
        self,
        new: Data,
        kind: str = "prediction",
        level: float = 0.95,
        *,
        sigma: PerRow = None,
        weights: PerRow = None,
    ) -> Floats:
        """Intervals, shape (rows, 2), for a new reading or, with `kind="confidence"`, for the mean.

        A prediction interval of a weighted fit needs the new rows' `sigma` or `weights`.
        """
        weighting = prediction.interval_request(self, kind, given(sigma=sigma, weights=weights))
        reader = prediction.Intervals(self, weighting, level)
        source = self.usage.new_rows(self.encoder, new, None, weighting or {}, responses=False)
        if reader.work and self._row_errors:
            source = in_blocks_for(source, reader.work, self._row_errors.by_codes)
        # Asking for the size of Dask rows could count them, and the result is to be lazy.
        with _NO_HOLD if reader.work or is_dask(new) else blas_hold(source):
            intervals = source.per_row(self._where_determined(reader))
        return intervals[:, 0] if self.encoder.schema.single else intervals

    def invert(
        self,
        y: ArrayLike,
        *,
        replicates: ArrayLike = 1,
        sigma: PerRow = None,
        weights: PerRow = None,
        level: float = 0.95,
    ) -> Inversion:
        """The x for each reading `y`, with its interval and `flags`, on a curve in one column.

        For `log(s) ~ log(c)`, give s and get c. A term of several columns, such as `I(s / s0)`,
        stands for itself. Each reading is the mean of `replicates`, and `sigma` is the noise of one
        of them in the response's term, here `log(s)`. By default a reading is as noisy as a fitted
        row, and a term such as `weights="1/c^2"` is worked out at the estimated x.
        """
        return inversion(self, y, given(sigma=sigma, weights=weights), replicates, level)

    def limits(
        self,
        alpha: float = 0.05,
        beta: float = 0.05,
        *,
        k: float = 3.0,
        replicates: int = 1,
        sigma: float | None = None,
        weights: float | None = None,
    ) -> Limits:
        """A calibration's `decision`, `detection` and `quantification` limits, as in DIN 32645.

        `alpha` and `beta` are the chances of a false positive and a false negative. A result at the
        last limit is known to one part in `k`. The other arguments are those of `invert`.
        """
        curve = Curve(self, "limits")
        noise = Noise(curve, given(sigma=sigma, weights=weights), replicates, ())
        found = limits_under(curve, noise, alpha, beta, k)
        if any(map(math.isnan, found)):
            warn(found.note)
        return found

    def bias(self, at: ArrayLike, level: float = 0.95) -> pd.DataFrame:
        """For two methods, ŷ - x at each level of x: a frame of its `value`, `se`, `low`, `high`,
        `percent` of x, and `pvalue`."""
        return bias_table(self, at, level)

    def diagnose(
        self,
        data: Data,
        y: Data | None = None,
        *,
        sigma: PerRow = None,
        weights: PerRow = None,
        counts: PerRow = None,
        absorb: PerRow = None,
    ) -> Diagnostics:
        """Leverage, studentised residuals and Cook's distance of the rows that were fitted."""
        influence = self._to_diagnose
        options = given(sigma=sigma, weights=weights, counts=counts)
        options |= self.usage.for_levels(absorb)
        options = self.usage.for_rows(options, same_rows=True, known_noise=self.spec.known_noise)
        source = self.usage.new_rows(self.encoder, data, y, options, responses=True)
        with _NO_HOLD if self.solution.effects is None else blas_hold(source):
            return diagnostics_of(self, influence, source)

    def check(self, data: Data, y: Data | None = None, **options: PerRow) -> Checks:
        """Tests of what least squares assumes, on the fitted rows: a frame of `statistic` and
        `pvalue` that prints what to do about each that fails.

        `options` are the fit's per-row options, such as `weights` or `cluster`, where they were arrays.
        """
        return checks_of(self, data, y, given(**options))

    def update(
        self,
        data: Data,
        y: Data | None = None,
        *,
        sigma: PerRow = None,
        weights: PerRow = None,
        counts: PerRow = None,
    ) -> Self:
        """A new fit of the earlier rows and these together. Levels and transforms stay as they are."""
        self._refuse_effects(
            "update",
            "new rows would change the effects, and so what is left of the earlier rows",
            "Fit all the rows at once. If they are in files, they need not fit in memory.",
        )
        if getattr(self.encoder, "timeline", None):
            raise InputError(
                "A fit with lag, lead or diff cannot be updated: new rows would need the old ones, "
                "which it does not keep. Fit all the rows at once."
            )
        if self.spec.no_update:
            raise InputError(self.spec.no_update)
        require_moments(self.solution.moments)
        source, usage = open_more(self, data, y, given(sigma=sigma, weights=weights, counts=counts))
        with blas_hold(source):
            solution = self.spec.update(self.solution, source)
        warn_of(solution)
        usage = usage._replace(ranges=ranges_of(self.encoder, source, solution))
        return type(self)(self.encoder, self.spec, solution, usage)

    def plot(
        self,
        data: Data | None = None,
        y: Data | None = None,
        *,
        kind: str | None = None,
        ax: Any = None,
        log: bool | str = False,
        outliers: int | None = None,
        labels: str | ArrayLike | None = None,
        level: float = 0.95,
        **options: PerRow,
    ) -> Plot:
        """A Matplotlib figure: the one that suits the fit, or the `kind` asked for.

        Parameters
        ----------
        ax
            Your own axes to draw on. With fewer than the figure has panels, you get the first.
        log
            True, "x" or "y", for logarithmic axes.
        outliers
            How many of the farthest rows to label. By default, those that chance does not explain.
        labels
            The rows' names: a column, or one for each row. By default, their index or number.
        options
            The per-row options of `data`, such as `sigma`, where they were arrays.
        """
        return draw(self, data, y, kind, options, Page(ax, level, log, outliers, labels))

    def report(
        self,
        path: str | os.PathLike[str],
        data: Data | None = None,
        y: Data | None = None,
        **options: PerRow,
    ) -> None:
        """Write one self-contained HTML page with the table, the notes and the plots."""
        write_report(self, path, data, y, options)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit as JSON, which `lw.load` reads. The file is replaced whole, or not at all."""
        write_file(self, path)

    @cached_property
    def _places(self) -> dict[str, range]:
        return self.encoder.schema.places()

    @cached_property
    def _to_diagnose(self) -> Influence:
        return influence_of(self)

    @cached_property
    def _read_effects(self) -> prediction.Reader | None:
        effects = self.solution.effects
        return None if effects is None else effects.reader(self.solution.plane.origin)

    def _along(self, source: Source, responses: bool) -> Floats:
        """ŷ for each row and target or, with `responses`, the residuals."""
        targets = len(self.solution.coef)
        source = in_blocks_for(source, self._packed_plane.work, by_codes=targets == 1)
        return fill_rows(source, self._reader(responses), targets)

    def _reader(self, responses: bool) -> prediction.Reader:
        """What gives those for one block."""
        plane, base = self._packed_plane, self.encoder.schema.base
        reader: prediction.Reader = partial(prediction.read_predictions, plane=plane, base=base)
        if responses:
            reader = plane.residuals
        if self._read_effects is not None:
            reader = partial(read_with_effects, reader, self._read_effects, -1 if responses else 1)
        return self._where_determined(reader)

    def _where_determined(self, reader: prediction.Reader) -> prediction.Reader:
        """`reader`, but with NaN where the fit cannot determine ŷ."""
        if self._span is None:
            return reader
        return partial(prediction.read_within, span=self._span, read=reader)


def load_fit(path: str | os.PathLike[str]) -> Fit:
    """Read a saved model, for a use that needs a single fit."""
    if not isinstance(model := read_file(path, lambda _: None), Fit):
        raise InputError(
            f"{os.fspath(path)} holds several fits, and this needs one. Fit and save that one alone."
        )
    return model


class UnknownKey(InputError, KeyError):
    """A name that is not among a fit's terms, or a key that none of many fits has."""

    __str__ = InputError.__str__
