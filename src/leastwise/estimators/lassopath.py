"""What a lasso fit keeps of its path: every candidate's slopes and held-out errors."""

from typing import Annotated, NamedTuple

import numpy as np

from leastwise.kernels.arrays import Floats
from leastwise.linalg.accuracy import centre_of
from leastwise.rows.fields import Integers, PerPredictor, below, read_only, shape
from leastwise.selection.paths import Chosen

type _ByCandidate = Annotated[Floats, shape("candidates", "targets?"), read_only]


class LassoPath(NamedTuple):
    """Values of α from the largest down. `scores` are weighted mean squared held-out errors, with
    their standard errors `se`. The `values` are the slopes of the predictors that ever `entered`."""

    candidates: Annotated[Floats, shape("candidates"), read_only]
    scores: _ByCandidate
    se: _ByCandidate
    fold_scores: Annotated[Floats, shape("folds", "candidates", "targets?"), read_only]
    intercepts: _ByCandidate
    entered: Annotated[Integers, shape("entered"), below("predictors"), read_only]
    values: Annotated[Floats, shape("candidates", "entered", "targets?"), read_only]
    spreads: Annotated[PerPredictor, read_only]  # Each predictor's standard deviation.

    @property
    def slopes(self) -> Floats:
        """All the slopes at each α, shape (candidates, predictors)."""
        slopes = np.zeros((len(self.candidates), len(self.spreads), *self.values.shape[2:]))
        slopes[:, self.entered] = self.values
        return slopes


def lasso_path(chosen: Chosen, low: Floats, high: Floats) -> LassoPath | None:
    """The path of a search, in the data's units, for slopes between `low` and `high`."""
    if (walk := chosen.walk) is None:
        return None
    form, moments, schema = chosen.form, chosen.factor.moments, chosen.factor.schema
    count = form.predictors
    entered = np.unique(np.concatenate([trace.columns for trace in walk.traces]))
    values = np.zeros((len(walk.alphas), len(entered), len(walk.traces)))
    for t, (columns, scaled) in enumerate(walk.traces):
        slopes = np.clip(
            scaled * form.norms[count + t] / form.norms[columns], low[columns], high[columns]
        )
        values[:, np.searchsorted(entered, columns), t] = slopes
    means = (schema.base + moments.origin + moments.mean)[count:] * schema.intercept
    intercepts = means - centre_of(moments, schema)[entered] @ values
    path = LassoPath(
        walk.alphas,
        chosen.in_units(walk.scores),
        chosen.in_units(np.linalg.norm(walk.deviations, axis=0)),
        chosen.in_units(walk.fold_scores),
        schema.by_target(intercepts),
        entered,
        schema.by_target(values),
        np.where(form.varies, form.norms[:count], 0.0) / form.weight**0.5,
    )
    for array in path:
        array.setflags(write=False)
    return path
