"""The dummies D of all the effects: their rank, and solving with DᵀWD."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from leastwise.data.effects import Effect
from leastwise.data.levelkeys import number_keys
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.columnwise import dots
from leastwise.kernels.levels import UNSEEN, note_homes
from leastwise.kernels.links import subtract_product, subtract_transposed
from leastwise.kernels.simd import LANES, whole_vectors
from leastwise.linalg.conditioning import random_probe
from leastwise.linalg.effects.holding import Held
from leastwise.linalg.effects.layout import Place
from leastwise.linalg.effects.links import Links
from leastwise.linalg.effects.numbering import Column, Levels
from leastwise.linalg.effects.schur import Factored, Iterated, Schur, reciprocals
from leastwise.linalg.effects.slopes import Slopes
from leastwise.rows.block import Block, Pass, Source
from leastwise.rows.demeaning import DUMMIES, weights_of
from leastwise.rows.panel import aligned

# S is factored only up to this size. Where that is the one way to its rank, forming it may take
# this many products, and so many more for each pair of levels.
MOST_FACTORED, _MOST_PRODUCTS, _PRODUCTS_PER_PAIR = 2048, 2e8, 200
# A solve's error, relative to the fitted values that it is for.
_GOAL, _PRODUCTS_GOAL = 1e-13, 1e-6
# A probe's error, relative to one level's part of it, and the solves that it may take.
_PROBE_GOAL, _PROBE_ROUNDS = 1e-9, 4

# For each effect and grouping of clusters: each level's cluster, or None if some level has two.
type Homes = dict[tuple[int, str], Array | None]


@dataclass(frozen=True)
class Dummies:
    """Each effect's levels and place, in the order given. The blocks of `rows` carry their rows of D.

    Tables have a row for each column of D, and a whole number of vectors in each.
    """

    effects: Sequence[Effect]
    levels: Sequence[Levels]
    places: Sequence[Place]
    slopes: Sequence[Slopes | None]
    links: Links
    rows: Source

    @cached_property
    def _sets(self) -> dict[tuple[Place, Place], tuple[Array, Array]]:
        return {}

    def connected(self, one: Place, other: Place) -> tuple[Array, Array]:
        """`Links.connected`, found once, for two effects in either order."""
        if one > other:
            return self.connected(other, one)[::-1]
        if (one, other) not in self._sets:
            self._sets[one, other] = self.links.connected(one, other)
        return self._sets[one, other]

    @property
    def is_simple(self) -> bool:
        """Whether the connected sets show every redundant column."""
        return len(self.places) == 1 or (len(self.places) == 2 and not any(self.slopes))

    @property
    def is_split(self) -> bool:
        """Whether some combinations of levels are known to have no determined sum."""
        return self.rank < int(np.count_nonzero(self.links.diagonal)) - (len(self.places) - 1)

    def _levels_rank(self, places: Sequence[Place]) -> int:
        """At least the rank of some effects' plain dummies, and exactly that for two: each effect
        loses a level for each connected set that it forms with one of those before it."""
        places, rank = sorted(places), 0
        for k, place in enumerate(places):
            sets = (self.connected(earlier, place)[1] for earlier in places[:k])
            lost = max((np.count_nonzero(s == np.arange(len(s))) for s in sets), default=0)
            rank += int(np.count_nonzero(self.links.diagonal[place.levels]) - lost)
        return rank

    @cached_property
    def _most_rank(self) -> int:
        diagonal = self.links.diagonal
        slopes = sum(np.count_nonzero(diagonal[p.levels.stop : p.stop]) for p in self.places)
        return self._levels_rank(self.places) + int(slopes)

    @cached_property
    def _first_rank(self) -> int:
        return int(np.count_nonzero(self.links.diagonal[: self.links.first]))

    @property
    def rank(self) -> int:
        """The number of independent columns or, unless it `has_exact_rank`, a few more at most."""
        if self.is_simple or self.solver.rank is None:
            return self._most_rank
        return self._first_rank + self.solver.rank

    @property
    def has_exact_rank(self) -> bool:
        return self.is_simple or self.solver.rank is not None

    @cached_property
    def schur(self) -> Schur:
        return Schur(self.links)

    def _is_worth_factoring(self) -> bool:
        size, pairs = self.links.others, len(self.links.across.data)
        if size > MOST_FACTORED:
            return False
        products = float(np.square(np.diff(self.links.across.starts)).sum())
        if not self.is_simple:
            return products <= _MOST_PRODUCTS + _PRODUCTS_PER_PAIR * pairs
        # The times of the two routes, in nanoseconds.
        vectors = whole_vectors(len(self.rows.schema.base)) // LANES
        return 0.4 * products + 12 * size**2 + size**3 / 60 <= 1e6 + 14 * pairs * vectors

    @cached_property
    def solver(self) -> Factored | Iterated:
        """What solves with S, if there are several effects."""
        if self._is_worth_factoring():
            factored = Factored(self.schur)
            # Weights can make a true link as small as rounding, and the sets then show more.
            if not self.is_simple or self._first_rank + factored.rank == self._most_rank:
                return factored
        first, *others = places = sorted(self.places)
        return Iterated(self.schur, places, [self.connected(first, own)[1] for own in others])

    def first_energy(self, sums: Floats) -> Floats:
        """The squared length of the part of each column that the first effect explains."""
        own = sums[: self.links.first]
        return dots(own, own, self.schur.scales)

    def _reduced(self, sums: Floats) -> Floats:
        scales, rest = self.schur.scales, sums[self.links.first :]
        return rest + self.schur.summed(
            rest.shape, lambda c, rows, out: subtract_transposed(*c, scales[rows], sums[rows], out)
        )

    def explained(self, sums: Floats) -> Floats:
        """From DᵀWx, the length of the part of each column x that lies in the span of D."""
        others = self.solver.energy(self._reduced(sums)) if self.links.others else 0.0
        return np.sqrt(self.first_energy(sums) + others)

    def explained_products(self, sums: Floats) -> Floats:
        """From DᵀWx, the products of the parts of the columns x that lie in the span of D."""
        own = sums[: self.links.first]
        products = (own.T * self.schur.scales) @ own
        if not self.links.others:
            return products
        return products + self.later_products(self._reduced(sums), self._sizes(sums))

    def later_products(self, sums: Floats, sizes: Floats | None = None) -> Floats:
        """The same from the later effects' sums, for columns that the first does not explain."""
        sizes = self._sizes(sums) if sizes is None else sizes
        x = self.solver.solve(sums, _PRODUCTS_GOAL * sizes)
        # In this form the error of the solve is squared.
        return sums.T @ x + x.T @ (sums - self.schur.times(x))

    def _sizes(self, sums: Floats) -> Floats:
        return np.sqrt(dots(sums, sums, reciprocals(self.links.diagonal[-len(sums) :])))

    def solve_in_place(self, sums: Floats, goals: Floats) -> Floats:
        """Turn DᵀWx into coefficients whose fitted values err by no more than each column's goal."""
        scales, first = self.schur.scales, self.links.first
        if not self.links.others:
            return np.multiply(sums, scales[:, None], out=sums)
        sums[first:] = rest = self.solver.solve(self._reduced(sums), goals)
        self.schur.by_shares(lambda c, rows: subtract_product(*c, scales[rows], rest, sums[rows]))
        return sums

    def solve(self, sums: Floats) -> Floats:
        """Some x with DᵀWD x = sums, for columns of any number that lie in the range of DᵀWD."""
        table = aligned(len(sums), whole_vectors(sums.shape[1]))
        table[:, : sums.shape[1]] = sums
        return self.solve_in_place(table, _GOAL * self._sizes(table))[:, : sums.shape[1]]

    @property
    def sets_show_all_redundancy(self) -> bool:
        """Whether one column is redundant for each set that an effect forms with the first, and no more."""
        first, *others = sorted(self.places)
        sets = (self.connected(first, own)[1] == np.arange(own.count) for own in others)
        redundant = np.count_nonzero(self.links.diagonal) - self.rank
        return bool(redundant == sum(map(np.count_nonzero, sets)))

    def null_probe(self) -> Floats:
        """Random coefficients, of about unit size, that change no fitted value."""
        if self.has_exact_rank and self.sets_show_all_redundancy:
            return self._probe_of_sets()
        return self._probe_by_solving()

    def _probe_of_sets(self) -> Floats:
        """Move a constant between the first effect and another, in each set that they form."""
        first, *others = sorted(self.places)
        probe, draws = np.zeros(len(self.links.diagonal)), random_probe(self.links.others)
        for place in others:
            of_first, own = self.connected(first, place)
            probe[first.levels] -= draws[place.start - first.stop + of_first]
            probe[place.levels] = draws[place.start - first.stop + own]
        return probe

    def _probe_by_solving(self) -> Floats:
        """Take from random coefficients all that S can see of them."""
        links, weights = self.links, self.schur.weights
        rest, table = aligned(links.others, LANES), aligned(links.first, LANES)
        rest[:, 0] = np.where(weights > 0, random_probe(links.others), 0.0)
        goals = np.full(LANES, _PROBE_GOAL * np.sqrt(weights[weights > 0].min()))
        for _ in range(_PROBE_ROUNDS):
            sums = self.schur.times(rest)
            if self.solver.energy(sums)[0] <= (100 * goals[0]) ** 2:
                break
            rest -= self.solver.solve(sums, goals)
        subtract_product(*links.across, self.schur.scales, rest, table)
        return np.append(table[:, 0], rest[:, 0])

    @cached_property
    def homes(self) -> Homes:
        if not isinstance(self.rows, Held):
            return self.rows.run(Pass(partial(read_homes, self.places), merge_homes))
        each, blocks = range(len(self.places)), self.rows.blocks
        return {
            (k, name): self._held_homes(k, name, blocks) for k in each for name in _ways(blocks)
        }

    def _held_homes(self, k: int, name: str, blocks: Sequence[Block]) -> Array | None:
        place, numbered = self.places[k], self.levels[k].numbered
        # Clusters are often an effect's own levels, which comparing shows far sooner.
        if isinstance(read := numbered.keys, Column) and all(
            np.array_equal(read(block), number_keys(block.groupings[name])) for block in blocks
        ):
            return np.where(self.links.diagonal[place.levels] > 0, numbered.index.keys, UNSEEN)
        return _homes_of(place, name, blocks)

    @cached_property
    def nested(self) -> dict[str, list[int]]:
        """For each grouping of clusters, the effects whose every level lies within one cluster."""
        homes = self.homes
        return {
            name: [k for (k, own), found in homes.items() if own == name and found is not None]
            for _, name in homes
        }

    @property
    def nested_rank(self) -> int:
        """The rank of the plain dummies of the effects that are nested in some grouping."""
        nested = {self.places[k] for own in self.nested.values() for k in own}
        if len(nested) == len(self.places) and not any(self.slopes):
            return self.rank
        return self._levels_rank([*nested])


def _ways(blocks: Sequence[Block]) -> list[str]:
    return [name for name in blocks[0].groupings if name.startswith("cluster")]


def _homes_of(place: Place, name: str, blocks: Sequence[Block]) -> Array | None:
    homes = np.full(place.count, UNSEEN)
    for block in blocks:
        codes, labels = block.groupings[DUMMIES], number_keys(block.groupings[name])
        if not note_homes(codes, place.entry, place.start, weights_of(block), labels, homes):
            return None
    return homes


def read_homes(places: Sequence[Place], *blocks: Block) -> Homes:
    """The cluster of each level in some blocks."""
    names = _ways(blocks)
    return {(k, n): _homes_of(place, n, blocks) for k, place in enumerate(places) for n in names}


def merge_homes(first: Homes, second: Homes) -> Homes:
    """The cluster of each level in both sets of rows."""

    def both(a: Array | None, b: Array | None) -> Array | None:
        if a is None or b is None or ((a != b) & (a != UNSEEN) & (b != UNSEEN)).any():
            return None
        return np.maximum(a, b)

    return {key: both(own, second[key]) for key, own in first.items()}
