"""The table of `compare`: its options, and names that stay text in every format."""

import re
import shutil
import subprocess
import zipfile
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from markdown_it import MarkdownIt
from python_calamine import CalamineWorkbook

import leastwise as lw

random = np.random.default_rng(3)
DATA = pd.DataFrame(
    {"x": random.normal(size=1200), "z": random.normal(size=1200), "firm": np.arange(1200) % 40}
).assign(g=list("abc") * 400, year=np.arange(1200) // 100)
DATA["y"] = 1 - 0.5 * DATA.x + 0.05 * DATA.z + random.normal(size=1200)
AWKWARD = [
    "=1+1", "@SUM(A1)", "<r><t>a</t></r>", "<b>&amp;</b>", r"\input{x} 50% #1 a_b^2~", "[1] *a* `b` | $c$",
    "http://example.org", "β₁ ≥ ΔΩ² µ éąþ -- \"q\"", "_x000D_",
]  # fmt: skip


@pytest.fixture(scope="module")
def fits():
    return lw.ols("y ~ x + z", DATA), lw.ols("y ~ x*z + g", DATA, cluster="firm")


def rows(comparison):
    """Each row of the table by its name. The row beneath a term is under that name and a prime."""
    found, name = {}, ""
    for first, *cells in comparison.sheet().rows:
        name = first or f"{name}'"
        found[name] = cells
    return found


def terms(comparison):
    sheet = comparison.sheet()
    return [row[0] for row in sheet.rows[slice(*sheet.rules)] if row[0]]


def test_numbers_and_stars_are_those_of_statsmodels(fits):
    expected = smf.ols("y ~ x + z", DATA).fit()
    table = rows(lw.compare(*fits, digits=3, stars=True))
    bounds = rows(lw.compare(*fits, digits=2, beneath="interval", level=0.9))
    for name in ("Intercept", "x", "z"):
        stars = "*" * sum(expected.pvalues[name] < np.array([0.1, 0.05, 0.01]))
        assert table[name][0] == f"{expected.params[name]:.3f}{stars}"
        assert table[f"{name}'"][0] == f"({expected.bse[name]:.3f})"
    assert bounds["x'"][0] == "[{:.2f}, {:.2f}]".format(*expected.conf_int(0.1).loc["x"])
    assert table["N"] == ["1,200", "1,200"] and table["R²"][0] == f"{expected.rsquared:.3f}"
    assert table["Covariance"] == ["classical", "clustered (adjusted jackknife)"]
    assert table["Clusters"] == ["", "40 (firm)"]


def test_stars_use_each_terms_own_degrees_of_freedom():
    fit = lw.ols("y ~ z", DATA, cluster="g")
    p = fit.table().loc["z", "p"]
    assert rows(lw.compare(fit, stars=[p * 1.01, p * 0.99]))["z"][0].count("*") == 1


def test_each_grouping_has_its_count():
    fit = lw.ols("y ~ x", DATA, cluster=["firm", "year"])
    assert rows(lw.compare(fit))["Clusters"] == ["40 (firm), 12 (year)"]
    assert rows(lw.compare(lw.ols(DATA.x, DATA.y, cluster=DATA.index)))["Clusters"] == ["1,200"]


def test_terms_are_chosen_ordered_and_labelled(fits):
    levels = [name for name in fits[1].names if name.startswith("g")]
    assert terms(lw.compare(*fits, keep=["g", "x"])) == [*levels, "x"]
    assert terms(lw.compare(*fits, keep=["g", "x"], drop=levels[0])) == [levels[1], "x"]
    labels = {"x": "Schooling", "g": "Region", "y": "Wage", "(2)": "Full"}
    table = lw.compare(*fits, drop=["Intercept", "z"], labels=labels)
    assert sorted(terms(table)) == ["Region: b", "Region: c", "Schooling", "Schooling × z"]
    assert rows(table)["Response"] == ["Wage", "Wage"] and table.sheet().header[2] == "Full"


def test_statistics_are_chosen_with_their_notes(fits):
    table = lw.compare(*fits, keep="x", beneath="none", statistics=["adjusted_r2", "nobs"])
    assert [*rows(table)] == ["Estimator", "Response", "x", "Adjusted R²", "N"]
    assert not table.sheet().footer


def test_a_small_number_is_never_shown_as_zero():
    fit = lw.ols("y ~ I(x * 1e7)", DATA)
    assert rows(lw.compare(fit, digits=3))[fit.names[1]] == [f"{fit.slopes[0]:.1e}"]


def test_fits_without_pvalues_or_errors_say_so(fits):
    aliased = lw.ols("y ~ x + I(2*x)", DATA, collinear="drop")
    table = lw.compare(aliased, lw.ridge("y ~ x", DATA, alpha=1), stars=True)
    assert "*" not in rows(table)["x"][1] and rows(table)["x'"][1] == ""
    assert "has no p-values" in str(table) and "NaN marks" in str(table)


def test_many_fits_have_a_column_each(fits):
    quartiles = lw.quantile("y ~ x", DATA, q=[0.25, 0.75])
    assert [*lw.compare(quartiles).fits] == ["q=0.25", "q=0.75"]
    table = lw.compare(mean=fits[0], tails=quartiles, digits=2)
    assert [*table.fits] == ["mean", "tails, q=0.25", "tails, q=0.75"]
    assert rows(table)["x"][1:] == [f"{slope:.2f}" for slope in quartiles.coef[:, 1]]


def test_a_fit_may_have_the_name_of_an_option(fits):
    assert [*lw.compare(level=fits[0], log=fits[1], digits=2).fits] == ["level", "log"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep": ["intercept"]}, "Did you mean 'Intercept'"),
        ({"drop": "w"}, "drop: no fit has a term 'w'"),
        ({"keep": "x", "drop": "x"}, "no term to show"),
        ({"keep": [1]}, "not a list of names"),
        ({"labels": {"w": "W"}}, "labels: no fit has a term 'w'"),
        ({"labels": ["x"]}, "must map names"),
        ({"digits": -1}, "decimal places"),
        ({"digits": 2.5}, "decimal places"),
        ({"stars": [5]}, "p-values such as"),
        ({"beneath": "t"}, "Choose from"),
        ({"level": 0.9}, "beneath='interval'"),
        ({"level": 90, "beneath": "interval"}, "give 0.95"),
        ({"statistics": ["R2"]}, "Did you mean 'r2'"),
        ({"digit": 3}, "Did you mean 'digits'"),
    ],
)
def test_bad_options_name_the_fix(fits, options, message):
    with pytest.raises(lw.InputError, match=message):
        lw.compare(*fits, **options)


@pytest.mark.parametrize("options", [{"stars": True}, {"beneath": "interval"}])
def test_an_option_that_no_fit_can_honour_is_refused(options):
    with pytest.raises(lw.InputError, match="None of these fits"):
        lw.compare(lw.ridge("y ~ x", DATA, alpha=1), **options)


@pytest.fixture(scope="module")
def awkward():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(1200, len(AWKWARD))), columns=AWKWARD)
    fit = lw.ols(X.assign(x=DATA.x * 1e7), DATA.y)
    return lw.compare(**{AWKWARD[0]: fit, AWKWARD[4]: fit}, digits=3, stars=True)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.cells = set(), []
        self.feed(text[: text.index("</table>")])

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag in ("td", "th"):
            self.cells.append("")

    def handle_data(self, data):
        if self.cells:
            self.cells[-1] += data.strip("\n")


def test_html_and_markdown_render_every_cell_as_it_is(awkward):
    sheet = awkward.sheet()
    for text in (awkward.to_html(), MarkdownIt().enable("table").render(awkward.to_markdown())):
        page = Page(text)
        assert page.cells == [cell for row in (sheet.header, *sheet.rows) for cell in row]
        assert page.tags <= {"div", "table", "thead", "tbody", "tr", "th", "td", "span"}


def test_a_workbook_holds_text_and_numbers_and_no_formula(awkward, tmp_path):
    awkward.to_excel(path := tmp_path / "table.xlsx")
    cells = (
        CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False).to_python()
    )
    fit = awkward.fits[AWKWARD[0]]
    assert cells[0] == ["", AWKWARD[0], AWKWARD[4]]
    assert [row[0] for row in cells[3 : 3 + 2 * len(fit.names) : 2]] == fit.names
    assert cells[3][1] == f"{fit.intercept:.3f}***"
    assert cells[4][1] == pytest.approx(fit.se[0], rel=1e-15)
    with zipfile.ZipFile(path) as archive:
        assert not re.search(rb"<f[ >]|hyperlink", archive.read("xl/worksheets/sheet1.xml"))
        formats = re.findall(r'formatCode="(.*?)"', archive.read("xl/styles.xml").decode())
    assert {"(0.000)", "(0.0E+00)"} <= set(formats)


def test_latex_has_booktabs_rules_and_escapes_names(awkward):
    text = awkward.to_latex()
    assert all(rule in text for rule in (r"\toprule", r"\midrule", r"\bottomrule"))
    assert (
        r"\textbackslash{}input\{x\} 50\% \#1 a\_b" in text and r"$\beta$\textsubscript{1}" in text
    )
    assert r"\times{10^{-8}}{}^{***}$" in text and "$1{,}200$" in text


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(awkward, tmp_path):
    awkward.save(tmp_path / "table.tex")
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout


def test_the_suffix_chooses_the_format(awkward, tmp_path):
    for suffix, text in {"md": awkward.to_markdown(), "html": awkward.to_html()}.items():
        awkward.save(path := tmp_path / f"table.{suffix}")
        assert text in path.read_text(encoding="utf-8")
    with pytest.raises(lw.InputError, match=r"'\.xlsx'"):
        awkward.save(tmp_path / "table.doc")
