"""Draw docs/speed.png from the README's table of speed-ups: `python -m benchmarks.chart`."""

import re
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from leastwise.results.plots.style import BLUE, GREY, PALE

ROOT = Path(__file__).parents[1]
HEADER = "| case | speed-up | over |"
TICKS = (0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10_000)
_NUMBER = r"(\d[\d,]*(?:\.\d+)?)[×x]?"
_SPEED_UP = re.compile(rf"{_NUMBER}(?: to {_NUMBER})?")


class Row(NamedTuple):
    case: str
    low: float
    high: float
    peer: str


def read_table(page):
    """The rows under the header. A speed-up is a number, or a range written as "a to b"."""
    lines = page.splitlines()
    below = lines[lines.index(HEADER) + 2 :]
    rows = []
    for line in takewhile(lambda line: line.startswith("|"), below):
        case, speed_up, peer = map(_plain, re.split(r"(?<!\\)\|", line)[1:-1])
        if not (match := _SPEED_UP.fullmatch(speed_up)):
            raise ValueError(f'The speed-up of {case!r} is {speed_up!r}. Write "3" or "3 to 4.5".')
        ends = [float(end.replace(",", "")) for end in match.groups() if end]
        rows.append(Row(case, min(ends), max(ends), peer))
    return rows


def _plain(cell):
    """A cell's text, without Markdown's links, backticks and escapes."""
    return re.sub(r"[`\\]", "", re.sub(r"\[(.*?)\]\(.*?\)", r"\1", cell)).strip()


def draw(rows):
    figure = Figure(figsize=(9, 0.9 + 0.5 * len(rows)), layout="constrained")
    ax = figure.subplots()
    ax.set_xscale("log")
    for place, row in enumerate(rows):
        _draw_row(ax, place, row)
    # The room on the right is for the longest bar's figures.
    left, right = 0.9 * min(1, *(row.low for row in rows)), 3 * max(row.high for row in rows)
    ticks = [tick for tick in TICKS if left <= tick <= right]
    ax.set_xticks(ticks, [f"{tick:,g}×" for tick in ticks])
    ax.set(xlim=(left, right), ylim=(len(rows) - 0.5, -0.5), yticks=[])
    ax.set_xlabel("Speed-up. The dark part spans the machines measured.", color=GREY)
    ax.minorticks_off()
    ax.axvline(1, color=GREY, linewidth=1)
    ax.grid(axis="x", color=PALE, linewidth=0.5)
    ax.set_axisbelow(True)
    ax.spines[["left", "top", "right"]].set_visible(False)
    return figure


def _draw_row(ax, place, row):
    ax.hlines(place, 1, row.low, color=BLUE, alpha=0.25, linewidth=12)
    ax.hlines(place, row.low, row.high, color=BLUE, linewidth=12)
    # So that a single figure, which has no width, is seen too.
    ax.plot(row.low, place, "|", color=BLUE, markersize=12, markeredgewidth=3)
    figures = f"{row.low:,g}×" if row.low == row.high else f"{row.low:,g} to {row.high:,g}×"
    ax.annotate(
        figures,
        (row.high, place),
        xytext=(7, 0),
        textcoords="offset points",
        va="center",
        weight="bold",
        bbox={"facecolor": "white", "edgecolor": "none", "pad": 1},
    )
    beside = {"xycoords": ("axes fraction", "data"), "textcoords": "offset points", "ha": "right"}
    ax.annotate(row.case, (0, place), xytext=(-4, 1), fontsize=11, **beside)
    ax.annotate(f"over {row.peer}", (0, place), xytext=(-4, -11), fontsize=9, color=GREY, **beside)


if __name__ == "__main__":
    table = read_table((ROOT / "README.md").read_text(encoding="utf-8"))
    draw(table).savefig(ROOT / "docs" / "speed.png", dpi=130)
