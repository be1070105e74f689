"""Average marginal effects: the mean over rows of ∂ŷ/∂x, or of the change in ŷ between two levels.

ŷ is linear in the coefficients, so each is a linear function of them and its error is exact.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from decimal import localcontext
from functools import partial
from itertools import product
from typing import Any, cast

import numpy as np
lazy import pandas as pd

from leastwise.data.batches import as_stream
from leastwise.data.columns import Column, Level
from leastwise.data.converting import with_dates_read
from leastwise.data.formula.averages import Setting, category_of, compared_texts, totals_pass
from leastwise.data.formula.derivatives import has_slope
from leastwise.data.formula.design import Design
from leastwise.data.formula.levels import coding_of
from leastwise.data.formula.parsing import Factor, plain_formula
from leastwise.data.frames import as_frame, is_dask
from leastwise.data.labels import level_finder
from leastwise.data.opening import is_labels, open_with
from leastwise.data.rowoptions import is_effect
from leastwise.data.series import as_column
from leastwise.data.sources import TableSource
from leastwise.data.terms import is_among, is_term, term_of
from leastwise.kernels.arrays import Floats
from leastwise.results import functions
from leastwise.results.distributions import require_level
from leastwise.results.statistics import Statistics
from leastwise.support.errors import InputError, listing, suggestion
from leastwise.support.limits import require_room
from leastwise.support.threads import serial_blas
lazy from leastwise.data.distributed.inputs import names_of

_KINDS = {"number": "a number", "label": "text", "time": "a date, such as '2025-03-04'"}


def margins(
    fit: Statistics,
    variable: str,
    data: Any,
    at: Mapping[str, Any] | None,
    options: dict[str, Any],
    level: float,
) -> pd.DataFrame:
    """A row for each combination of the values in `at` and, of a category, for each other level."""
    fit._errors("margins")
    require_level(level)  # A bad level is refused before the rows are read.
    design = design_of(fit)
    if not isinstance(variable, str):
        raise InputError("Give one column's name and then the data, as in margins('age', data).")
    if variable in _columns_of_effects(fit):
        raise InputError(
            f"{variable!r} is part of a fixed effect, and those have no standard errors. Read "
            "`effects`, or put it among the terms instead."
        )
    _require_variable(design, variable)
    if not isinstance(at := {} if at is None else at, Mapping):
        raise InputError(
            "Give `at` as a dict of columns and their values, as in {'age': [30, 40]}."
        )
    axes = {name: _listed(design, name, values) for name, values in at.items()}
    factor = category_of(design, variable)
    if factor is None:
        _require_slope(design, variable)
        rows = _average_columns(fit, design, variable, axes, data, options)
        axes = axes or {"variable": [variable]}
    else:
        if variable in axes:
            raise InputError(f"{variable!r} is compared at all its levels. Leave it out of `at`.")
        baseline, *others = levels = _baseline_first(design, factor)
        means = _average_columns(fit, design, variable, axes | {variable: levels}, data, options)
        means = means.reshape(-1, len(levels), means.shape[1])
        rows = (means[:, 1:] - means[:, :1]).reshape(-1, means.shape[2])
        axes[variable] = [f"{other} - {baseline}" for other in others]
    return _frame(fit, _effects(fit, rows, level), axes)


def _columns_of_effects(fit: Statistics) -> list[str]:
    texts = [own for o, own in fit.usage.options.items() if is_effect(o) and isinstance(own, str)]
    return texts + [name for text in texts if is_term(text) for name in term_of(text).columns]


def design_of(fit: Statistics) -> Design:
    """The fit's design. Plain arrays have that of their columns."""
    if isinstance(fit.encoder, Design):
        return fit.encoder
    schema = fit.encoder.schema
    formula = plain_formula(schema.targets, schema.predictors, schema.intercept)
    return Design(formula, None, schema.single, {}, {})


def _require_variable(design: Design, name: object) -> None:
    known = design.formula.columns(responses=False)
    if not isinstance(name, str) or name not in known:
        hint = suggestion(name, known) if known else "It has none."
        raise InputError(f"{name!r} is not a column that the model predicts from. {hint}")


def _require_slope(design: Design, variable: str) -> None:
    formula = design.formula
    factors = [f for f in (*formula.factors, formula.offset) if f and variable in f.node.columns()]
    if not any(has_slope(factor.node, variable) for factor in factors):
        raise InputError(
            f"{variable!r} has no slope, as it enters only through {listing(f.name for f in factors)}. "
            "Use estimate(), or compute that as a column of its own and fit again."
        )


def _baseline_first(design: Design, factor: Factor) -> list[Level]:
    levels = list(design.levels[factor])
    if len(levels) < 2:
        raise InputError(f"{factor.name!r} has one level, and no contrast. Choose another column.")
    by_level = coding_of(factor, levels, reduced=True).by_level
    baseline = levels.pop(int(by_level.argmin()) if by_level.ndim == 1 else 0)
    return [baseline, *levels]


def _listed(design: Design, name: str, values: Any) -> list[Any]:
    _require_variable(design, name)
    listed = list(values) if pd.api.types.is_list_like(values) else [values]
    if not listed or not all(map(pd.api.types.is_scalar, listed)):
        raise InputError(f"`at` must give {name!r} one value, or a flat list of some.")
    return listed


def _held_column(design: Design, name: str, value: Any) -> Column:
    """One value as a column of the kind that was fitted."""
    if (factor := category_of(design, name)) is not None:
        levels = design.levels[factor]
        place = level_finder(levels)(value)
        if place is None:
            raise InputError(
                f"`at` has {name} = {value!r}, not a level. {suggestion(value, levels)}"
            )
        return as_column(name, [levels[place]])
    column = with_dates_read(name, as_column(name, [value]))
    kind = "time" if name in design.times else "label" if compared_texts(design, name) else "number"
    if column.kind != kind or column.missing()[0]:
        raise InputError(f"`at` has {name} = {value!r}. Give {_KINDS[kind]}.")
    return column


def _average_columns(
    fit: Statistics,
    design: Design,
    variable: str,
    axes: Mapping[str, list[Any]],
    data: Any,
    options: dict[str, Any],
) -> Floats:
    """For each combination of values, the mean of each column's slope or, for a category, value."""
    predictors = design.schema.predictors
    require_room(int(np.prod([*map(len, axes.values())], dtype=float)), len(predictors))
    held = [[_held_column(design, name, v) for v in values] for name, values in axes.items()]
    settings: list[Setting] = [dict(zip(axes, own, strict=True)) for own in product(*held)]
    if fit.encoder is not design:  # Each column of an array has one slope, whatever the rows.
        open_with(fit.encoder, data, None, options, "drop", responses=False)
        return np.tile(
            np.eye(1, len(predictors) + 1, predictors.index(variable)), (len(settings), 1)
        )
    source = _open(fit, design, data, options)
    slopes = category_of(design, variable) is None
    task = totals_pass(design, variable, settings, slopes, source.responses)
    sums, weight = source.tables.run(task, design.width)
    if not weight > 0:
        raise InputError(
            "There are no rows to average: each has a gap or a weight of zero. If it is the "
            "response that is empty, leave that column out."
        )
    return sums / weight


def _with_names(design: Design, data: Any) -> tuple[Any, Callable[[str], bool]]:
    """The data, opened if it can be read only once, and a test of whether it has a column."""
    wanted = design.formula.stored_columns(responses=False)
    if design.text is None or (len(wanted) == 1 and is_labels(design, data)):
        return data, lambda name: False
    if is_dask(data):
        return data, (names_of(data) if hasattr(data, "columns") else []).__contains__
    if frame := as_frame(data):
        return data, frame.names.__contains__
    if stream := as_stream(data, wanted):
        return stream, partial(is_among, names=stream.names)
    return data, lambda name: False


def _open(fit: Statistics, design: Design, data: Any, given: dict[str, Any]) -> TableSource:
    """The rows, with the fit's own weights and counts unless others are given. The response, any
    instruments and the other options are read if they are there, so that rows which the fit dropped
    stay out."""
    (data, has), options = _with_names(design, data), dict(given)
    for option, own in fit.usage.options.items():
        if option in given or isinstance(own, float):
            continue
        if own and (has(own) or (is_term(own) and all(map(has, term_of(own).columns)))):
            options[option] = own
        elif option in ("weights", "counts"):
            raise InputError(
                f"The fit was made with `{option}`, which these rows lack. Give {option}= here too, "
                f"or {option}=1 to count all rows alike."
            )
    responses = all(map(has, design.formula.stored_columns()))
    for stage in fit.solution.details.get("first_stage", {}).values():
        if all(map(has, stage.encoder.formula.stored_columns(responses=False))):
            design = _with_terms_of(design, stage.encoder)
    return cast(TableSource, fit.usage.new_rows(design, data, None, options, responses))


def _with_terms_of(design: Design, other: Design) -> Design:
    terms = tuple(dict.fromkeys(design.formula.terms + other.formula.terms))
    return replace(
        design,
        formula=replace(design.formula, terms=terms),
        states={**other.states, **design.states},
        levels={**other.levels, **design.levels},
        times=tuple({*design.times, *other.times}),
        timeline=design.timeline or other.timeline,
    )


def _effects(fit: Statistics, changes: Floats, level: float) -> functions.Estimated:
    """The effects on ŷ of changes in the predictors and the offset, with shape (count, targets)."""
    points, offsets = changes[:, :-1], changes[:, -1]
    rows, used = np.column_stack([np.zeros(len(points)), points]), np.nonzero(points)
    value = np.empty((len(rows), len(fit.targets)))
    with localcontext(functions.PRECISE):
        for t in range(len(fit.targets)):
            slopes, sums = functions.precise_coefficients(fit, t)[1:], np.zeros(len(rows), object)
            np.add.at(sums, used[0], functions.exactly(points[used]) * slopes[used[1]])
            value[:, t] = functions.rounded(sums) + offsets
    with serial_blas:
        if (span := fit.solution.span) is None:
            value[functions.undetermined(fit, rows, points.T)] = np.nan
        else:  # It also knows what was dropped, and so which effects the kept terms carry.
            value[span.excludes_changes(points)] = np.nan
        se, df = functions.standard_errors(fit, rows, points.T)
    by_t = functions.estimated(fit, value, se, df[:, None], level)
    return fit._function_tests(by_t, rows, points.T, level)


def _frame(
    fit: Statistics, effects: functions.Estimated, axes: Mapping[str, list[Any]]
) -> pd.DataFrame:
    columns = {name: np.transpose(values).ravel() for name, values in effects._asdict().items()}
    if fit._term_df is None:
        del columns["df"]
    return pd.DataFrame(columns, index=functions.frame_index(fit, axes))
