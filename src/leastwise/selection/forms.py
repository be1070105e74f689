"""Each fold's training and held-out rows, in the form that a path of penalties is traced on."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.data.sources import is_in_memory
from leastwise.kernels.arrays import Array, Floats
from leastwise.linalg.bounded.forms import DenseRows, Form, Products, Rows, SharedRows, SparseRows
from leastwise.linalg.bounded.optimum import form_of
from leastwise.linalg.cholesky import factor_gram
from leastwise.linalg.factor import Factor
from leastwise.linalg.implicit import ImplicitFactor
from leastwise.linalg.iterative import System
from leastwise.linalg.summary import is_wide, summarise
from leastwise.rows.block import Source
from leastwise.rows.gram import Gram, gram_pass, merge_grams
from leastwise.rows.householder import moments_pass
from leastwise.rows.panel import kept_rows
from leastwise.rows.survey import HIGH, LOW
from leastwise.selection.folds import Folds, MergeTree, held_shares, run_by_fold
from leastwise.selection.levels import leaks, split_apart

# Each makes one fold's training and held-out forms, on whichever thread then works on them.
type Makers = Iterator[tuple[Callable[[], Form], Callable[[], Form]]]

# Past this many sparse columns, the products of the few that get a slope cost less than a factor.
_MOST_SPARSE_FACTORED = 512
# Up to here, making the blocks again for a second pass would be felt, and keeping them is not.
_MOST_KEPT_CELLS = 2**21
# Squares within this factor of one have lost nothing to overflow or underflow.
_SAFE_SQUARE = 1e200


def _stays_sparse(source: Source) -> bool:
    return source.schema.sparse and len(source.schema.predictors) > _MOST_SPARSE_FACTORED


def factor_for_selection(source: Source) -> Factor:
    """The factor for a fit that may leave most slopes at zero."""
    if _stays_sparse(source):
        return ImplicitFactor(source, False)
    is_small = source.rows * len(source.schema.base) <= _MOST_KEPT_CELLS
    return summarise(source.keeping() if is_small and is_in_memory(source) else source)


class SplitForms(NamedTuple):
    """All the rows, and a way to go through the folds as often as is needed."""

    factor: Factor
    form: Rows
    makers: Callable[[], Makers]


def split_forms(source: Source, folds: Folds) -> SplitForms:
    """The folds in the form that suits the source."""
    if _stays_sparse(source):
        implicit = ImplicitFactor(source, False)
        make = partial(_sparse_form, implicit.system)
        return SplitForms(implicit, form_of(implicit), partial(_by_shares, make, source, folds))
    as_they_are = not leaks(source, folds)
    if as_they_are and is_wide(source):
        factor = summarise(source)
        whole, kept = DenseRows(factor.moments), np.asarray(source.per_row(kept_rows), bool)
        make = partial(_wide_form, whole, factor, kept)
        return SplitForms(factor, whole, partial(_by_shares, make, source, folds))
    if as_they_are and not folds.pairs and (found := _by_products(source, folds)):
        return found
    factor, splits = split_apart(source, folds, False)
    unused = [splits]

    def makers() -> Makers:
        for training, held in unused.pop() if unused else split_apart(source, folds, False)[1]:
            yield partial(DenseRows, training), partial(DenseRows, held)

    return SplitForms(factor, form_of(factor), makers)


def _in_range(gram: Gram) -> bool:
    low, high = gram.survey[[LOW, HIGH]]
    safe = (gram.squares > 1 / _SAFE_SQUARE) & (gram.squares < _SAFE_SQUARE)
    return bool((safe | ((low == high) & (gram.squares == 0) & (np.abs(low) < np.inf))).all())


def _by_products(source: Source, folds: Folds) -> SplitForms | None:
    """From one pass for each fold's Gram matrix, unless the units are too extreme to square."""
    schema, targets = source.schema, len(source.schema.targets)
    parts, tally = run_by_fold(source, folds, gram_pass(targets, schema.intercept))
    tree = MergeTree(parts, merge_grams)
    whole = tree.whole._replace(tally=tally)
    if not _in_range(whole):
        return None
    if found := factor_gram(whole, targets, schema.intercept, inverted=False):
        factor = Factor(found[0], schema, source, found[1])
    else:
        factor = Factor(source.run(moments_pass(targets, schema.intercept)), schema, source)

    def makers() -> Makers:
        for training, held in zip(tree.without_each(), parts, strict=True):
            yield partial(Products, training, targets), partial(Products, held, targets)

    return SplitForms(factor, DenseRows(factor.moments, whole if found else None), makers)


def _sparse_form(whole: System, shares: Floats) -> Form:
    return SparseRows(System(whole.problem, False, whole.shared_losses(shares)))


def _wide_form(whole: DenseRows, factor: Factor, kept: Array, shares: Floats) -> Form:
    assert factor.moments.row_roots is not None
    return SharedRows(whole, factor.moments.row_roots, shares[kept], factor.schema.intercept)


def _by_shares(make: Callable[[Floats], Form], source: Source, folds: Folds) -> Makers:
    """The folds as shares of each of the source's rows."""
    for pair in folds.pairs:
        training, held = (np.bincount(rows, minlength=source.rows).astype(float) for rows in pair)
        yield partial(make, training), partial(make, held)
    for held in () if folds.pairs else held_shares(source, folds):
        yield partial(make, 1 - held), partial(make, held)
