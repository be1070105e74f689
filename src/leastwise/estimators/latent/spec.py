"""The options of a regression on components, and the choice of their number."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from leastwise.fitting.options import component_counts, flag, fold_plan
from leastwise.kernels.arrays import Array, Floats
from leastwise.linalg.factor import Factor
from leastwise.linalg.summary import extended, in_range, summarise
from leastwise.results.solution import Solution, Spec
from leastwise.rows.block import Source
from leastwise.rows.fields import Count, below, one_of
from leastwise.selection.counts import RULES, choose_counts
from leastwise.selection.folds import Folds, split
from leastwise.selection.validation import Path
from leastwise.support.errors import InputError, Note, counted, require_choice


@dataclass(frozen=True, kw_only=True)
class OnComponents[Result](Spec[Result]):
    """k is the one of `counts`, or is chosen by `folds` among `counts` or, with none, among all."""

    known_noise: bool = False
    counts: Annotated[tuple[Count, ...], below("1+predictors")] = ()
    folds: Folds | None = None
    rule: Annotated[str, one_of(RULES)] = "stable"
    standardize: bool = False
    shares_count = False  # Whether all the targets have the same k.
    inference = "none"
    instead = "Use lw.bayes for credible intervals."

    @property
    def headline(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("k",) if self.folds is None else ("k", "rmsecv")

    @property
    def multiplies_rows(self) -> bool:
        return self.folds is not None

    def solve(self, source: Source) -> Solution:
        schema = source.schema
        if self.counts and max(self.counts) > len(schema.predictors):
            raise InputError(
                f"k={max(self.counts)} is more than the {counted(len(schema.predictors), 'predictor')}. "
                "Ask for fewer components."
            )
        if self.folds is None:
            counts = np.full(len(schema.targets), self.counts) if self.counts else None
            factor = summarise(source, self.standardize, with_residual=True, latent=True)
            return self._solution(in_range(factor, with_targets=True), counts)
        factor, splits = split(source, self.folds, self.standardize)
        factor = in_range(factor, with_targets=True)
        choice = choose_counts(
            self._placed, self.counts, self.rule, self.folds, factor, splits, self.shares_count
        )
        return self._solution(factor, *choice)

    def update(self, earlier: Solution, source: Source) -> Solution:
        # A k that was asked for, but that the first rows could not supply, still stands.
        k = self.counts[0] if len(self.counts) == 1 else earlier.details["k"]
        counts = np.full(len(source.schema.targets), k)
        factor = extended(earlier.moments, source, self.standardize)
        return self._solution(in_range(factor, with_targets=True), counts)

    @abstractmethod
    def _placed(self, factor: Factor, count: int, rows: Floats) -> tuple[Floats, Floats]:
        """Held-out rows among the first `count` components, as a `Placer` gives them."""

    @abstractmethod
    def _solution(
        self,
        factor: Factor,
        counts: Array | None,
        path: Path | None = None,
        notes: Sequence[Note] = (),
    ) -> Solution:
        """The fit with each target's number of components."""


def checked_options(
    k: Any, folds: Any, seed: Any, rule: str, standardize: Any, sigma: Any, fixed: bool = False
) -> tuple[dict[str, Any], Any]:
    """The fields of an `OnComponents`, and the rows' fold labels if there are any. `fixed` says that
    some other option settles k."""
    require_choice("rule", rule, RULES)
    counts = component_counts(k)
    if not fixed and len(counts) != 1:
        folds = 10 if folds is None else folds
    elif rule == "1se":
        raise InputError("`rule` applies only when k is cross-validated. Leave it out.")
    plan, labels = fold_plan(folds, seed)
    fields = {
        "known_noise": sigma is not None,
        "counts": counts,
        "folds": plan,
        "rule": rule,
        "standardize": flag("standardize", standardize),
    }
    return fields, labels
