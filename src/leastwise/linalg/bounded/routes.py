"""Which method follows a path. The active set's triangle costs k³ for k free slopes, so where those
are very many, sparse and wide data each have a shortcut. If one gives up, the active set goes on."""

from collections.abc import Callable
from functools import partial

import numpy as np

from leastwise.kernels.arrays import Floats
from leastwise.linalg.bounded.forms import Form, Rows, SparseRows
from leastwise.linalg.bounded.newton import Newton
from leastwise.linalg.bounded.penalty import Rates
from leastwise.linalg.bounded.sweeps import by_sweeps
from leastwise.linalg.bounded.tracing import Trace, Tracer, stacked

MANY_FREE = 400
# The free slopes are counted again once α has fallen to this share.
_RECOUNT = 0.75

type _Shortcut = Callable[[float, Floats], Trace | None]


def _shortcut(form: Form, rates: Rates, target: int) -> tuple[_Shortcut, int] | None:
    """The shortcut that suits a problem, and the count of slopes past which it pays."""
    if isinstance(form, SparseRows):
        return partial(by_sweeps, form, rates, target), MANY_FREE
    if isinstance(form, Rows) and rates.squared.any():
        many = max(MANY_FREE, form.rows)
        return (Newton(form, rates, target).optimum, many) if form.predictors > many else None
    return None


def traced(
    form: Form, rates: Rates, target: int, alphas: Floats, start: Floats | None = None
) -> Trace:
    """The optimum at each α in turn, from the slopes at the `start` or from rest."""
    if (found := _shortcut(form, rates, target)) is None:
        return Tracer(form, rates, target, start).follow(alphas)
    (shortcut, many), traces = found, list[Trace]()
    slopes, tracer = rates.rest if start is None else start, None
    all_at_once = rates.squared.any() and not rates.absolute.any()  # No kink holds slopes back.
    while len(alphas):
        if all_at_once or np.count_nonzero(slopes) > many:
            if (trace := shortcut(alphas[0], slopes)) is None:
                return stacked([*traces, Tracer(form, rates, target, slopes).follow(alphas)])
            tracer = None
        else:
            tracer = tracer or Tracer(form, rates, target, slopes)
            trace = tracer.follow(alphas[alphas >= _RECOUNT * alphas[0]])
        traces.append(trace)
        slopes, alphas = trace.last(form.predictors), alphas[len(trace.slopes) :]
    return stacked(traces)
