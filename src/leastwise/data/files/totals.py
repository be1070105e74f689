"""Telling a `Total` row below a table from a firm that is called Total, by doing the sums."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
lazy import polars as pl

from leastwise.data.files.dialect import CellError
from leastwise.data.files.heading import Header
from leastwise.data.files.looks import NUMBER, Profile, Row, breaks_pattern, figures_of
from leastwise.kernels.arrays import Array, Floats
from leastwise.support.forks import with_polars

_SUM = r"(grand |sub-?|overall )?totals?|sum|summe|gesamt|insgesamt|totale|totaal|somme|suma|Σ|合計|合计"
_MEAN = r"average|avg|mean|mittelwert|moyenne"
_OTHER = (
    r"median|min(imum)?|max(imum)?|count|n|s\.?d|st(an)?d(ard)?\.? ?(dev(iation)?)?|%?(rsd|cv)"
    r"|(?-i:se|SE)|sem"  # Se is selenium.
)
_RESULTS = r"slope|intercept|r|r\^?[2²]|r[- ]squared?"
_ENDING = r"( ?(±|\+/-) ?\w+| \(n ?= ?[0-9]+\))?\.?:?"
_LEADING = re.compile(rf"(?i)(?:{_SUM}|(?P<mean>{_MEAN})){_ENDING}")
_STATISTIC = re.compile(rf"(?i)({_SUM}|{_MEAN}|{_OTHER}|{_RESULTS}){_ENDING}")
# `Total sales` may be a sum, but `Total nitrogen` is an analyte.
_PERHAPS_SUM = re.compile(r"(?i)total\b.*|.* total|(over)?all:?")
# So many rows do not add up to the next by chance, as 1 and 2 do to 3.
_ENOUGH_ROWS, _COLUMNS_ADDED = 5, 8
# Standards of 0, 10, 20, 30, 40 and 100 do add up, and their signals with them. A total with no name
# must be more than this many times the largest row.
_OUTSIZE = 3
_ROUGHLY = 0.02  # A total may have been taken before its rows were rounded.
_NEGATIVE, _THOUSANDS = r"^\D*[-−(]", re.compile(r"[0-9],[0-9]{3}(?![0-9,])")
_NEGATIVE_NUMBER = re.compile(rf"{_NEGATIVE}.*[1-9]")
_MARKS = ".,"  # Sums are tried with each as the decimal mark.

_KEPT_SUM = (
    "The last row equals the sum of the others, and was kept. If it is a total, give skip_footer=1 "
    "(--skip-footer 1)."
)

type _Text = Callable[..., bytes]  # A chunk's rows, up to one and perhaps from one.


class Tail(NamedTuple):
    """A table's last `rows`, from `start`, and which of them are set `apart` by a blank line."""

    start: int
    rows: Sequence[Row]
    apart: Array


class Verdict(NamedTuple):
    """The `row` where a summary of the table starts, if it has one."""

    row: int | None = None
    notes: tuple[str, ...] = ()


class _Evidence(NamedTuple):
    """Of a row's `numbers`, how many are the sum or mean of the `rows` above as its name says
    (`agreeing`), how many are `roughly` either, and how many are `outsize` beside those rows."""

    agreeing: int = 0
    roughly: int = 0
    outsize: int = 0
    numbers: int = 0
    rows: int = 0

    def is_complete(self) -> bool:
        """Whether every number agrees."""
        return self.agreeing == self.numbers > 0

    def is_enough(self) -> bool:
        """With a row's name, one sum of more than two rows is no accident."""
        if self.rows <= 2:
            return self.agreeing > self.numbers // 2
        return self.agreeing > 0 or self.roughly == self.numbers


def is_statistic(cell: str) -> bool:
    """Whether a cell names a statistic."""
    return bool(_STATISTIC.fullmatch(cell))


def is_summary(cell: str) -> bool:
    """Whether a cell names a statistic, or might."""
    if cell.lstrip("-")[:1].isdecimal():
        return False
    return is_statistic(cell) or bool(_PERHAPS_SUM.fullmatch(cell))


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
    """For each decimal mark and each column, the sum of its numbers, their count and the largest."""
    options = {"infer_schema": False, "truncate_ragged_lines": True, "columns": places}
    sums = np.zeros((len(_MARKS), len(places), 3))
    try:
        columns = pl.read_csv(data, has_header=False, separator=separator, **options)  # type: ignore[arg-type]
    except pl.exceptions.PolarsError:  # There are no rows, or reading them will say what is wrong.
        return sums
    for j, text in enumerate(columns):
        figures = text.str.extract(NUMBER, 0)
        signs = 1 - 2 * text.str.contains(_NEGATIVE).cast(pl.Int8)
        for n, mark in enumerate(_MARKS):
            plain = figures.str.replace_all(rf"[^-+0-9eE{mark}]", "").str.replace(",", ".")
            sizes = plain.cast(pl.Float64, strict=False)
            largest = sizes.fill_null(0.0).to_numpy().max(initial=0.0)
            sums[n, j] = (sizes * signs).sum(), sizes.count(), largest
    return sums


def _evidence(row: Row, above: Iterable[bytes], header: Header, of_mean: bool) -> _Evidence:
    places = [j for j in header.profile.typed if j < len(row) and figures_of(row[j])]
    if not (places := places[:_COLUMNS_ADDED]):
        return _Evidence()
    parts = np.array([with_polars(_sums, data, header.separator, places) for data in above])
    written = np.array([[_read(row[j], mark) for j in places] for mark in _MARKS])
    values, decimals = written[..., 0], written[..., 1]
    with np.errstate(all="ignore"):  # Each array is marks by columns.
        totals, counts = parts[..., 0].sum(axis=0), parts[..., 1].sum(axis=0)
        largest, rounding = parts[..., 2].max(axis=0), 0.51 * 10.0**-decimals + 1e-9 * abs(values)
        # The rows may have been rounded after they were added, unless they are whole.
        slack = rounding * np.where(decimals == 0, 1, 1 + np.sqrt(counts))
        # In a column of zeros with a single one, a further one is no sign of a sum.
        is_sum = (abs(values - totals) <= slack) & (abs(values) != largest)
        is_mean = abs(values - totals / counts) <= rounding
        is_rough_sum = abs(values - totals) <= _ROUGHLY * abs(totals)
        agrees = (is_mean if of_mean else is_sum) & (counts > 1) & (values != 0)
        signs = agrees, is_sum | is_mean | is_rough_sum, agrees & (abs(values) > _OUTSIZE * largest)
    agreeing, roughly, outsize = (int(sign.any(axis=0).sum()) for sign in signs)
    return _Evidence(agreeing, roughly, outsize, len(places), int(counts[0].max()))


def _may_be_sum(tail: Tail, profile: Profile) -> bool:
    """Whether the last row is large enough, in each positive column, to be worth adding up."""
    *above, last = tail.rows
    if len(above) < 2 or any(len(row) != profile.width for row in tail.rows):
        return False
    least, seen = max(0.99, tail.start / len(above) / 10), False
    for j in islice((j for j in profile.typed if figures_of(last[j])), _COLUMNS_ADDED):
        if any(_NEGATIVE_NUMBER.match(row[j]) for row in above):
            continue
        has_comma = any("," in row[j] for row in tail.rows)
        mark = "," if has_comma and not _THOUSANDS.search(last[j]) else "."
        if (numbers := np.nan_to_num([_read(row[j], mark)[0] for row in above])).any():
            if not _read(last[j], mark)[0] / least >= sum(numbers.tolist()):
                return False
            seen = True
    return seen


def may_be_among(first: Row, tail: Tail, profile: Profile) -> bool:
    """Whether a table's first row or its last rows need a closer look."""
    words = (word for row in (first, *tail.rows) for word in profile.filled(row))
    return any(map(is_summary, words)) or _may_be_sum(tail, profile)


def _bare_total(tail: Tail, header: Header, above: Iterable[bytes]) -> Verdict:
    """A last row of any name that adds up the others in every column."""
    if not tail.rows or not _may_be_sum(tail, header.profile):
        return Verdict()
    *others, last = tail.rows
    evidence = _evidence(last, above, header, of_mean=False)
    if not evidence.is_complete():
        return Verdict()
    lacks_label = not last[0] and all(row[0] and not figures_of(row[0]) for row in others)
    is_unlikely = evidence.rows >= _ENOUGH_ROWS and evidence.numbers > 1
    stands_out = (lacks_label or tail.apart[-1]) and (evidence.rows > 2 or evidence.numbers > 1)
    if stands_out or (is_unlikely and evidence.outsize == evidence.numbers):
        return Verdict(tail.start + len(others))
    return Verdict(notes=(_KEPT_SUM,) if is_unlikely else ())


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


def _is_odd_label(word: str, place: int, above: Sequence[Row]) -> bool:
    """Whether a word could not be one more of the labels above it: they are a numbered series, or
    the word names a sum and each of them recurs."""
    labels = [row[place] for row in above if place < len(row)]
    all_recur = len(set(labels)) > 1 and all(label and labels.count(label) > 1 for label in labels)
    return breaks_pattern(word, labels) or (all_recur and is_total(word))


def _refuse_subtotal(word: str, row: int, evidence: _Evidence) -> None:
    if is_total(word) and evidence.is_complete() and evidence.rows > 1:
        raise CellError(
            row,
            f"{word!r} adds up the rows above it, as others may",
            "Delete such rows, or give --skip-footer 0 and leave them out with --where.",
        )


def first_summary(
    tail: Tail, header: Header, text: _Text, earlier: Callable[[], Iterable[bytes]]
) -> Verdict:
    """Where a summary of the table starts. A row that could as well be data is an error."""
    profile, count = header.profile, tail.start + len(tail.rows)

    def above(row: int) -> Iterable[bytes]:
        yield from chain(earlier(), [text(row)])

    names = [next(filter(is_summary, profile.filled(row)), "") for row in tail.rows]
    for n, (cells, word) in enumerate(zip(tail.rows, names, strict=True)):
        row, leading = tail.start + n, _LEADING.fullmatch(word)
        if not word or not row:
            continue
        place, of_mean = cells.index(word), bool(leading and leading["mean"])
        rest = zip(names[n:], tail.rows[n:], strict=True)
        is_last = all(name or not profile.is_data(own) for name, own in rest)
        is_misplaced = place in profile.typed or len(cells) != profile.width
        statistics = {name.lower() for name in names[n:] if is_statistic(name)}
        is_led = tail.apart[n] or any(map(_LEADING.fullmatch, statistics))
        is_block = word.lower() in statistics and len(statistics) > 1 and is_led
        is_suspect = is_block or is_misplaced or _PERHAPS_SUM.fullmatch(word)
        if not leading and not (is_last and is_suspect):
            continue
        if (used := _earlier_use(word, data := text(row), header.separator)) is not None:
            _refuse_subtotal(word, row, _evidence(cells, [data[used:]], header, of_mean))
            continue
        if word in names[n + 1 :]:  # Its last use will show whether it is a label.
            continue
        stands_out = is_block or (is_misplaced and len(word) > 1)
        if leading:
            stands_out = stands_out or tail.apart[n] or _is_odd_label(word, place, tail.rows[:n])
        evidence = _Evidence() if stands_out else _evidence(cells, above(row), header, of_mean)
        is_marked = stands_out or evidence.is_enough()
        if is_marked and is_last:
            return Verdict(row)
        is_rating = of_mean and any(cells[:place])  # As in `Bob,Average,3`.
        is_data = not is_marked and evidence.rows > 2 and (is_rating or not is_last)
        if leading and not is_data:
            footer = count - row
            raise CellError(
                row,
                f"{word!r} could be data, or a summary of the rows",
                f"Give skip_footer={footer} (--skip-footer {footer}) to stop before it, or 0 to keep it.",
            )
    return _bare_total(tail, header, above(count - 1))
