"""The manual's examples, and the scripts in examples/, run as they are written."""

import importlib
import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import dask.dataframe as dd
import exact
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from properties import test_invariance

import leastwise as lw
from leastwise import catalogue, estimators
from leastwise.cli import app
from leastwise.support.registry import ESTIMATORS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SCRIPTS = {
    "calibration.py": "is a concentration of 5.",
    "metals.py": "not detected",
    "method_comparison.py": "Agreement: χ²(2)",
    "panel_study.py": "First-stage F",
    "pipeline.py": "Best: ",
    "posterior.py": "Quarter 4: the effect is 2.",
    "spectra.py": "test error 2.",
    "wages.py": "Ranked by AIC",
}
pytestmark = pytest.mark.filterwarnings("ignore::leastwise.FitWarning")


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


def shell(script):
    return subprocess.run(["sh", "-ec", script], capture_output=True, text=True, check=True).stdout


@pytest.fixture
def run_python(tmp_path, monkeypatch):
    """Runs a block of the manual. One that begins with a path is added to the package, for one test."""
    names, registered = {}, dict(ESTIMATORS)
    monkeypatch.setattr(estimators, "__path__", [*estimators.__path__, str(tmp_path)])

    def run(code):
        if module := re.match(r"# src/leastwise/estimators/(\w+\.py)", code):
            (tmp_path / module[1]).write_text(code, encoding="utf-8")
            importlib.invalidate_caches()
        elif code.startswith("# src/leastwise/catalogue.py"):
            exec(code, vars(catalogue) | {"__all__": []})
        else:
            exec(code, names)

    yield run
    for name in ESTIMATORS.keys() - registered:
        del ESTIMATORS[name], sys.modules[f"{estimators.__name__}.{name}"]
        del vars(estimators)[name], vars(lw)[name]
    assert registered == ESTIMATORS


def blocks(page):
    return re.findall(r"(?ms)^```(\w*)\n(.*?)^```$", page.read_text(encoding="utf-8"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_runs_and_shows_its_real_output(page, run_python, capsys):
    printed = ""
    for language, code in blocks(page):
        if language == "python":
            run_python(code)
            printed = capsys.readouterr().out
        elif language == "sh" and code.startswith("leastwise"):
            printed = shell(code)
        elif language == "output":
            assert code.strip() in printed


def anchors(page):
    """As GitHub makes them from a page's headings."""
    prose = re.sub(r"(?ms)^```.*?^```$", "", page.read_text(encoding="utf-8"))
    headings = re.findall(r"(?m)^#+ (.*)", prose)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page",
    [*PAGES, ROOT / "CHANGELOG.md", ROOT / "examples" / "README.md"],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_links_lead_to_a_file_and_its_heading(page):
    for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text(encoding="utf-8")):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"](docs/{page.name})" not in readme] == []


@pytest.fixture
def screened(run_python):
    for language, code in blocks(ROOT / "docs" / "architecture.md"):
        if language == "python":
            run_python(code)


@pytest.mark.parametrize("source", test_invariance.SOURCES)
def test_a_new_estimator_passes_with_one_row_in_the_table(screened, source, tmp_path, monkeypatch):
    monkeypatch.setitem(test_invariance.ESTIMATORS, "screened", {"cut": 2})
    test_invariance.test_every_estimator_on_every_source("screened", source, tmp_path, monkeypatch)


def test_a_new_estimator_gets_everything_from_its_registration(screened, monkeypatch, capsys):
    X, y = exact.ordinary(rows=200, columns=2)
    y[[7, 150]] += 1000
    data = pd.DataFrame(X, columns=["x", "z"]).assign(y=y)
    data.to_csv("data.csv", index=False)
    clean = lw.ols("y ~ x + z", data.drop([7, 150]))
    for rows in (data, "data.csv", dd.from_pandas(data, npartitions=3)):
        fit = lw.screened("y ~ x + z", rows)
        assert_allclose([fit.coef, fit.se], [clean.coef, clean.se], rtol=1e-10)
    with_gap = lw.screened("y ~ x + z", data.assign(z=data.z.where(data.index != 3)))
    assert "1 row dropped for missing values (z: 1)." in with_gap.notes
    assert fit.set_aside == 2 and "Screened least squares" in str(fit)
    assert "screened" in str(lw.compare(plain=lw.ols("y ~ x + z", data), screened=fit))

    capsys.readouterr()
    arguments = ["screened", "y ~ x + z", "data.csv", "--cut", "4", "--json", "--save", "m.json"]
    monkeypatch.setattr(sys, "argv", ["leastwise", *arguments])
    with pytest.raises(SystemExit) as stop:
        app.main()
    assert not stop.value.code
    assert_allclose(json.loads(capsys.readouterr().out)["coef"], clean.coef, rtol=1e-10)
    loaded = lw.load("m.json")
    assert (type(loaded), loaded.spec.cut, loaded.set_aside) == (type(fit), 4, 2)
    assert_allclose(loaded.predict(data), clean.predict(data), rtol=1e-10)


@pytest.mark.parametrize("script", sorted(path.name for path in (ROOT / "examples").glob("*.py")))
def test_example_script(script, monkeypatch, capsys):
    monkeypatch.chdir("examples")
    runpy.run_path(script)
    assert SCRIPTS[script] in capsys.readouterr().out


def test_shell_example(monkeypatch):
    monkeypatch.chdir("examples")
    assert "ref,sx,new,sy,prediction,low,high" in shell("sh shell.sh")
