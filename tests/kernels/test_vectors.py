"""Kernels have one form for AVX-512 and one for other processors. LLVM can run either anywhere."""

import os
import subprocess
import sys

import exact
import numpy as np
from numpy.testing import assert_allclose

import leastwise as lw
from leastwise.kernels.simd import LANES

_OTHER_WIDTH = """
import runpy, sys
from unittest.mock import patch

import numpy as np

with patch("numba.core.codegen.get_host_cpu_features", return_value=sys.argv[1]):
    from leastwise.kernels.simd import LANES
np.savez(sys.argv[3], lanes=LANES, **runpy.run_path(sys.argv[2])["answers"]())
"""


def answers():
    X, y = exact.ordinary(rows=1237, columns=23)
    close = np.c_[X[:, 0] + X[:, 1] / 1e7, X[:, [0, *range(2, 23)]]]
    many = np.asfortranarray(np.random.default_rng(0).normal(size=(2400, 211)))
    fit = lw.ols(X, y, cov_type="hc3")
    return {
        "by Gram": fit.coef,
        "in strips": lw.ols(many[:, 1:], many[:, 0]).coef,
        "by reflections": lw.ols(close, y).coef,
        "robust errors": fit.se,
        "intervals": np.asarray(fit.interval(X)),
        "left out": lw.ridge(X, y, alpha=np.geomspace(1e-3, 1e3, 9)).coef,
        "median": lw.lad(X, y).coef,
    }


def test_the_other_vector_width_gives_the_same_answers(tmp_path, cache):
    features, saved = "" if LANES == 8 else "+avx512f", tmp_path / "answers.npz"
    kernels = str(cache.mkdir(f"kernels{features}"))  # Apart from the usual ones, and kept.
    folders = {"NUMBA_CACHE_DIR": kernels, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", _OTHER_WIDTH, features, __file__, saved]
    subprocess.run(command, env=os.environ | folders, check=True)
    with np.load(saved) as other:
        assert other["lanes"] == {4: 8, 8: 4}[LANES]
        for name, answer in answers().items():
            assert_allclose(other[name], answer, rtol=1e-11, err_msg=name)
