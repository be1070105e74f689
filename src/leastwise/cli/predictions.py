"""Streaming rows through a model, and writing them out with their predictions."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl

from leastwise.cli.console import standard_output
from leastwise.data.files.dialect import NA_LABELS, Verbatim, folded
from leastwise.data.files.scan import Scan
from leastwise.data.formula.design import Design
from leastwise.data.opening import request_for
from leastwise.data.rowoptions import given
from leastwise.data.streams import Batch, Request, Stream
from leastwise.data.terms import with_terms
from leastwise.results.fit import Fit
from leastwise.results.fits import Fits
from leastwise.results.prediction import new_noise
from leastwise.support.errors import InputError, require_choice
from leastwise.support.output import replacing
from leastwise.support.progress import progress

# A spreadsheet would run text that starts like this, unless it is only a number.
_FORMULA_START, _HARMLESS = r"^\s*[=+@-]", r"(?i)^\s*[-+]?([0-9.,' ]*(e[-+]?[0-9]+)?|inf|nan)\s*%?$"
_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f]"


def _rows_of(fit: Fit, batch: Batch) -> Any:
    # As a stream of its own, the batch keeps its file's name and row numbers for messages.
    stream = Stream(batch.frame.names, lambda _: iter([batch]), "little")
    return stream if isinstance(fit.encoder, Design) else batch.frame


def _added(fit: Fit | Fits, rows: Any, options: dict[str, Any]) -> dict[str, Any]:
    if isinstance(fit, Fits):
        return {
            f"{name}_{label.replace('=', '')}": values
            for label, own in fit.labelled().items()
            for name, values in _added(own, rows, options).items()
        }
    shape = -1, len(fit.targets)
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


def _noise_options(fit: Fit, options: dict[str, Any]) -> dict[str, Any]:
    """The `sigma` or `weights` that intervals will read: those given, or else the model's own."""
    noise = given(sigma=options.get("sigma"), weights=options.get("weights"))
    return new_noise(fit, noise)[0] if options.get("interval") == "prediction" else noise


def predicted_batches(model: Fit | Fits, data: Scan, options: dict[str, Any]) -> Iterator[Verbatim]:
    """The input's rows and columns, with the predictions after them."""
    fit = next(iter(model)) if isinstance(model, Fits) else model  # They all read the same columns.
    if options and "interval" not in options:
        raise InputError(
            f"--{next(iter(options))} applies only to intervals. Add --interval prediction."
        )
    if isinstance(fit.encoder, Design):
        request = request_for(fit.encoder.formula, fit.encoder.levels, {}, responses=False)
    else:
        request = Request(fit.encoder.schema.predictors)
    if options:
        require_choice("--interval", options["interval"], ("prediction", "confidence"))
    stream, noise = data.stream(request.columns), _noise_options(fit, options)
    request = request.including(with_terms(noise, stream.names))._replace(verbatim=True)
    # A lag may come from any batch, so such a model predicts all the rows first.
    whole = _added(model, data, options) if getattr(fit.encoder, "timeline", None) else None
    first, count = None, 0
    with progress("Predicting") as report:
        for batch in stream.batches(request):
            first, rows = first or batch.verbatim, batch.verbatim.rows
            # A later file has its columns in another order.
            if batch.verbatim.header != first.header:
                places = {folded(name): j for j, name in enumerate(batch.verbatim.header)}
                found = [places.get(folded(name)) for name in first.header]
                rows = rows.select(
                    (pl.lit(None) if j is None else pl.nth(j)).alias(f"c{n}")
                    for n, j in enumerate(found)
                )
            header, columns = list(first.header), list(rows.get_columns())
            if whole is None:
                added = _added(model, _rows_of(fit, batch), options)
            else:
                added = {name: own[count : count + len(rows)] for name, own in whole.items()}
            for name, values in added.items():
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
        for frame in (names, rows) if number == 0 else (rows,):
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
        parts, from_text = [], True
        for number, (header, rows, _, _) in enumerate(batches):
            parts.append(Path(folder, f"{number}.parquet"))
            from_text &= all(dtype == pl.String for dtype in rows.dtypes if dtype != pl.Float64)
            names = [
                n if n and header.count(n) == 1 else f"{n}_{j + 1}" for j, n in enumerate(header)
            ]
            rows.rename(dict(zip(rows.columns, names, strict=True))).write_parquet(
                parts[-1], compression="lz4"
            )
        whole = pl.concat([pl.scan_parquet(part) for part in parts], how="vertical_relaxed")
        (_with_numbers(whole) if from_text else whole).sink_parquet(path)


def _with_numbers(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Columns of text as numbers, where every value is one and no leading zero would be lost."""
    gaps, text = list(NA_LABELS), pl.col(pl.String).str.strip_chars()
    for pattern, dtype in (
        (r"^-?(0|[1-9][0-9]{0,17})$", pl.Int64),
        (r"^-?(0|[1-9][0-9]{0,15})(\.[0-9]*)?([eE][-+]?[0-9]+)?$", pl.Float64),
    ):
        verdicts = rows.select((text.str.contains(pattern) | text.is_in(gaps)).all()).collect(
            engine="streaming"
        )
        rows = rows.with_columns(
            pl.nth(rows.collect_schema().names().index(v.name))
            .str.strip_chars()
            .cast(dtype, strict=False)
            for v in verdicts
            if v.item()
        )
    return rows


def write(batches: Iterator[Verbatim], path: Path | None) -> None:
    """Write to standard output or, whole or not at all, to a file."""
    if path is None:
        with standard_output() as output:
            _write_text(batches, output.buffer, None)
        return
    suffix = path.suffix.lower() or ".txt"
    require_choice("The suffix of --output", suffix, (".csv", ".tsv", ".txt", ".parquet"))
    with replacing(path) as temporary:
        if suffix == ".parquet":
            try:
                _write_parquet(batches, temporary)
            except pl.exceptions.ComputeError as error:  # How Polars reports a full disk.
                raise OSError(str(error)) from None
        else:
            with temporary.open("wb") as file:
                _write_text(batches, file, "\t" if suffix == ".tsv" else None)
