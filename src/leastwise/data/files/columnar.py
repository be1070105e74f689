"""Parquet and Arrow files, and Polars' lazy frames."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from leastwise.data.files.dialect import Verbatim, respelt
from leastwise.data.frames import as_frame
from leastwise.data.streams import Batch, Request
from leastwise.errors import InputError

_BATCH_CELLS, _MOST_ROWS = 2**20, 2**17


def _scan_arrow(path: Path) -> pl.LazyFrame:
    with path.open("rb") as file:
        seekable = file.read(6) == b"ARROW1"
    return pl.scan_ipc(path, glob=False) if seekable else pl.read_ipc_stream(path).lazy()


def _scan_parquet(path: Path) -> pl.LazyFrame:
    return pl.scan_parquet(path, glob=False, hive_partitioning=False)


SCANNERS: dict[str, Callable[[Path], pl.LazyFrame]] = {
    **dict.fromkeys((".parquet", ".pq"), _scan_parquet),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), _scan_arrow),
}


class ColumnarFile:
    """Typed columns that Polars streams. `name` is None for a lazy frame."""

    def __init__(
        self, scan: Callable[[], pl.LazyFrame], name: str | None, wanted: Sequence[str]
    ) -> None:
        self.name, self.cost = name, "little" if name else "parsing"
        with self._reading():
            self._frame = scan()
            self._stored = self._frame.collect_schema().names()
        self.names = respelt(self._stored, wanted) if name else self._stored

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            cause = str(error).partition("\n")[0][:200]
            advice = (
                "It may be truncated or damaged: copy it again."
                if self.name
                else "Check its query."
            )
            raise InputError(
                f"{self.name or 'The lazy frame'} cannot be read ({cause}). {advice}"
            ) from None

    def batches(self, request: Request, known: dict[str, Any]) -> Iterator[Batch]:
        """The rows, of only the columns that are needed."""
        spelling = {self._stored[self.names.index(name)]: name for name in request.columns}
        needed = self._stored if request.verbatim else list(spelling) or self._stored[:1]
        query, rows = (
            self._frame.select(
                pl.col(name) if name[:1] not in "*^" else pl.nth(self._stored.index(name))
                for name in needed
            ),
            0,
        )
        size = min(max(_BATCH_CELLS // len(needed), 256), _MOST_ROWS)

        def batch(part: pl.DataFrame, share: float | None) -> Batch:
            frame = as_frame(part)
            assert frame is not None
            frame = frame._replace(names=[spelling.get(name, "") for name in needed])
            return Batch(
                frame, self.name, rows, share, Verbatim(needed, part) if request.verbatim else None
            )

        with self._reading():
            total = self._frame.select(pl.len()).collect().item() if self.name else None
            for part in query.collect_batches(chunk_size=size):
                yield batch(part, (rows + len(part)) / total if total else None)
                rows += len(part)
            if not rows:
                yield batch(query.clear().collect(), 1.0)
