"""The `leastwise` command: what it accepts. The work is in `actions`, which loads on first use."""

import atexit
import gc
import re
import signal
import sys
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, get_args

import click

from leastwise.cli import console
from leastwise.cli.help import PanelledCommand, PanelledGroup
from leastwise.cli.options import PLOT, READING, SHARED, TABLE, Declared, parsed
from leastwise.cli.startup import load_numpy, reuse_freed_memory
from leastwise.support.arguments import Option, scalar, values
from leastwise.support.errors import FitWarning, InputError
from leastwise.support.registry import ESTIMATORS, Estimator
from leastwise.support.version import __version__
lazy from leastwise.cli import actions
lazy from leastwise.results.layout import printable


class _WithExpressions(PanelledCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """A space before an expression's leading minus keeps "-hours" from meaning -h."""
        signed = re.compile(r"-(?!-|[ho]$)")
        return super().parse_args(ctx, [f" {arg}" if signed.match(arg) else arg for arg in args])


class Command(NamedTuple):
    """What a command takes, and what its --help says."""

    summary: str
    example: str
    arguments: Sequence[click.Argument]
    options: Sequence[Option | str]
    settings: dict[str, Any] | None = None
    kind: type[PanelledCommand] = PanelledCommand


def _argument(name: str, kind: Any, text: str, required: bool = True) -> click.Argument:
    (item,) = get_args(kind) or [kind]
    return click.Argument([name], required, text, type=item, nargs=1 if item is kind else -1)


_FORMULA = _argument("formula", str, 'The model, such as "y ~ x + log(z)".')
_MODEL = _argument("model", Path, "A model saved with --save.")
_FILES = _argument(
    "files",
    list[str],
    "Text, Excel, Parquet, Arrow, Stata, SPSS or SAS files, or globs. Default: standard input.",
    required=False,
)
_AT = Option("at", "Hold a column at some values. May be repeated.", "NAME=VALUE,...", list[str])
_LIMIT_LEVEL = Option(
    "level", "The share of good samples under each limit. Default: 0.95.", "LEVEL", float
)
_DATA = Option("data", "For --plot: the rows to draw the models' curves through.", "FILE")
_LIMITS = ["alpha", "beta", "k", "replicates"]
# Each is carried out by the function of its name in `actions`.
_WITH_A_MODEL = {
    "predict": Command(
        "Copy rows, adding the model's predictions.",
        "model.json new.csv --interval prediction -o predicted.csv",
        [_MODEL, _FILES],
        ["interval", "level", "sigma", "weights", *READING, "output"],
    ),
    "update": Command(
        "Add rows to a model, without the earlier ones.",
        "model.json march.csv --save model.json",
        [_MODEL, _FILES],
        ["sigma", "weights", "counts", "where", "level", *READING, "json", "save"],
    ),
    "invert": Command(
        "Read a calibration curve backwards: the x for each reading.",
        "calibration.json 0.52 0.61 --replicates 3",
        [_MODEL, _argument("readings", list[str], "Values of y, or files that hold them.")],
        [
            "replicates",
            "sigma",
            "weights",
            "sample",
            "dilution",
            "level",
            *READING,
            "json",
            "output",
        ],
        {"ignore_unknown_options": True},  # A negative reading looks like an option.
    ),
    "scores": Command(
        "Copy rows, adding their scores on the components of a PLS or PCR model.",
        "model.json new.csv -o scores.csv",
        [_MODEL, _FILES],
        [*READING, "output"],
    ),
    "distances": Command(
        "Copy rows, adding T² and Q with their limits: is each like those of a PLS or PCR model?",
        "model.json new.csv --level 0.99 -o checked.csv",
        [_MODEL, _FILES],
        [_LIMIT_LEVEL, *READING, "output"],
    ),
    "loadings": Command(
        "Write the loadings of a PLS or PCR model, a row for each predictor.",
        "model.json -o loadings.csv",
        [_MODEL],
        ["output"],
    ),
    "limits": Command(
        "Give a calibration's decision, detection and quantification limits (DIN 32645).",
        "calibration.json --alpha 0.01 --beta 0.01",
        [_MODEL],
        [*_LIMITS, "sigma", "weights", "json", "output"],
    ),
    "bias": Command(
        "Give a new method's bias against the reference, at some levels.",
        "methods.json 2 5 8",
        [_MODEL, _argument("levels", list[float], "Values of the reference.")],
        ["level", "json", "output"],
        {"ignore_unknown_options": True},
    ),
    "diagnose": Command(
        "Copy the fitted rows, adding each one's leverage, residual and influence.",
        "model.json data.csv -o influence.csv",
        [_MODEL, _FILES],
        ["where", *READING, "output"],
    ),
    "show": Command(
        "Print a model's table. With its data, plots can show the rows too.",
        "model.json --json",
        [_MODEL, _argument("files", list[str], "The data, for plots.", required=False)],
        ["where", "level", *READING, "json", "output", "test", *PLOT, "report"],
    ),
    "compare": Command(
        "Set models side by side in one table.",
        "mean.json median.json --digits 3 --stars -o table.tex",
        [_argument("models", list[Path], "Saved models.")],
        [*TABLE, "level", "plot", "plot_log", _DATA],
    ),
    "estimate": Command(
        "Work out functions of the coefficients, with their errors and intervals.",
        'model.json "a - b" "a / b"',
        [_MODEL, _argument("expressions", list[str], "Each in quotes, with the terms' names.")],
        ["level", "json", "output"],
        kind=_WithExpressions,
    ),
    "margins": Command(
        "Average a column's slope, or a category's contrasts, over rows.",
        "model.json experience data.csv --at education=12,16",
        [_MODEL, _argument("variable", str, "A column that the model predicts from."), _FILES],
        [_AT, "level", "weights", "counts", "where", *READING, "json", "output"],
    ),
    "anova": Command(
        "Test each term of one model (type II), or each of several against the one before.",
        "small.json large.json",
        [_argument("models", list[Path], "One saved model, or nested ones from the smallest up.")],
        ["json", "output"],
    ),
    "check": Command(
        "Test what a least-squares model assumes, and say what to do if it fails.",
        "model.json data.csv",
        [_MODEL, _FILES],
        ["where", *READING, "json"],
    ),
}

_CALIBRATE = Command(
    "From standards and unknowns to concentrations, with recovery, lack of fit and limits.",
    '"signal ~ conc" standards.csv unknowns.csv --weights "1/conc^2" -o results.xlsx',
    [
        _argument("formula", str, 'The curve, such as "signal ~ conc".'),
        _argument("standards", str, "Their file. Its rows with no concentration may be unknowns."),
        _argument("unknowns", list[str], "Files with a column of readings.", required=False),
    ],
    [
        Option(
            "by",
            "A curve for each value of this column, such as the analyte.",
            "COLUMN,...",
            values,
        ),
        *("weights", "sigma", "no_intercept"),
        Option("sigma_x", "Errors in the standards' concentrations.", "NUMBER|TERM", scalar),
        Option("sigma_y", "With --sigma-x, errors in their readings.", "NUMBER|TERM", scalar),
        Option("relative", "Only the ratio of those errors is known (Deming).", kind=bool),
        *("sample", "dilution", *_LIMITS, "level", "where"),
        *READING,
        Option("unknowns_sheet", "The unknowns' sheet. --sheet is the standards'.", "SHEET"),
        *("json", "output", "save", "plot", "plot_log", "report"),
    ],
)
_PEEK = Command(
    "Show a file's columns, types and gaps, and how its layout was understood.",
    "data.csv",
    [_FILES],
    [*READING, "json"],
)
_WARM_UP = Command(
    "Compile everything now, so that no later fit waits. For images and CI.", "", [], []
)


def _fitting(estimator: Estimator) -> Command:
    rows = ["by", "weights", "counts", "time", "panel", "where", "no_intercept", "missing"]
    results = ["level", "json", "output", "save", *PLOT, "report"]
    options: list[Any] = [*estimator.options, *rows, *READING, "scheduler", *results]
    return Command(estimator.summary, estimator.example, [_FORMULA, _FILES], options)


def _run(name: str, command: Command, options: Sequence[Option], /, **typed: Any) -> None:
    load_numpy()
    reuse_freed_memory()
    arguments = {own.name: typed[own.name] for own in command.arguments if own.name}
    arguments |= {n: [*given] or None for n, given in arguments.items() if isinstance(given, tuple)}
    try:
        if name in ESTIMATORS:
            action = partial(actions.fit, name)
        else:
            action = getattr(actions, name.replace("-", "_"))
        gc.freeze()
        action(**arguments, given=parsed(options, typed))
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def _declared(name: str, command: Command, panel: str) -> click.Command:
    options = [SHARED[option] if isinstance(option, str) else option for option in command.options]
    declared = command.kind(
        name,
        command.settings,
        partial(_run, name, command, options),
        [*command.arguments, *map(Declared, options)],
        help=command.summary,
        epilog=f"leastwise {name} {command.example}",
    )
    declared.panel = panel
    return declared


def _print_version(context: click.Context, _: click.Parameter, asked: bool) -> None:
    if asked:
        console.show(f"leastwise {__version__}")
        context.exit()


def build(chosen: str | None = None) -> click.Group:
    """The application: a command for each estimator, and those that use a saved model. If one
    is `chosen`, the time that declaring the others takes is saved."""
    app = PanelledGroup(
        "leastwise",
        help="Linear regression, exact and fast: from a file to a table, a picture and predictions.",
        epilog=f'leastwise {next(iter(ESTIMATORS))} "y ~ x" data.csv --plot fit.png',
        context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 120},
    )
    click.option(
        "--version",
        is_flag=True,
        is_eager=True,
        expose_value=False,
        callback=_print_version,
        help="Print the version.",
    )(app)
    panels = {
        "Look at data": {"peek": _PEEK},
        "Fit a model": {name: _fitting(own) for name, own in ESTIMATORS.items()}
        | {"calibrate": _CALIBRATE},
        "Use a saved model": _WITH_A_MODEL,
        "Set up": {"warm-up": _WARM_UP},
    }
    is_known = any(chosen in commands for commands in panels.values())
    for panel, commands in panels.items():
        for name, command in commands.items():
            if name == chosen or not is_known:
                app.add_command(_declared(name, command, panel))
    return app


def main() -> None:
    """Run the command. Bad input exits with status 2 and one message."""
    warnings.simplefilter("ignore", FitWarning)  # The notes say the same.
    console.prepare()
    streams = sys.stdout, sys.stderr
    # Loading Numba makes a million objects that live to the end; tracing them is a sixth of a run.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # So that files are tidied.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        # The * in a formula is no glob, and `scan` expands its own.
        build(*sys.argv[1:2])(windows_expand_args=False)
    except (InputError, ArithmeticError, MemoryError, OSError) as error:
        console.tell(f"Error: {printable(str(error) or 'out of memory')}")
        sys.exit(2 if isinstance(error, InputError) else 1)
    finally:
        for stream in streams:
            console.flush_or_discard(stream)
