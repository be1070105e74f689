"""Free terms, beside non-negative slopes whose columns are correlated with their own. Widths are
over those of the fit without bounds."""

from functools import partial

import numpy as np
import pandas as pd

import leastwise as lw
from benchmarks.coverage.harness import Design

_ROWS, _CORRELATION = 50, 0.9
_MANY_ROWS, _MANY_SLOPES = 200, 20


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


def draw_many(random):
    """Positive columns that have no effect. Each slope that is fitted lowers the intercept."""
    columns = pd.DataFrame(random.random((_MANY_ROWS, _MANY_SLOPES))).add_prefix("x")
    return columns.assign(y=random.normal(size=_MANY_ROWS))


def intercept(data, bounds=None):
    return lw.ols("y ~ .", data, bounds=bounds).confint()[0]


DESIGNS = [
    design("at its bound", 0),
    design("1 standard error inside its bound", 1),
    design("3 standard errors inside its bound", 3),
    Design(
        f"bounds, the intercept beside {_MANY_SLOPES} slopes at their bounds",
        draw_many,
        partial(intercept, bounds=(0, None)),
        textbook=intercept,
    ),
]
