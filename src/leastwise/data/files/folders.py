"""A folder of Parquet files as one table, with the keys in its paths, as in `year=2025/`."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from pathlib import Path
from typing import Any
lazy from urllib.parse import unquote

import numpy as np
lazy import polars as pl

from leastwise.data.columns import Column, Level, all_missing
from leastwise.data.converting import from_arrays
from leastwise.data.files.dialect import TRUTHS, folded, respelt
from leastwise.data.files.formats import format_of, unreadable
from leastwise.data.frames import Frame
from leastwise.data.labels import NUMERAL, Numeral, value_of
from leastwise.data.streams import Batch, Request
from leastwise.support.errors import InputError, listing

_KEY = re.compile(r"([^=]+)=(.*)")
_NO_VALUE = ("", "__HIVE_DEFAULT_PARTITION__", "NULL")
_MOST_DIGITS = 18  # That 64 bits are sure to hold.

type Keys = dict[str, Level | None]


def _natural(path: Path) -> list[Any]:
    """An order in which `month=9` comes before `month=10`."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split("([0-9]+)", str(path)))]


def _is_parquet(path: Path) -> bool:
    if (suffix := path.suffix.lower()) in (".parquet", ".html", ".xml"):
        return suffix == ".parquet"
    return format_of(path, str(path)) == "Parquet"


def _refuse(error: OSError) -> None:
    raise unreadable(error)


def files_in(folder: Path) -> list[Path]:
    """The Parquet files at any depth. Writers start the names of their own records with _ or a dot."""
    found: list[Path] = []
    seen = set()
    for parent, folders, names in os.walk(folder, onerror=_refuse, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:  # A second link to it would repeat the rows.
            folders.clear()
            continue
        seen.add(real)
        folders.sort(key=lambda name: (Path(parent, name).is_symlink(), name))
        folders[:] = [name for name in folders if "=" in name or not name.startswith(("_", "."))]
        paths = [Path(parent, name) for name in names if not name.startswith(("_", "."))]
        # Text beside the data is taken to describe it, but within a key's folder it is data.
        is_keyed = paths and "=" in parent and _keys_in(paths[0].relative_to(folder))
        found += paths if is_keyed else filter(_is_parquet, paths)
    if not found:
        raise InputError(
            f"{folder} is a folder with no Parquet files. Name the files in it, as in "
            f"'{folder / '*.csv'}'."
        )
    return sorted(found, key=_natural)


def _keys_in(path: Path) -> dict[str, str]:
    pairs = filter(None, map(_KEY.fullmatch, path.parent.parts))
    return {unquote(pair[1]): unquote(pair[2]) for pair in pairs}


def _typed(texts: set[str]) -> Mapping[str, Level]:
    """What each of a key's values means. As in a text file, `01` and `1.10` keep their spelling."""
    if all(map(NUMERAL.fullmatch, texts)):
        values = {text: value_of(text) for text in texts}
        is_plain = all(str(v) == text and len(text) <= _MOST_DIGITS for text, v in values.items())
        is_distinct = len(set(values.values())) == len(texts)
        return values if is_plain and is_distinct else {text: Numeral(text) for text in texts}
    if all(text.lower() in TRUTHS for text in texts):
        return {text: bool(TRUTHS[text.lower()]) for text in texts}
    return {text: text for text in texts}


def keys_of(paths: Sequence[Path], folders: Sequence[Path], wanted: Sequence[str]) -> list[Keys]:
    """Each file's keys: those below a folder that was given whole, and any others that are `wanted`."""
    found, sought = [], set(map(folded, wanted))
    for path in paths:
        below = [_keys_in(path.relative_to(f)) for f in folders if path.is_relative_to(f)]
        named = {key: text for key, text in _keys_in(path).items() if folded(key) in sought}
        found.append(named | (below[0] if below else {}))
    names = {key for keys in found for key in keys}
    values = {n: _typed({keys.get(n, "") for keys in found}.difference(_NO_VALUE)) for n in names}
    return [{key: values[key].get(text) for key, text in keys.items()} for keys in found]


def _constant(name: str, value: Level | None, rows: int, request: Request) -> Column:
    if value is None:
        return all_missing("number", rows)
    if isinstance(value, Numeral) and name not in request.labels:
        value = value_of(value)
    if isinstance(value, str):
        return Column("label", (np.zeros(rows, np.int32),), labels=[value])
    return from_arrays(name, [np.full(rows, value)])


class KeyedFile:
    """A file with a further column for each of its keys that it does not hold itself."""

    def __init__(self, file: Any, keys: Keys, wanted: Sequence[str]) -> None:
        self.file, self.path, self.name, self.cost = file, file.path, file.name, file.cost
        self.is_light = getattr(file, "is_light", False)
        self.row_names = getattr(file, "row_names", ())
        held = set(map(folded, file.names))
        self.keys = {key: value for key, value in keys.items() if folded(key) not in held}
        self.names = [*file.names, *respelt(self.keys, wanted)]

    def around(self, part: Any) -> KeyedFile:
        """The same keys, for a part of the file."""
        other = copy(self)
        other.file = part
        return other

    def batches(self, request: Request, known: Any) -> Iterator[Batch]:
        """The file's rows, with the keys that are asked for."""
        own = len(self.file.names)
        self.file.names = self.names[:own]
        keys = dict(zip(self.names[own:], self.keys.values(), strict=True))
        stored = [name for name in request.columns if name not in keys]
        if request.remarks and keys:
            request.remarks.tell(f"The names of the folders gave the columns {listing(keys)}.")

        def with_keys(batch: Batch) -> Batch:
            rows, columns = batch.frame.rows, batch.frame.columns(stored)
            columns |= {
                n: _constant(n, keys[n], rows, request) for n in request.columns if n in keys
            }
            frame = Frame(list(columns), rows, list(columns.values()).__getitem__)
            if (written := batch.verbatim) is not None:
                added = [
                    pl.Series(f"k{j}", [value] * rows) for j, value in enumerate(keys.values())
                ]
                header = [*written.header, *self.keys]
                written = written._replace(header=header, rows=written.rows.hstack(added))
            return batch._replace(frame=frame, verbatim=written)

        return map(with_keys, self.file.batches(request._replace(columns=stored), known))
