import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import exact
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import leastwise as lw
from leastwise.support.threads import map_in_order, serial_blas, thread_count

# Made once: NumPy's own product gives other bits with other thread counts.
PROBLEM = exact.ordinary(rows=60_000, columns=70)


def fingerprint(condition=1.0):
    X, y = PROBLEM[0].copy(), PROBLEM[1]
    X[:, 1] = X[:, 0] + X[:, 1] / condition
    fit = lw.ols(X, y, cov_type="hc3")
    return fit.coef.tobytes() + fit.se.tobytes()


def python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, check=True
    ).stdout


@pytest.mark.parametrize("condition", [1, 1e6])
def test_thread_count_never_changes_the_bits(condition):
    with threadpool_limits(1):
        assert thread_count() == 1
        serial = fingerprint(condition)
    assert fingerprint(condition) == serial


def test_python_threads_agree_and_blas_is_left_as_it_was():
    before = [library["num_threads"] for library in threadpool_info()]
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(fingerprint, [1.0] * 4)) == {fingerprint()}
    assert [library["num_threads"] for library in threadpool_info()] == before


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fit_after_a_fork():
    expected = fingerprint()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(fingerprint).get(timeout=60) == expected


def test_environment_and_affinity_limit_the_threads():
    code = "from leastwise.support.threads import thread_count; print(thread_count())"
    assert python(code, OMP_NUM_THREADS="1") == "1\n"
    if hasattr(os, "sched_setaffinity"):
        assert (
            python(f"import os; os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}]); {code}")
            == "1\n"
        )


def test_fit_with_no_writable_cache_folder():
    # Numba tests a folder by making a temporary file in it. Permissions would not stop root.
    code = """
import tempfile
def refuse(*arguments, **options): raise PermissionError
tempfile.TemporaryFile = refuse
import leastwise as lw
print(lw.ols([1, 2, 3], [3, 5, 7]).coef)
"""
    assert python(code) == "[1. 2.]\n"


def test_arrays_load_no_frame_or_plotting_library():
    code = """
import sys, leastwise as lw
print(lw.ols([1, 2, 3], [3, 5, 8]), {"pandas", "polars", "matplotlib", "sklearn"} & set(sys.modules))
"""
    assert python(code).endswith("set()\n")


def blas_threads():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


def test_the_last_of_overlapping_fits_restores_blas():
    with threadpool_limits(3), ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        first.submit(serial_blas.__enter__).result()
        second.submit(serial_blas.__enter__).result()
        first.submit(serial_blas.__exit__).result()
        assert blas_threads() == {1}
        second.submit(serial_blas.__exit__).result()
        assert blas_threads() == {3}
        with threadpool_limits(2):  # The fits' threads have not kept control of OpenBLAS.
            assert blas_threads() == {2}


@pytest.mark.parametrize("limit", [1, 2])
def test_a_limit_that_ends_during_a_fit_is_not_brought_back(limit):
    with threadpool_limits(3), ThreadPoolExecutor(1) as other:
        with threadpool_limits(limit):
            other.submit(serial_blas.__enter__).result()
        other.submit(serial_blas.__exit__).result()
        assert blas_threads() == {3}


@pytest.mark.parametrize("container", [list, iter])
def test_results_come_in_order_and_the_earliest_error_is_raised(container):
    assert [*map_in_order(int, container([*map(str, range(50))]))] == [*range(50)]
    assert [*map_in_order(int, container(["7"]))] == [7]
    for bad in range(6):
        results = map_in_order(int, container(["1"] * bad + ["first", "second", "3"]))
        assert [next(results) for _ in range(bad)] == [1] * bad
        with pytest.raises(ValueError, match="first"):
            next(results)
