"""offset() is a term whose coefficient is one."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import leastwise as lw


@pytest.fixture
def frame():
    random = np.random.default_rng(0)
    data = pd.DataFrame({"x": random.normal(size=60), "z": random.uniform(1, 9, 60)})
    data["g"] = np.resize(["a", "b", "c"], 60)
    return data.assign(y=1 + 2 * data.x + data.z + random.normal(size=60))


@pytest.mark.parametrize("estimator", [lw.ols, lw.ridge, lw.lad, lw.bayes, lw.pcr])
def test_the_fit_is_of_the_difference_and_predictions_add_it_back(frame, estimator):
    fit = estimator("y ~ x + offset(z) + g + offset(log(z))", frame)
    known = frame.z + np.log(frame.z)
    plain = estimator("y ~ x + g", frame.assign(y=frame.y - known))
    assert (fit.names, fit.targets) == (plain.names, ["y"])
    assert_allclose([*fit.coef, fit.r2], [*plain.coef, plain.r2], rtol=1e-12)
    assert_allclose(fit.predict(frame.drop(columns="y")), plain.predict(frame) + known)
    assert_allclose(fit.residuals(frame), frame.y - fit.predict(frame), atol=1e-13)


def test_it_equals_a_constraint(frame):
    fit = lw.ols("y ~ x + offset(z)", frame)
    held = lw.ols("y ~ x + z", frame, constraints="z = 1")
    assert_allclose(fit.table(), held.table().iloc[:2])
    assert_allclose(fit.interval(frame), held.interval(frame))


def test_margins_include_it(frame):
    fit = lw.ols("y ~ x + g + offset(z^2 + 3 * x + (g == 'b'))", frame)
    assert_allclose(fit.margins("x", frame)[["value", "se"]], [[fit["x"] + 3, fit.se[1]]])
    assert_allclose(fit.margins("z", frame)[["value", "se"]], [[2 * frame.z.mean(), 0]])
    assert_allclose(fit.margins("g", frame)["value"], fit["g"] + [1, 0])


def test_a_dot_leaves_out_its_column_and_it_can_stand_alone(frame):
    assert lw.ols("y ~ . + offset(z)", frame).names == ["Intercept", "x", "g[T.b]", "g[T.c]"]
    alone = lw.ols("y ~ offset(z)", frame)
    assert_allclose(alone.predict(frame[["z"]]), (frame.y - frame.z).mean() + frame.z)


def test_a_gap_drops_the_row_and_an_undefined_value_is_refused(frame):
    gappy = frame.assign(z=frame.z.where(frame.index != 4))
    fit = lw.ols("y ~ x + offset(z)", gappy)
    assert_array_equal(np.flatnonzero(np.isnan(fit.predict(gappy))), [4])
    assert_allclose(fit.coef, lw.ols("y ~ x + offset(z)", frame.drop(index=4)).coef)
    with pytest.raises(lw.InputError, match=r"'offset\(log\(x\)\)' is infinite or undefined"):
        lw.ols("y ~ offset(log(x))", frame)


def test_it_streams_saves_and_plots(frame, tmp_path):
    formula = "y ~ x + offset(center(z))"
    fit = lw.ols(formula, frame)
    frame.to_csv(tmp_path / "rows.csv", index=False)
    fit.save(tmp_path / "model.json")
    sources = tmp_path / "rows.csv", dd.from_pandas(frame, npartitions=3)
    for other in (*(lw.ols(formula, s) for s in sources), lw.load(tmp_path / "model.json")):
        assert_allclose(other.predict(frame), fit.predict(frame))
    points = fit.plot(frame, kind="residuals").axes[0].collections[0].get_offsets()
    assert_allclose(np.sort(points[:, 0]), np.sort(fit.predict(frame)))


@pytest.mark.parametrize(
    ("formula", "message"),
    [("y ~ x * offset(z)", "part of a product"), ("offset(y) ~ x", "cannot be a response"),
     ("y ~ x - offset(z)", r"offset\(-z\)"), ("y ~ log(offset(z))", "term of its own"),
     ("y ~ x + offset(g)", "must hold numbers"), ("y ~ offset(C(g))", "must stand alone"),
     ("C(g) ~ offset(z)", "one column of numbers")],
)  # fmt: skip
def test_misuse_is_refused(frame, formula, message):
    with pytest.raises(lw.InputError, match=message):
        lw.ols(formula, frame)
