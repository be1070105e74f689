"""`scores`, `distances` and `loadings` of saved PCR and PLS models."""

from pathlib import Path
from typing import Any

import pandas as pd

from leastwise.cli.options import Given
from leastwise.cli.predictions import measured_batches, write
from leastwise.data.files.scan import Scan
from leastwise.estimators.latent.fit import LatentFit
from leastwise.results.export import as_rows
from leastwise.results.fit import load_fit
from leastwise.support.errors import InputError


def _load(model: Path) -> LatentFit:
    if not isinstance(fit := load_fit(model), LatentFit):
        raise InputError(
            f"{model} is a fit by {fit.spec.title.lower()}, which has no components. Give a model "
            "from `leastwise pls` or `leastwise pcr`."
        )
    return fit


def _numbered(name: str, rows: Any) -> dict[str, Any]:
    return {f"{name}_{n + 1}": values for n, values in enumerate(rows)}


def scores(model: Path, data: Scan, output: Path | None) -> None:
    """Copy rows, adding a column for each component."""
    fit = _load(model)
    write(measured_batches(fit, data, lambda rows: _numbered("score", fit.scores(rows).T)), output)


def distances(model: Path, data: Scan, output: Path | None, **options: float) -> None:
    """Copy rows, adding T², Q and their limits."""
    fit = _load(model)

    def measure(rows: Any) -> dict[str, Any]:
        return {name: own.to_numpy() for name, own in fit.distances(rows, **options).items()}

    write(measured_batches(fit, data, measure), output)


def loadings(model: Path, given: Given) -> None:
    """A row for each predictor."""
    fit = _load(model)
    columns: dict[str, Any] = {"term": list(fit.encoder.schema.predictors)}
    table = pd.DataFrame(columns | _numbered("loading", fit.axes.loadings))
    write(iter([as_rows(table)]), given.output.get("output"))
