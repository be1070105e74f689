"""From Dask collections, or files for the workers, to a source."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from leastwise.data import opening as local
from leastwise.data.distributed.aligning import aligned
from leastwise.data.distributed.arrays import DaskArraySource
from leastwise.data.distributed.partitions import Place
from leastwise.data.distributed.tables import DaskTables
from leastwise.data.formula.design import Design
from leastwise.data.formula.parsing import plain_formula
from leastwise.data.frames import as_frame, is_dask, require_column
from leastwise.data.opening import Encoder
from leastwise.data.rowoptions import column_names
from leastwise.data.sides import labelled, plain_design, require_width
from leastwise.data.sources import ArrayDesign, TableSource
from leastwise.data.streams import Request, table_of
from leastwise.data.table import Table
from leastwise.rows.block import Source
from leastwise.support.errors import InputError


def _batches(make: Callable, held: dict[str, Any], place: Place) -> Iterator[Table]:
    if len(held["X"]):
        options = {name: value for name, value in held.items() if name not in ("X", "y")}
        yield place.located(make(held["X"], held.get("y"), options))


def _tables(make: Callable, inputs: Mapping[str, Any]) -> DaskTables:
    return DaskTables(aligned(inputs, partial(_batches, make)))


def _from_frame(request: Request, frame: Any, _: None, options: Mapping[str, Any]) -> Table:
    return table_of(as_frame(frame), request, options)  # type: ignore[arg-type]


def _from_sides(x: Any, y: Any, options: Mapping[str, Any]) -> Table:
    return local.side_by_side(*labelled(x, y)[:2], options).first


def _for_design(design: Design, responses: bool, x: Any, y: Any, options: Any) -> Table:
    return local.open_with(design, x, y, options, "drop", responses).tables.first  # type: ignore[attr-defined]


def names_of(data: Any, wanted: Sequence[str]) -> list[str]:
    """The columns of a Dask DataFrame, or of files."""
    if not is_dask(data):
        return data.stream(wanted).names
    if not hasattr(data, "columns"):
        raise InputError(
            f"A formula needs data with named columns, and got a Dask {type(data).__name__}. Give "
            "a Dask DataFrame, or X and y."
        )
    return [str(name) for name in data.columns]


def named_tables(data: Any, request: Request, options: Mapping[str, Any]) -> DaskTables:
    """The requested columns of a Dask DataFrame, or of files. No others are read."""
    if not is_dask(data):
        return DaskTables(data.partitions(request, options))
    wanted, names = [*request.columns, *column_names(options)], names_of(data, ())
    for name in wanted:
        require_column(name, names)
    if labels := [label for label in dict.fromkeys(data.columns) if str(label) in wanted]:
        data = data[labels]
    return _tables(partial(_from_frame, request), {"X": data, **options})


def _known_width(values: Any) -> Any:
    unknown = is_dask(values) and hasattr(values, "chunks") and np.isnan(values.shape[1:]).any()
    return values.copy().compute_chunk_sizes() if unknown else values


def _example(values: Any) -> Any:
    """Rows in memory that show the columns' names and types, and whether integers are huge."""
    if not is_dask(values):
        return values
    if not hasattr(values, "chunks"):
        return values._meta
    example = np.zeros((2, *values.shape[1:]) if values.ndim else (), values.dtype)
    if values.dtype.kind in "iu" and values.dtype.itemsize == 8 and values.ndim:
        ends = values.map_blocks(lambda block: block[:1], dtype=values.dtype).compute()
        example = np.concatenate([example, ends])
    return example


def open_sides(
    x: Any,
    y: Any,
    options: Mapping[str, Any],
    intercept: bool,
    missing: str,
    earlier: Encoder | None,
) -> tuple[Encoder, Source]:
    """The encoder and source of a new fit of X and y."""
    x, y = _known_width(x), _known_width(y)
    inputs, examples = {"X": x, "y": y, **options}, (_example(x), _example(y))
    if (plain := plain_design(*examples, intercept)) is not None:
        source = DaskArraySource((schema := plain[0].schema), inputs, missing)
        local.require_shape(source.rows, len(schema.predictors), len(schema.targets), intercept)
        return plain[0], source
    predictors, responses, single = labelled(*examples)
    formula = plain_formula(responses, predictors, intercept)
    return local.learn_source(formula, None, single, _tables(_from_sides, inputs), missing, earlier)


def open_with(
    encoder: Encoder, data: Any, y: Any, options: Mapping[str, Any], missing: str, responses: bool
) -> Source:
    """New rows for an existing fit. Nothing is read until a pass needs it."""
    inputs = {"X": _known_width(data), **({} if y is None else {"y": _known_width(y)}), **options}
    if isinstance(encoder, ArrayDesign):
        if hasattr(data, "chunks"):
            width = int(np.prod(inputs["X"].shape[1:]))
            require_width("X", width, len(encoder.schema.predictors))
        return DaskArraySource(encoder.schema, inputs, missing)
    if y is None and (hasattr(data, "columns") or not is_dask(data)):
        request = local.request_for(encoder.formula, encoder.levels, options, responses)
        tables = named_tables(data, request, options)
    else:
        tables = _tables(partial(_for_design, encoder, responses), inputs)
    tables.encoded_by(encoder, responses)
    return TableSource(tables, encoder, missing, responses)
