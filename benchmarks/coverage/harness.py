"""Drawing a design many times, and giving the same draws to leastwise, statsmodels and R."""

import shutil
import subprocess
import tempfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

HEADER = "| design | leastwise | width | statsmodels | R |\n|---|--:|--:|--:|--:|"

_R_SCRIPT = """
for (d in split(draws <- read.csv("{file}"), draws$draw))
  cat(sprintf("%.17g", suppressWarnings(tryCatch({code}, error = function(e) c(NaN, NaN)))), "\\n")
"""


@dataclass
class Design:
    """`draw` takes a generator and gives a frame. The others take that frame and give (low, high):
    `r` is an expression in the frame `d`. Our width is stated over that of `textbook`."""

    name: str
    draw: Callable
    ours: Callable
    statsmodels: Callable | None = None
    r: str | None = None
    textbook: Callable | None = None
    truth: float = 0.0
    draws: int = 1000


def _in_r(code, frames):
    if not shutil.which("Rscript"):
        return np.full((len(frames), 2), np.nan)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "draws.csv")
        pd.concat(frame.assign(draw=n) for n, frame in enumerate(frames)).to_csv(file, index=False)
        script = _R_SCRIPT.format(file=file.as_posix(), code=code)
        result = subprocess.run(
            ["Rscript", "-"], input=script, capture_output=True, text=True, check=True
        )
    return np.array(result.stdout.replace("NA", "NaN").split(), float).reshape(-1, 2)


def _covered(intervals, truth):
    """An interval that is missing counts as a miss, unless all are."""
    if np.isnan(intervals).all():
        return "none"
    return f"{np.mean((intervals[:, 0] <= truth) & (truth <= intervals[:, 1])):.2f}"


def table_row(design):
    random = np.random.default_rng(zlib.crc32(design.name.encode()))
    frames = [design.draw(random) for _ in range(design.draws)]

    def intervals(method):
        return np.array([method(frame) for frame in frames], float)

    ours = intervals(design.ours)
    cells = [design.name, _covered(ours, design.truth), "", "", ""]
    if design.textbook:
        cells[2] = f"{np.nanmedian(np.diff(ours) / np.diff(intervals(design.textbook))):.2f}"
    if design.statsmodels:
        cells[3] = _covered(intervals(design.statsmodels), design.truth)
    if design.r:
        cells[4] = _covered(_in_r(design.r, frames), design.truth)
    return f"| {' | '.join(cells)} |"
