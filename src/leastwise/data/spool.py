"""Tables set aside on disk: for a further pass, or while rows beyond them are looked at."""

import pickle
import tempfile
import weakref
from collections.abc import Iterator
from itertools import chain

import numpy as np

from leastwise.data.table import Table
from leastwise.support.errors import InputError

# Tables, each with the share of the data that has been read by its end, if that is known.
type Reading = Iterator[tuple[Table, float | None]]


class Spool:
    """Tables in a temporary file that has no name, and so goes when it is closed."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._count = 0
        weakref.finalize(self, self._file.close)

    def add(self, table: Table) -> None:
        try:
            pickle.dump(table, self._file, protocol=5)
        except OSError as error:
            raise InputError(
                f"The rows cannot be kept for a further pass in {tempfile.gettempdir()}: "
                f"{error.strerror}. Free some space there, or point TMPDIR to another folder."
            ) from None
        self._count += 1

    def __iter__(self) -> Reading:
        self._file.seek(0)
        for number in range(self._count):
            yield pickle.load(self._file), (number + 1) / self._count


def with_late_values(head: Table, rest: Reading) -> tuple[Table, Reading]:
    """The first rows as a sample to learn from, and the `rest` again. Gaps do not show what a column
    holds, so one with nothing else is given values from further on."""
    columns = dict(head.columns)
    if not (late := {name for name, column in columns.items() if column.is_empty()}):
        return head, rest
    passed = Spool()
    for table, _ in rest:
        passed.add(table)
        for name in [name for name in late if not table.columns[name].is_empty()]:
            own = table.columns[name]
            columns[name] = own.holding(np.resize(own.values[~own.missing()], head.rows))
            late.remove(name)
        if not late:
            break
    return head._replace(columns=columns), chain(passed, rest)
