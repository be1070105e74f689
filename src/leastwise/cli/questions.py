"""`estimate`, `margins` and `anova` on saved models: each gives a small table."""

import json
import math
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import leastwise as lw
from leastwise.cli import console
from leastwise.cli.options import Given
from leastwise.cli.predictions import write
from leastwise.data.files.scan import Scan
from leastwise.data.formula.averages import category_of
from leastwise.results import layout
from leastwise.results.export import as_rows, table_suffix
from leastwise.results.fit import load_fit
from leastwise.results.functions import frame_index
from leastwise.results.margins import design_of
from leastwise.support.arguments import scalar
from leastwise.support.brackets import split_at
from leastwise.support.errors import InputError

_DIGITS = {"value": 7, "se": 4, "statistic": 5, "percent": 3}


def estimate(model: Path, expressions: list[str], given: Given) -> None:
    """A row for each expression."""
    require_new_output(given, [model])
    fit, expressions = load_fit(model), [text.strip() for text in expressions]
    found = [fit.estimate(expression, **given.model) for expression in expressions]
    values = np.array(found).reshape(len(found), -1, len(fit.targets)).transpose(2, 0, 1)
    index = frame_index(fit, {"expression": expressions})
    table = pd.DataFrame(np.concatenate(values), index=index, columns=found[0]._fields)
    deliver(table, f"Estimates, {coverage(given)}", fit, given)


def margins(model: Path, variable: str, data: Scan, given: Given) -> None:
    """Average effects over the rows of files."""
    require_new_output(given, [model, *(path for path, _ in data.files)])
    fit, options = load_fit(model), dict(given.model)
    table = fit.margins(variable, data, at=_at(fit, options.pop("at", [])), **options)
    deliver(table, f"Average effect of {variable}, {coverage(given)}", fit, given)


def anova(models: list[Path], given: Given) -> None:
    """The terms of one model, or each of several against the one before."""
    require_new_output(given, models)
    fits = [load_fit(model) for model in models]
    if len(fits) == 1:
        deliver(fits[0].anova(), "Analysis of variance (type II)", fits[0], given)
        return
    tests = [pd.DataFrame(_by_target(lw.anova(a, b))) for a, b in pairwise(fits)]
    names = [f"{b} against {a}" for a, b in pairwise(models)]
    table = pd.concat(tests).sort_index(kind="stable")[["df", "statistic", "pvalue", "df_resid"]]
    table.index = frame_index(fits[-1], {"models": names})
    deliver(table, "Tests of nested models", fits[-1], given)


def _by_target(test: Any) -> dict[str, Any]:
    return test._asdict() | {"statistic": np.atleast_1d(test.statistic)}


def coverage(given: Given) -> str:
    """What a title says of the intervals."""
    return f"with {100 * given.model.get('level', 0.95):g}% intervals"


def _at(fit: lw.Fit, texts: list[str]) -> dict[str, list[Any]]:
    """Levels stay as they were typed, and one that holds commas is taken whole."""
    design, at = design_of(fit), dict[str, list[Any]]()
    for text in texts:
        name, _, typed = (part.strip() for part in text.partition("="))
        if not typed:
            raise InputError(f"--at {text!r} is not NAME=VALUES. Write it as --at age=30,40.")
        items: list[Any] = split_at(",", typed)
        if (factor := category_of(design, name)) is None:
            items = [*map(scalar, items)]
        elif typed in design.levels[factor]:
            items = [typed]
        at.setdefault(name, []).extend(items)
    return at


def require_new_output(given: Given, inputs: Sequence[Path]) -> None:
    """Refuse an --output that cannot be honoured, before the work and not after it."""
    if (path := given.output.get("output")) is None:
        return
    table_suffix(path)
    if "json" in given.output:
        raise InputError("--json prints, and --output writes a table. Give one of them.")
    if path.expanduser().resolve() in {own.resolve() for own in inputs}:
        raise InputError(f"--output {path} would overwrite an input. Give another name.")


def deliver(table: pd.DataFrame, title: str, fit: lw.Fit | None, given: Given) -> None:
    """Write or print a table. Its footer says how the errors of any `fit` were found."""
    flat = table.reset_index(allow_duplicates=True)
    header, rows = list(flat.columns), list(flat.itertuples(index=False))
    if "output" in given.output:
        write(iter([as_rows(flat)]), given.output["output"])
    elif "json" in given.output:
        records = [dict(zip(header, map(_plain, row), strict=True)) for row in rows]
        console.show(json.dumps(records, allow_nan=False))
    else:
        labels = table.index.nlevels
        cells = [
            [*map(str, row[:labels]), *map(_cell, header[labels:], row[labels:], strict=True)]
            for row in rows
        ]
        errors = None if fit is None else fit.solution.uncertainty
        footer = [] if errors is None else [f"Standard errors: {errors.label}."]
        if fit is not None and "statistic" in table:
            footer.append(f"The statistic is {'χ²' if math.isinf(fit._df) else 'F'}.")
        console.show(layout.as_text(layout.Sheet(title, header, cells, footer)))


def _plain(value: Any) -> Any:
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _cell(column: str, value: float) -> str:
    if column == "pvalue":
        return layout.probability(value)
    if column.startswith("df"):
        return layout.number(round(value, 1), 12)
    return layout.number(value, _DIGITS.get(column, 6))
