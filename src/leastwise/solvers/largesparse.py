"""The solutions of least squares and ridge that are found by iteration."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from leastwise.errors import InputError
from leastwise.passes.block import Floats, Source
from leastwise.solvers.aliasing import constant_terms
from leastwise.solvers.conjugate import Solver
from leastwise.solvers.constant import centred_variation_by_iteration
from leastwise.solvers.folds import Folds, Path
from leastwise.solvers.iterative import MOST_FACTORED, SparseProblem, System
from leastwise.solvers.planes import plane_through_means
from leastwise.solvers.solution import Note, Solution, accuracy_notes

# Leave-one-out needs every row's leverage, which only a factor gives.
DEFAULT_FOLDS = Folds(5)
# With no list, α falls in half decades from above the columns' squares until the score rises twice.
_STEP, _MOST_CANDIDATES, _RISES = math.sqrt(10), 24, 2


def _solution(system: System, alphas: Floats, collinear: str, notes: list[Note]) -> Solution:
    problem, moments = system.problem, system.moments
    solvers = {alpha: Solver(system, alpha) for alpha in alphas.tolist()}
    if any(solver.is_collinear for solver in solvers.values()):
        if collinear == "raise":
            raise InputError(
                "The sparse columns are collinear. Remove some, or use collinear='min_norm'."
            )
        text = "The columns are collinear, so these are the minimum-norm coefficients."
        notes = [*notes, Note(text, warns=True)]
    found = [solvers[alpha].accurate(target) for target, alpha in enumerate(alphas.tolist())]
    vectors = np.array([vector for vector, _ in found])
    count = system.predictors
    plane, coef = plane_through_means(moments, vectors[:, :count], problem.schema)
    residual = np.sqrt([system.squared_residual(vector) for vector in vectors])
    aliased, constants = constant_terms(moments, problem.schema)
    text = (
        f"Over {MOST_FACTORED:,} sparse columns are solved iteratively, which gives no rank, "
        "degrees of freedom or standard errors."
    )
    error, variation = max(error for _, error in found), np.sqrt(system.squares[count:])
    return Solution(
        plane=plane,
        coef=coef,
        tally=problem.tally,
        residual=residual,
        variation=variation,
        rank=math.nan,
        parameters=math.nan,
        error=error,
        uncertainty=None,
        moments=None,
        notes=(*notes, *constants, Note(text), *accuracy_notes(error)),
        aliased=aliased,
        centred=None if problem.schema.intercept else centred_variation_by_iteration(system),
    )


def iterative_least_squares(source: Source, collinear: str, covariance: str) -> Solution:
    """Least squares, of least norm if it is not unique."""
    if covariance != "classical" or collinear == "drop":
        raise InputError(
            f"Standard errors and collinear='drop' need a factor, which is limited to "
            f"{MOST_FACTORED:,} sparse columns. Leave out that option."
        )
    system = SparseProblem(source, None).system(standardize=False)
    return _solution(system, np.zeros(len(source.schema.targets)), collinear, [])


def scored_path(
    problem: SparseProblem, listed: Sequence[float], standardize: bool
) -> tuple[Floats, Floats]:
    """Candidates, and their mean squared held-out errors (candidates, targets)."""
    splits, targets = list(problem.splits(standardize)), len(problem.schema.targets)
    first = splits[0][0]
    squares = first.squares[first.active] / first.penalty[first.active]
    # A few huge columns would make a plateau, far above where the rest begin to count.
    usual, large = np.quantile(squares, [0.5, 0.99]) if len(squares) else (1.0, 1.0)
    top = large * _STEP**4
    candidates = (
        sorted(set(listed), reverse=True) or (top / _STEP ** np.arange(_MOST_CANDIDATES)).tolist()
    )
    starts: dict[Any, Floats] = {}
    scores: dict[float, Floats] = {}
    for alpha in candidates:
        scores[alpha] = np.zeros(targets)
        for fold, (system, held) in enumerate(splits):
            solver = Solver(system, alpha)
            for target in range(targets):
                vector = solver.rough(target, starts.get((fold, target)))
                scores[alpha][target] += (
                    system.squared_residual(vector, held) / problem.tally.weight
                )
                starts[fold, target] = vector
        risen = np.argmin(list(scores.values()), axis=0).max() < len(scores) - _RISES
        if risen and alpha < usual and not listed:
            break
    order = list(listed) or sorted(scores)
    return np.array(order), np.array([scores[alpha] for alpha in order])


def iterative_ridge(
    problem: SparseProblem, alphas: Floats, standardize: bool, path: Path | None, notes: list[Note]
) -> Solution:
    """Ridge at each target's α."""
    system = problem.system(standardize)
    details = {
        "alpha": problem.schema.by_target(alphas),
        "path": path,
        "singular_values": None,
        "filter_factors": None,
        "components": None,
    }
    return _solution(system, alphas, "min_norm", notes)._replace(details=details)
