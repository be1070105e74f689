"""Moments as good as a QR's, for little more than a Gram matrix costs, from deflated columns.

A sample chooses the `Deflation`, which decides only the speed. The factor of all the rows then shows
whether its rounding is as small as a QR's would be.
"""

import math

import numpy as np
from scipy.linalg import blas, lapack

from leastwise.data.sources import in_blocks_for, is_in_memory
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import kernel, variable
from leastwise.kernels.tiles import TILE, whole_tiles
from leastwise.kernels.vectors import dot, subtract_row
from leastwise.linalg.conditioning import GRAM_AMPLIFICATION
from leastwise.linalg.dual import shifted_factor
from leastwise.linalg.substitution import kept_probe
from leastwise.rows.block import Source
from leastwise.rows.deflation import Deflation, sample_pass
from leastwise.rows.gram import Gram
from leastwise.rows.moments import Moments, column_norms
from leastwise.rows.survey import AVERAGE, MEAN, SAFE_SIZE, SQUARED, safe_units

_GLANCE_ROWS = 32
# The chance errors of the multiples add up over the columns, so many columns need a larger sample.
_SAMPLE_ROWS, _COLUMNS_PER_SAMPLED_ROW = 160, 4
_MOST_THINNING = 3  # A sample that gaps have thinned by more than this is not used.
# With fewer columns a QR is as quick, and with fewer rows for each even noise has weak directions.
_FEWEST_COLUMNS, _ROWS_PER_COLUMN = 33, 2
_COLUMNS_PER_PIVOT = 3  # With more pivots, too, a QR is as quick.
# A pivot must explain this many times what chance would.
_BEYOND_CHANCE = 2.5
# The last pivots are left out if all of them together shrink the columns by less than this.
_WORTH_A_PIVOT = 3.0
# Some column must shrink to this share, or the weak directions are not of this kind.
_LEAST_SHRINKING = 1 / 30
# The rounding may come to this many times a QR's, as these random probes measure it.
_MOST_EXCESS, _PROBES = 8.0, 8
_NEGLIGIBLE = 1e-290  # A smaller sum of squares may have lost digits to underflow.


def _is_weak(rows: Floats) -> bool:
    """Whether a few centred rows lie so near each other's span that a Gram matrix would fail."""
    norms = column_norms(rows)
    unit = rows / np.where(norms > 0, norms, 1.0)
    products = unit @ unit.T
    return shifted_factor(products, -products.diagonal().mean() / GRAM_AMPLIFICATION**2) is None


@kernel
def _choose_pivots(
    columns: Floats,
    predictors: int,
    squares: Floats,
    pivots: Array,
    multiples: Floats,
    left: Floats,
) -> int:
    """Gram-Schmidt on the largest predictor that is left, for as long as that explains the others.
    `left` gets their sum of squares before each pivot and after the last. Returns their number."""
    top, rows, others = variable(0), columns.shape[1], math.inf
    for count in range(len(pivots) + 1):
        best = 0
        for j in range(predictors):
            left[count] += squares[j]
            best = j if squares[j] > squares[best] else best
        is_chance = others - left[count] < _BEYOND_CHANCE * others / (rows - count)
        if count == len(pivots) or not squares[best] > 0 or (is_chance and not count % TILE):
            return count
        pivots[count], square, squares[best] = best, squares[best], 0.0
        others = left[count] - square
        for j in range(columns.shape[0]):
            if squares[j] > 0:
                multiples[count, j] = dot(columns, j, columns, best, top, rows) / square
                subtract_row(columns, j, columns, best, top, rows, multiples[count, j])
                squares[j] = dot(columns, j, columns, j, top, rows)
    return len(pivots)


def _pivoted(sample: Floats, origin: Floats, predictors: int) -> Deflation | None:
    columns, most = sample.T.copy(), min(len(sample), predictors) // _COLUMNS_PER_PIVOT
    before, pivots = np.vecdot(columns, columns), np.zeros(most + most // 2, np.int64)
    squares, left = before.copy(), np.zeros(len(pivots) + 1)
    multiples = np.zeros((len(pivots), len(origin)))
    tried = _choose_pivots(columns, predictors, squares, pivots, multiples, left)
    count = whole_tiles(int(np.argmax(left <= _WORTH_A_PIVOT**2 * left[tried])))
    shrunk = np.delete((squares < _LEAST_SHRINKING**2 * before)[:predictors], pivots[:tried])
    if not (0 < count <= min(tried, most) and shrunk.any()):
        return None
    order = np.concatenate([pivots[:count], np.delete(np.arange(len(origin)), pivots[:count])])
    return Deflation(origin, order, multiples[:count])


def _sampled(source: Source, count: int) -> tuple[Floats, Floats, Floats] | None:
    """The weights of about `count` rows, an origin near them, and the rows measured from there."""
    found = np.concatenate(in_blocks_for(source, 0).run(sample_pass(source.rows // count)))
    if len(found) < count / _MOST_THINNING or not 1 / SAFE_SIZE < np.abs(found).max() < SAFE_SIZE:
        return None
    weights, rows = found[:, 0], found[:, 1:]
    origin = rows[0] if source.schema.intercept else np.zeros(rows.shape[1])
    return weights, origin, rows - origin


def deflation_of(source: Source, if_weak: bool = False) -> Deflation | None:
    """A deflation that is likely to serve. With `if_weak`, only where a plain Gram matrix is not."""
    schema, predictors = source.schema, len(source.schema.predictors)
    if predictors < _FEWEST_COLUMNS or schema.sparse or schema.coded or not is_in_memory(source):
        return None
    if source.rows < _ROWS_PER_COLUMN * max(predictors, _SAMPLE_ROWS):
        return None
    if if_weak:
        few = _sampled(source, _GLANCE_ROWS)
        if not (few and _is_weak(few[2][1 : predictors // 2, :predictors])):
            return None
    if not (sample := _sampled(source, max(_SAMPLE_ROWS, predictors // _COLUMNS_PER_SAMPLED_ROW))):
        return None
    weights, origin, rows = sample
    # Measured from a row, the mean of a constant column is exact.
    mean = weights @ rows / weights.sum() if schema.intercept else 0.0
    return _pivoted((rows - mean) * np.sqrt(weights)[:, None], origin + mean, predictors)


def _reach(lower: Floats, projection: Floats, leftover: Floats) -> Floats:
    """About the norm of each row of the inverse of the whole factor [R Z; 0 leftover]."""
    probes = kept_probe(_PROBES * len(lower)).reshape(-1, _PROBES) / _PROBES**0.5
    solved = blas.dtrsm(1.0, lower, np.hstack([probes, projection / leftover]), lower=1, trans_a=1)
    by_probes, by_targets = column_norms(solved[:, :_PROBES].T), np.abs(solved[:, _PROBES:])
    return np.concatenate([np.hypot(by_probes, by_targets.max(axis=1)), 1 / leftover])


def _survey_of_columns(survey: Floats, deflation: Deflation) -> Floats:
    """That of [X y], from that of Z."""
    survey, pivots = survey.copy(), deflation.order[: len(deflation.multiples)]
    survey[[MEAN, AVERAGE]] += survey[[MEAN, AVERAGE]][:, pivots] @ deflation.multiples
    survey[SQUARED] = 0.0
    return survey


def restored(moments: Moments, deflation: Deflation) -> Moments:
    """The moments of [X y] from those of Z, with a factor that is no triangle."""
    pivots = deflation.order[: len(deflation.multiples)]
    factor = moments.factor + moments.factor[:, pivots] @ deflation.multiples
    return moments._replace(survey=_survey_of_columns(moments.survey, deflation), factor=factor)


@kernel
def _reflect_in(heavy: Floats, upper: Floats, order: Array, work: Floats, factor: Floats) -> None:
    """Put the rows of `upper` after the pivots' in their places, and reflect the `heavy` rows into
    that triangle. Those keep what is left of the targets."""
    (predictors, width), count, top = factor.shape, heavy.shape[0], variable(0)
    for n in range(count, predictors):
        for m in range(n, predictors):
            factor[order[n], order[m]] = upper[n, m]
    for j in range(predictors):
        for m in range(j, width):
            work[0, m] = 0.0
        for a in range(count):
            subtract_row(work, top, heavy, a, j, width, -heavy[a, j])
        square = work[0, j]
        if not square > _NEGLIGIBLE:
            continue
        norm = math.sqrt(factor[j, j] * factor[j, j] + square)
        row, products, both = factor[j, j:], work[0, j:], factor[j, j] + norm
        for m in range(len(row)):
            new = row[m] + (products[m] - square / both * row[m]) / norm
            row[m], products[m] = new, (row[m] + new) / both
        for a in range(count):
            subtract_row(heavy, a, work, top, j + 1, width, heavy[a, j])


@np.errstate(all="ignore")
def factor_deflated(gram: Gram, deflation: Deflation) -> Moments | None:
    """The moments of [X y], or None if they would be rounded more than a QR's.

    The product of columns i and j errs by ε‖zᵢ‖‖zⱼ‖. A change of either column could explain that,
    and the smaller change is within ε of its size in X if each has ‖z‖²·reach ≤ ‖x‖.
    """
    if (safe_units(gram.survey) != 1).any():
        return None
    products, (_, order, multiples) = gram.products[1:, 1 : 1 + len(gram.squares)], deflation
    count, predictors, pivots = len(multiples), len(products), order[: len(multiples)]
    # Pivots come first. The other columns keep their order, and so their place above the diagonal.
    own, squared = order[:predictors], gram.survey[SQUARED, order]
    square = products[own].take(own, axis=1)
    np.copyto(square[:count], square[:, :count].T.copy(), where=own < pivots[:, None])
    flat = np.flatnonzero(squared[:predictors] == 0)
    square[flat, flat] = 1.0
    lower, failure = lapack.dpotrf(square.T, lower=1, overwrite_a=1)
    if failure:
        return None
    projection = blas.dtrsm(1.0, lower, products[own, predictors:], lower=1)
    leftover = np.sqrt(gram.squares[predictors:] - np.square(projection).sum(axis=0))
    excess = squared**2 * _reach(lower, projection, leftover)
    lower[flat, flat] = 0.0
    factor = np.zeros(products.shape)
    factor[own[count:], predictors:] = projection[count:]
    # Only the pivots' rows gain by the multiples. The others, back in order, are still a triangle.
    heavy = lower.T[:count, :count] @ multiples
    heavy[:, order] += np.hstack([lower.T[:count], projection[:count]])
    _reflect_in(heavy, lower.T, order, np.empty((1, len(order))), factor)
    leftover = np.hypot(leftover, column_norms(heavy[:, predictors:]))
    moments = Moments(gram.tally, _survey_of_columns(gram.survey, deflation), factor, leftover)
    return moments if (excess <= _MOST_EXCESS * moments.norms[order]).all() else None
