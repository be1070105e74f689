"""Total least squares against NumPy's SVD, and York's line against odrpack."""

import numpy as np

import leastwise as lw
from benchmarks import problems
from benchmarks.harness import Race, against, case


def _svd(X, y):
    columns = np.column_stack([X, y])
    normal = np.linalg.svd(columns - columns.mean(axis=0), full_matrices=False)[2][-1]
    return -normal[:-1] / normal[-1]


def _odr(x, y, sx, sy, **options):
    from odrpack import odr_fit

    weights = {"weight_x": sx**-2, "weight_y": sy**-2}
    return odr_fit(lambda x, b: b[0] + b[1] * x, x, y, np.ones(2), **weights, **options).beta


def _york(x, y, sx, sy):
    """York's fixed-point iteration, run until it is still."""
    slope = 1.0
    for _ in range(50):
        w = 1 / (sy**2 + slope**2 * sx**2)
        centre = np.average([x, y], axis=1, weights=w)
        u, v = x - centre[0], y - centre[1]
        pull = w * w * (u * sy**2 + slope * v * sx**2)
        slope = pull @ v / (pull @ u)
    return centre[1] - slope * centre[0], slope


@case("tls 1e5 x 100", 15)
def orthogonal():
    X, y = problems.noise(10**5, 100)
    peers = {"NumPy SVD": lambda: _svd(X, y)}
    return Race(lambda: lw.tls(X, y, cov_type="classical").slopes, peers, against(_svd(X, y)), 11)


@case("tls with its default errors, 1e4 x 1", 1, 1)
@case("tls with its default errors, 1e4 x 4", 1, 4)
def narrow(columns):
    """The peer gives no errors."""
    X, y = problems.noise(10**4, columns)
    return Race(
        lambda: lw.tls(X, y).slopes, {"NumPy SVD": lambda: _svd(X, y)}, against(_svd(X, y)), 11
    )


@case("york line, 1e5 points", 4)
def line():
    random = np.random.default_rng(0)
    true, (sx, sy) = random.uniform(0, 10, 10**5), random.uniform(0.1, 0.3, (2, 10**5))
    x, y = random.normal(true, sx), random.normal(1 + 2 * true, sy)
    return Race(
        lambda: lw.tls(x, y, sigma_x=sx, sigma_y=sy).coef,
        {"odrpack": lambda: _odr(x, y, sx, sy)},
        against(_york(x, y, sx, sy)),
        needed=11,
        needed_of_peers=4,
    )
