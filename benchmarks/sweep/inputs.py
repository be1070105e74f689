"""The sweep's problems, and the forms in which users would hand them over."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from sklearn import linear_model
from sklearn.utils.validation import validate_data

from benchmarks import least_squares
from benchmarks.harness import best_time


def problem(rows, columns, correlated):
    """Noise, or a few shared factors in mixed units with offsets and uneven noise."""
    random = np.random.default_rng(0)
    X, noise = random.standard_normal((rows, columns)), random.standard_normal(rows)
    if correlated:
        X += 3 * random.standard_normal((rows, 3)) @ random.standard_normal((3, columns))
        noise *= np.exp(X[:, 0] / X[:, 0].std() / 2)
    y = X @ random.standard_normal(columns) + noise * np.sqrt(columns)
    if correlated:
        X += random.uniform(-30, 30, columns)
        X *= 10 ** random.uniform(-1, 1, columns)
    return X, y


def _conversion(frame):
    """What scikit-learn spends on a frame before it has an array."""
    check = partial(validate_data, linear_model.Ridge(), frame, ensure_all_finite=False)
    return best_time(check)[0]


def interfaces(X, y, folder):
    """Each interface's name and arguments, and what it would add to a peer's time. They are made
    one at a time, to save memory."""
    yield "C", (X, y), 0
    yield "F", (np.asfortranarray(X), y), 0
    yield "f32", (X.astype(np.float32), y), 0
    frame, path = least_squares.polars_frame(X, y), Path(folder, "data.parquet")
    frame.write_parquet(path)
    yield "Polars", ("y ~ .", frame), _conversion(frame)
    frame = frame.to_pandas()
    yield "pandas", ("y ~ .", frame), _conversion(frame)
    frame = frame.assign(g=pd.Categorical(np.arange(len(y)) % 4))
    encoding = best_time(lambda frame=frame: pd.get_dummies(frame, dtype=float).to_numpy())[0]
    yield "categories", ("y ~ .", frame), encoding
    del frame
    yield "file", ("y ~ .", path), best_time(lambda: pl.read_parquet(path))[0]
