"""k-fold cross-validation from one pass: each fold's moments, merged in every way but one."""

from collections.abc import Callable, Iterator, Sequence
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
from leastwise.solvers.measure import factor_gram, is_wide, keeps_residual, measure, require_rows
from leastwise.solvers.spectrum import column_scales, spectra

# Scores need far fewer digits than coefficients, so XXᵀ may resolve smaller values for them.
SCORE_RESOLUTION = 1e-9
# Of every fold's moments, held at once by the blocks in flight.
_COPIES = 10


class Path(NamedTuple):
    """The candidates that were tried, and each one's weighted mean squared held-out error."""

    candidates: Array
    scores: Floats


class Deal(NamedTuple):
    """Where a block's rows go. The `copies` of a row, if given, go to the `number` folds in turn,
    starting at its label, as repeated rows would."""

    labels: Array
    copies: Floats | None = None
    number: int = 0

    def share(self, name: Any) -> Array:
        """How much of each row is in a fold."""
        if self.copies is None:
            return self.labels == name
        each, spare = np.divmod(self.copies, self.number)
        return (each + ((name - self.labels) % self.number < spare)) / self.copies

    def names(self, kept: Array | slice = slice(None)) -> Array:
        """The folds that hold any of some rows."""
        labels = self.labels[kept]
        if self.copies is None:
            return np.unique(labels)
        turns = np.zeros(labels.max(initial=0) + 1, np.int64)
        np.maximum.at(turns, labels, np.minimum(self.copies[kept], self.number).astype(np.int64))
        reached = [np.arange(label, label + turn) for label, turn in enumerate(turns.tolist())]
        return np.unique(np.concatenate(reached) % self.number)


class Folds(NamedTuple):
    """`number` folds by a seeded hash of the rows' positions or, with none, by their labels.

    For rows in memory, `pairs` may list each split's training and held-out positions instead. With
    `spreads`, each split's √Σ w·(y - ȳ)² for each target, the score is the mean of their 1 - R².
    """

    number: int | None = None
    seed: int = 0
    pairs: Sequence[tuple[Array, Array]] = ()
    spreads: Floats | None = None

    def of(self, block: Block) -> Array:
        """Each row's fold. Every run of `number` rows has one in each fold, so folds are even."""
        if self.number is None:
            assert block.groups is not None
            return block.groups
        run, place = np.divmod(np.arange(block.start, block.start + block.rows), self.number)
        first = block.start // self.number
        turns = uniforms(first, block.rows // self.number + 2, self.seed % 2**24) * self.number
        return (place + turns.astype(np.int64)[run - first]) % self.number

    def deal(self, block: Block) -> Deal:
        """The folds of each row's copies. A label keeps them together."""
        if self.number is None or block.counts is None:
            return Deal(self.of(block))
        return Deal(self.of(block), block.copies(), self.number)

    def __str__(self) -> str:
        if self.pairs:
            return "cross-validation in the splits given"
        return (
            f"{self.number}-fold cross-validation" if self.number else "cross-validation by label"
        )


def _weighted(block: Block, shares: Array) -> Block:
    loss = 1.0 if block.weighting is None else block.weighting.loss
    return block.reweighted(np.where(shares > 0, loss, 0.0) * shares)


class _ByFold(NamedTuple):
    """A pass's result for each fold, and the tally of all their rows."""

    parts: dict[Any, Any]
    tally: Tally


def _read_folds(block: Block, folds: Folds, read: Callable[[Block], Any], width: int) -> _ByFold:
    deal = folds.deal(block)
    names = deal.names()
    require_memory(
        _COPIES * 8 * len(names) * width**2, f"Validating {len(names):,} folds", "Use fewer."
    )
    if deal.copies is not None or not block.rows:
        parts = {}
        for name in names.tolist():
            rows = np.flatnonzero(shares := deal.share(name))
            parts[name] = read(_weighted(block.take(rows), shares[rows]))
        return _ByFold(parts, read(block).tally)
    order = np.argsort(deal.labels, kind="stable")
    members = np.split(order, np.searchsorted(deal.labels[order], names[1:]))
    parts = {
        name: read(block.take(rows)) for name, rows in zip(names.tolist(), members, strict=True)
    }
    tally = reduce(Tally.plus, (part.tally for part in parts.values()))
    tally = tally._replace(order=None)  # The folds have shuffled the rows.
    # Only the whole block can say which columns its gaps are in.
    return _ByFold(parts, tally._replace(gaps=block.audit()) if tally.incomplete else tally)


def _merge_folds(first: _ByFold, second: _ByFold, merge: Callable) -> _ByFold:
    added = {
        name: merge(first.parts[name], part) if name in first.parts else part
        for name, part in second.parts.items()
    }
    return _ByFold(first.parts | added, first.tally.plus(second.tally))


def _each_fold(source: Source, folds: Folds, task: Pass[Any]) -> tuple[list[Any], Tally]:
    """The results for the folds that have rows, in order, and the tally of everything."""
    reader = partial(_read_folds, folds=folds, read=task.read, width=len(source.schema.base))
    parts, tally = source.run(Pass(reader, partial(_merge_folds, merge=task.merge)))
    require_rows(tally)
    return [parts[name] for name in sorted(parts) if parts[name].tally.rows], tally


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
    shares = folds.deal(block).share(name)
    return read(_weighted(block, shares if inside else 1 - shares))


class _OneSide(NamedTuple):
    """A source seen with only the rows inside one fold, or only those outside it."""

    source: Source
    keep: Callable[..., Any]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.source, name)

    def run[Partial](self, task: Pass[Partial]) -> Partial:
        return self.source.run(Pass(partial(self.keep, read=task.read), task.merge))


def _read_labels(block: Block, folds: Folds) -> list[Array]:
    return [folds.deal(block).names(kept_rows(block))]


def _repeated[Partial](block: Block, read: Callable[[Block], Partial], times: Array) -> Partial:
    return read(_weighted(block, times[block.start : block.start + block.rows]))


def _moments_of(source: Source, positions: Array) -> Moments:
    times = np.bincount(positions, minlength=source.rows)
    view: Any = _OneSide(source, partial(_repeated, times=times))
    return measure(view, with_residual=True)[0]


def split(source: Source, folds: Folds) -> tuple[Moments, Iterator[tuple[Moments, Moments]]]:
    """The moments of all the rows, and those of each fold's training and held-out rows."""
    if folds.pairs:
        return measure(source, with_residual=True)[0], (
            (_moments_of(source, train), _moments_of(source, test)) for train, test in folds.pairs
        )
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


def require_two_folds(count: int) -> None:
    """Refuse to validate when no rows would be left to train on."""
    if count < 2:
        raise InputError(
            "Cross-validation needs at least two folds with rows in them. Give more rows or more "
            "labels in `folds`, or fix the estimator's parameter."
        )


def target_units(whole: Moments) -> Floats:
    """What scores' residuals are multiplied by, so that their squares stay in range."""
    variation = whole.variation
    return 1 / np.where(variation > 0, variation, 1.0)


class Validation(NamedTuple):
    """How to score candidates. Given singular values, `filters` has a column for each candidate,
    and `smallest` is the least square that any of them divides by."""

    schema: Schema
    standardize: bool
    filters: Callable[[Floats], Floats]
    smallest: Callable[[Floats], float]
    units: Floats

    def errors(self, training: Moments, held: Moments) -> Floats:
        """Σ w·r² over the held-out rows, shape (candidates, targets). Centring and scaling are the
        training rows' own."""
        scales = column_scales(training, self.standardize)
        for spectrum in spectra(training, None, self.schema, scales):
            if spectrum.resolves(self.smallest(spectrum.values), SCORE_RESOLUTION):
                break
        filters, count = self.filters(spectrum.values), held.predictors
        gap = (held.origin - training.origin) + (held.mean - training.mean)
        rows = np.vstack([held.factor, np.sqrt(held.tally.weight) * gap])
        scores, actual = spectrum.scores(rows[:, :count]), rows[:, count:] * self.units
        sums = [
            np.square((scores * image) @ filters - target[:, None]).sum(axis=0)
            for image, target in zip((spectrum.image * self.units).T, actual.T, strict=True)
        ]
        return np.array(sums).T + (held.leftover * self.units) ** 2


def cross_validate(
    whole: Moments,
    splits: Iterator[tuple[Moments, Moments]],
    schema: Schema,
    standardize: bool,
    filters: Callable[[Floats], Floats],
    smallest: Callable[[Floats], float],
    spreads: Floats | None = None,
) -> tuple[Floats, Floats]:
    """Each candidate's mean squared held-out error over the target's own variance, and each
    fold's deviation from it, scaled so that their norm over folds is its standard error."""
    validation = Validation(schema, standardize, filters, smallest, target_units(whole))
    sums, weights = [], []
    for training, held in splits:
        sums.append(validation.errors(training, held))
        weights.append(held.tally.weight / whole.tally.weight)
    shares = np.array(weights)[:, None, None]
    if spreads is None:
        means = np.array(sums) / shares
    else:  # Every split counts equally. One whose y is constant favours no candidate.
        sizes = np.where(spreads > 0, spreads * validation.units, np.inf)
        means, shares = np.array(sums) / sizes[:, None] ** 2, np.ones_like(shares)
    shares /= shares.sum()
    scores = (shares * means).sum(axis=0)
    return scores, (means - scores) * np.sqrt(shares / max(len(sums) - 1, 1))


def path_of(candidates: Array, scores: Floats, whole: Moments, schema: Schema) -> Path:
    """The path in the targets' own units."""
    with np.errstate(over="ignore"):
        path = Path(
            candidates, schema.by_target(scores * (whole.variation**2 / whole.tally.weight))
        )
    for array in path:
        array.setflags(write=False)
    return path
