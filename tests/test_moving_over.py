"""The calls in docs/conventions.md run, and give what fixest and glmnet do.

fixtures/peers/record.R ran the calls beside them, on the same data.
"""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import leastwise as lw

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs" / "conventions.md").read_text(encoding="utf-8")
PAIRS = re.findall(r"(?m)^\| `([^`]*)` \| `(lw\.[^`]*)` \|$", PAGE.replace("\\|", "|"))
PEERS = [pair for pair in PAIRS if re.match(r"(feols|glmnet|coef)\(", pair[0])]
STATA = PAGE.partition("## From Stata")[2].partition("\n## ")[0].replace("\\|", "|")


@pytest.fixture(scope="module")
def names():
    drinks = pd.read_csv(ROOT / "examples" / "drinks.csv")
    df = pd.DataFrame(
        {
            "y": np.log(drinks.sales),
            "x": np.log(drinks.price),
            "z": np.log(drinks.freight),
            "w": drinks.income / 50,
            "firm": drinks.region,
            "year": drinks.year,
            "state": (pd.factorize(drinks.region)[0] + 1) % 3,
            "t": drinks.year - 2012,
            "event": drinks.event_time,
            "n": drinks.year % 3 + 1,
        }
    )
    spread = df.y.std(ddof=0)
    return {
        "lw": lw,
        "df": df,
        "X": df[["x", "z", "w"]],
        "y": df.y,
        "w": df.w,
        "f": df.t // 3,
        "s": spread,
        "m": 0.4 + 0.6 / spread,
        "grid": np.logspace(-0.5, -3, 20),
        "fit": lw.ols("y ~ x + z", df),
        "iv": lw.iv("y ~ w | firm | x ~ z", df),
    }


@pytest.mark.filterwarnings("ignore:The best alpha is the smallest")
@pytest.mark.parametrize(("theirs", "ours"), PEERS, ids=[pair[0] for pair in PEERS])
def test_a_call_gives_what_the_peer_does(theirs, ours, names):
    lines = (ROOT / "tests/fixtures/peers/figures.tsv").read_text(encoding="utf-8").splitlines()
    recorded = dict(line.split("\t") for line in lines)[theirs]
    fit = eval(ours, names)
    figures = fit.table()[["coef", "se", "p"]] if theirs.startswith("feols") else fit.coef
    # The two order their terms differently, so both are sorted.
    expected = np.array(recorded.split(), float)
    assert_allclose(np.sort(figures, axis=None), expected, rtol=1e-7, atol=1e-290)


@pytest.mark.parametrize("ours", re.findall(r"`((?:lw|fit)\.[^`]*)`", STATA))
def test_a_call_for_stata_users_runs(ours, names):
    assert eval(ours, names) is not None
