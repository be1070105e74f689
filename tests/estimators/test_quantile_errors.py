"""The standard errors of quantile fits: the sandwich, clusters and the bootstrap."""

import exact
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import leastwise as lw
from leastwise.estimators.quantile import pinball


def covered(fits):
    """How often the first slope's interval holds zero, and its median half-width."""
    low, high = np.array([fit.confint()[1] for fit in fits]).T
    return np.mean((low < 0) & (high > 0)), np.median(high - low) / 2


@pytest.mark.parametrize(("rows", "q"), [(200, 0.5), (500, 0.9), (6000, 0.25)])
def test_a_small_noisy_group_is_covered(rows, q):
    random, dummy = np.random.default_rng(0), 1.0 * (np.arange(rows) < rows / 10)
    noise = (random.normal(size=(400, rows)) - stats.norm.ppf(q)) * (1 + 4 * dummy)
    share, half = covered(lw.quantile(dummy, y, q=q) for y in noise)
    true = np.sqrt(q * (1 - q) * (250 + 1 / 0.9) / rows) / stats.norm.pdf(stats.norm.ppf(q))
    assert share >= 0.92 and half <= 1.15 * 1.96 * true


@pytest.mark.parametrize("rows", [30, 50])
def test_a_few_dozen_rows_are_covered_without_waste(rows):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, 2))
    share, half = covered(lw.lad(X, y) for y in random.normal(size=(500, rows)))
    true = np.sqrt(np.pi / 2 * np.linalg.inv(np.cov(X.T) * (rows - 1))[0, 0])
    assert share >= 0.92 and half <= 1.15 * stats.t.ppf(0.975, rows - 3) * true


@pytest.mark.parametrize(("rows", "levels", "q"), [(30, 10, 0.2), (100, 10, 0.95)])
def test_the_tails_of_small_levels_are_covered_without_waste(rows, levels, q):
    X = np.arange(rows)[:, None] % levels == np.arange(1, levels)
    noise = np.random.default_rng(0).normal(size=(100, rows))
    low, high = np.array([lw.quantile(X, y, q=q).confint()[1:] for y in noise]).T
    true = np.sqrt(2 * q * (1 - q) * levels / rows) / stats.norm.pdf(stats.norm.ppf(q))
    assert np.mean((low < 0) & (high > 0)) >= 0.92
    assert np.median(high - low) / 2 <= 1.5 * 1.96 * true


def test_a_plane_on_the_outermost_rows_covers_its_level():
    random = np.random.default_rng(0)
    X, noise = random.normal(size=(20, 5)), random.normal(size=(200, 20)) - stats.norm.ppf(0.05)
    low, high = np.array([lw.quantile(X, y, q=0.05).confint()[0] for y in noise]).T
    assert np.mean((low < 0) & (high > 0)) >= 0.92


@pytest.mark.parametrize(("rows", "q"), [(40, 0.5), (500, 0.5), (200, 0.1)])
@pytest.mark.parametrize("kind", ["one far row", "six orders"])
def test_noise_that_grows_with_extreme_leverage_is_covered(kind, rows, q):
    def fit(random):
        far = np.r_[1e5, random.uniform(1, 3, rows - 1)]
        x = far if kind == "one far row" else random.lognormal(sigma=2.5, size=rows)
        return lw.quantile(x, (random.normal(size=rows) - stats.norm.ppf(q)) * x, q=q)

    assert covered(map(fit, np.random.default_rng(0).spawn(100)))[0] >= 0.92


def test_errors_of_a_handful_of_rows_stay_near_the_noise():
    random = np.random.default_rng(0)
    X = random.normal(size=(8, 3))
    ratios = [lw.lad(X, y).se / lw.ols(X, y).se for y in random.normal(size=(200, 8))]
    assert np.min(ratios) > 0.5 and np.max(ratios) < 10


def awkward(kind, random):
    """Designs whose errors are the most easily swayed. The last three have many optima."""
    rows = {"tiny": 7, "sampled": 400}.get(kind, 24)
    X, y = random.normal(size=(rows, 3)), random.normal(size=rows)
    if kind == "far row":
        X[0] *= 1e3
    elif kind == "two-way":
        X = 1.0 * (X > 0)
    elif kind != "tiny":
        X = np.eye(4)[np.arange(rows) % 4, kind == "sampled" :]
    return X, y


@pytest.mark.filterwarnings("ignore::leastwise.FitWarning")
@pytest.mark.parametrize("q", [0.5, 0.75])
@pytest.mark.parametrize("kind", ["tiny", "far row", "two-way", "every level", "sampled"])
def test_awkward_fits_ignore_order_units_offsets_containers_and_last_bits(kind, q, monkeypatch):
    for random in np.random.default_rng(0).spawn(5):
        X, y = awkward(kind, random)
        order, units = random.permutation(len(y)), 10 ** random.uniform(-3, 3, X.shape[1])
        frame = pd.DataFrame(X).add_prefix("x").assign(y=y)
        cases = [
            (X[order], y[order], 1, 0),
            (X * units, y * 0.37, 0.37, 0),
            (X + 7.3, y + 11, 1, 11),
            (X * (1 + 2e-16 * random.integers(-1, 2, X.shape)), np.nextafter(y, 0), 1, 0),
        ]
        wanted = lw.quantile("y ~ .", frame, q=q).interval(frame, kind="confidence")
        with monkeypatch.context() as patch:
            if kind == "sampled":
                patch.setattr(pinball, "is_direct", lambda *_: False)
            for own, target, unit, offset in cases:
                fit = lw.quantile(own, target, q=q)
                found = (np.asarray(fit.interval(own, kind="confidence")) - offset) / unit
                rows = order if own is cases[0][0] else slice(None)
                assert np.isfinite(found).all()
                assert_allclose(found, np.asarray(wanted)[rows], rtol=1e-6, atol=1e-6)


def test_engel_errors_are_smooth_in_q(dataset):
    data = dataset("quantreg", "engel")
    errors = np.array([lw.quantile("foodexp ~ income", data, q=q / 100).se for q in range(5, 96)])
    assert np.abs(np.diff(np.log(errors), axis=0)).max() < np.log(1.3)


def test_a_quantile_beyond_the_rows_has_no_errors():
    fit = lw.quantile(*exact.ordinary(rows=50), q=0.01)
    assert np.isnan(fit.se).all() and "beyond the plane" in fit.notes[0]


@pytest.mark.parametrize("cov_type", [None, "cr1", "cr2", "bootstrap"])
@pytest.mark.parametrize("clustered", [False, True])
def test_order_units_labels_and_counts_change_nothing(cov_type, clustered):
    clustered |= cov_type in ("cr1", "cr2")
    (X, y), random = exact.ordinary(rows=150, columns=2), np.random.default_rng(0)
    counts, g = random.integers(0, 4, 150), np.arange(150) % 15
    weights, rows = random.uniform(1, 3, 150), random.permutation(np.arange(150).repeat(counts))

    def errors(X, y, g, **options):
        cluster = g if clustered else None
        return lw.quantile(X, y, q=0.3, cov_type=cov_type, cluster=cluster, **options).se[1:]

    found = errors(X, y, g, weights=weights, counts=counts)
    moved = errors(X[rows] * 1e3 + 1e5, y[rows] * 1e-6, (99 - g)[rows], weights=7 * weights[rows])
    assert np.isfinite(found).all()
    assert_allclose(moved * 1e9, found, rtol=1e-6)


def test_a_tail_that_few_clusters_make_up_is_covered():
    random, truth = np.random.default_rng(0), np.sqrt(2) * stats.norm.ppf(0.95)
    draws = (clustered_rows(random, 20, 20) for _ in range(500))
    ends = [lw.quantile("y ~ 1", {"y": y}, q=0.95, cluster=g).confint()[0] for g, y in draws]
    assert np.mean([low < truth < high for low, high in ends]) >= 0.92


def clustered_rows(random, clusters, size):
    g = np.arange(clusters).repeat(size)
    return g, random.normal(size=clusters)[g] + random.normal(size=len(g))


@pytest.mark.parametrize(("treated", "q"), [(2, 0.5), (5, 0.5), (5, 0.25)])
def test_few_treated_clusters_are_covered(treated, q):
    random = np.random.default_rng(0)
    draws = (clustered_rows(random, 50, 20) for _ in range(300))
    assert covered(lw.quantile(g < treated, y, q=q, cluster=g) for g, y in draws)[0] >= 0.92


@pytest.mark.parametrize("cov_type", [None, "cr2", "bootstrap"])
def test_one_treated_cluster_has_no_error(cov_type):
    g, y = clustered_rows(np.random.default_rng(0), 20, 15)
    fit = lw.lad(g == 0, y, cluster=g, cov_type=cov_type)
    assert np.isnan(fit.se).tolist() == [False, True] and "cluster" in fit.notes[-1]


@pytest.mark.parametrize("cov_type", [None, "cr1", "cr2", "bootstrap"])
def test_many_clusters_give_the_true_spread(cov_type):
    g, y = clustered_rows(np.random.default_rng(0), 1000, 8)
    # Within a cluster, the signs of two rows have the correlation 2/π·asin(½) = ⅓.
    true = np.sqrt(np.pi * (1 + 7 / 3) / 8000)
    assert_allclose(lw.lad("y ~ 1", {"y": y}, cluster=g, cov_type=cov_type).se, true, rtol=0.15)


def test_a_grouping_within_another_adds_nothing():
    g, y = clustered_rows(np.random.default_rng(0), 60, 10)
    data = pd.DataFrame({"x": np.cos(g), "y": y, "g": g, "h": g // 2})
    both, outer = (lw.lad("y ~ x", data, cluster=c, cov_type="cr1") for c in (["g", "h"], "h"))
    assert_allclose(both.se, outer.se, rtol=1e-9)


@pytest.mark.parametrize("intercept", [True, False])
def test_the_bootstrap_agrees_with_the_sandwich_on_many_rows(intercept):
    random = np.random.default_rng(0)
    X = random.normal(3, 1, size=(10_000, 2))
    y = X.sum(axis=1) + random.normal(size=10_000)
    sandwich, drawn = (lw.lad(X, y, intercept=intercept, cov_type=c) for c in (None, "bootstrap"))
    assert_allclose(drawn.se, sandwich.se, rtol=0.2)


def test_the_bootstrap_follows_its_seed_and_is_saved(tmp_path):
    X, y = exact.ordinary(rows=60)
    first, again, other = (lw.lad(X, y, cov_type="bootstrap", seed=seed) for seed in (1, 1, 2))
    first.save(tmp_path / "fit.json")
    assert (lw.load(tmp_path / "fit.json").se == again.se).all() and (first.se != other.se).all()
    assert "bootstrap, 500 draws" in str(first)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed": 1}, "applies only"),
        ({"cov_type": "bootstrap", "seed": -1}, "zero or more"),
        ({"cov_type": "hc3"}, "sandwich"),
        ({"cov_type": "cr2"}, "needs `cluster`"),
        ({"cov_type": "sandwich", "cluster": "g"}, "cannot go with"),
        ({"cov_type": "bootstrap", "cluster": ["g", "h"]}, "one grouping"),
    ],
)
def test_options_that_cannot_be_honoured_are_refused(options, message):
    row = np.arange(40)
    with pytest.raises(lw.InputError, match=message):
        lw.lad("y ~ 1", {"y": np.sin(row), "g": row % 5, "h": row % 7}, **options)
