"""The `leastwise` command: what it accepts. The work is in `actions`, which loads on first use."""

import atexit
import gc
import inspect
import signal
import sys
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from leastwise import FitWarning, InputError, __version__
from leastwise.cli import console
from leastwise.cli.options import READING, given_once, parameter

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
)

Formula = Annotated[
    str, typer.Argument(help='The model, such as "y ~ x + log(z)".', show_default=False)
]
Files = Annotated[
    list[str] | None,
    typer.Argument(
        help="CSV, TSV, Parquet, Arrow or Excel files, or globs. Default: standard input.",
        show_default=False,
    ),
]
Model = Annotated[Path, typer.Argument(help="A model saved with --save.", show_default=False)]

_ROWS = "weights counts no_intercept missing"
_RESULTS = "json save plot plot_kind report"
# For each estimator: what it is for, its own options, and an example's arguments.
ESTIMATORS = {
    "ols": (
        "Least squares, for Gaussian noise.",
        "sigma cov_type cluster lags collinear test",
        '"log(wage) ~ education + region" wages.csv --cluster firm',
    ),
    "ridge": (
        "Ridge regression, for many or correlated predictors.",
        "alpha folds seed standardize sigma",
        '"fat ~ ." spectra.csv --plot path.png',
    ),
    "bayes": (
        "Bayesian regression, with a Gaussian prior.",
        "prior prior_mean prior_sd sigma",
        '"y ~ dose" trial.csv --prior-mean dose=2 --prior-sd dose=0.5',
    ),
    "pcr": (
        "Principal components regression.",
        "k variance folds seed rule standardize sigma",
        '"fat ~ ." spectra.csv --k 1-20 --rule 1se',
    ),
    "tls": (
        "Total least squares, for noise in x as well as y.",
        "sigma_x sigma_y rho relative test",
        '"new ~ ref" methods.csv --sigma-x sx --sigma-y sy',
    ),
    "lad": (
        "Least absolute deviations, for outliers.",
        "cluster collinear test",
        '"price ~ area" houses.xlsx --report houses.html',
    ),
    "quantile": (
        "Quantile regression.",
        "q cluster collinear test",
        '"delay ~ distance" "flights/*.parquet" -q 0.9',
    ),
}


def _command(name: str, summary: str, options: str, example: str, **settings: Any) -> Callable:
    """Register a function whose `**given` receives the named options."""

    def register(function: Callable) -> None:
        *arguments, _ = inspect.signature(function).parameters.values()

        def run(**values: Any) -> None:
            function(**values | {name: given_once(name, values[name]) for name in options.split()})

        parameters = [*arguments, *map(parameter, options.split())]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {p.name: p.annotation for p in parameters}
        app.command(name, help=summary, epilog=f"Example: leastwise {name} {example}", **settings)(
            run
        )

    return register


def _actions() -> Any:
    from leastwise.cli import actions

    return actions


def _fit(estimator: str, formula: Formula, files: Files = None, **given: Any) -> None:
    _actions().fit(estimator, formula, files, given)


for _name, (_summary, _own, _example) in ESTIMATORS.items():
    _options = " ".join([_own, _ROWS, *READING, "scheduler", _RESULTS])
    _command(_name, _summary, _options, _example, rich_help_panel="Fit a model")(
        partial(_fit, _name)
    )

_saved = partial(_command, rich_help_panel="Use a saved model")


@_saved(
    "predict",
    "Copy rows, adding the model's predictions.",
    " ".join(["interval level sigma weights", *READING, "output"]),
    "model.json new.csv --interval prediction -o predicted.csv",
)
def _predict(model: Model, files: Files = None, **given: Any) -> None:
    _actions().predict(model, files, given)


@_saved(
    "update",
    "Add rows to a model, without the earlier ones.",
    " ".join(["sigma weights counts", *READING, "json save"]),
    "model.json march.csv --save model.json",
)
def _update(model: Model, files: Files = None, **given: Any) -> None:
    _actions().update(model, files, given)


@_saved(
    "invert",
    "Read a calibration line backwards: the x for each reading.",
    "sigma weights level json",
    "calibration.json 0.52 0.61 --sigma 0.02",
    context_settings={"ignore_unknown_options": True},
)
def _invert(
    model: Model,
    readings: Annotated[list[float], typer.Argument(help="Values of y.", show_default=False)],
    **given: Any,
) -> None:
    _actions().invert(model, readings, given)


@_saved(
    "show",
    "Print a model's table. With its data, plots can show the rows too.",
    " ".join([*READING, "json test plot plot_kind report"]),
    "model.json --json",
)
def _show(
    model: Model,
    files: Annotated[
        list[str] | None, typer.Argument(help="The data, for plots.", show_default=False)
    ] = None,
    **given: Any,
) -> None:
    _actions().show(model, files, given)


@_saved(
    "compare",
    "Set models side by side in one table.",
    "format",
    "mean.json median.json --format latex",
)
def _compare(
    models: Annotated[list[Path], typer.Argument(help="Saved models.", show_default=False)],
    **given: Any,
) -> None:
    _actions().compare(models, given)


def _print_version(asked: bool) -> None:
    if asked:
        console.show(f"leastwise {__version__}")
        raise typer.Exit


@app.callback(epilog='Example: leastwise ols "y ~ x" data.csv --plot fit.png')
def _describe(
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    """Linear regression, exact and fast: from a file to a table, a picture and predictions."""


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
        app(windows_expand_args=False)  # The * in a formula is no glob, and `scan` expands its own.
    except (InputError, ArithmeticError, MemoryError, OSError) as error:
        from leastwise.results.layout import printable

        console.tell(f"Error: {printable(str(error) or 'out of memory')}")
        sys.exit(2 if isinstance(error, InputError) else 1)
    finally:
        for stream in streams:
            console.flush_or_discard(stream)
