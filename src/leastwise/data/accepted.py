"""The types of what users give as data."""

import os
from collections.abc import Iterable
from typing import Any, Protocol

from numpy.typing import ArrayLike

lazy from leastwise.data.files.scan import Scan


class Shaped(Protocol):
    """An array, a frame or a sparse matrix, of any library."""

    @property
    def shape(self) -> Any: ...


class Tabular(Protocol):
    """A frame whose rows may not have been read yet."""

    @property
    def columns(self) -> Any: ...


# X, y, a formula, or its data. Iterables are lists, dicts of columns and streams of frames.
type Data = ArrayLike | Shaped | Tabular | Iterable[Any] | os.PathLike[str] | Scan
# A value for each row, one for them all, the name of a column, or a term.
type PerRow = ArrayLike | Shaped | Iterable[Any] | None
