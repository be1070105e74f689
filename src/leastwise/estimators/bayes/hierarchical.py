"""The fit without a prior: standardised slopes share a scale, and `mixture` integrates over it."""

import math

import numpy as np

from leastwise.estimators.bayes.evidence import NEGLIGIBLE_SHARE, Evidence, evidence_in
from leastwise.estimators.bayes.mixture import Mixture, mixture_of
from leastwise.fitting.finish import finish
from leastwise.kernels.arrays import Array, Floats
from leastwise.linalg.aliasing import constant_notes
from leastwise.linalg.conditioning import ROUNDING, Inverse, inverse_from, level_root
from leastwise.linalg.estimate import Estimate
from leastwise.linalg.factor import Factor, factor_of
from leastwise.linalg.spectrum import Spectrum
from leastwise.linalg.uncertainty import LowRankUncertainty, Uncertainty
from leastwise.results.solution import Solution
from leastwise.rows.absorbed import absorbed_by
from leastwise.support.errors import Note

_METHOD = Note(
    "No prior was given, so the standardised slopes share a Gaussian one, whose unknown "
    "scale is integrated over."
)
TOO_FEW_ROWS = Note("There are too few rows to estimate a scale, so errors are undefined.")
_NO_NOISE = Note(
    "The rows are fitted with no noise at all, so intervals are too narrow. Give more rows, or "
    "give lw.bayes the `sigma`.",
    warns=True,
)
_ONE_DIRECTION = Note(
    "The predictors vary in one direction only, which cannot show the size of several slopes, so "
    "errors are undefined. Add rows, remove predictors, or give a prior with `sd`.",
    warns=True,
)


def hierarchical(factor: Factor, known_noise: bool) -> Solution:
    """The posterior mean and covariance, from a factor that standardises its columns."""
    moments, schema = factor.moments, factor.schema
    constant = _constant(factor)
    # What fixed effects absorbed has a note of its own.
    notes = [] if absorbed_by(factor.source).rank else constant_notes(constant.tolist(), schema)
    varying = moments.predictors - len(constant)
    spectrum = factor.spectrum(lambda found: found.values.min(initial=np.inf) ** 2)
    evidence, rank = evidence_in(spectrum, moments, schema), len(spectrum.values)
    # At this τ the signal is as large as the noise in a row of average weight.
    scale = math.sqrt(moments.tally.nobs / moments.tally.weight / max(varying, 1))
    mixture = _integrated(evidence, scale, known_noise)
    errors = _uncertainty(factor, spectrum, mixture, constant)._replace(
        df=math.inf if known_noise else evidence.free,
        label=f"posterior, with {'known' if known_noise else 'estimated'} noise",
    )
    saturated = not known_noise and rank >= evidence.free  # No row is left to show the noise.
    if math.isnan(mixture.noise):
        notes.append(TOO_FEW_ROWS)
    elif rank == 1 < varying and not saturated:  # The mean of σ²τ² is infinite.
        errors = errors._replace(scale=np.array([math.nan]))
        notes.append(_ONE_DIRECTION)
    elif not (known_noise or saturated) and evidence.leftover <= _least_leftover(evidence):
        notes.append(_NO_NOISE)
    estimate = Estimate(
        answer=factor.filtered(spectrum, mixture.filters[:, None], ROUNDING * (rank + 2)),
        variation=factor.variation.copy(),
        rank=rank + schema.intercept,
        parameters=float(mixture.filters.sum()) + schema.intercept,
        notes=(*notes, _METHOD),
        aliased=tuple((1 + constant).tolist()),
        uncertainty=errors,
    )
    details = {
        "log_evidence": mixture.log_evidence,
        "prior_sd": mixture.prior,
        "column_sd": factor.scales,
    }
    updatable = factor if factor.has_low_rank else factor_of(factor.triangular(), schema)
    noise = None if known_noise else np.array([mixture.noise])
    return finish(updatable, estimate, details, scale=noise)


def _constant(factor: Factor) -> Array:
    """The predictors with no spread beyond rounding, which were divided by something larger."""
    return np.flatnonzero(factor.sizes < math.sqrt(factor.moments.tally.weight) / 2)


def _size(evidence: Evidence) -> float:
    return math.hypot(*evidence.image, evidence.leftover)


def _least_leftover(evidence: Evidence) -> float:
    """Any less is rounding. With none, the posterior would be all at σ = 0."""
    return NEGLIGIBLE_SHARE * _size(evidence)


def _integrated(evidence: Evidence, scale: float, known_noise: bool) -> Mixture:
    """The mixture, for y in any units, and where there is no noise to be seen."""
    values, image, leftover, free, constant = evidence
    if known_noise:
        return mixture_of(evidence, scale, known_noise)
    size, rank = _size(evidence), len(values)
    if free <= 0 or not size:
        noise = 0.0 if free > 0 else math.nan
        return Mixture(np.ones(rank), np.diag(1 / values), scale, noise, noise, math.nan)
    leftover = max(leftover, _least_leftover(evidence)) if rank < free else 0.0
    unit = Evidence(values, image / size, leftover / size, free, constant - free * math.log(size))
    found = mixture_of(unit, scale, known_noise)
    return found._replace(noise=found.noise * size, prior=found.prior * size)


def _uncertainty(
    factor: Factor, spectrum: Spectrum, mixture: Mixture, constant: Array
) -> Uncertainty:
    """The mixture's covariance along the rows' directions, and the prior's across them."""
    moments, directions = factor.moments, spectrum.directions()
    if factor.has_low_rank:
        form: type[Uncertainty] = LowRankUncertainty
        inverse = _low_rank(directions, mixture, factor.scales)
        inverse.norms[constant] = np.inf  # Or their prior would widen the intercept's error.
    else:
        varying = np.delete(np.arange(moments.predictors), constant)
        root = np.zeros((moments.predictors, len(varying)))
        root[varying] = _square_root(directions[varying], mixture)
        size = math.sqrt(moments.tally.weight)
        form, inverse = Uncertainty, inverse_from(root * size, np.append(factor.scales * size, 1.0))
    centre = moments.origin, moments.mean, level_root(moments, factor.schema)
    errors = form(*centre, inverse, np.array([mixture.noise]), math.nan, "")
    return errors._replace(constant=constant) if constant.size else errors


def _square_root(directions: Floats, mixture: Mixture) -> Floats:
    columns, rank = directions.shape
    seen = directions @ mixture.root
    if rank == columns:
        return seen
    across = np.linalg.qr(directions, mode="complete").Q[:, rank:]
    return np.hstack([seen, mixture.unseen * across])


def _low_rank(directions: Floats, mixture: Mixture, scales: Floats) -> Inverse:
    """(I - root rootᵀ)² is g² along an axis of squared length 1 + g, so g may exceed one."""
    turn, spreads, _ = np.linalg.svd(mixture.root / mixture.unseen)
    axes = directions @ turn
    reach = np.sqrt(np.maximum(1 - np.square(axes) @ (1 - spreads**2), 0.0))
    return Inverse(axes * np.sqrt(1 + spreads), scales / mixture.unseen, reach, 1.0)
