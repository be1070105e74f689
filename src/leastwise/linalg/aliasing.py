"""Choosing among the solutions of a rank-deficient problem, and saying which terms are aliased."""

import math

import numpy as np

from leastwise.kernels.arrays import Floats
from leastwise.linalg.accuracy import Answer
from leastwise.linalg.planes import turned_about_means
from leastwise.linalg.rank import Basis, Dependence
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.rows.block import Schema, Source
from leastwise.rows.moments import Moments
from leastwise.rows.survey import HIGH, LOW
from leastwise.support.errors import InputError, Note, listing
lazy from leastwise.linalg.deficient import Deficient
lazy from leastwise.linalg.shortest import Shortener

COLLINEAR_CHOICES = ("min_norm", "drop", "raise")
BLURRED = 0.05  # Twenty ulps, which a few steps of arithmetic can leave.
_NAMED_SHARE = 0.1  # Of the worst column's blur.


def settle(
    collinear: str,
    moments: Moments,
    basis: Basis,
    answer: Answer,
    errors: Uncertainty,
    schema: Schema,
    source: Source | None = None,
) -> tuple[Answer, Uncertainty, tuple[int, ...], Note]:
    """From the answer on the independent columns: the one to report, and what is aliased.
    Give the `source` of a least-squares fit, so that the answer can be checked against it."""
    dependence, aliased = basis.dependence, 1 + basis.constant
    if collinear == "drop":
        if dependence is not None:
            aliased = np.union1d(aliased, 1 + dependence.dependent)
        answer.coef[:, aliased] = np.nan
    else:
        errors = errors._replace(dependence=dependence, constant=basis.constant)
    if collinear != "drop" and dependence is not None:
        aliased = np.union1d(aliased, 1 + dependence.involved())
        shorten = Shortener(dependence, basis.inverse.norms)
        slopes = shorten(answer.plane.slopes)
        plane, coef = turned_about_means(answer.plane, moments, slopes, schema)
        if schema.intercept and moves_intercept(dependence, errors, schema):
            aliased = np.r_[0, aliased]
        else:
            coef[:, 0] = answer.coef[:, 0]
        root, norms = basis.inverse.root, basis.inverse.norms[: moments.predictors]

        def solve(projections: Floats) -> Floats:
            return shorten((root @ projections).T / norms)

        problem = Deficient(moments, schema, basis, solve, shorten, np.ones(len(norms)))
        answer = answer._replace(plane=plane, coef=coef)
        answer = problem.checked(answer, source, np.arange(len(coef)))
    places = tuple(aliased.tolist())
    note = aliasing_note(collinear, places, basis.rank + schema.intercept, schema)
    if collinear == "drop" and (carriers := _carriers(basis, errors, schema)):
        note = Note(
            f"{note.text} The coefficient of {'each of ' if len(carriers) > 1 else ''}"
            f"{listing(carriers)} carries the effect of what was dropped too, and not its own alone."
        )
    return answer, errors, places, note


def _carriers(basis: Basis, errors: Uncertainty, schema: Schema) -> list[str]:
    """The kept terms that the dropped ones are combinations of."""
    dependence, names = basis.dependence, []
    if schema.intercept:
        centre = schema.base + errors.origin + errors.mean
        if centre[basis.constant].any() or moves_intercept(dependence, errors, schema):
            names.append("Intercept")
    if dependence is not None:
        names += [schema.predictors[j] for j in dependence.basis[dependence.multiples.any(axis=1)]]
    return names


def moves_intercept(dependence: Dependence | None, errors: Uncertainty, schema: Schema) -> bool:
    """Whether some dependence among the columns takes a constant as well."""
    intercept = np.eye(1, 1 + len(schema.predictors))
    levels, points = errors.coefficient_functions(intercept, schema.base)
    errors = errors._replace(dependence=dependence, blind=None)
    return bool(errors.undefined(points, errors.whiten(levels, points))[0])


def constant_terms(moments: Moments, schema: Schema) -> tuple[tuple[int, ...], list[Note]]:
    """For estimators that settle collinearity themselves: the predictors that say nothing at all."""
    low, count = moments.survey[LOW], len(schema.predictors)
    (flat,) = (low[:count] == moments.survey[HIGH, :count]).nonzero()
    places = [j for j in flat.tolist() if schema.intercept or not low[j]]
    return tuple(j + 1 for j in places), constant_notes(places, schema)


def constant_notes(places: list[int], schema: Schema) -> list[Note]:
    """What to say of the predictors at these places, which are constant."""
    if not places:
        return []
    return [Note(f"Constant, so given no slope: {listing(schema.predictors[j] for j in places)}.")]


def rounding_notes(basis: Basis, schema: Schema) -> list[Note]:
    """A warning about columns that stand apart by so few ulps that arithmetic could have made it."""
    if not math.hypot(*basis.blur) > BLURRED:
        return []
    places = np.flatnonzero(np.greater(basis.blur, _NAMED_SHARE * max(basis.blur))).tolist()
    text = (
        "Constant or collinear but for their last few bits, so their coefficients may be fitted to "
        f"rounding: {listing(schema.predictors[j] for j in places)}. Remove some."
    )
    return [Note(text, warns=True)]


def aliasing_note(collinear: str, aliased: tuple[int, ...], rank: int, schema: Schema) -> Note:
    """What to say about aliased terms. Raises if `collinear` asks for that."""
    names = listing(schema.predictors[j - 1] if j else "Intercept" for j in aliased)
    cause = f"The design has rank {rank:,} for {len(schema.predictors) + schema.intercept:,} terms"
    if collinear == "drop":
        return Note(f"{cause}. Dropped as constant or collinear with earlier terms: {names}.")
    cause += f". Constant or collinear: {names}."
    if collinear == "raise":
        raise InputError(f"{cause} Remove some, or pass collinear='min_norm' or 'drop'.")
    return Note(
        f"{cause} These are the minimum-norm coefficients, and have no standard errors. "
        "Remove some terms, or pass collinear='drop'.",
        warns=True,
    )
