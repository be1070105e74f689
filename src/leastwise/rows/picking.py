"""Some columns of [X y] as the [X y] of another regression: their pieces, schema and moments."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import numpy as np

from leastwise.kernels.arrays import EPSILON
from leastwise.rows.block import Block, Bundle, Indicators, Piece, Schema, Source, width_of
from leastwise.rows.householder import triangulate
from leastwise.rows.moments import Moments
from leastwise.rows.views import View


@dataclass(frozen=True)
class Reshaped(View):
    """A view whose blocks have other columns than its source's."""

    columns: Schema

    @property
    def schema(self) -> Schema:
        return self.columns


def _part(piece: Piece, start: int, stop: int) -> list[Piece]:
    if stop - start == width_of(piece):
        return [piece]
    if isinstance(piece, Bundle):
        return [column[piece.rows] for column in piece.columns[start:stop]]
    if isinstance(piece, Indicators):
        return [piece.values * (piece.codes == code) for code in range(start, stop)]
    assert isinstance(piece, np.ndarray)
    return [piece[:, start:stop]]


def pick_pieces(pieces: Sequence[Piece], columns: Sequence[int]) -> Iterator[Piece]:
    """The pieces that hold these columns, in this order. Numbers are not copied."""
    places = [(n, j) for n, piece in enumerate(pieces) for j in range(width_of(piece))]
    chosen = (places[column] for column in columns)
    # Along a run of neighbours, a column's place in its piece keeps step with its new place.
    runs = groupby(enumerate(chosen), lambda pair: (pair[1][0], pair[1][1] - pair[0]))
    for (n, _), run in runs:
        inside = [j for _, (_, j) in run]
        yield from _part(pieces[n], inside[0], inside[-1] + 1)


def _picked(block: Block, predictors: Sequence[int], targets: Sequence[int]) -> Block:
    sides = (pick_pieces(block.pieces, side) for side in (predictors, targets))
    return block.with_pieces([piece for side in sides for piece in side])


def pick_schema(schema: Schema, predictors: Sequence[int], targets: Sequence[int]) -> Schema:
    """The schema of some columns. The `predictors` must hold each term whole, or not at all."""
    names, columns = [*schema.predictors, *schema.targets], [*predictors, *targets]
    place = {old: new for new, old in enumerate(predictors)}
    terms = {
        name: range(place[old.start], place[old.start] + len(old))
        for name, old in schema.terms.items()
        if old and old.start in place
    }
    return schema._replace(
        predictors=[names[j] for j in predictors],
        targets=[names[j] for j in targets],
        base=schema.base[columns],
        epsilon=schema.epsilon[columns],
        single=len(targets) == 1,
        terms=terms,
        inherited=None if schema.inherited is None else schema.inherited[list(predictors)],
        coded=frozenset(place[j] for j in schema.coded if j in place),
    )


def with_computed(schema: Schema, predictors: Sequence[str], targets: Sequence[str]) -> Schema:
    """The schema's predictors, then some computed ones, and computed targets in place of its own."""
    count, new = len(schema.predictors), len(predictors) + len(targets)
    return schema._replace(
        predictors=[*schema.predictors, *predictors],
        targets=targets,
        single=len(targets) == 1,
        base=np.pad(schema.base[:count], (0, new)),
        epsilon=np.pad(schema.epsilon[:count], (0, new), constant_values=EPSILON),
        inherited=None
        if schema.inherited is None
        else np.pad(schema.inherited, (0, len(predictors))),
    )


def pick(source: Source, predictors: Sequence[int], targets: Sequence[int]) -> Source:
    """The rows of a regression among some columns. A gap in another column no longer shows."""
    change = partial(_picked, predictors=predictors, targets=targets)
    return Reshaped(source, change, pick_schema(source.schema, predictors, targets))


def pick_moments(moments: Moments, predictors: Sequence[int], targets: Sequence[int]) -> Moments:
    """The moments of that regression, with no pass. Its predictors must be among the old ones."""
    columns = [*predictors, *targets]
    leftover = np.pad(moments.leftover, (moments.predictors, 0))[list(targets)]
    survey = np.ascontiguousarray(moments.survey[:, columns])
    return Moments(moments.tally, survey, *triangulate(moments.factor[:, columns], leftover))
