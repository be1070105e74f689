"""docs/api.md lists every option, member, command and flag, and none that does not exist."""

import inspect
import re
from annotationlib import Format, get_annotations
from pathlib import Path
from typing import get_overloads

import pytest

import leastwise as lw
import leastwise.sklearn
from leastwise.cli import app
from leastwise.results.assay.outcome import Calibration
from leastwise.results.comparison import Comparison
from leastwise.support.registry import ESTIMATORS

PAGE = (Path(__file__).parents[1] / "docs" / "api.md").read_text(encoding="utf-8")
FITS = [getattr(lw, name) for name in lw.__all__ if name.endswith("Fit")]
SECTIONS = dict.fromkeys(FITS, "`Fit`") | {
    lw.Fits: "`Fits`",
    Comparison: "Comparisons",
    Calibration: "Calibrations",
}
# What results are made of. Other modules read these, and users have no need to.
INTERNAL = {
    *("encoder", "spec", "solution", "usage", "index", "members", "remarks"),
    *("axes", "projection", "centring", "reduced", "score_norms"),
    *("style", "sheet", "sheets"),
}


def section(title):
    return PAGE.partition(f"\n## {title}\n")[2].partition("\n## ")[0]


def quoted(text):
    return re.findall(r"`([^`\n]+)`", text)


def rows(text):
    """The cells of each table row that begins with code."""
    return [line[2:].split(" | ") for line in text.splitlines() if line.startswith("| `")]


def parameters(call):
    # `compare` takes its options among its fits, so only its first overload names them.
    declared = get_overloads(call)[0] if call is lw.compare else call
    signature = inspect.signature(declared, annotation_format=Format.STRING)
    return signature.parameters.keys() - {"self"}


def calls(text):
    """The parameters that the text gives each function."""
    found = re.findall(r"`(\w+)\(([\w, *]*)\)`", text)
    return {name: set(re.findall(r"\w+", listed)) for name, listed in found}


def members(kind):
    declared = {
        name for base in kind.__mro__ for name in get_annotations(base, format=Format.STRING)
    }
    return {name for name in {*dir(kind), *declared} if not name.startswith("_")} - INTERNAL


@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_estimator_has_just_the_options_that_are_listed_for_it(name):
    listed = {
        option
        for options, estimators, _ in rows(section("Options"))
        if estimators == "all" or name in quoted(estimators)
        for option in quoted(options)
    }
    assert parameters(getattr(lw, name)) == listed


def test_every_public_name_is_listed():
    names = {word.removeprefix("lw.").partition("(")[0] for word in quoted(PAGE)}
    assert {*lw.__all__, *leastwise.sklearn.__all__} - names == set()


def test_functions_are_listed_with_their_parameters():
    functions = {name for name in lw.__all__ if inspect.isfunction(getattr(lw, name))}
    expected = functions - ESTIMATORS.keys() | {"Prior"}
    assert calls(section("Functions")) == {name: parameters(getattr(lw, name)) for name in expected}


@pytest.mark.parametrize("kind", SECTIONS, ids=lambda kind: kind.__name__)
def test_members_are_listed_and_methods_with_their_parameters(kind):
    text = section(SECTIONS[kind])
    methods = {name for name in members(kind) if inspect.isfunction(getattr(kind, name, None))}
    assert members(kind) - methods - set(quoted(text)) == set()
    for name in methods:
        assert calls(text).get(name) == parameters(getattr(kind, name)), name


@pytest.mark.parametrize("title", sorted(set(SECTIONS.values())))
def test_listed_methods_exist(title):
    existing = {name for kind in SECTIONS if SECTIONS[kind] == title for name in members(kind)}
    listed = calls(" ".join(cells[0] for cells in rows(section(title))))
    assert listed and listed.keys() <= existing


def test_the_plots_of_every_estimator_are_listed():
    kinds = {f'"{kind}"' for estimator in ESTIMATORS.values() for kind in estimator.plots}
    assert kinds - set(quoted(section("`Fit`"))) == set()


def test_commands_and_flags_are_listed():
    commands = app.build().commands
    text = section("The command line")
    listed = {word.split()[0] for cells in rows(text) for word in quoted(cells[0])}
    assert {word for word in listed if not word.startswith("-")} == commands.keys()

    flags = {flag for own in commands.values() for each in own.params for flag in each.opts}
    flags = {flag for flag in flags if flag.startswith("--")}
    options = set().union(
        *calls(section("Functions")).values(),
        *(parameters(getattr(lw, name)) for name in ESTIMATORS),
    )
    same_name = {f"--{option.replace('_', '-')}" for option in options}
    own_flags = set(re.findall(r"--[a-z][a-z-]*", text)) - {"--help", "--version"}
    assert flags - same_name - own_flags == set()
    assert own_flags - flags == set()
