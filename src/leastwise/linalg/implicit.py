"""The form of factor for sparse rows with too many columns: no matrix, only its products."""

import math
from functools import partial

import numpy as np

from leastwise.kernels.arrays import Floats
from leastwise.linalg.accuracy import Answer
from leastwise.linalg.aliasing import constant_terms
from leastwise.linalg.conjugate import Solver
from leastwise.linalg.constant import centred_variation_by_iteration
from leastwise.linalg.estimate import Estimate
from leastwise.linalg.factor import Factor
from leastwise.linalg.iterative import MOST_FACTORED, SparseProblem, System
from leastwise.linalg.outline import Outline
from leastwise.linalg.penalised import Filters
from leastwise.linalg.planes import plane_through_means
from leastwise.linalg.spectrum import Spectrum
from leastwise.rows.block import Source
from leastwise.support.errors import InputError, Note


class ImplicitFactor(Factor):
    """It solves by iteration, and has no basis or spectrum. Only specs that `takes_sparse` get one."""

    kept = None

    def __init__(self, source: Source, standardize: bool) -> None:
        self.system = System(SparseProblem(source), standardize)
        super().__init__(self.system.moments, source.schema, source, standardize=standardize)

    def centred_variation(self, rank: float | partial[float]) -> Floats | None:
        return None if self.schema.intercept else centred_variation_by_iteration(self.system)

    def outline(self, spectrum: Spectrum | None = None) -> Outline:
        return Outline(self.moments, self.schema)

    def least_squares(self, collinear: str, known_noise: bool, robust: bool = False) -> Estimate:
        if robust or collinear == "drop":
            raise InputError(
                f"Standard errors and collinear='drop' need a factor, which is limited to "
                f"{MOST_FACTORED:,} sparse columns. Leave out that option."
            )
        return self._iterated(np.zeros(len(self.schema.targets)), collinear)

    def penalised(self, alphas: Floats, filters: Filters, outline: Outline) -> Estimate:
        return self._iterated(alphas, "min_norm")

    def _iterated(self, alphas: Floats, collinear: str) -> Estimate:
        system, count = self.system, self.system.predictors
        aliased, notes = constant_terms(self.moments, self.schema)
        solvers = {alpha: Solver(system, alpha) for alpha in alphas.tolist()}
        is_collinear = any(solver.is_collinear for solver in solvers.values())
        if collinear == "raise" and (is_collinear or aliased):
            raise InputError(
                "Some sparse columns are constant or collinear. Remove them, or use "
                "collinear='min_norm'."
            )
        if is_collinear:
            text = "The columns are collinear, so these are the minimum-norm coefficients."
            notes.insert(0, Note(text, warns=True))
        found = [solvers[alpha].accurate(target) for target, alpha in enumerate(alphas.tolist())]
        vectors, errors = zip(*found, strict=True)
        plane, coef = plane_through_means(self.moments, np.array(vectors)[:, :count], self.schema)
        residual = np.sqrt([system.squared_residual(vector) for vector in vectors])
        text = (
            f"Over {MOST_FACTORED:,} sparse columns are solved iteratively, which gives no rank, "
            "degrees of freedom or standard errors."
        )
        answer = Answer(plane, coef, residual, max(errors))
        variation = np.sqrt(system.squares[count:])
        return Estimate(answer, variation, math.nan, math.nan, (*notes, Note(text)), aliased)
