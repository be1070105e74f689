"""The part of a solution that all estimators share. Kernels trust every shape that is checked here."""

import math

import numpy as np

from leastwise.linalg.conditioning import Inverse
from leastwise.linalg.rank import Dependence
from leastwise.linalg.span import FREE_PROBES, LENGTH_PROBES, Span
from leastwise.linalg.uncertainty import LowRankUncertainty, Uncertainty
from leastwise.results.solution import Note, Solution
from leastwise.results.statistics import called
from leastwise.results.storage import codecs as c
from leastwise.rows.moments import Moments, Tally
from leastwise.rows.residuals import Plane
from leastwise.rows.survey import HIGH, LOW

_SURVEY_ROWS = 8
_ROUNDING_SLACK = 2.0


def _places(length: str | None, axis: str) -> c.Codec:
    return c.within(c.array(length, types=("int64",)), axis)


def _inverse(norms: str, keep_order: bool) -> c.Codec:
    return c.record(
        Inverse,
        root=c.array("predictors", "directions", keep_order=keep_order),
        norms=c.array(norms),
        reach=c.array("predictors"),
        amplification=c.MAGNITUDE,
    )


def _within_extremes(moments: Moments) -> bool:
    """Whether rows between the columns' extremes could give this factor. LAPACK may never return
    from one that overflows."""
    entries = np.abs(moments.factor).max(axis=0, initial=0.0)
    entries[moments.predictors :] = np.maximum(entries[moments.predictors :], moments.leftover)
    largest = np.abs(moments.survey[[LOW, HIGH]]).max(axis=0)
    with np.errstate(over="ignore"):
        return bool((entries <= _ROUNDING_SLACK * math.sqrt(moments.tally.weight) * largest).all())


_TALLY = c.where(
    c.record(
        Tally,
        rows=c.COUNT,
        nobs=c.COUNT,
        weight=c.POSITIVE,
        log_weight=c.REAL,
        checksum=c.COUNT,
        weightless=c.COUNT,
        incomplete=c.COUNT,
        gaps=c.named(c.COUNT),
        order=c.optional(c.COUNT),
    ),
    lambda tally: 0 < tally.rows <= tally.nobs < 2**63,
    "has an impossible number of rows",
)
_DEPENDENCE = c.record(
    Dependence,
    basis=_places("basis", "predictors"),
    dependent=_places("dependent", "predictors"),
    multiples=c.array("basis", "dependent", keep_order=True),
    noise=c.array("dependent"),
)
_CENTRE_AND_SCALE = {
    "origin": c.array("columns"),
    "mean": c.array("columns"),
    "level_root": c.MAGNITUDE,
    "scale": c.array("targets"),
    "df": c.NUMBER,
    "label": c.TEXT,
}
_FACTOR = c.record(
    Uncertainty,
    **_CENTRE_AND_SCALE,
    inverse=_inverse("columns", keep_order=False),
    middle=c.optional(c.array("targets", "1+directions", "1+directions", keep_order=True)),
    dependence=c.optional(_DEPENDENCE),
    blind=c.optional(c.array(None, "1+directions", keep_order=True)),
    resolution=c.MAGNITUDE,
    constant=c.optional(_places(None, "predictors")),
    unsupported=c.optional(_places(None, "1+predictors")),
)
_LOW_RANK = c.record(
    LowRankUncertainty, **_CENTRE_AND_SCALE, inverse=_inverse("predictors", keep_order=True)
)
# Moments with `row_roots` are the rows themselves, and no solution keeps those.
_MOMENTS = c.record(
    Moments,
    tally=_TALLY,
    survey=c.finite(c.array(_SURVEY_ROWS, "columns")),
    factor=c.finite(c.array("predictors", "columns")),
    leftover=c.finite(c.array("targets")),
)
_BY_TARGET = c.optional(c.array("targets"))
_SPAN = c.record(
    Span,
    origin=c.array("predictors"),
    probes=c.array(FREE_PROBES + LENGTH_PROBES, "1+predictors"),
    floor=c.MAGNITUDE,
)

RANK = c.where(
    c.NUMBER, lambda rank: math.isnan(rank) or (type(rank) is int and rank >= 0), "is no rank"
)


def solution_codec(rank: c.Codec, details: c.Codec) -> c.Codec:
    """A solution, given the two parts that an estimator may leave until they are asked for."""
    return c.record(
        Solution,
        plane=c.record(
            Plane, origin=c.array("columns"), terms=c.array(2, "targets", "1+predictors")
        ),
        coef=c.array("targets", "1+predictors"),
        tally=_TALLY,
        residual=c.array("targets"),
        variation=c.array("targets"),
        rank=rank,
        parameters=c.either(
            np.ndarray, dict, c.array("targets", types=("float64", "int64")), c.NUMBER
        ),
        error=c.MAGNITUDE,
        uncertainty=c.optional(
            c.variant(factor=(Uncertainty, _FACTOR), low_rank=(LowRankUncertainty, _LOW_RANK))
        ),
        moments=c.optional(c.where(_MOMENTS, _within_extremes, "exceeds its columns' extremes")),
        notes=c.sequence(c.record(Note, text=c.TEXT, warns=c.FLAG)),
        aliased=c.within(c.sequence(c.COUNT), "1+predictors"),
        details=details,
        scale=_BY_TARGET,
        span=c.optional(_SPAN),
        centred=c.Codec(lambda value: _BY_TARGET.write(called(value)), _BY_TARGET.read),
    )
