"""Folds that do not leak through fixed effects.

Taking a level's mean from its rows ties them to each other: of two rows, one becomes the other's
mirror image. A row that was held out alone would then be half known, and too small an α would win.
So small levels are dealt out whole, and if many still span folds, each fold has its own effects.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import add

import numpy as np

from leastwise.kernels.arrays import Array
from leastwise.linalg.factor import Factor
from leastwise.linalg.summary import summarise
from leastwise.rows.absorbed import absorbed_by
from leastwise.rows.block import Block, Pass, Source
from leastwise.rows.moments import Moments
from leastwise.rows.panel import kept_rows
from leastwise.rows.views import View, reweighted
from leastwise.selection.folds import Folds, Splits, fold_names, in_fold, split
from leastwise.support.errors import InputError
lazy from leastwise.data.levelkeys import label_keys, number_keys
lazy from leastwise.linalg.effects.numbering import Levels
lazy from leastwise.linalg.effects.within import absorb
lazy from leastwise.rows.demeaning import DUMMIES

# Levels with more rows than this hardly tie them, and would make uneven folds.
_LARGE_LEVEL = 50
# With this share of their weight, held-out rows decide only the effects that no other row does.
_FAINT = 2.0**-20
_HELD_OUT = "held out"


def _count_kept(block: Block) -> int:
    return block.rows if block.weighting is None else int((block.weighting.loss > 0).sum())


def _labelled(block: Block, fold_of_level: Array) -> Block:
    labels = fold_of_level[block.groupings[DUMMIES][:, 0]]
    return replace(block, groupings={**block.groupings, "folds": labels})


def _by_label(levels: Levels, chosen: Array) -> Array:
    """Some levels in an order that their labels decide. Their numbers depend on the container."""
    keys = [own if isinstance(own, np.ndarray) else label_keys(own) for own in levels.labels]
    cells = chosen if len(keys) == 1 else levels.numbered.index.keys[chosen]
    places = np.unravel_index(cells, [len(own) for own in keys])
    return chosen[np.lexsort([own[n] for own, n in zip(keys, places, strict=True)])]


def by_whole_levels(source: Source, folds: Folds) -> tuple[Source, Folds, str]:
    """The source and the folds to validate with, and how to describe them. If `folds` is a count
    and the largest effect has small levels, its levels are dealt out in place of the rows."""
    if folds.number is None or (dummies := absorbed_by(source).dummies) is None:
        return source, folds, str(folds)
    place = min(dummies.places)
    largest = dummies.places.index(place)
    alive = np.flatnonzero(dummies.links.diagonal[place.levels])
    if len(alive) < folds.number or source.run(Pass(_count_kept, add)) > _LARGE_LEVEL * len(alive):
        return source, folds, str(folds)
    fold_of_level = np.zeros(place.count, np.int64)
    turns = np.random.default_rng(folds.seed % 2**24).permutation(len(alive))
    fold_of_level[_by_label(dummies.levels[largest], alive)] = turns % folds.number
    view = View(source, partial(_labelled, fold_of_level=fold_of_level))
    name = dummies.effects[largest].name
    return view, Folds(), f"{folds}, with each level of {name!r} in one fold"


def _read_ends(block: Block, folds: Folds, columns: int) -> Array:
    """For each column of the dummies, the least of its rows' folds and of their complements."""
    kept, ends = kept_rows(block), np.full((2, columns), np.iinfo(np.int64).max)
    labels = number_keys(folds.of(block))[kept]
    for codes in block.groupings[DUMMIES][kept].T:
        np.minimum.at(ends[0], codes, labels)
        np.minimum.at(ends[1], codes, ~labels)
    return ends


def leaks(source: Source, folds: Folds) -> bool:
    """Whether so many levels span folds that held-out rows are partly known through them."""
    if (dummies := absorbed_by(source).dummies) is None:
        return False
    harmless = source.run(Pass(_count_kept, add)) / _LARGE_LEVEL
    if (columns := len(dummies.links.diagonal)) <= harmless:
        return False
    least, complement = source.run(
        Pass(partial(_read_ends, folds=folds, columns=columns), np.minimum)
    )
    return bool(np.count_nonzero(least < ~complement) > harmless)


def _faded(block: Block, held: Callable[[Block], Array], faint: float) -> Block:
    """The block with only a `faint` share of the held weight, and with what would restore that."""
    inside = held(block).astype(float)
    shares = 1 - inside + faint * inside
    restoring = np.divide(inside, shares, out=np.zeros(block.rows), where=shares > 0)
    block = replace(block, extras={**block.extras, _HELD_OUT: restoring})
    return block.with_loss(shares * (1.0 if block.weighting is None else block.weighting.loss))


def _restoring(block: Block) -> Array:
    return block.extras[_HELD_OUT]


def refitted(source: Source, held: Callable[[Block], Array]) -> tuple[Moments, Moments]:
    """The moments of the training rows and of the shares that are `held` out, less the training
    rows' effects."""
    effects = absorbed_by(source).dummies.effects
    try:
        training, both = (
            absorb(View(source, partial(_faded, held=held, faint=faint)), effects)
            for faint in (0.0, _FAINT)
        )
    except InputError as error:
        raise InputError(
            "The fixed effects cannot be fitted without one of the folds. Give `folds` that keep "
            "each level's rows together, or a count of folds."
        ) from error
    sides = training, reweighted(both, _restoring)
    first, second = (summarise(own, with_residual=True).moments for own in sides)
    return first, second


def split_apart(source: Source, folds: Folds, standardize: bool) -> tuple[Factor, Splits]:
    """`split`, with fixed effects fitted again for each fold if they would leak."""
    if not leaks(source, folds):
        return split(source, folds, standardize)
    whole = summarise(source, standardize, with_residual=True)
    held = (partial(in_fold, folds=folds, name=n, inside=True) for n in fold_names(source, folds))
    return whole, map(partial(refitted, source), held)
