"""What ten times the rows, targets, groups, levels or clusters costs in time and memory.

    python -m benchmarks.growth [WORDS]

runs the calls whose names have all the words. They run on one thread, since otherwise only the
larger size might use a second. A ratio well under ten shows fixed costs, and one a little over may
show that the data has outgrown the processor's cache.
"""

import sys
import tracemalloc
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import leastwise as lw
from benchmarks.harness import best_time
from benchmarks.problems import noise

_COLUMNS = 5
_MOST_RATIO = 12  # "About ten times".
_LEAST_BYTES = 2**20  # Under this, memory is a few buffers, and its ratio means nothing.

# From a size to the call that is timed. Whatever comes before the call is not timed.
type Builder = Callable[[int], Callable]


def _labels(rows, count, seed=1):
    """Levels of equal size, shuffled together."""
    return np.random.default_rng(seed).permutation(rows) % count


def _fit(estimator, rows, targets=None, **options):
    return partial(estimator, *noise(rows, _COLUMNS, targets), **options)


def by_rows(estimator, **options) -> Builder:
    return lambda rows: _fit(estimator, rows, **options)


def by_targets(estimator, **options) -> Builder:
    return lambda targets: _fit(estimator, 10**4, targets, **options)


def by_groups(estimator, rows_each=100, **options) -> Builder:
    def build(groups):
        rows = groups * rows_each
        return _fit(estimator, rows, by=_labels(rows, groups), **options)

    return build


def by_length(**options) -> Builder:
    """The same rows in longer windows, which would ideally cost no more."""
    return lambda length: _fit(lw.ols, 10**4, window=length, **options)


def instrumented(rows):
    z, shared = np.random.default_rng(2).standard_normal((2, rows))
    return _fit(lw.iv, rows, endogenous=z + shared, instruments=z)


def absorbing(rows, *counts, **options):
    effects = [_labels(rows, count, seed) for seed, count in enumerate(counts)]
    return _fit(lw.ols, rows, absorb=effects, **options)


def clustered(rows, *counts, **options):
    labels = [_labels(rows, count, seed) for seed, count in enumerate(counts)]
    return _fit(lw.ols, rows, cluster=labels if len(labels) > 1 else labels[0], **options)


def panel(firms):
    """Effects of firm and year, and the default errors by firm."""
    rows = 10 * firms
    return absorbing(rows, firms, 10, cluster=_labels(rows, firms, 0))


def clustered_groups(groups):
    return by_groups(lw.ols, cluster=_labels(100 * groups, 10, 2))(groups)


def bare_demeaning(levels):
    """What the processor's cache alone does to the growth of effects: taking known means from rows."""
    rows, means = np.ones((10 * levels, _COLUMNS + 1)), np.ones((levels, _COLUMNS + 1))
    labels = _labels(len(rows), levels)
    return lambda: rows - means.take(labels, axis=0)


def category(levels):
    X, y = noise(10**5, 1)
    frame = pd.DataFrame({"x": X[:, 0], "y": y, "g": pd.Categorical(_labels(len(y), levels))})
    return partial(lw.ols, "y ~ x + g", frame)


def table_of(build: Builder) -> Builder:
    return lambda size: build(size)().table


def predictions_of(build: Builder) -> Builder:
    def predicting(size):
        fit = build(size)
        return partial(fit().predict, fit.args[0], by=fit.keywords.get("by"))

    return predicting


_ESTIMATORS = {
    "ols": (lw.ols, {}),
    "ols, hc3": (lw.ols, {"cov_type": "hc3"}),
    "ridge": (lw.ridge, {"alpha": 1.0}),
    "ridge, chosen alpha": (lw.ridge, {}),
    "pcr": (lw.pcr, {}),
    "pls": (lw.pls, {}),
}
_FOR_ERRORS = {
    "ols, hc3": {"cov_type": "hc3"},
    "clustered": {"cluster": _labels(10**4, 50)},
    "effects": {"absorb": _labels(10**4, 500)},
    "clustered effects": {"absorb": _labels(10**4, 500), "cluster": _labels(10**4, 500)},
}
_OF_ONE_TARGET = {
    "ols, hac": (lw.ols, {"cov_type": "hac"}),
    "ols, hac with lags": (lw.ols, {"cov_type": "hac", "lags": 4}),
    "ols, ar": (lw.ols, {"ar": 1}),
    "ols, bounds": (lw.ols, {"bounds": (0, None)}),
    "bayes": (lw.bayes, {}),
    "lasso": (lw.lasso, {}),
    "tls": (lw.tls, {}),
    "lad": (lw.lad, {}),
    "quantile": (lw.quantile, {"q": 0.9}),
    "robust": (lw.robust, {}),
    "robust, huber": (lw.robust, {"loss": "huber"}),
}

# Each call's smaller size, and its builder. The name starts with what grows.
CALLS: dict[str, tuple[int, Builder]] = {
    **{
        f"rows: {name}": (10**5, by_rows(estimator, **options))
        for name, (estimator, options) in (_ESTIMATORS | _OF_ONE_TARGET).items()
    },
    "rows: iv": (10**5, instrumented),
    "rows: effects": (10**5, lambda rows: absorbing(rows, 1000, 50)),
    "rows: clustered": (10**5, lambda rows: clustered(rows, 50)),
    "rows: window": (10**5, by_rows(lw.ols, window=250)),
    "rows: expanding window": (10**5, by_rows(lw.ols, window="expanding")),
    "rows: window, hc1": (2 * 10**4, by_rows(lw.ols, window=250, cov_type="hc1")),
    "rows: window, table": (10**4, table_of(by_rows(lw.ols, window=250))),
    "rows: window, predict": (5 * 10**4, predictions_of(by_rows(lw.ols, window=250))),
    "length: window": (250, by_length()),
    "length: window, hc1": (250, by_length(cov_type="hc1")),
    "length: window, hc3": (50, by_length(cov_type="hc3")),
    **{
        f"targets: {name}": (20, by_targets(estimator, **options))
        for name, (estimator, options) in _ESTIMATORS.items()
    },
    "targets: ols": (200, by_targets(lw.ols)),  # Twenty would stay in the cache, and 200 not.
    **{
        f"targets: {name}{suffix}": (size, by_targets(lw.ols, **options))
        for name, options in _FOR_ERRORS.items()
        for suffix, size in (("", 20), (", many", 200))
    },
    "targets: by": (20, by_targets(lw.ols, by=_labels(10**4, 100))),
    "targets: by, many": (200, by_targets(lw.ols, by=_labels(10**4, 100))),
    "targets: window": (5, by_targets(lw.ols, window=250)),
    "folds: pls": (5, lambda folds: partial(lw.pls, *noise(6000, 300), folds=folds)),
    "groups: ols": (1000, by_groups(lw.ols)),
    "groups: ols, tiny": (10**4, by_groups(lw.ols, rows_each=10)),
    "groups: ols, hc3": (1000, by_groups(lw.ols, cov_type="hc3")),
    "groups: clustered": (20, clustered_groups),
    "groups: lad": (20, by_groups(lw.lad)),
    "groups: ridge, chosen alpha": (20, by_groups(lw.ridge)),
    "groups: table": (2000, table_of(by_groups(lw.ols, rows_each=20))),
    "groups: predict": (1000, predictions_of(by_groups(lw.ols))),
    "groups: lad, predict": (20, predictions_of(by_groups(lw.lad))),
    "levels: one effect": (10**4, lambda levels: absorbing(10**6, levels)),
    "levels: two effects": (10**4, lambda levels: absorbing(10**6, levels, levels // 100)),
    "levels and rows: NumPy alone": (2 * 10**4, bare_demeaning),
    "levels and rows: one effect": (2 * 10**4, lambda levels: absorbing(10 * levels, levels)),
    "levels and rows: two effects": (
        2 * 10**4,
        lambda levels: absorbing(10 * levels, levels, levels // 100),
    ),
    "levels and rows: clustered panel": (5000, panel),
    "levels: category": (100, category),
    "clusters: one-way": (5000, lambda count: clustered(5 * 10**5, count)),
    "clusters: two-way": (100, lambda count: clustered(10**5, count, count // 2)),
    "clusters and rows: one-way": (5000, lambda count: clustered(10 * count, count)),
    "clusters and rows: one-way, cr1": (
        10**4,
        lambda count: clustered(10 * count, count, cov_type="cr1"),
    ),
    "clusters and rows: two-way": (2000, lambda count: clustered(10 * count, count, count // 10)),
}


def cost(call):
    """The best time of a call, and the most memory that it allocates."""
    call()  # A first call may compile.
    seconds = best_time(call)[0]
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak


def report(name):
    size, build = CALLS[name]
    (time, memory), (later_time, later_memory) = (cost(build(n)) for n in (size, 10 * size))
    too_slow = later_time > _MOST_RATIO * time
    too_large = later_memory > _MOST_RATIO * max(memory, _LEAST_BYTES)
    print(
        f"{name:34}{size:>8,}{time * 1e3:9.1f} ms {later_time / time:5.1f}x"
        f"{memory / 1e6:8.1f} MB {later_memory / memory:5.1f}x"
        f"{'  GROWS FASTER' if too_slow or too_large else ''}",
        flush=True,
    )


def main(words):
    warnings.simplefilter("ignore")
    print(f"{'what grows tenfold: call':34}{'from':>8}{'time':>19}{'memory':>18}")
    with threadpool_limits(1):
        for name in CALLS:
            if all(word in name for word in words):
                report(name)


if __name__ == "__main__":
    main(sys.argv[1:])
