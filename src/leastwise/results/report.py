"""A fit as one HTML page that needs no other file, no network and no scripts."""

import base64
import html
import os
from collections.abc import Iterable, Mapping
from itertools import starmap
from typing import Any

from leastwise.results.figure import Plot
from leastwise.results.layout import as_html, printable
from leastwise.results.plots.kinds import draw_all
from leastwise.results.statistics import Statistics
from leastwise.results.summary import sheets
from leastwise.support.output import replacing

# Pictures have twice the pixels that they take up, to be sharp on dense screens and on paper.
_PIXELS_PER_INCH, _DPI = 90, 180
_HEAD = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1a1a1a; background: #fff;
       max-width: 56rem; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.6rem; }
h2 { font-size: 1.15rem; margin: 2rem 0 .5rem; }
.leastwise { overflow-x: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; border-block: 2px solid; }
thead { border-bottom: 1px solid; }
th, td { padding: .2rem .7rem; }
tbody th { font-weight: normal; }
tbody tr:nth-child(even) { background: #f3f5f7; }
section { break-inside: avoid; }
img { max-width: 100%; }
</style>"""


def picture(caption: str, figure: Plot) -> str:
    """A figure under its caption, as a part of a page."""
    pixels, caption = base64.b64encode(figure.as_bytes("png", _DPI)).decode(), escaped(caption)
    width = round(figure.get_figwidth() * _PIXELS_PER_INCH)
    return (
        f'<section><h2>{caption}</h2><img alt="{caption}" width="{width}" '
        f'src="data:image/png;base64,{pixels}"></section>'
    )


def escaped(text: str) -> str:
    """A user's text, for a page."""
    return html.escape(printable(text))


def write_page(
    path: str | os.PathLike[str], title: str, heading: str, parts: Iterable[str]
) -> None:
    """Write parts that are already HTML. The file is replaced whole, or not at all."""
    top = f"{_HEAD}<title>{escaped(title)}</title></head><body>\n<h1>{escaped(heading)}</h1>"
    page = "\n".join([top, *parts, "</body></html>\n"])
    with replacing(path) as temporary:
        temporary.write_text(page, encoding="utf-8")


def write_report(
    fit: Statistics,
    path: str | os.PathLike[str],
    data: Any,
    y: Any,
    options: Mapping[str, Any],
    level: float = 0.95,
) -> None:
    """Write the table, the notes and every plot that suits the fit and the data."""
    tables = sheets(fit, level=level)
    pictures = starmap(picture, draw_all(fit, data, y, options, level))
    write_page(path, tables[0].title, fit.spec.title, [*map(as_html, tables), *pictures])
