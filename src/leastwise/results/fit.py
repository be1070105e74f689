"""The result of every estimator."""

import math
import os
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from leastwise.data.frames import is_dask
from leastwise.data.opening import open_with
from leastwise.data.rowoptions import given, recalled
from leastwise.kernels.arrays import Floats
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.results import calibration, prediction, summary
from leastwise.results.distributions import critical_value
from leastwise.results.hypotheses import WaldTest, parse_restrictions, wald_test
from leastwise.results.layout import as_html, as_text
from leastwise.results.solution import Solution
from leastwise.results.statistics import Statistics
from leastwise.rows.block import Block, Source
from leastwise.rows.residuals import read_residuals
from leastwise.support.errors import FitWarning, InputError, counted, require_choice, suggestion
from leastwise.support.names import find_name
from leastwise.support.threads import serial_blas

# BLAS does not use threads for work this small, so holding it would only cost time.
_SMALL_WIDTH, _SMALL_ROWS = 16, 1024
_NO_HOLD = nullcontext()


def blas_hold(source: Source, on_rows: bool = True) -> AbstractContextManager[None]:
    """The hold on BLAS that work on this source needs, if BLAS is used `on_rows` or only on factors."""
    small = len(source.schema.base) < _SMALL_WIDTH and (not on_rows or source.rows < _SMALL_ROWS)
    return _NO_HOLD if small else serial_blas


def warn_of(solution: Solution, stacklevel: int) -> None:
    """Issue the solution's warnings, `stacklevel` frames above the caller."""
    for note in solution.notes:
        if note.warns:
            warnings.warn(note.text, FitWarning, stacklevel=stacklevel + 1)


class Fit(Statistics):
    """A fitted model. It is immutable and keeps no rows.

    Methods take `data` as the fit did: a frame for a formula, otherwise `X, y`. With several
    targets, the target axis comes next after the terms or rows. Given Dask data, `predict`,
    `residuals` and `interval` return lazy Dask arrays.
    """

    def __getitem__(self, name: str) -> Any:
        """The coefficient of a term."""
        places = find_name(name, self._places)
        if places is None:
            raise UnknownTerm(f"The fit has no term {name!r}. {suggestion(name, self.names)}")
        values = self._by_target(self.solution.coef.T[list(places)])
        return values[0] if len(places) == 1 else values

    __iter__ = None

    def __repr__(self) -> str:
        return "\n\n".join(map(as_text, summary.sheets(self)))

    def _repr_html_(self) -> str:
        return "".join(map(as_html, summary.sheets(self)))

    def table(self, level: float = 0.95) -> Any:
        """The coefficient table, as a pandas DataFrame."""
        return summary.table_frame(self, level)

    def confint(self, level: float = 0.95) -> Floats:
        """Intervals for the coefficients, shape (terms, 2)."""
        errors = self._errors("confint")
        half = critical_value(level, math.nan if errors is None else errors.df) * self.se
        return np.stack([self.coef - half, self.coef + half], axis=-1)

    def test(self, hypothesis: str) -> WaldTest:
        """A Wald test of restrictions such as "a = b, c = 0". A term's name tests all its columns."""
        errors = self._errors("test")
        if self.spec.inference != "tests":
            raise InputError(
                "A Bayesian fit has no p-values. Use confint() for credible intervals."
            )
        if not isinstance(hypothesis, str):
            raise InputError("Write the hypothesis as text, such as 'a = b, c = 0'.")
        coef = self.solution.coef
        restrictions = parse_restrictions(hypothesis, self._places, dropped=np.isnan(coef[0]))
        if errors is None:
            unknown = np.full(len(coef), np.nan)
            test = WaldTest(unknown, unknown, len(restrictions), self.df_resid)
        else:
            with serial_blas:
                test = wald_test(restrictions, coef, errors, self.encoder.schema.base)
        return test._replace(
            statistic=self._by_target(test.statistic), pvalue=self._by_target(test.pvalue)
        )

    def predict(self, new: Any) -> Floats:
        """One prediction for each row of `new`, NaN where it has a gap. Columns are matched by name.

        A fit of a formula also gives NaN where its data cannot determine the prediction.
        """
        plane, base = self.solution.plane, self.encoder.schema.base
        source = open_with(self.encoder, new, None, {}, "drop", responses=False)
        reader = partial(prediction.read_predictions, plane=plane, base=base)
        return self._by_target(self._where_determined(source, reader))

    def residuals(self, data: Any, y: Any = None) -> Floats:
        """y - ŷ for each row, NaN where it has a gap."""
        source = open_with(self.encoder, data, y, {}, "drop", responses=True)
        reader = partial(read_residuals, plane=self.solution.plane)
        return self._by_target(self._where_determined(source, reader))

    def interval(
        self,
        new: Any,
        kind: str = "prediction",
        level: float = 0.95,
        *,
        sigma: Any = None,
        weights: Any = None,
    ) -> Floats:
        """Intervals, shape (rows, 2), for a new reading or, with `kind="confidence"`, for the mean.

        A prediction interval of a weighted fit needs the new rows' `sigma` or `weights`.
        """
        require_choice("kind", kind, ("prediction", "confidence"))
        errors, options, noise = self._errors("interval"), given(sigma=sigma, weights=weights), None
        if errors is None and math.isnan(self.rank):
            raise InputError(
                "Intervals need a factor, and this fit had too many sparse columns for one. Use "
                "predict(), or fit fewer columns."
            )
        if kind == "prediction":
            options, noise = self._new_noise(options)
        elif options:
            raise InputError(
                "An interval for the mean has no use for `sigma` or `weights`. Leave it out."
            )
        reach = critical_value(level, math.nan if errors is None else errors.df)
        source = open_with(self.encoder, new, None, options, "drop", responses=False)
        plane, base = self.solution.plane, self.encoder.schema.base
        reader = partial(
            prediction.read_intervals,
            plane=plane,
            base=base,
            errors=errors,
            noise=noise,
            reach=reach,
        )
        # Asking for the size of Dask rows could count them, and the result is to be lazy.
        with _NO_HOLD if is_dask(new) else blas_hold(source):
            intervals = self._where_determined(source, reader)
        return intervals[:, 0] if self.encoder.schema.single else intervals

    def invert(
        self, y: Any, *, sigma: Any = None, weights: Any = None, level: float = 0.95
    ) -> calibration.Inversion:
        """The x for a reading `y`, with a Fieller interval, on a line with one predictor.

        Both x and y are in their columns' own units, whatever the terms: for `log(s) ~ log(c)`,
        give s and get c. `sigma` is the reading's noise as the fit takes it, which is that of
        `log(s)` here; by default, it is that of the fitted rows.
        """
        errors, schema = self._errors("invert"), self.encoder.schema
        if errors is None or len(schema.base) != 2:
            raise InputError(
                f"invert needs one predictor and one response, and the fit has {len(schema.predictors)} "
                f"and {len(schema.targets)}. Fit a straight line."
            )
        if self.spec.no_prediction_interval:
            raise InputError(f"invert needs a model of a new reading's noise. {self.spec.instead}")
        options, noise = self._new_noise(given(sigma=sigma, weights=weights))
        steps = calibration.steps_to_column(self.encoder)
        readings, loss = calibration.readings_and_weights(y, options)
        readings = calibration.as_response(readings, self.encoder)
        reach = critical_value(level, errors.df)
        found = calibration.invert_line(
            readings, noise[0] / np.sqrt(loss), self.solution, errors, schema.base, reach
        )
        return calibration.in_column_units(found, steps)

    def diagnose(
        self,
        data: Any,
        y: Any = None,
        *,
        sigma: Any = None,
        weights: Any = None,
        counts: Any = None,
    ) -> prediction.Diagnostics:
        """Leverage, studentised residuals and Cook's distance of the rows that were fitted."""
        errors = self.solution.uncertainty
        if not self.spec.has_leverage or errors is None:
            raise InputError(
                "diagnose needs a least-squares fit with more rows than terms, and not an "
                "iterative one. Use residuals()."
            )
        options = self.usage.for_rows(
            given(sigma=sigma, weights=weights, counts=counts),
            same_rows=True,
            known_noise=self.spec.known_noise,
        )
        source = open_with(self.encoder, data, y, options, "drop", responses=True)
        solution, df = self.solution, math.inf if self.spec.known_noise else float(self.df_resid)
        sizes = np.where(solution.variation > 0, solution.variation, 1.0)
        reader = partial(
            prediction.read_diagnostics,
            plane=solution.plane,
            errors=errors,
            noise=self._unit_noise,
            sizes=sizes,
            df=df,
            rank=self.rank,
        )
        with blas_hold(source):
            found = np.asarray(source.per_row(reader))
        count, unexplained = (
            found[:, n].sum() for n in (prediction.COPIES, prediction.UNEXPLAINED)
        )
        if (
            count != self.nobs
            or abs(math.sqrt(unexplained) - math.hypot(*solution.residual / sizes)) > 1e-5
        ):
            raise InputError(
                f"diagnose needs the {counted(self.nobs, 'row')} that were fitted, and these are "
                "not they. For other rows use residuals() or interval()."
            )
        others = (self._by_target(found[:, prediction.BY_TARGET + n :: 2]) for n in (0, 1))
        return prediction.Diagnostics(found[:, prediction.LEVERAGE], *others)

    def update(
        self,
        data: Any,
        y: Any = None,
        *,
        sigma: Any = None,
        weights: Any = None,
        counts: Any = None,
    ) -> Self:
        """A new fit of the earlier rows and these together. Levels and transforms stay as they are."""
        options = self.usage.for_rows(
            given(sigma=sigma, weights=weights, counts=counts),
            same_rows=False,
            known_noise=self.spec.known_noise,
        )
        source = open_with(self.encoder, data, y, options, self.usage.missing, responses=True)
        with blas_hold(source):
            solution = self.spec.update(self.solution, source)
        warn_of(solution, stacklevel=2)
        usage = self.usage._replace(options=recalled(options, self.usage.options))
        return type(self)(self.encoder, self.spec, solution, usage)

    def plot(
        self, data: Any = None, y: Any = None, *, kind: str | None = None, **options: Any
    ) -> Any:
        """A Matplotlib figure: the one that suits the fit, or the `kind` asked for.

        `options` are the per-row options of `data`, such as `sigma`, where they were arrays.
        """
        from leastwise.results.plots import draw

        return draw(self, data, y, kind, options)

    def report(
        self, path: str | os.PathLike[str], data: Any = None, y: Any = None, **options: Any
    ) -> None:
        """Write one self-contained HTML page with the table, the notes and the plots."""
        from leastwise.results.report import write_report

        write_report(self, path, data, y, options)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit as JSON, which `lw.load` reads. The file is replaced whole, or not at all."""
        from leastwise.results.storage import save

        save(self, path)

    @cached_property
    def _places(self) -> dict[str, range]:
        return self.encoder.schema.places()

    @property
    def _unit_noise(self) -> Floats:
        """The standard deviation of a row of weight one, for each target."""
        scale = np.atleast_1d(self.scale)
        return np.ones_like(scale) if self.spec.known_noise else scale

    def _where_determined(self, source: Source, reader: Callable[[Block], Floats]) -> Floats:
        """What `reader` gives for each row, or NaN where the fit cannot determine ŷ."""
        if self._span is not None:
            reader = partial(prediction.read_within, span=self._span, read=reader)
        return source.per_row(reader)

    def _errors(self, method: str) -> Uncertainty | None:
        if self.spec.inference == "none":
            raise InputError(
                f"{method} is not offered for {self.spec.title.lower()}: its estimates are biased, "
                f"so the result would mislead. {self.spec.instead}"
            )
        return self.solution.uncertainty

    def _new_noise(self, options: dict[str, Any]) -> tuple[dict[str, Any], Floats]:
        """The weighting of new readings, and the standard deviation of one of weight one."""
        if self.spec.no_prediction_interval:
            raise InputError(self.spec.no_prediction_interval)
        noise = np.ones(len(self.targets)) if "sigma" in options else self._unit_noise
        return self.usage.for_readings(options), noise


class UnknownTerm(InputError, KeyError):
    """A name that is not among a fit's terms."""

    __str__ = InputError.__str__
