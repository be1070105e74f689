"""A solution as it is saved. Kernels trust every shape that is checked on the way in."""

import math
from functools import cache, partial
from typing import Annotated, Any, get_type_hints

import numpy as np

from leastwise.linalg.conditioning import Inverse
from leastwise.linalg.uncertainty import LowRankUncertainty, Uncertainty
from leastwise.results.record import called
from leastwise.results.solution import Solution, Spec
from leastwise.results.statistics import Statistics
from leastwise.results.storage.codecs import Codec, checked, dump, either, fields, record, restore
from leastwise.rows.block import Schema
from leastwise.rows.fields import (
    BlasFloats,
    Count,
    PerPredictor,
    PerTarget,
    Sizes,
    Unsaved,
    must,
    require,
    shape,
)
from leastwise.rows.moments import Moments, Tally
from leastwise.rows.survey import HIGH, LOW

# Past this many predictors an SVD would be most of the time of a save, so what can wait does.
_QUICK_SVD = 200
_DEFERRED = "deferred"
_ROUNDING_SLACK = 2.0


def _within_extremes(moments: Moments) -> bool:
    """Whether rows between the columns' extremes could give this factor. LAPACK may never return
    from one that overflows."""
    entries = np.abs(moments.factor).max(axis=0, initial=0.0)
    entries[moments.predictors :] = np.maximum(entries[moments.predictors :], moments.leftover)
    largest = np.abs(moments.survey[[LOW, HIGH]]).max(axis=0)
    with np.errstate(over="ignore"):
        return bool((entries <= _ROUNDING_SLACK * math.sqrt(moments.tally.weight) * largest).all())


_TALLY = checked(
    Tally, must(lambda t: 0 < t.rows <= t.nobs < 2**63, "has an impossible number of rows")
)
_MOMENTS = checked(
    record(Moments, tally=_TALLY), must(_within_extremes, "exceeds its columns' extremes")
)
_RANK = Count | Annotated[float, must(math.isnan, "is no rank")]
# Of the optional fields it has only `constant`, and its inverse has no norms for the targets.
_LOW_RANK = record(
    LowRankUncertainty,
    "low_rank",
    inverse=record(
        Inverse, root=Annotated[BlasFloats, shape("predictors", "directions")], norms=PerPredictor
    ),
    **dict.fromkeys(Uncertainty._field_defaults.keys() - {"constant"}, Unsaved[Any]),
)


def _deferrable(hint: Any) -> Codec:
    return Codec(
        Any,
        (),
        lambda value: value if value is _DEFERRED else dump(value, hint),
        lambda stored, sizes: _DEFERRED if stored == _DEFERRED else restore(stored, hint, sizes),
    )


@cache
def _codec(spec: type[Spec]) -> Codec:
    """Of one estimator's solutions. Its details are what its class of fit adds to `Statistics`."""
    shared, declared = get_type_hints(Statistics), get_type_hints(spec.result, include_extras=True)
    return record(
        Solution,
        tally=_TALLY,
        rank=_deferrable(_RANK),
        uncertainty=either(record(Uncertainty, "factor"), _LOW_RANK, None),
        moments=either(_MOMENTS, None),
        details=fields({n: _deferrable(hint) for n, hint in declared.items() if n not in shared}),
        centred=PerTarget | None,
    )


def write_solution(solution: Solution, spec: Spec, schema: Schema) -> Any:
    """What was put off until its first use is worked out now, unless it is slow and can wait."""
    slow = solution.moments is not None and solution.moments.predictors > _QUICK_SVD
    can_wait = spec.deferred(solution, schema) if slow and solution.effects is None else {}
    values = {
        name: _DEFERRED if name in can_wait and isinstance(value, partial) else called(value)
        for name, value in {"rank": solution.rank, **solution.details}.items()
    }
    rank, centred = values.pop("rank"), called(solution.centred)
    return dump(solution._replace(rank=rank, details=values, centred=centred), _codec(type(spec)))


def read_solution(stored: Any, spec: Spec, schema: Schema, sizes: Sizes) -> Solution:
    """The solution, with a `partial` for whatever was deferred."""
    solution = restore(stored, _codec(type(spec)), sizes, "solution")
    values = {"rank": solution.rank, **solution.details}
    if deferred := {name for name, value in values.items() if value is _DEFERRED}:
        require(solution.moments is not None, "lacks the moments that its deferred details need")
        later = spec.deferred(solution, schema)
        require(deferred <= later.keys(), "defers what cannot be found again")
        values |= {name: later[name] for name in deferred}
    return solution._replace(rank=values.pop("rank"), details=values)
