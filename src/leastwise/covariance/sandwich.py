"""Robust covariances: bread · Σ uuᵀ · bread, for scores u = weight · residual · (1, x).

In whitened coordinates the bread is the identity, so only the middle is needed.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import cast

import numpy as np

from leastwise.covariance.scoring import Scoring, triangles
from leastwise.kernels.arrays import Floats
from leastwise.kernels.jit import early_kernel
from leastwise.linalg.accuracy import Answer
from leastwise.linalg.conditioning import random_probe
from leastwise.linalg.estimate import Estimate
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.rows.absorbed import absorbed_by
from leastwise.rows.block import Block, Schema, Source
from leastwise.rows.moments import column_norms
from leastwise.rows.residuals import Plane, read_residuals
from leastwise.rows.survey import SAFE_SIZE
from leastwise.support.errors import Note
lazy from leastwise.covariance.clusters import clustered
lazy from leastwise.covariance.independent import independent_middle
lazy from leastwise.covariance.levelclusters import clustered_by_level
lazy from leastwise.covariance.levelrows import independent_by_level
lazy from leastwise.covariance.serial import serial
lazy from leastwise.linalg.bylevel import LevelErrors

# "cluster" is the default for clusters: "cr3" wherever the size of the problem allows.
CLUSTER_TYPES = ("cr1", "cr2", "cr3", "cluster")
COVARIANCE_TYPES = ("classical", "hc0", "hc1", "hc2", "hc3", "hac")
# What "hac" becomes: whether it has `lags`, and whether it has `time`.
SERIAL_TYPES = {
    "hac": (True, False),
    "hac by time": (True, True),
    "cosine": (False, False),
    "cosine by time": (False, True),
}
# The powers of 1 - leverage that divide a squared residual.
_LEVERAGE_POWERS = {"hc2": 1, "hc3": 2}
# Whitening the sum, not each row, loses ε·amplification², which up to here leaves ten digits.
_WHITEN_AFTERWARDS = 500.0
# A standard error this far below the classical one is rounding. Sums of many residuals, and
# matrices that had to be squared, resolve less.
_RESOLUTION, _SUMMED_RESOLUTION = 1e-11, 1e-7
_MANY_TERMS = 100


@early_kernel
def _divide_by_sizes(residuals: Floats, sizes: Floats) -> None:
    if sizes.shape[0] == 1:  # This loop is the one to be made in vectors.
        for i in range(residuals.shape[0] if sizes[0] > 0 else 0):
            residuals[i, 0] /= sizes[0]
        return
    for i in range(residuals.shape[0]):
        for t in range(sizes.shape[0]):
            residuals[i, t] /= sizes[t] if sizes[t] > 0 else 1.0


def _scaled_residuals(block: Block, plane: Plane, sizes: Floats) -> Floats:
    _divide_by_sizes(residuals := read_residuals(block, plane), sizes)
    return residuals


def robust_to_residuals(
    estimate: Estimate, source: Source, n: int, kind: str, lags: int, is_free: bool = True
) -> Estimate:
    """A least-squares estimate of `n` rows, with errors of this `kind` in place of any classical ones.
    It `is_free` unless a bound holds some slope."""
    if kind == "classical" or estimate.uncertainty is None or estimate.fitted is None:
        return estimate
    sizes = estimate.answer.residual
    influence = partial(_scaled_residuals, plane=estimate.fitted, sizes=sizes)
    bread, rank = estimate.uncertainty._replace(scale=sizes), cast(int, estimate.rank)
    errors, notes = sandwich(bread, influence, kind, lags, source, n, rank, is_free)
    return estimate._replace(uncertainty=errors, notes=(*estimate.notes, *notes))


def _independent(
    scoring: Scoring, kind: str, source: Source, n: int, rank: int, is_least_squares: bool
) -> Uncertainty:
    middle, blind = independent_middle(
        scoring, _LEVERAGE_POWERS.get(kind, 0), source, is_least_squares
    )
    if kind == "hc1" and n > rank:
        middle *= math.sqrt(n / (n - rank))
    unknown = np.array(blind) if blind else None
    return scoring.bread._replace(middle=middle, label=kind.upper(), blind=unknown)


def _lacks_an_error(errors: Uncertainty, schema: Schema) -> bool:
    """With many terms the errors cost their cube. One direction's share of each is a bound that costs
    their square, and nearly always shows that none is lost."""
    ordinary = errors.blind is None and errors.bias is None and errors.unsupported is None
    if len(schema.predictors) > _MANY_TERMS and ordinary:
        middle, (whitened, _) = cast(Floats, errors.middle), errors.coefficient_roots(schema.base)
        probe = random_probe(middle.shape[1])
        shares = np.abs(probe @ middle @ whitened) / np.linalg.norm(probe)
        if (shares >= errors.resolution * column_norms(whitened)).all():
            return False
    found = errors.coefficient_errors(schema.base).ravel().tolist()
    return math.isnan(sum(found[0 if schema.intercept else len(errors.scale) :]))


def _lacking_note(kind: str) -> Note:
    cause = "a single cluster" if kind in CLUSTER_TYPES else "a row of leverage 1"
    cause = "a single time" if kind.endswith("by time") else cause
    return Note(
        f"Some terms rest on {cause}, whose noise cannot be estimated, and have no standard error."
    )


def _resolving(bread: Uncertainty, kind: str, n: int) -> Uncertainty:
    is_summed = kind in CLUSTER_TYPES or kind in SERIAL_TYPES
    resolution = _SUMMED_RESOLUTION if is_summed else _RESOLUTION
    return bread._replace(resolution=resolution / math.sqrt(n))


def sandwich(
    bread: Uncertainty,
    influence: Callable[[Block], Floats],
    kind: str,
    lags: int,
    source: Source,
    n: int,
    rank: int,
    is_least_squares: bool = False,
) -> tuple[Uncertainty, list[Note]]:
    """`bread` with its middle filled in. `kind` is a covariance type or a cluster type.

    `influence` should be scaled so that Σ w·influence² is about one.
    """
    rank += absorbed_by(source).rank
    _, norms, _, amplification = bread.inverse
    squarable = all(1 / SAFE_SIZE < norm < SAFE_SIZE for norm in norms.tolist())
    whitened = bool(amplification > _WHITEN_AFTERWARDS or not squarable)
    scoring = Scoring(influence, _resolving(bread, kind, n), whitened)
    if kind in CLUSTER_TYPES:
        bread, notes = clustered(scoring, kind, source, n, rank)
    elif kind in SERIAL_TYPES:
        lagged, timed = SERIAL_TYPES[kind]
        bread, notes = serial(scoring, lags if lagged else None, timed, source, n, rank)
    else:
        bread, notes = _independent(scoring, kind, source, n, rank, is_least_squares), []
    middle = cast(Floats, bread.middle)
    if middle.shape[1] > middle.shape[2]:  # Collinear columns leave more rows than directions.
        bread = bread._replace(middle=(middle := triangles(middle.mT)))
    if n <= rank:
        return bread._replace(middle=middle * np.nan), notes
    if _lacks_an_error(bread, source.schema):
        notes.append(_lacking_note(kind))
    return bread, notes


def robust_by_level(
    errors: LevelErrors, answer: Answer, source: Source, kind: str
) -> tuple[LevelErrors | Uncertainty, list[Note]]:
    """`robust_to_residuals` with a large category. What cannot be had level by level comes from the
    square factor."""
    factor, sizes = errors.factor, answer.residual
    n, rank = factor.outline.tally.nobs, len(factor.lengths)
    influence = partial(_scaled_residuals, plane=answer.plane, sizes=sizes)
    bread = _resolving(errors.outline._replace(scale=sizes, label=kind.upper()), kind, n)
    scoring, notes = Scoring(influence, bread, False), list[Note]()
    if kind in CLUSTER_TYPES:
        found, notes = clustered_by_level(scoring, factor, kind, source)
    else:
        power, multiple = _LEVERAGE_POWERS.get(kind, 0), n / (n - rank) if kind == "hc1" else 1.0
        found = independent_by_level(scoring, factor, source, power, multiple)
    if found is None:
        whole = errors.whole._replace(scale=sizes)
        return sandwich(whole, influence, kind, 0, source, n, rank, is_least_squares=True)
    return found, [*notes, _lacking_note(kind)] if np.isnan(found.spreads).any() else notes
