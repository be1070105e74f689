"""The posterior of one fit as the prior of the next."""

import numpy as np

from leastwise.estimators.bayes.prior import Anchor, Gaussian, Prior
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.results.solution import Solution
from leastwise.rows.block import Schema
from leastwise.support.errors import InputError


def posterior_of(solution: Solution, schema: Schema) -> Prior:
    """The posterior, as the prior of a later fit."""
    errors = solution.uncertainty
    assert isinstance(errors, Uncertainty)
    if solution.aliased or not errors.scale[0] > 0:
        raise InputError(
            "The posterior is not a proper distribution yet, so it cannot be a prior. Add rows "
            "with update(), or give `sigma` and a prior on every slope."
        )
    first, (whitened, norms) = 1 - schema.intercept, errors.coefficient_roots(schema.base)
    root = whitened[1:, 1:].T * (errors.scale[0] / norms[1:, None])
    anchor = None
    if schema.intercept:
        anchor = Anchor(
            np.array([schema.base, errors.origin, errors.mean]), errors.scale[0] * errors.level_root
        )
    names = ["Intercept", *schema.predictors][first:]
    mean = dict(zip(names, solution.coef[0, first:].tolist(), strict=True))
    factored = Gaussian(np.arange(len(root)), solution.coef[0, 1:], root, anchor)
    return Prior.from_factor(mean, errors.covariance(whitened, norms)[0, first:, first:], factored)
