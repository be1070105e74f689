"""Each fold's training and held-out rows, in the form that a path of penalties is traced on."""

from collections.abc import Callable, Iterator
from functools import partial, reduce

import numpy as np

from leastwise.kernels.arrays import Array
from leastwise.linalg.bounded.forms import DenseRows, Form, Products, SparseRows
from leastwise.linalg.cholesky import factor_gram
from leastwise.linalg.factor import Factor
from leastwise.linalg.implicit import ImplicitFactor
from leastwise.linalg.iterative import System
from leastwise.linalg.summary import is_wide, summarise
from leastwise.rows.block import Source
from leastwise.rows.gram import Gram, gram_pass, merge_grams
from leastwise.rows.householder import moments_pass
from leastwise.rows.survey import HIGH, LOW
from leastwise.selection.folds import Folds, fold_names, in_fold, run_by_fold, split, without_each

# Each makes one fold's training and held-out forms, on whichever thread then works on them.
type Makers = Iterator[tuple[Callable[[], Form], Callable[[], Form]]]

# Past this many sparse columns, the products of the few that get a slope cost less than a factor.
_MOST_SPARSE_FACTORED = 512
# Squares within this factor of one have lost nothing to overflow or underflow.
_SAFE_SQUARE = 1e200


def _stays_sparse(source: Source) -> bool:
    return source.schema.sparse and len(source.schema.predictors) > _MOST_SPARSE_FACTORED


def factor_for_selection(source: Source) -> Factor:
    """The factor for a fit that may leave most slopes at zero."""
    return ImplicitFactor(source, False) if _stays_sparse(source) else summarise(source)


def split_forms(source: Source, folds: Folds) -> tuple[Factor, Callable[[], Makers]]:
    """The factor of all the rows, and a way to go through the folds as often as is needed."""
    if _stays_sparse(source):
        implicit = ImplicitFactor(source, False)
        return implicit, partial(_sparse_forms, implicit.system, source, folds)
    if not folds.pairs and not is_wide(source) and (found := _by_products(source, folds)):
        return found
    factor, splits = split(source, folds, False)
    unused = [splits]

    def makers() -> Makers:
        for training, held in unused.pop() if unused else split(source, folds, False)[1]:
            yield partial(DenseRows, training), partial(DenseRows, held)

    return factor, makers


def _in_range(gram: Gram) -> bool:
    low, high = gram.survey[[LOW, HIGH]]
    safe = (gram.squares > 1 / _SAFE_SQUARE) & (gram.squares < _SAFE_SQUARE)
    return bool((safe | ((low == high) & (gram.squares == 0) & (np.abs(low) < np.inf))).all())


def _by_products(source: Source, folds: Folds) -> tuple[Factor, Callable[[], Makers]] | None:
    """From one pass for each fold's Gram matrix, unless the units are too extreme to square."""
    schema, targets = source.schema, len(source.schema.targets)
    parts, tally = run_by_fold(source, folds, gram_pass(targets, schema.intercept))
    whole = reduce(merge_grams, parts)._replace(tally=tally)
    if not _in_range(whole):
        return None
    moments, inverse = factor_gram(whole, targets, schema.intercept) or (
        source.run(moments_pass(targets, schema.intercept)),
        None,
    )

    def makers() -> Makers:
        for training, held in zip(without_each(parts, merge_grams), parts, strict=True):
            yield partial(Products, training, targets), partial(Products, held, targets)

    return Factor(moments, schema, source, inverse), makers


def _sparse_forms(whole: System, source: Source, folds: Folds) -> Makers:
    seams = np.cumsum([len(loss) for loss in whole.losses[:-1]], dtype=int)

    def form(shares: Array) -> Form:
        pairs = zip(whole.losses, np.split(shares, seams), strict=True)
        return SparseRows(System(whole.problem, False, [loss * share for loss, share in pairs]))

    for pair in folds.pairs:
        training, held = (np.bincount(rows, minlength=source.rows) * 1.0 for rows in pair)
        yield partial(form, training), partial(form, held)
    for name in () if folds.pairs else fold_names(source, folds):
        held = source.per_row(partial(in_fold, folds=folds, name=name, inside=True))
        yield partial(form, 1 - held), partial(form, held)
