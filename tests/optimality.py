"""The optimality conditions of the elastic net with bounds, worked out from the rows alone."""

import numpy as np
from scipy import sparse


def worst_urge(
    X, y, fit, alpha=0.0, l1_ratio=1.0, bounds=(-np.inf, np.inf), weights=None, cost=1.0
):
    """How far any slope is from optimal, in units of sd(x)·sd(y). `cost` scales each slope."""
    X = (X.toarray() if sparse.issparse(X) else np.asarray(X)).astype(np.longdouble)
    y, w, (low, high) = np.asarray(y, np.longdouble), fit.slopes, bounds
    assert ((low <= w) & (w <= high)).all()
    shares = np.ones(len(y)) if weights is None else np.asarray(weights, float)
    shares = shares / shares.sum()
    if fit.names[0] == "Intercept":
        X, y = X - X[0], y - y[0]
        X, y = X - shares @ X, y - shares @ y
    pull = (shares * (y - X @ w)) @ X - alpha * (1 - l1_ratio) * cost**2 * w
    kink = alpha * l1_ratio * cost
    up = np.where(w < high, pull - np.where(w < 0, -kink, kink), 0.0)
    down = np.where(w > low, -pull - np.where(w > 0, -kink, kink), 0.0)
    sizes = np.sqrt(shares @ X**2) * np.sqrt(shares @ y**2)
    return float((np.maximum(up, down) / np.where(sizes > 0, sizes, np.inf)).max())
