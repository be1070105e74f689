"""The manual's examples, and the scripts in examples/, run as they are written."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SCRIPTS = {
    "calibration.py": "is a concentration of 5.",
    "method_comparison.py": "Agreement: χ²(2)",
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_runs_and_shows_its_real_output(page, capsys):
    text, names, printed = page.read_text(encoding="utf-8"), {}, ""
    for language, code in re.findall(r"(?ms)^```(\w*)\n(.*?)^```$", text):
        if language == "python":
            exec(code, names)
            printed = capsys.readouterr().out
        elif language == "sh" and code.startswith("leastwise"):
            printed = shell(code)
        elif language == "output":
            assert code.strip() in printed
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists()


@pytest.mark.parametrize("script", sorted(path.name for path in (ROOT / "examples").glob("*.py")))
def test_example_script(script, monkeypatch, capsys):
    monkeypatch.chdir("examples")
    runpy.run_path(script)
    assert SCRIPTS[script] in capsys.readouterr().out


def test_shell_example(monkeypatch):
    monkeypatch.chdir("examples")
    assert "ref,sx,new,sy,prediction,low,high" in shell("sh shell.sh")
