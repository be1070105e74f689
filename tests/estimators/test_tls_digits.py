import warnings

import mpmath
import numpy as np
import pytest

import leastwise as lw

HARDSHIPS = ["units", "offsets", "duplicates", "weights", "errors", "round", "steep", "tight"]


def problem(seed, hardships, by_row):
    """[X y], its errors, the rows' weights and whether to fit an intercept."""
    random = np.random.default_rng(seed)
    count, rows, intercept = int(random.integers(1, 4)), 14, bool(random.random() < 0.75)
    Z, weights = random.normal(size=(rows, count + 1)), np.ones(rows)
    sizes = random.uniform(0.5, 2, (rows if by_row else 1, count + 1))
    noise = 10 ** random.uniform(-12, -4) if "tight" in hardships else 0.1
    if "duplicates" in hardships and count > 1:
        closeness = 10 ** random.uniform(-9, -2)
        Z[:, 1] = Z[:, 0] + closeness * Z[:, 1]
        noise *= closeness ** random.integers(2)
    Z[:, -1] = Z[:, :-1] @ random.normal(size=count) + noise * Z[:, -1]
    if "weights" in hardships:
        weights = 10 ** (random.uniform(-1, 1, rows) * random.uniform(3, 12))
    if "errors" in hardships:
        sizes *= 10 ** (random.uniform(-1, 1, sizes.shape) * random.uniform(1, 6))
    if "round" in hardships or "steep" in hardships:
        # Uncorrelated columns: of equal spread they fit any plane, and else a vertical one.
        Z = np.linalg.qr(Z - intercept * Z.mean(axis=0)).Q
        Z[:, 0] *= 0.3 if "steep" in hardships else 1.0
        flaw = 10 ** random.uniform(-10, -2)
        Z, sizes = Z + flaw * random.normal(size=Z.shape), 1 + flaw * sizes
    if "offsets" in hardships:
        Z += 10 ** random.uniform(0, 8 if intercept else 4, count + 1)
    units = 10 ** random.uniform(-9, 9, count + 1) if "units" in hardships else 1.0
    return Z * units, sizes * units, weights, intercept


def polished(coef, Z, sizes, weights, intercept):
    """The stationary point next to `coef`, by Newton's method in 100 digits."""
    with mpmath.workdps(100):
        exact = np.vectorize(mpmath.mpf, otypes=[object])
        X, y = exact(np.c_[np.ones((len(Z), int(intercept))), Z[:, :-1]]), exact(Z[:, -1])
        variances = exact(np.broadcast_to(sizes, Z.shape)) ** 2
        in_x = np.c_[np.zeros((len(Z), int(intercept)), int), variances[:, :-1]]
        coef, weights = exact(coef), exact(weights)
        for newton in [False] * 3 + [True] * 6:  # Gauss and Newton's steps are the safer at first.
            v = variances[:, -1] + in_x @ coef**2
            reach = (y - X @ coef) / v
            pull = in_x * coef * reach[:, None]
            gradient = (weights * reach) @ (X + pull)
            points = X + 2 * pull if newton else X + pull
            hessian = (points.T * (weights / v)) @ points
            if newton:
                hessian -= np.diag((weights * reach**2) @ in_x)
            step = mpmath.lu_solve(mpmath.matrix(hessian.tolist()), gradient.tolist())
            coef = coef + np.array(list(step))
        assert all(abs(change) <= 1e-20 * abs(c) for change, c in zip(step, coef, strict=True))
        return coef.astype(float)


def claimed_and_right(Z, sizes, weights, intercept):
    """`digits`, and the digits that are right by the measure of docs/accuracy.md."""
    errors = {"sigma_x": sizes[:, :-1], "sigma_y": sizes[:, -1]}
    if len(sizes) == 1:
        errors = {name: values[0] for name, values in errors.items()}
    with warnings.catch_warnings(action="ignore", category=lw.FitWarning):
        fit = lw.tls(
            Z[:, :-1], Z[:, -1], **errors, weights=weights, relative=True, intercept=intercept
        )
    exact = polished(fit.coef, Z, sizes, weights, intercept)
    centred = Z - intercept * np.average(Z, axis=0, weights=weights)
    spreads = np.sqrt(np.average(centred**2, axis=0, weights=weights))
    natural = spreads[-1] / np.r_[np.ones(int(intercept)), spreads[:-1]]
    error = np.max(abs(fit.coef - exact) / np.maximum(abs(exact), natural))
    return fit.digits, -np.log10(np.clip(error, 1e-17, 1))


@pytest.mark.parametrize("by_row", [False, True])
@pytest.mark.parametrize(
    "hardships",
    [*HARDSHIPS, "errors duplicates", "weights duplicates", "units offsets weights tight"],
)
def test_digits_overstates_by_at_most_one(hardships, by_row):
    for seed in (1, 4, 15, 59):
        claimed, right = claimed_and_right(*problem(seed, hardships.split(), by_row))
        assert 3 < claimed <= right + 1, seed
