"""Some rows of many columns, at a cost that does not grow with how often they are cut."""

from collections.abc import Iterator, Mapping
from typing import Any

from leastwise.data.columns import Column
from leastwise.kernels.arrays import Array
from leastwise.rows.block import Bundle
from leastwise.rows.layout import bundle_of


class Window(Mapping[str, Column]):
    """Rows of `whole`. A column is cut when it is asked for, and all the windows onto the same
    columns share what is found out about them."""

    __slots__ = ("_cuts", "_found", "_span", "whole")

    def __init__(
        self, whole: Mapping[str, Column], span: range | None = None, found: dict | None = None
    ) -> None:
        self.whole, self._span, self._found = whole, span, {} if found is None else found
        self._cuts: dict[str, Column] = {}

    def __getitem__(self, name: str) -> Column:
        if self._span is None:
            return self.whole[name]
        if name not in self._cuts:
            self._cuts[name] = self.whole[name].cut(self._span.start, self._span.stop)
        return self._cuts[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.whole)

    def __len__(self) -> int:
        return len(self.whole)

    def __contains__(self, name: object) -> bool:
        return name in self.whole

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)  # A bundle's addresses mean nothing in another process.

    def cut(self, start: int, stop: int) -> Window:
        """Some of these rows."""
        span = range(start, stop) if self._span is None else self._span[start:stop]
        return Window(self.whole, span, self._found)

    def times(self) -> list[str]:
        """The columns that hold dates or times."""
        if "times" not in self._found:
            self._found["times"] = [n for n, column in self.whole.items() if column.kind == "time"]
        return self._found["times"]

    def bundle(self, names: tuple[str, ...]) -> Bundle | None:
        """Columns as one piece, or None unless kernels can read them all as they are stored."""
        if names not in self._found:
            chunks: list[Array] = []
            for name in names:
                column = self.whole[name]
                if column.divisor or column.kind != "number":
                    return None
                chunks += column.chunks
            if len(chunks) > len(names):
                return bundle_of([self[name].values for name in names])
            self._found[names] = bundle_of(chunks)
        whole: Bundle = self._found[names]
        return whole if self._span is None else whole.cut(self._span.start, self._span.stop)


def window_onto(columns: Mapping[str, Column]) -> Window:
    """The columns as a window, if they are not one already."""
    return columns if isinstance(columns, Window) else Window(columns)
