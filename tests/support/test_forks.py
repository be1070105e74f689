import multiprocessing
import os

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import leastwise as lw

FORMULA = "y ~ x + g + rank + count"


def _fit_each(sources, results):
    for source in sources:
        try:
            fit = lw.ols(FORMULA, source)
            results.put((fit.names, fit.coef))
        except Exception as error:
            results.put(repr(error))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_what_polars_reads_can_be_fitted_in_a_forked_child(tmp_path):
    random = np.random.default_rng(0)
    frame = pl.DataFrame(
        {
            "y": random.normal(size=50),
            "x": random.normal(size=50),
            "g": random.choice(["a", "b", "c"], 50),
            "rank": pl.Series(random.choice(["low", "high"], 50), dtype=pl.Enum(["low", "high"])),
            "count": [None, *random.integers(0, 9, 49).tolist()],
        }
    )
    frame.write_csv(tmp_path / "data.csv")
    frame.write_parquet(tmp_path / "data.parquet")
    (tmp_path / "bad.csv").write_text(frame.write_csv() + "oops,1,a,low,1\n")
    sources = [
        tmp_path / "data.csv",
        tmp_path / "data.parquet",
        pl.concat([frame, frame], rechunk=False),
    ]
    expected = [lw.ols(FORMULA, source) for source in sources]

    context = multiprocessing.get_context("fork")
    results = context.Queue()
    child = context.Process(
        target=_fit_each,
        args=([tmp_path / "bad.csv", frame.lazy(), *sources], results),
        daemon=True,
    )
    child.start()
    assert 'InputError("In data row 51' in results.get(timeout=120)
    assert 'InputError("Polars cannot run a lazy frame' in results.get(timeout=120)
    for fit in expected:
        names, coef = results.get(timeout=120)
        assert names == fit.names
        assert_allclose(coef, fit.coef, rtol=1e-13)
    child.join()
