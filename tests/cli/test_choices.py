"""--where, --level, --cluster with several groupings, and terms as options."""

import json
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import leastwise as lw
from leastwise.cli.where import choose_rows
from leastwise.data.distributed.files import WorkerFiles
from leastwise.support.arguments import values

RANDOM, ROW = np.random.default_rng(0), np.arange(400)
PANEL = pd.DataFrame(
    {
        "firm": ROW % 20,
        "year": 2000 + ROW // 20,
        "region": RANDOM.choice(["east", "north", "west"], 400),
        "listed": ROW % 3 == 0,
        "x": RANDOM.lognormal(size=400),
        "z": np.where(ROW % 10, RANDOM.normal(size=400), np.nan),
    }
)
PANEL["y"] = PANEL.x * (1 + RANDOM.normal(size=400))
pytestmark = pytest.mark.usefixtures("_panel")


@pytest.fixture
def _panel(run):
    PANEL.to_csv("panel.csv", index=False)


def assert_prints(outcome, fit, level=0.95):
    assert outcome.status == 0, outcome.err
    record, table = json.loads(outcome.out), fit.table(level)
    assert (record["names"], record["nobs"]) == (fit.names, fit.nobs)
    assert_allclose([record[name] for name in table], table.T, rtol=1e-8)


@pytest.mark.parametrize("estimator", ["ridge", "pcr", "bayes", "tls", "lad", "quantile"])
def test_every_estimator_takes_where(run, estimator):
    outcome = run(estimator, "y ~ x + z", "panel.csv", "--where", "x < 2", "--json")
    assert_prints(outcome, getattr(lw, estimator)("y ~ x + z", PANEL[PANEL.x < 2]))
    assert f"Kept {(PANEL.x < 2).sum()} of 400 rows, where x < 2." in outcome.err


def test_where_is_saved_as_a_note_and_applies_to_updates_and_plots(run):
    weighted = "--weights", "1/max", "--save", "m.json", "--plot", "m.png"
    PANEL.assign(max=PANEL.x * (PANEL.z > 0)).to_csv("zeros.csv", index=False)
    assert run("ols", "y ~ log(max)", "zeros.csv", "--where", "z > 0", *weighted).status == 0
    assert "undecided in 40 of the others" in lw.load("m.json").notes[0]
    assert run("show", "m.json", "zeros.csv", "--where", "z > 0", "--plot", "m.png").status == 0
    checked = run("check", "m.json", "zeros.csv", "--where", "z > 0")
    assert checked.status == 0 and f"Kept {(PANEL.z > 0).sum()} of 400" in checked.err
    rows = pd.concat([PANEL[PANEL.z > 0], PANEL[PANEL.z > 1]]).rename(columns={"x": "max"})
    outcome = run("update", "m.json", "zeros.csv", "--where", "z > 1", "--json")
    assert_prints(outcome, lw.ols("y ~ log(max)", rows, weights="1/max"))


def test_workers_count_the_rows_that_where_keeps():
    data = lw.scan("panel.csv")
    with dask.config.set(scheduler="synchronous"):
        note = choose_rows(WorkerFiles(data.sources, data.dialect), "listed & year > 2005", None)
    assert note == "Kept 94 of 400 rows, where listed & year > 2005."


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--where", "year = 2010"], "with == to compare"),
        (["--where", "yaer > 2010"], "no column 'yaer'. Did you mean 'year'"),
        (["--where", "region == north"], "put text in quotes"),
        (["--where", "year"], "gives 2000 in data row 1 of panel.csv, and not true or false"),
        (["--where", "log(2010 - year) > 0"], "undefined in data row 221 of panel.csv"),
        (["--where", "year > 3000"], "keeps none of the 400 rows"),
        (["--where", "open('f')"], "not one of the known functions"),
        (["--where", "center(x) > 0"], "depends on other rows"),
        (["--where", "z > 0", "--missing", "raise"], "cannot be decided in 40 rows"),
        (["--where", ""], "cannot be read"),
        (["--level", "90"], "For 95%, give 0.95"),
        (["--cluster", "firm,firm"], "different columns"),
        (["--cluster", "firm,yaer"], "Did you mean 'year'"),
        (["--cluster", "firm", "--cluster", "year"], "Join the values with commas"),
        (["--cov-type", "cr2"], "needs `cluster`"),
    ],
)
def test_bad_choices_are_refused(run, flags, words):
    outcome = run("ols", "y ~ x", "panel.csv", *flags)
    assert outcome.status == 2 and words in outcome.err and not outcome.out


@pytest.mark.parametrize("estimator", ["ols", "bayes", "tls", "lad"])
def test_level_sets_the_intervals(run, estimator):
    outcome = run(estimator, "y ~ x", "panel.csv", "--level", "0.9", "--json", "--save", "m.json")
    fit = getattr(lw, estimator)("y ~ x", PANEL)
    assert_prints(outcome, fit, 0.9)
    assert_prints(run("show", "m.json", "--level", "0.5", "--json"), fit, 0.5)


def test_level_is_named_in_the_table_the_report_and_the_plots(run):
    printed = run("ols", "y ~ x", "panel.csv", "--level", "0.99", "--report", "r.html").out
    fit = lw.ols("y ~ x", PANEL)
    for text in (printed, Path("r.html").read_text()):
        assert "99.5%" in text and "97.5%" not in text and f"{fit.confint(0.99)[1, 0]:.6g}" in text
    (ax,) = fit.plot(kind="coefficients", level=0.99).axes
    assert "99% interval" in ax.get_xlabel()
    assert_allclose(ax.collections[0].get_segments()[0][:, 0], fit.confint(0.99)[1])
    assert "no intervals" in run("ridge", "y ~ x", "panel.csv", "--level", "0.9").err


@pytest.mark.parametrize("kind", ["cr1", "cr2", "cr3"])
def test_clusters_may_have_several_groupings(run, kind):
    flags = "--cluster", "firm, minimum(year, 2015)", "--cov-type", kind, "--json"
    groupings = [PANEL.firm, PANEL.year.clip(upper=2015)]
    expected = lw.ols("y ~ x", PANEL, cluster=groupings, cov_type=kind)
    assert_prints(run("ols", "y ~ x", "panel.csv", *flags), expected)


def test_predictions_use_the_models_own_term(run):
    run("ols", "y ~ x", "panel.csv", "--weights", "1/(x^2 + firm)", "--save", "m.json")
    assert (
        run("predict", "m.json", "panel.csv", "--interval", "prediction", "-o", "p.csv").status == 0
    )
    weights = 1 / (PANEL.x**2 + PANEL.firm)
    expected = lw.ols("y ~ x", PANEL, weights=weights).interval(PANEL, weights=weights)
    assert_allclose(pd.read_csv("p.csv")[["low", "high"]], expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("where(g == 'a,b', abs(x), 2)", "where(g == 'a,b', abs(x), 2)"),
        ("1 + (x >= 2)", "1 + (x >= 2)"),
        ("x=0.1*x, z=1 + (x <= 2)", {"x": "0.1*x", "z": "1 + (x <= 2)"}),
        (
            "poly(x, degree=2)[1]=3,g[T.o'b]=1,g[T.d'a]=2",
            {"poly(x, degree=2)[1]": 3, "g[T.o'b]": 1, "g[T.d'a]": 2},
        ),
    ],
)
def test_commas_and_comparisons_inside_a_term_belong_to_it(text, expected):
    assert values(text) == expected


def test_margins_average_over_the_kept_rows(run):
    run("ols", "y ~ x * year", "panel.csv", "--weights", "1/x^2", "--save", "m.json")
    assert (
        run("margins", "m.json", "x", "panel.csv", "--where", "year > 2012", "-o", "a.csv").status
        == 0
    )
    expected = lw.load("m.json").margins("x", PANEL[PANEL.year > 2012])
    assert_allclose(pd.read_csv("a.csv")[expected.columns], expected, rtol=1e-9)


def test_lags_see_only_the_kept_rows(run):
    flags = "--time", "year", "--panel", "firm", "--where", "year != 2007 & firm > 2", "--json"
    kept = PANEL[(PANEL.year != 2007) & (PANEL.firm > 2)]
    expected = lw.ols("y ~ lag(x)", kept, time="year", panel="firm", cov_type="hac")
    assert_prints(run("ols", "y ~ lag(x)", "panel.csv", *flags, "--cov-type", "hac"), expected)


def test_where_takes_not_in(run):
    condition = "region not in ['east', 'west'] & year not in [2001, 2002] & z not in [0]"
    kept = PANEL[(PANEL.region == "north") & ~PANEL.year.isin([2001, 2002]) & PANEL.z.notna()]
    outcome = run("ols", "y ~ x", "panel.csv", "--where", condition, "--json")
    assert_prints(outcome, lw.ols("y ~ x", kept))
