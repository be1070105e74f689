"""Parquet and Arrow files, through PyArrow: its memory stays flat whatever their row groups."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain, compress, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
lazy import polars as pl
lazy from pyarrow import parquet

from leastwise.data.arrow import from_arrow, stored_index, with_periods_dated
from leastwise.data.columns import Column, Order
from leastwise.data.files.dialect import Verbatim, respelt
from leastwise.data.frames import Frame
from leastwise.data.streams import MOST_IN_FLIGHT, Batch, Request, batch_rows, is_small
from leastwise.support.errors import InputError
from leastwise.support.threads import map_in_order

# With no buffer, PyArrow would read every column whole, on one thread, before decoding any.
_BUFFER_BYTES, _UNBUFFERED_BYTES = 2**14, 2**20
_GROUP_CELLS = 2**22
# Past this size a Parquet file is decoded again for every pass, to spare the disk.
_KEPT_BYTES = 2**31
_THREADED_CELLS = 2**17  # Fewer are decoded before another thread would wake.
_TEXTS = {dtype.id for dtype in (pa.string(), pa.large_string(), pa.string_view())}
_PERIOD_STORAGE = {pa.int64().id, pa.uuid().id}  # Every extension type has the ID of the latter.
_TIMESTAMP, _DICTIONARY = pa.timestamp("s").id, pa.dictionary(pa.int8(), pa.string()).id


class ArrowFile:
    """A file of typed columns. `name` is what messages call it."""

    cost, _may_hold_periods = "little", True

    def __init__(self, path: Path, name: str, wanted: Sequence[str]) -> None:
        self.path, self.name = path, name
        self._orders: dict[str, Order] = {}
        self._schema = self._read_schema()
        self._stored = self._schema.names
        shown = ("" if name.startswith("__index_level_") else name for name in self._stored)
        self.names = respelt(shown, wanted)
        index = stored_index(self._schema)
        self.row_names = list(compress(self.names, map(index.__contains__, self._stored)))

    @contextmanager
    def _opened(self) -> Iterator[pa.OSFile]:
        with self._faults_named(), pa.OSFile(str(self.path)) as file:
            yield file

    @contextmanager
    def _faults_named(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            cause = str(error).partition("\n")[0][:200]
            advice = "It may be truncated or damaged: copy it again."
            if isinstance(error, pa.ArrowNotImplementedError):
                advice = "Save it with plainer types, or give it as a frame."
            raise InputError(f"{self.name} cannot be read ({cause}). {advice}") from None

    def _read_schema(self) -> pa.Schema:
        with self._opened() as file:
            return _arrow_reader(file).schema

    def _parts(self, needed: list[str], share: float | None) -> Iterator[tuple[pa.Table, float]]:
        """Some rows at a time, each with the share of the file that has been read."""
        with self._opened() as file:
            reader = _arrow_reader(file)
            if isinstance(reader, pa.ipc.RecordBatchFileReader):
                for n in range(reader.num_record_batches):
                    yield pa.table(reader.get_batch(n)), (n + 1) / reader.num_record_batches
            else:
                yield from ((pa.table(part), file.tell() / file.size()) for part in reader)

    def _spelt(self, request: Request) -> list[str]:
        spellings = dict(zip(self.names, self._stored, strict=True))
        return [spellings[name] for name in request.columns]

    def batches(self, request: Request, known: object) -> Iterator[Batch]:
        """The rows, of only the columns that are needed. Their types owe nothing to what is `known`."""
        stored, rows = self._spelt(request), 0
        needed = self._stored if request.verbatim else stored or self._stored[:1]
        parts = self._parts(needed, request.share)
        for part, share in chain([next(parts, None) or (self._schema.empty_table(), 1.0)], parts):
            yield self._batch(part, stored, request, rows, share)
            rows += len(part)

    def _batch(
        self, part: pa.Table, stored: list[str], request: Request, before: int, share: float
    ) -> Batch:
        table, verbatim = with_periods_dated(part) if self._may_hold_periods else part, None
        if request.verbatim:  # Polars allows no name twice.
            numbered = table.rename_columns([f"c{j}" for j in range(table.num_columns)])
            verbatim = Verbatim(self._stored, pl.from_arrow(numbered))

        def read(place: int) -> Column:
            name = stored[place]
            column = from_arrow(request.columns[place], table.column(name), is_ours=True)
            return replace(column, orders=(self._orders[name],)) if name in self._orders else column

        frame = Frame(list(request.columns), len(table), read)
        return Batch(frame, self.name, before, share, verbatim)


def _arrow_reader(file: pa.OSFile) -> Any:
    """PyArrow misreads or fails on categories of pandas' periods and intervals, unless their types go
    by names that it does not know."""
    open_reader = pa.ipc.open_file if file.read(6) == b"ARROW1" else pa.ipc.open_stream
    file.seek(0)
    with suppress(TypeError):
        schema = (reader := open_reader(file)).schema
        has_categories = b'"categorical"' in (schema.metadata or {}).get(b"pandas", b"")
        if not (has_categories and any(isinstance(own, pa.ExtensionType) for own in schema.types)):
            return reader
    file.seek(0)
    return open_reader(re.sub(rb"pandas\.(period|interval)", rb"PANDAS.\1", file.read()))


def _parquet_reader(
    file: pa.OSFile, metadata: Any = None, unit: str = "us", coded: Sequence[int] = ()
) -> Any:
    reader = parquet.ParquetReader()
    reader.open(
        file,
        metadata=metadata,
        read_dictionary=coded,
        pre_buffer=False,
        buffer_size=_BUFFER_BYTES if file.size() > _UNBUFFERED_BYTES else 0,
        coerce_int96_timestamp_unit=unit,
        page_checksum_verification=True,
        arrow_extensions_enabled=True,
    )
    return reader


class ParquetFile(ArrowFile):
    """A Parquet file, or some of its row groups. It `stays_open` for its first reading if it is
    one of a few, since opening a small one again takes as long as decoding it. One that `is_light`
    may be decoded whole while others are."""

    _metadata: Any = None
    _kept_open: tuple[pa.OSFile, Any] | None = None

    def __init__(self, path: Path, name: str, wanted: Sequence[str], stays_open: bool) -> None:
        self._stays_open = stays_open
        super().__init__(path, name, wanted)
        self.cost = "decoding" if self._bytes < _KEPT_BYTES else "little"
        self._groups = range(self._metadata.num_row_groups)
        self.is_light = self._metadata.num_rows * self._metadata.num_columns <= _GROUP_CELLS

    def __getstate__(self) -> dict[str, Any]:
        # The metadata describes every row group, and may be large.
        return vars(self) | {"_metadata": None, "_kept_open": None}

    def _read_schema(self) -> pa.Schema:
        with self._faults_named():
            reader = _parquet_reader(file := pa.OSFile(str(self.path)))
            schema, self._metadata, self._bytes = reader.schema_arrow, reader.metadata, file.size()
            names, types = schema.names, [dtype.id for dtype in schema.types]
            # The field that each stored column belongs to. A record has several.
            is_flat = len(names) == self._metadata.num_columns
            self._leaves = names if is_flat else [path[0] for path in reader.column_paths]
            self._texts = {name for name, own in zip(names, types, strict=True) if own in _TEXTS}
            leaves = self._metadata.schema if _TIMESTAMP in types else ()
            self._int96 = {leaf.path for leaf in leaves if leaf.physical_type == "INT96"}
        self._may_hold_periods = not _PERIOD_STORAGE.isdisjoint(types)
        fields = schema if _DICTIONARY in types else ()
        self._ordered = {f.name: f for f in fields if f.type.id == _DICTIONARY and f.type.ordered}
        if self._ordered:
            self._orders = _orders_without_dictionary(self._ordered, self._metadata)
        self._kept_open = (file, reader) if self._stays_open else None
        return schema

    def _places(self, names: Collection[str]) -> list[int]:
        wanted = set(names)
        return [place for place, name in enumerate(self._leaves) if name in wanted]

    def _coded(self, needed: list[str]) -> list[int]:
        """The columns of text that are best read as they are stored, as codes into a dictionary."""
        if needed is self._stored or not self._texts:  # Rows that are copied keep their types.
            return []
        groups = list(map(self._metadata.row_group, self._groups))
        texts = self._places(self._texts.intersection(needed))
        return [j for j in texts if all(_has_few_texts(group.column(j)) for group in groups)]

    def _decoded(
        self, needed: list[str], share: float | None, unit: str, kept: list[str]
    ) -> Iterator[pa.Table]:
        """At least the `kept` columns, in parts whose sizes suit the `needed` ones.

        Small data is decoded at once, small row groups one to a thread, large ones in parts.
        """
        groups, opened, self._kept_open = self._groups, self._kept_open, None
        places, coded = self._places(kept), self._coded(needed)
        reader_of = partial(_parquet_reader, metadata=self._metadata, unit=unit, coded=coded)

        def read(groups: Sequence[int], threads: bool = False) -> pa.Table:
            with self._opened() as file:
                return reader_of(file).read_row_groups(groups, places, threads)

        cells = [self._metadata.row_group(n).num_rows * (len(needed) + 1) for n in groups]
        at_once, threads = is_small(sum(cells), share), sum(cells) > _THREADED_CELLS
        if not at_once and max(cells) <= _GROUP_CELLS:
            yield from map_in_order(read, ([n] for n in groups), MOST_IN_FLIGHT // 2)
        elif not at_once:
            with self._opened() as file:
                reader = reader_of(file)
                # Each batch costs PyArrow some time for each column, so these are longer than usual.
                rows = 2 * batch_rows(len(needed))
                yield from map(pa.table, reader.iter_batches(rows, groups, self._places(needed)))
        elif opened is None:
            yield read(groups, threads)
        else:
            with self._faults_named():
                reader = reader_of(opened[0]) if coded else opened[1]
                yield reader.read_row_groups(groups, places, threads)

    def _parts(self, needed: list[str], share: float | None) -> Iterator[tuple[pa.Table, float]]:
        if self._metadata is None:
            self._read_schema()
        parts, rows = self._decoded(needed, share, "us", needed), 0
        # INT96 times have both more range and more digits than 64 bits, so they are read twice.
        if times := [name for name in needed if name in self._int96]:
            finer = self._decoded(needed, share, "ns", times)
            parts = map(partial(_with_nanoseconds, times), parts, finer, strict=True)
        for part in parts:
            rows += len(part)
            yield part, rows / max(self._metadata.num_rows, 1)

    def joined_with(self, others: Sequence[tuple[Path, str]], request: Request) -> Batch | None:
        """This file and `others` as one batch. None if their types differ or need special care."""
        stored = self._spelt(request)
        if request.verbatim or request.where or self._int96 or self._ordered or not stored:
            return None
        places, coded = self._places(stored), self._coded(stored)
        tables = [pa.concat_tables(self._decoded(stored, 1.0, "us", stored))]
        try:
            for path, _ in others:
                with pa.OSFile(str(path)) as file:
                    reader = _parquet_reader(file, coded=coded)
                    if not reader.metadata.schema.equals(self._metadata.schema):
                        return None
                    tables.append(reader.read_all(places, use_threads=False))
            first, *rest = (table.schema.remove_metadata() for table in tables)
            if not all(first.equals(own, check_metadata=True) for own in rest):
                return None
            whole = pa.concat_tables(tables).combine_chunks()
        except pa.ArrowException, OSError:  # Read alone, the file will say what is wrong.
            return None
        later = zip(accumulate(map(len, tables)), (name for _, name in others), strict=False)
        return self._batch(whole, stored, request, 0, 1.0)._replace(later_files=list(later))

    def shares(self, least_rows: int) -> Iterator[tuple[ParquetFile, int]]:
        """Stretches of row groups to be read apart, and how many rows come before each."""
        first = before = rows = 0
        for end, group in enumerate(self._groups, start=1):
            rows += self._metadata.row_group(group).num_rows
            if rows >= least_rows or end == len(self._groups):
                share = copy(self)
                share._groups = self._groups[first:end]
                yield share, before
                first, before, rows = end, before + rows, 0
        if not self._groups:
            yield self, 0


def _has_few_texts(chunk: Any) -> bool:
    """Whether a chunk of text has a dictionary that is small beside its rows. Each plain text takes
    four bytes and more. PyArrow cannot make a dictionary of text in a delta encoding."""
    is_compact = chunk.total_uncompressed_size < 3 * chunk.num_values
    return is_compact and not any("DELTA" in encoding for encoding in chunk.encodings)


def _orders_without_dictionary(ordered: dict[str, pa.Field], metadata: Any) -> dict[str, Order]:
    """Parquet keeps a category's order in its dictionary. Without one, PyArrow calls the order of
    first appearance the true one. Only Polars also notes the levels in the schema."""
    orders: dict[str, Order] = {}
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    for group in islice((group for group in groups if group.num_rows), 1):  # The rest are alike.
        for chunk in map(group.column, range(group.num_columns)):
            if (name := chunk.path_in_schema) in ordered and not chunk.has_dictionary_page:
                dtype = pl.Schema(pa.schema([ordered[name]]))[name]
                orders[name] = tuple(dtype.categories) if isinstance(dtype, pl.Enum) else None
    return orders


def _with_nanoseconds(times: Sequence[str], table: pa.Table, finer: pa.Table) -> pa.Table:
    """The table with the `finer` times where they add digits, unless they have wrapped round."""
    for name in times:
        micros, nanos = (t[name].cast("int64").fill_null(0).to_numpy() for t in (table, finer))
        if (nanos % 1000).any() and (nanos // 1000 == micros).all():
            table = table.set_column(table.column_names.index(name), name, finer[name])
    return table
