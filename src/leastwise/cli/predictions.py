"""Streaming rows through a model, and writing them out with their predictions."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl

from leastwise.data.files.dialect import Verbatim, folded
from leastwise.data.files.scan import Scan
from leastwise.data.formula.design import Design
from leastwise.data.opening import request_for
from leastwise.data.rowoptions import column_names
from leastwise.data.streams import Batch, Request, Stream
from leastwise.errors import InputError, require_choice
from leastwise.output import replacing
from leastwise.progress import progress
from leastwise.results.fit import Fit

# A spreadsheet would run text that starts like this, unless it is only a number.
_FORMULA_START, _HARMLESS = r"^\s*[=+@-]", r"(?i)^\s*[-+]?([0-9.,' ]*(e[-+]?[0-9]+)?|inf|nan)\s*%?$"
_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f]"


def _added(fit: Fit, batch: Batch, options: dict[str, Any]) -> dict[str, Any]:
    # As a stream of its own, the batch keeps its file's name and row numbers for messages.
    stream = Stream(batch.frame.names, lambda _: iter([batch]), "little")
    rows = stream if isinstance(fit.encoder, Design) else batch.frame
    shape = batch.frame.rows, len(fit.targets)
    columns = {"prediction": fit.predict(rows).reshape(shape)}
    if "interval" in options:
        settings = {name: value for name, value in options.items() if name != "interval"}
        ends = fit.interval(rows, options["interval"], **settings).reshape(*shape, 2)
        columns |= {"low": ends[..., 0], "high": ends[..., 1]}
    prefixes = [f"{target}_" for target in fit.targets] if len(fit.targets) > 1 else [""]
    return {
        prefix + name: values[:, t]
        for t, prefix in enumerate(prefixes)
        for name, values in columns.items()
    }


def predicted_batches(fit: Fit, data: Scan, options: dict[str, Any]) -> Iterator[Verbatim]:
    """The input's rows and columns, with the predictions after them."""
    if options and "interval" not in options:
        raise InputError(
            f"--{next(iter(options))} applies only to intervals. Add --interval prediction."
        )
    if isinstance(fit.encoder, Design):
        request = request_for(fit.encoder.formula, fit.encoder.levels, {}, responses=False)
    else:
        request = Request(fit.encoder.schema.predictors)
    named = column_names({name: options.get(name) for name in ("sigma", "weights")})
    request = Request(
        list(dict.fromkeys([*request.columns, *named])), request.labels, verbatim=True
    )
    first, count = None, 0
    with progress("Predicting") as report:
        for batch in data.stream(request.columns).batches(request):
            first, rows = first or batch.verbatim, batch.verbatim.rows
            if (
                batch.verbatim.header != first.header
            ):  # A later file has its columns in another order.
                places = {folded(name): j for j, name in enumerate(batch.verbatim.header)}
                rows = pl.DataFrame(
                    {
                        own: rows[:, places[folded(n)]]
                        for own, n in zip(first.rows.columns, first.header, strict=True)
                        if n
                    }
                )
            header, columns = list(first.header), list(rows.get_columns())
            for name, values in _added(fit, batch, options).items():
                while name in header:
                    name += "_new"
                header.append(name)
                columns.append(pl.Series(np.ascontiguousarray(values), nan_to_null=True))
            yield first._replace(
                header=header, rows=pl.DataFrame({f"c{j}": c for j, c in enumerate(columns)})
            )
            report(count := count + len(rows), batch.share_done)


def _as_text(values: pl.Expr, terminal: bool) -> pl.Expr:
    values = values.cast(pl.String)
    values = values.str.replace_all(_CONTROL, "?") if terminal else values
    risky = values.str.contains(_FORMULA_START) & ~values.str.contains(_HARMLESS)
    return pl.when(risky).then("'" + values).otherwise(values).name.keep()


def _write_text(batches: Iterator[Verbatim], file: IO[bytes], separator: str | None) -> None:
    for number, (header, rows, own, decimal) in enumerate(batches):
        names = pl.DataFrame({f"c{j}": [name or None] for j, name in enumerate(header)})
        for frame in (names, rows)[bool(number) :]:
            texts = frame.select(pl.col(pl.String, pl.Categorical, pl.Enum)).columns
            frame = frame.with_columns(_as_text(pl.col(name), file.isatty()) for name in texts)
            try:
                text = frame.write_csv(
                    separator=separator or own, include_header=False, decimal_comma=decimal == ","
                )
            except pl.exceptions.PolarsError as error:
                raise InputError(
                    f"The rows cannot be written as text ({error}). Use -o FILE.parquet."
                ) from None
            file.write(text.encode())


def _write_parquet(batches: Iterator[Verbatim], path: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        parts = []
        for number, (header, rows, _, _) in enumerate(batches):
            parts.append(Path(folder, f"{number}.parquet"))
            names = [
                n if n and header.count(n) == 1 else f"{n}_{j + 1}" for j, n in enumerate(header)
            ]
            rows.rename(dict(zip(rows.columns, names, strict=True))).write_parquet(
                parts[-1], compression="lz4"
            )
        pl.concat([pl.scan_parquet(part) for part in parts], how="vertical_relaxed").sink_parquet(
            path
        )


def write(batches: Iterator[Verbatim], path: Path | None) -> None:
    """Write to standard output or, whole or not at all, to a file."""
    if path is None:
        _write_text(batches, sys.stdout.buffer, None)
        return
    require_choice(
        "The suffix of --output",
        suffix := path.suffix.lower() or ".txt",
        (".csv", ".tsv", ".txt", ".parquet"),
    )
    with replacing(path) as temporary:
        if suffix == ".parquet":
            _write_parquet(batches, temporary)
        else:
            with temporary.open("wb") as file:
                _write_text(batches, file, "\t" if suffix == ".tsv" else None)
