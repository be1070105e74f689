"""Varying slopes. Within each level their columns are made orthonormal, and orthogonal to the level's
own dummy, so that an effect's part of DᵀWD is diagonal whether or not it has slopes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.data.effects import Effect
from leastwise.kernels.arrays import EPSILON, Array, Floats
from leastwise.kernels.grouping import add_rows
from leastwise.linalg.effects.holding import changed, tabulated
from leastwise.linalg.effects.layout import Place
from leastwise.rows.block import Block, Source
from leastwise.rows.demeaning import DUMMIES

# A level's variance below this, among columns of unit variance there, is the rounding of its sums.
_COLLINEAR = 1e-12
_CONSTANT_ULPS = 4


class Slopes(NamedTuple):
    """Level g has the columns `basis[g]` @ (1, t - centre[g]). One that its rows cannot tell from
    the others is zero, and what it would have been is in `loose[g]`, in units of t's whole spread."""

    options: tuple[str, ...]
    place: Place
    centre: Floats  # (levels, slopes)
    basis: Floats  # (levels, slopes, 1 + slopes)
    loose: Floats


def _about(block: Block, options: Sequence[str], place: Place, centre: Floats) -> tuple[Array, ...]:
    """Each row's level, its weight, and (1, t - centre), which is zero if the row is left out."""
    levels = block.groupings[DUMMIES][:, place.entry].astype(np.int64) - place.start
    weights = np.ones(block.rows) if block.weighting is None else np.fmax(block.weighting.loss, 0)
    columns = np.column_stack([np.ones(block.rows), *(block.extras[option] for option in options)])
    columns[:, 1:] -= centre[levels]
    columns[weights == 0] = 0.0
    return levels, weights, columns


def _add_products(
    table: Floats, block: Block, options: Sequence[str], place: Place, centre: Floats
) -> None:
    levels, weights, columns = _about(block, options, place, centre)
    products = (weights[:, None] * columns)[:, :, None] * columns[:, None, :]
    add_rows(table, levels, products.reshape(block.rows, table.shape[1]))


def _moments(source: Source, options: Sequence[str], place: Place, centre: Floats) -> Floats:
    """Each level's mean of (1, t - centre)(1, t - centre)ᵀ."""
    size = 1 + place.slopes
    blank = partial(np.zeros, (place.count, size * size))
    add = partial(_add_products, options=options, place=place, centre=centre)
    sums = tabulated(source, place.count, blank, add)
    return (sums / np.where(sums[:, :1] > 0, sums[:, :1], 1.0)).reshape(-1, size, size)


def _learn(source: Source, options: tuple[str, ...], place: Place) -> Slopes:
    centre = _moments(source, options, place, np.zeros((place.count, place.slopes)))[:, 0, 1:]
    moments = _moments(source, options, place, centre)
    mean, seen = moments[:, 0, 1:], moments[:, 0, 0] > 0
    covariance = moments[:, 1:, 1:] - mean[:, :, None] * mean[:, None, :]
    spread = np.sqrt(np.maximum(covariance.diagonal(axis1=1, axis2=2), 0.0))
    varies = spread > _CONSTANT_ULPS * EPSILON * np.abs(centre) + 1e-6 * np.abs(mean)
    whole = np.hypot(spread.max(axis=0), centre[seen].std(axis=0) if seen.any() else 0.0)
    whole = np.where(whole > 0, whole, 1.0)
    units = 1 / np.where(varies, spread, whole)
    scales = np.where(varies, units, 0.0)
    sizes, axes = np.linalg.eigh(covariance * scales[:, :, None] * scales[:, None, :])
    kept = sizes > _COLLINEAR
    directions = axes.mT * units[:, None, :]
    directions = np.dstack([-directions @ mean[:, :, None], directions])
    lengths = np.where(kept, 1 / np.sqrt(np.where(kept, sizes, 1.0)), 0.0)
    basis, loose = directions * lengths[:, :, None], directions * ~kept[:, :, None]
    return Slopes(options, place, np.ascontiguousarray(centre), basis, loose)


def _with_values(block: Block, slopes: Sequence[Slopes]) -> Block:
    values = np.ones(block.groupings[DUMMIES].shape)
    for options, place, centre, basis, _ in slopes:
        levels, _, columns = _about(block, options, place, centre)
        values[:, place.entries[1:]] = np.einsum("ijk,ik->ij", basis[levels], columns)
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
