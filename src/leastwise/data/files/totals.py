"""Telling a `Total` row below a table from a firm that is called Total, by doing the sums."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
lazy import polars as pl

from leastwise.data.files.dialect import CellError
from leastwise.data.files.heading import Header
from leastwise.data.files.looks import NUMBER, Profile, Row, figures_of
from leastwise.kernels.arrays import Array, Floats
from leastwise.support.forks import with_polars

_SUM = r"(grand |sub-?|overall )?totals?|sum|summe|gesamt|insgesamt|totale|totaal|somme|suma|Σ|合計|合计"
_MEAN = r"average|avg|mean|mittelwert|moyenne"
_OTHER = (
    r"median|min(imum)?|max(imum)?|count|n|s\.?d|st(an)?d(ard)?\.? ?(dev(iation)?)?|sem?|%?(rsd|cv)"
)
_RESULTS = r"slope|intercept|r|r\^?[2²]|r[- ]squared?"
_LEADING = re.compile(rf"(?i)(?:{_SUM}|(?P<mean>{_MEAN}))\.?:?")
_ANY = re.compile(rf"(?i)({_SUM}|{_MEAN}|{_OTHER}|{_RESULTS})\.?:?|total\b.*|.* total")
# So many rows do not add up to the next by chance, as 1 and 2 do to 3.
_ENOUGH_ROWS, _COLUMNS_ADDED = 5, 8
_NEGATIVE, _THOUSANDS = r"^\D*[-−(]", re.compile(r"[0-9],[0-9]{3}(?![0-9,])")
_MARKS = ".,"  # Sums are tried with each as the decimal mark.

type _Text = Callable[..., bytes]  # A chunk's rows, up to one and perhaps from one.


class Tail(NamedTuple):
    """A table's last `rows`, from `start`, and which of them are set `apart` by a blank line."""

    start: int
    rows: Sequence[Row]
    apart: Array


class _Evidence(NamedTuple):
    """How many of a row's numbers are the sum or mean of those in the `rows` above."""

    agreeing: int
    numbers: int
    rows: int

    def is_enough(self) -> bool:
        """With a row's name, one sum of more than two rows is no accident."""
        least = 1 if self.rows > 2 else self.numbers // 2 + 1
        return self.agreeing >= least


def is_summary(cell: str) -> bool:
    """Whether a cell names a statistic."""
    return not cell.lstrip("-")[:1].isdecimal() and bool(_ANY.fullmatch(cell))


def is_total(cell: str) -> bool:
    """Whether a cell names a sum."""
    found = _LEADING.fullmatch(cell)
    return bool(found and not found["mean"])


def _read(cell: str, mark: str) -> tuple[float, int]:
    """A cell's number, and how many decimals it shows."""
    figures = re.sub(f"[^-+0-9eE{mark}]", "", figures_of(cell) or "").replace(",", ".")
    try:
        size = float(figures)
    except ValueError:
        return math.nan, 0
    digits, _, exponent = figures.lower().partition("e")
    decimals = len(digits.partition(".")[2]) - int(exponent or 0)
    return -size if re.match(_NEGATIVE, cell) else size, max(decimals, -300)


def _sums(data: bytes, separator: str, places: list[int]) -> Floats:
    """For each decimal mark and each column, the sum of its numbers and their count."""
    options = {"infer_schema": False, "truncate_ragged_lines": True, "columns": places}
    sums = np.zeros((len(_MARKS), len(places), 2))
    try:
        columns = pl.read_csv(data, has_header=False, separator=separator, **options)  # type: ignore[arg-type]
    except pl.exceptions.PolarsError:  # There are no rows, or reading them will say what is wrong.
        return sums
    for j, text in enumerate(columns):
        figures, signs = (
            text.str.extract(NUMBER, 0),
            1 - 2 * text.str.contains(_NEGATIVE).cast(pl.Int8),
        )
        for n, mark in enumerate(_MARKS):
            plain = figures.str.replace_all(rf"[^-+0-9eE{mark}]", "").str.replace(",", ".")
            numbers = plain.cast(pl.Float64, strict=False) * signs
            sums[n, j] = numbers.sum(), numbers.count()
    return sums


def _evidence(row: Row, above: Iterable[bytes], header: Header, of_mean: bool) -> _Evidence:
    places = [j for j in header.profile.typed if j < len(row) and figures_of(row[j])]
    if not (places := places[:_COLUMNS_ADDED]):
        return _Evidence(0, 0, 0)
    sums = np.sum([with_polars(_sums, data, header.separator, places) for data in above], axis=0)
    agreeing = np.zeros(len(places), bool)
    for mark, columns in zip(_MARKS, sums.tolist(), strict=True):
        for n, (total, count) in enumerate(columns):
            value, decimals = _read(row[places[n]], mark)
            # The rows may have been rounded after they were added, unless they are whole.
            slack = 0.51 * 10.0**-decimals * (1 if of_mean or not decimals else 1 + count**0.5)
            expected = total / max(count, 1) if of_mean else total
            is_near = abs(value - expected) <= slack + 1e-9 * abs(expected)
            agreeing[n] |= is_near and count > 1 and value != 0
    return _Evidence(int(agreeing.sum()), len(places), int(sums[0, :, 1].max()))


def _may_be_sum(tail: Tail, profile: Profile) -> bool:
    """Whether the last row is large enough, in each positive column, to be worth adding up."""
    *above, last = tail.rows
    if len(above) < 2 or any(len(row) != profile.width for row in tail.rows):
        return False
    least, seen = max(0.99, tail.start / len(above) / 10), False
    for j in [j for j in profile.typed if figures_of(last[j])][:_COLUMNS_ADDED]:
        has_comma = any("," in row[j] for row in tail.rows)
        mark = "," if has_comma and not _THOUSANDS.search(last[j]) else "."
        numbers = np.nan_to_num([_read(row[j], mark)[0] for row in above])
        if (numbers >= 0).all() and numbers.any():
            if not _read(last[j], mark)[0] / least >= sum(numbers.tolist()):
                return False
            seen = True
    return seen


def _is_bare_total(tail: Tail, header: Header, above: Iterable[bytes]) -> bool:
    """Whether the last row adds up the others in every column, whatever it is called."""
    profile, last = header.profile, tail.rows[-1]
    if not _may_be_sum(tail, profile):
        return False
    agreeing, numbers, rows = _evidence(last, above, header, of_mean=False)
    nameless = not last[0] and all(row[0] for row in tail.rows[:-1])
    is_telling = (rows >= _ENOUGH_ROWS and numbers > 1) or nameless or tail.apart[-1]
    return bool(is_telling and agreeing == numbers > 0)


def is_leading_total(head: Tail, header: Header, others: bytes | None) -> bool:
    """Whether a first row called Total adds up the `others`, which are None if they are too many to
    hold. `head` has the first rows in reverse."""
    if others is not None:
        return _evidence(head.rows[-1], [others], header, of_mean=False).is_enough()
    if _may_be_sum(head, header.profile):
        count = len(header.own) + 1
        raise CellError(
            0,
            "the row could be data, or the total of the others",
            f"Give header_rows={count} (--header-rows) to leave it out, or skip_footer=0 to keep it.",
        )
    return False


def _earlier_use(word: str, data: bytes, separator: str) -> int | None:
    """Where the line ends that last had this word as a cell."""
    gap = re.escape(separator.encode())
    cell = rb'(?m)(^|%b)[ "]*%b[ "]*(%b.*|$)' % (gap, re.escape(word.encode()), gap)
    uses = re.finditer(cell, data) if word.encode() in data else ()
    return max((use.end() + 1 for use in uses), default=None)


def first_summary(
    tail: Tail, header: Header, text: _Text, earlier: Callable[[], Iterable[bytes]]
) -> int | None:
    """The row where a summary of the table starts, if it has one. What could be either is an error."""
    profile, count = header.profile, tail.start + len(tail.rows)

    def above(row: int) -> Iterable[bytes]:
        yield from chain(earlier(), [text(row)])

    names = [next(filter(is_summary, profile.filled(row)), "") for row in tail.rows]
    for n, (cells, word) in enumerate(zip(tail.rows, names, strict=True)):
        row, leading = tail.start + n, _LEADING.fullmatch(word)
        if not word or not row:
            continue
        rest = zip(names[n:], tail.rows[n:], strict=True)
        is_last = all(name or not profile.is_data(own) for name, own in rest)
        is_misplaced = cells.index(word) in profile.typed or len(cells) != profile.width
        others = {name.lower() for name in names[n:]} - {""}
        is_block = len(others) > 1 and (tail.apart[n] or any(map(_LEADING.fullmatch, others)))
        if not leading and not (is_last and (is_block or is_misplaced or "total" in word.lower())):
            continue
        of_mean = bool(leading and leading["mean"])
        if (used := _earlier_use(word, data := text(row), header.separator)) is not None:
            own = _evidence(cells, [data[used:]], header, of_mean)
            if leading and not of_mean and own.agreeing == own.numbers > 0 and own.rows > 1:
                raise _refusal(row, f"{word!r} adds up the rows above it, as others may", None)
            continue
        if word in names[n + 1 :]:  # Its last use will show whether it is a label.
            continue
        if is_last and (
            is_block or (is_misplaced and len(word) > 1) or (leading and tail.apart[n])
        ):
            return row
        if is_last and _evidence(cells, above(row), header, of_mean).is_enough():
            return row
        if leading:
            raise _refusal(row, f"{word!r} could be data, or a summary of the rows", count - row)
    return count - 1 if tail.rows and _is_bare_total(tail, header, above(count - 1)) else None


def _refusal(row: int, problem: str, footer: int | None) -> CellError:
    if footer is None:
        advice = "Delete such rows, or give --skip-footer 0 and leave them out with --where."
    else:
        advice = f"Give skip_footer={footer} (--skip-footer {footer}) to stop before it, or 0 to keep it."
    return CellError(row, problem, advice)
