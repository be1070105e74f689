"""The leverage that fixed effects give a row: w·dᵀ(DᵀWD)⁺d, for its row d of the dummies."""

from typing import NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array

from leastwise.kernels.arrays import Floats
from leastwise.linalg.effects.dummies import Dummies
from leastwise.linalg.effects.schur import Factored
from leastwise.rows.block import Block
from leastwise.rows.demeaning import entries_of
from leastwise.support.errors import InputError

# Every row's leverage needs a dense factor of all but the largest effect, and its image in that one.
_MOST_LEVELS, _MOST_CELLS = 8192, 2**28
_CHUNK_CELLS = 2**18


def dummy_rows(block: Block, columns: int) -> csr_array:
    """A block's rows of D, each times the root of the weight of one copy."""
    codes, values, weights = entries_of(block)
    roots = (
        np.sqrt(np.nan_to_num(weights) / block.copies()) if len(weights) else np.ones(block.rows)
    )
    sizes = roots[:, None] * (np.nan_to_num(values) if len(values) else np.ones(codes.shape))
    starts = np.arange(block.rows + 1) * codes.shape[1]
    return csr_array((sizes.ravel(), codes.ravel(), starts), (block.rows, columns))


def leverage_of_few(dummies: Dummies, rows: csr_array) -> Floats:
    """The leverage of some `dummy_rows`, by a solve for each."""
    step = max(_CHUNK_CELLS // rows.shape[1], 4)
    parts = (rows[n : n + step].toarray().T for n in range(0, rows.shape[0], step))
    return np.concatenate([np.einsum("ij,ij->j", own, dummies.solve(own)) for own in parts])


class Whitening(NamedTuple):
    """dᵀ(DᵀWD)⁺d = Σ d²·scales + ‖dᵀ root‖². The first part is the largest effect's."""

    scales: Floats
    root: Floats

    def leverage(self, block: Block) -> Floats:
        """The leverage of one copy of each row."""
        rows = dummy_rows(block, len(self.scales))
        leverage = rows.power(2) @ self.scales
        step = _CHUNK_CELLS // (self.root.shape[1] + 1)
        for start in range(0, block.rows if self.root.size else 0, step):
            image = rows[start : start + step] @ self.root
            leverage[start : start + step] += np.einsum("ij,ij->i", image, image)
        return leverage


def whitening_of(dummies: Dummies, instead: str = "Use cov_type='hc1', or `cluster`.") -> Whitening:
    """What gives every row's leverage. `instead` is the advice if the effects are too large."""
    links, scales = dummies.links, dummies.schur.scales
    if not links.others:
        return Whitening(scales, np.empty((links.first, 0)))
    if links.others > _MOST_LEVELS or links.others * links.first > _MOST_CELLS:
        raise InputError(
            f"Each row's leverage cannot be found among effects of {links.first:,} and "
            f"{links.others:,} further levels. {instead}"
        )
    solver = dummies.solver if isinstance(dummies.solver, Factored) else Factored(dummies.schur)
    root = solver.root()
    first = links.across.matrix(links.others) @ root
    first *= -scales[:, None]
    return Whitening(np.append(scales, np.zeros(links.others)), np.vstack([first, root]))
