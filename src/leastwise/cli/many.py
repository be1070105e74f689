"""The fits of --by and --window at the shell: printed in brief, and written out in full."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from leastwise.data.files.dialect import Verbatim
from leastwise.data.timetext import time_texts
from leastwise.kernels.arrays import Array
from leastwise.results.export import as_rows
from leastwise.results.fit import Fit
from leastwise.results.fits import Fits
from leastwise.results.layout import as_text
from leastwise.results.many import overview
from leastwise.results.summary import plain

_BATCH_ROWS = 2**18


def as_brief_text(fits: Fits) -> str:
    """The printout, without the notes."""
    return as_text(overview.sheet_of(fits.index, fits.members, [], "-o FILE writes"))


def _series(values: Array) -> pl.Series:
    if values.dtype.kind == "M":  # The coarsest of Polars' units that loses nothing.
        exact = (
            own for unit in ("D", "us") if ((own := values.astype(f"M8[{unit}]")) == values).all()
        )
        return pl.Series(next(exact, values))
    if values.dtype.kind == "m":  # Polars cannot write a duration as CSV.
        return pl.Series(time_texts(values))
    return pl.Series([*map(str, values)] if values.dtype == object else values, nan_to_null=True)


def _key_columns(fits: Fits) -> list[pl.Series]:
    parts = fits.index.parts
    pairs = zip(parts.levels, map(pl.Series, parts.codes), strict=True)
    return [_series(levels).gather(codes.set(codes < 0, None)) for levels, codes in pairs]


def as_json(fits: Fits, level: float) -> str:
    """The table's columns, each with an entry for each fit, and null for what is undefined."""
    keys = [column.to_list() for column in _key_columns(fits)]
    by_target = fits.members.model.encoder.schema.by_target
    columns = overview.columns_of(fits.members, level)
    record: dict[str, Any] = {
        "estimator": fits.members.model.spec.title,
        "by": fits.index.parts.names,
        "keys": [*zip(*keys, strict=True)],
        "targets": fits.targets,
        "names": fits.names,
        **{name: plain(by_target(values)) for name, values in columns.items()},
        **({"level": level} if "low" in columns else {}),
        "r2": plain(fits.r2),
        "nobs": fits.nobs.tolist(),
        "reasons": fits.reasons.tolist(),
        "notes": fits.notes,
    }
    return json.dumps(record, default=str)


def table_batches(fits: Fit | Fits, level: float) -> Iterator[Verbatim]:
    """The rows of `table()`. Of many fits, each has its R², its count, and its reason for any NaN."""
    if isinstance(fits, Fit):
        yield as_rows(fits.table(level).reset_index())
        return
    figures, keys = fits.members.figures, _key_columns(fits)
    terms, targets = figures.coef.shape[1:]
    labels = {"target": pl.Series(fits.targets)} if targets > 1 else {}
    reasons = pl.Series([note.text or None for note in figures.reasons], dtype=pl.String)
    columns = overview.columns_of(fits.members, level)
    header = [*labels, "term", *columns, "r2", "nobs", "reason"]
    header[:0] = overview.key_names(fits.index, header)
    step = max(_BATCH_ROWS // terms // targets, 1)
    for first in range(0, len(fits), step):
        count = min(step, len(fits) - first)
        own, target, term = np.indices((count, targets, terms)).reshape(3, -1)
        own += first
        cells = [
            *(column.gather(own) for column in keys),
            *(names.gather(target) for names in labels.values()),
            pl.Series(fits.names).gather(term),
            *(_series(values[own, term, target]) for values in columns.values()),
            _series(figures.r2[own, target]),
            _series(figures.nobs[own]),
            reasons.gather(figures.verdicts[own]),
        ]
        yield Verbatim(header, pl.DataFrame({f"c{j}": cell for j, cell in enumerate(cells)}))
