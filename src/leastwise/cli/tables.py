"""The tables of `leastwise compare` and `leastwise check`."""

import json
import re
from pathlib import Path
from typing import Any

import leastwise as lw
from leastwise.cli import console
from leastwise.cli.options import Given
from leastwise.results.comparison import SUFFIXES, Comparison, one_by_one
from leastwise.results.styling import Style
from leastwise.results.summary import plain
from leastwise.support.brackets import split_at
from leastwise.support.errors import InputError, require_choice
lazy from leastwise.results.checks.table import Checks
lazy from leastwise.results.plots.kinds import save_plot

# An = inside brackets belongs to the term's name, as in bs(x, df=4).
_LABEL = re.compile(r"(.+?)=(?![^(\[]*[)\]])(.*)", re.DOTALL)


def _labels(texts: list[str]) -> dict[str, str]:
    """Commas part labels only if each part is one, so that a label may hold a comma."""
    labels = {}
    for text in texts:
        several = [*map(_LABEL.fullmatch, split_at(",", text))]
        for pair in several if all(several) else [_LABEL.fullmatch(text)]:
            if pair is None:
                raise InputError(f"--labels {text!r} is not NAME=TEXT. Write it as educ=Schooling.")
            labels[pair[1].strip()] = pair[2].strip()
    return labels


def _style(options: dict[str, Any]) -> Style:
    for option in options.keys() & {"keep", "drop", "statistics"}:
        options[option] = [name for text in options[option] for name in split_at(",", text)]
    if "labels" in options:
        options["labels"] = _labels(options["labels"])
    if "star_levels" in options:
        options["stars"] = options.pop("star_levels")
    return Style(**options)


def compare(models: list[Path], given: Given) -> None:
    """Print the table, or write it to the file of --output."""
    options = given.model | given.output
    format, path = options.pop("format", None), options.pop("output", None)
    plot, log, data = (options.pop(name, None) for name in ("plot", "plot_log", "data"))
    if plot is None and (log or data):
        raise InputError("--data and --plot-log need --plot, the file to draw in.")
    if format is not None:
        require_choice("--format", format, (*SUFFIXES.values(),))
    if path is None and format == "xlsx":
        raise InputError("A workbook cannot be printed. Name its file, as in -o table.xlsx.")
    if path is not None and path.expanduser().resolve() in {model.resolve() for model in models}:
        raise InputError(f"--output {path} would overwrite a model. Give another name.")
    if path is not None and format and SUFFIXES.get(path.suffix.lower(), format) != format:
        raise InputError(
            f"--format {format} does not suit {path}. Leave it out, or rename the file."
        )
    labels = [model.stem for model in models]
    if len(set(labels)) < len(labels):
        labels = [f"({n}) {label}" for n, label in enumerate(labels, start=1)]
    fits = one_by_one(dict(zip(labels, map(lw.load, models), strict=True)))
    # With --plot, --level has intervals to set even if the table shows none.
    level = options.get("level", 0.95)
    if plot is not None and options.get("beneath") != "interval":
        options.pop("level", None)
    table = Comparison(fits, _style(options))
    if plot is not None:
        save_plot(table.plot(data, log=log or False, level=level), plot)
    if path is None:
        console.show(table.text(format or "text"))
    else:
        table.save(path, format)


def as_json(checks: Checks) -> str:
    """A record for each check, with null for what is undefined."""
    records = checks.index.to_frame().to_dict("records")
    for record, (row, own) in zip(records, checks.iterrows(), strict=True):
        record |= {name: plain(value) for name, value in own.items()}
        record["advice"] = checks.advice.get(row)
    return json.dumps(records, allow_nan=False)
