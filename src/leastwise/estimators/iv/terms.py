"""What the user gives, as one model with every column; and that model cut down again to a stage's."""

import keyword
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

lazy import dask.array as da

from leastwise.data.formula.design import Design
from leastwise.data.formula.parsing import Factor, parse
from leastwise.data.formula.parts import parts_of
from leastwise.data.formula.syntax import Shifted, column
from leastwise.data.frames import Frame, is_dask, require_aligned
from leastwise.data.sides import side_columns
from leastwise.data.sources import position_names
from leastwise.data.sparse import is_sparse_matrix
from leastwise.support.brackets import split_at
from leastwise.support.errors import InputError, counted, listing

type Term = tuple[Factor, ...]

_FORM = "Write 'y ~ x | price ~ tax' or, with fixed effects, 'y ~ x | firm | price ~ tax'."
_CALL = re.compile(r"[\w.]+\(.*\)")


class Model(NamedTuple):
    """The X of the joint model, and the names of the terms in it that are not exogenous."""

    joint: Any
    endogenous: tuple[str, ...]
    instruments: tuple[str, ...]


def term_name(term: Term) -> str:
    return ":".join(factor.name for factor in term)


def _formula(text: str, *added: str) -> str:
    """The main part of a formula with some sums of terms added, and its effects."""
    main, effects, _ = parts_of(text)
    sums = [f"({own})" if "-" in own else own for own in added]
    return " + ".join([main, *sums]) + (f" | {effects}" if effects else "")


def _sides(text: str) -> list[str]:
    """The texts of the endogenous terms and of the instruments."""
    sides = split_at("~", parts_of(text).instruments)
    if len(sides) != 2 or not all(sides):
        raise InputError(
            f"The formula {text!r} does not name endogenous terms and instruments. {_FORM}"
        )
    return sides


def _refuse_repeats(names: Sequence[str], role: str) -> None:
    if names and role == "instrument":
        raise InputError(
            f"Both an instrument and a regressor: {listing(names)}. An instrument must be left out "
            "of the model itself, and exogenous terms already serve as their own. Remove one."
        )
    if names:
        raise InputError(f"Both exogenous and endogenous: {listing(names)}. Give each only once.")


def _columns(term: Term) -> set[str]:
    return {name for factor in term for name in factor.node.columns()}


def _refuse_tainted(exogenous: Sequence[Term], endogenous: Sequence[Term]) -> None:
    """Refuse an exogenous term that is made from an endogenous column, as its square is. A column is
    endogenous if some endogenous term uses no other, unless it is itself an exogenous term."""
    columns = {name for own in map(_columns, endogenous) if len(own) == 1 for name in own}
    columns -= set(map(term_name, exogenous))
    for term in exogenous:
        if tainted := _columns(term) & columns:
            raise InputError(
                f"{term_name(term)!r} is among the exogenous terms, but is made from the endogenous "
                f"{min(tainted)!r}. Move it beside that, with an instrument of its own, as in "
                "'y ~ x | price + price:x ~ tax + tax:x'. If it is exogenous all the same, make it a "
                "column of the data."
            )


@lru_cache(maxsize=128)
def from_formula(text: str) -> Model:
    """The joint model of a formula in parts."""
    sides, main = _sides(text), parts_of(text).main
    left, *right = split_at("~", main)
    exogenous = parse(main, ())
    endogenous, instruments = (parse(f"{left} ~ {side}", ()) for side in sides)
    for own, side in zip((endogenous, instruments), sides, strict=True):
        if not (own.terms and own.intercept) or own.offset or own.removed or _has_dot(side):
            raise InputError(
                f"{side!r} must be a sum of named terms. The intercept and any offset belong to "
                f"the first part. {_FORM}"
            )
    later = endogenous.terms + instruments.terms
    computed = any(len(term) > 1 or term[0].node.operation != "column" for term in later)
    if computed and _has_dot("".join(right)):
        raise InputError(
            "`.` cannot tell which columns are exogenous when an endogenous term or an instrument "
            "is computed from them. Name the exogenous terms."
        )
    seen = {frozenset(factor.node for factor in term) for term in exogenous.terms}
    responses = {frozenset([factor.node]) for factor in exogenous.responses}
    for own, role in ((endogenous, "endogenous"), (instruments, "instrument")):
        names = {frozenset(factor.node for factor in term): term_name(term) for term in own.terms}
        for key in names.keys() & responses:
            raise InputError(f"{names[key]!r} is the response, so it cannot be a term too. {_FORM}")
        _refuse_repeats([name for key, name in names.items() if key in seen], role)
        seen |= names.keys()
    _refuse_tainted(exogenous.terms, endogenous.terms)
    names_of = (tuple(map(term_name, own.terms)) for own in (endogenous, instruments))
    return Model(_formula(text, *sides), *names_of)


def _has_dot(terms: str) -> bool:
    return bool(re.search(r"(^|[\s+(*:])\.($|[\s+\-)*:])", re.sub(r"`[^`]*`", "x", terms)))


def from_arrays(exogenous: Any, y: Any, endogenous: Any, instruments: Any) -> Model:
    """The joint model of arrays or frames. Columns in memory are not copied."""
    if endogenous is None or instruments is None:
        raise InputError(
            f"iv needs both `endogenous` and `instruments`, or a formula that names them. {_FORM}"
        )
    given = {"x": exogenous, "endogenous": endogenous, "instrument": instruments}
    given = {stem: values for stem, values in given.items() if values is not None}
    if any(map(is_sparse_matrix, given.values())):
        raise InputError("iv cannot take sparse input. Pass .toarray(), or give `absorb`.")
    if any(map(is_dask, given.values())):
        return _from_dask(given)
    require_aligned(y, *given.values())
    sides = {stem: side_columns(stem, values)[0] for stem, values in given.items()}
    columns: dict[str, Any] = {}
    for stem, own in sides.items():
        _refuse_repeats([name for name in own if name in columns], stem)
        if not own and stem != "x":
            raise InputError("`endogenous` and `instruments` each need at least one column.")
        columns |= own
    lengths = {stem: len(next(iter(own.values()))) for stem, own in sides.items() if own}
    if len(set(lengths.values())) > 1:
        found = ", ".join(f"{stem} has {counted(n, 'row')}" for stem, n in lengths.items())
        raise InputError(f"The inputs differ in length: {found}. Give each the same rows.")
    frame = Frame([*columns], lengths["endogenous"], [*columns.values()].__getitem__)
    return Model(frame, tuple(sides["endogenous"]), tuple(sides["instrument"]))


def _from_dask(given: dict[str, Any]) -> Model:
    if any(hasattr(values, "columns") for values in given.values()):
        raise InputError(f"With Dask frames, iv needs a formula and one frame. {_FORM}")
    arrays = {stem: da.asarray(values) for stem, values in given.items()}
    names = {stem: tuple(position_names(stem, own.shape[1:])) for stem, own in arrays.items()}
    matrices = [own if own.ndim > 1 else own[:, None] for own in arrays.values()]
    joint = da.concatenate(matrices, axis=1, allow_unknown_chunksizes=True).rechunk({1: -1})
    frame = joint.to_dask_dataframe(columns=[name for own in names.values() for name in own])
    return Model(frame, names["endogenous"], names["instrument"])


def _spelled(factor: Factor) -> str:
    """A factor as a formula would have it."""
    name, (operation, _, value) = factor
    if operation == "column" and name == value and not isinstance(value, Shifted):
        return name if name.isidentifier() and not keyword.iskeyword(name) else f"`{name}`"
    return name if _CALL.fullmatch(name) else f"{{{name}}}"


def _narrowed(joint: Design, text: str | None, names: Sequence[str], **changes: Any) -> Design:
    """The joint design with other `changes` to its formula. Its columns must have these `names`."""
    formula = replace(joint.formula, **changes)
    design = replace(
        joint,
        formula=formula,
        text=text,
        single=len(formula.responses) == 1 and (joint.single or "responses" in changes),
        states={node: joint.states[node] for node in formula.learners},
        levels={f: levels for f, levels in joint.levels.items() if f in formula.factors},
        times=tuple(name for name in joint.times if name in formula.columns()),
        extent=None,
        timeline=joint.timeline if formula.shifts else None,
    )
    if list(design.schema.predictors) != list(names):
        raise InputError(
            "The endogenous terms and the instruments span a column in common, such as the constant "
            f"or a category's levels, so {listing(sorted({*design.schema.predictors} ^ {*names}))} "
            "cannot be placed. Add what they share to the exogenous terms."
        )
    return design


def _terms(
    joint: Design, leading: Sequence[str], others: Sequence[str]
) -> tuple[list[Term], list[str]]:
    """The exogenous terms and then the `leading` ones, and their columns' names in the joint model."""
    by_name = {term_name(term): term for term in joint.formula.terms}
    chosen = [name for name in by_name if name not in (*leading, *others)] + list(leading)
    names = [joint.schema.predictors[j] for name in chosen for j in joint.term_columns[name]]
    return [by_name[name] for name in chosen], names


def second_design(joint: Design, model: Model, text: str | None) -> Design:
    """The design of the fit, which reads no instruments."""
    terms, names = _terms(joint, model.endogenous, model.instruments)
    return _narrowed(joint, text and _formula(text, _sides(text)[0]), names, terms=tuple(terms))


def first_designs(joint: Design, model: Model, text: str | None) -> dict[str, Design]:
    """The design of each endogenous column's first stage. A column that no single expression gives,
    such as a level of a category, is known by its name alone."""
    terms, names = _terms(joint, model.instruments, model.endogenous)
    right = " + ".join(":".join(map(_spelled, term)) for term in terms)
    if text is not None:
        main, effects, _ = parts_of(text)
        right = right if parse(main, ()).intercept else f"0 + {right}"
        right = f"{right} | {effects}" if effects else right
    alone = {
        t[0].name: t[0] for t in joint.formula.terms if len(t) == 1 and t[0] not in joint.levels
    }
    designs = {}
    for j in (j for term in model.endogenous for j in joint.term_columns[term]):
        name = joint.schema.predictors[j]
        plain = name.replace("`", "'")
        response = alone.get(name, Factor(plain, column(plain)))
        changes = {"responses": (response,), "terms": tuple(terms), "offset": None}
        designs[name] = _narrowed(
            joint, text and f"{_spelled(response)} ~ {right}", names, **changes
        )
    return designs
