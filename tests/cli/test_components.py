import io

import exact
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import leastwise as lw


@pytest.fixture
def data(shell):
    X, y = exact.ordinary(rows=60, columns=6)
    data = pd.DataFrame(X).add_prefix("x").assign(y=y)
    data.to_csv("fitted.csv", index=False)
    data.drop(columns="y").assign(sample="=1+1")[:5].to_csv("new.csv", index=False)
    return data


@pytest.mark.parametrize("estimator", ["pls", "pcr"])
def test_scores_distances_and_loadings(shell, data, estimator):
    printed = shell(
        estimator, "y ~ .", "fitted.csv", "--k", "2", "--folds", "5", "--save", "m.json"
    )
    fit = getattr(lw, estimator)("y ~ .", data, k=2, folds=5)
    assert f"k 2, rmsecv {fit.rmsecv:.6g}" in printed

    def table(*arguments):
        return pd.read_csv(io.StringIO(shell(*arguments)))

    scores = table("scores", "m.json", "new.csv")
    assert_allclose(scores[["score_1", "score_2"]], fit.scores(data[:5]))
    assert scores["sample"][0] == "'=1+1"
    distances = table("distances", "m.json", "new.csv", "--level", "0.99")
    assert_allclose(distances[["t2", "t2_limit", "q", "q_limit"]], fit.distances(data[:5], 0.99))
    assert_allclose(table("loadings", "m.json").set_index("term"), fit.loadings.T)


def test_a_model_without_components_is_refused(shell, data):
    shell("ols", "y ~ .", "fitted.csv", "--save", "m.json")
    assert "has no components" in shell("scores", "m.json", "new.csv", status=2)
