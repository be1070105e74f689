"""Every pass gives the same result however its rows are cut, and however the parts are grouped."""

import ast
import io
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

import exact
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import leastwise as lw
from leastwise.cli.where import choose_rows
from leastwise.covariance import crossing
from leastwise.covariance.levelclusters import _Cells
from leastwise.data import grouped, shifts
from leastwise.data.sources import MemorySource
from leastwise.data.streams import StreamTables
from leastwise.data.table import MemoryTables
from leastwise.estimators import bylevel
from leastwise.estimators.quantile import baseline, pinball
from leastwise.estimators.quantile.samples import Sample
from leastwise.estimators.quantile.sifting import Gathered
from leastwise.fitting import many
from leastwise.linalg import iterative
from leastwise.linalg.effects import within
from leastwise.results import diagnostics
from leastwise.rows.block import Block, Pass
from leastwise.rows.gram import Gram
from leastwise.rows.moments import Moments
from leastwise.rows.panel import chunks
from leastwise.rows.products import Sums
from leastwise.rows.survey import HIGH, LOW, MEAN, ORIGIN

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.FitWarning")
PACKAGE = Path(lw.__file__).parent


def surveyed(part):
    survey = part.survey
    centre = survey[ORIGIN] + survey[MEAN] if part.tally.rows else 0.0
    return {"tally": part.tally, "centre": centre, "range": survey[[LOW, HIGH]]}


def meaning(value):
    """A partial result without what the cuts may rightly change, such as an origin."""
    match value:
        case Moments():
            products = value.triangle.T @ value.factor
            return surveyed(value) | {"products": products, "variation": value.variation}
        case Gram():
            products = np.triu(value.products)[1:, 1:]
            return surveyed(value) | {"products": products, "squares": value.squares}
        case Sample():
            return value._replace(columns=value.columns.T, remainders=None)
        case Gathered():  # Each block draws its own near rows, and the last stratum is a marker.
            return {"strata": value.strata[:-1], "band": value.band}
        case Counter():  # Levels are counted only roughly.
            return dict.fromkeys(value, 1)
        case Block():
            used = [columns.T[w > 0] for _, w, columns in chunks(value)] if value.rows else [[]]
            return {"rows": np.concatenate(used, axis=None)}
        case grouped.Census(summary=Sums(records, checksums)):  # The products depend on an origin.
            tallies = np.c_[records[:, 0], records[:, -5:]]
            return {"sizes": value.sizes, "tallies": tallies, "checksums": checksums}
        case grouped.Census():
            return {"sizes": value.sizes}
        case grouped._Numbered(block, groups, numbers, sizes):  # Each block numbers its own groups.
            assert_array_equal(sizes, np.bincount(numbers, minlength=len(sizes)))
            return {"block": block, "labels": tuple(column.values[numbers] for column in groups)}
        case _Cells():  # A table may have cells with no rows. `by_level` has four levels.
            sums = np.zeros((4 * len(value.labels), value.sums.shape[1]))
            sums[value.keys] = value.sums
            return {"labels": value.labels, "scores": value.scores, "sums": sums}
        case iterative._Part(rows=rows):
            return {"values": rows.values, "columns": rows.columns, "loss": rows.loss}
    return value


# These checksums are of computed values, whose last bits depend on the block.
UNSTABLE = re.compile(r"read_adjusted/\w+/tally/(checksum|order)")
# What the caller takes from the result of some passes, by the name of their reader.
REDUCTIONS = {
    "_read_series_rows": lambda parts: [(kept, block.groupings) for kept, block in parts],
    "_ends": lambda ends: [min(ends, default=0), max(ends, default=0)],
    "_read_keyed": lambda tables: [{n: c.values for n, c in t.named_columns()} for t in tables],
    "_read_deal": lambda deals: np.concatenate([deal.share(0) for deal in deals]),
    "_read_names": lambda labels: np.unique(np.concatenate(labels)),
}


def leaves(value, path=""):
    """The arrays in a partial result, by name. The items of a list are joined end to end."""
    found = defaultdict(list)
    match meaning(value):
        case None:
            items = []
        case list() as listed:
            items = [("", item) for item in listed]
        case tuple() as fields:
            items = zip(getattr(fields, "_fields", range(len(fields))), fields, strict=True)
        case Mapping() as mapping:
            items = mapping.items()
        case array:
            return {path: np.ravel(array)}
    for name, item in items:
        for key, array in leaves(item, f"{path}/{name}").items():
            found[key].append(array)
    return {key: np.concatenate(arrays) for key, arrays in found.items()}


def assert_same(merged, whole, parts, name):
    merged, whole, *parts = (
        leaves(REDUCTIONS.get(name, lambda v: v)(v), name) for v in (merged, whole, *parts)
    )
    assert merged.keys() == whole.keys()
    for key, expected in whole.items():
        if UNSTABLE.fullmatch(key):
            continue
        if expected.dtype.kind != "f":
            assert_array_equal(merged[key], expected, err_msg=key)
            continue
        # A sum that cancels is only as accurate as its parts.
        sizes = np.abs(np.concatenate([part.get(key, []) for part in (whole, *parts)]))
        size = sizes.max(initial=0.0, where=np.isfinite(sizes))
        assert_allclose(merged[key], expected, rtol=0, atol=1e-10 * size, err_msg=key)


def merged_at_random(merge, parts, random):
    if len(parts) == 1:
        return parts[0]
    cut = random.integers(1, len(parts))
    return merge(*(merged_at_random(merge, side, random) for side in (parts[:cut], parts[cut:])))


def name_of(read):
    while isinstance(read, partial):
        inner = [value for value in read.args[:1] if callable(value)]
        read = inner[0] if inner else read.func
    return read.__name__


def run_regrouped(task, cut, rows, random):
    """Run a pass on random blocks, some of no rows and some of one, and check it against one block."""
    places = random.integers(0, rows, 4)
    edges = sorted([0, *places.tolist(), int(places[0]), int(places[1]) + 1, rows])
    edges = [0, *edges, rows] if random.random() < 0.5 else edges
    whole = task.read(cut(0, rows))
    parts = [task.read(cut(start, stop)) for start, stop in pairwise(edges)]
    merged = merged_at_random(task.merge, parts, random)
    assert_same(merged, whole, parts, name_of(task.read))
    return merged


@contextmanager
def regrouping(seed):
    """Within this, every pass over rows in memory is checked. Gives the set that collects the
    places in the source whose passes have been merged."""
    random, reached, make = np.random.default_rng(seed), set(), Pass.__new__

    def new_pass(cls, read, merge, **options):
        caller = sys._getframe(1)
        place = Path(caller.f_code.co_filename), caller.f_lineno

        def noted(first, second):
            reached.add(place)
            return merge(first, second)

        return make(cls, read, noted, **options)

    def run_blocks(source, task):
        return run_regrouped(task, source._make, source.rows, random)

    def run_tables(tables, task, width):
        return run_regrouped(task, tables.first.cut, tables.rows, random)

    with (
        patch.object(Pass, "__new__", new_pass),
        patch.object(MemorySource, "run", run_blocks),
        patch.object(MemoryTables, "run", run_tables),
    ):
        yield reached


X, y = exact.ordinary(rows=60, columns=3)
ROW = np.arange(60)
ROWS = {"weights": 1.0 + ROW % 5, "counts": ROW % 4}
FRAME = pd.DataFrame({"a": X[:, 0], "b": np.where(ROW % 13, X[:, 1], np.nan), "g": ROW % 4, "y": y})
SPARSE = sparse.csr_array(np.c_[X, np.eye(20)[ROW % 20, 1:]] * (np.c_[X, np.ones((60, 19))] > 0))
WILD = np.c_[X + 1e9 * np.eye(60, 3), ROW == 7]
WIDE = exact.ordinary(rows=12, columns=40)
_CHANNELS = np.random.default_rng(0).normal(size=(400, 38))
SPECTRA = _CHANNELS[:, :2] @ _CHANNELS[:2, 3:] + 1e-3 * _CHANNELS[:, 3:], _CHANNELS[:, :3].sum(1)
LONG = exact.ordinary(rows=3000, columns=2)


def iterated(**options):
    with patch.object(iterative, "MOST_FACTORED", 2):
        return lw.ridge(SPARSE, y, **options)


def sampled(X, y, q, **limits):
    """A quantile fit by the route of large data."""
    with (
        patch.multiple(pinball, _DIRECT_CELLS=0, **limits),
        patch.object(baseline, "_SAMPLE_ROWS", 16),
    ):
        return lw.quantile(X, y, q=q)


def gathered(formula, **options):
    """A fit with lags, by the route of rows that are not in memory."""
    with patch.object(shifts, "MemoryTables", StreamTables):
        return lw.ols(formula, FRAME, **options)


def absorbed(formula, call=lw.ols, **options):
    """A fit with fixed effects, by the route of rows that are not in memory."""
    with patch.object(within, "held", lambda source: source.keeping()):
        return call(formula, FRAME.assign(h=ROW % 7, **ROWS), weights="weights", **options)


def by_level(**options):
    """A fit by the route of a large category."""
    with patch.multiple(bylevel, _FEWEST_LEVELS=0, _FEWEST_CELLS=0):
        return lw.ols("y ~ a + C(g) + b", FRAME, weights=ROW % 5, **options)


def far_row():
    far = X.copy()
    far[9, 0] *= 1e5
    fit = lw.ols(far, y, cov_type="hc3")
    with patch.object(diagnostics, "is_in_memory", lambda _: False):
        fit.diagnose(far, y)
    return fit


def diagnosed(formula):
    fit = absorbed(formula)
    fit.diagnose(FRAME.assign(h=ROW % 7, **ROWS))
    return fit


def approximated(formula):
    with patch.object(crossing, "is_exact", lambda *_: False):
        return absorbed(formula, cluster="h")


def streamed(call, by="g", **options):
    """Many fits, by the route of rows that are not in memory."""
    with (
        patch.object(many, "holds_its_rows", lambda _: False),
        patch.object(grouped, "holds_its_rows", lambda _: False),
    ):
        return call("y ~ a + b", FRAME.assign(**ROWS), by=by, weights="weights", **options)


def chosen(condition):
    data = lw.scan(io.StringIO(FRAME.to_csv(index=False)))
    choose_rows(data, condition, None)
    return lw.ols("y ~ a", data)


def plotted(formula, data, **options):
    fit = lw.ols(formula, data)
    fit.plot(data, **options)
    return fit


def averaged(formula, data, **options):
    fit = lw.ols(formula, data, **options)
    fit.margins("a", data, at={"g": [0, 2]})
    fit.margins("g", data)
    return fit


def checked(formula, data, **options):
    fit = lw.ols(formula, data, **options)
    fit.check(data)
    return fit


def with_an_identifier():
    ids = pd.DataFrame({"id": np.arange(2400), "y": np.resize([1.0, np.nan], 2400)})
    with pytest.raises(lw.InputError, match="1,200 levels in 1,200 rows"):
        lw.ols("y ~ C(id)", ids)
    return lw.ols(X, y)


CALLS = {
    "ols": lambda: lw.ols(X, y, **ROWS),
    "ols through the origin": lambda: lw.ols(X, np.c_[y, y**2], intercept=False),
    "ill-conditioned": lambda: lw.ols(*exact.conditioned(0, 60, 3, 1e4)),
    "sparse": lambda: lw.ols(SPARSE, y, cov_type="hc1"),
    "sparse clusters": lambda: lw.ols(SPARSE, y, cluster=ROW // 2),
    "iterative": lambda: iterated(alpha=[1, 10], folds=3),
    "spectra": lambda: lw.pls(*SPECTRA, k=2, weights=np.arange(400) % 3),
    "wide": lambda: lw.ols(*WIDE),
    "wide, checked against the rows": lambda: lw.ridge(
        WIDE[0] * np.geomspace(1, 1e3, 40) + 1e6, WIDE[1], alpha=1
    ),
    "hc3": lambda: lw.ols(X, y, cov_type="hc3", **ROWS),
    "hc3 by a factor": lambda: lw.ols(*exact.conditioned(0, 60, 3, 1e4), cov_type="hc3"),
    "clusters": lambda: lw.ols(X, y, cluster=ROW % 7, **ROWS),
    "two groupings": lambda: lw.ols(X, y, cluster=[ROW % 7, ROW // 9], **ROWS),
    "many clusters": lambda: lw.ols(
        np.c_[LONG[0], np.random.default_rng(0).normal(size=(3000, 12))],
        LONG[1],
        cluster=np.arange(3000) // 2,
    ),
    "a leverage of nearly one": far_row,
    "a large category": lambda: by_level(cov_type="hc3"),
    "a large category and clusters": lambda: by_level(cluster=ROW % 7),
    "fixed effects": lambda: absorbed(
        "y ~ I(1e200 * a) + b | g[a] + g:h + h", cov_type="cr1", cluster="g"
    ),
    "effects across clusters": lambda: lw.ols(
        "y ~ a | g + h", FRAME.assign(h=ROW % 7), cluster="h"
    ),
    "large effects across clusters": lambda: approximated("y ~ a + I((h == 0) & (g == 0)) | g + h"),
    "effects that repeat": lambda: absorbed("y ~ a | g[h] + h"),
    "leverage of effects": lambda: absorbed("y ~ a | g + h", cov_type="hc3"),
    "constraints": lambda: lw.ols(X, y, constraints="x0 + x1 = 1", **ROWS),
    "plot of distances": lambda: (
        (fit := lw.pcr("y ~ a + b", FRAME, k=1)).plot(
            FRAME.assign(a=FRAME.a**3 * 9), kind="distances"
        )
        and fit
    ),
    "groups": lambda: lw.ols(X, y, by=ROW % 3),
    "groups from their sums": lambda: streamed(lw.ols, cov_type="hc3"),
    "groups one by one": lambda: streamed(lw.bayes),
    "windows": lambda: streamed(lw.ols, by=None, window=8),
    "windows within groups": lambda: streamed(lw.ols, window=8),
    "hac": lambda: lw.ols(X, y, cov_type="hac", lags=4),
    "hac with counts": lambda: lw.ols(X, y, cov_type="hac", lags=2, **ROWS),
    "hac by cosines": lambda: lw.ols(X, y, cov_type="hac", **ROWS),
    "hac by time": lambda: lw.ols(X, y, cov_type="hac", lags=2, time=ROW**2 % 31, **ROWS),
    "lags of a stream": lambda: gathered("y ~ lag(a) + diff(b)", time=ROW // 4, panel="g"),
    "checks in time": lambda: checked("y ~ a + b", FRAME.assign(t=ROW // 4), time="t", panel="g"),
    "formula": lambda: lw.ols("y ~ poly(a, 2) + scale(b) + C(g)", FRAME),
    "where": lambda: chosen("b > 0 | g == 1"),
    "spline": lambda: lw.ols("y ~ bs(a, df=4)", FRAME),
    "calibration": lambda: lw.ols("y ~ I((a + 9)**2)", FRAME),
    "leave-one-out": lambda: lw.ridge(X, y, alpha=[0.1, 10], **ROWS),
    "refitted rows": lambda: lw.ridge(WILD, y, alpha=[0.1, 10], standardize=True),
    "folds": lambda: lw.pcr("y ~ a + b", FRAME, folds=3),
    "folds with counts": lambda: lw.pcr(X, y, folds=3, **ROWS),
    "wide folds": lambda: lw.pcr(*WIDE, folds=3),
    "lasso by levels": lambda: absorbed("y ~ a + b | h", lw.lasso, folds=2),
    "diagnostics with effects": lambda: diagnosed("y ~ a + b | h"),
    "weak instruments": lambda: lw.iv(
        "y ~ b | a ~ C(g)", FRAME.assign(**ROWS), cov_type="hc1", weights="weights"
    ),
    "bayes": lambda: lw.bayes(X, y),
    "york": lambda: lw.tls(X[:, 0], y, sigma_x=0.1 + ROW / 60, sigma_y=1 + ROW % 3),
    "york, a plane": lambda: lw.tls(X, y, sigma_x=0.1 + np.abs(X) / 9, sigma_y=1 + ROW % 3),
    "york, an unclear plane": lambda: lw.tls(X, y, sigma_x=1 + np.abs(X), sigma_y=1 + ROW % 3),
    "robust": lambda: lw.robust(X, y + 50 * (ROW % 9 == 1), **ROWS),
    "robust by sampling": lambda: lw.robust(
        *map(np.concatenate, zip(LONG, map(np.round, LONG), strict=True))
    ),
    "huber": lambda: lw.robust(X, y, loss="huber", cov_type="hc3", **ROWS),
    "plot of weights": lambda: (fit := lw.robust(X, y)).plot(X, y, kind="weights") and fit,
    "ar": lambda: lw.ols(X, y, ar=1, time=ROW // 2, panel=ROW % 2),
    "lad": lambda: lw.lad(X, y, **ROWS),
    "lad with a sentinel": lambda: lw.lad(np.r_[X, [[1e9] * 3]], np.r_[y, 1e9]),
    "lad by bootstrap": lambda: lw.lad(X, y, cov_type="bootstrap", cluster=ROW % 7),
    "quantile with few rows near it": lambda: sampled(*LONG, q=0.99),
    "quantile by sampling": lambda: sampled(*LONG, q=0.8),
    "quantile with ties": lambda: sampled(*map(np.round, LONG), q=0.3, _BAND_CELLS=6000),
    "quantile of an exact plane": lambda: sampled(LONG[0], LONG[0] @ [0.1, 0.3], q=0.5),
    "quantile with many rows in doubt": lambda: sampled(
        LONG[0], LONG[0] @ [0.1, 0.3], q=0.5, _BAND_CELLS=1500
    ),
    "a level for nearly every row": with_an_identifier,
    "margins": lambda: averaged("y ~ cr(a, df=4) + a:b + b*C(g)", FRAME, counts="g + 1"),
    "checks": lambda: checked("y ~ g + I(b > 0)", FRAME.assign(**ROWS), counts="counts"),
    "plot of a line": lambda: plotted("y ~ log(a + 9)", FRAME),
    "plot of arrays": lambda: (
        (fit := lw.ols(X[:, 0], y)).plot(X[:, 0], y, kind="agreement") and fit
    ),
    "plot of a density": lambda: plotted("y ~ a + b", pd.concat([FRAME] * 100), kind="residuals"),
}


@pytest.mark.parametrize("call", CALLS)
def test_any_grouping_equals_one_pass(call):
    expected = CALLS[call]()
    for seed in range(3):
        with regrouping(seed):
            fit = CALLS[call]()
        assert_allclose([fit.coef, fit.se], [expected.coef, expected.se], rtol=1e-7, atol=1e-12)


def test_every_pass_in_the_source_is_checked():
    made = {
        (path, node.lineno)
        for path in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "Pass"
    }
    with regrouping(3) as reached:
        for call in CALLS.values():
            call()
    missed = sorted(f"{path.relative_to(PACKAGE)}:{line}" for path, line in made - reached)
    assert made and not missed, f"Add a row to CALLS that runs the passes at {missed}."
