"""The last stage of every fit: from an estimate to a solution that holds no rows."""

import math
from collections.abc import Mapping
from typing import Any

from leastwise.kernels.arrays import Floats
from leastwise.linalg.estimate import Estimate
from leastwise.linalg.factor import Factor
from leastwise.results.solution import Solution
from leastwise.support.errors import Note

_FEWEST_DIGITS = 6
_NO_DETAILS: Mapping[str, Any] = {}


def finish(
    factor: Factor,
    estimate: Estimate,
    details: Mapping[str, Any] = _NO_DETAILS,
    *,
    scale: Floats | None = None,
    explained: bool = False,
) -> Solution:
    """The solution, with a warning if few digits are right, unless a note has `explained` that."""
    answer, variation, rank, parameters, notes, aliased, uncertainty, span, _ = estimate
    if not (answer.error <= 10.0**-_FEWEST_DIGITS or explained):
        text = (
            f"Only about {max(0.0, -math.log10(answer.error)):.0f} digits of the coefficients are "
            "right, because the columns are so nearly dependent. Remove or combine some of them."
        )
        notes = (*notes, Note(text, warns=True))
    return Solution(
        plane=answer.plane,
        coef=answer.coef,
        tally=factor.moments.tally,
        residual=answer.residual,
        variation=variation,
        rank=rank,
        parameters=parameters,
        error=max(answer.error, answer.neglected),
        uncertainty=uncertainty,
        moments=factor.kept,
        notes=notes,
        aliased=aliased,
        details=details,
        scale=scale,
        span=span,
        centred=factor.centred_variation(rank),
    )
