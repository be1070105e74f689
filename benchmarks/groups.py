"""A fit for each group and each window, against polars-ds, polars-ols and statsmodels."""

from functools import partial

import numpy as np
import polars as pl

import leastwise as lw
from benchmarks.harness import Race, against, case
from benchmarks.sweep.inputs import problem

_ROWS, _CHECKED = 2 * 10**6, 40


def _frame(rows, columns, groups=1, text=False, correlated=False):
    """The groups' rows are shuffled together."""
    X, y = problem(rows, columns, correlated)
    names, g = [f"x{j}" for j in range(columns)], np.random.default_rng(groups).permutation(rows)
    frame = pl.DataFrame({**dict(zip(names, X.T, strict=True)), "y": y, "g": g % groups})
    if text:
        frame = frame.with_columns(pl.format("sensor {}", pl.col("g") + 10**6).alias("g"))
    return frame, names


def _reference(rows, names, errors):
    """One fit by NumPy, with the intercept last, as the Polars plug-ins have it."""
    X, y = np.c_[rows[names].to_numpy(), np.ones(len(rows))], rows["y"].to_numpy()
    coef, rss, *_ = np.linalg.lstsq(X, y)
    return (
        np.sqrt(np.diag(np.linalg.inv(X.T @ X)) * rss / (len(X) - X.shape[1])) if errors else coef
    )


def _check(expected, pick):
    """Answers are put in order and sampled only here, so that no contender is timed doing it."""
    digits = against(expected)

    def check(answer):
        if isinstance(answer, np.ndarray):
            return digits(np.roll(answer[pick], -1, axis=1))
        frame, values = answer
        frame = frame.sort("g") if "g" in frame.columns else frame
        return digits(frame[pick].select(values).to_series().to_list())

    return check


def by_polars_ds(frame, names, errors):
    import polars_ds

    call = polars_ds.lin_reg_report if errors else polars_ds.lin_reg
    found = frame.group_by("g").agg(fit=call(*names, target="y", add_bias=True))
    fit = pl.col("fit")
    return found, fit.list.eval(pl.element().struct.field("std_err")) if errors else fit


def by_polars_ols(frame, names, errors):
    import polars_ols  # noqa: F401  It adds `least_squares` to expressions.

    mode = "statistics" if errors else "coefficients"
    call = pl.col("y").least_squares.ols(*map(pl.col, names), add_intercept=True, mode=mode)
    fit = pl.col("fit").struct
    values = fit.field("standard_errors") if errors else pl.concat_list(fit.unnest())
    return frame.group_by("g").agg(fit=call), values


def grouped(count, columns=5, errors=False, text=False, rows=_ROWS):
    frame, names = _frame(rows, columns, count, text)
    formula, pick = f"y ~ {' + '.join(names)}", np.arange(min(count, _CHECKED))
    keys = frame["g"].unique().sort()[pick]
    few = frame.filter(pl.col("g").is_in(keys.implode()))
    expected = [_reference(few.filter(g=key), names, errors) for key in keys]
    peers = {
        "polars-ds": lambda: by_polars_ds(frame, names, errors),
        "polars-ols": lambda: by_polars_ols(frame, names, errors),
    }

    def ours():
        fits = lw.ols(formula, frame, by="g")
        return fits.se if errors else fits.coef

    return Race(ours, peers, _check(expected, pick), needed=11)


@case("by: non-negative, 3e5 x 6, 3,000 groups", 1, 3000, 6, 0.0)
@case("by: lasso, 3e5 x 6, 3,000 groups", 1, 3000, 6, 0.3)
@case("by: lasso, 3e5 x 20, 50 groups", 1, 50, 20, 0.3)
def with_stops(count, columns, alpha):
    """The peer descends to its default tolerance, and is timed even where that leaves it wrong."""
    import polars_ds
    from sklearn.linear_model import Lasso, LinearRegression

    frame, names = _frame(3 * 10**5, columns, count)
    model = Lasso(alpha, tol=1e-15) if alpha else LinearRegression(positive=True)
    pick, expected = np.arange(_CHECKED), []
    for rows in (frame.filter(g=key) for key in pick):
        model.fit(rows[names].to_numpy(), rows["y"].to_numpy())
        expected.append([*model.coef_, model.intercept_])
    fit = polars_ds.lin_reg(*names, target="y", add_bias=True, l1_reg=alpha, positive=not alpha)
    peers = {"polars-ds": lambda: (frame.group_by("g").agg(fit=fit), pl.col("fit"))}
    call = partial(lw.lasso, alpha=alpha) if alpha else partial(lw.ols, bounds=(0, None))
    formula, check = f"y ~ {' + '.join(names)}", _check(expected, pick)
    return Race(
        lambda: call(formula, frame, by="g").coef, peers, check, 11, needed_of_peers=-np.inf
    )


@case("by: fit and residuals, 3e5 x 3, 5 text keys", 1, 5)
@case("by: fit and residuals, 3e5 x 3, 200 text keys", 1, 200)
def residuals(count):
    import polars_ds

    frame, names = _frame(3 * 10**5, 3, count, text=True)
    fit = polars_ds.lin_reg(*names, target="y", add_bias=True, return_pred=True)
    peers = {"polars-ds": lambda: frame.select(fit.over("g").struct.field("resid")).to_numpy()}
    ours = partial(lw.ols, f"y ~ {' + '.join(names)}", frame, by="g")
    return Race(lambda: ours().residuals(frame), peers, against(peers["polars-ds"]()), needed=10)


def rolling_polars_ds(frame, names, length):
    from polars_ds import rolling_lin_reg

    call = rolling_lin_reg(*names, target="y", window_size=length, add_bias=True)
    return frame.select(fit=call), pl.col("fit").struct.field("coeffs")


def rolling_polars_ols(frame, names, length):
    import polars_ols  # noqa: F401

    options = {"window_size": length, "add_intercept": True, "mode": "coefficients"}
    call = pl.col("y").least_squares.rolling_ols(*map(pl.col, names), **options)
    return frame.select(fit=call), pl.concat_list(pl.col("fit").struct.unnest())


def windows(length, columns=5, rows=_ROWS, correlated=False):
    frame, names = _frame(rows, columns, correlated=correlated)
    frame, formula = frame.drop("g"), f"y ~ {' + '.join(names)}"
    pick = np.linspace(length, rows - 1, _CHECKED).astype(int)
    expected = [_reference(frame[row + 1 - length : row + 1], names, False) for row in pick]

    def statsmodels():
        from statsmodels.regression.rolling import RollingOLS

        X = np.c_[np.ones(rows), frame[names].to_numpy()]
        return RollingOLS(frame["y"].to_numpy(), X, length).fit(params_only=True).params

    peers = {
        "polars-ds": lambda: rolling_polars_ds(frame, names, length),
        "polars-ols": lambda: rolling_polars_ols(frame, names, length),
    }
    if length == 250 and columns == 5:  # It takes most of a minute, so once is enough.
        peers["statsmodels"] = statsmodels
    return Race(
        lambda: lw.ols(formula, frame, window=length).coef, peers, _check(expected, pick), 11
    )


case("by: 2e6 x 5, 20,000 groups, coefficients", 5, 20_000)(grouped)
case("by: 2e6 x 5, 20,000 groups, standard errors", 15, 20_000, 5, True)(grouped)
case("by: 2e6 x 5, 10 groups", 1, 10)(grouped)
case("by: 2e6 x 30, 10 groups", 1, 10, 30)(grouped)
case("by: 2e6 x 2, 500,000 groups", 1, 500_000, 2)(grouped)
case("by: 2e6 x 5, 20,000 text keys", 1, 20_000, 5, False, True)(grouped)
case("by: 2e6 x 30, 20,000 groups", 1, 20_000, 30)(grouped)
case("by: 2e5 x 40, 240 groups", 1, 240, 40)(partial(grouped, rows=2 * 10**5))
case("by: 1e4 x 150, 3 groups", 1, 3, 150)(partial(grouped, rows=10**4))
case("by: 1e4 x 20, 4 groups", 1, 4, 20)(partial(grouped, rows=10**4))
case("by: 1e4 x 5, 2 groups", 1, 2)(partial(grouped, rows=10**4))
case("by: 1e6 x 5, 4 text keys", 1, 4, 5, False, True)(partial(grouped, rows=10**6))
case("by: 1e5 x 3, 3 text keys", 1, 3, 3, False, True)(partial(grouped, rows=10**5))
case("by: 1e4 x 5, 2 text keys", 1, 2, 5, False, True)(partial(grouped, rows=10**4))
case("window: 1e4 x 100, correlated", 1, 250, 100, 10**4, True)(windows)
case("window: 1e4 x 20, 50 rows", 1, 50, 20, 10**4)(windows)
case("window: 2e6 x 5, 250 rows", 6, 250)(windows)
case("window: 2e6 x 5, 50,000 rows", 1, 50_000)(windows)
