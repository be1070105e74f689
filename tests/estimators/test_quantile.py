from unittest.mock import patch

import exact
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse, stats

import leastwise as lw
from leastwise.estimators.quantile import pinball as pinball_solver
from leastwise.estimators.quantile import search, sides, stages

pytestmark = pytest.mark.filterwarnings("ignore:The design has rank")


def pinball(residuals, q, weights=1.0):
    return np.sum(weights * residuals * (q - (residuals < 0)))


def highs_loss(design, y, q, weights=1.0):
    """The optimum of the dual linear programme."""
    weights = np.broadcast_to(weights, len(y))
    bounds = np.c_[(q - 1) * weights, q * weights]
    equations = {"A_eq": sparse.csr_array(design.T), "b_eq": np.zeros(design.shape[1])}
    return -optimize.linprog(-y, **equations, bounds=bounds, method="highs-ipm").fun


def awkward(kind, random, rows, columns):
    X = random.normal(size=(rows, columns))
    noise = random.standard_t(3, rows)
    if kind in ("whole numbers", "dummies"):
        X = np.round(X) if kind == "whole numbers" else 1.0 * (X > 0.5)
        return X, np.round(X.sum(axis=1) + noise)
    if kind == "rare dummy":
        X[:, 0] = np.arange(rows) < 3
    elif kind == "rare baseline":
        X[:, 0] = np.arange(rows) >= 4
    elif kind == "collinear":
        X = np.c_[X, X.sum(axis=1), np.ones(rows)]
    elif kind == "leverage":
        X = random.standard_cauchy((rows, columns))
    elif kind == "uneven noise":
        X[:, 0] = X[:, 0] > 0
        noise *= np.where(X[:, 0], 1e-4, 1)
    y = X.sum(axis=1) + noise * (kind != "exact")
    if kind == "mostly zero":
        y = np.where(random.random(rows) < 0.9, 0, np.abs(y))
    elif kind == "zero in one group":
        X[:, 0] = X[:, 0] > 0
        X[:, 1:] *= X[:, :1]
        y *= X[:, 0]
    elif kind == "mostly exact":
        y = np.where(random.random(rows) < 0.8, X @ np.linspace(0.1, 0.7, columns), y)
    order = np.argsort(y if kind == "sorted by y" else X[:, 0]) if "sorted" in kind else slice(None)
    return X[order], y[order]


KINDS = [
    "plain", "whole numbers", "dummies", "rare dummy", "rare baseline", "collinear", "leverage",
    "uneven noise", "exact", "mostly zero", "zero in one group", "mostly exact", "sorted by y",
    "sorted by x",
]  # fmt: skip


@pytest.fixture(params=["directly", "by samples"])
def route(request, monkeypatch):
    if request.param == "by samples":
        monkeypatch.setattr(pinball_solver, "_DIRECT_CELLS", 0)
    return request.param


@pytest.mark.parametrize("kind", KINDS)
def test_loss_matches_highs(kind, route):
    for seed in range(20 if route == "directly" else 6):
        random = np.random.default_rng(seed)
        rows = int(random.choice([3, 8, 30, 200, 900])) if route == "directly" else 2500
        X, y = awkward(kind, random, rows, int(random.integers(1, 7)))
        q, intercept = [0.5, 0.1, 0.9, 0.001, 0.75][seed % 5], seed % 7 != 3
        weights = random.integers(1, 5, rows) / 3 if seed % 3 == 2 else None
        if not (intercept or X.any()):
            continue
        fit = lw.quantile(X, y, q=q, weights=weights, intercept=intercept)
        loss = pinball(y - fit.intercept - X @ fit.slopes, q, 1.0 if weights is None else weights)
        expected = highs_loss(
            np.c_[np.full(rows, intercept), X], y, q, 1.0 if weights is None else weights
        )
        assert_allclose(
            [loss, fit.loss], expected, rtol=1e-9, atol=1e-13 * np.abs(y).sum(), err_msg=str(seed)
        )


@pytest.mark.parametrize("q", [0.5, 0.001])
@pytest.mark.parametrize("kind", KINDS)
def test_awkward_large_data_takes_few_passes_and_agrees_with_a_direct_solve(kind, q, monkeypatch):
    X, y = awkward(kind, np.random.default_rng(0), 150_000, 5)
    scans, thinned = [], search.thinned
    monkeypatch.setattr(
        search, "thinned", lambda *arguments: scans.append(1) or thinned(*arguments)
    )
    fit = lw.quantile(X, y, q=q)
    assert 0 < len(scans) <= 10
    monkeypatch.setattr(pinball_solver, "_DIRECT_CELLS", np.inf)
    direct = lw.quantile(X, y, q=q)
    assert_allclose(fit.loss, direct.loss, rtol=1e-12)
    if fit.unique:
        assert_allclose([fit.coef, fit.se], [direct.coef, direct.se], rtol=1e-8, atol=1e-13)


@pytest.mark.parametrize("q", [0.5, 0.1])
def test_ordinary_large_data_usually_takes_three_scans(q):
    with patch.object(search, "thinned", wraps=search.thinned) as scans:
        for seed in range(4):
            lw.quantile(*awkward("plain", np.random.default_rng(seed), 200_000, 6), q=q)
    assert 12 <= scans.call_count <= 13


@pytest.mark.parametrize("kind", ["plain", "leverage", "dummies", "uneven noise"])
@pytest.mark.parametrize("shares", [[0.2, 0.7], [0.8]])
def test_sides_in_float64_give_the_errors_that_exact_sides_do(kind, shares):
    X, y = awkward(kind, np.random.default_rng(0), 5001, 3)
    quick = lw.quantile(X + 1e6, y, q=shares)
    with patch.object(sides, "_margin", return_value=np.inf):
        exact = lw.quantile(X + 1e6, y, q=shares)
    for q in shares:
        assert_allclose(quick[q].se, exact[q].se, rtol=1e-8)


@pytest.mark.parametrize("kind", KINDS)
def test_double_double_from_nothing_agrees_with_float64(kind, route, monkeypatch):
    X, y = awkward(kind, np.random.default_rng(0), 1201, 3)
    options = {"q": 0.3, "cluster": np.arange(1201) % 40 if len(kind) % 2 else None}
    fit = lw.quantile(X, y, **options)
    monkeypatch.setattr(stages, "confirmed", lambda *_: None)
    recover = stages.recovered
    monkeypatch.setattr(stages, "recovered", lambda _, *others: recover(None, *others))
    slow = lw.quantile(X, y, **options)
    assert_allclose(slow.loss, fit.loss, rtol=1e-12)
    if fit.unique:
        assert_allclose([slow.coef, slow.se], [fit.coef, fit.se], rtol=1e-8, atol=1e-13)


@pytest.mark.parametrize(
    ("package", "name", "formula"),
    [
        ("quantreg", "engel", "foodexp ~ income"),
        ("datasets", "stackloss", "stack.loss ~ Air.Flow + Water.Temp + Acid.Conc."),
        ("AER", "CPS1988", "wage ~ education + experience + I(experience**2) + ethnicity"),
        ("ggplot2", "diamonds", "price ~ carat + depth + cut"),
    ],
)
def test_real_data_matches_highs(dataset, package, name, formula):
    import formulaic

    data = dataset(package, name)
    y, design = formulaic.model_matrix(formula, data)
    q = 0.9 if name == "diamonds" else 0.5
    assert_allclose(
        lw.quantile(formula, data, q=q).loss,
        highs_loss(design.to_numpy(float), y.to_numpy(float)[:, 0], q),
        rtol=1e-10,
    )


def test_stackloss_published_coefficients(dataset):
    fit = lw.lad("stack.loss ~ . - rownames", dataset("datasets", "stackloss"))
    assert_allclose(fit.coef, [-39.68985507, 0.83188406, 0.57391304, -0.06086957], atol=1e-8)
    assert fit.unique


@pytest.mark.parametrize("unit", [1e-9, 1, 3e12])
def test_units_and_offsets_change_nothing(route, unit):
    X, y = exact.ordinary(rows=3000)
    X = np.round(X * 1024)
    fit, moved = (
        lw.lad(X, y),
        lw.lad((X + np.array([1.7e9, 0, 0, 0])) * [1, 1e-9, 1e9, 1], y * unit),
    )
    factors = np.array([1, 1e-9, 1e9, 1]) / unit
    assert_allclose(
        [moved.slopes * factors, moved.se[1:] * factors], [fit.slopes, fit.se[1:]], rtol=1e-9
    )


def test_wild_values_and_tiny_noise_lose_no_digits(route):
    X, y = exact.ordinary(rows=3000)
    fit = lw.lad(X, y)
    wild = np.where(fit.residuals(X, y) > 1, 1e15, y)
    assert_allclose(lw.lad(X, wild).coef, fit.coef, rtol=1e-13)
    quiet = X.sum(axis=1) + 1e-9 * y
    assert_allclose(lw.lad(X, quiet).loss, 1e-9 * fit.loss, rtol=1e-6)


def test_counts_repeat_rows_and_gaps_are_dropped(route):
    X, y = exact.ordinary(rows=3000)
    counts = np.arange(3000) % 3
    y[5] = np.nan
    fit = lw.lad(X, y, counts=counts, missing="drop")
    repeated = lw.lad(X.repeat(counts, 0), y.repeat(counts), missing="drop")
    assert_allclose(
        [*fit.coef, *fit.se, fit.loglik], [*repeated.coef, *repeated.se, repeated.loglik], rtol=1e-9
    )


def test_ties_are_reported():
    assert not lw.lad("y ~ 1", {"y": [1, 2, 3, 4]}).unique
    assert lw.lad("y ~ 1", {"y": [1, 2, 2, 4]}).unique
    fit = lw.lad(*awkward("mostly zero", np.random.default_rng(0), 1000, 2))
    assert (
        fit.unique
        and not fit.coef.any()
        and np.isnan(fit.se).all()
        and "on the plane" in fit.notes[0]
    )


@pytest.mark.parametrize("rows", [40, 2000, 200_000])
def test_only_a_term_that_one_row_decides_lacks_an_error(rows):
    X, y = awkward("rare dummy", np.random.default_rng(0), rows, 2)
    assert np.isfinite(lw.lad(X, y).se).all()
    assert np.isnan(lw.lad(X[2:], y[2:]).se).tolist() == [False, True, False]


def test_likelihood_tells_laplace_from_gaussian_noise():
    X, _ = exact.ordinary(rows=2000)
    random = np.random.default_rng(0)
    for noise, winner in ((random.laplace(size=2000), "lad"), (random.normal(size=2000), "ols")):
        fit = lw.lad(X, noise)
        assert lw.compare(lad=fit, ols=lw.ols(X, noise)).ranking[0] == winner
        assert_allclose(
            fit.loglik, stats.laplace.logpdf(fit.residuals(X, noise), scale=fit.scale).sum()
        )


@pytest.mark.parametrize(
    ("q", "kind"),
    [(0.5, "plain"), (0.9, "plain"), (0.5, "uneven"), (0.5, "weighted"), (0.5, "clustered")],
)
def test_intervals_cover_about_95_percent(q, kind):
    random, hits, groups = np.random.default_rng(0), [], np.arange(1000) % 100
    for _ in range(400):
        X, noise = random.uniform(0, 2, (1000, 2)), random.normal(size=1000)
        if kind == "clustered":
            X, noise = (
                X + random.normal(size=(100, 2))[groups],
                noise + random.normal(size=100)[groups],
            )
        noise = (noise - stats.norm.ppf(q)) * (
            1 if kind in ("plain", "clustered") else 0.5 + X[:, 0]
        )
        options = {
            "clustered": {"cluster": groups},
            "weighted": {"weights": 1 / (0.5 + X[:, 0])},
        }.get(kind, {})
        low, high = lw.quantile(X, 1 + X.sum(axis=1) + noise, q=q, **options).confint().T
        hits.append((low < 1) & (high > 1))
    assert np.mean(hits) == pytest.approx(0.95, abs=0.025)


def test_what_cannot_be_done_is_refused():
    X, y = exact.ordinary()
    for call in (
        lambda: lw.lad(X, y).update(X, y),
        lambda: lw.lad(X, y).interval(X),
        lambda: lw.quantile(X, y, q=90),
        lambda: lw.lad(X, X),
        lambda: lw.lad(X, y, sigma=1),
    ):
        with pytest.raises(lw.InputError):
            call()


@pytest.mark.parametrize("seed", range(4))
def test_through_the_origin_with_a_heavy_tailed_predictor(route, seed):
    random = np.random.default_rng(seed)
    x, ratios = np.exp(5 * random.normal(size=5000)), np.exp(random.normal(size=5000))
    median = np.quantile(ratios, 0.5, weights=x, method="inverted_cdf")
    assert_allclose(lw.lad(x, x * ratios, intercept=False).coef, median, rtol=1e-14)


def test_one_wild_predictor_leaves_the_other_errors_alone():
    X = np.random.default_rng(1).normal(size=(5000, 4))
    y, X = X.sum(axis=1), X[:, :3].copy()
    X[0, 0] = 999_999
    assert_allclose(lw.lad(X, y).se[[0, 2, 3]], 0.026, rtol=0.25)


def test_errors_follow_noise_that_differs_a_hundredfold():
    random, group = np.random.default_rng(0), np.arange(20_000) % 2
    fit = lw.lad(group, random.normal(size=20_000) * np.where(group, 100, 1))
    assert_allclose(fit.se[0], np.sqrt(np.pi / 2 / 10_000), rtol=0.15)


@pytest.mark.parametrize("q", [0.02, 0.9])
def test_standard_errors_hold_where_the_quantile_is_curved(q):
    random, fits = np.random.default_rng(0), []
    for _ in range(200):
        x = random.exponential(size=20_000)
        fits.append(lw.quantile(x, x**2 + random.normal(size=len(x)), q=q))
    spread = np.std([fit.coef for fit in fits], axis=0)
    assert_allclose(np.median([fit.se for fit in fits], axis=0), spread, rtol=0.2)


@pytest.mark.parametrize("rows", [200, 100_000])
def test_terms_that_rest_on_one_cluster_have_no_standard_error(rows):
    random = np.random.default_rng(0)
    data = {"g": random.integers(0, 8, rows), "y": random.normal(size=rows)}
    for q in (0.5, 0.3):
        assert np.isnan(lw.quantile("y ~ C(g)", data, q=q, cluster="g").se).all()


@pytest.mark.parametrize("kind", [*KINDS, "noise finer than the jitter", "offsets"])
def test_the_one_kernel_for_few_rows_agrees_with_the_usual_stages(kind):
    taken, kernel = [], stages.small_median
    for seed in range(12):
        random = np.random.default_rng(seed)
        X, y = awkward(kind, random, int(random.integers(9, 222)), int(random.integers(1, 7)))
        if kind == "offsets":
            X, y = X * 1e-3 + 1e4, y + 1e9
        elif kind == "noise finer than the jitter":
            fine = X.sum(axis=1) + 1e-9 * random.normal(size=len(y))
            y = np.where(np.arange(len(y)) % 4, y, fine)
        with patch.object(stages, "small_median", lambda *a: taken.append(kernel(*a)) or taken[-1]):
            fit = lw.lad(X, y)
        with patch.object(stages, "small_median", return_value=None):
            usual = lw.lad(X, y)
        assert_allclose(fit.coef, usual.coef, rtol=1e-14)
        assert_allclose(fit.se, usual.se, rtol=1e-7)
        assert_allclose([fit.loss, fit.null_loss], [usual.loss, usual.null_loss], rtol=1e-10)
        assert (fit.unique, fit.notes) == (usual.unique, usual.notes)
    assert all(taken) or kind not in ("plain", "leverage", "offsets")
