"""From what a user passes to a source: for a new fit, or through the design of an existing one."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import filterfalse
from typing import Any

from leastwise.data.batches import as_stream
from leastwise.data.columns import Column, Level
from leastwise.data.formula.design import Design
from leastwise.data.formula.learning import learn_design
from leastwise.data.formula.parsing import Factor, Formula, parse, plain_formula
from leastwise.data.frames import (
    Frame,
    as_frame,
    computed,
    is_dask,
    require_aligned,
    require_column,
)
from leastwise.data.rowoptions import column_names, resolve
from leastwise.data.series import series_name
from leastwise.data.sides import (
    by_position,
    in_order,
    labelled,
    plain_design,
    response_columns,
    side_columns,
)
from leastwise.data.sources import (
    ArrayDesign,
    Arrays,
    TableSource,
    array_design,
)
from leastwise.data.sparse import SparseX, is_sparse_matrix, sparse_x
from leastwise.data.streams import Request, Stream, as_requested, stream_tables, table_of
from leastwise.data.table import MemoryTables, Table, Tables
from leastwise.rows.block import Source
from leastwise.support.errors import InputError, counted, listing
from leastwise.support.limits import require_room

type Encoder = Design | ArrayDesign

_PATH_MARK = re.compile(r"[/\\*]|\.[A-Za-z]\w*$")  # A folder, a glob or an extension.


def _on_workers(data: Any) -> bool:
    return is_dask(data) or type(data).__name__ == "WorkerFiles"


def _distributed() -> Any:
    from leastwise.data.distributed import opening

    return opening


def _here(y: Any, options: Mapping[str, Any]) -> tuple[Any, Mapping[str, Any]]:
    """What goes with rows that are in memory, and so fits there too."""
    if not options and not is_dask(y):
        return y, options
    y, *values = computed(y, *options.values())
    return y, dict(zip(options, values, strict=True))


def open_for_fit(
    first: Any,
    second: Any,
    options: Mapping[str, Any],
    intercept: bool,
    missing: str,
    earlier: Encoder | None,
) -> tuple[Encoder, Source]:
    """The encoder and source of a formula and its data, or of X and y. Terms that an `earlier`
    encoder has keep the meaning that they had there."""
    if isinstance(first, str):
        return _open_formula(first, second, options, intercept, missing, earlier)
    if isinstance(second, str) and "~" in second:
        raise InputError(f"The formula comes first, and then its data: ({second!r}, data).")
    if second is None:
        raise InputError("y is missing. Give X and y, or a formula and its data.")
    if is_dask(first):
        return _distributed().open_sides(first, second, options, intercept, missing, earlier)
    second, options = _here(second, options)
    require_aligned(first, second, *options.values())
    if is_sparse_matrix(first):
        return _open_sparse(sparse_x(first), second, options, intercept, missing)
    if (plain := plain_design(first, second, intercept)) is None:
        predictors, responses, single = labelled(first, second)
        formula = plain_formula(responses, predictors, intercept)
        tables = side_by_side(predictors, responses, options)
        return learn_source(formula, None, single, tables, missing, earlier)
    design, x, y = plain
    require_shape(len(x), len(design.schema.predictors), len(design.schema.targets), intercept)
    return design, _array_source(design, (x, y), options, missing)


def _open_sparse(
    x: SparseX, second: Any, options: Mapping[str, Any], intercept: bool, missing: str
) -> tuple[Encoder, Source]:
    responses, single = side_columns("y", second)
    y = by_position("y", second, list(responses))
    design = array_design(
        x.shape[1:],
        x.dtype,
        () if single else (len(responses),),
        series_name(second),
        intercept,
        sparse=True,
    )
    require_shape(min(x.shape[0], 1), x.shape[1], len(responses), intercept)
    return design, _array_source(design, (x, y), options, missing)


def read_formula(text: str, data: Any, options: Mapping[str, Any]) -> tuple[Formula, Any]:
    """A formula with its `.` filled in, and its data opened. That can stand in for the data."""
    formula, reserved = parse(text, ()), column_names(options)
    sought = [*formula.columns(), *formula.removed, *reserved]
    if _on_workers(data):
        rows, names = data, _distributed().names_of(data, sought)
    else:
        rows = _named_rows(data, sought)
        names = rows.names
    for name in formula.removed:  # If it is misspelt, the column would stay in the model.
        require_column(name, names)
    if "." in text:
        formula = parse(text, tuple(filterfalse(reserved.__contains__, names)))
    return formula, rows


def _open_formula(
    text: str,
    data: Any,
    options: Mapping[str, Any],
    intercept: bool,
    missing: str,
    earlier: Encoder | None,
) -> tuple[Encoder, Source]:
    formula, rows = read_formula(text, data, options)
    formula = formula if intercept else replace(formula, intercept=False)
    request = request_for(formula, {}, options, responses=True)
    if _on_workers(data):
        tables = _distributed().named_tables(rows, request, options)
    else:
        _, options = _here(None, options)
        require_aligned(data, *options.values())
        tables = _tables(rows, request, options)
    return learn_source(formula, text, len(formula.responses) == 1, tables, missing, earlier)


def learn_source(
    formula: Formula,
    text: str | None,
    single: bool,
    tables: Tables,
    missing: str,
    earlier: Encoder | None,
) -> tuple[Encoder, Source]:
    """The encoder and source of a formula on tables."""
    require_shape(tables.first.rows, len(formula.terms), len(formula.responses), formula.intercept)
    design = learn_design(
        formula, text, single, tables, earlier if isinstance(earlier, Design) else None
    )
    terms = design.term_columns
    require_room(tables.rows, sum(map(len, terms.values())), terms)
    if hasattr(tables, "encoded_by"):
        tables.encoded_by(design, True)
    source = TableSource(tables, design, missing)
    return design, source.keeping() if source.is_one_block() else source


def require_shape(rows: int, predictors: int, targets: int, intercept: bool) -> None:
    if not rows:
        raise InputError("The data has no rows. Check what was read or filtered.")
    if not targets:
        raise InputError("y has no columns. Give at least one response.")
    if not predictors and not intercept:
        raise InputError("The model has no terms. Add a predictor or the intercept.")
    require_room(rows, predictors)


def open_with(
    encoder: Encoder, data: Any, y: Any, options: Mapping[str, Any], missing: str, responses: bool
) -> Source:
    """New rows, encoded as the fitted ones were. `responses` says whether they must have a y."""
    schema = encoder.schema
    by_formula = isinstance(encoder, Design) and encoder.text is not None
    if responses and (y is None) != by_formula:
        raise InputError(
            "This fit came from a formula, so give one frame that also holds the response."
            if by_formula
            else "y is missing. This fit came from X and y, so give both."
        )
    if _on_workers(data):
        return _distributed().open_with(encoder, data, y, options, missing, responses)
    y, options = _here(y, options)
    require_aligned(data, y, *options.values())
    if isinstance(encoder, ArrayDesign):
        arrays = [by_position("X", data, schema.predictors)]
        arrays += [by_position("y", y, schema.targets)] if responses else []
        return _array_source(encoder, tuple(arrays), options, missing)
    wanted = encoder.formula.columns(responses and by_formula)
    if hasattr(data, "iloc") and data.ndim == 1:
        data = _row_or_column(data, wanted, schema.targets)
    request = request_for(encoder.formula, encoder.levels, options, responses)
    frame = as_frame(data)
    if y is None:
        sought = [*wanted, *column_names(options)]
        rows = frame or (
            None if len(wanted) <= 1 and _is_labels(encoder, data) else as_stream(data, sought)
        )
        if rows is not None or (by_formula and len(wanted) > 1):
            tables = _tables(rows or _named_rows(data, sought), request, options)
            return TableSource(tables, encoder, missing, responses)
    predictors = in_order("X", data, wanted) if frame is None else frame.columns(wanted)
    targets = response_columns(y, schema.targets) if responses else {}
    tables = side_by_side(predictors, targets, options, request.labels)
    return TableSource(tables, encoder, missing, responses)


def _row_or_column(series: Any, wanted: Sequence[str], targets: Sequence[str]) -> Any:
    """A pandas Series that is indexed by the model's columns is one row of a frame."""
    if series.index.dtype.kind == "O" and all(name in series.index for name in wanted):
        return series.to_dict()
    if isinstance(series.name, str) and series.name in targets and series.name not in wanted:
        raise InputError(
            f"{series.name!r} is the response, and the model needs {listing(wanted)}. Give that "
            "or, to find x from y, use invert()."
        )
    return series


def _is_labels(design: Design, data: Any) -> bool:
    """Whether text holds levels of the model's one category, and not paths. The text alone decides,
    never the files that happen to exist."""
    items = data if isinstance(data, list | tuple) else [data]
    texts = [item for item in items if isinstance(item, str)]
    if not design.levels or not texts or isinstance(data, Stream):  # A stream is a tuple too.
        return False
    levels = {str(level) for known in design.levels.values() for level in known}
    if not levels.isdisjoint(texts):
        return True
    return items is data and not all(map(_PATH_MARK.search, texts))


def _named_rows(data: Any, wanted: Sequence[str]) -> Frame | Stream:
    rows = as_frame(data) or as_stream(data, wanted)
    if rows is None:
        raise InputError(
            f"A formula needs data with named columns, and got {type(data).__name__}. Give a "
            "pandas, Polars or Arrow frame, a dict of columns, or the path of a file."
        )
    return rows


def request_for(
    formula: Formula,
    levels: Mapping[Factor, Sequence[Level]],
    options: Mapping[str, Any],
    responses: bool,
) -> Request:
    """The columns to read. Those only ever used as labels need not be numbers, even if most are."""
    labels = {v for o, v in options.items() if o in ("cluster", "folds") and isinstance(v, str)}
    numeric, known = {v for v in column_names(options) if v not in labels}, {}
    if labels or levels or formula.computed:
        for factor in (*formula.responses * responses, *formula.factors):
            node = factor.node.arguments[0] if factor.node.operation == "C" else factor.node
            categorical = node.operation == "column" and (
                node is not factor.node or factor in levels
            )
            (labels if categorical else numeric).update(node.columns())
            if categorical and factor in levels:
                known[node.value] = frozenset(levels[factor])
    return Request(
        formula.columns(responses), frozenset(labels - numeric), levels=known, fitting=responses
    )


def _tables(rows: Frame | Stream, request: Request, options: Mapping[str, Any]) -> Tables:
    if isinstance(rows, Stream):
        return stream_tables(rows, request, options)
    return MemoryTables(table_of(rows, request, options))


def side_by_side(
    predictors: Mapping[str, Column],
    responses: Mapping[str, Column],
    options: Mapping[str, Any],
    labels: frozenset[str] = frozenset(),
) -> Tables:
    """X and y as one table."""
    lengths = [len(next(iter(side.values()))) for side in (predictors, responses) if side]
    _require_same_rows(lengths)
    rows = lengths[0] if lengths else 0
    return MemoryTables(
        Table(as_requested({**predictors, **responses}, labels), resolve(options, {}, rows), rows)
    )


def _array_source(
    design: ArrayDesign, arrays: tuple[Any, ...], options: Mapping[str, Any], missing: str
) -> Source:
    rows = arrays[0].shape[0]
    if arrays[-1].shape[0] != rows:
        _require_same_rows([rows, len(arrays[-1])])
    return Arrays(
        design.schema,
        arrays,
        Table({}, resolve(options, {}, rows) if options else {}, rows),
        missing,
    ).source()


def _require_same_rows(lengths: Sequence[int]) -> None:
    if len(set(lengths)) > 1:
        raise InputError(
            f"X has {counted(lengths[0], 'row')} and y has {lengths[1]:,}. Give one y for each row "
            "of X, with the predictors in its columns."
        )
