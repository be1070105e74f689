"""The factor of [X y]: what every estimator solves with.

It comes in three forms, and `summarise` chooses one. A triangle serves most data. Wide data keeps its
rows, and very many sparse columns have only products. Estimators ask the same of each.
"""

from collections.abc import Callable, Iterator
from functools import cached_property, partial

import numpy as np

from leastwise.kernels.arrays import Floats
from leastwise.linalg.accuracy import Answer, centre_of, with_intercept
from leastwise.linalg.aliasing import BLURRED, aliasing_note, constant_terms
from leastwise.linalg.conditioning import Inverse, column_noise
from leastwise.linalg.dual import dual_gram, dual_solver, rounding_length, shows_every_direction
from leastwise.linalg.estimate import Estimate
from leastwise.linalg.leastsquares import on_columns, on_rows
from leastwise.linalg.outline import Outline
from leastwise.linalg.penalised import (
    UNREFINABLE,
    UNTAMED,
    Filters,
    Shrunk,
    Targets,
    by_dual,
    by_spectrum,
    by_triangle,
    gathered,
)
from leastwise.linalg.rank import Basis, find_basis
from leastwise.linalg.shortcuts import (
    dual_eigen,
    dual_spectrum,
    leading_spectrum,
    row_spectrum,
    squared_spectrum,
)
from leastwise.linalg.spectrum import (
    DUAL_RESOLUTION,
    Spectrum,
    are_alike,
    column_scales,
    scaled,
    spectrum_of,
)
from leastwise.rows.absorbed import absorbed_by
from leastwise.rows.block import Schema, Source
from leastwise.rows.householder import triangulate
from leastwise.rows.moments import Moments, column_norms
from leastwise.support.errors import Note
lazy from leastwise.linalg.constant import centred_variation_of_rows
lazy from leastwise.linalg.rowspace import RowSpace, row_spaces

_PROMISE = 1e-12
# Up to this many columns, a square matrix of them is cheap even for wide data.
_CHEAP_SQUARE = 1024
_NOTICEABLE = 1e-9
_NEGLECTED = (
    "Some columns are collinear to within their rounding, and are taken to be exactly so. An alpha "
    "this small would otherwise fit that rounding, and `digits` counts the difference."
)


class Factor:
    """The triangular form. Answers are checked against `source`, if it has all the rows.

    Penalties and spectra are those of X / `scales`.
    """

    has_low_rank = False  # Whether a square matrix of the columns would dwarf the factor.

    def __init__(
        self,
        moments: Moments,
        schema: Schema,
        source: Source | None = None,
        inverse: Inverse | None = None,
        standardize: bool = False,
    ) -> None:
        self.moments, self.schema, self.source = moments, schema, source
        self.inverse, self.standardize = inverse, standardize

    @cached_property
    def scales(self) -> Floats:
        return column_scales(self.moments, self.standardize)

    @cached_property
    def norms(self) -> Floats:
        """Those of the moments, found once."""
        if self.inverse is not None and all(self.inverse.reach.tolist()):  # None is constant.
            return self.inverse.norms
        return self.moments.norms

    @cached_property
    def sizes(self) -> Floats:
        """The norms of the scaled predictors."""
        return self.norms[: len(self.scales)] / self.scales

    @property
    def rounding(self) -> Floats:
        """The norms of the rounding in the scaled predictors."""
        norms = np.where(self.norms > 0, self.norms, 1.0)
        noise = column_noise(self.moments, self.schema, norms)
        return np.where(self.sizes > 0, noise, 0.0) * self.sizes

    @property
    def variation(self) -> Floats:
        return self.norms[len(self.schema.predictors) :]

    @property
    def kept(self) -> Moments | None:
        """The moments that a fit may keep, and that more rows can be merged with."""
        return self.moments

    def triangular(self) -> Moments:
        """The moments with a square triangle, however large that is."""
        return self.moments

    def centred_variation(self, rank: float | partial[float]) -> Floats | partial | None:
        """y's variation about its mean if X spans a constant, where `kept` cannot show it later."""
        return None

    def basis(self, in_order: bool = False) -> Basis:
        """Independent columns: the earliest if `in_order`, else the best conditioned."""
        return find_basis(self.moments, self.inverse, self.schema, in_order)

    @cached_property
    def best_basis(self) -> Basis:
        """The best conditioned, found once for all the routes that are tried."""
        return self.basis()

    def least_squares(self, collinear: str, known_noise: bool, robust: bool = False) -> Estimate:
        """Minimise Σ w·r². Say if its classical errors are to be made `robust`."""
        basis = self.basis(in_order=collinear == "drop")
        return on_columns(self.moments, basis, self.schema, self.source, collinear, known_noise)

    @cached_property
    def _sure_spectrum(self) -> Spectrum:
        return spectrum_of(self.moments, self.best_basis, self.scales)

    def _spectra(self, for_scores: bool) -> Iterator[Spectrum]:
        if for_scores and (quick := squared_spectrum(self.moments, self.schema, self.scales)):
            yield quick
        yield self._sure_spectrum

    def spectrum(
        self, smallest: Callable[[Spectrum], float] | None = None, share: float = DUAL_RESOLUTION
    ) -> Spectrum:
        """The SVD, by the quickest route that resolves the `smallest` s² that will be divided by.
        Scores, which need fewer digits, ask for a smaller `share` of the largest."""
        for spectrum in self._spectra(for_scores=share < DUAL_RESOLUTION):
            if smallest is None or spectrum.resolves(smallest(spectrum), share):
                break
        return spectrum

    def leading(self, count: int) -> Spectrum | None:
        """The first components alone, if that is quicker and as accurate."""
        return leading_spectrum(self.moments, lambda: self.best_basis, self.scales, count)

    def row_spaces(self) -> Iterator[RowSpace]:
        """Small square forms of wide, independent rows, the quickest first."""
        return iter(())

    def outline(self, spectrum: Spectrum | None = None) -> Outline:
        """What a fit may keep of the SVD, which is put off unless the `spectrum` is given."""
        rowless = Factor(self.moments, self.schema, None, self.inverse, self.standardize)
        values = partial(_all_values, rowless)
        if spectrum is not None and spectrum.whole is None:
            rowless._sure_spectrum = spectrum
        return Outline(self.moments, self.schema, values, rowless.spectrum)

    def filtered(self, spectrum: Spectrum, filters: Floats, error: float = 0.0) -> Answer:
        """w = V diag(f/s) Uᵀy, where f has a column for each target and this relative `error`."""
        answer = spectrum.answer(filters, self.moments, self.schema)
        return self.assessed(answer, spectrum, filters, error)

    def assessed(self, answer: Answer, spectrum: Spectrum, filters: Floats, error: float) -> Answer:
        """An answer that uses each direction as much as `filters` say, with all its error counted."""
        moments, schema = self.moments, self.schema
        error, count = max(error, answer.error), np.count_nonzero(filters.any(axis=1))
        if spectrum.whole is not None:
            error = max(error, spectrum.rounding)
        with np.errstate(all="ignore"):
            centre, slopes = centre_of(moments, schema), answer.plane.slopes
            moved = spectrum.intercept_error(error, centre, slopes, int(count))
        error = with_intercept(error, answer.coef, moments, schema, moved, self.norms)
        if spectrum.reduced is not None:
            shares = filters.max(axis=1)
            problem = spectrum.as_problem(shares[:, None], moments, schema, 0.0)
            error = max(error, problem.estimated(answer).error)
            # Directions that are barely more than rounding lie among those that the rank left out.
            if (blur := self._blur(spectrum, shares)) > BLURRED:
                error = max(error, min(blur, 1.0))
        return answer._replace(error=error)

    def _blur(self, spectrum: Spectrum, shares: Floats) -> float:
        """How much of the directions, each used by its share, is only the columns' rounding."""
        each = column_norms(spectrum.directions() * self.rounding[:, None]) / spectrum.values
        return float(np.sqrt(shares @ each**2))

    def penalised(self, alphas: Floats, filters: Filters, outline: Outline) -> Estimate:
        """Minimise Σ w·r² + α‖scales·w‖² at each target's α. `filters` are those of that problem."""
        moments, schema = self.moments, self.schema
        parts = []
        for alpha in set(alphas.tolist()):
            targets = Targets.among(moments, schema, self.source, np.flatnonzero(alphas == alpha))
            parts.append((targets.chosen, self._shrunk(targets, alpha, filters)))
        answer, used = gathered(parts)
        aliased, notes = constant_terms(moments, schema)
        if absorbed_by(self.source).rank:  # What fixed effects absorbed has a note of its own.
            notes = []
        if not alphas.all() and (reduced := self._sure_spectrum.reduced):
            aliased = tuple(sorted({*aliased, *(1 + reduced.dependence.involved()).tolist()}))
            rank = len(self._sure_spectrum.values) + schema.intercept
            notes = [aliasing_note("min_norm", aliased, rank, schema)._replace(warns=False)]
        if answer.neglected > _NOTICEABLE:
            notes.append(Note(_NEGLECTED))
        parameters = used + schema.intercept
        return Estimate(
            answer, moments.variation, partial(outline.rank), parameters, tuple(notes), aliased
        )

    def _is_collinear(self) -> bool:
        return self.best_basis.rank < self.moments.predictors

    def _shrunk(self, targets: Targets, alpha: float, filters: Filters) -> Shrunk:
        """By the quickest route whose check is satisfied."""
        route = partial(by_triangle, targets, alpha, self.scales, self.inverse is not None)
        if found := route(
            lambda amplification: amplification < UNTAMED or not self._is_collinear()
        ):
            return found
        found = by_spectrum(targets, alpha, self._sure_spectrum, filters)
        if found.answer.error <= _PROMISE or not alpha or self.source is None:
            return found
        return found.unless(route(lambda amplification: amplification < UNREFINABLE))


def _all_values(factor: Factor) -> Floats:
    return factor.spectrum().values


class WideFactor(Factor):
    """The form for more columns than rows: the weighted, centred rows themselves."""

    kept = None

    @property
    def has_low_rank(self) -> bool:  # type: ignore[override]
        return self.moments.predictors > _CHEAP_SQUARE

    def triangular(self) -> Moments:
        tally, survey, rows, leftover, _ = self.moments
        return Moments(tally, survey, *triangulate(rows, leftover))

    def centred_variation(self, rank: float | partial[float]) -> Floats | partial | None:
        if self.schema.intercept:
            return None
        later = partial(centred_variation_of_rows, self.moments, rank)
        return later if isinstance(rank, partial) else later()

    @cached_property
    def _rows(self) -> Moments:
        return scaled(self.moments, self.scales)

    @cached_property
    def _products(self) -> Floats | None:
        return dual_gram(self._rows, self.schema.intercept)

    def least_squares(self, collinear: str, known_noise: bool, robust: bool = False) -> Estimate:
        moments, rest = self.moments, (self.schema, self.source, collinear, known_noise)
        solver = None if collinear == "drop" else dual_solver(moments.triangle, self._products, 0.0)
        if solver and (found := on_rows(moments, self.norms, solver, *rest)):
            return found
        found = super().least_squares(collinear, known_noise)
        if found.rank == moments.tally.nobs and not known_noise:
            # The uncertainty would be as large as the rows, and all NaN.
            return found._replace(uncertainty=None)
        return found

    def _spectra(self, for_scores: bool) -> Iterator[Spectrum]:
        if quick := dual_spectrum(self._rows, self.schema.intercept, self.scales, self._products):
            yield quick
        if self._products is not None and are_alike(self.sizes):
            for space in self.row_spaces():
                if space.is_accurate:
                    yield row_spectrum(space, self._rows, self.scales)
        yield self._sure_spectrum

    def row_spaces(self) -> Iterator[RowSpace]:
        roots = self.moments.row_roots
        assert roots is not None
        if self._products is not None:
            null = roots / np.linalg.norm(roots) if self.schema.intercept else np.zeros_like(roots)
            rounding = rounding_length(self.moments, self.schema, self.norms, self.scales)
            yield from row_spaces(self._rows.triangle, self._products, null, rounding)

    def outline(self, spectrum: Spectrum | None = None) -> Outline:
        products = self._products
        if spectrum is None and products is not None and shows_every_direction(products):
            roots = self.moments.row_roots if self.schema.intercept else None
            return Outline(self.moments, self.schema, partial(_dual_values, products, roots))
        values = (spectrum or self.spectrum()).values
        return Outline(self.moments, self.schema, partial(np.asarray, values))

    def _shrunk(self, targets: Targets, alpha: float, filters: Filters) -> Shrunk:
        solver = dual_solver(self._rows.triangle, self._products, alpha)
        found = None if solver is None else by_dual(targets, solver, self.scales, self.norms)
        if found is not None and found.answer.error <= _PROMISE:
            return found
        return by_spectrum(targets, alpha, self._sure_spectrum, filters).unless(found)


def _dual_values(products: Floats, roots: Floats | None) -> Floats:
    return dual_eigen(products, roots)[0]


def factor_of(moments: Moments, schema: Schema, standardize: bool = False) -> Factor:
    """The factor of moments whose rows are no longer at hand."""
    form = Factor if moments.row_roots is None else WideFactor
    return form(moments, schema, standardize=standardize)
