"""RidgeCV and PCR: scores, splitters, metadata and batches."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model
from sklearn import model_selection as ms
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import leastwise as lw
from leastwise import sklearn as ours
from leastwise.linalg.iterative import MOST_FACTORED

pytestmark = pytest.mark.filterwarnings("ignore:The best alpha is the")
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(200, 8)) * np.geomspace(3, 0.1, 8) + 2
Y = X[:, :4].sum(axis=1) + RANDOM.normal(size=200) * np.linspace(1, 4, 200)
WEIGHTS, GROUPS = RANDOM.uniform(0, 5, 200), RANDOM.integers(12, size=200)
ALPHAS = np.geomspace(0.1, 1e3, 5)
SPLITTERS = [
    3,
    ms.KFold(3, shuffle=True, random_state=0),
    ms.TimeSeriesSplit(3, gap=5),
    ms.ShuffleSplit(1, test_size=0.3, random_state=0),
    ms.RepeatedKFold(n_splits=2, n_repeats=2, random_state=0),
    [(RANDOM.integers(100, size=150), np.arange(100, 200))],
]


def assert_same_search(rows, rtol=1e-7, **options):
    model, peer = (m.RidgeCV(ALPHAS, **options).fit(*rows) for m in (ours, linear_model))
    for name in ("alpha_", "best_score_"):
        assert_allclose(getattr(model, name), getattr(peer, name), rtol=rtol)
    return model, peer


@pytest.mark.parametrize("cv", [None, *SPLITTERS], ids=lambda cv: type(cv).__name__)
@pytest.mark.parametrize(
    ("rows", "intercept"),
    [
        ((X, Y), False),
        ((X, Y, WEIGHTS), True),
        ((X, np.c_[Y, 1e3 * np.sin(9 * Y)]), True),
        ((np.c_[X, RANDOM.normal(size=(200, 220)) / 5], Y), True),
    ],
    ids=["origin", "weighted", "targets", "wide"],
)
def test_alpha_and_its_score_are_scikit_learns(cv, rows, intercept):
    model, peer = assert_same_search(rows, cv=cv, fit_intercept=intercept)
    assert_allclose(model.coef_, peer.coef_, rtol=1e-6)


def test_a_fold_with_constant_y_scores_as_in_scikit_learn():
    assert_same_search((X, np.r_[np.full(50, 0.25), Y[50:]]), cv=4)
    assert_same_search((X, np.full(200, 0.25)), cv=4)


@pytest.mark.parametrize("cv", [3, ms.TimeSeriesSplit(2)])
@pytest.mark.parametrize("columns", [8, MOST_FACTORED + 1])
def test_sparse_rows_are_scored_as_dense_ones(cv, columns):
    dense = np.c_[X, np.zeros((200, columns - 8))]
    model, expected = (
        ours.RidgeCV(ALPHAS, cv=cv).fit(rows, Y) for rows in (sparse.csr_array(dense), X)
    )
    assert model.alpha_ == expected.alpha_
    assert_allclose(model.best_score_, expected.best_score_, rtol=1e-2)  # Iterations stop early.


@pytest.mark.parametrize("cv", [None, 3])
def test_other_scores(cv):
    assert_same_search((X, Y), cv=cv, scoring="neg_mean_absolute_error")
    model, peer = assert_same_search((X, Y), store_cv_results=True)
    assert_allclose(model.cv_results_, peer.cv_results_)


@pytest.mark.parametrize("cv", [4, ms.TimeSeriesSplit(3)])
def test_a_free_alpha_beats_a_list_and_can_be_saved(cv, tmp_path):
    model = ours.RidgeCV(cv=cv).fit(X, Y)
    listed = linear_model.RidgeCV([*ALPHAS, model.alpha_], cv=cv).fit(X, Y)
    assert listed.alpha_ == model.alpha_
    assert_allclose(model.best_score_, listed.best_score_, atol=1e-3)
    assert len(pickle.dumps(model.result_.spec)) < 500  # It holds no splits.
    model.result_.save(tmp_path / "model.json")
    assert_array_equal(lw.load(tmp_path / "model.json").predict(X), model.predict(X))


@pytest.mark.parametrize("cv", SPLITTERS, ids=lambda cv: type(cv).__name__)
def test_pcr_scores_each_split_by_its_own_training_rows(cv):
    def error(k):
        peer = make_pipeline(PCA(k), linear_model.LinearRegression())
        splits = ms.check_cv(cv).split(X)
        misses = [peer.fit(X[fit], Y[fit]).predict(X[test]) - Y[test] for fit, test in splits]
        return np.mean(np.concatenate(misses) ** 2)

    model, errors = ours.PCR(cv=cv).fit(X, Y), [error(k) for k in range(1, 9)]
    assert_allclose(model.result_.path.scores, errors)
    assert model.n_components_ == 1 + np.argmin(errors)


def test_random_state_deals_pcrs_folds():
    scores = ours.PCR(random_state=5).fit(X, Y).result_.path.scores
    assert_array_equal(scores, lw.pcr(X, Y, seed=5).path.scores)
    first, second = (ours.PCR(random_state=np.random.RandomState(1)).fit(X, Y) for _ in range(2))
    assert_array_equal(first.result_.path.scores, second.result_.path.scores)


@pytest.mark.parametrize("scoring", [None, "r2"])
def test_metadata_is_routed_through_a_pipeline(scoring):
    def fit(module):
        ridge = module.RidgeCV(ALPHAS, cv=ms.GroupKFold(3), scoring=scoring)
        scaler, metadata = StandardScaler().set_fit_request(sample_weight=False), {"groups": GROUPS}
        if scoring is None:
            ridge.set_fit_request(sample_weight=True)
            metadata["sample_weight"] = WEIGHTS
        return make_pipeline(scaler, ridge).fit(X, Y, **metadata)[-1]

    with sklearn.config_context(enable_metadata_routing=True):
        model, peer = fit(ours), fit(linear_model)
        assert_allclose([model.alpha_, model.best_score_], [peer.alpha_, peer.best_score_])
        routed = make_pipeline(ours.PCR(cv=ms.GroupKFold(3))).fit(X, Y, groups=GROUPS)[-1]
    splits = list(ms.GroupKFold(3).split(X, Y, GROUPS))
    assert_allclose(routed.result_.path.scores, ours.PCR(cv=splits).fit(X, Y).result_.path.scores)


CHOOSERS = [
    ours.PCR(),
    ours.PCR(0.95),
    ours.PCR(cv=ms.TimeSeriesSplit(3), standardize=True),
    ours.RidgeCV(),
    ours.RidgeCV(ALPHAS, cv=5),
]


@pytest.mark.parametrize("model", CHOOSERS, ids=repr)
@pytest.mark.parametrize("size", [1, 20])
def test_partial_fit_chooses_on_all_the_rows_so_far(model, size):
    batched, buffer = clone(model), np.empty((size, 8))
    for start in range(0, 200, size):
        rows, end = slice(start, start + size), start + size
        buffer[:] = X[rows]
        batched.partial_fit(buffer, Y[rows], WEIGHTS[rows])
        if end in (60, 200):
            batched = pickle.loads(pickle.dumps(batched))
            whole = clone(model).fit(X[:end], Y[:end], WEIGHTS[:end])
            assert_array_equal(batched.predict(X), whole.predict(X))
            for name in {"alpha_", "best_score_", "n_components_"} & vars(whole).keys():
                assert getattr(batched, name) == getattr(whole, name)


@pytest.mark.parametrize("container", [sparse.csr_array, pd.DataFrame(X).add_prefix("c").iloc])
def test_batches_keep_their_names_and_groups_and_a_bad_one_is_left_out(container):
    table = container(X) if container is sparse.csr_array else container
    model = ours.RidgeCV(cv=ms.GroupKFold(3))
    whole = clone(model).fit(table[:], Y, groups=GROUPS)
    for rows in (slice(90), slice(90, 200)):
        model.partial_fit(table[rows], Y[rows], groups=GROUPS[rows])
        with pytest.raises(lw.InputError, match="NaN"):
            model.partial_fit(table[rows], Y[rows] * np.nan, groups=GROUPS[rows])
    assert_allclose(model.predict(table[:]), whole.predict(table[:]))
    assert model.result_.names == whole.result_.names


def test_partial_fit_after_fit_says_that_the_choice_stands():
    model = ours.RidgeCV().fit(X[:100], Y[:100])
    alpha = model.alpha_
    with pytest.warns(lw.FitWarning, match="every batch to partial_fit"):
        model.partial_fit(X[100:], Y[100:])
    assert_allclose(model.coef_, linear_model.Ridge(alpha).fit(X, Y).coef_)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_metadata_without_a_splitter_is_refused(method):
    with pytest.raises(TypeError, match="only be passed to a splitter"):
        getattr(ours.RidgeCV(), method)(np.eye(4), np.arange(4), groups=[0, 0, 1, 1])


def test_memory_does_not_grow_with_the_number_of_groups():
    X, y = np.random.default_rng(0).normal(size=(2, 10_000, 1))
    model = ours.RidgeCV([1.0], cv=ms.LeaveOneGroupOut()).fit(X, y, groups=np.arange(len(X)) % 2)
    tracemalloc.start()
    model.fit(X, y, groups=np.arange(len(X)) % 100)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 * X.nbytes
