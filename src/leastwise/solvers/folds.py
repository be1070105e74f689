"""k-fold cross-validation from one pass: each fold's moments, merged in every way but one."""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from leastwise.errors import InputError
from leastwise.limits import require_memory
from leastwise.passes.block import Array, Block, Floats, Pass, Schema, Source
from leastwise.passes.gram import gram_pass
from leastwise.passes.hashing import uniforms
from leastwise.passes.householder import merge_moments, moments_pass
from leastwise.passes.moments import Moments, Tally
from leastwise.passes.panel import kept_rows
from leastwise.passes.wide import wide_moments
from leastwise.solvers.measure import factor_gram, is_wide, keeps_residual, require_rows
from leastwise.solvers.spectrum import Spectrum, column_scales, spectra

# Scores need far fewer digits than coefficients, so XXᵀ may resolve smaller values for them.
SCORE_RESOLUTION = 1e-9
# Of every fold's moments, held at once by the blocks in flight.
_COPIES = 10


class Path(NamedTuple):
    """The candidates that were tried, and each one's weighted mean squared held-out error."""

    candidates: Array
    scores: Floats


class Folds(NamedTuple):
    """`number` folds by a seeded hash of the rows' positions or, with none, by their labels."""

    number: int | None = None
    seed: int = 0

    def of(self, block: Block) -> Array:
        """Each row's fold. Every run of `number` rows has one in each fold, so folds are even."""
        if self.number is None:
            assert block.groups is not None
            return block.groups
        run, place = np.divmod(np.arange(block.start, block.start + block.rows), self.number)
        first = block.start // self.number
        turns = uniforms(first, block.rows // self.number + 2, self.seed % 2**24) * self.number
        return (place + turns.astype(np.int64)[run - first]) % self.number

    def __str__(self) -> str:
        return (
            f"{self.number}-fold cross-validation" if self.number else "cross-validation by label"
        )


def _read_folds(
    block: Block, folds: Folds, read: Callable[[Block], Any], width: int
) -> dict[Any, Any]:
    labels = folds.of(block)
    order = np.argsort(labels, kind="stable")
    names, starts = np.unique(labels[order], return_index=True)
    require_memory(
        _COPIES * 8 * len(names) * width**2, f"Validating {len(names):,} folds", "Use fewer."
    )
    groups = zip(names.tolist(), np.split(order, starts[1:]), strict=True)
    parts = {name: read(block.take(rows)) for name, rows in groups}
    if any(part.tally.incomplete for part in parts.values()):  # Audit the block once, as a whole.
        name = next(name for name, part in parts.items() if part.tally.incomplete)
        parts[name] = parts[name]._replace(tally=parts[name].tally._replace(gaps=block.audit()))
    return parts


def _merge_folds(first: dict[Any, Any], second: dict[Any, Any], merge: Callable) -> dict[Any, Any]:
    return first | {
        name: merge(first[name], part) if name in first else part for name, part in second.items()
    }


def _each_fold(source: Source, folds: Folds, task: Pass[Any]) -> tuple[list[Any], Tally]:
    """The results for the folds that have rows, and the tally of everything."""
    reader = partial(_read_folds, folds=folds, read=task.read, width=len(source.schema.base))
    parts = list(source.run(Pass(reader, partial(_merge_folds, merge=task.merge))).values())
    tally = reduce(Tally.plus, (part.tally for part in parts))
    require_rows(tally)
    return [part for part in parts if part.tally.rows], tally


def _without_each(parts: list[Moments], rest: Moments | None = None) -> Iterator[Moments]:
    """For each part in turn, all the others and `rest` merged. Halving keeps few in memory."""
    if len(parts) == 1:
        assert rest is not None
        yield rest
        return
    halves = parts[: len(parts) // 2], parts[len(parts) // 2 :]
    for own, other in (halves, halves[::-1]):
        yield from _without_each(
            own, reduce(merge_moments, other if rest is None else [rest, *other])
        )


def _masked[Partial](
    block: Block, read: Callable[[Block], Partial], folds: Folds, name: Any, inside: bool
) -> Partial:
    return read(block.only((folds.of(block) == name) == inside))


class _OneSide(NamedTuple):
    """A source seen with only the rows inside one fold, or only those outside it."""

    source: Source
    keep: Callable[..., Any]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.source, name)

    def run[Partial](self, task: Pass[Partial]) -> Partial:
        return self.source.run(Pass(partial(self.keep, read=task.read), task.merge))


def _read_labels(block: Block, folds: Folds) -> list[Array]:
    return [folds.of(block)[kept_rows(block)]]


def split(source: Source, folds: Folds) -> tuple[Moments, Iterator[tuple[Moments, Moments]]]:
    """The moments of all the rows, and those of each fold's training and held-out rows."""
    if is_wide(source):
        whole = wide_moments(source)
        require_rows(whole.tally)
        names = np.unique(
            np.concatenate(source.run(Pass(partial(_read_labels, folds=folds), list.__add__)))
        )
        require_two_folds(len(names))

        def side(name: Any, inside: bool) -> Moments:
            view: Any = _OneSide(source, partial(_masked, folds=folds, name=name, inside=inside))
            return wide_moments(view)

        return whole, ((side(name, False), side(name, True)) for name in names)
    shape = len(source.schema.targets), source.schema.intercept
    parts: list[Moments] = []
    grams, tally = _each_fold(source, folds, gram_pass(*shape))
    for gram in grams:
        if (found := factor_gram(gram, *shape)) and keeps_residual(found[0]):
            parts.append(found[0])
    if len(parts) < len(grams):
        parts, tally = _each_fold(source, folds, moments_pass(*shape))
    require_two_folds(len(parts))
    return reduce(merge_moments, parts)._replace(tally=tally), zip(
        _without_each(parts), parts, strict=True
    )


class _SingleRows(NamedTuple):
    positions: list[int]

    def of(self, block: Block) -> Array:
        places = block.start + np.arange(block.rows)
        return np.where(np.isin(places, self.positions), places, -1)


def single_rows(source: Source, positions: list[int]) -> Iterator[tuple[Moments, Moments]]:
    """For each of a few rows, the moments of all the others and its own."""
    folds: Any = _SingleRows(positions)
    parts, _ = _each_fold(
        source, folds, moments_pass(len(source.schema.targets), source.schema.intercept)
    )
    return (
        pair for pair in zip(_without_each(parts), parts, strict=True) if pair[1].tally.rows == 1
    )


def require_two_folds(count: int) -> None:
    """Refuse to validate when no rows would be left to train on."""
    if count < 2:
        raise InputError(
            "Cross-validation needs at least two folds with rows in them. Give more rows or more "
            "labels in `folds`, or fix the estimator's parameter."
        )


def held_out_errors(
    spectrum: Spectrum, filters: Floats, training: Moments, held: Moments, units: Floats
) -> Floats:
    """Σ w·r² over the held-out rows, shape (candidates, targets), in `units`."""
    gap = (held.origin - training.origin) + (held.mean - training.mean)
    rows = np.vstack([held.factor, np.sqrt(held.tally.weight) * gap])
    scores, actual = spectrum.scores(rows[:, : held.predictors]), rows[:, held.predictors :] * units
    sums = [
        np.square((scores * image) @ filters - target[:, None]).sum(axis=0)
        for image, target in zip((spectrum.image * units).T, actual.T, strict=True)
    ]
    return np.array(sums).T + (held.leftover * units) ** 2


def cross_validate(
    whole: Moments,
    splits: Iterator[tuple[Moments, Moments]],
    schema: Schema,
    standardize: bool,
    filters: Callable[[Floats], Floats],
    smallest: Callable[[Floats], float],
) -> tuple[Floats, Floats]:
    """Each candidate's mean squared held-out error over the target's own variance, and each
    fold's deviation from it, scaled so that their norm over folds is its standard error. Centring
    and scaling are the training rows' own.

    Given singular values, `filters` has a column for each candidate, and `smallest` is the least
    square that any of them divides by.
    """
    units = 1 / np.where(whole.variation > 0, whole.variation, 1.0)
    sums, weights = [], []
    for training, held in splits:
        for spectrum in spectra(training, None, schema, column_scales(training, standardize)):
            if spectrum.resolves(smallest(spectrum.values), SCORE_RESOLUTION):
                break
        sums.append(held_out_errors(spectrum, filters(spectrum.values), training, held, units))
        weights.append(held.tally.weight / whole.tally.weight)
    shares, scores = np.array(weights)[:, None, None], np.sum(sums, axis=0)
    return scores, (np.array(sums) / shares - scores) * np.sqrt(shares / (len(sums) - 1))


def path_of(candidates: Array, scores: Floats, whole: Moments, schema: Schema) -> Path:
    """The path in the targets' own units."""
    with np.errstate(over="ignore"):
        path = Path(
            candidates, schema.by_target(scores * (whole.variation**2 / whole.tally.weight))
        )
    for array in path:
        array.setflags(write=False)
    return path
