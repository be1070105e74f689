"""Every option of the command line, defined once. Nothing here loads the numerical libraries."""

import inspect
import re
from collections.abc import Callable
from pathlib import Path
from types import GenericAlias
from typing import Any, NamedTuple, get_origin

import typer

from leastwise.support.errors import InputError

# A comma inside brackets belongs to a term's name, as in poly(x, 2).
_COMMA = re.compile(r",(?![^()\[\]]*[)\]])")


def _scalar(text: str) -> Any:
    """A whole number, a number, or else a column's name."""
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return text.strip()


def _values(text: str) -> Any:
    """`2`, `1,10,100`, or `a=1,b=2`."""
    items = _COMMA.split(text)
    if all("=" in item for item in items):
        return {
            name.strip(): _scalar(value)
            for name, _, value in (item.rpartition("=") for item in items)
        }
    return [*map(_scalar, items)] if len(items) > 1 else _scalar(text)


def _counts(text: str) -> Any:
    if span := re.fullmatch(r"(\d{1,6})-(\d{1,6})", text):
        return list(range(int(span[1]), int(span[2]) + 1))
    return _values(text)


class Option(NamedTuple):
    """`parse` turns the text into what the library takes. A bool is a flag."""

    help: str
    metavar: str = ""
    kind: Any = str
    parse: Callable[[Any], Any] = lambda value: value
    short: str = ""


MODEL = {
    "sigma": Option("The noise's known standard deviation.", "NUMBER|COLUMN", parse=_scalar),
    "weights": Option("Multipliers of each row's loss.", "NUMBER|COLUMN", parse=_scalar),
    "counts": Option("How many times each row was seen.", "COLUMN", parse=_scalar),
    "cov_type": Option("classical, hc0, hc1, hc2, hc3, or hac with --lags.", "TYPE"),
    "cluster": Option("Cluster the standard errors by this column.", "COLUMN"),
    "lags": Option("The lags of --cov-type hac.", "N", int),
    "no_intercept": Option("Fit through the origin, as `0 +` in the formula does.", kind=bool),
    "missing": Option("drop rows with gaps (the default), or raise an error.", "drop|raise"),
    "collinear": Option("What to do with dependent terms.", "min_norm|drop|raise"),
    "alpha": Option(
        "The penalty, or a list to choose from. Default: the best.", "A[,A...]", parse=_values
    ),
    "k": Option(
        "Components: 3, or 1-20 to choose from. Default: cross-validated.", "K", parse=_counts
    ),
    "variance": Option("Keep the components that explain this share of X.", "SHARE", float),
    "folds": Option(
        "Cross-validate in this many folds, or by a column's labels.", "N|COLUMN", parse=_scalar
    ),
    "seed": Option("Deals the rows into other folds.", "N", int),
    "rule": Option("stable; min for the lowest score; 1se for fewer components.", "RULE"),
    "standardize": Option("Scale the predictors to unit variance first.", kind=bool),
    "prior": Option("Take a saved Bayesian model's posterior as the prior.", "MODEL", Path),
    "prior_mean": Option("The prior's mean: 0, or by term as x=2,z=0.", "VALUES", parse=_values),
    "prior_sd": Option(
        "The prior's standard deviation, likewise. Default: estimated.", "VALUES", parse=_values
    ),
    "sigma_x": Option(
        "Errors in X: a number, a column, or by term as x=0.1,z=sz.", "VALUES", parse=_values
    ),
    "sigma_y": Option("Errors in y.", "NUMBER|COLUMN", parse=_scalar),
    "rho": Option("The correlation of a line's x and y errors.", "NUMBER|COLUMN", parse=_scalar),
    "relative": Option("Only the ratio of the errors is known (Deming).", kind=bool),
    "q": Option("The quantile, between 0 and 1. Default: 0.5.", "Q", float, short="-q"),
    "interval": Option(
        "Add intervals, for a new reading or for the mean.", "prediction|confidence"
    ),
    "level": Option("The intervals' coverage. Default: 0.95.", "LEVEL", float),
}
READING = {
    "separator": Option("Between fields: one character, or `tab`.", "CHAR"),
    "decimal": Option("The decimal mark.", ".|,"),
    "dates": Option("The format of dates, such as %d/%m/%Y.", "FORMAT"),
    "encoding": Option("If the text is not UTF-8, UTF-16 or cp1252.", "NAME"),
    "na": Option(
        "What marks a gap, in place of the usual spellings. May be repeated.", "TEXT", list[str]
    ),
    "skip_rows": Option("Lines above the header.", "N", int),
    "skip_footer": Option("Rows below the data.", "N", int),
    "sheet": Option("A workbook's sheet, by name or by number from 1.", "SHEET"),
}
OUTPUT = {
    "json": Option("Print JSON in place of the table.", kind=bool),
    "test": Option(
        'A Wald test, such as "x = 1, z = 0". May be repeated.', "HYPOTHESIS", list[str]
    ),
    "save": Option("Save the model, for predict, update, invert and compare.", "FILE", Path),
    "plot": Option("Draw the fit, as .png, .svg or .pdf.", "FILE", Path),
    "plot_kind": Option("Which plot to draw, such as residuals.", "KIND"),
    "report": Option("Write one HTML page with the table and the plots.", "FILE", Path),
    "output": Option("Write to a .csv, .tsv or .parquet file.", "FILE", Path, short="-o"),
    "format": Option("text (the default), markdown or latex.", "FORMAT"),
}
RUNNING = {
    "scheduler": Option("Fit on a Dask cluster, whose workers can read the files.", "ADDRESS"),
}
_PANELS = {
    "Model": MODEL,
    "Running": RUNNING,
    "Reading files (worked out unless given)": READING,
    "Output": OUTPUT,
}
_ALL = {
    name: (panel, option) for panel, options in _PANELS.items() for name, option in options.items()
}


def _gathered(option: Option) -> Any:
    return option.kind if get_origin(option.kind) is list else GenericAlias(list, option.kind)


def given_once(name: str, value: Any) -> Any:
    """The one value of an option that may not be repeated."""
    if not isinstance(value, list) or get_origin((option := _ALL[name][1]).kind) is list:
        return value
    if len(value) > 1:
        advice = (
            "Join the values with commas."
            if option.parse in (_values, _counts)
            else "Give it once."
        )
        raise InputError(f"--{name.replace('_', '-')} is given {len(value)} times. {advice}")
    return value[0] if value else None


def parameter(name: str) -> inspect.Parameter:
    """An option as Typer wants it declared."""
    panel, option = _ALL[name]
    flags = [f"--{name.replace('_', '-')}", *[option.short] * bool(option.short)]
    declared = typer.Option(
        False if option.kind is bool else None,
        *flags,
        help=option.help,
        metavar=option.metavar or None,
        show_default=False,
        rich_help_panel=panel,
    )
    # Every value is gathered in a list, or a second one would replace the first without a word.
    kind = bool if option.kind is bool else _gathered(option) | None
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=declared, annotation=kind
    )


def chosen(values: dict[str, Any], group: dict[str, Option]) -> dict[str, Any]:
    """The options of a group that were given, parsed."""
    present = {n: v for n, v in values.items() if n in group and v is not None and v is not False}
    if "plot_kind" in present and "plot" not in present:
        raise InputError("--plot-kind needs --plot, the file to draw in.")
    return {name: group[name].parse(value) for name, value in present.items()}
