"""What each command does. Results go to standard output, and notes to standard error."""

import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import leastwise as lw
from leastwise.cli import console
from leastwise.cli.options import Given, flag
from leastwise.results import layout, summary
from leastwise.results.distributions import require_level
from leastwise.results.fit import load_fit
from leastwise.results.fits import with_notes
from leastwise.results.statistics import UNDETERMINED, UNSEEN
from leastwise.support.arguments import scalar
from leastwise.support.errors import InputError, Note, require_choice
from leastwise.support.registry import ESTIMATORS
lazy from leastwise.cli import components, laboratory, many, questions, tables, warmup
lazy from leastwise.cli.components import loadings
lazy from leastwise.cli.laboratory import bias, limits
lazy from leastwise.cli.peek import show_files
lazy from leastwise.cli.predictions import diagnosed_batches, predicted_batches, write
lazy from leastwise.cli.questions import anova, estimate
lazy from leastwise.cli.tables import compare
lazy from leastwise.cli.where import choose_rows
lazy from leastwise.data.distributed.connecting import connect
lazy from leastwise.data.distributed.files import WorkerFiles
lazy from leastwise.data.files.scan import Scan
lazy from leastwise.results.export import table_suffix
lazy from leastwise.results.plots.kinds import PLOT_SUFFIXES, draw, known_kinds, save_plot
lazy from leastwise.results.plots.page import Page
lazy from leastwise.results.report import write_report

# The commands that read no data are carried out whole by other modules.
__all__ = ["anova", "bias", "compare", "estimate", "limits", "loadings"]

_LEVEL = 0.95

type Model = lw.Fit | lw.Fits


def _data(files: list[str] | None, given: Given) -> Scan:
    if not files and (sys.stdin is None or sys.stdin.isatty()):
        raise InputError("No data was given. Name a file, or pipe one in.")
    return lw.scan(files or "-", **given.reading)


@contextmanager
def _rows_to_fit(files: list[str] | None, given: Given) -> Iterator[Scan]:
    """The files, to be read here or by the workers of --scheduler."""
    if "scheduler" not in given.running:
        yield _data(files, given)
        return
    if not files or any(f == "-" or Path(f).is_fifo() or Path(f).is_char_device() for f in files):
        raise InputError(
            "The workers of --scheduler cannot read standard input or a pipe. Name files that "
            "they can read, or leave out --scheduler."
        )
    try:
        _ = connect, WorkerFiles  # Naming them imports Dask.
    except ImportError as error:
        raise InputError(
            f"--scheduler needs Dask ({error}). Install it with: pip install 'leastwise[dask]'"
        ) from None
    data = _data(files, given)
    with connect(given.running["scheduler"]):
        yield WorkerFiles(data.sources, data.dialect)


def _outputs(
    given: Given, data: Scan | None, model: Path | None = None, more: Scan | None = None
) -> dict[str, Any]:
    """The output options, checked before the work and not after it."""
    outputs = {"level": given.model.get("level"), **given.output}
    if outputs["level"] is not None:
        require_level(outputs["level"])
    if "plot" not in outputs and (stray := [o for o in outputs if o.startswith("plot_")]):
        raise InputError(f"{flag(stray[0])} needs --plot, the file to draw in.")
    if "output" in outputs:
        table_suffix(outputs["output"])
    taken = {path.resolve() for own in (data, more) if own for path, _ in own.files}
    for option in outputs.keys() & {"save", "plot", "report", "output"}:
        path = Path(os.path.expanduser(outputs[option]))
        if path.resolve() in taken or (
            model and option != "save" and path.resolve() == model.resolve()
        ):
            raise InputError(
                f"--{option} {path} would overwrite an input or another output. Give another name."
            )
        if not path.parent.is_dir() or path.is_dir():
            raise InputError(
                f"--{option} {path} is not a file in a folder that exists. Check the path."
            )
        taken.add(path.resolve())
    if "plot" in outputs:
        if "plot_kind" in outputs:
            require_choice("--plot-kind", outputs["plot_kind"], known_kinds())
        require_choice("The suffix of --plot", outputs["plot"].suffix.lower(), tuple(PLOT_SUFFIXES))
    return outputs


def _for_fitting(given: Given) -> dict[str, Any]:
    """The model's options, without the one that concerns only what is shown."""
    return {name: value for name, value in given.model.items() if name != "level"}


def _choose(data: Scan | None, given: Given) -> list[Note]:
    """Hold the data to --where, if that was given, and say what it keeps."""
    if "where" not in given.rows:
        return []
    if data is None:
        raise InputError("--where chooses among the rows of data, and none was given. Name a file.")
    return [Note(choose_rows(data, given.rows["where"], given.model.get("missing")))]


def _choose_and_tell(data: Scan | None, given: Given) -> None:
    for note in _choose(data, given):
        console.note(note.text)


def _as_record(fit: Model, hypotheses: list[str], level: float) -> dict[str, Any]:
    if isinstance(fit, lw.Fits):
        records = [_as_record(own, hypotheses, level) for own in fit]
        return {"by": fit.by, "keys": fit.keys.tolist(), "fits": records}
    tests = {h: {n: summary.plain(v) for n, v in fit.test(h)._asdict().items()} for h in hypotheses}
    return summary.record(fit, level) | ({"tests": tests} if tests else {})


def _as_text(fit: Model, hypotheses: list[str], level: float) -> str:
    if isinstance(fit, lw.Fits):
        return "\n\n".join(_as_text(own, hypotheses, level) for own in fit)
    sheets = summary.sheets(fit, with_notes=False, level=level)
    tests = [f"Test of {layout.printable(h)}: {fit.test(h)}" for h in hypotheses]
    return "\n".join(["\n\n".join(map(layout.as_text, sheets)), *tests])


def _print_fit(fit: Model, outputs: dict[str, Any]) -> None:
    hypotheses, level = outputs.get("test", []), outputs["level"] or _LEVEL
    if isinstance(fit, lw.Fits) and fit.index.divides_rows:
        console.show(many.as_json(fit, level) if "json" in outputs else many.as_brief_text(fit))
    elif "json" in outputs:
        console.show(json.dumps(_as_record(fit, hypotheses, level), allow_nan=False))
    else:
        console.show(_as_text(fit, hypotheses, level))
    for note in fit.notes:
        console.note(note)


def _draw_fit(fit: Model, data: Scan | None, outputs: dict[str, Any]) -> None:
    level = outputs["level"] or _LEVEL
    if isinstance(fit, lw.Fits):
        if "plot" in outputs:
            save_plot(fit.plot(level=level), outputs["plot"])
        return
    if "plot" in outputs:
        asked = outputs.get("plot_log", False), outputs.get("plot_outliers")
        page = Page(None, level, *asked, outputs.get("plot_labels"))
        save_plot(draw(fit, data, None, outputs.get("plot_kind"), {}, page), outputs["plot"])
    if "report" in outputs:
        write_report(fit, outputs["report"], data, None, {}, level)


def _deliver(fit: Model, data: Scan | None, outputs: dict[str, Any]) -> None:
    if isinstance(fit, lw.Fits):
        if stray := outputs.keys() & {"plot_log", "plot_outliers", "plot_labels"}:
            raise InputError(f"{flag(min(stray))} is for one fit. Leave it out.")
        if "report" in outputs or outputs.get("plot_kind", "coefficients") != "coefficients":
            raise InputError("--report and --plot-kind are for one fit. Give --plot alone.")
        if "test" in outputs and fit.index.divides_rows:
            raise InputError("--test is for one fit. Leave it out, or choose a group with --where.")
    spec = fit.members.model.spec if isinstance(fit, lw.Fits) else fit.spec
    if outputs["level"] and spec.inference == "none":
        raise InputError(f"{spec.title} has no intervals for --level to set. Leave it out.")
    if "output" in outputs:
        write(many.table_batches(fit, outputs["level"] or _LEVEL), outputs["output"])
    if "save" in outputs:
        fit.save(outputs["save"])
    try:
        _print_fit(fit, outputs)
    except BrokenPipeError:  # The files are still wanted when `head` has stopped reading.
        _draw_fit(fit, data, outputs)
        raise
    _draw_fit(fit, data, outputs)


def fit(estimator: str, formula: str, files: list[str] | None, given: Given) -> None:
    """Fit a formula to files."""
    if "~" not in formula and Path(formula).is_file():
        raise InputError(f'The formula comes first: leastwise {estimator} "y ~ x" {formula}')
    if "~" not in formula and files and files[0] in ("~", str(Path.home())):
        raise InputError(f'Put the formula in quotes: leastwise {estimator} "{formula} ~ x" FILE')
    with _rows_to_fit(files, given) as data:
        # A file among the model's options is a saved model, which no plot may overwrite.
        earlier = next((value for value in given.model.values() if isinstance(value, Path)), None)
        outputs, notes = _outputs(given, data, earlier), _choose(data, given)
        options = ESTIMATORS[estimator].translate(_for_fitting(given))
        intercept = not options.pop("no_intercept", False)
        fitted = getattr(lw, estimator)(formula, data, intercept=intercept, **options)
        _deliver(with_notes(fitted, notes), data, outputs)


def peek(files: list[str] | None, given: Given) -> None:
    """Show what files hold."""
    show_files(_data(files, given), "json" in given.output)


def update(model: Path, files: list[str] | None, given: Given) -> None:
    """Add the rows of files to a saved model."""
    earlier, data = load_fit(model), _data(files, given)
    outputs, notes = _outputs(given, data), _choose(data, given)
    _deliver(with_notes(earlier.update(data, **_for_fitting(given)), notes), None, outputs)
    if "save" not in outputs:
        console.note(f"{model} is unchanged. To keep the update, give --save.")


def show(model: Path, files: list[str] | None, given: Given) -> None:
    """Print or draw a saved model."""
    data = _data(files, given) if files else None
    fitted, outputs = lw.load(model), _outputs(given, data, model)
    _choose_and_tell(data, given)
    _deliver(fitted, data, outputs)


def predict(model: Path, files: list[str] | None, given: Given) -> None:
    """Stream files through a saved model."""
    fitted, data = lw.load(model), _data(files, given)
    write(predicted_batches(fitted, data, given.model), _outputs(given, data, model).get("output"))
    for note in (UNDETERMINED, UNSEEN):
        if note in fitted.notes:
            console.note(note)


def scores(model: Path, files: list[str] | None, given: Given) -> None:
    """Place the rows of files among a saved model's components."""
    data = _data(files, given)
    components.scores(model, data, _outputs(given, data, model).get("output"))


def distances(model: Path, files: list[str] | None, given: Given) -> None:
    """Say how unlike the fitted rows those of files are."""
    data = _data(files, given)
    components.distances(model, data, _outputs(given, data, model).get("output"), **given.model)


def calibrate(formula: str, standards: str, unknowns: list[str] | None, given: Given) -> None:
    """Fit standards, and turn the readings of unknowns into concentrations."""
    if "~" not in formula:
        raise InputError('The curve comes first: leastwise calibrate "signal ~ conc" FILE FILE')
    known, new, sheet = _data([standards], given), None, given.model.pop("unknowns_sheet", None)
    if unknowns or sheet:
        new = lw.scan(unknowns or standards, **given.reading | {"sheet": sheet})
    outputs = _outputs(given, known, more=new)
    _choose_and_tell(known, given)
    laboratory.calibrate(formula, known, new, given, outputs)


def invert(model: Path, readings: list[str], given: Given) -> None:
    """Turn readings into x."""
    typed = [scalar(reading) for reading in readings]
    if all(isinstance(own, str) and not re.fullmatch(r"[-\d.,]+|--.*", own) for own in typed):
        laboratory.invert_files(model, _data(readings, given), given)
        return
    if texts := [own for own in typed if isinstance(own, str)]:
        raise InputError(
            f"{texts[0]!r} is not a number or an option. Give readings such as 0.52, or only files."
        )
    laboratory.invert(model, [*map(float, typed)], given)


def diagnose(model: Path, files: list[str] | None, given: Given) -> None:
    """Copy the rows that a saved model was fitted to, with their influence."""
    fitted, data = load_fit(model), _data(files, given)
    outputs = _outputs(given, data, model)
    _choose_and_tell(data, given)
    write(diagnosed_batches(fitted, data), outputs.get("output"))


def check(model: Path, files: list[str] | None, given: Given) -> None:
    """Check a saved model's assumptions on the files that it was fitted to."""
    fitted, data = load_fit(model), _data(files, given)
    _choose_and_tell(data, given)
    checks = fitted.check(data)
    console.show(tables.as_json(checks) if "json" in given.output else repr(checks))


def margins(model: Path, variable: str, files: list[str] | None, given: Given) -> None:
    """Average a column's effect over the rows of files."""
    data = _data(files, given)
    _choose_and_tell(data, given)
    questions.margins(model, variable, data, given)


def warm_up(given: Given) -> None:
    """Compile every kernel."""
    warmup.warm_up(lambda name: console.tell(f"Compiling {name}"))
    console.show("Every kernel is compiled.")
