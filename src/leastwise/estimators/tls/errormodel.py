"""What the fits with errors in X share: their options, their refusals and their statistics.

Standard errors are those of York et al. (2004), which ODRPACK also gives: weighted least squares'
own, at the adjusted points x̂ and with weights w/v, where v is the variance of a row's residual.
`sandwich` makes those of a Deming fit robust.

Part of the spread of x̂ is noise, and tells nothing of the slopes. If that part is N, in coordinates
where York's covariance is I, the true covariance is (I - N)⁻².
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Annotated, NamedTuple

import numpy as np
lazy from scipy import linalg

from leastwise.estimators.tls.adjustment import Size
from leastwise.fitting.finish import finish
from leastwise.kernels.arrays import Floats
from leastwise.linalg.accuracy import Answer, coefficient_sizes
from leastwise.linalg.conditioning import ROUNDING, Inverse, inverse_from, invert_triangle
from leastwise.linalg.constant import variation_about_mean
from leastwise.linalg.estimate import Estimate
from leastwise.linalg.factor import Factor
from leastwise.linalg.planes import plane_through_means
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.results.fit import Fit
from leastwise.results.solution import Solution, Spec
from leastwise.rows.block import Block, Schema
from leastwise.rows.fields import must
from leastwise.rows.moments import Moments, column_norms
from leastwise.rows.residuals import Plane
from leastwise.rows.survey import MEAN
from leastwise.support.errors import InputError, Note, counted, listing, suggestion
from leastwise.support.names import find_name

VERTICAL = (
    "The best line or plane is vertical, so y is no function of X and the slopes are infinite. "
    "Swap y with a predictor, or check the sizes of the errors."
)
NOT_UNIQUE = (
    "The solution is not unique: in units of the errors, several lines or planes fit equally well. "
    "Check the sizes of the errors, or add rows that spread further than they do."
)
# Standard errors are too small by about the share of x̂'s variance that is noise. From here on, a
# 95% interval covers less than 92%.
_NOISY_SHARE = 0.1
_MOST_NOISE = 0.99  # Errors that differ by row can seem to make more than all the spread.

# Each is a number, or the name of a per-row option.
type _Sigma = Annotated[float, must(lambda size: 0 <= size < 1e150, "is out of range")] | str
type _Rho = Annotated[float, must(lambda rho: abs(rho) < 1, "is no correlation")] | str


class Optimum(NamedTuple):
    """A minimum of Σ w·r²/v."""

    slopes: Floats
    residual: float  # The root of the minimum.
    observed: Moments  # Of [X y], with weights in proportion to w/v.
    factor: Floats  # The triangle of the centred x̂, weighted by w/v.
    # The centre of [x̂ ŷ] under those weights, from the moments' origin, if it is not their mean.
    mean: Floats | None
    weight: float  # Σ w/v
    # A root of the products that errors of the given size would alone give x̂, unless the standard
    # errors are to be robust.
    noise: Floats | None
    rounding: float  # How far rounding may have moved the plane, in the units of `residual`.


@dataclass(frozen=True)
class ErrorModel(Spec[Fit]):
    """The errors of [X y]. `sigma_x` is one size for all predictors, or one for each of them, or
    one for each of `terms`. Without `known_noise` their common factor is estimated."""

    known_noise: bool = False
    sigma_x: _Sigma | tuple[_Sigma, ...] = 1.0
    terms: tuple[str, ...] | None = None
    sigma_y: _Sigma = 1.0
    rho: _Rho = 0.0
    assumed: bool = False  # Whether the sizes are equal only because none were given.
    widens: bool = False  # Whether York's errors are to be widened where they would be too small.
    result = Fit
    no_prediction_interval = (
        "A total least squares fit has no interval for a new reading, which would depend on that "
        "reading's own errors in x and y. Use interval(kind='confidence') for the plane at a true x."
    )
    instead = "Use lw.ols or lw.bayes."
    caveat = "With errors in X, R² and the scale measure distances to the plane, not in y."

    @property
    def noise_in_y(self) -> float | str:
        return self.sigma_y

    def precision(self, block: Block, weights: Floats, plane: Plane, schema: Schema) -> Floats:
        normal = np.r_[-plane.slopes[0], 1.0]
        parts = [n * _by_row(s, block) for n, s in zip(normal, self.sizes(schema), strict=True)]
        shared = 2 * _by_row(self.rho, block) * parts[0] * parts[-1]
        return np.sqrt(weights / (sum(part**2 for part in parts) + shared))

    def stated_errors(self, block: Block, schema: Schema) -> dict[str, Floats]:
        if self.assumed:
            return {}
        sizes = self.sizes(schema)
        return {"sigma_x": _by_row(sizes[0], block), "sigma_y": _by_row(sizes[-1], block)}

    def sizes(self, schema: Schema) -> tuple[Size, ...]:
        """The size of the errors in each column of [X y]."""
        count = len(schema.predictors)
        if len(schema.targets) != 1 or not count:
            raise InputError(
                f"tls needs one response and at least one predictor, and got {len(schema.targets)} "
                f"and {count}. Fit each response on its own; for a mean alone, use lw.ols."
            )
        if self.rho and count != 1:
            raise InputError(
                f"`rho` applies only to a line, and there are {count} predictors. Leave it out."
            )
        sizes = (*self._predictor_sizes(schema), self.sigma_y)
        # One size for all cannot mean a category's dummies.
        if schema.coded and not isinstance(self.sigma_x, tuple):
            sizes = tuple(0.0 if j in schema.coded else size for j, size in enumerate(sizes))
        if not any(sizes):
            raise InputError("sigma_x and sigma_y are all zero. Give some column a positive error.")
        return sizes

    def check(self, solution: Solution, schema: Schema) -> None:
        self.sizes(schema)  # It refuses sizes that do not suit the columns.

    def _predictor_sizes(self, schema: Schema) -> list[Size]:
        count = len(schema.predictors)
        if not isinstance(self.sigma_x, tuple):
            if isinstance(self.sigma_x, str) and count != 1:
                raise InputError(
                    f"sigma_x has one value for each row, but there are {count} predictors. Give a "
                    "matrix (rows, predictors), or a dict by term."
                )
            return [self.sigma_x] * count
        if self.terms is None:
            if len(self.sigma_x) != count:
                raise InputError(
                    f"sigma_x has {counted(len(self.sigma_x), 'size')} for "
                    f"{counted(count, 'predictor')}. Give one for each predictor, a matrix (rows, "
                    "predictors) or, with one predictor, one for each row."
                )
            return list(self.sigma_x)
        sizes: list[Size] = [0.0] * count
        places = {name: found for name, found in schema.places().items() if found.start}
        for term, size in zip(self.terms, self.sigma_x, strict=True):
            found = find_name(term, places)
            if found is None:
                raise InputError(
                    f"sigma_x names {term!r}, which is no predictor. {suggestion(term, places)}"
                )
            sizes[found.start - 1 : found.stop - 1] = [size] * len(found)
        return sizes

    def solution(self, factor: Factor, data_norms: Floats, optimum: Optimum) -> Solution:
        """The statistics of an optimum, for the rows of this factor. Give the norms of its columns."""
        schema, moments = factor.schema, factor.moments
        if optimum.mean is not None:
            moments = moments._replace(survey=moments.survey.copy())
            moments.survey[MEAN] = optimum.mean
        plane, coef = plane_through_means(moments, optimum.slopes[None], schema)
        rank = moments.predictors + schema.intercept
        df, norms = moments.tally.nobs - rank, column_norms(optimum.factor)
        root = invert_triangle(optimum.factor / norms) if all(norms.tolist()) else None
        if root is None:
            raise InputError(VERTICAL)
        residual = optimum.residual if moments.tally.rows > rank else 0.0
        scale = 1.0 if self.known_noise else residual / (math.sqrt(df) or math.nan)
        inverse = inverse_from(root, np.array([*norms.tolist(), 1.0]))
        errors = Uncertainty(
            origin=moments.origin,
            mean=moments.mean,
            level_root=1 / math.sqrt(optimum.weight) if schema.intercept else 0.0,
            inverse=inverse,
            scale=np.array([scale]),
            df=math.inf if self.known_noise else df,
            label="York's, " + ("from the known errors" if self.known_noise else "times the scale"),
        )
        sizes = coefficient_sizes(coef, data_norms, moments, schema)[0]
        error, names = _relative_error(errors, optimum.rounding, sizes, schema), []
        if optimum.noise is not None and df > 0:
            noise = (optimum.noise * (residual / math.sqrt(df) / norms)).dot(root)  # Whitened.
            noisy = column_norms(noise.dot(root.T)) ** 2 > _NOISY_SHARE * inverse.reach**2
            names = [schema.predictors[j] for j in np.flatnonzero(noisy).tolist()]
            errors = _widened(errors, noise) if names and self.widens else errors
        answer, notes = Answer(plane, coef, np.array([residual]), error), tuple(self._notes(names))
        variation, units = _variation(optimum.observed, residual)
        solution = finish(factor, Estimate(answer, variation, rank, rank, notes, (), errors))
        if schema.intercept:
            return solution
        return solution._replace(centred=partial(_about_mean, optimum.observed, units))

    def _notes(self, noisy: list[str]) -> Iterator[Note]:
        if self.assumed:
            yield Note(
                "No sigmas were given, so every column is taken to have equal errors in the data's "
                "units, and the fit depends on those units. Give sigma_x and sigma_y if they differ."
            )
        if noisy:
            outcome = (
                "have been widened. Give cov_type='classical' for York's."
                if self.widens
                else "are too small. Leave out `cov_type` to have them widened."
            )
            yield Note(
                f"The errors in {listing(noisy)} are large next to the spread of the true values, so "
                f"the standard errors {outcome}"
            )


def _widened(york: Uncertainty, noise: Floats) -> Uncertainty:
    """`noise` is a root of N. The level has none."""
    shares, axes = np.linalg.eigh(noise.T.dot(noise))
    root = york.inverse.root.dot(axes / (1 - np.minimum(shares, _MOST_NOISE)))
    inverse = inverse_from(np.ascontiguousarray(linalg.rq(root, mode="r")), york.inverse.norms)
    return york._replace(inverse=inverse, label=f"{york.label}, widened for the errors in X")


def _by_row(size: Size, block: Block) -> Floats:
    return np.broadcast_to(block.extras[size] if isinstance(size, str) else size, block.rows)


def _relative_error(errors: Uncertainty, rounding: float, sizes: Floats, schema: Schema) -> float:
    """That of the worst coefficient. `rounding` moves the plane as noise of that size would."""
    moves = errors._replace(scale=np.array([rounding])).coefficient_errors(schema.base)[:, 0]
    pairs = zip(moves.tolist(), sizes.tolist(), strict=True)
    return min(1.0, max(move / size if size else 0.0 for move, size in pairs))


def _variation(observed: Moments, residual: float) -> tuple[Floats, float]:
    """y's variation in the units of `residual`, and what turned it into them. R² is then that of
    least squares: the squared correlation of y with X.

    The sum for a horizontal plane would not do: it grows with y's units, and takes R² to one.
    """
    leftover = float(observed.leftover[0])
    variation = math.hypot(*observed.factor[:, -1].tolist(), leftover)
    leftover = max(leftover, ROUNDING * variation)
    units = residual / leftover if residual and leftover else 1.0
    return np.array([variation * units]), units


def _about_mean(observed: Moments, units: float) -> Floats | None:
    variation = variation_about_mean(observed)
    return None if variation is None else variation * units


def independent_inverse(factor: Factor) -> tuple[Inverse, float]:
    """The inverse of X's factor, and the share of a direction that the rounding of X leaves open.

    Dependent predictors lie in a vertical plane, which then fits them perfectly.
    """
    moments, schema = factor.moments, factor.schema
    needed = moments.predictors + schema.intercept
    if moments.tally.rows < needed:
        raise InputError(
            f"The solution is not unique: {counted(needed, 'term')} cannot be fitted to "
            f"{counted(moments.tally.rows, 'row')}. Add rows, or remove predictors."
        )
    basis = factor.basis()
    if basis.rank < moments.predictors:
        involved = [] if basis.dependence is None else basis.dependence.involved().tolist()
        names = listing(schema.predictors[j] for j in sorted([*basis.constant.tolist(), *involved]))
        raise InputError(
            f"The best line or plane is vertical or not unique. Constant or collinear: {names}. "
            "Remove some predictors, or swap y with one."
        )
    inverse = basis.inverse
    if basis.factors:  # Its root is then that of another triangle.
        root = invert_triangle(moments.triangle / inverse.norms[:-1])
        assert root is not None
        inverse = inverse_from(root, inverse.norms)
    return inverse, math.hypot(*basis.blur)


def rounding_of(size: float, residual: float, amplification: float, curvature: float) -> float:
    """`Optimum.rounding`, for a residual in which terms of this `size` cancelled. `curvature` is
    that of the minimum, as a share of what least squares would have."""
    return ROUNDING * (size + amplification * residual) / curvature
