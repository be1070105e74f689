"""Scoring penalties by folds where there is no spectrum: by iteration, from the largest down."""

import math
from collections.abc import Sequence

import numpy as np

from leastwise.kernels.arrays import Floats
from leastwise.linalg.conjugate import Solver
from leastwise.linalg.iterative import System
from leastwise.rows.block import Source
from leastwise.selection.folds import Folds, held_shares

# With no list, α falls in half decades from above the columns' squares until the score rises twice.
_STEP, _MOST_CANDIDATES, _RISES = math.sqrt(10), 24, 2


def iterated_scores(
    whole: System, source: Source, folds: Folds, listed: Sequence[float]
) -> tuple[Floats, Floats]:
    """Candidates, and their held-out Σ w·r², shape (candidates, targets)."""
    splits = []
    for shares in held_shares(source, folds):
        training, held = whole.shared_losses(1 - shares), whole.shared_losses(shares)
        splits.append((System(whole.problem, whole.standardize, training), held))
    first, targets = splits[0][0], len(source.schema.targets)
    squares = first.squares[first.active] / first.penalty[first.active]
    # A few huge columns would make a plateau, far above where the rest begin to count.
    usual, large = np.quantile(squares, [0.5, 0.99]) if len(squares) else (1.0, 1.0)
    falling = (large * _STEP**4 / _STEP ** np.arange(_MOST_CANDIDATES)).tolist()
    starts: dict[tuple[int, int], Floats] = {}
    scores: dict[float, Floats] = {}
    for alpha in sorted(set(listed), reverse=True) or falling:
        scores[alpha] = np.zeros(targets)
        for fold, (system, held) in enumerate(splits):
            solver = Solver(system, alpha)
            for target in range(targets):
                vector = starts[fold, target] = solver.rough(target, starts.get((fold, target)))
                scores[alpha][target] += system.squared_residual(vector, held)
        risen = np.argmin(list(scores.values()), axis=0).max() < len(scores) - _RISES
        if risen and alpha < usual and not listed:
            break
    order = list(listed) or sorted(scores)
    return np.array(order), np.array([scores[alpha] for alpha in order])
