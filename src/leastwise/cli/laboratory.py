"""`calibrate`, `invert`, `limits` and `bias`: from a lab's files to its reported results."""

import json
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import leastwise as lw
from leastwise.cli import console
from leastwise.cli.options import Given, flag
from leastwise.cli.questions import coverage, deliver, require_new_output
from leastwise.data.files.scan import Scan
from leastwise.results import layout, summary
from leastwise.results.assay.outcome import MOST_PRINTED, Calibration
from leastwise.results.curves import response_column
from leastwise.results.export import as_rows, write_rows
from leastwise.results.fit import load_fit
from leastwise.support.errors import InputError
lazy from leastwise.results.plots.kinds import save_plot

_OF_UNKNOWNS = ("sample", "replicates", "dilution", "level", "alpha", "beta", "k")
_OF_BOTH_ERRORS = {"sigma_x", "sigma_y", "relative"}


@contextmanager
def _warnings_as_notes() -> Iterator[None]:
    with warnings.catch_warnings(record=True, action="always", category=lw.FitWarning) as caught:
        yield
    for warning in caught:
        console.note(warning.message)


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Rows for JSON, which has no NaN or infinity."""
    known = table.notna() & ~table.isin([np.inf, -np.inf])
    return table.astype(object).where(known, None).to_dict("records")


def _report(found: Calibration, outputs: dict[str, Any]) -> None:
    """The files come first: they are still wanted if `head` stops reading the printout."""
    if "plot" in outputs:
        save_plot(found.plot(log=outputs.get("plot_log")), outputs["plot"])
    if "report" in outputs:
        found.report(outputs["report"], log=outputs.get("plot_log"))
    if "output" in outputs:
        found.save(outputs["output"])
    if "json" in outputs:
        tables = {
            name: _records(getattr(found, name)) for name in ("results", "standards", "curves")
        }
        console.show(json.dumps(tables | {"notes": found.notes}))
        return
    sheets = found.sheets(MOST_PRINTED if "output" in outputs else None)
    console.show("\n\n".join(map(layout.as_text, sheets)))


def calibrate(
    formula: str, standards: Scan, unknowns: Scan | None, given: Given, outputs: dict[str, Any]
) -> None:
    """Fit the standards, by least squares unless x has errors too, and read the unknowns."""
    options = dict(given.model)
    settings = {name: options.pop(name) for name in _OF_UNKNOWNS if name in options}
    options["intercept"] = not options.pop("no_intercept", False)
    if (both := _OF_BOTH_ERRORS & options.keys()) and "sigma" in options:
        raise InputError("--sigma is for errors in y alone. With --sigma-x, give --sigma-y.")
    estimator: Any = lw.tls if both else lw.ols
    try:
        fit = estimator(formula, standards, **options)
    except InputError as error:
        if "infinite or undefined" not in str(error):
            raise
        raise InputError(f'{error} To leave out blanks, write as in --where "conc > 0".') from None
    with _warnings_as_notes():
        found = lw.calibrate(fit, standards, unknowns, **settings)
        if "save" in outputs:
            fit.save(outputs["save"])
        _report(found, outputs)


def invert_files(model: Path, unknowns: Scan, given: Given) -> None:
    """Read the rows of files back through a saved curve, or one for each analyte."""
    require_new_output(given, [model, *(path for path, _ in unknowns.files)])
    if typed_only := sorted(given.model.keys() & {"sigma", "weights"}):
        raise InputError(
            f"--{typed_only[0]} is for readings that are typed. A file gives each row its own in the "
            "column that the curve was fitted with, so add that column."
        )
    with _warnings_as_notes():
        _report(lw.calibrate(lw.load(model), None, unknowns, **given.model), given.output)


def invert(model: Path, readings: Sequence[float], given: Given) -> None:
    """Turn readings that were typed into x."""
    require_new_output(given, [model])
    if for_files := sorted((given.model.keys() & {"sample", "dilution"}) | given.reading.keys()):
        raise InputError(f"{flag(for_files[0])} is for a file of readings. Leave it out.")
    if isinstance(line := lw.load(model), lw.Fits):
        raise InputError(
            f"{model} holds several curves, and a typed reading does not say which is its own. Give "
            "a file of readings, with the column that the curves were fitted by."
        )
    with _warnings_as_notes():
        found = line.invert(readings, **given.model)
        columns = {"y": np.array(readings), **found._asdict()}
        if "json" in given.output:
            record = {name: summary.plain(values) for name, values in columns.items()}
            console.show(json.dumps(record | {"flags": found.flags.tolist()}))
            return
        header = [str(response_column(line) or line.targets[0]), "x", "low", "high", "flag"]
        rows = [*zip(*columns.values(), found.flags, strict=True)]
        if "output" in given.output:
            write_rows(iter([as_rows(pd.DataFrame(rows, columns=header))]), given.output["output"])
            return
        shown = len(header) if any(found.flags) else -1
        cells = [[*map(layout.number, row[:-1]), row[-1]][:shown] for row in rows]
        title = f"Inverse prediction, {coverage(given)}"
        console.show(layout.as_text(layout.Sheet(title, header[:shown], cells)))


def limits(model: Path, given: Given) -> None:
    """The three limits of a saved curve, or of one for each analyte."""
    require_new_output(given, [model])
    loaded = lw.load(model)
    fits = loaded.labelled() if isinstance(loaded, lw.Fits) else {model.stem: loaded}
    found, notes = dict[str, Sequence[float]](), list[str]()
    for label, fit in fits.items():
        if len(fits) > 1 and fit.solution.uncertainty is None:
            found[label] = [np.nan] * 3
            notes.append(f"{label}: {fit.notes[-1]}")
            continue
        found[label] = own = fit.limits(**given.model)
        if own.note:
            notes.append(f"{label}: {own.note}" if len(fits) > 1 else own.note)
    names = ["decision", "detection", "quantification"]
    table = pd.DataFrame([*map(list, found.values())], pd.Index([*found], name="curve"), names)
    settings = {"alpha": 0.05, "beta": 0.05, "k": 3} | given.model
    title = "Limits by DIN 32645, with α = {alpha:g}, β = {beta:g} and k = {k:g}".format(**settings)
    deliver(table, title, None, given)
    for note in notes:
        console.note(note)


def bias(model: Path, levels: Sequence[float], given: Given) -> None:
    """The bias of a new method at some levels of the reference."""
    require_new_output(given, [model])
    fit = load_fit(model)
    deliver(fit.bias(levels, **given.model), f"Bias, {coverage(given)}", fit, given)
