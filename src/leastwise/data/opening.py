"""From what a user passes to a source: for a new fit, or through the encoder of an existing one.

Each route makes tables of the inputs: at once if they are in memory, and with the same function on
each partition if they are Dask's.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import filterfalse
from typing import Any

import numpy as np

from leastwise.data import sides
from leastwise.data.batches import as_files, as_stream
from leastwise.data.formula.design import Design, Timeline
from leastwise.data.formula.learning import learn_design
from leastwise.data.formula.parsing import Formula, parse, plain_formula
from leastwise.data.frames import (
    Frame,
    as_frame,
    computed,
    is_dask,
    require_aligned,
    require_column,
)
from leastwise.data.indexed import with_plain_columns
from leastwise.data.remarks import Remarks
from leastwise.data.requests import request_for
from leastwise.data.rowoptions import Options, column_names, is_effect
from leastwise.data.sources import Encoder, array_source, table_source
from leastwise.data.streams import Stream, tables_of
from leastwise.data.table import MemoryTables, Table, Tables
from leastwise.data.terms import certain_columns, with_terms
from leastwise.rows.block import Source
from leastwise.support.errors import InputError, listing
from leastwise.support.limits import require_room
lazy from leastwise.data.distributed import inputs as on_dask
lazy from leastwise.data.shifts import with_shifts

_ARRAY = {np.ndarray}
_PATH_MARK = re.compile(r"[/\\*]|\.[A-Za-z]\w*$")  # A folder, a glob or an extension.


def open_for_fit(
    first: Any,
    second: Any,
    options: Options,
    intercept: bool,
    missing: str,
    earlier: Encoder | None,
    remarks: Remarks | None = None,
) -> tuple[Encoder, Source]:
    """The encoder and source of a formula and its data, or of X and y. Terms that an `earlier`
    encoder has keep the meaning that they had there."""
    absorbs = any(map(is_effect, options))
    intercept = intercept and not absorbs
    if isinstance(first, str):
        formula, rows = read_formula(first, second, options, remarks)
        formula = formula if intercept else replace(formula, intercept=False, absorbs=absorbs)
        options = with_terms(options, _names(rows)) if options else options
        request = request_for(formula, {}, options, responses=True, remarks=remarks)
        if is_dask(rows):
            tables = on_dask.frame_tables(rows, request, options)
        else:
            if absorbs and isinstance(rows, Frame):
                request = request._replace(whole=True)
            tables = tables_of(rows, request, _beside(second, None, options)[1])
        timeline = None
        if formula.shifts:
            tables, timeline = _learn_timeline(formula, tables, options)
        single = len(formula.responses) == 1
        return _learn(formula, first, single, tables, missing, earlier, timeline)
    if isinstance(second, str) and "~" in second:
        raise InputError(f"The formula comes first, and then its data: ({second!r}, data).")
    if second is None:
        raise InputError("y is missing. Give X and y, or a formula and its data.")
    if in_partitions := is_dask(first):
        # A few example rows choose the design, which then holds for every partition.
        first, second = on_dask.known_width(first), on_dask.known_width(second)
        x, y = on_dask.example(first), on_dask.example(second)
    else:
        x = first
        y, options = _beside(x, second, options)
    if (plain := sides.plain_design(x, y, intercept)) is None:
        predictors, responses, single = sides.labelled(x, y)
        if in_partitions:
            tables = on_dask.tables(_labelled_table, first, second, options)
        else:
            tables = MemoryTables(sides.side_by_side(predictors, responses, options))
        formula = plain_formula(responses, predictors, intercept)
        formula = replace(formula, absorbs=True) if absorbs else formula
        return _learn(formula, None, single, tables, missing, earlier)
    design, arrays = plain
    sizes = len(design.schema.predictors), len(design.schema.targets)
    if in_partitions:
        source = open_with(design, first, second, options, missing, responses=True)
        _require_shape(source.rows, *sizes, intercept)
        return design, source
    count = arrays[0].shape[0]
    # A sparse matrix is never made dense, so its rows do not count against the memory.
    _require_shape(min(count, 1) if design.schema.sparse else count, *sizes, intercept)
    return design, array_source(design, sides.array_table(arrays, options), missing)


def _labelled_table(x: Any, y: Any, options: Options) -> Table:
    predictors, responses, _ = sides.labelled(x, y)
    return sides.side_by_side(predictors, responses, options)


def _beside(data: Any, y: Any, options: Options) -> tuple[Any, Options]:
    """The y and the options of rows that are in memory: in memory too, and paired with them."""
    if _ARRAY.issuperset(map(type, (y, *options.values()))):
        return y, options
    if options or is_dask(y):
        y, *values = computed(y, *options.values())
        options = dict(zip(options, values, strict=True))
    if options or y is not None:
        require_aligned(data, y, *options.values())
    return y, options


def read_formula(
    text: str, data: Any, options: Options, remarks: Remarks | None = None
) -> tuple[Formula, Any]:
    """A formula with its `.` filled in, and its data opened. That can stand in for the data."""
    formula, reserved = parse(text, ()), column_names(options)
    wanted = [*formula.stored_columns(), *formula.removed, *certain_columns(options)]
    data, row_names = with_plain_columns(data, wanted, remarks)
    if not is_dask(data):
        data = _named_rows(data, wanted)
        data = data._replace(row_names=row_names) if row_names else data
        row_names = data.row_names
    names = _names(data)
    for name in formula.removed:  # If it is misspelt, the column would stay in the model.
        require_column(name, names)
    if "." in text:
        formula = parse(text, tuple(filterfalse({*reserved, *row_names}.__contains__, names)))
    return formula, data


def _names(rows: Any) -> list[str]:
    return on_dask.names_of(rows) if is_dask(rows) else rows.names


def _learn_timeline(formula: Formula, tables: Tables, options: Options) -> tuple[Tables, Timeline]:
    if "time" not in options:
        raise InputError(
            "lag, lead and diff need to know the order of the rows. Give `time` (--time), a column "
            "of numbers or dates, and `panel` (--panel) if there are several units."
        )
    tables, clock = with_shifts(tables, formula.columns(), None)
    texts = {o: options[o] for o in ("time", "panel") if o in options}
    return tables, Timeline(clock, {o: v if isinstance(v, str) else None for o, v in texts.items()})


def _learn(
    formula: Formula,
    text: str | None,
    single: bool,
    tables: Tables,
    missing: str,
    earlier: Encoder | None,
    timeline: Timeline | None = None,
) -> tuple[Encoder, Source]:
    sizes = len(formula.terms), len(formula.responses)
    _require_shape(tables.first.rows, *sizes, formula.has_constant)
    earlier = earlier if isinstance(earlier, Design) else None
    design = learn_design(formula, text, single, tables, earlier)
    design = replace(design, timeline=timeline) if timeline else design
    terms = design.term_columns
    require_room(tables.rows, sum(map(len, terms.values())), terms)
    source = table_source(tables, design, missing, responses=True)
    return design, source.keeping() if source.is_one_block() else source


def _require_shape(rows: int, predictors: int, targets: int, intercept: bool) -> None:
    if not rows:
        raise InputError("The data has no rows. Check what was read or filtered.")
    if not targets:
        raise InputError("y has no columns. Give at least one response.")
    if not predictors and not intercept:
        raise InputError("The model has no terms. Add a predictor or the intercept.")
    require_room(rows, predictors)


def open_with(
    encoder: Encoder,
    data: Any,
    y: Any,
    options: Options,
    missing: str,
    responses: bool,
    remarks: Remarks | None = None,
) -> Source:
    """New rows, encoded as the fitted ones were. `responses` says whether they must have a y."""
    by_formula = isinstance(encoder, Design) and encoder.text is not None
    if responses and (y is None) != by_formula:
        raise InputError(
            "This fit came from a formula, so give one frame that also holds the response."
            if by_formula
            else "y is missing. This fit came from X and y, so give both."
        )
    if isinstance(encoder, Design) and by_formula:
        wanted = [*encoder.formula.stored_columns(responses), *certain_columns(options)]
        timeline = encoder.timeline.options.values() if encoder.timeline else ()
        data, _ = with_plain_columns(data, [*wanted, *filter(None, timeline)], remarks)
    if isinstance(encoder, Design) and encoder.timeline and encoder.reads_other_rows(responses):
        tables = _new_shifted_tables(encoder, encoder.timeline, responses, data, options, remarks)
    elif isinstance(encoder, Design):
        tables = _new_tables(encoder, responses, data, y, options, remarks)
    elif is_dask(data):
        tables = on_dask.array_tables(encoder.schema, data, y, options)
    else:
        table = sides.positional_table(encoder.schema, data, *_beside(data, y, options))
        return array_source(encoder, table, missing)
    return table_source(tables, encoder, missing, responses)


def _new_shifted_tables(
    design: Design,
    timeline: Timeline,
    responses: bool,
    data: Any,
    options: Options,
    remarks: Remarks | None,
) -> Tables:
    """New rows for a formula with lags, which they take from each other."""
    options = {**timeline.options, **options}
    if lost := [option for option, value in options.items() if value is None]:
        raise InputError(
            f"The fit has lags, and was given `{lost[0]}` as values, which it does not keep. To use "
            f"it on rows, fit with `{lost[0]}` as the name of a column."
        )
    if not is_dask(data):
        wanted = [*design.formula.stored_columns(responses), *certain_columns(options)]
        options = _beside(data, None, options)[1]
        data = _named_rows(data, wanted)
    tables = _new_tables(design, responses, data, None, options, remarks)
    return with_shifts(tables, design.formula.columns(responses), timeline.clock)[0]


def _new_tables(
    design: Design,
    responses: bool,
    data: Any,
    y: Any,
    options: Options,
    remarks: Remarks | None = None,
) -> Tables:
    """New rows for a design: by name if their columns have names, and otherwise by position."""
    request = partial(request_for, design.formula, design.levels, responses=responses)
    if is_dask(data):
        if y is None and hasattr(data, "columns"):
            options = with_terms(options, _names(data))
            return on_dask.frame_tables(data, request(options), options)
        return on_dask.tables(partial(_new_table, design, responses), data, y, options)
    y, options = _beside(data, y, options)
    by_formula, targets = design.text is not None, design.schema.targets
    wanted = design.formula.stored_columns(responses and by_formula)
    if hasattr(data, "iloc") and data.ndim == 1:
        data = _row_or_column(data, wanted, targets)
    frame = as_frame(data)
    if y is None and (frame or len(wanted) > 1 or not is_labels(design, data)):
        # A formula of several columns cannot take them by position.
        find = _named_rows if by_formula and len(wanted) > 1 else as_stream
        if rows := frame or find(data, [*wanted, *certain_columns(options)]):
            options = with_terms(options, rows.names)
            return tables_of(rows, request(options)._replace(remarks=remarks), options)
    predictors = sides.in_order("X", data, wanted) if frame is None else frame.columns(wanted)
    found = sides.response_columns(y, targets) if responses else {}
    return MemoryTables(sides.side_by_side(predictors, found, options, request(options).labels))


def _new_table(design: Design, responses: bool, x: Any, y: Any, options: Options) -> Table:
    return _new_tables(design, responses, x, y, options).first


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


def is_labels(design: Design, data: Any) -> bool:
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
    rows = as_files(data, wanted) or as_frame(data) or as_stream(data, wanted)
    if rows is None:
        raise InputError(
            f"A formula needs data with named columns, and got {type(data).__name__}. Give a "
            "pandas, Polars or Arrow frame, a dict of columns, or the path of a file."
        )
    return rows
