"""The options that commands share, each defined once. Nothing here loads the numerical libraries."""

from collections.abc import Sequence
from inspect import isfunction
from pathlib import Path
from typing import Any, NamedTuple, get_args

import click

from leastwise.support.arguments import Option, groupings, ranges, scalar, values, values_or_range
from leastwise.support.errors import InputError

_MODEL = [
    Option("sigma", "The noise's known standard deviation.", "NUMBER|TERM", scalar),
    Option(
        "weights",
        'Multipliers of each row\'s loss: a column, or a term such as "1/x^2".',
        "NUMBER|TERM",
        scalar,
    ),
    Option("counts", "How many times each row was seen.", "TERM", scalar),
    Option(
        "cov_type",
        "classical, hc0 to hc3, or hac. "
        "With --cluster: cr3 (the default), cr2, or cr1 as in Stata and fixest.",
        "TYPE",
    ),
    Option(
        "cluster",
        "Cluster the standard errors by a column, or several as firm,year.",
        "TERM[,TERM...]",
        groupings,
    ),
    Option("lags", "Make --cov-type hac Newey-West, with this many lags.", "N", int),
    Option(
        "by",
        "A fit for each group: a column, or several as firm,year.",
        "TERM[,TERM...]",
        groupings,
    ),
    Option(
        "window",
        "A fit for each row, of those up to it: a count, expanding, or with --time a duration such as 90d.",
        "N|DURATION",
        scalar,
    ),
    Option("min_rows", "The fewest usable rows that a --window may have.", "N", int),
    Option("time", "The numbers or dates that lag, lead, diff, hac and --window follow.", "COLUMN"),
    Option("panel", "The unit, such as a firm, that each --time belongs to.", "COLUMN"),
    Option("no_intercept", "Fit through the origin, as `0 +` in the formula does.", kind=bool),
    Option("missing", "Drop rows with gaps (the default), or raise an error.", "drop|raise"),
    Option("collinear", "What to do with dependent terms.", "min_norm|drop|raise"),
    Option(
        "folds", "Cross-validate in this many folds, or by a column's labels.", "N|TERM", scalar
    ),
    Option(
        "bounds", "Limits on the slopes: 0: for all, or by term as x=0:1,z=:5.", "LOW:HIGH", ranges
    ),
    Option("seed", "Deals the rows into other folds.", "N", int),
    Option("standardize", "Scale the predictors to unit variance first.", kind=bool),
    Option(
        "interval", "Add intervals, for a new reading or for the mean.", "prediction|confidence"
    ),
    Option("sample", "The unknowns' column of names. Rows that agree are averaged.", "COLUMN"),
    Option("replicates", "How many readings each one is the mean of. Default: 1.", "N", int),
    Option("dilution", "What to multiply each result by.", "NUMBER|TERM", scalar),
    Option("alpha", "The limits' chance of a false positive. Default: 0.05.", "CHANCE", float),
    Option("beta", "Their chance of a false negative. Default: 0.05.", "CHANCE", float),
    Option("k", "A result can be quantified when known to one part in k. Default: 3.", "K", float),
    Option("level", "The intervals' coverage. Default: 0.95.", "LEVEL", float),
]
_ROWS = [
    Option(
        "where",
        "Use only the rows that meet this, such as \"year > 2010 & sex == 'f'\".",
        "CONDITION",
    ),
]
_RUNNING = [
    Option("scheduler", "Fit on a Dask cluster, whose workers can read the files.", "ADDRESS"),
]
READING = [
    Option("separator", "Between fields: one character, or `tab`.", "CHAR"),
    Option("decimal", "The decimal mark.", ".|,"),
    Option("dates", "The format of dates, such as %d/%m/%Y.", "FORMAT"),
    Option("encoding", "If the text is not UTF-8, UTF-16 or cp1252.", "NAME"),
    Option(
        "na",
        "What marks a gap, in place of the usual spellings. May be repeated.",
        "TEXT",
        list[str],
    ),
    Option("skip_rows", "Lines above the header.", "N", int),
    Option("header_rows", "Rows in the header, with any units. 0 for no header.", "N", int),
    Option("skip_footer", "Rows below the data.", "N", int),
    Option("sheet", "A workbook's sheet, by name or by number from 1.", "SHEET"),
]
_OUTPUT = [
    Option("json", "Print JSON in place of the table.", kind=bool),
    Option(
        "test", 'A Wald test, such as "x = 1, z = 0". May be repeated.', "HYPOTHESIS", list[str]
    ),
    Option("save", "Save the model, for predict, update, invert and compare.", "FILE", Path),
    Option("plot", "Draw the fit, as .png, .svg or .pdf.", "FILE", Path),
    Option("plot_kind", "Which plot to draw, such as residuals or agreement.", "KIND"),
    Option("plot_log", "Make these axes of the plot logarithmic.", "x|y|xy"),
    Option("plot_outliers", "Label this many rows. Default: those that stand out.", "N", int),
    Option("plot_labels", "Name those rows by a column, and not by number.", "COLUMN"),
    Option("report", "Write one HTML page with the table and the plots.", "FILE", Path),
    Option("output", "Write to a .csv, .tsv, .parquet or .xlsx file.", "FILE", Path, short="-o"),
]
PLOT = ["plot", "plot_kind", "plot_log", "plot_outliers", "plot_labels"]
TABLE = [
    Option("keep", "Show only these terms, in this order.", "TERM,...", list[str]),
    Option("drop", "Leave out these terms.", "TERM,...", list[str]),
    Option(
        "labels", "Rename a term, a response or a model. May be repeated.", "NAME=TEXT", list[str]
    ),
    Option("digits", "Decimal places.", "N", int),
    Option("stars", "A star for each of p < 0.1, 0.05 and 0.01.", kind=bool),
    Option("star_levels", "Stars at other p-values.", "P,...", values),
    Option("beneath", "What stands under each coefficient. Default: se.", "se|interval|none"),
    Option(
        "statistics", "The rows below the terms, such as nobs,r2,clusters.", "NAME,...", list[str]
    ),
    Option("format", "text (the default), markdown, html, latex or xlsx.", "FORMAT"),
    Option("output", "Write to a .txt, .md, .html, .tex or .xlsx file.", "FILE", Path, short="-o"),
]
# The headings in --help, in the order of the fields of `Given`.
_PANELS = {
    "Model": _MODEL,
    "Rows": _ROWS,
    "Running": _RUNNING,
    "Reading files (worked out unless given)": READING,
    "Output": [*TABLE, *_OUTPUT],  # Of two with one name, the later is the shared one.
}
SHARED = {option.name: option for options in _PANELS.values() for option in options}


class Given(NamedTuple):
    """The options that were given, parsed, in their groups."""

    model: dict[str, Any]
    rows: dict[str, Any]
    running: dict[str, Any]
    reading: dict[str, Any]
    output: dict[str, Any]


def _panel(option: Option) -> str:
    """An estimator's own options are the model's."""
    return next((panel for panel, options in _PANELS.items() if option in options), "Model")


def flag(name: str) -> str:
    """An option's name as it is typed."""
    return f"--{name.replace('_', '-')}"


class Declared(click.Option):
    """An option as Click wants it, with its heading in --help."""

    def __init__(self, option: Option) -> None:
        (kind,) = get_args(option.kind) or [option.kind]
        super().__init__(
            [flag(option.name), *filter(None, [option.short])],
            type=str if isfunction(kind) else kind,
            is_flag=kind is bool or None,  # False would let the value be left out.
            # Every value is gathered, or a second one would replace the first without a word.
            multiple=kind is not bool,
            help=option.help,
            metavar=option.metavar or None,
        )
        self.panel = _panel(option)


def parsed(options: Sequence[Option], typed: dict[str, Any]) -> Given:
    """What was typed for each option, as the library takes it."""
    groups: dict[str, dict[str, Any]] = {panel: {} for panel in _PANELS}
    for option in options:
        if value := typed[option.name]:
            groups[_panel(option)][option.name] = _value(option, value)
    return Given(*groups.values())


def _value(option: Option, gathered: Any) -> Any:
    if option.kind is bool or get_args(option.kind):
        return option.kind(gathered)
    if len(gathered) > 1:
        takes_list = option.kind in (values, values_or_range, groupings, ranges)
        advice = "Join the values with commas." if takes_list else "Give it once."
        raise InputError(f"{flag(option.name)} is given {len(gathered)} times. {advice}")
    return option.kind(gathered[0])
