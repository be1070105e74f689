"""A titled table with notes, written as plain text or HTML. Users' text always stays text."""

import html
import math
import textwrap
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

_LINE = 100


class Sheet(NamedTuple):
    """The first column holds names; `rules` are the rows that have a line above them."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    footer: Sequence[str] = ()
    rules: Sequence[int] = ()


def number(value: float, digits: int = 6) -> str:
    """A value to some significant digits."""
    return "NaN" if math.isnan(value) else f"{value + 0.0:.{digits}g}"


def probability(value: float) -> str:
    """A p-value, which is never shown as zero."""
    return "<1e-300" if value < 1e-300 else number(value, 3)


def printable(text: str) -> str:
    """Text with its control characters spelt out, so that it cannot drive a terminal."""
    return (
        text
        if text.isprintable()
        else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    )


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(
        (unicodedata.east_asian_width(c) in "WF") + (not unicodedata.combining(c)) for c in text
    )


def as_text(sheet: Sheet) -> str:
    """Aligned columns for a terminal."""
    table = [[printable(cell) for cell in row] for row in (sheet.header, *sheet.rows)]
    widths = [max(map(_width, column)) for column in zip(*table, strict=True)]
    rule = "-" * (sum(widths) + 2 * len(widths) - 2)
    lines = [printable(sheet.title), ""]
    for index, row in enumerate(table, start=-1):
        pads = [" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]
        lines += [rule] * (index == 0 or index in sheet.rules)
        cells = [
            row[0] + pads[0],
            *(pad + cell for pad, cell in zip(pads[1:], row[1:], strict=True)),
        ]
        lines.append("  ".join(cells).rstrip())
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
        return f"""<tr{' style="border-top:1px solid"' * ruled}>{first}{rest}</tr>"""

    body = "".join(row(cells, "td", n in sheet.rules) for n, cells in enumerate(sheet.rows))
    return (
        f'<div class="leastwise tex2jax_ignore mathjax_ignore"><p><b>{_escaped(sheet.title)}</b></p>'
        f"<table><thead>{row(sheet.header, 'th')}</thead><tbody>{body}</tbody></table>"
        f"<p>{'<br>'.join(map(_escaped, sheet.footer))}</p></div>"
    )
