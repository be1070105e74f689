"""Wald tests of linear restrictions that are written as text."""

import ast
import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np
from scipy import special

from leastwise.kernels.arrays import Array, Floats
from leastwise.linalg.rank import split_off
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.results.distributions import chi2_tail
from leastwise.results.statistics import ByTarget, Statistics
from leastwise.rows.block import Schema
from leastwise.rows.moments import column_norms
from leastwise.support.errors import InputError, suggestion
from leastwise.support.names import squeezed
from leastwise.support.threads import serial_blas

# A restriction this near the span of the others adds nothing.
_REDUNDANT = 1e-13
_IMPLIED = 1e-9  # Its constant must then follow from theirs to within this share.
NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_NUMBER_OR_SYMBOL = re.compile(rf"{NUMBER}|[-+*/(),]|==?")
_ADVICE = "Write equations such as 'a = b, 2*c = 1', or give a term's name to test all its columns."


class WaldTest(NamedTuple):
    """An F test on (`df`, `df_resid`) or, where `df_resid` is infinite, a χ² test on `df`."""

    statistic: ByTarget
    pvalue: ByTarget
    df: int
    df_resid: float

    def __str__(self) -> str:
        name = (
            f"χ²({self.df})"
            if math.isinf(self.df_resid)
            else f"F({self.df}, {round(self.df_resid, 1):.12g})"
        )
        pairs = zip(np.atleast_1d(self.statistic), np.atleast_1d(self.pvalue), strict=True)
        return "; ".join(f"{name} = {value:.4g}, p = {p:.3g}" for value, p in pairs)


def column_sizes(matrix: Floats) -> Floats:
    """What to divide the columns by for unit length. That is one for a column of zeros."""
    norms = column_norms(matrix)
    return np.where(norms == 0, 1.0, norms)


def wald_test(fit: Statistics, hypothesis: str, places: Mapping[str, range]) -> WaldTest:
    """Test each target's coefficients. The result is NaN where the data cannot answer."""
    errors, coef, schema = fit._errors("test"), fit.solution.coef, fit.encoder.schema
    if not isinstance(hypothesis, str):
        raise InputError("Write the hypothesis as text, such as 'a = b, c = 0'.")
    restrictions = read_restrictions(hypothesis, places, dropped=np.isnan(coef[0]))
    if errors is None:
        unknown = schema.by_target(np.full(len(coef), np.nan))
        return WaldTest(unknown, unknown, len(restrictions), cast(float, fit.df_resid))
    with serial_blas:
        restrictions = not_yet_met(fit, restrictions)
        return fit._joint_test(joint_test(restrictions, coef, errors, schema), restrictions)


def not_yet_met(fit: Statistics, restrictions: Floats) -> Floats:
    """The restrictions, without those that only repeat the fit's constraints. If there are no
    others they all stay, and the test is undefined."""
    errors, rows = fit.solution.uncertainty, restrictions[:, :-1]
    if errors is None or not fit.spec.constraints:
        return restrictions
    levels, points = errors.coefficient_functions(rows, fit.encoder.schema.base)
    whitened = errors.whiten(levels, points)
    coef = np.column_stack([np.nan_to_num(fit.solution.coef), np.ones(len(fit.targets))]).T
    holds = (np.abs(restrictions @ coef) <= _IMPLIED * np.abs(restrictions) @ np.abs(coef)).all(
        axis=1
    )
    met = holds & errors.held(points, whitened) & ~errors.undefined(points, whitened)
    met &= ~rows[:, list(fit.solution.aliased)].any(axis=1)
    if errors.unsupported is not None:
        met &= ~rows[:, errors.unsupported].any(axis=1)
    return restrictions if met.all() else restrictions[~met]


def joint_test(restrictions: Floats, coef: Floats, errors: Uncertainty, schema: Schema) -> WaldTest:
    """The test of rows [a, c], each of which says that a·coef + c = 0."""
    statistic, count, df = _chi2_statistic(restrictions, coef, errors, schema.base)
    test = chi2_as_test(statistic, count, df, errors)
    return WaldTest(schema.by_target(test.statistic), schema.by_target(test.pvalue), *test[2:])


def f_test(statistic: ByTarget, count: int, df: float) -> WaldTest:
    """The test whose statistic follows F(`count`, `df`)."""
    return WaldTest(statistic, special.fdtrc(count, df or math.nan, statistic), count, df)


def chi2_as_test(statistic: Floats, count: int, df: float, errors: Uncertainty) -> WaldTest:
    """The test of squared distances in `count` directions, whose errors have `df`."""
    if math.isinf(df):
        return WaldTest(statistic, chi2_tail(statistic, count), count, df)
    statistic = statistic / count
    # Hotelling's T², for a covariance that is itself this uncertain.
    if errors.leverages or errors.wishart:
        statistic, df = statistic * (1 - (count - 1) / df), df - count + 1
        if not df > 0:
            statistic, df = statistic * np.nan, 0.0
    return f_test(statistic, count, df)


def degrees_along(errors: Uncertainty, directions: Floats) -> float:
    """The degrees of freedom of the covariance along some whitened directions."""
    degrees = (float(own.degrees(directions[None])[0]) for own in errors.leverages)
    return min(degrees, default=errors.df)


def noise_along(errors: Uncertainty, directions: Floats) -> Floats:
    """For each target, F such that scale²·FᵀF is the covariance along some orthonormal whitened
    directions."""
    if errors.bias is not None:
        _, sizes, axes = np.linalg.svd(errors.bias @ directions, full_matrices=False)
        directions = directions @ (axes.T / sizes @ axes)
    if errors.middle is None:
        return np.broadcast_to(directions, (len(errors.scale), *directions.shape))
    return errors.middle @ directions


def with_stand_ins(
    text: str, places: Mapping[str, Sequence[int]], symbols: re.Pattern[str], advice: str
) -> tuple[str, list[Sequence[int]]]:
    """The text as code to parse, with v0, v1, ... for its names, and the columns of each of those.
    All else in it must be `symbols`."""
    by_spelling = {squeezed(name): columns for name, columns in places.items()}
    # Names that differ only in their spacing are told apart when they are written exactly.
    spellings = sorted({*by_spelling, *places}, key=len, reverse=True)
    rest, code = text.strip(), []
    used: list[Sequence[int]] = []
    while rest:
        name, length = _leading_name(rest, spellings)
        symbol = symbols.match(rest)
        if name is not None and (symbol is None or length >= symbol.end()):
            code.append(f"v{len(used)}")
            used.append(places.get(name) or by_spelling[squeezed(name)])
        elif symbol:
            length = symbol.end()
            code.append("==" if symbol[0] == "=" else symbol[0])
        elif rest[0] in "<>!^":
            raise InputError(f"{text!r} cannot be read at {rest[0]!r}. {advice}")
        else:
            word = re.split(r"\s*[=,+*/]", rest)[0]
            raise InputError(f"The fit has no term {word!r}. {suggestion(word, places)} {advice}")
        rest = rest[length:].lstrip()
    return " ".join(code), used


def read_restrictions(text: str, places: Mapping[str, Sequence[int]], dropped: Array) -> Floats:
    """Rows [a, c] for each restriction a·coef + c = 0. `places` gives the columns of each name,
    and `dropped` says of each coefficient whether it was."""
    code, used = with_stand_ins(text, places, _NUMBER_OR_SYMBOL, _ADVICE)
    try:
        parts = ast.parse(f"[{code}]", mode="eval").body.elts  # type: ignore[attr-defined]
        with np.errstate(all="raise"):
            equations = [rows for part in parts for rows in _equations(part, used, len(dropped))]
            return np.vstack([_remaining(rows, dropped) for rows in equations])
    except SyntaxError, ValueError, FloatingPointError, RecursionError, AttributeError:
        raise InputError(f"{text!r} is not a set of linear restrictions. {_ADVICE}") from None


def _remaining(rows: Floats, dropped: Array) -> Floats:
    """One equation's restrictions on the columns that a term still has. If it has none, they all
    stay, and the test is undefined."""
    gone = rows[:, :-1][:, dropped].any(axis=1)
    return rows if gone.all() else rows[~gone]


def _leading_name(text: str, spellings: Sequence[str]) -> tuple[str | None, int]:
    tight = squeezed(text)
    for name in spellings:
        if text.startswith(name):
            length = len(name)
        elif name and tight.startswith(name):
            length = next(n for n in range(len(text) + 1) if len(squeezed(text[:n])) >= len(name))
            if text[length:].startswith("`"):
                length += 1
        else:
            continue
        if not re.match(r"[\w.\[:]", text[length:]):
            return name, length
    return None, 0


def _equations(tree: ast.expr, used: Sequence[Sequence[int]], width: int) -> list[Floats]:
    def linear(node: ast.expr) -> Floats:
        match node:
            case ast.Name(id=name):
                columns = list(used[int(name[1:])])
                rows = np.zeros((len(columns), width + 1))
                rows[np.arange(len(columns)), columns] = 1.0
                return rows
            case ast.Constant(value=int() | float() as value):
                return np.eye(1, width + 1, width) * value
            case ast.UnaryOp(sign, operand):
                return -linear(operand) if isinstance(sign, ast.USub) else linear(operand)
            case ast.BinOp(left, ast.Add() | ast.Sub() as sign, right):
                return linear(left) + (1 if isinstance(sign, ast.Add) else -1) * linear(right)
            case ast.BinOp(left, ast.Mult() | ast.Div() as sign, right):
                a, b = linear(left), linear(right)
                if not b[:, :-1].any():
                    return a * b[0, -1] if isinstance(sign, ast.Mult) else a / b[0, -1]
                if not a[:, :-1].any() and isinstance(sign, ast.Mult):
                    return b * a[0, -1]
        raise ValueError

    if not isinstance(tree, ast.Compare):
        return [linear(tree)]
    return [linear(tree.left) - linear(side) for side in tree.comparators]


def independent_restrictions(
    restrictions: Floats, whitened: Floats, coef: Floats
) -> list[int] | None:
    """The restrictions that the earlier ones do not imply. None if they contradict the constraints
    that `coef` obeys."""
    kept: list[int] = []
    directions, sizes = np.zeros((0, len(whitened))), column_sizes(whitened)
    whitened, scaled = whitened / sizes, restrictions / sizes[:, None]
    for n, column in enumerate(whitened.T):
        _, rest = split_off(directions, column)
        if np.linalg.norm(rest) > _REDUNDANT * np.linalg.norm(column):
            directions = np.vstack([directions, rest / np.linalg.norm(rest)])
            kept.append(n)
            continue
        mix = np.linalg.lstsq(whitened[:, kept], column, rcond=0)[0]
        left, parts = scaled[n] - mix @ scaled[kept], np.abs(mix) @ np.abs(scaled[kept])
        rounding = _IMPLIED * (parts + np.abs(scaled[n]))
        if np.abs(left[:-1]).max() > rounding[:-1].max():  # What is left is a constraint's row.
            points = np.column_stack([np.nan_to_num(coef), np.ones(len(coef))])
            if (np.abs(points @ left) > np.abs(points) @ rounding).any():
                return None
        elif abs(left[-1]) > rounding[-1]:
            raise InputError(f"Restriction {n + 1} contradicts those before it. Remove it.")
    if not kept:
        raise InputError("The hypothesis restricts no coefficient. Name at least one term.")
    return kept


def _chi2_statistic(
    restrictions: Floats, coef: Floats, errors: Uncertainty, base: Floats
) -> tuple[Floats, int, float]:
    """Each target's squared distance from the restrictions, in standard errors, their number, and
    the degrees of freedom of those errors."""
    rows = restrictions[:, :-1]
    levels, points = errors.coefficient_functions(rows, base)
    whitened = errors.whiten(levels, points)
    statistic, count, df = np.full(len(coef), np.nan), len(rows), errors.df
    absent = (errors.inverse.reach == 0) & rows[:, 1:].any(axis=0)
    if errors.dependence is not None:
        absent[errors.dependence.dependent] = False
    if errors.unsupported is not None:
        absent = np.append(absent, rows[:, errors.unsupported])
    absent = np.append(absent, errors.held(points, whitened) & rows.any(axis=1))
    testable = not absent.any() and not errors.undefined(points, whitened).any()
    if testable and (kept := independent_restrictions(restrictions, whitened, coef)):
        gaps, count = np.nan_to_num(coef) @ rows[kept].T + restrictions[kept, -1], len(kept)
        # Orthogonal restrictions keep the digits that inverting their covariance would lose.
        lengths = column_norms(whitened[:, kept])  # Or units would choose the pivots.
        directions, triangle = np.linalg.qr(whitened[:, kept] / lengths)
        images, df = noise_along(errors, directions), degrees_along(errors, directions)
        for t, (gap, image) in enumerate(zip(gaps, images, strict=True)):
            if np.isfinite(image).all():
                _, sizes, axes = np.linalg.svd(image, full_matrices=False)
                if sizes[-1] > errors.resolution:
                    with np.errstate(divide="ignore", invalid="ignore"):
                        standard = (
                            axes @ np.linalg.solve(triangle.T, gap / lengths) / errors.scale[t]
                        )
                    statistic[t] = np.square(standard / sizes).sum()
    return statistic, count, df
