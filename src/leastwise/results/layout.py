"""A titled table with notes, written as text, HTML or Markdown. Users' text always stays text."""

import html
import math
import re
import textwrap
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple, Self

_LINE = 100


class Sheet(NamedTuple):
    """The first column holds names; `rules` are the rows that have a line above them."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    footer: Sequence[str] = ()
    rules: Sequence[int] = ()


class Numeric(str):
    """A cell of our own digits, signs, brackets and stars. If it shows one number and no stars,
    `value` is that number before it was rounded."""

    value: float | None

    def __new__(cls, text: str, value: float | None = None) -> Self:
        cell = super().__new__(cls, text)
        cell.value = value
        return cell


def number(value: float, digits: int = 6) -> str:
    """A value to some significant digits."""
    return "NaN" if math.isnan(value) else f"{value + 0.0:.{digits}g}"


def probability(value: float) -> str:
    """A p-value, which is never shown as zero."""
    return "<1e-300" if value < 1e-300 else number(value, 3)


def printable(text: str) -> str:
    """Text with its control characters spelt out, so that it cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    wide = sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    return len(text) + wide - sum(unicodedata.combining(c) > 0 for c in text)


def _hanging(column: Sequence[str]) -> list[str]:
    """A column's cells, padded so that stars and closing brackets hang to the right of the digits."""
    marks = [len(c) - len(c.rstrip("*)]")) if isinstance(c, Numeric) else 0 for c in column]
    most = max(marks)
    return [printable(cell) + " " * (most - own) for cell, own in zip(column, marks, strict=True)]


def as_text(sheet: Sheet) -> str:
    """Aligned columns for a terminal."""
    table = [*zip(*map(_hanging, zip(sheet.header, *sheet.rows, strict=True)), strict=True)]
    widths = [max(map(_width, column)) for column in zip(*table, strict=True)]
    rule = "-" * (sum(widths) + 2 * len(widths) - 2)
    lines = [printable(sheet.title), ""]
    for index, row in enumerate(table, start=-1):
        if index == 0 or index in sheet.rules:
            lines.append(rule)
        pads = [" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]
        values = [pad + cell for pad, cell in zip(pads[1:], row[1:], strict=True)]
        lines.append("  ".join([row[0] + pads[0], *values]).rstrip())
    footer = [
        textwrap.fill(printable(line), _LINE, subsequent_indent="  ") for line in sheet.footer
    ]
    return "\n".join([*lines, rule, *footer])


def _escaped(text: str) -> str:
    # Notebooks would otherwise typeset what lies between two dollar signs.
    return html.escape(printable(text)).replace("$", "<span>$</span>")


def as_html(sheet: Sheet) -> str:
    """A table for a notebook or a page."""

    def row(cells: Sequence[str], tag: str, ruled: bool = False) -> str:
        first = f'<th style="text-align:left">{_escaped(cells[0])}</th>'
        rest = "".join(f'<{tag} style="text-align:right">{_escaped(c)}</{tag}>' for c in cells[1:])
        opening = '<tr style="border-top:1px solid">' if ruled else "<tr>"
        return f"{opening}{first}{rest}</tr>"

    body = "".join(row(cells, "td", n in sheet.rules) for n, cells in enumerate(sheet.rows))
    title = f"<p><b>{_escaped(sheet.title)}</b></p>" if sheet.title else ""
    return (
        f'<div class="leastwise tex2jax_ignore mathjax_ignore">{title}'
        f"<table><thead>{row(sheet.header, 'th')}</thead><tbody>{body}</tbody></table>"
        f"<p>{'<br>'.join(map(_escaped, sheet.footer))}</p></div>"
    )


def _markdown(text: str) -> str:
    if isinstance(text, Numeric):  # Stars that end a cell close no emphasis.
        return text
    return re.sub(r"[\\`*_\[\]<>|&~$#!@]|:(?=//)|(?<=www)\.", r"\\\g<0>", printable(text))


def as_markdown(sheet: Sheet) -> str:
    """A table in GitHub's Markdown."""
    header, *rows = ([*map(_markdown, row)] for row in (sheet.header, *sheet.rows))
    alignment = [":--", *["--:"] * (len(header) - 1)]
    lines = [f"| {' | '.join(row)} |" for row in (header, alignment, *rows)]
    return "\n".join([*lines, "", " ".join(map(_markdown, sheet.footer))])
