"""What each of many fits is for, and so which of them predicts a row."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from leastwise.data.keys import Keys, labels_of
from leastwise.kernels.arrays import Array
from leastwise.rows.block import Block, Source

# From a block to the place of each row's fit, or -1.
type Locator = Callable[[Block], Array]


class Index:
    """The keys of many fits. `parts` has a row for each fit, which tables and printouts show."""

    parts: Keys
    noun = "fit"
    divides_rows = True  # Or else every fit is of all the rows.
    reads: tuple[str, ...] = ()  # The per-row options that match rows to fits.
    knows_rows = False  # Whether rows are matched by their order, which those options only check.

    @property
    def keys(self) -> Array:
        return self.parts.values

    @property
    def by(self) -> tuple[str, ...]:
        """The names of what the fits are grouped by."""
        return self.parts.names

    def __len__(self) -> int:
        return len(self.parts)

    def place(self, key: object) -> int | None:
        """Where a key is, if some fit has it."""
        return self.parts.place(key)

    def label(self, place: int) -> str:
        """A fit's name, such as "q=0.9"."""
        parts = zip(self.parts.names, self.parts.written(place), strict=True)
        return ", ".join(f"{name}={value}" for name, value in parts)

    def heading(self) -> str:
        """What follows "12 fits" in a printout."""
        return f"by {', '.join(self.by)}"

    def matched_by(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """Those of the fits' per-row options that match rows to them."""
        return {o: value for o, value in options.items() if o.partition("[")[0] in self.reads}

    def locator(self, source: Source) -> Locator:
        """What matches a source's rows to fits."""
        return partial(places_in, self.parts)

    def check_rows(self, count: int | None) -> None:
        """Refuse a number of rows that the locator cannot have matched."""
        return None


@dataclass(frozen=True)
class BySetting(Index):
    """Fits of the same rows, at several values of an option."""

    parts: Keys
    divides_rows = False


def places_in(keys: Keys, block: Block) -> Array:
    """The place of each row's group. The blank row that shows Dask a result's shape has none."""
    labels = labels_of(block)
    return keys.find(labels) if labels else np.full(block.rows, -1)


@dataclass(frozen=True)
class ByGroup(Index):
    """A fit for each group of rows."""

    parts: Keys
    noun, reads = "group", ("by",)
