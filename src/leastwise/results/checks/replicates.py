"""Lack of fit: how far the means of replicates lie from the plane, against their own scatter."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.hashing import mix_into
from leastwise.results.checks.subject import Finding, Residuals, Subject, tested, undefined
from leastwise.rows.block import Block, Pass
from leastwise.rows.panel import chunks

# Data with more distinct rows than this is no designed experiment, and would fill the memory.
_MOST_SETTINGS = 1_000_000
# Scatter below this share of the residual sum of squares is rounding.
_NO_SCATTER = 1e-24


class Settings(NamedTuple):
    """For each distinct row of predictors: its hash, and the weight, mean and scatter of residuals."""

    hashes: Array
    weight: Floats
    mean: Floats
    scatter: Floats


def _pooled(parts: Settings) -> Settings | None:
    hashes, places = np.unique(parts.hashes, return_inverse=True)
    if len(hashes) > _MOST_SETTINGS:
        return None
    weight = np.bincount(places, parts.weight)
    mean = np.bincount(places, parts.weight * parts.mean) / weight
    scatter = parts.scatter + parts.weight * (parts.mean - mean[places]) ** 2
    return Settings(hashes, weight, mean, np.bincount(places, scatter))


def _merge_settings(first: Settings | None, second: Settings | None) -> Settings | None:
    if first is None or second is None:
        return None
    return _pooled(Settings(*map(np.concatenate, zip(first, second, strict=True))))


def _read_settings(block: Block, residuals: Residuals) -> Settings | None:
    hashes, weights = np.zeros(block.rows, np.uint64), np.empty(block.rows)
    for rows, own, columns in chunks(block):
        weights[rows] = own
        for column in columns[: residuals.plane.slopes.shape[1]]:
            mix_into(hashes[rows], (column + 0.0).view(np.uint64))  # The sum makes -0 into 0.
    used = weights > 0
    plain = residuals.plain(block)[used]
    return _pooled(Settings(hashes[used], weights[used], plain, np.zeros(len(plain))))


def lack_of_fit(subject: Subject) -> Finding | None:
    """The F test against a free mean for each distinct row of predictors. None if none is repeated."""
    fit, _, source, residuals = subject
    found = source.run(Pass(partial(_read_settings, residuals=residuals), _merge_settings))
    if found is None or len(found.hashes) == fit.nobs:
        return None
    between, within = len(found.hashes) - fit.rank, fit.nobs - len(found.hashes)
    if between <= 0:
        return undefined("the model already has a term for each set of replicates")
    if (scatter := found.scatter.sum()) < _NO_SCATTER * fit.nobs:
        return undefined("replicates have the very same response")
    statistic = float(found.weight @ found.mean**2 / between) / (scatter / within)
    advice = (
        "Replicates agree with each other better than with the model. Add terms or narrow the "
        "range, unless they share a source of noise, as repeated readings of one sample do."
    )
    return tested(statistic, special.fdtrc(between, within, statistic), advice)
