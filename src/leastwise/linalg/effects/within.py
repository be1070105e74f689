"""The rows less their fixed effects. By Frisch, Waugh and Lovell's theorem, a fit of these has the
slopes and the residuals of the fit with a dummy for each level.

For each column x of [X y], solve DᵀWD a = DᵀWx and take D a from it. The sums DᵀW of what is left
then show how much of it D still explains, and further solves remove that until it is negligible.
"""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from leastwise.data.effects import Effect
from leastwise.kernels.arrays import EPSILON, Array, Floats
from leastwise.kernels.simd import whole_vectors
from leastwise.linalg.effects.dummies import Dummies
from leastwise.linalg.effects.holding import Held, changed, held, rooms, tabulated
from leastwise.linalg.effects.layout import Place, lay_out, with_codes, without_singletons
from leastwise.linalg.effects.links import Links, find_links, link_jobs
from leastwise.linalg.effects.numbering import find_levels
from leastwise.linalg.effects.redundancy import require_true_redundancy
from leastwise.linalg.effects.schur import unsolved
from leastwise.linalg.effects.slopes import with_slopes
from leastwise.rows.absorbed import Absorbed
from leastwise.rows.block import Block, Pass, Schema, Source
from leastwise.rows.demeaning import NO_TABLE, add_level_sums, demeaned, entries_of
from leastwise.rows.gram import gram_pass
from leastwise.rows.moments import require_rows
from leastwise.rows.panel import aligned, chunks
from leastwise.support.errors import InputError
from leastwise.support.limits import require_memory
from leastwise.support.threads import map_in_order

# The share of a column that D may still explain. The slopes err by its square, and the effects and
# robust errors by the share itself. A solve aims lower, so that one is nearly always enough.
_ENOUGH, _AIM = 2e-11, 1e-12
# Where rounding stops the share from falling, up to this much is allowed, and counted in `digits`.
_TOLERABLE, _MOST_ROUNDS = 1e-7, 12
# A column is absorbed if what is left is within so many roundings of its values. Single precision
# has too few digits to spare as many.
_ROUNDINGS, _COARSE_ROUNDINGS = 16, 2
# So is a predictor with this share of its spread left, as from a difference of larger numbers.
_LEAST_SHARE = 1e-13
_SAFE_SQUARES = 1e150
_SAMPLE_ROWS = 65
# Demeaned rows are kept in memory up to this size, and made anew for each pass beyond it.
_MOST_KEPT_CELLS = 2**28
_BLOCK_ROWS = 2**20


class Removed(NamedTuple):
    """Column j of the view is x - origin[j] - D (high + low)[:, j]. Tables are padded to vectors."""

    origin: Floats
    high: Floats
    low: Floats  # Empty if one solve was enough.
    lengths: Floats  # √Σ w·x² of each column of the view.
    unremoved: Floats  # The length of the part of that which D still explains.
    variation: Floats  # √Σ w·(x - x̄)² of each column as it was given.
    rounding: Floats  # The length of its rounding.


@dataclass(frozen=True)
class Within:
    """The view. Singletons have weight zero in it, and absorbed predictors are zero."""

    inner: Source
    schema: Schema
    absorbed: Absorbed
    removed: Removed
    singletons: int

    @property
    def rows(self) -> int:
        return self.inner.rows

    def run[Partial](self, task: Pass[Partial]) -> Partial:
        return self.inner.run(task)

    def keeping(self) -> Source:
        return self

    def per_row(self, function: Callable[[Block], Floats]) -> Floats:
        """Never lazy: a lazy result learns its shape from a blank block, which has no levels."""
        return np.concatenate(self.run(Pass(partial(_listed, function), operator.add)))


def _listed(function: Callable[[Block], Floats], block: Block) -> list[Floats]:
    return [function(block)]


def _first_rows(block: Block) -> Floats:
    """The first few rows that are kept, as columns."""
    present = np.ones(block.rows, bool) if block.weighting is None else block.weighting.loss > 0
    kept = np.flatnonzero(present[: 4 * _SAMPLE_ROWS])
    kept = (kept if len(kept) >= _SAMPLE_ROWS else np.flatnonzero(present))[:_SAMPLE_ROWS]
    ((_, _, columns),) = chunks(block.take(kept), _SAMPLE_ROWS)
    return columns


def _earliest(first: Floats, second: Floats) -> Floats:
    return np.hstack([first, second])[:, :_SAMPLE_ROWS]


def _origin(rows: Source) -> Floats:
    """The median of each column's first few values. As it is one of them, taking it away leaves a
    constant exactly zero."""
    if isinstance(rows, Held):
        sample = next((found for found in map(_first_rows, rows.blocks) if found.size), NO_TABLE)
    else:
        sample = rows.run(Pass(_first_rows, _earliest))
    if not sample.size:  # No row is left, which is soon reported.
        return np.zeros(len(rows.schema.base))
    return np.sort(sample, axis=1)[:, sample.shape[1] // 2]


def _largest(block: Block) -> Floats:
    return np.max([np.abs(columns).max(axis=1, initial=0) for *_, columns in chunks(block)], axis=0)


def _level_sums(rows: Source, size: int, frame: Floats) -> tuple[Floats, Floats]:
    """DᵀWx and xᵀWx, for the columns x = (column - origin) · unit."""
    blank = partial(aligned, size + 1, frame.shape[1])
    table = tabulated(rows, size, blank, partial(add_level_sums, frame=frame))
    return table[:-1], table[-1].copy()


def _first_sums(rows: Source, size: int) -> tuple[Floats, Floats, Floats]:
    """A frame of origins and of units in which squares are safe, and the sums in it."""
    width = len(rows.schema.base)
    frame = np.zeros((2, whole_vectors(width)))  # The unit of zero blanks the padding.
    frame[0, :width], frame[1, :width] = _origin(rows), 1.0
    with np.errstate(over="ignore", invalid="ignore"):
        sums, squares = _level_sums(rows, size, frame)
    if not ((squares[:width] > 1 / _SAFE_SQUARES) & (squares[:width] < _SAFE_SQUARES)).all():
        exponents = np.frexp(rows.run(Pass(_largest, np.maximum)))[1]
        frame[1, :width] = np.ldexp(1.0, -exponents.clip(-1000, 1000))
        sums, squares = _level_sums(rows, size, frame)
    return frame, sums, squares


def _links_and_sums(rows: Source, places: Sequence[Place]) -> tuple[Links, tuple[Floats, ...]]:
    """One thread finds most of the links of rows in memory, so the others do the rest meanwhile."""
    find_sums = partial(_first_sums, rows, max(place.stop for place in places))
    if not isinstance(rows, Held) or len(rows.blocks) == 1 or len(places) == 1:
        return find_links(rows, places), find_sums()
    sums = []

    def jobs() -> Iterator[partial]:
        yield from link_jobs([*map(entries_of, rows.blocks)], sorted(places))
        sums.append(find_sums())  # On this thread, as a helper could not share that work out.

    across, upper, diagonal = map_in_order(operator.call, jobs())
    return Links(diagonal, across, upper), sums[0]


def _rounding(schema: Schema, sizes: Floats, units: Floats, root: float) -> tuple[Floats, Floats]:
    """The length of each column's rounding, and the length below which nothing else is left of it.
    `sizes` are the columns' own lengths in these units, and `root` is that of a column of ones."""
    count = len(schema.predictors)
    rounding, slack = EPSILON * sizes, np.ones(len(sizes))
    rounding[:count] = schema.epsilon[:count] * sizes[:count]
    if schema.inherited is not None:
        rounding[:count] = np.maximum(rounding[:count], schema.inherited * units[:count] * root)
    slack[:count] = np.where(schema.epsilon[:count] > EPSILON, _COARSE_ROUNDINGS, _ROUNDINGS)
    return rounding, slack * rounding


def _demeaned_with_sums(rows: Source, size: int, demean: Callable) -> tuple[Source, Floats]:
    """The view that `demean` gives, and its table of level sums, from one reading of the rows."""
    width = len(rows.schema.base)
    blank = partial(aligned, size + 1, whole_vectors(width))
    if not isinstance(rows, Held) or rows.change or rows.rows * width > _MOST_KEPT_CELLS:
        table = tabulated(rows, size, blank, partial(_add_demeaned, demean=demean))
        return changed(rows, demean, once=False), table
    room, kept = rooms(rows, width), dict[int, Block]()

    def keep(table: Floats, block: Block) -> None:
        kept[id(block)] = demean(block, sums=table, room=room(block).reshape(width, block.rows))

    table = tabulated(rows, size, blank, keep)
    return Held(rows.schema, [kept[id(block)] for block in rows.blocks]), table


def _add_demeaned(table: Floats, block: Block, demean: Callable) -> None:
    demean(block, sums=table)


def _step(dummies: Dummies, sums: Floats, squares: Floats, units: Floats) -> Floats:
    """The coefficients that take from each column what these sums show of D in it."""
    goals = EPSILON * np.sqrt(squares)
    if dummies.links.others:
        left = np.sqrt(np.maximum(squares - dummies.first_energy(sums), 0.0))
        goals = np.maximum(goals, _AIM * left)
    step = dummies.solve_in_place(sums, goals)
    return step if (units == 1).all() else np.divide(step, units, out=step)


def _remove(
    dummies: Dummies, frame: Floats, sums: Floats, squares: Floats
) -> tuple[Source, Removed, Array]:
    """The demeaned rows, what was taken from them, and which columns have nothing left."""
    rows, size, schema = dummies.rows, len(dummies.links.diagonal), dummies.rows.schema
    width, levels = len(schema.base), dummies.places[0].levels
    weight, units = dummies.links.diagonal[levels].sum(), np.where(frame[1] > 0, frame[1], 1.0)
    means, root = np.einsum("ij->j", sums[levels]) / weight, math.sqrt(weight)
    spread = np.sqrt(np.maximum(squares - weight * means**2, 0.0))
    sizes = np.hypot(spread, root * (frame[0] * units + means))
    rounding, nothing = _rounding(schema, sizes, units, root)
    predictors = slice(len(schema.predictors))
    nothing[predictors] = np.maximum(nothing, _LEAST_SHARE * spread)[predictors]
    demean = partial(demeaned, predictors=len(schema.predictors), frame=frame)
    high, low, worst = _step(dummies, sums, squares, units), NO_TABLE, math.inf
    for _ in range(_MOST_ROUNDS):
        view, table = _demeaned_with_sums(rows, size, partial(demean, high=high, low=low))
        sums, squares = table[:-1], table[-1].copy()
        lengths, unremoved = np.sqrt(squares), dummies.explained(sums)
        empty = lengths <= nothing
        earlier, worst = worst, float((unremoved[~empty] / lengths[~empty]).max(initial=0.0))
        if worst <= _ENOUGH or earlier / 4 < worst <= _TOLERABLE:
            lengths[empty] = unremoved[empty] = 0.0
            measures = (
                own[:width] / units[:width] for own in (lengths, unremoved, spread, rounding)
            )
            return (
                view,
                Removed(frame[0, :width], high, low, *measures),
                np.flatnonzero(empty[:width]),
            )
        del view  # These rows go before the next are made.
        step = _step(dummies, sums, squares, units)
        low = step if low is NO_TABLE else low + step
    raise unsolved()


def _zeroed(block: Block, columns: Array) -> Block:
    """Each block of the view has arrays of its own, so this changes nothing else."""
    every = [column for piece in block.pieces for column in cast(Floats, piece).T]
    for j in columns:
        every[j][:] = 0.0
    return block


def _require_rows(source: Source, singletons: int) -> None:
    require_rows(source.run(gram_pass(len(source.schema.targets), True)).tally)
    raise InputError(
        f"No rows are left to fit: each of the {singletons:,} is alone in some level of a fixed "
        "effect, which fits it exactly. Use an effect whose levels have several rows."
    )


def absorb(source: Source, effects: Sequence[Effect]) -> Within:
    """The view of a source without these effects, whose columns its blocks must carry."""
    source, given = held(source), source.schema
    levels = find_levels(source, effects)
    places, width = lay_out(effects, levels), len(given.base)
    if not all(place.count for place in places):
        _require_rows(source, 0)
    require_memory(
        8 * width * (4 * max(p.stop for p in places) + min(source.rows, _BLOCK_ROWS)),
        f"Taking fixed effects from {width:,} columns",
        "Use fewer columns, or move a large category to the effects.",
    )
    rows, singletons = without_singletons(with_codes(source, levels, places), places)
    rows, slopes = with_slopes(rows, effects, places)
    links, first_sums = _links_and_sums(rows, places)
    dummies = Dummies(effects, levels, places, slopes, links, rows)
    if not links.diagonal.any():
        _require_rows(source, singletons)
    require_true_redundancy(dummies)
    view, removed, empty = _remove(dummies, *first_sums)
    if len(empty):
        view = changed(view, partial(_zeroed, columns=empty))
    count, weight = len(given.predictors), dummies.links.diagonal[places[0].levels].sum()
    # Columns may be collinear but for their rounding, or for what D still explains of them.
    noise = np.maximum(removed.rounding, 4 * removed.unremoved)[:count] / math.sqrt(weight)
    noise[empty[empty < count]] = 0.0
    schema = given._replace(
        intercept=False,
        base=np.zeros(width),
        epsilon=np.full(width, EPSILON),
        inherited=noise,
        coded=frozenset(),
        sparse=False,
    )
    absorbed = Absorbed(dummies.rank, tuple(empty[empty < count].tolist()), dummies)
    return Within(view, schema, absorbed, removed, singletons)
