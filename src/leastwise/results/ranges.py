"""How far the terms of a curve reached in its fitted rows, which a calibration must know later."""

import math
from collections.abc import Sequence

import numpy as np

from leastwise.data.formula.design import Design
from leastwise.data.opening import Encoder
from leastwise.kernels.arrays import Array
from leastwise.results.solution import Solution
from leastwise.rows.block import Block, Bundle, Pass, Piece, Rounded, Source
from leastwise.rows.survey import HIGH, LOW

# The least and the greatest value of each predictor, less its base. Empty if they are not known.
type Ranges = tuple[tuple[float, float], ...]

_MOST_TERMS = 12  # A fit with more is no calibration curve.


def _is_curve(encoder: Encoder) -> bool:
    schema = encoder.schema
    if len(schema.targets) > 1 or schema.sparse or not 0 < len(schema.predictors) <= _MOST_TERMS:
        return False
    if not isinstance(encoder, Design):
        return len(schema.predictors) == 1
    formula = encoder.formula
    if encoder.levels or not (formula.computed or len(formula.factors) == 1):
        return False
    return len(formula.columns(responses=False)) == 1 or formula.ratio is not None


def _columns(piece: Piece) -> Sequence[Array]:
    if isinstance(piece, Bundle):
        return [column[piece.rows] for column in piece.columns]
    values = piece.values if isinstance(piece, Rounded) else piece
    assert isinstance(values, np.ndarray), "A curve has no categories, and is not sparse."
    return [values] if values.ndim == 1 else list(values.T)


def _read_ranges(block: Block) -> Ranges:
    columns = [column for piece in block.pieces for column in _columns(piece)]
    used = np.isfinite(columns).all(axis=0)
    if block.weighting is not None:
        used &= block.weighting.loss > 0
    columns = [column[used] for column in columns]
    if not len(columns[0]):
        return ((math.inf, -math.inf),) * (len(columns) - 1)
    return tuple((float(x.min()), float(x.max())) for x in columns[:-1])


def _merged(first: Ranges, second: Ranges) -> Ranges:
    return tuple((min(a[0], b[0]), max(a[1], b[1])) for a, b in zip(first, second, strict=True))


def ranges_of(encoder: Encoder, source: Source, solution: Solution | None = None) -> Ranges:
    """The ranges, if the model is a curve in one column. The `solution` of these rows usually has
    them among its moments, which spares a pass."""
    if not _is_curve(encoder) or (solution is not None and solution.effects is not None):
        return ()
    if solution is None or solution.moments is None:
        return source.run(Pass(_read_ranges, _merged))
    survey = solution.moments.survey
    return tuple(zip(survey[LOW, :-1].tolist(), survey[HIGH, :-1].tolist(), strict=True))
