"""Dealing rows into folds, and the moments of each fold's training and held-out rows."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import islice
from operator import add
from typing import Any, NamedTuple

import numpy as np

from leastwise.data.blocking import WIDE_PART
from leastwise.data.sources import in_blocks_to_part, is_in_memory
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.dealing import dealt, numbered
from leastwise.kernels.grouping import whole_labels
from leastwise.kernels.hashing import uniforms
from leastwise.linalg.factor import Factor
from leastwise.linalg.stack import merge_triangles, triangles_pass
from leastwise.linalg.summary import GramRoute, gram_routes, in_range, is_wide, summarise
from leastwise.rows.block import Block, Pass, Source
from leastwise.rows.fields import Count, Unsaved
from leastwise.rows.gathered import order_of
from leastwise.rows.gram import Gram, merge_grams
from leastwise.rows.moments import Moments, Tally, require_rows
from leastwise.rows.panel import kept_rows
from leastwise.rows.views import reweighted, with_shares
from leastwise.support.errors import InputError
from leastwise.support.limits import require_memory
from leastwise.support.threads import map_in_order

type Splits = Iterator[tuple[Moments, Moments]]

# Of every fold's moments, held at once by the blocks in flight.
_COPIES = 10
_USUAL_FOLDS = 10  # Assumed of labels, until they have been read.
# Folds are worked on side by side if the factor has this many rows.
WORTH_A_THREAD = 64
MOST_AT_ONCE = 4  # Each holds factors of its own.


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

    number: Count | None = None
    seed: int = 0
    pairs: Unsaved[Sequence[tuple[Array, Array]]] = ()
    spreads: Unsaved[Floats | None] = None

    def of(self, block: Block) -> Array:
        """Each row's fold. Every run of `number` rows has one in each fold, so folds are even."""
        if self.number is None:
            return block.groupings["folds"]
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


class _ByFold(NamedTuple):
    """A pass's result for each fold, and the tally of all their rows."""

    parts: dict[Any, Any]
    tally: Tally


def _read_folds(
    block: Block, folds: Folds, read: Callable[[Block], Any], width: int, all_rows: int
) -> _ByFold:
    deal = folds.deal(block)
    if deal.copies is None:
        places, firsts = numbered(whole_labels(deal.labels))
        names = deal.labels[firsts]
    else:
        names = deal.names()
    require_memory(
        _COPIES * 8 * len(names) * width**2, f"Validating {len(names):,} folds", "Use fewer."
    )
    each = map_in_order if block.rows == all_rows and width >= WIDE_PART else map

    def read_share(name: Any) -> Any:
        rows = np.flatnonzero(shares := deal.share(name))
        return read(with_shares(block.take(rows), shares[rows]))

    if deal.copies is not None or not block.rows:
        parts = dict(zip(names.tolist(), each(read_share, names.tolist()), strict=True))
        return _ByFold(parts, read(block).tally)
    seats, starts = dealt(places, len(names))
    members = np.split(order_of(seats, block.rows), starts[1:-1])
    parts = dict(zip(names.tolist(), each(lambda r: read(block.take(r)), members), strict=True))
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


class MergeTree[Part]:
    """Some parts merged in halves, and those in halves. All of them together, and then all but each
    one, take under three merges for each part, and nothing is ever subtracted."""

    def __init__(self, parts: Sequence[Part], merge: Callable[[Part, Part], Part]) -> None:
        self._merge, middle = merge, len(parts) // 2
        halves = (parts[:middle], parts[middle:]) if middle else ()
        self._halves: list[MergeTree[Part]] = [MergeTree(half, merge) for half in halves]
        self.whole: Part = merge(*(half.whole for half in self._halves)) if middle else parts[0]

    def without_each(self, rest: Part | None = None) -> Iterator[Part]:
        """For each part in turn, all the others and `rest` merged."""
        if not self._halves:
            assert rest is not None
            yield rest
        for own, other in zip(self._halves, reversed(self._halves), strict=True):
            yield from own.without_each(
                other.whole if rest is None else self._merge(rest, other.whole)
            )


def run_by_fold(source: Source, folds: Folds, task: Pass[Any]) -> tuple[list[Any], Tally]:
    """A pass's result for each fold that has rows, and the tally of them all."""
    width, rows = len(source.schema.base), source.rows if is_in_memory(source) else 0
    reader = partial(_read_folds, folds=folds, read=task.read, width=width, all_rows=rows)
    source = in_blocks_to_part(source, folds.number or _USUAL_FOLDS)
    parts, tally = source.run(Pass(reader, partial(_merge_folds, merge=task.merge)))
    require_rows(tally)
    kept = [parts[name] for name in sorted(parts) if parts[name].tally.rows]
    _require_two(len(kept))
    return kept, tally


def _by_grams(
    route: GramRoute, source: Source, folds: Folds, standardize: bool, surer: Callable[[], Splits]
) -> tuple[Factor, Splits] | None:
    """Each fold is factored only when it is wanted. From any that would lose digits, the rest come
    by a `surer` route."""
    grams, tally = run_by_fold(source, folds, route.task())
    sums = MergeTree(grams, merge_grams)
    if not (whole := route.trusted(sums.whole._replace(tally=tally))):
        return None

    def factored(pair: tuple[Gram, Gram]) -> tuple[Moments, Moments] | None:
        training, held = route.trusted(pair[0], inverted=False), route.for_residuals(pair[1])
        return (training[0], held) if training and held else None

    def splits() -> Splits:
        pairs = zip(sums.without_each(), grams, strict=True)
        each = partial(map_in_order, most=MOST_AT_ONCE) if is_large else map
        for done, found in enumerate(each(factored, pairs)):
            if found is None:
                yield from islice(surer(), done, None)
                return
            yield found

    is_large = whole[0].predictors >= WORTH_A_THREAD
    return Factor(whole[0], source.schema, source, whole[1], standardize), splits()


def _merged(
    source: Source, folds: Folds, standardize: bool, routes: Iterator[GramRoute]
) -> tuple[Factor, Splits]:
    """From one pass: each fold's moments, merged in every way but one. Gram matrices merge far more
    quickly than triangles, so those are merged wherever they keep enough digits."""

    def by_later_routes() -> Splits:
        return _merged(source, folds, standardize, routes)[1]

    for route in routes:
        if found := _by_grams(route, source, folds, standardize, by_later_routes):
            return found
    schema = source.schema
    parts, tally = run_by_fold(source, folds, triangles_pass(schema))
    tree = MergeTree(parts, merge_triangles)
    factor = Factor(tree.whole._replace(tally=tally), schema, source, standardize=standardize)
    return in_range(factor), zip(tree.without_each(), parts, strict=True)


def _require_two(count: int) -> None:
    if count < 2:
        raise InputError(
            "Cross-validation needs at least two folds with rows in them. Give more rows or more "
            "labels in `folds`, or fix the estimator's parameter."
        )


def _read_names(block: Block, folds: Folds) -> list[Array]:
    return [folds.deal(block).names(kept_rows(block))]


def fold_names(source: Source, folds: Folds) -> Array:
    """The folds that hold any rows."""
    names = np.unique(np.concatenate(source.run(Pass(partial(_read_names, folds=folds), add))))
    _require_two(len(names))
    return names


def in_fold(block: Block, folds: Folds, name: Any, inside: bool) -> Array:
    """How much of each row is inside a fold, or outside it."""
    shares = folds.deal(block).share(name)
    return shares if inside else 1 - shares


def _read_deal(block: Block, folds: Folds) -> list[Deal]:
    return [folds.deal(block)]


def held_shares(source: Source, folds: Folds) -> Iterator[Floats]:
    """For each fold, how much of every row of the source is in it."""
    deals = source.run(Pass(partial(_read_deal, folds=folds), add, same_order=True))
    for name in fold_names(source, folds):
        yield np.concatenate([deal.share(name) for deal in deals], dtype=float)


def _listed(block: Block, times: Array) -> Array:
    return times[block.start : block.start + block.rows]


def split(source: Source, folds: Folds, standardize: bool) -> tuple[Factor, Splits]:
    """The factor of all the rows, and the moments of each fold's training and held-out rows."""
    if not folds.pairs and not is_wide(source):
        return _merged(
            source, folds, standardize, gram_routes(source, with_residual=True, glance=True)
        )
    whole = summarise(source, standardize, with_residual=True)

    def moments_of(shares: Callable[[Block], Array]) -> Moments:
        return summarise(reweighted(source, shares), with_residual=True).moments

    def at(positions: Array) -> Moments:
        return moments_of(partial(_listed, times=np.bincount(positions, minlength=source.rows)))

    def side(name: Any, inside: bool) -> Moments:
        return moments_of(partial(in_fold, folds=folds, name=name, inside=inside))

    if folds.pairs:
        return whole, ((at(training), at(held)) for training, held in folds.pairs)
    return whole, ((side(name, False), side(name, True)) for name in fold_names(source, folds))
