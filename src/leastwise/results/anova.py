"""Type II analysis of variance: each term is tested after all that do not contain it.

With the terms that contain it R, that is the Wald test of those combinations of the term's and R's
coefficients that are uncorrelated with R's. It needs no rows, and any covariance will do.
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy import linalg
lazy import pandas as pd

from leastwise.data.formula.design import Design
from leastwise.kernels.arrays import Floats
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.results.functions import frame_index, unknown_coefficients
from leastwise.results.hypotheses import WaldTest, column_sizes, joint_test, not_yet_met
from leastwise.results.statistics import Statistics
from leastwise.support.errors import InputError
from leastwise.support.threads import serial_blas

# Restrictions that miss a dependence by less than this go on to the test, which has the last word.
_NEARLY_ESTIMABLE = 1e-7
_UNTESTED = WaldTest(math.nan, math.nan, 0, math.nan)


def errors_for_tests(fit: Statistics) -> Uncertainty:
    """The uncertainty of a fit that has p-values."""
    errors = fit._errors("anova")
    if fit.spec.inference != "tests":
        raise InputError(
            "anova is not offered for a Bayesian fit, which has no p-values. Compare the models' "
            "log_evidence, or use lw.ols."
        )
    if errors is None:
        raise InputError(
            "anova needs standard errors, and this fit has none. Its notes say why. Fit fewer terms "
            "or, for a quantile with many rows on its plane, give cov_type='bootstrap'."
        )
    return errors


def estimable(errors: Uncertainty, rows: Floats, base: Floats) -> Floats:
    """The combinations of `rows` that do not depend on how collinear terms share their effect."""
    if errors.dependence is None or not len(rows):
        return rows
    basis, dependent, multiples, _ = errors.dependence
    points = errors.coefficient_functions(rows, base)[1]
    unit = points / errors.inverse.norms[: len(points), None]
    sizes = column_sizes(unit)
    missed = (unit[dependent] - multiples.T @ unit[basis]) / sizes
    _, values, axes = np.linalg.svd(missed)
    return axes[np.count_nonzero(values > _NEARLY_ESTIMABLE) :] @ (rows / sizes[:, None])


def _terms(fit: Statistics) -> Iterator[tuple[str, list[int], list[int]]]:
    """Each term, its places among the coefficients, and those of the terms that contain it."""
    if not isinstance(fit.encoder, Design):
        yield from ((name, [1 + j], []) for j, name in enumerate(fit.encoder.schema.predictors))
        return
    terms = [
        (name, set(factors), [1 + j for j in columns])
        for factors, (name, columns) in zip(
            fit.encoder.formula.terms, fit.encoder.term_columns.items(), strict=True
        )
    ]
    products = [term for term in terms if len(term[1]) > 1]
    for name, factors, places in terms:
        yield name, places, [j for _, more, own in products if factors < more for j in own]


def _restrictions(
    fit: Statistics, errors: Uncertainty, own: list[int], containing: list[int]
) -> Floats:
    unknown, base = unknown_coefficients(fit), fit.encoder.schema.base

    def rows_of(places: list[int]) -> Floats:
        known = [j for j in places if not unknown[j]]
        rows = np.zeros((len(known), len(unknown)))
        rows[np.arange(len(known)), known] = 1.0
        return estimable(errors, rows, base)

    def whitened(rows: Floats) -> Floats:
        return errors.whiten(*errors.coefficient_functions(rows, base))

    higher = rows_of(containing)
    if not len(higher):
        return rows_of(own)
    both = rows_of(own + containing)
    if len(both) <= len(higher):  # Nothing is left of the term, as when fixed effects absorb it.
        return both[:0]
    # The combinations that say something about the term itself.
    if errors.dependence is None:
        rows = both[: len(both) - len(higher)]
    else:
        unit = both[:, own] / errors.inverse.norms[np.subtract(own, 1)]
        rows = np.linalg.svd(unit)[0][:, : len(both) - len(higher)].T @ both
    of_higher, of_rows = whitened(higher), whitened(rows)
    # Small-sample degrees of freedom hold only if the design alone chooses the contrast.
    by_design = errors.leverages or errors.wishart
    if errors.middle is not None and not by_design and np.isfinite(errors.middle).all():
        of_higher, of_rows = errors.middle[0] @ of_higher, errors.middle[0] @ of_rows
    sizes, own_sizes = column_sizes(of_higher), column_sizes(of_rows)
    shares = linalg.lstsq(of_higher / sizes, of_rows / own_sizes)[0].T
    return rows / own_sizes[:, None] - shares @ (higher / sizes[:, None])


def zero_test(fit: Statistics, errors: Uncertainty, rows: Floats, coef: Floats) -> WaldTest:
    """The test that `rows`·coef is zero."""
    restrictions = np.column_stack([rows, np.zeros(len(rows))])
    return joint_test(not_yet_met(fit, restrictions), coef, errors, fit.encoder.schema)


def anova_table(fit: Statistics) -> pd.DataFrame:
    """A row for each term. One that the others leave nothing to explain with has no test."""
    errors, terms, found = errors_for_tests(fit), list(_terms(fit)), []
    with serial_blas:
        for t in range(len(fit.targets)):
            middle = None if errors.middle is None else errors.middle[[t]]
            own_errors = errors._replace(scale=errors.scale[[t]], middle=middle)
            for _, own, containing in terms:
                rows, test = _restrictions(fit, own_errors, own, containing), _UNTESTED
                if len(rows):
                    test = zero_test(fit, own_errors, rows, fit.solution.coef[[t]])
                found.append([np.ravel(value)[0] for value in test])
    index = frame_index(fit, {"term": [name for name, _, _ in terms]})
    table = pd.DataFrame(found, index=index, columns=WaldTest._fields)
    return table[["df", "statistic", "pvalue", *(["df_resid"] if errors.leverages else [])]]
