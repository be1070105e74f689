"""A free slope, beside a non-negative one whose column is correlated with its own. Widths are over
those of the fit without bounds."""

from functools import partial

import numpy as np
import pandas as pd

import leastwise as lw
from benchmarks.coverage.harness import Design

_ROWS, _CORRELATION = 50, 0.9


def draw(random, errors_inside):
    x, other = random.normal(size=(2, _ROWS))
    apart = np.sqrt(1 - _CORRELATION**2)
    z, slope = _CORRELATION * x + apart * other, errors_inside / (apart * np.sqrt(_ROWS))
    return pd.DataFrame({"x": x, "z": z, "y": slope * z + random.normal(size=_ROWS)})


def interval(data, bounds=None):
    return lw.ols("y ~ x + z", data, bounds=bounds).confint()[1]


def design(where, errors_inside):
    name = f"bounds, a slope correlated at 0.9 with one {where}"
    bounded = partial(interval, bounds={"z": (0, None)})
    return Design(name, partial(draw, errors_inside=errors_inside), bounded, textbook=interval)


DESIGNS = [
    design("at its bound", 0),
    design("1 standard error inside its bound", 1),
    design("3 standard errors inside its bound", 3),
]
