"""The checks of a fit by two-stage least squares. Each is a regression among the joint columns."""

import math
from typing import cast

import numpy as np

from leastwise.covariance.sandwich import CLUSTER_TYPES
from leastwise.estimators.iv.joint import Joint, Regression
from leastwise.estimators.iv.second import Stage
from leastwise.estimators.iv.strength import Strength, last_terms_test
from leastwise.kernels.arrays import Floats
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.results.checks.noise import breusch_pagan, jarque_bera
from leastwise.results.checks.serial import serial_checks
from leastwise.results.checks.subject import Finding, Residuals, Subject, tested, undefined
from leastwise.results.hypotheses import chi2_as_test, noise_along
from leastwise.results.statistics import Statistics
from leastwise.rows.block import Source
from leastwise.rows.residuals import Plane

_OF_RESIDUALS = (
    "wu_hausman",
    "overidentification",
    "breusch_pagan",
    "jarque_bera",
    "durbin_watson",
)
_TOO_FEW = "too few rows or clusters bear on it"
# A first stage that leaves this share of its column is exact, but for the rounding of the data.
_EXACT = 1e-12
# The textbook's n counts the rows that exogenous terms and effects use up. Past so many, and this
# share of all, Sargan's test would then fail too often: on a panel of two times, n is twice too large.
_FEW_SPENT, _SLIGHT_SHARE = 10, 0.1


def weak_instruments(strengths: dict[str, Strength], weak: bool) -> dict[str, Finding]:
    """The weakest first stage's F and then, if there are several, each one's."""
    found = {
        f"weak_instruments[{name}]": undefined(_TOO_FEW)
        if math.isnan(own.test.statistic)
        else Finding(cast(float, own.test.statistic), cast(float, own.test.pvalue))
        for name, own in strengths.items()
    }
    weakest = min(found.values(), key=lambda own: (not math.isnan(own.statistic), own.statistic))
    if weak and not weakest.advice:
        weakest = weakest._replace(
            advice="The instruments are too weak for t tests, so the fit's p-values and intervals "
            "are Anderson and Rubin's. Only stronger instruments, or more rows, can narrow them."
        )
    return {"weak_instruments": weakest} | (found if len(found) > 1 else {})


def _wu_hausman(joint: Joint, first: list[Regression], stage: Stage, residuals: Floats) -> Finding:
    """The test that the first stages' residuals add nothing to least squares on [W D]."""
    roles, origin = joint.roles, stage.plane.origin
    inexact = [
        j
        for j in stage.kept
        if first[j].estimate.answer.residual[0] > _EXACT * first[j].estimate.variation[0]
    ]
    if not inexact:
        return undefined("the instruments explain the endogenous terms exactly")
    # The fitted values do as well as the residuals, since D is among the terms.
    fitted = np.zeros((2, len(inexact), residuals.shape[2]))
    for n, j in enumerate(inexact):
        fitted[:, n, np.add(roles.explaining, 1)] = first[j].estimate.answer.plane.terms[:, 0, 1:]
    sums = np.concatenate([fitted, residuals], axis=1)
    view = joint.computed(roles.regressors, sums, origin, added=len(inexact))
    test = last_terms_test(joint.regression(view), len(roles.regressors))
    if math.isnan(test.pvalue):
        return undefined(_TOO_FEW)
    advice = "The terms do look endogenous: least squares would be biased, and iv is needed."
    return tested(cast(float, test.statistic), cast(float, test.pvalue), advice)


def _overidentification(joint: Joint, stage: Stage, view: Source, reduced: Regression) -> Finding:
    """Sargan's n·R² of the residuals on [W Z] or, in a robust covariance, Hansen's J."""
    count, kept = stage.explained.shape
    if count == kept:
        return undefined("there are no more instruments than endogenous terms")
    factor, estimate = reduced
    images = factor.basis(in_order=True).projection[-count:]
    # The last directions are those along the instruments that the second stage did not use.
    unused = np.linalg.qr(images[:, 1:], mode="complete")[0][:, kept:]
    size = estimate.variation[0]
    misses = unused.T @ images[:, 0] / size
    errors = cast(Uncertainty, estimate.uncertainty)
    if joint.covariance == "classical":
        nobs, left = joint.moments.tally.nobs, errors.df + count
        is_crowded = nobs - left > max(_FEW_SPENT, _SLIGHT_SHARE * nobs)
        statistic = (left if is_crowded else nobs) * float(misses @ misses)
    else:
        answer = estimate.answer._replace(residual=estimate.variation)
        # The first target is scored as it is. The others stay fitted, or CR1 would miss nested dummies.
        origin, terms = answer.plane.origin.copy(), answer.plane.terms.copy()
        origin[len(view.schema.predictors)] = terms[:, 0] = 0.0
        scored = joint.robust(estimate._replace(answer=answer, fitted=Plane(origin, terms)), view)
        errors = cast(Uncertainty, scored.uncertainty)
        directions = np.pad(unused, ((1 + errors.inverse.root.shape[1] - count, 0), (0, 0)))
        image = noise_along(errors, directions)[0]
        few = errors.df < (count if joint.covariance in CLUSTER_TYPES else count - kept)
        if few or not np.isfinite(image).all():
            return undefined(_TOO_FEW)
        _, sizes, axes = np.linalg.svd(image, full_matrices=False)
        if not sizes[-1] > errors.resolution:
            return undefined(_TOO_FEW)
        statistic = float(np.square(axes @ misses / sizes).sum())
    advice = (
        "The instruments disagree. Some may be correlated with the noise, or the effect may differ "
        "among the rows that they move. Fit with each alone, and compare."
    )
    df = errors.df if errors.wishart else math.inf  # A few cosines leave the covariance uncertain.
    pvalue = chi2_as_test(np.array(statistic), count - kept, df, errors).pvalue
    return tested(statistic, float(pvalue), advice)


def of_target(
    fit: Statistics, joint: Joint, first: list[Regression], stage: Stage, target: int
) -> dict[str, Finding]:
    """The checks of one target's residuals. Those of the noise take [W Z] for the predictors."""
    size, origin, roles = stage.estimate.answer.residual[target], stage.plane.origin, joint.roles
    if not size > _EXACT * stage.estimate.variation[target]:
        return dict.fromkeys(_OF_RESIDUALS, undefined("the fit is exact"))
    residuals = joint.residuals_as_sums(stage.plane)[:, [target]]
    columns = joint.columns_as_sums([roles.endogenous[j] for j in stage.kept])
    view = joint.computed(roles.explaining, np.concatenate([residuals, columns], axis=1), origin)
    reduced, width = joint.regression(view, classical=True), len(roles.explaining)
    count = len(view.schema.targets)
    zero = Plane(np.zeros(width + count), np.zeros((2, count, 1 + width)))
    errors = cast(Uncertainty, reduced.estimate.uncertainty)
    own = cast(Uncertainty, fit.solution.uncertainty)
    errors = errors._replace(middle=own.middle, label=own.label)  # The advice depends on these.
    subject = Subject(fit, errors, view, Residuals(zero, 0, size / math.sqrt(fit.nobs)))
    even = subject.evened()
    found = (
        _wu_hausman(joint, first, stage, residuals),
        _overidentification(joint, stage, view, reduced),
        breusch_pagan(even),
        jarque_bera(even),
        serial_checks(subject)[0],
    )
    return dict(zip(_OF_RESIDUALS, found, strict=True))
