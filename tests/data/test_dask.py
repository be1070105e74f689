import importlib
import json
import os
import socket
import sys
from functools import partial
from itertools import pairwise

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.callbacks import Callback
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

import leastwise as lw
from leastwise.cli import actions, app

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(600, 3))
Y = X @ [1.0, 2, 3] + RANDOM.normal(size=600)
W, FIRM = RANDOM.uniform(0.5, 2, 600), RANDOM.integers(20, size=600)
CHUNKS = (0, 1, 2, 297, 0, 300)
DX, DY = da.from_array(X, (CHUNKS, 2)), da.from_array(Y, 250)
FRAME = pd.DataFrame({"x": X[:, 0], "z": X[:, 1], "y": Y, "w": W, "firm": FIRM})
FRAME["g"] = [None] * 3 + ["b", "c"] * 290 + ["a"] * 17
CASES = [
    ("ols", {}),
    ("ols", {"cov_type": "hc3", "weights": "w"}),
    ("ols", {"cov_type": "hac", "lags": 4}),
    ("ols", {"cluster": "firm"}),
    ("ridge", {}),
    ("ridge", {"folds": 5}),
    ("pcr", {}),
    ("bayes", {}),
    ("tls", {}),
    ("tls", {"sigma_x": 0.1, "sigma_y": "w"}),
    ("lad", {}),
]


@pytest.fixture(autouse=True)
def _synchronous(request):
    with dask.config.set({} if "client" in request.fixturenames else {"scheduler": "synchronous"}):
        yield


@pytest.fixture(autouse=True)
def _passes_run_on_the_workers(monkeypatch):
    monkeypatch.setattr("leastwise.data.distributed.partitions._HELD_CELLS", 0)


@pytest.fixture(scope="module")
def cluster():
    settings = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    settings["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}  # For its status pages.
    with LocalCluster(n_workers=2, processes=True, **settings) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        yield client


def partitioned(frame, convert=lambda part: part):
    edges = np.cumsum([0, *CHUNKS])
    parts = [dask.delayed(convert(frame[a:b])) for a, b in pairwise(edges)]
    return dd.from_delayed(parts, meta=convert(frame)[:0], verify_meta=False)


def assert_same(fit, expected):
    assert list(fit.names) == list(expected.names) and fit.nobs == expected.nobs
    assert_allclose(fit.coef, expected.coef, rtol=1e-7)
    if expected.spec.inference != "none":
        assert_allclose(fit.se, expected.se, rtol=1e-7)


@pytest.mark.parametrize(("name", "options"), CASES)
def test_arrays_and_frames_give_the_answer_in_memory(name, options):
    fit, arrays = getattr(lw, name), {"w": W, "firm": FIRM}
    values = {o: arrays.get(v, v) for o, v in options.items()}
    lazy = {o: da.from_array(v, 77) if v is W else v for o, v in values.items()}
    assert_same(fit(DX, DY, **lazy), fit(X, Y, **values))
    formula = "y ~ x + z" if name == "tls" else "y ~ x + scale(z) + g"
    assert_same(fit(formula, partitioned(FRAME), **options), fit(formula, FRAME, **options))


def test_unknown_chunks_wide_data_named_columns_and_updates():
    kept, frame = X[:, 0] > 0, partitioned(FRAME)
    assert_same(lw.ols(DX[DX[:, 0] > 0], Y[kept]), lw.ols(X[kept], Y[kept]))
    wide = RANDOM.normal(size=(20, 300))
    assert_same(lw.ridge(da.from_array(wide, 7), Y[:20], alpha=1), lw.ridge(wide, Y[:20], alpha=1))
    assert_same(lw.ols(frame[["x", "z"]], frame.y), lw.ols(FRAME[["x", "z"]], FRAME.y))
    assert_same(lw.ols(X, Y).update(DX, DY), lw.ols(X, Y).update(X, Y))
    earlier = lw.ols("y ~ x + g", FRAME)
    assert_same(earlier.update(frame), earlier.update(FRAME))


@pytest.mark.filterwarnings("ignore:The best alpha")
def test_wide_data_takes_labelled_folds():
    wide, options = X[:240].reshape(20, 36), {"alpha": [1, 0.1]}
    found, wanted = (
        lw.lasso(rows, Y[:20], folds=FIRM[:20] % 3, weights=np.arange(20), **options)
        for rows in (da.from_array(wide, 7), wide)
    )
    assert_allclose(found.path.fold_scores, wanted.path.fold_scores, rtol=1e-9)


def test_categories_that_differ_between_partitions_keep_their_order():
    frame = partitioned(FRAME, lambda part: part.astype({"g": "category"})).clear_divisions()
    assert_same(lw.ols("y ~ x + g", frame), lw.ols("y ~ x + g", FRAME.astype({"g": "category"})))


def test_a_first_partition_of_gaps_does_not_hide_the_kinds_of_columns():
    frame = FRAME.assign(day=pd.date_range("2020", periods=600))
    frame.loc[:299, ["x", "g", "day"]] = None
    assert_same(lw.ols("y ~ x + g + day", partitioned(frame)), lw.ols("y ~ x + g + day", frame))


def test_results_for_each_row_are_lazy():
    frame, by_name, plain = partitioned(FRAME), lw.ols("y ~ bs(x, df=4) + g", FRAME), lw.ols(X, Y)
    for method in ("predict", "residuals", "interval"):
        sides = 1 + (method == "residuals")
        with Callback(start=lambda _: pytest.fail("computed")):
            lazy = getattr(by_name, method)(frame), getattr(plain, method)(*(DX, DY)[:sides])
        assert_allclose(lazy[0].compute(), getattr(by_name, method)(FRAME))
        assert_allclose(lazy[1].compute(), getattr(plain, method)(*(X, Y)[:sides]))
    assert_allclose(by_name.diagnose(frame), by_name.diagnose(FRAME))
    assert lw.ols("y ~ x", frame).plot(frame).axes


def test_losing_a_worker_does_not_change_the_answer(client, tmp_path):
    steady, marker = da.from_array(X, (100, 3)), tmp_path / "died"

    def die_once(block, block_id=None):  # Local, since workers cannot import this module.
        if block_id == (3, 0) and not marker.exists():
            marker.touch()
            os._exit(1)
        return block

    fatal = steady.map_blocks(die_once, meta=X[:0])
    fit = lw.ols(fatal, DY, cluster=FIRM)
    assert marker.exists()
    assert_same(fit, lw.ols(X, Y, cluster=FIRM))
    assert (fit.coef == lw.ols(steady, DY, cluster=FIRM).coef).all()


def test_errors_on_workers_name_the_row(client):
    with pytest.raises(lw.InputError, match="row 431 "):
        lw.ols(DX, np.where(np.arange(600) == 431, np.nan, Y))
    with pytest.raises(lw.InputError, match="row 431 "):
        lw.ols("y ~ x", partitioned(FRAME.assign(w=1 - 2.0 * (FRAME.index == 431))), weights="w")


def command(monkeypatch, capsys, *arguments):
    monkeypatch.setattr(sys, "argv", ["leastwise", "ols", "y ~ x + g", "--json", *arguments])
    with pytest.raises(SystemExit) as stop:
        app.main()
    return stop.value.code or 0, *capsys.readouterr()


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_the_command_fits_files_on_a_cluster(cluster, tmp_path, monkeypatch, capsys, suffix):
    monkeypatch.setattr("leastwise.data.distributed.files._TASK_ROWS", 200)
    monkeypatch.chdir(tmp_path)
    settings = {"row_group_size": 100} if suffix == "parquet" else {}
    for number, part in enumerate([FRAME[:3], FRAME[3:]]):
        getattr(part, f"to_{suffix}")(f"{number}.{suffix}", index=False, **settings)
    run = partial(command, monkeypatch, capsys, f"*.{suffix}", "--cluster", "firm")
    with dask.config.set(scheduler=None):
        there = json.loads(run("--scheduler", cluster.scheduler_address)[1])
    here = json.loads(run()[1])
    assert_allclose([there["coef"], there["se"]], [here["coef"], here["se"]], rtol=1e-10)


def test_the_command_says_why_it_cannot_use_a_scheduler(monkeypatch, capsys):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"

    def refused(file, words):
        status, _, message = command(monkeypatch, capsys, file, "--scheduler", address)
        assert status == 2 and words in message and message.count("\n") == 1

    refused("data.csv", "cannot be reached")
    refused("-", "standard input")
    monkeypatch.setitem(sys.modules, "leastwise.data.distributed.connecting", None)
    importlib.reload(actions)  # Its lazy imports are resolved by now.
    refused("data.csv", "needs Dask")


@pytest.mark.parametrize("step", ["shuffle", "sort_values", "set_index", "merge"])
def test_columns_of_one_shuffled_frame_stay_paired(step):
    frame = dd.from_pandas(pd.DataFrame({"x": X[:, 0], "y": 2 * X[:, 0], "firm": FIRM}), 5)
    firms = dd.from_pandas(pd.DataFrame({"firm": range(20), "size": range(20)}), 3)
    moved = frame.merge(firms, on="firm") if step == "merge" else getattr(frame, step)("firm")
    assert_allclose(lw.ols(moved[["x"]], moved.y).slopes, [2], rtol=1e-12)


def test_sparse_chunks_are_refused():
    from scipy import sparse

    with pytest.raises(lw.InputError, match="sparse chunks"):
        lw.ols(da.from_array(X, chunks=(300, 3)).map_blocks(sparse.csr_array), Y)


def test_indexes_that_show_rows_to_be_out_of_step_are_refused():
    shuffled = pd.DataFrame(X, columns=list("abc")).sample(frac=1, random_state=0)
    with pytest.raises(lw.InputError, match="different indexes"):
        lw.ols(dd.from_pandas(shuffled[["a", "b"]], npartitions=3), shuffled.c)  # Dask sorts X.


def test_a_line_through_arrays_is_drawn_against_its_column():
    assert lw.ols(DX[:, 0], DY).plot(DX[:, 0], DY).axes[0].get_xlabel() == "x"
