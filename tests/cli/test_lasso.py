"""The command `lasso`, and --bounds."""

import json
from pathlib import Path

import exact
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import leastwise as lw

X, Y = exact.ordinary(rows=80)
DATA = pd.DataFrame(X, columns=list("abcd")).assign(y=Y)


@pytest.mark.parametrize(
    ("command", "typed", "options"),
    [
        ("ols", "--bounds 0:", {"bounds": (0, None)}),
        ("ridge", "--bounds=-0.1:0.1 --alpha 2", {"bounds": (-0.1, 0.1), "alpha": 2}),
        ("lasso", "--bounds a=1:2,b=:0", {"bounds": {"a": (1, 2), "b": (None, 0)}}),
        ("lasso", "--l1-ratio 0 --alpha 1", {"l1_ratio": 0, "alpha": 1}),
        ("lasso", "--unpenalized a,d --rule 1se", {"unpenalized": ["a", "d"], "rule": "1se"}),
    ],
)
def test_options_reach_the_fit(shell, command, typed, options):
    DATA.to_csv("data.csv", index=False)
    record = json.loads(shell(command, "y ~ .", "data.csv", *typed.split(), "--json"))
    assert_allclose(record["coef"], getattr(lw, command)("y ~ .", DATA, **options).coef, rtol=1e-9)


def test_a_path_is_drawn_and_a_bad_range_is_explained(shell):
    DATA.to_csv("data.csv", index=False)
    shell("lasso", "y ~ .", "data.csv", "--plot", "path.svg", "--plot-kind", "path")
    assert "Held-out" in Path("path.svg").read_text(encoding="utf-8")
    assert "LOW:HIGH" in shell("ols", "y ~ .", "data.csv", "--bounds", "0,1", status=2)
