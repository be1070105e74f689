"""Saved models come back the same, old files still open, and bad files are refused."""

import base64
import contextlib
import copy
import dataclasses
import json
import random
import runpy
import subprocess
import sys
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import numpy as np
import pandas as pd
import pytest

import leastwise as lw
from leastwise.kernels.arrays import Floats
from leastwise.linalg.degrees import Degrees
from leastwise.results.solution import Spec
from leastwise.results.storage.files import checksum
from leastwise.results.storage.model import imported_specs
from leastwise.rows.fields import shape
from leastwise.sklearn import HuberRegressor
from leastwise.support import registry

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.FitWarning")

FIXTURES = Path(__file__).parents[1] / "fixtures" / "models"
ROWS = runpy.run_path(str(FIXTURES / "make.py"))["ROWS"]

rng = np.random.default_rng(0)
X, WIDE, WIDER = rng.normal(size=(60, 3)), rng.normal(size=(8, 300)), rng.normal(size=(8, 1100))
Y = X @ rng.normal(size=(3, 2)) + rng.normal(size=(60, 2))
y, TWINS = Y[:, 0], np.c_[X, X[:, 0] + X[:, 1], np.ones(60)]
D = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "c d": X[:, 2], "y": y, "w": rng.uniform(1, 2, 60)})
E = D.assign(
    y2=Y[:, 1],
    g=rng.choice(["é", "NaN", "c"], 60),
    n=rng.choice([1, 2.5, 10], 60),
    odd=pd.Categorical(rng.choice([0.5, np.inf], 60)),
    flag=X[:, 0] > 0,
    day=pd.date_range("2020-01-01", periods=60),
    huge=2**62 + rng.integers(1000, size=60),
    small=X[:, 1].astype(np.float32) ** 3,
    lone=np.eye(60)[0],
    gap=np.where(np.arange(60) == 3, np.nan, X[:, 2]),
)
COV = pd.DataFrame([[2, 0.5], [0.5, 1]], ["b", "Intercept"], ["b", "Intercept"])

# The estimator, X or a formula, y or a frame, and options.
CASES = {
    "vector": (lw.ols, X[:, 0], y, {"sigma": 0.5}),
    "targets": (lw.ols, X.astype(np.float32), Y, {"intercept": False}),
    "mean": (lw.ols, "y ~ 1", D, {}),
    "frame": (lw.ols, E[["a", "g", "day"]], E[["y", "y2"]], {}),
    "dot": (lw.ols, "y ~ b + w:a + log(a**2) + .^2 - a", D, {"weights": "w"}),
    "levels": (lw.ols, "y ~ C(g, Helmert)*a + C(n, Treatment(2.5)) + C(flag) + odd", E, {}),
    "bases": (lw.ols, "y + y2 ~ poly(a, 3) + bs(b, df=5) + poly(w, 2, raw=True)", E, {}),
    "knots": (lw.ols, "y ~ bs(a, knots=[0.5, -0.5])", D, {}),
    "cubics": (lw.ols, "y ~ 0 + cr(a, df=4) + cc(b, df=3, constraints='center')", E, {}),
    "offsets": (lw.ols, "scale(y) ~ day + huge + center(small) + gap + Q('c d')", E, {}),
    **{kind: (lw.ols, X, Y, {"cov_type": kind}) for kind in ("hc0", "hc1", "hc2", "hc3")},
    "blind": (lw.ols, "y ~ a + lone", E, {"cov_type": "hc3"}),
    "hac": (lw.ols, X, y, {"cov_type": "hac", "lags": 2}),
    "cluster": (lw.ols, "y ~ a + b + w + n", E, {"cluster": "g"}),
    "deficient": (lw.ols, TWINS, Y, {}),
    "deficient robust": (lw.ols, TWINS, y, {"cov_type": "hc1"}),
    "dropped": (lw.ols, TWINS, y, {"collinear": "drop"}),
    "wide": (lw.ols, WIDE, y[:8], {}),
    "wide dropped": (lw.ols, WIDE, y[:8], {"collinear": "drop", "sigma": 1.0}),
    "offset": (lw.ols, "y ~ a + offset(2 * b)", D, {}),
    "constrained": (lw.ols, TWINS, Y, {"constraints": "x0 + x1 = 1, Intercept = x2"}),
    "shares": (lw.ols, X, y, {"constraints": "x0 + x1 + x2 = 1", "bounds": (0, None)}),
    "effects": (lw.ols, "y ~ a + b | g + n", E, {"cluster": "g"}),
    "bayes with effects": (lw.bayes, "y ~ a + b | g", E, {}),
    "iv": (lw.iv, "y ~ b | a ~ w + flag", E, {}),
    "known covariance": (lw.ols, X, y, {"noise_cov": np.eye(60) + 0.5}),
    "ar": (lw.ols, "y ~ a", E, {"ar": 1, "time": "day"}),
    "robust": (lw.robust, X, y, {}),
    "huber": (lw.robust, "y ~ a + b", D, {"loss": "huber"}),
    "penalised huber": (lambda *data: HuberRegressor().fit(*data).result_, X, y, {}),
    "ridge": (lw.ridge, X, y, {}),
    "ridge fixed": (lw.ridge, TWINS, Y, {"alpha": 2, "standardize": True}),
    "ridge folds": (lw.ridge, X, Y, {"folds": 3}),
    "ridge mean": (lw.ridge, "y ~ 1", D, {"alpha": 1}),
    "ridge wide": (lw.ridge, WIDE, y[:8], {"alpha": 1.0}),
    "ridge bounded": (lw.ridge, X, Y, {"bounds": (0, None)}),
    "bounded": (lw.ols, TWINS, y, {"bounds": (-0.1, [1, 1, 0, 1, 1]), "cov_type": "hc1"}),
    "lasso": (lw.lasso, X, Y, {"l1_ratio": 0.5, "bounds": {"x0": (0, 1)}, "unpenalized": 2}),
    "lasso wide": (lw.lasso, WIDE, y[:8], {"alpha": 0.1}),
    "pcr": (lw.pcr, X, Y, {}),
    "pcr variance": (lw.pcr, TWINS, y, {"variance": 0.9}),
    "pcr wide": (lw.pcr, WIDE, y[:8], {"k": 2}),
    "pls": (lw.pls, X, Y, {}),
    "pls wide": (lw.pls, WIDE, y[:8], {"k": 2}),
    "bayes": (lw.bayes, X, y, {}),
    "bayes sd": (lw.bayes, X, y, {"prior": lw.Prior([1, 2, 3], sd=[1, np.inf, 2]), "sigma": 1}),
    "bayes cov": (lw.bayes, "y ~ a + b", D, {"prior": lw.Prior({"b": 1}, cov=COV)}),
    "bayes wide": (lw.bayes, WIDE, y[:8], {"sigma": 1}),
    "bayes low rank": (lw.bayes, WIDER, y[:8], {"prior": lw.Prior(sd=1), "sigma": 1}),
    "bayes twice": (lambda *data: lw.bayes(*data, prior=lw.bayes(*data).posterior), X, y, {}),
    "tls": (lw.tls, X, y, {}),
    "deming": (lw.tls, "y ~ a", D, {"sigma_x": 0.2, "sigma_y": 1, "rho": 0.3}),
    "york": (lw.tls, "y ~ a + b", D, {"sigma_x": {"a": "w"}, "sigma_y": 9}),
    "lad": (lw.lad, TWINS, y, {}),
    "quantile": (lw.quantile, "y ~ a + lone", E, {"q": 0.6, "cluster": "huge"}),
}


@cache
def fitted(case):
    estimator, first, second, options = CASES[case]
    return estimator(first, second, **options)


def contents(value):
    """Everything inside a value, found by reflection, so that a new field cannot be overlooked."""
    if isinstance(value, partial):
        return contents(outcome(value))
    if isinstance(value, Degrees):
        return contents(value.leverages())
    if isinstance(value, lw.Fit):
        return contents(value.solution)
    if dataclasses.is_dataclass(value):
        # A saved posterior takes its encoder from the model that holds it.
        names = [field.name for field in dataclasses.fields(value) if field.name != "encoder"]
        return {name: contents(getattr(value, name)) for name in names}
    if isinstance(value, dict):
        return {key: contents(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [contents(item) for item in value]
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    return "NaN" if value != value else value


def outcome(call):
    try:
        return call()
    except lw.InputError as error:
        return str(error)


def behaviour(fit, *data):
    def updated():
        new = fit.update(*data)
        return new.coef, new.se, str(new)

    calls = [
        lambda: (str(fit), fit.se, fit.rank, fit.aic, fit.notes, dict(fit.solution.details)),
        lambda: fit.predict(data[0]),
        lambda: fit.residuals(*data),
        lambda: fit.interval(data[0]),
        lambda: fit.interval(data[0], "confidence"),
        lambda: fit.test(fit.names[-1]),
        lambda: fit.diagnose(*data),
        updated,
    ]
    return [contents(outcome(call)) for call in calls]


def data_of(case):
    _, first, second, _ = CASES[case]
    return (second,) if isinstance(first, str) else (first, second)


def reloaded(fit, path):
    fit.save(path)
    return lw.load(path)


def rewritten(document, path):
    path.write_text(json.dumps(document | {"checksum": checksum(document)}))
    return path


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


@pytest.mark.parametrize("case", CASES)
def test_a_loaded_fit_is_the_saved_one_to_the_bit(case, path):
    fit = fitted(case)
    loaded = reloaded(fit, path)
    for part in ("encoder", "spec", "solution", "usage"):
        assert contents(getattr(loaded, part)) == contents(getattr(fit, part))
    assert behaviour(loaded, *data_of(case)) == behaviour(fit, *data_of(case))
    text = path.read_text()
    loaded.save(path)
    assert path.read_text() == text
    assert json.loads(text, parse_constant=pytest.fail)["names"] == fit.names


def test_the_format_covers_every_field_of_every_saved_class(path):
    """Only what is listed here is rebuilt from other fields, or is never set."""
    not_stored = {
        "Design": {"text", "states"},  # As `formula` and `transforms`.
        "ArrayDesign": {"schema"},
        "Folds": {"pairs", "spreads"},  # Only the choice needed them, and it is never made again.
        "KnownCovariance": {"matrix"},  # As large as the rows squared, and only to solve with.
        "Moments": {"row_roots"},
        "Posterior": {"encoder"},  # The model's own agrees with it.
        "Solution": {"effects"},  # Beside it, likewise.
        "Usage": {"remarks", "ranges"},  # Beside it, in the fits that have any.
    }
    seen = {}

    def visit(value, stored):
        if dataclasses.is_dataclass(value) or hasattr(value, "_fields"):
            names = getattr(value, "_fields", None) or value.__dataclass_fields__
            seen.setdefault(type(value).__name__, set()).update(set(names) - set(stored))
            value = {name: getattr(value, name) for name in names}
        if isinstance(value, dict) and isinstance(stored, dict):
            for name in value.keys() & stored.keys() - {"formula"}:
                visit(value[name], stored[name])
        elif isinstance(value, tuple):
            for pair in zip(value, stored, strict=True):
                visit(*pair)

    for case in CASES.keys() - {"bayes low rank"}:
        fit = fitted(case)
        fit.save(path)
        parts = {"encoder": fit.encoder, "estimator": fit.spec, "usage": fit.usage}
        visit(parts | {"solution": fit.solution}, json.loads(path.read_text()))
    assert {name: left for name, left in seen.items() if left} == not_stored
    assert fit.encoder.schema._fields == (
        *("predictors", "targets", "intercept", "base", "epsilon", "single", "terms", "inherited"),
        "coded",
        "sparse",
    )
    compared = [
        field.name for field in dataclasses.fields(fitted("dot").encoder.formula) if field.compare
    ]
    assert compared == ["responses", "terms", "intercept", "offset", "absorbs"]


def test_the_format_covers_every_estimator():
    def leaves(cls):
        return {leaf for child in cls.__subclasses__() for leaf in leaves(child)} or {cls}

    registry.load_all()
    specs = {spec for spec in leaves(Spec) if spec.__module__.startswith("leastwise.estimators")}
    specs = {spec for spec in specs if spec.__module__ in sys.modules}  # Not the manual's example.
    assert specs <= set(imported_specs().values())
    assert specs <= {type(fitted(case).spec) for case in CASES}


class Step(NamedTuple):
    size: float
    accepted: bool


class NovelFit(lw.Fit):
    active: Annotated[Floats, shape("predictors")]
    trace: Floats
    steps: list[Step]
    gap: float | None


@dataclasses.dataclass(frozen=True)
class Novel(Spec[NovelFit]):
    rule: Literal["first", "best"] = "best"
    limits: dict[str, float] = dataclasses.field(default_factory=dict)
    groups: tuple[str, ...] | None = None
    kind, result, title = "novel", NovelFit, "Novel"

    def solve(self, source):
        raise NotImplementedError


def test_a_new_estimator_needs_no_storage_code(path):
    plain, spec = fitted("hac"), Novel("first", {"b": np.inf, "a": 1.0}, ("g",))
    details = {"active": X[0], "trace": X, "steps": [Step(np.nan, True)], "gap": None}
    solution = plain.solution._replace(details=details | {"trace": partial(np.copy, X)})
    loaded = reloaded(NovelFit(plain.encoder, spec, solution, plain.usage), path)
    assert (type(loaded), loaded.spec) == (NovelFit, spec)
    assert contents(loaded.solution.details) == contents(details)

    solution = plain.solution._replace(details=details | {"active": y})
    with pytest.raises(lw.InputError, match=r"solution\.details\.active has shape \(60,\)"):
        NovelFit(plain.encoder, spec, solution, plain.usage).save(path)


def test_only_saving_or_loading_imports_msgspec(path):
    fitted("york").save(path)  # Its kind is not the name of a call, so it has to be looked for.
    script = f"""
import sys, leastwise as lw
load = lw.load
print(lw.ols([1, 2, 3], [1, 2, 4]))
assert "msgspec" not in sys.modules
assert load({str(path)!r}).spec.kind == "york"
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_size_does_not_grow_with_the_rows(path):
    lw.ols(rng.normal(size=(50_000, 2)), rng.normal(size=50_000)).save(path)
    assert path.stat().st_size < 4000
    lw.ridge(rng.normal(size=(50, 2000)), y[:50], alpha=1).save(path)
    assert path.stat().st_size < 120 * 2000


def test_a_large_ridge_fit_puts_off_its_svd(path):
    fit = lw.ridge(rng.normal(size=(300, 201)), rng.normal(size=300), alpha=1)
    loaded = reloaded(reloaded(fit, path), path)
    assert json.loads(path.read_text())["solution"]["details"]["components"] == "deferred"
    assert loaded.rank == fit.rank
    for name in ("singular_values", "filter_factors", "components"):
        np.testing.assert_allclose(getattr(loaded, name), getattr(fit, name), atol=1e-10)


@pytest.mark.parametrize("case", ["vector", "ridge"])
def test_a_fit_with_only_its_plane_is_carried(case, path):
    fit = fitted(case)
    details = {n: v if n == "alpha" else None for n, v in fit.solution.details.items()}
    bare = fit.solution._replace(
        moments=None, uncertainty=None, rank=np.nan, parameters=np.nan, details=details
    )
    loaded = reloaded(lw.Fit(fit.encoder, fit.spec, bare, fit.usage), path)
    assert contents(loaded.solution) == contents(bare)


# Each fixture's prediction for the last of its rows, and whether it can be updated.
PREDICTIONS = {
    "v1-ols": (9.116117724867724, True),
    "v1-ols-arrays": (9.116117724867724, True),
    "v1-ols-robust": (9.116117724867724, False),
    "v1-ols-transforms": (8.989600428641177, True),
    "v1-ridge": (8.877629709206538, True),
    "v1-pcr": (8.911362092391307, True),
    "v1-bayes": (9.158661165373246, True),
    "v1-tls": (9.131139924880337, True),
    "v1-york": (10.361433245546534, False),
    "v1-lad": (9.125, False),
    "v1-quantile": (9.125, False),
}


@pytest.mark.parametrize("file", sorted(FIXTURES.glob("*.json")), ids=lambda file: file.stem)
def test_models_saved_by_earlier_releases_still_work(file):
    fit, (expected, updates) = lw.load(file), PREDICTIONS[file.stem]
    data = (ROWS[["x", "z"]].to_numpy(), ROWS.y) if "arrays" in file.stem else (ROWS,)
    assert fit.predict(data[0])[-1] == pytest.approx(expected, rel=1e-13)
    if not updates:
        with pytest.raises(lw.InputError, match="cannot be updated"):
            fit.update(*data)
        return
    twice = fit.update(*data)
    assert twice.nobs == 48
    close = 0.02 if file.stem in ("v1-ridge", "v1-bayes") else 1e-10  # Their priors count once.
    assert twice.predict(data[0])[-1] == pytest.approx(expected, rel=close)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:-200], "truncated"),
        (lambda text: "", "truncated"),
        (lambda text: "x,y\n1,2\n", "not a saved model"),
        (lambda text: '{"coef": [1]}', "not a saved model"),
        (lambda text: text.replace('"version": 1', '"version": 3'), "newer format.*Upgrade"),
        (lambda text: text.replace('"nobs": 24', '"nobs": 25'), "checksum"),
        (lambda text: text.replace('"nobs": 24', '"nobs": NaN'), "not valid JSON"),
    ],
)
def test_a_bad_file_is_refused_by_name(change, message, path):
    path.write_text(change((FIXTURES / "v1-ols.json").read_text()))
    with pytest.raises(lw.InputError, match=rf"model\.json .*{message}"):
        lw.load(path)


def test_a_fit_that_would_not_load_is_not_saved(path):
    fit = lw.ols(X, y)
    moments = fit.solution.moments._replace(leftover=np.array([np.inf]))
    overflowed = fit.solution._replace(moments=moments)
    with pytest.raises(lw.InputError, match="cannot be saved"):
        type(fit)(fit.encoder, fit.spec, overflowed, fit.usage).save(path)
    assert not path.exists()


def test_a_missing_file_is_refused_by_name(path):
    with pytest.raises(lw.InputError, match=r"model\.json cannot be read"):
        lw.load(path)


def test_code_in_a_formula_is_refused_and_not_run(path):
    document, marker = json.loads((FIXTURES / "v1-ols.json").read_text()), path.with_name("ran")
    document["encoder"]["formula"] = f"y ~ x + z + I(open({str(marker)!r}, 'w'))"
    with pytest.raises(lw.InputError, match=r"model\.json .*not allowed"):
        lw.load(rewritten(document, path))
    assert not marker.exists()


def test_moments_that_no_rows_could_give_are_refused(path):
    document = json.loads((FIXTURES / "v1-bayes.json").read_text())
    factor = document["solution"]["moments"]["factor"]
    factor["data"] = base64.b64encode(np.full(factor["shape"], 1e308).tobytes()).decode()
    with pytest.raises(lw.InputError, match=r"solution\.moments exceeds"):
        lw.load(rewritten(document, path))


@pytest.mark.parametrize(
    ("case", "place", "value", "problem"),
    [
        ("ridge", "estimator.kind", "lasso?", "is not one of"),
        ("ridge", "solution.tally.rows", "many", "is not valid .Expected `int`, got `str`"),
        ("ridge", "solution.details.alpha", -1.0, "is no α"),
        ("ridge folds", "solution.details.alpha", 1.0, "has 0 axes, and needs 1"),
        ("pcr variance", "solution.details.k", 1.5, "is no whole number"),
        ("vector", "solution.uncertainty.level_root", "tiny", "is no number"),
        ("vector", "solution.aliased", [2], "is not from 0 to 1"),
        ("dot", "usage.missing", "keep", "is not one of"),
    ],
)
def test_a_refusal_names_the_field(case, place, value, problem, path):
    fitted(case).save(path)
    owner = document = json.loads(path.read_text())
    *parents, name = place.split(".")
    for parent in parents:
        owner = owner[parent]
    owner[name] = value
    with pytest.raises(lw.InputError, match=f"{place} {problem}"):
        lw.load(rewritten(document, path))


def test_a_deming_fit_with_sizes_for_each_row_is_refused(path):
    document = json.loads((FIXTURES / "v1-tls.json").read_text())
    document["estimator"]["sigma_y"] = "w"
    with pytest.raises(lw.InputError, match="error sizes that are not numbers"):
        lw.load(rewritten(document, path))


def slots(value):
    """Every (container, key) in a JSON value."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from slots(value[key])


def resized(stored, draw):
    """A well-formed array with another shape, or with other places in it."""
    shape = [max(n + draw.choice([-1, 0, 1]), 0) for n in stored["shape"]]
    values = np.full(shape, draw.choice([-9, 1, 99]), stored["type"])
    return stored | {"shape": shape, "data": base64.b64encode(values.tobytes()).decode()}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "case",
    [
        *("dot", "levels", "bases", "cubics", "deficient", "blind", "ridge", "pcr"),
        *("bayes twice", "bayes cov", "deming", "york", "quantile"),
    ],
)
def test_any_edit_gives_a_usable_fit_or_an_input_error(case, path):
    fitted(case).save(path)
    original, draw = json.loads(path.read_text()), random.Random(case)
    others = [None, True, False, -1, 0, 1, 10**9, 10**30, 0.5, "NaN", "a", "deferred", [], {}, [[]]]
    for _ in range(50):
        document = copy.deepcopy(original)
        places = list(slots(document))
        arrays = [(o, k) for o, k in places if isinstance(o[k], dict) and "shape" in o[k]]
        if (luck := draw.random()) < 0.3:
            owner, key = draw.choice(arrays)
            owner[key] = resized(owner[key], draw)
        elif luck < 0.4:
            owner, key = draw.choice(places)
            del owner[key]
        else:
            owner, key = draw.choice([(o, k) for o, k in places if "shape" not in o])
            owner[key] = draw.choice(others)
        with contextlib.suppress(lw.InputError):
            behaviour(lw.load(rewritten(document, path)), *data_of(case))


@pytest.mark.parametrize("call", [lw.ols, lw.lad])
def test_clustered_errors_of_collinear_columns_are_saved(call, path):
    X = rng.normal(size=(80, 3))
    fit = call(X[:, [0, 1, 2, 0]], rng.normal(size=80), cluster=np.arange(80) % 7, collinear="drop")
    np.testing.assert_array_equal(reloaded(fit, path).se, fit.se)
