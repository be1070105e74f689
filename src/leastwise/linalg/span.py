"""The rows at which a rank-deficient fit determines ŷ: combinations of the rows that it was given.

Such a row is orthogonal to every direction in which the slopes are free. Another row is almost
surely not orthogonal to a random mixture of those directions, so a few mixtures stand for them
all, and the test takes O(p) memory and time for each row, whatever the rank.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.linalg.conditioning import level_root, random_probe
from leastwise.linalg.dual import DualSolver
from leastwise.linalg.rank import Basis
from leastwise.rows.block import Block, Schema
from leastwise.rows.fields import Magnitude, PerPredictor, shape
from leastwise.rows.layout import layout_of
from leastwise.rows.moments import Moments
from leastwise.rows.residuals import Plane, read_residuals
from leastwise.rows.survey import HIGH, LOW

# A row misjudged needs every probe of one kind to be nearly orthogonal to it by chance.
FREE_PROBES, LENGTH_PROBES = 2, 4
# A row is refused if it misses the span by this many roundings. That leaves a chance of about
# 1e-8 that the probes refuse one that misses by a whole rounding.
_SLACK = 100.0
# The least rounding that is assumed, so that rows written with a dozen digits are accepted.
_LEAST_NOISE = 1e-11
# A column of zeros has no size of its own. Any value above this counts as leaving zero.
_TINY = 1e-100


class Span(NamedTuple):
    """Linear functions of x - `origin`, each a row of `probes` that is led by its constant.

    The first `FREE_PROBES` measure how far x lies outside the span, in roundings. The others, with
    `floor`, measure its distance from the centre, in proportion to which rounding grows.
    """

    origin: PerPredictor
    probes: Annotated[Floats, shape(FREE_PROBES + LENGTH_PROBES, "1+predictors")]
    floor: Magnitude

    def excludes(self, block: Block) -> Array:
        """Which rows have no determined ŷ. Columns after the predictors are ignored."""
        count, width = len(self.probes), layout_of(block).width
        origin, terms = np.zeros(width + count), np.zeros((2, count, 1 + width))
        origin[: len(self.origin)] = self.origin
        terms[0, :, : self.probes.shape[1]] = self.probes
        sizes = np.abs(read_residuals(block, Plane(origin, terms)))
        length = np.maximum(sizes[:, FREE_PROBES:].max(axis=1), self.floor)
        return ~(sizes[:, :FREE_PROBES].max(axis=1) / _SLACK <= length)

    def excludes_changes(self, changes: Floats) -> Array:
        """Which changes in x, shape (count, predictors), have no determined effect on ŷ."""
        sizes = np.abs(changes @ self.probes[:, 1:].T)
        return ~(sizes[:, :FREE_PROBES].max(axis=1) / _SLACK <= sizes[:, FREE_PROBES:].max(axis=1))


def span_of(moments: Moments, basis: Basis, schema: Schema) -> Span | None:
    """The span of rows whose columns were reduced to a `basis`, if it is needed."""
    if not schema.terms or basis.rank == moments.predictors:
        return None
    root, norms = basis.inverse.root, basis.inverse.norms[: moments.predictors]
    free = np.zeros((FREE_PROBES, moments.predictors))
    if basis.dependence is not None:
        independent, dependent, multiples, noise = basis.dependence
        mixtures = _mixtures(FREE_PROBES, len(dependent)) / math.sqrt(len(dependent))
        free[:, dependent] = mixtures / np.maximum(noise, _LEAST_NOISE)
        free[:, independent] = -free[:, dependent] @ multiples.T
    lengths = _mixtures(LENGTH_PROBES, root.shape[1]) @ root.T
    return _span(moments, schema, free / norms, lengths / norms, basis.constant)


def span_of_independent_rows(moments: Moments, solver: DualSolver, schema: Schema) -> Span | None:
    """The span of wide rows, if it is needed."""
    if not schema.terms:
        return None
    lengths = _mixtures(LENGTH_PROBES, moments.predictors) / solver.shortest
    free = lengths[:FREE_PROBES] - solver.solve(lengths[:FREE_PROBES] @ solver.rows.T)[0]
    constant = np.flatnonzero(~solver.rows.any(axis=0))
    return _span(moments, schema, free / _LEAST_NOISE, lengths, constant)


def _mixtures(count: int, size: int) -> Floats:
    return random_probe(count * size).reshape(count, size)


def _span(moments: Moments, schema: Schema, free: Floats, lengths: Floats, constant: Array) -> Span:
    """Complete the probes with the columns that never varied, and place them at the centre."""
    typical_length = 1 / math.sqrt(moments.tally.weight)
    low, high = moments.survey[[LOW, HIGH]][:, constant]
    rounding = np.maximum(high - low, schema.epsilon[constant] * np.abs(high))
    mixtures = _mixtures(FREE_PROBES, len(constant))
    free[:, constant] = mixtures * typical_length / np.maximum(rounding, _TINY)
    slopes, count = np.vstack([free, lengths]), moments.predictors
    probes = np.column_stack([-slopes @ moments.mean[:count], slopes])
    return Span(moments.origin[:count].copy(), probes, level_root(moments, schema))
