"""Streaming rows through a model, and writing them out with their predictions or influence."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from leastwise.cli import console
from leastwise.data.conditions import verdicts
from leastwise.data.files.dialect import Verbatim, folded
from leastwise.data.files.scan import Scan
from leastwise.data.formula.design import Design
from leastwise.data.requests import request_for
from leastwise.data.rowoptions import Options, given
from leastwise.data.streams import Batch, Request, Stream, table_of
from leastwise.data.terms import certain_columns, with_terms
from leastwise.results.export import write_rows, write_text
from leastwise.results.fit import Fit
from leastwise.results.fits import Fits
from leastwise.results.prediction import for_readings
from leastwise.support.errors import InputError, counted, require_choice
from leastwise.support.progress import progress


def _rows_of(fit: Fit, batch: Batch) -> Any:
    # As a stream of its own, the batch keeps its file's name and row numbers for messages.
    stream = Stream(batch.frame.names, lambda _: iter([batch]), "little")
    return stream if isinstance(fit.encoder, Design) else batch.frame


def _added(fit: Fit | Fits, rows: Any, options: dict[str, Any]) -> dict[str, Any]:
    if isinstance(fit, Fits) and fit.index.divides_rows:
        return _by_target(fit, {"prediction": fit.predict(rows)})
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
    return _by_target(fit, columns)


def _by_target(fit: Fit | Fits, columns: dict[str, Any]) -> dict[str, Any]:
    """A column for each name and target."""
    prefixes = [f"{target}_" for target in fit.targets] if len(fit.targets) > 1 else [""]
    return {
        prefix + name: values.reshape(-1, len(prefixes))[:, t]
        for t, prefix in enumerate(prefixes)
        for name, values in columns.items()
    }


def _noise_options(fit: Fit, options: dict[str, Any]) -> dict[str, Any]:
    """The `sigma` or `weights` that intervals will read: those given, or else the model's own."""
    noise = given(sigma=options.get("sigma"), weights=options.get("weights"))
    return for_readings(fit, noise) if options.get("interval") == "prediction" else noise


def predicted_batches(model: Fit | Fits, data: Scan, options: dict[str, Any]) -> Iterator[Verbatim]:
    """The input's rows and columns, with the predictions after them."""
    fit = next(iter(model)) if isinstance(model, Fits) else model  # They all read the same columns.
    if options and "interval" not in options:
        raise InputError(
            f"--{next(iter(options))} applies only to intervals. Add --interval prediction."
        )
    if options:
        require_choice("--interval", options["interval"], ("prediction", "confidence"))
    measure = partial(_added, model, options=options)
    if isinstance(model, Fits) and model.index.divides_rows:
        if options:
            raise InputError(
                "--interval is for one fit. Leave it out, or fit one group with --where."
            )
        keys = model.index.matched_by(model.members.model.usage.options)
        by_order = model.index.noun == "window" and "time" not in keys
        yield from measured_batches(fit, data, measure, keys=given(**keys), all_at_once=by_order)
        return
    yield from measured_batches(fit, data, measure, _noise_options(fit, options))


def measured_batches(
    fit: Fit,
    data: Scan,
    measure: Callable[[Any], dict[str, Any]],
    noise: Mapping[str, Any] = {},
    keys: Mapping[str, Any] = {},
    all_at_once: bool = False,
) -> Iterator[Verbatim]:
    """The input's rows and columns, with those that `measure` makes of the fit's predictors.
    `keys` are the options that match rows to one of many fits."""
    if isinstance(fit.encoder, Design):
        request = request_for(fit.encoder.formula, fit.encoder.levels, {}, responses=False)
    else:
        request = Request(fit.encoder.schema.predictors)
    levels: Options = {**fit.usage.for_levels(), **keys}
    stream = data.stream([*request.columns, *certain_columns(levels)])
    levels = with_terms(levels, stream.names)
    if levels and isinstance(fit.encoder, Design):
        request = request_for(fit.encoder.formula, fit.encoder.levels, levels, responses=False)
    options = {**levels, **with_terms(dict(noise), stream.names)}
    request = request.including(options)._replace(verbatim=True)
    remarks = fit.usage.remarks.for_new_rows()
    # A lag may come from any batch, so such a model takes all the rows first.
    whole = measure(data) if all_at_once or getattr(fit.encoder, "timeline", None) else None

    def added(batch: Batch, rows: slice) -> dict[str, Any]:
        if whole is None:
            return measure(_rows_of(fit, batch))
        return {name: own[rows] for name, own in whole.items()}

    yield from _copied(stream, request._replace(remarks=remarks), added, "Predicting")
    for note in remarks.notes:
        console.note(note)


def _influence(fit: Fit, data: Scan) -> dict[str, Any]:
    if hasattr(fit, "row_weights"):
        return {"residual": fit.residuals(data), "row_weight": fit.row_weights(data)}
    found = fit.diagnose(data)
    by_target = {"residual": fit.residuals(data), "studentized": found.studentized}
    by_target["cooks_distance"] = found.cooks_distance
    return {"leverage": found.leverage} | _by_target(fit, by_target)


def diagnosed_batches(fit: Fit, data: Scan) -> Iterator[Verbatim]:
    """The fitted rows, with each one's residual and influence after its own columns."""
    if not isinstance(fit.encoder, Design) or fit.encoder.text is None:
        raise InputError("diagnose needs a model that was fitted from a formula. Fit it as one.")
    whole = _influence(fit, data)
    request = request_for(fit.encoder.formula, fit.encoder.levels, {}, responses=True)
    request = request._replace(where=data.where, verbatim=True).including({})

    def added(batch: Batch, rows: slice) -> dict[str, Any]:
        return {name: own[rows] for name, own in whole.items()}

    return _copied(data.stream(request.columns), request, added, "Diagnosing")


def _places(names: Sequence[str], header: Sequence[str]) -> list[int | None]:
    """Where each name is in a header. Columns that share a name, or have none, keep their order."""
    places = defaultdict(list)
    for j, name in enumerate(header):
        places[folded(name)].append(j)
    return [own.pop(0) if (own := places[folded(name)]) else None for name in names]


def _copied(
    stream: Stream, request: Request, added: Callable[[Batch, slice], dict[str, Any]], task: str
) -> Iterator[Verbatim]:
    """The rows that the request chooses, as they were written, with the columns `added` to them."""
    first, count, blank = None, 0, 0
    with progress(task) as report:
        for batch in stream.batches(request):
            first, rows = first or batch.verbatim, batch.verbatim.rows
            # A later file has its columns in another order.
            if batch.verbatim.header != first.header:
                found = _places(first.header, batch.verbatim.header)
                rows = rows.select(
                    (pl.lit(None) if j is None else pl.nth(j)).alias(f"c{n}")
                    for n, j in enumerate(found)
                )
            if request.where:
                compared = table_of(batch.frame, Request(request.where.columns), {})
                rows = rows.filter(verdicts(request.where, compared) == 1)
            header, columns = list(first.header), list(rows.get_columns())
            for name, values in added(batch, slice(count, count + len(rows))).items():
                while name in header:
                    name += "_new"
                header.append(name)
                columns.append(pl.Series(np.ascontiguousarray(values), nan_to_null=True))
            blank += columns[len(first.header)].null_count()
            yield first._replace(
                header=header, rows=pl.DataFrame({f"c{j}": c for j, c in enumerate(columns)})
            )
            report(count := count + len(rows), batch.share_done)
    if first and blank:
        console.note(
            f"{header[len(first.header)]!r} is empty in {blank:,} of {counted(count, 'row')}, which "
            "have a gap or are not determined by the model, as at a level that was not fitted."
        )


def write(batches: Iterator[Verbatim], path: Path | None) -> None:
    """Write to standard output or, whole or not at all, to a file."""
    if path is not None:
        write_rows(batches, path)
        return
    with console.standard_output() as output:
        write_text(batches, output.buffer, None)
