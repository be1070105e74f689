"""The contract between data and solvers: blocks of rows, passes over them, and sources."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import add
from typing import Any, NamedTuple, Protocol

import numpy as np

from leastwise.kernels.arrays import Array, Floats


class Indicators(NamedTuple):
    """`width` columns of zeros, but for `values[i]` in column `codes[i]` of row i.

    A negative code leaves the row at zero. Codes are int32 and values float64, both contiguous.
    """

    codes: Array
    values: Floats
    width: int


class Rounded(NamedTuple):
    """A column that float64 cannot hold, such as nanoseconds: exactly `values + remainder`."""

    values: Floats
    remainder: Floats


class Compressed(NamedTuple):
    """Sparse rows: row i has `values[n]` in `columns[n]`, for n from `starts[i]` to `starts[i + 1]`.

    These are int64, ascending int32 and float64. Such a piece is all of X.
    """

    starts: Array
    columns: Array
    values: Floats
    width: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.starts) - 1, self.width

    def cut(self, start: int, stop: int) -> Compressed:
        """Some rows, without a copy."""
        return self._replace(starts=self.starts[start : stop + 1])


class Bundle(NamedTuple):
    """Some `rows` of separate columns. `table` describes the whole columns to kernels, so that a
    block of a wide frame costs no more to make than one of a matrix."""

    columns: Sequence[Array]
    table: Array
    rows: slice

    def cut(self, start: int, stop: int) -> Bundle:
        """Other rows of the same columns."""
        return Bundle(self.columns, self.table, slice(start, stop))

    def matrix(self, rows: Array | slice = slice(None)) -> Floats:
        """A copy of some of the rows."""
        return np.array([column[self.rows][rows] for column in self.columns], np.float64).T


type Piece = Array | Indicators | Rounded | Compressed | Bundle


def width_of(piece: Piece) -> int:
    """How many columns a piece has."""
    if isinstance(piece, np.ndarray):
        return piece.shape[1] if piece.ndim == 2 else 1
    if isinstance(piece, Bundle):
        return len(piece.columns)
    return 1 if isinstance(piece, Rounded) else piece.width


class Weighting(NamedTuple):
    """Per-row options as given, and their product `loss` = counts · weights / sigma².

    A row whose `loss` is zero is absent; one whose `loss` is NaN has a gap.
    """

    loss: Floats
    weights: Floats | None = None
    sigma: Floats | None = None
    counts: Floats | None = None


class Schema(NamedTuple):
    """What the columns of [X y] are, the same for every block of a source."""

    predictors: Sequence[str]
    targets: Sequence[str]
    intercept: bool
    base: Floats  # Already subtracted from each column, exactly; zero but for huge integers.
    epsilon: Floats  # The relative rounding of each column as it was stored.
    single: bool = True  # Whether y had one axis, so that results have no target axis.
    terms: Mapping[str, range] = {}  # The predictors that each term of a formula makes.
    inherited: Floats | None = None  # The rounding in a row that a column has from its inputs.
    coded: frozenset[int] = frozenset()  # The predictors that only code categories.
    sparse: bool = False  # Whether X is a sparse matrix.

    def by_target(self, values: Any) -> Any:
        """Values whose last axis is the targets', without that axis if y had none."""
        if not self.single:
            return values
        return values[0].item() if values.ndim == 1 else values[..., 0]

    def places(self) -> dict[str, range]:
        """Where each name, and each term, lies among [intercept, *predictors]."""
        terms = {name: range(c.start + 1, c.stop + 1) for name, c in self.terms.items() if c}
        names = enumerate(["Intercept", *self.predictors])
        return terms | {name: range(j, j + 1) for j, name in names if j or self.intercept}


@dataclass(slots=True)
class Block:
    """Neighbouring rows of [X y], as pieces that lie side by side and are never copied whole.

    Passes leave out rows that are not finite. `audit` then raises, if such rows are not allowed,
    or counts them by the column at fault.
    """

    pieces: Sequence[Piece]
    rows: int
    start: int = 0
    weighting: Weighting | None = None
    groupings: Mapping[str, Array] = field(default_factory=dict)  # Each row's cluster or fold.
    audit: Callable[[], dict[str, int]] = dict
    extras: Mapping[str, Floats] = field(default_factory=dict)  # Other per-row options, by name.
    layout: Any = None  # The kernels' description of `pieces`, made on first use.
    sparse: Any = None  # Its sparse form, likewise, or False if it has none.

    @property
    def counts(self) -> Floats | None:
        """How often each row was seen, if not once each."""
        return None if self.weighting is None else self.weighting.counts

    def copies(self) -> Floats:
        """`counts` to divide by: one where there are none, or the row is left out."""
        return (
            np.ones(self.rows)
            if self.counts is None
            else np.where(self.counts > 0, self.counts, 1.0)
        )

    def take(self, rows: Array) -> Block:
        """A copy of some of the rows, by their places."""
        options: list[Any] = [v if v is None else v[rows] for v in self.weighting or ()]
        weighting = Weighting(*options) if options else None
        pieces = [_take(piece, rows) for piece in self.pieces]
        extras = {name: values[rows] for name, values in self.extras.items()}
        return Block(pieces, len(rows), self.start, weighting, extras=extras)

    def only(self, chosen: Array) -> Block:
        """The same block with weight zero in the rows that are not `chosen`."""
        loss = 1.0 if self.weighting is None else self.weighting.loss
        return self.with_loss(np.where(chosen, loss, 0.0))

    def with_loss(self, loss: Floats) -> Block:
        """The same block with other rows left out, and with its `counts` as they were."""
        weighting = (self.weighting or Weighting(loss))._replace(loss=loss)
        return replace(self, weighting=weighting, layout=None, sparse=None)

    def with_pieces(self, pieces: Sequence[Piece]) -> Block:
        """The same rows with other columns."""
        return replace(self, pieces=pieces, layout=None, sparse=None)

    def reweighted(self, loss: Floats) -> Block:
        """The same rows with other weights."""
        return Block(
            self.pieces, self.rows, self.start, Weighting(loss), self.groupings, extras=self.extras
        )


def _take(piece: Piece, rows: Array) -> Piece:
    if isinstance(piece, Indicators):
        return Indicators(piece.codes[rows], piece.values[rows], piece.width)
    if isinstance(piece, Compressed):
        counts = np.diff(piece.starts)[rows]
        starts = np.r_[0, np.cumsum(counts)]
        places = np.arange(starts[-1]) + np.repeat(piece.starts[rows] - starts[:-1], counts)
        return Compressed(starts, piece.columns[places], piece.values[places], piece.width)
    if isinstance(piece, Bundle):
        return piece.matrix(rows)
    if isinstance(piece, Rounded):
        return Rounded(piece.values[rows], piece.remainder[rows])
    if piece.flags.c_contiguous:  # Indexing is far slower for short rows.
        return piece.take(rows, axis=0)
    by_column = piece.ndim == 2 and piece.strides[0] < piece.strides[1]
    return piece.T[:, rows].T if by_column else piece[rows]


class Pass[Partial](NamedTuple):
    """A pure function of a block, and an associative merge of its results in row order."""

    read: Callable[[Block], Partial]
    merge: Callable[[Partial, Partial], Partial]
    same_order: bool = False  # Whether each row must be where it was in the pass before.


def _merge_fields(merges: Mapping[str, Callable], first: Any, second: Any) -> Any:
    fields = zip(first._fields, first, second, strict=True)
    return first._make(a if a is None else merges.get(name, add)(a, b) for name, a, b in fields)


def by_field(**merges: Callable) -> Callable:
    """A merge of named tuples. Fields that `merges` does not name are added, and None stays None."""
    return partial(_merge_fields, merges)


class Source(Protocol):
    """Rows that passes can run over. Solvers never learn where they live."""

    @property
    def schema(self) -> Schema: ...

    @property
    def rows(self) -> int:
        """How many rows there are, those that passes leave out included. Huge if not yet known."""

    def run[Partial](self, task: Pass[Partial]) -> Partial:
        """The merged result of `task`, with the same bits for any number of threads."""

    def keeping(self) -> Source:
        """The same rows for a solver that makes many passes: quick to read again, where that can be."""

    def per_row(self, function: Callable[[Block], Floats]) -> Floats:
        """The results of `function`, one entry for each row, end to end."""


def merge_as_tree[Partial](
    merge: Callable[[Partial, Partial], Partial], parts: Iterable[Partial]
) -> Partial:
    """Merge in order and in pairs, so that rounding and memory grow with the logarithm."""
    stack: list[Partial] = []
    for count, part in enumerate(parts, start=1):
        while count % 2 == 0:
            part, count = merge(stack.pop(), part), count // 2
        stack.append(part)
    result = stack.pop()
    while stack:
        result = merge(stack.pop(), result)
    return result
