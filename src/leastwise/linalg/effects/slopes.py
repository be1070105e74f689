"""Varying slopes. Within each level their columns are made orthonormal, and orthogonal to the level's
own dummy, so that an effect's part of DᵀWD is diagonal whether or not it has slopes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.data.effects import Effect
from leastwise.kernels.arrays import EPSILON, Array, Floats
from leastwise.kernels.grouping import add_rows
from leastwise.linalg.effects.holding import changed, tabulated
from leastwise.linalg.effects.layout import Place
from leastwise.linalg.effects.schur import reciprocals
from leastwise.rows.block import Block, Source
from leastwise.rows.demeaning import DUMMIES
from leastwise.support.errors import InputError

# A column that others leave less than this share of its variance has only the rounding of its sums.
_COLLINEAR = 1e-12
_LEAST_SPREAD = 1e-6  # Of a column in a level, next to its mean there. Less is lost in the sums.
# Below this variance sums have lost four digits, as with powers of a year, and are taken again.
_NEARLY_COLLINEAR = 1e-4
_CONSTANT_ULPS = 4
_SAFE_SQUARE = 1e250


class Slopes(NamedTuple):
    """Level g has the columns `basis[g]` @ (1, t - centre[g]). One that its rows cannot tell from
    the others is zero, and what it would have been is in `loose[g]`, in units of t's whole spread."""

    options: tuple[str, ...]
    place: Place
    centre: Floats  # (levels, slopes)
    basis: Floats  # (levels, slopes, 1 + slopes)
    loose: Floats
    steps: Sequence[Floats]  # The factors of `basis`. Applied in turn, they round as they did.
    amplification: float  # Of rounding, as the columns are made from nearly collinear ones.


def _columns(
    block: Block, options: Sequence[str], place: Place, centre: Floats, steps: Sequence[Floats]
) -> tuple[Array, Floats, Floats]:
    """Each row's level, its weight, and (1, t - centre), which is zero if the row is left out.
    Each of the `steps` replaces all but the 1 by its combinations."""
    levels = block.groupings[DUMMIES][:, place.entry].astype(np.int64) - place.start
    weights = np.ones(block.rows) if block.weighting is None else np.fmax(block.weighting.loss, 0)
    columns = np.column_stack([np.ones(block.rows), *(block.extras[option] for option in options)])
    columns[:, 1:] -= centre[levels]
    columns[weights == 0] = 0.0
    for step in steps:
        columns[:, 1:] = np.einsum("ijk,ik->ij", step[levels], columns)
    return levels, weights, columns


def _add_products(table: Floats, block: Block, read: Callable[[Block], tuple]) -> None:
    levels, weights, columns = read(block)
    products = (weights[:, None] * columns)[:, :, None] * columns[:, None, :]
    add_rows(table, levels, products.reshape(block.rows, table.shape[1]))


def _moments(
    source: Source, options: Sequence[str], place: Place, centre: Floats, *steps: Floats
) -> Floats:
    """Each level's mean products of its `_columns`."""
    size = 1 + place.slopes
    blank = partial(np.zeros, (place.count, size * size))
    read = partial(_columns, options=options, place=place, centre=centre, steps=steps)
    sums = tabulated(source, place.count, blank, partial(_add_products, read=read))
    return (sums / np.where(sums[:, :1] > 0, sums[:, :1], 1.0)).reshape(-1, size, size)


def _covariances(moments: Floats) -> Floats:
    return moments[:, 1:, 1:] - moments[:, 1:, :1] * moments[:, :1, 1:]


def _centred(combinations: Floats, moments: Floats) -> Floats:
    """Combinations of some columns, each after the multiple of 1 that gives it a mean of zero."""
    return np.dstack([-combinations @ moments[:, 1:, :1], combinations])


def _after(later: Floats, earlier: Floats) -> Floats:
    """Two steps as one."""
    both = later[:, :, 1:] @ earlier
    both[:, :, 0] += later[:, :, 0]
    return both


def _principal(moments: Floats, centre: Floats) -> tuple[Floats, Floats, Floats]:
    """For each level: the variances of its principal axes, those axes, and its columns' rounding.
    Each column is in units of its spread in the level or, if it is constant there, in all the rows."""
    covariance, seen = _covariances(moments), moments[:, 0, 0] > 0
    spread = np.sqrt(np.maximum(covariance.diagonal(axis1=1, axis2=2), 0.0))
    rounding = _CONSTANT_ULPS * EPSILON * (np.abs(centre) + spread)
    varies = spread > rounding + _LEAST_SPREAD * np.abs(moments[:, 0, 1:])
    whole = np.hypot(spread.max(axis=0), centre[seen].std(axis=0) if seen.any() else 0.0)
    units = 1 / np.where(varies, spread, np.where(whole > 0, whole, 1.0))
    scales = np.where(varies, units, 0.0)
    variances, axes = np.linalg.eigh(covariance * scales[:, :, None] * scales[:, None, :])
    return variances, _centred(axes.mT * units[:, None, :], moments), rounding


def _orthogonal(moments: Floats, axes: Floats, rounding: Floats) -> tuple[Floats, Floats]:
    """Gram-Schmidt on the principal `axes`, from the widest down, given their own `moments`. These
    show variances as small as the data's `rounding`, and one that is no more than that becomes zero."""
    covariance, count = _covariances(moments), axes.shape[1]
    turns, variances = np.tile(np.eye(count), (len(axes), 1, 1)), np.zeros(axes.shape[:2])
    for j in reversed(range(count)):
        products = (turns @ (covariance @ turns[:, j, :, None]))[:, :, 0]
        noise = (np.abs(turns[:, j, None] @ axes[:, :, 1:])[:, 0] * rounding).sum(axis=1)
        real = products[:, j] > np.maximum(noise**2, _COLLINEAR * moments[:, 1 + j, 1 + j])
        variances[:, j] = np.where(real, products[:, j], 0.0)
        shares = products[:, :j] * reciprocals(variances[:, j, None])
        turns[:, :j] -= shares[:, :, None] * turns[:, j, None]
    return variances, _centred(turns, moments)


def _require_in_range(moments: Floats, options: Sequence[str]) -> None:
    """Squares that overflow or vanish would make a column look constant."""
    for n, option in enumerate(options, 1):
        square = moments[:, n, n].max()
        if not square < _SAFE_SQUARE or (square < 1 / _SAFE_SQUARE and moments[:, 0, n].any()):
            raise InputError(
                f"A column in which {option.partition(']')[2]!r} has slopes is too near the limits "
                "of float64. Use units that bring it between 1e-125 and 1e125."
            )


def _learn(source: Source, options: tuple[str, ...], place: Place) -> Slopes:
    with np.errstate(over="ignore", invalid="ignore"):
        about_zero = _moments(source, options, place, np.zeros((place.count, place.slopes)))
    _require_in_range(about_zero, options)
    centre = np.ascontiguousarray(about_zero[:, 0, 1:])
    moments = _moments(source, options, place, centre)
    variances, axes, rounding = _principal(moments, centre)
    steps = [axes]
    if place.slopes > 1 and (variances[moments[:, 0, 0] > 0] < _NEARLY_COLLINEAR).any():
        moments = _moments(source, options, place, centre, axes)
        variances, turns = _orthogonal(moments, axes, rounding)
        steps.append(turns)
        axes = _after(turns, axes)
    scales = np.sqrt(reciprocals(variances))[:, :, None]
    steps[-1] = steps[-1] * scales
    loose = np.where(scales > 0, 0.0, axes)
    return Slopes(options, place, centre, axes * scales, loose, steps, float(scales.max()))


def _with_values(block: Block, slopes: Sequence[Slopes]) -> Block:
    values = np.ones(block.groupings[DUMMIES].shape)
    for own in slopes:
        *_, columns = _columns(block, own.options, own.place, own.centre, own.steps)
        values[:, own.place.entries[1:]] = columns[:, 1:]
    return replace(block, extras={**block.extras, DUMMIES: values})


def with_slopes(
    source: Source, effects: Sequence[Effect], places: Sequence[Place]
) -> tuple[Source, list[Slopes | None]]:
    """The rows with the values of their entries in D, and each effect's slopes if it has any."""
    found = [
        _learn(source, effect.slopes, place) if effect.slopes else None
        for effect, place in zip(effects, places, strict=True)
    ]
    slopes = [own for own in found if own is not None]
    return changed(source, partial(_with_values, slopes=slopes)) if slopes else source, found
