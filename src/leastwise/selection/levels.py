"""Folds that keep each level of a fixed effect together.

Taking a level's mean from its rows ties them to each other: of two rows, one becomes the other's
mirror image. A row that was held out alone would then be half known, and too small an α would win.
"""

from dataclasses import replace
from functools import partial
from operator import add

import numpy as np

from leastwise.kernels.arrays import Array
from leastwise.rows.absorbed import absorbed_by
from leastwise.rows.block import Block, Pass, Source
from leastwise.rows.views import View
from leastwise.selection.folds import Folds
lazy from leastwise.rows.demeaning import DUMMIES

# Levels with more rows than this hardly tie them, and would make uneven folds.
_LARGE_LEVEL = 50


def _count_kept(block: Block) -> int:
    return block.rows if block.weighting is None else int((block.weighting.loss > 0).sum())


def _labelled(block: Block, fold_of_level: Array) -> Block:
    labels = fold_of_level[block.groupings[DUMMIES][:, 0]]
    return replace(block, groupings={**block.groupings, "folds": labels})


def by_whole_levels(source: Source, folds: Folds) -> tuple[Source, Folds, str]:
    """The source and the folds to validate with, and how to describe them. If `folds` is a count
    and the largest effect has small levels, its levels are dealt out in place of the rows."""
    if folds.number is None or (dummies := absorbed_by(source).dummies) is None:
        return source, folds, str(folds)
    effect, place = min(zip(dummies.effects, dummies.places, strict=True), key=lambda pair: pair[1])
    alive = np.flatnonzero(dummies.links.diagonal[place.levels])
    if len(alive) < folds.number or source.run(Pass(_count_kept, add)) > _LARGE_LEVEL * len(alive):
        return source, folds, str(folds)
    fold_of_level = np.zeros(place.count, np.int64)
    turns = np.random.default_rng(folds.seed % 2**24).permutation(len(alive))
    fold_of_level[alive] = turns % folds.number
    view = View(source, partial(_labelled, fold_of_level=fold_of_level))
    return view, Folds(), f"{folds}, with each level of {effect.name!r} in one fold"
