"""The median plane of a few unweighted rows, in one kernel.

Here the calls between the usual stages would take longer than their arithmetic. So this kernel runs
the same steps in a row, and ends in the same proof. It serves only the plain case: a single optimum,
which passes through no more rows than it must. Anything else is left to the usual stages.
"""

import math
from operator import add
from typing import NamedTuple

import numpy as np

from leastwise.data.sources import is_in_memory
from leastwise.estimators.quantile import density, direct, proof, simplex, vertex
from leastwise.estimators.quantile.errors import independent_errors
from leastwise.estimators.quantile.hessians import inverted
from leastwise.estimators.quantile.pinball import (
    LEVEL,
    is_direct,
    kernel_rows,
    pull_rounding,
    write_frame,
)
from leastwise.estimators.quantile.ranking import find_middle_and_spread, pinball_loss
from leastwise.estimators.quantile.samples import write_jitter
from leastwise.estimators.quantile.scanning import CONTRADICTED, DOUBT, ROUNDINGS, SQUARES, SUMS
from leastwise.estimators.quantile.simplex import RESIDUAL, ROW_FIELDS, TIME, VECTOR_FIELDS, WEIGHT
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import kernel, routine, variable
from leastwise.kernels.simd import whole_vectors
from leastwise.linalg.accuracy import Answer
from leastwise.linalg.planes import choose_origin, read_intercept
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.rows.block import Block, Pass, Source
from leastwise.rows.layout import layout_of
from leastwise.rows.moments import Moments
from leastwise.rows.panel import SKEW, load_panel, scratch_panel
from leastwise.rows.residuals import Plane

_Q = 0.5
_NOT_PLAIN = math.inf, 0.0, 0.0, 0.0
# Rows of `tall`, which run along the data's. Those of `direct` come first, so that they start with the
# residuals. After these come the terms, room for a copy of them, and two sets of the simplex's rows.
_LEVERAGE, _SHARE, _ONE, _Y, _REACH, _JITTER, _TERMS = range(direct.FIELDS, direct.FIELDS + 7)
# Rows of `short`, which have an entry for each term.
_ORIGIN, _CENTRE, _TRUE_CENTRE, _NO_TILT, _POINT, _STEP, _SPARE, _SHORT_FIELDS = range(8)
# `wide` is like `short` but padded. It has two sets of the simplex's vectors, and its edges.


class Median(NamedTuple):
    """A proven optimum, with the sums of a scan there, and the pinball loss of the best constant."""

    answer: Answer
    errors: Uncertainty
    sums: list[float]
    null_loss: float


@routine
def _whiten(given: Floats, count: int, centre: Floats, matrix: Floats, tall: Floats) -> None:
    """Fill the rows of `tall` that describe the `given` columns [X y]."""
    predictors, terms = matrix.shape[0], tall[_TERMS:]
    for k in range(predictors):
        for j in range(predictors):
            for i in range(count if matrix[j, k] else 0):
                terms[1 + k, i] += matrix[j, k] * (given[j, i] - centre[j])
        for i in range(count):
            tall[_REACH, i] += terms[1 + k, i] * terms[1 + k, i]
    for i in range(count):
        terms[0, i], tall[_REACH, i] = 1.0, math.sqrt(1 + tall[_REACH, i])
        tall[_Y, i] = given[predictors, i] - centre[predictors]
        tall[_JITTER, i] *= tall[_REACH, i]


@kernel
def _solve(
    table: Array,
    panel: Floats,
    factor: tuple[Floats, Floats, Floats, Floats],
    settings: tuple[float, float, float],
    space: tuple[Floats, Floats, Floats, Floats, Floats, Array, Array],
    out: tuple[Floats, Floats, Floats],
) -> tuple[float, float, float, float]:
    """Returns the error of the plane, which is infinite if it is not a plain optimum, and then the
    residuals' rounding, the smallest y that it passes through, and the loss of the best constant."""
    (root, norms, survey, base), (amplification, tolerance, jitter_share) = factor, settings
    (tall, short, wide, matrix, edges, lists, below), (plane, coef, sums) = space, out
    count, terms, zero = below.shape[0], edges.shape[0], variable(0)
    places, order, basis, given = lists[0, :count], lists[1], lists[2, :terms], panel[1:]
    columns, copy = tall[_TERMS : _TERMS + terms], tall[_TERMS + terms : _TERMS + 2 * terms]
    rows, own_rows = tall[-2 * ROW_FIELDS : -ROW_FIELDS], tall[-ROW_FIELDS:]
    whole = columns, rows, order, wide[:VECTOR_FIELDS]
    part = copy, own_rows, order, wide[VECTOR_FIELDS : 2 * VECTOR_FIELDS]
    ones, y, reach = tall[_ONE, :count], tall[_Y, :count], tall[_REACH, :count]
    origin, centre, point, tilt = short[_ORIGIN], short[_CENTRE], short[_POINT], short[_NO_TILT]
    true_centre, padded_edges = short[_TRUE_CENTRE, 1:], wide[2 * VECTOR_FIELDS :]

    # Whiten the rows, as `Problem` does.
    load_panel(table, ones[:0], zero, count, panel)
    given_y, jitter = given[terms - 1, :count], tall[_JITTER, :count]
    for i in range(count):
        places[i] = i
    write_jitter(zero, places, (order, jitter, ones))
    write_frame(root, norms, survey, float(count), (centre, matrix, true_centre))
    choose_origin(survey, origin, short[_SPARE])
    centre[-1], spread = find_middle_and_spread(given_y, variable(1), bool(count), rows[TIME:])
    _whiten(given, count, centre, matrix, tall)

    # Find the vertex, as `solve_directly` does.
    perturbed = tall[direct.RESIDUAL, :count]
    direct.perturb((columns, y, ones, jitter), jitter_share * spread, tall, short[_STEP:])
    for i in range(count):
        rows[RESIDUAL, i], rows[WEIGHT, i] = perturbed[i], 1.0
    vertex.approach(whole, count, tilt, _Q, short[_STEP], variable(vertex.DESCENT_STEPS))
    outcome = vertex.pivot_among(whole, places, reach, part, basis, padded_edges, (_Q, tolerance))
    if outcome != simplex.OPTIMAL:
        return _NOT_PLAIN
    problem, found = (perturbed, reach, tilt, _Q), (basis, edges, short[_STEP], below)
    slack, crossed = vertex.check(whole, places, own_rows, padded_edges, problem, found)
    if crossed or not slack > LEVEL * tolerance:
        return _NOT_PLAIN
    own, results = (columns, y, reach, ones), (point, tall, short[_SPARE:], sums)
    size = direct.remove_jitter(own, (basis, edges, below), _Q, amplification, results)
    if sums[CONTRADICTED]:
        return _NOT_PLAIN

    # Solve it to the last digit, as `confirmed` does, and describe the rows for the errors.
    through, whitening = (given, given[:0], basis, edges), (centre, matrix, amplification)
    rounding = ROUNDINGS * size
    error = proof.refine(through, whitening, point, DOUBT / 2 * rounding, origin, plane)
    for k in range(terms):
        coef[0, k], short[_SPARE, k] = plane[0, 0, k], given_y[basis[k]]
    coef[0, 0] = read_intercept(origin, base, plane, zero)
    proof.clear_zeros(coef, size / amplification, centre, base, matrix)
    described = columns, tall[_SHARE, :count], tall[_LEVERAGE, :count]
    density.describe((columns, ones, ones), places, true_centre, float(count), described)
    null_loss = pinball_loss(given_y, centre[-1], ones, _Q)
    return error, rounding, proof.smallest_of(short[_SPARE]), null_loss


def _listed(block: Block) -> list[Block]:
    return [block]


def _plain_block(source: Source, moments: Moments) -> Block | None:
    """The source's only block, if it is small and has nothing but complete rows in float64."""
    count, terms = source.rows, 1 + moments.predictors
    if not (terms + 1 < count == moments.tally.rows and is_direct(count, terms)):
        return None
    if density.uses_kernel(count, kernel_rows(count, _Q)):
        return None
    if not (source.schema.intercept and is_in_memory(source)):
        return None
    block, *others = source.run(Pass(_listed, add))
    return None if others or block.weighting or len(layout_of(block).twins) else block


def small_median(source: Source, moments: Moments, bread: Uncertainty) -> Median | None:
    """The fit of independent columns with its sandwich, or None if this route is not for it."""
    if (block := _plain_block(source, moments)) is None:
        return None
    (root, norms, _, amplification), tally, layout = bread.inverse, moments.tally, layout_of(block)
    count, terms, panel = block.rows, layout.width, scratch_panel(layout.width)
    assert count <= panel.shape[1] - SKEW
    size, amplification = whole_vectors(count), max(amplification, 1.0)
    tall = np.zeros((_TERMS + 2 * terms + 2 * ROW_FIELDS, size))
    short = np.zeros((_SHORT_FIELDS, terms))
    wide = np.zeros((2 * VECTOR_FIELDS + terms, whole_vectors(terms)))
    squares = np.empty(root.shape), np.empty((terms, terms))
    space = tall, short, wide, *squares, np.empty((3, size + 1), np.intp), np.empty(count, bool)
    plane, coef, _ = out = np.zeros((2, 1, terms)), np.empty((1, terms)), np.zeros(SUMS)
    settings = (
        amplification,
        pull_rounding(tally, amplification),
        direct.jitter_share(amplification),
    )
    factor = root, norms, moments.survey, source.schema.base
    error, rounding, smallest, null_loss = _solve(layout.table, panel, factor, settings, space, out)
    sums = out[2].tolist()
    if error == math.inf or not proof.stands_plainly(sums, rounding, smallest, tally, terms):
        return None
    rows = tall[_TERMS : _TERMS + terms], tall[_SHARE, :count], tall[_LEVERAGE, :count]
    found = density.modelled(rows, tall[direct.RESIDUAL, :count], _Q, count, bread.full_leverage)
    if not found or found.alone or not (whole := inverted(found.hessian)):
        return None
    if whole.unknown is not None:
        return None
    inverse = (
        whole.inverse if found.widening is None else whole.inverse + found.widening * whole.size
    )
    errors = independent_errors(bread, density.Curvature(inverse, 1 / whole.size, None), _Q)
    answer = Answer(
        Plane(short[_ORIGIN].copy(), plane), coef, np.array([math.sqrt(sums[SQUARES])]), error
    )
    return Median(answer, errors, sums, null_loss)
