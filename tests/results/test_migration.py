"""Models in format 1 open whole, and are saved again in the current format."""

import json
from pathlib import Path
from runpy import run_path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import leastwise as lw
from leastwise.results.storage.migration import from_version_1

FIXTURES = Path(__file__).parents[1] / "fixtures" / "models"
VERSION_1, RECORDED = sorted(FIXTURES.rglob("v1-*.json")), FIXTURES / "recorded"


@pytest.mark.parametrize("file", VERSION_1, ids=lambda file: file.stem)
def test_a_migrated_document_is_what_saving_its_model_writes(file, tmp_path):
    stored = json.loads(file.read_text())
    lw.load(file).save(tmp_path / "model.json")
    migrated, saved = from_version_1(stored), json.loads((tmp_path / "model.json").read_text())
    assert (stored["version"], saved["version"]) == (1, 2)
    for document in (migrated, saved):
        del document["checksum"], document["release"]
    assert migrated == saved
    assert (saved["names"], saved["coef"]) == (stored["names"], stored["coef"])


@pytest.mark.parametrize("file", sorted(RECORDED.glob("*.json")), ids=lambda file: file.stem)
def test_a_saved_model_predicts_as_it_did_when_it_was_saved(file, tmp_path):
    _, rows = run_path(str(RECORDED / "make.py"))["fitted"](file.stem.partition("-")[2], tmp_path)
    lw.load(file).save(tmp_path / "again.json")
    for path in (file, tmp_path / "again.json"):
        recorded = np.loadtxt(file.with_suffix(".txt"))
        assert_allclose(lw.load(path).predict(rows), recorded, rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize("version", [1, 2])
def test_a_file_without_the_count_of_its_clusters_gets_it_from_the_label(version):
    fit = lw.load(RECORDED / f"v{version}-clusters.json")
    assert fit.solution.uncertainty.clusters == (3,)


@pytest.mark.parametrize("name", ["lad", "quantile"])
def test_a_quantile_model_in_format_1_keeps_its_r2(name):
    fit, rows = lw.load(FIXTURES / f"v1-{name}.json"), run_path(str(FIXTURES / "make.py"))["ROWS"]
    share = np.sum(fit.residuals(rows) ** 2) / (len(rows["y"]) * np.var(rows["y"]))
    assert_allclose(fit.r2, 1 - share, rtol=1e-12)


@pytest.mark.parametrize("term", ["x:x", "x*x"])
def test_a_term_crossed_with_itself_is_that_term_as_saved_models_have_it(term, tmp_path):
    rows = {"x": [1.0, 2, 3, 4], "y": [3.0, 5, 7, 9]}
    lw.ols(f"y ~ {term}", rows).save(tmp_path / "model.json")
    assert_allclose(lw.load(tmp_path / "model.json").coef, [1, 2])
