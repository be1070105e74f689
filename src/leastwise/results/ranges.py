"""How far the terms of a curve reached in its fitted rows, which a calibration must know later."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from leastwise.data.formula.design import Design
from leastwise.data.opening import Encoder
from leastwise.kernels.arrays import Array
from leastwise.rows.block import Block, Bundle, Pass, Piece, Rounded, Source

# The least and the greatest value of each predictor, less its base. Empty if they are not known.
type Ranges = tuple[tuple[float, float], ...]

# A calibration is small, and larger fits are spared the pass.
# A bent curve cannot be read backwards without its range, so it may have more rows than a line.
_MOST_ON_A_LINE, _MOST_ON_A_CURVE, _MOST_TERMS = 5000, 100_000, 12


def _is_curve(encoder: Encoder) -> bool:
    schema = encoder.schema
    if len(schema.targets) > 1 or schema.sparse or not 0 < len(schema.predictors) <= _MOST_TERMS:
        return False
    if not isinstance(encoder, Design):
        return len(schema.predictors) == 1
    formula = encoder.formula
    if encoder.levels or not (formula.computed or len(formula.factors) == 1):
        return False
    return len(formula.columns(responses=False)) == 1


def _columns(piece: Piece) -> Sequence[Array]:
    if isinstance(piece, Bundle):
        return [column[piece.rows] for column in piece.columns]
    values = piece.values if isinstance(piece, Rounded) else piece
    assert isinstance(values, np.ndarray), "A curve has no categories, and is not sparse."
    return [values] if values.ndim == 1 else list(values.T)


def _read_ranges(block: Block, complete: bool) -> Ranges:
    columns = [column for piece in block.pieces for column in _columns(piece)]
    if not complete:
        used = np.isfinite(columns).all(axis=0)
        used &= True if block.weighting is None else block.weighting.loss > 0
        columns = [column[used] for column in columns]
    if not len(columns[0]):
        return ((math.inf, -math.inf),) * (len(columns) - 1)
    return tuple([(float(x[x.argmin()]), float(x[x.argmax()])) for x in columns[:-1]])


def merged_ranges(first: Ranges, second: Ranges) -> Ranges:
    """The ranges of two sets of rows together. They are known only if both are."""
    return tuple((min(a[0], b[0]), max(a[1], b[1])) for a, b in zip(first, second, strict=False))


def ranges_of(encoder: Encoder, source: Source, complete: bool = False) -> Ranges:
    """The ranges, if the model is a curve in one column. `complete` says that no row is left out."""
    most = _MOST_ON_A_LINE if len(encoder.schema.predictors) == 1 else _MOST_ON_A_CURVE
    if not _is_curve(encoder) or source.rows > most:
        return ()
    return source.run(Pass(partial(_read_ranges, complete=complete), merged_ranges))
