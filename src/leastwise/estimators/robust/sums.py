"""The rows as the kernels take them, and the pass that sums a loss and its derivatives."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.data.sources import kept_view
from leastwise.estimators.robust.kernels import TOTALS, Workspace, write_sums
from leastwise.estimators.robust.weights import Weigher
from leastwise.kernels.arrays import Floats
from leastwise.kernels.simd import whole_vectors
from leastwise.kernels.tiles import whole_tiles
from leastwise.linalg.coordinates import Coordinates
from leastwise.results.prediction import one_copy_weights
from leastwise.rows.block import Block, Pass, Source, by_field
from leastwise.rows.panel import SKEW, aligned
from leastwise.rows.residuals import Plane, read_residuals
from leastwise.rows.views import View
from leastwise.support.errors import InputError

# A gradient this small, for each row, is one Newton step from rounding.
STATIONARY = 1e-9
# A cutoff that has shrunk by this factor needs residuals about a nearer plane.
COLLAPSE = 1e-4
_PANEL_ROWS = 128
# A copy of the rows that would be larger than this is made afresh, block by block, in each pass.
_MOST_KEPT_CELLS = 2**27


class Sums(NamedTuple):
    """What `write_sums` gives."""

    products: Floats
    gradient: Floats
    totals: Floats

    def symmetric(self) -> Floats:
        """The products of the terms and, last, of v."""
        upper = np.triu(self.products[: len(self.gradient) + 1, : len(self.gradient) + 1])
        return upper + np.triu(upper, 1).T


class Optimum(NamedTuple):
    """What a solver ends with. An exact fit has a scale of zero, and no sums."""

    weigher: Weigher
    scale: float
    sums: Sums | None


def no_convergence() -> InputError:
    """What a solver raises in place of a point that it cannot show to be a minimum."""
    return InputError(
        "The robust fit did not reach a minimum, which can happen with few rows for each term or "
        "with many tied rows. Use fewer terms, or lw.lad."
    )


def workspace(terms: int) -> Workspace:
    """Room for the sums of so many terms."""
    size = whole_tiles(terms + 1)
    panel = aligned(2 * size + 2, _PANEL_ROWS + SKEW)
    return panel, np.empty((size, size)), np.empty(terms), np.empty(TOTALS)


def columns_of(block: Block, axes: Coordinates, plane: Plane, repeats: bool = False) -> Floats:
    """Each row's terms, its residual and its mass, padded to whole vectors.

    Weights scale a row, as they divide its variance. If they are `repeats`, they are its mass.
    """
    columns = np.empty((axes.terms + 2, whole_vectors(block.rows)))
    columns[:, block.rows :] = 0.0
    axes.write(block, columns)
    own, residuals = columns[:, : block.rows], read_residuals(block, plane)[:, 0]
    own[-2], own[-1] = residuals, 1.0
    if block.weighting is not None:
        own[-1] = block.weighting.loss if repeats else block.copies()
        if not repeats:
            own[:-1] *= np.sqrt(one_copy_weights(block))
    own[:, np.isnan(residuals)] = 0.0
    return columns


def _as_block(read: Callable[[Block], Floats], block: Block) -> Block:
    return Block([read(block)], block.rows, block.start)


def working_rows(source: Source, axes: Coordinates, plane: Plane, repeats: bool = False) -> Source:
    """A source for `sums_pass` alone: the one piece of each block is its `columns_of`."""
    change = partial(_as_block, partial(columns_of, axes=axes, plane=plane, repeats=repeats))
    small = source.rows * (axes.terms + 2) <= _MOST_KEPT_CELLS
    return kept_view(source, change) if small else View(source, change)


def _read_sums(point: Floats, settings: tuple[float, float, bool, float], block: Block) -> Sums:
    columns, space = np.asarray(block.pieces[0]), workspace(len(point))
    write_sums(columns, columns[-1:], point, *settings, space)
    return Sums(*space[1:])


def sums_pass(
    point: Floats, cutoff: float, huber: bool, damping: float = 0.0, earlier: float | None = None
) -> Pass[Sums]:
    """The sums at a point, over `working_rows`."""
    settings = float(cutoff), float(earlier or cutoff), huber, float(damping)
    return Pass(partial(_read_sums, point, settings), by_field())
