"""Files that are held to the rows which meet a condition."""

import dask
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import leastwise as lw
from leastwise.data.distributed.files import WorkerFiles
from leastwise.data.terms import term_of

RANDOM, ROW = np.random.default_rng(0), np.arange(400)
PANEL = pd.DataFrame(
    {
        "firm": ROW % 20,
        "year": 2000 + ROW // 20,
        "day": np.datetime_as_string(np.datetime64("2025-01-01") + ROW),
        "region": RANDOM.choice(["east", "north", "west"], 400),
        "listed": ROW % 3 == 0,
        "x": RANDOM.lognormal(size=400),
        "z": np.where(ROW % 10, RANDOM.normal(size=400), np.nan),
        "y": RANDOM.normal(size=400),
        "w": np.where(ROW == 273, -1, 1),
    }
)


@pytest.fixture(params=["csv", "parquet"])
def files(request, tmp_path):
    settings = {"row_group_size": 20} if request.param == "parquet" else {}
    for n in range(4):
        write = getattr(PANEL[100 * n : 100 * n + 100], f"to_{request.param}")
        write(tmp_path / f"part{n}.{request.param}", index=False, **settings)
    return lw.scan(tmp_path / "part*")


@pytest.fixture(params=["in memory", "streamed", "on workers"])
def where(request, files, monkeypatch):
    if request.param == "streamed":
        monkeypatch.setattr("leastwise.data.streams._SMALL_CELLS", 0)
    if request.param == "on workers":
        monkeypatch.setattr("leastwise.data.distributed.files._TASK_ROWS", 40)
        files = WorkerFiles(files.sources, files.dialect)

    def where(condition):
        files.where = term_of(condition)
        return files

    with dask.config.set(scheduler="synchronous"):
        yield where


CONDITIONS = {
    "year >= 2010 & region != 'east'": (PANEL.year >= 2010) & (PANEL.region != "east"),
    "firm in [1, 2, 3, 5, 8, 13]": PANEL.firm.isin([1, 2, 3, 5, 8, 13]),
    "day < '2025-06-01'": PANEL.day < "2025-06-01",
    "listed": PANEL.listed,
    "not z > 0": PANEL.z <= 0,
    "x > 1 or z > 0": (PANEL.x > 1) | (PANEL.z > 0),
    "z > 0 and log(z) < 0": (PANEL.z > 0) & (PANEL.z < 1),
}


@pytest.mark.parametrize("condition", CONDITIONS)
def test_a_condition_equals_a_frame_of_the_kept_rows(where, condition):
    formula = "y ~ poly(x, 2) + scale(year) + region"
    rows = where(condition), PANEL[CONDITIONS[condition]]
    fit, expected = (lw.ols(formula, data, cluster="firm") for data in rows)
    assert (fit.names, fit.nobs) == (expected.names, expected.nobs)
    assert_allclose(fit.table(), expected.table(), rtol=1e-8)


def test_errors_name_a_kept_row_by_its_place_in_the_file(where):
    with pytest.raises(lw.InputError, match=r"-1 in data row 74 of .*part2\."):
        lw.ols("y ~ x", where("listed & year > 2005"), weights="w")


def test_a_number_equals_its_spelling_among_codes(tmp_path):
    codes = np.array(["7", "A1", "B2", "C3"])[ROW % 4]
    PANEL.assign(code=codes).to_csv(tmp_path / "codes.csv", index=False)
    data = lw.scan(tmp_path / "codes.csv")
    data.where = term_of("code != 7")
    assert lw.ols("y ~ x", data).nobs == 300


def test_long_ids_are_refused_where_rounding_would_choose_the_rows(tmp_path):
    PANEL.assign(id=10**17 + 1001 * ROW).to_csv(tmp_path / "ids.csv", index=False)
    data = lw.scan(tmp_path / "ids.csv")
    data.where = term_of("id > 100000000000099500")
    assert lw.ols("y ~ x", data).nobs == 300
    for condition in ("id == 100000000000001002", "id % 2 == 0"):
        data.where = term_of(condition)
        with pytest.raises(lw.InputError, match="'id' holds whole numbers too long"):
            lw.ols("y ~ x", data)
