from datetime import time
from decimal import Decimal

import dask
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import leastwise as lw
from leastwise.data.distributed.files import WorkerFiles
from leastwise.data.files.dialect import Dialect


@pytest.mark.parametrize(
    "values",
    [
        ["500", "1K", "2K", "1K", "5K"],
        ["1K", "2M", "1K", "3B", "2M"],
    ],
)
def test_amounts_with_a_suffix_are_not_taken_as_a_category(tmp_path, values):
    data, path = {"x": values, "y": [1, 2, 3, 4, 6]}, tmp_path / "data.csv"
    path.write_text("x,y\n" + "".join(f"{x},{y}\n" for x, y in zip(*data.values(), strict=True)))
    for source in (data, path):
        with pytest.raises(lw.InputError, match=r"'x' .*numbers, but .*1K.*C\(x\)"):
            lw.ols("y ~ x", source)
        assert len(lw.ols("y ~ C(x)", source).names) == len(set(values))


def test_a_unit_is_read_from_a_file_and_refused_in_memory(tmp_path):
    data = pd.DataFrame({"x": ["0", "5 kg", "10 kg", "5 kg", "10 kg"], "y": [1, 2, 3, 4, 6]})
    data.to_csv(path := tmp_path / "data.csv", index=False)
    assert lw.ols("y ~ x", path)["x"] == lw.ols([0, 5, 10, 5, 10], data.y).slopes[0]
    with pytest.raises(lw.InputError, match=r"'x' .*numbers, but .*5 kg.*C\(x\)"):
        lw.ols("y ~ x", data)
    for source in (data, path):
        assert len(lw.ols("y ~ C(x)", source).names) == 3


@pytest.mark.parametrize("codes", [["1", "2a", "2b"], ["1B", "2B", "3B"], ["1M", "3M", "1Y"]])
def test_codes_that_start_with_a_digit_are_a_category(codes):
    fit = lw.ols("y ~ g", {"g": codes * 2, "y": [1, 2, 3, 3, 4, 5]})
    assert_allclose(fit.predict({"g": codes}), [2, 3, 4])


def test_a_number_matches_the_one_level_that_spells_it():
    fit = lw.ols("y ~ C(g)", {"g": ["01", "02", "002"] * 2, "y": [1, 2, 3, 3, 4, 5]})
    assert_allclose(fit.predict({"g": [1]}), [2])
    for unseen in (2, "1"):
        with pytest.raises(lw.InputError, match="not one of the model's levels"):
            fit.predict({"g": [unseen]})


@pytest.mark.parametrize(
    "labels",
    [
        np.float32([0.1, 3.3, 1, 1e-5]),
        pd.to_timedelta([-3600, 0, 1.5, 864_000], "s"),
        pd.to_timedelta([-1, 1, 2, 10], "D"),
        [time(9, 30), time(0), time(14, 0, 1), time(2, 0, 0, 500)],
        pd.date_range("2020-01-01", periods=4, freq="12h"),
    ],
)
@pytest.mark.parametrize(
    ("formula", "by"),
    [("y ~ x + C(g)", None), ("y ~ x | g", None), ("y ~ x", "g"), ("y ~ x", "g:h")],
)
def test_labels_match_once_they_are_written_as_text(tmp_path, labels, formula, by):
    rows = np.arange(24)
    data = pd.DataFrame({"g": np.resize(labels, 24), "h": rows // 12, "x": rows**2})
    data["y"] = 10 * (rows % 4) + 2 * data.x + 1
    data.to_csv(path := tmp_path / "data.csv", index=False)
    assert_allclose(lw.ols(formula, data, by=by).predict(path), data.y)
    assert_allclose(lw.ols(formula, path, by=by).predict(data), data.y)


@pytest.mark.parametrize("dtypes", [("f4", "f8", "f4"), ("f8", "f4", "f8")])
@pytest.mark.parametrize("joined", [True, False])
def test_a_level_is_the_same_in_files_of_float32_and_float64(tmp_path, monkeypatch, dtypes, joined):
    if not joined:
        monkeypatch.setattr("leastwise.data.streams._SMALL_CELLS", 0)
        monkeypatch.setattr("leastwise.data.streams._LEAST_ROWS", 1)
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["x", "y"])
    data["g"] = np.resize([0.1, 0.3, 1, 2.7], 60)
    data.loc[50:, "g"] = 0.7
    paths = [tmp_path / f"{n}.parquet" for n in range(3)]
    for n, dtype in enumerate(dtypes):
        data[20 * n : 20 * n + 20].astype({"g": dtype}).to_parquet(paths[n], index=False)
    for formula, options in [
        ("y ~ x + C(g)", {}),
        ("y ~ x + I(g <= 0.1) + I(g == 0.3)", {}),
        ("y ~ x | g", {}),
        ("y ~ x", {"cluster": "g"}),
        ("y ~ x", {"by": "g"}),
    ]:
        fit, whole = (lw.ols(formula, own, **options) for own in (paths, data))
        assert_allclose([fit.coef, fit.se], [whole.coef, whole.se], rtol=1e-9)
        for rows in (paths, paths[1:], data):
            assert_allclose(fit.predict(rows)[-40:], whole.predict(data)[-40:], rtol=1e-9)
        others = WorkerFiles(paths, Dialect()), pd.concat(map(pd.read_parquet, paths))
        with dask.config.set(scheduler="synchronous"):
            fit = lw.ols(formula, others[joined], **options)
        assert_allclose([fit.coef, fit.se], [whole.coef, whole.se], rtol=1e-9)


@pytest.mark.parametrize(
    "levels", [np.array([4100000.2, 4100000.25]), np.float16([0.1, 0.3]), np.longdouble([0.1, 0.3])]
)
def test_each_float_that_differs_is_a_group(levels):
    data = pd.DataFrame({"g": np.tile(levels, 3), "y": [1, 2, 3, 4, 8, 9]})
    for formula, by in [("y ~ C(g)", None), ("y ~ 1", "g")]:
        assert_allclose(
            lw.ols(formula, iter([data[:3], data[3:]]), by=by).predict(data), [4, 5] * 3
        )
    assert len(lw.ols("y ~ x | g", data.assign(x=[1, 2, 4, 3, 9, 7])).effects["g"]) == 2


def test_groups_that_read_alike_stay_apart():
    data = {"a": ["a:b", "a"] * 2, "b": ["c", "b:c"] * 2, "y": [1, 2, 3, 6]}
    assert_allclose(np.sort(lw.ols("y ~ 1", data, by="a:b").coef[:, 0]), [2, 4])


@pytest.mark.parametrize("scale", [2, 9, 18])
def test_a_stored_decimal_matches_the_level_that_arrows_cast_gave(scale):
    stored = pa.array(
        [Decimal(cents) / 100 for cents in range(1, 99)] * 2, pa.decimal128(38, scale)
    )
    y = np.arange(196) % 98
    fit = lw.ols("y ~ C(g)", {"g": stored.cast(pa.float64()).to_numpy(), "y": y})
    assert_allclose(fit.predict(pa.table({"g": stored})), y, atol=1e-9)


@pytest.mark.parametrize(
    "levels", [["-3 days", "1 day", "2 days", "10 days"], ["0:45", "9:30", "10:00", "1 days"]]
)
def test_durations_that_are_text_are_in_order_of_length(tmp_path, levels):
    data = pd.DataFrame({"g": levels * 2, "y": [1, 2, 4, 8] * 2, "x": np.arange(8) % 3})[::-1]
    data.to_csv(path := tmp_path / "data.csv", index=False)
    for source in (data, path):
        assert_allclose(lw.ols("y ~ C(g, Diff)", source).slopes, [1, 2, 4])
        assert list(lw.ols("y ~ 1", source, by="g").keys) == levels
        assert list(lw.ols("y ~ x | g", source).effects["g"].index) == levels


@pytest.mark.parametrize("scale", [2, 9, 18])
def test_a_stored_decimal_is_the_float_that_its_text_would_be(scale):
    texts = [f"{cents // 100}.{cents % 100:02}" for cents in range(1, 2000, 3)]
    stored = pa.array([None, *map(Decimal, texts)], pa.decimal128(38, scale))
    table = pa.table({"stored": stored, "typed": [0.0, *map(float, texts)]})
    fit = lw.ols("I(stored == typed) ~ 1", table)
    assert (fit.intercept, fit.nobs) == (1, len(texts))


def test_a_float32_equals_the_decimal_that_it_is_written_as():
    data = {"g": np.float32([-0.1, 0.1, 0.7] * 2), "y": [1, 2, 6, 1, 2, 6]}
    assert_allclose(lw.ols("y ~ I(g <= 0.1) + I(g == -0.1)", data).coef, [6, -4, -1])
    assert_allclose(lw.ols("y ~ C(g, levels=[0.7, 0.1, -0.1])", data).coef, [6, -4, -5])
    assert_allclose(lw.ols("y ~ 1", data, by="g")[0.7].coef, [6])
