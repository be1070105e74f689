"""Short Parquet files, read several at a time. Each alone would cost more to open than to decode."""

import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, starmap
from pathlib import Path
from typing import Any

from leastwise.data.files.dialect import folded, respelt
from leastwise.data.files.formats import unreadable
from leastwise.data.frames import require_columns
from leastwise.data.streams import Batch, Request
from leastwise.support.errors import InputError, listing

_RUN_BYTES = 2**21  # Beside decoding so much, a file's fixed cost is small.
_KEY_VALUE = re.compile(r"=[^/\\]*")

type Named = tuple[Path, str]  # A file, and its name in messages.


def runs_of(files: Sequence[Named]) -> list[list[Named]]:
    """The files in runs. Those of a run lie in folders that differ only in the values of keys."""
    if len(files) == 1:
        return [[files[0]]]
    sizes = [path.stat().st_size or 1 for path, _ in files]
    count = 2 * math.ceil(sum(sizes) / (2 * _RUN_BYTES))  # So that two threads share them equally.
    most = sum(sizes) / count
    runs: list[list[Named]] = []
    total, last = 0, None
    for (path, name), size in zip(files, sizes, strict=True):
        folder = _KEY_VALUE.sub("=", os.path.dirname(name)) if name.endswith(".parquet") else None
        if folder is None or folder != last or total + size / 2 > most:
            runs.append([])
            total = 0
        runs[-1].append((path, name))
        total, last = total + size, folder
    return runs


def rough_size(file: Any) -> int:
    """The bytes of a file, or of a run if all were like its first."""
    return file.path.stat().st_size * getattr(file, "count", 1) or 1


def batches_of(file: Any, request: Request, known: Any) -> Iterator[Batch]:
    """A file's rows, with its names spelt as they are asked for."""
    file.names = respelt(file.names, request.columns)
    require_columns(request.columns, file.names, file.name)
    return (known.agreeing(request, batch) for batch in file.batches(request, known))


def require_same_columns(first: Any, file: Any) -> None:
    """Refuse a file whose names differ from the first's by more than their spelling."""
    if file.names == first.names:
        return
    if different := ({*map(folded, first.names)} ^ {*map(folded, file.names)}) - {""}:
        raise InputError(
            f"The columns of {file.name} differ from those of {first.name} in "
            f"{listing(sorted(different))}. Give files with the same columns."
        )


class Run:
    """Files that pass for one. Those after the first are opened in full only if they are unlike it."""

    def __init__(self, files: Sequence[Named], opener: Callable[[Path, str], Any]) -> None:
        self.first = first = opener(*files[0])
        self.others, self.opener, self.count = files[1:], opener, len(files)
        self.path, self.name, self.cost = first.path, first.name, first.cost
        self.names = first.names
        self.row_names = getattr(first, "row_names", ())
        self.is_light = getattr(first, "is_light", False)

    def batches(self, request: Request, known: Any) -> Iterator[Batch]:
        """The rows of all the files."""
        self.first.names = self.names
        if self.is_light and (batch := self.first.joined_with(self.others, request)):
            yield batch
            return
        try:
            for done, file in enumerate(chain([self.first], starmap(self.opener, self.others)), 1):
                require_same_columns(self.first, file)
                for own in batches_of(file, request, known):
                    yield own._replace(share_done=done / self.count)
        except OSError as error:
            raise unreadable(error) from None
