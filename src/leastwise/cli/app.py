"""The `leastwise` command."""

import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer

import leastwise as lw

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def _describe() -> None:
    """Linear regression, exact and fast."""


@app.command()
def ols(
    formula: Annotated[str, typer.Argument(help='The model, such as "y ~ x1 + x2".')],
    file: Annotated[Path, typer.Argument(help="A CSV file.", exists=True, dir_okay=False)],
) -> None:
    """Fit least squares and print the table."""
    import polars as pl

    try:
        data = pl.read_csv(file, infer_schema_length=None, null_values=["NA", ""])
    except pl.exceptions.PolarsError as error:
        raise lw.InputError(f"{file} cannot be read as CSV: {error}") from None
    print(lw.ols(formula, data))


def main() -> None:
    """Run the command. Bad input exits with status 2 and one message."""
    warnings.simplefilter("ignore", lw.FitWarning)  # The table's notes say the same.
    try:
        app()
    except lw.InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
