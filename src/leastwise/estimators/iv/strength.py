"""How strong the instruments are, and whether that is enough for t intervals.

To first order, the t statistic of two-stage least squares is off centre at its critical value by

    ρ·(l + 2.84) / √(l·F)

for l instruments whose first stage has the statistic F, and a correlation ρ between the noise of the
two stages. The l is the estimate's bias, and 2.84 = 1.96² - 1 comes from its standard error.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from leastwise.estimators.iv.joint import Joint, Regression
from leastwise.estimators.iv.second import Stage
from leastwise.results.hypotheses import WaldTest, f_test, joint_test
from leastwise.rows.moments import column_norms

_SKEW = 1.96**2 - 1
# With this shift, the choice between the two kinds of 95% interval covers 93% at the worst.
_LARGEST_SHIFT = 0.28
_LEAST_F = 10.0  # Below this the first order says little.


class Strength(NamedTuple):
    """The test that the instruments leave an endogenous column alone, given the other such columns."""

    test: WaldTest
    effective: float  # Montiel Olea and Pflueger's F, which unequal noise cannot flatter.

    @property
    def lesser(self) -> float:
        """The lesser of the two F."""
        return float(np.fmin(self.test.statistic, self.effective))

    def suffices(self, correlation: float) -> bool:
        """Whether t intervals hold, for an estimated ρ. It is taken to be two errors larger."""
        count = self.test.df
        if not self.lesser >= _LEAST_F:
            return False
        size = math.sqrt(count * self.lesser)
        return min(correlation + 2 / size, 1.0) * (count + _SKEW) / size <= _LARGEST_SHIFT


def last_terms_test(regression: Regression, first: int, spent: int = 0) -> WaldTest:
    """The test of the predictors from the `first` on, less `spent` degrees of freedom."""
    factor, estimate = regression
    errors, coef = estimate.uncertainty, estimate.answer.coef
    assert errors is not None
    columns = 1 + first + np.flatnonzero(errors.inverse.reach[first:])
    restrictions = np.zeros((len(columns), coef.shape[1] + 1))
    restrictions[range(len(columns)), columns] = 1.0
    if not estimate.answer.residual[0] and errors.df > 0:
        return WaldTest(math.inf, 0.0, len(columns) - spent, errors.df)
    test = joint_test(restrictions, coef, errors, factor.schema)
    if not spent or not test.df_resid > 0:
        return test._replace(df=test.df - spent)
    statistic = cast(float, test.statistic) * test.df / (test.df - spent)
    return f_test(statistic, test.df - spent, test.df_resid)


def _strength(regression: Regression, exogenous: int, others: int) -> Strength:
    factor, estimate = regression
    test, errors = last_terms_test(regression, exogenous, others), estimate.uncertainty
    assert errors is not None
    if errors.middle is None or not errors.scale[0] > 0:
        return Strength(test, cast(float, test.statistic))
    count = test.df + others
    explained = column_norms(factor.basis(in_order=True).projection[-count:])[0] / errors.scale[0]
    with np.errstate(divide="ignore", invalid="ignore"):
        effective = explained**2 / np.square(errors.middle[0][:, -count:]).sum()
    return Strength(test, float(effective) * count / test.df)


def strengths(joint: Joint, first: Sequence[Regression], stage: Stage) -> list[Strength]:
    """For each endogenous column that was kept. With several this is Sanderson and Windmeijer's
    conditional F: that of what is left of the column after two-stage least squares on the others."""
    exogenous, count = len(joint.roles.exogenous), len(stage.kept)
    if count == 1:
        return [_strength(first[stage.kept[0]], exogenous, 0)]
    sizes = column_norms(stage.explained)
    inverse = np.linalg.inv(np.linalg.qr(stage.explained / sizes, mode="r"))
    columns = joint.columns_as_sums([joint.roles.endogenous[j] for j in stage.kept])
    found = []
    # A row of (G_zᵀG_z)⁻¹ combines the columns into one of them, less its fit by the others.
    for mixture in inverse @ inverse.T / sizes:
        sums = mixture[None] @ columns
        view = joint.computed(joint.roles.explaining, sums, stage.plane.origin)
        found.append(_strength(joint.regression(view), exogenous, count - 1))
    return found
