"""A whole calibration gives what its parts give one by one, from any container, to any file."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from python_calamine import CalamineWorkbook

import leastwise as lw

RNG = np.random.default_rng(0)
CONC = np.repeat([1.0, 2, 5, 10, 20], 2)
ONE = pd.DataFrame({"conc": CONC, "signal": (1 + 10 * CONC) * RNG.normal(1, 0.02, 10)})
TWO = pd.concat([ONE.assign(metal="Pb"), ONE.assign(metal="Cd", conc=3 * CONC)], ignore_index=True)
NEW = pd.DataFrame({"id": ["a", "b", "a", "b", "c"], "signal": [50.0, 150, 52, np.nan, 300]})
ENDS = ["conc", "low", "high"]
pytestmark = pytest.mark.filterwarnings("ignore:Some readings lie outside")


@pytest.mark.parametrize("weights", [None, "1/conc^2"])
@pytest.mark.parametrize(
    "formula", ["signal ~ conc", "signal ~ poly(conc, 2)", "log(signal) ~ log(conc)"]
)
@pytest.mark.filterwarnings("ignore:The limits are measured")
def test_tables_hold_what_invert_limits_and_check_give(formula, weights):
    fit = lw.ols(formula, ONE, weights=weights)
    found = lw.calibrate(fit, ONE, NEW, sample="id", dilution=10, level=0.9, alpha=0.01)
    expected = fit.invert([51, 150, 300], replicates=[2, 1, 1], level=0.9)
    assert_allclose(found.results[ENDS].T, 10 * np.array(expected))
    assert found.results.flag.tolist() == ["", "", "above the standards"]
    assert found.results[["id", "readings"]].to_numpy().tolist() == [["a", 2], ["b", 1], ["c", 1]]
    assert_allclose(found.standards.recovery, 100 * fit.invert(ONE.signal).x / CONC)
    (curve,) = found.curves.itertuples()
    assert curve.lack_of_fit_p == pytest.approx(fit.check(ONE).pvalue["lack_of_fit"])
    assert_allclose(curve[-3:], fit.limits(alpha=0.01))


def test_each_analyte_is_read_on_its_own_curve():
    lone = pd.DataFrame({"conc": [1.0], "signal": [5.0], "metal": ["Hg"]})
    standards = pd.concat([TWO, lone])
    with pytest.warns(lw.FitWarning):
        fits = lw.ols("signal ~ conc + I(conc^2)", standards, by="metal")
    new = pd.DataFrame({"id": "a", "metal": ["Pb", "Cd", "Hg", "Zn", "As"], "signal": 50.0})
    with pytest.warns(lw.FitWarning, match="3 unknowns"):
        found = lw.calibrate(fits, standards, new, sample="id")
    alone = np.array(lw.ols("signal ~ conc + I(conc^2)", ONE).invert(50))
    assert_allclose(found.results[ENDS][:2], [alone, 3 * alone])
    assert found.results.flag.tolist() == ["", "", *["no curve"] * 3]
    assert any(note.startswith("Hg: There is no curve") for note in found.notes)


def test_low_results_are_flagged_by_the_limits_for_their_own_replicates():
    fit = lw.ols("signal ~ conc", ONE)
    limit = fit.limits(replicates=4)
    readings = fit.predict({"conc": np.outer([limit[0], limit[2]], [0.99, 1.01]).ravel()})
    flags = lw.calibrate(fit, ONE, {"signal": readings}, replicates=4).results.flag
    verdicts = [flag.replace("below the standards", "").strip("; ") for flag in flags]
    assert verdicts == ["not detected", *["below the quantification limit"] * 2, ""]


def test_unknowns_may_lie_among_the_standards_in_any_container(tmp_path):
    both = pd.concat([ONE, NEW.dropna()], ignore_index=True)
    both.to_csv(path := tmp_path / "run.csv", index=False)
    expected = lw.calibrate(lw.ols("signal ~ conc", ONE), ONE, NEW, sample="id").results
    for data in (both, path, pl.from_pandas(both), pl.scan_csv(path)):
        found = lw.calibrate(lw.ols("signal ~ conc", data), data, sample="id")
        pd.testing.assert_frame_equal(found.results, expected)


def test_an_unknown_without_a_reading_is_flagged_among_the_standards_too():
    blank = pd.DataFrame({"signal": [np.nan]})
    both = pd.concat([ONE, blank, NEW[:4]], ignore_index=True)
    with pytest.warns(lw.FitWarning, match="1 unknown"):
        results = lw.calibrate(lw.ols("signal ~ conc", both), both).results
    assert results.id.tolist() == ["a", "b", "a", "b"]
    assert results.flag.tolist() == ["", "", "", "no reading"]


def test_a_column_of_errors_is_the_readings_own_or_lies_between_the_standards():
    standards = ONE.assign(sd=0.1 + 0.2 * CONC)
    fit = lw.ols("signal ~ conc", standards, sigma="sd")
    found = lw.calibrate(fit, standards, {"signal": [50, 80], "sd": [3, np.nan]}).results
    expected = fit.invert([50, 80], sigma=[3, 0.1 + 0.2 * found.conc[1]])
    assert_allclose(found[ENDS].T, expected)


def test_text_stays_text_in_every_file(tmp_path):
    names = ["=1+1", "007", "<r>x</r>", "<script>"]
    (path := tmp_path / "new.csv").write_text(
        "id;signal\n" + "".join(f"{name};50,5\n" for name in names)
    )
    found = lw.calibrate(lw.ols("signal ~ conc", ONE), ONE, path)
    found.save(tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().splitlines()[1].startswith("'=1+1;50,5;1;4,")
    found.save(tmp_path / "out.xlsx")
    book = CalamineWorkbook.from_path(tmp_path / "out.xlsx")
    assert book.sheet_names == ["Results", "Standards", "Curves", "Notes"]
    _, *rows = book.get_sheet_by_name("Results", load_merged_cells=False).to_python()
    assert [row[0] for row in rows] == names
    assert rows[0][3] == pytest.approx(found.results.conc[0], rel=1e-15)
    found.report(tmp_path / "out.html")
    page = (tmp_path / "out.html").read_text(encoding="utf-8")
    assert "<script" not in page and "recovery" in page and "data:image/png" in page


def test_what_cannot_be_calibrated_is_refused():
    fit = lw.ols("signal ~ conc", ONE)
    refusals = {
        "fit first": lambda: lw.calibrate("signal ~ conc", ONE, NEW),
        "fitted to 10 rows": lambda: lw.calibrate(fit, ONE[:6], NEW),
        "other values of 'conc'": lambda: lw.calibrate(fit, ONE.assign(conc=1000 * CONC), NEW),
        "no column 'signal'": lambda: lw.calibrate(fit, ONE, {"area": [1]}),
        "no column 'name'": lambda: lw.calibrate(fit, ONE, NEW, sample="name"),
        "not a positive": lambda: lw.calibrate(fit, ONE, NEW, dilution=0),
        "another dilution": lambda: lw.calibrate(fit, ONE, NEW, sample="id", dilution="signal"),
        "no calibration curve": lambda: lw.calibrate(lw.ols("signal ~ conc + metal", TWO), TWO),
    }
    for message, call in refusals.items():
        with pytest.raises(lw.InputError, match=message):
            call()


def test_weights_never_make_a_reading_near_the_blank_free_of_noise():
    fit = lw.ols("signal ~ conc", ONE, weights="1/conc")
    found = lw.calibrate(fit, ONE, {"signal": [0.0, 1.1, 2.0]}).results
    assert_allclose(found[ENDS].T, fit.invert([0.0, 1.1, 2.0], weights=1 / CONC.min()))


@pytest.mark.parametrize("weights", [None, "1/conc^2", "1/signal^2"])
@pytest.mark.parametrize("term", ["I(signal / IS)", "log(signal / IS)"])
@pytest.mark.filterwarnings("ignore:No conc was found")
def test_an_internal_standard_is_as_a_column_of_ratios(term, weights, tmp_path):
    standards, new = ONE.assign(IS=np.linspace(9, 11, 10)), NEW.assign(IS=[9, 10, 11, 10, 0])
    undo = np.log if term.startswith("log") else np.positive
    ratios = [d.assign(r=undo(d.signal / d.IS.where(d.IS > 0))) for d in (standards, new)]
    expected = lw.calibrate(lw.ols("r ~ conc", ratios[0], weights=weights), *ratios, sample="id")
    fit = lw.ols(f"{term} ~ conc", standards, weights=weights)
    pd.concat([standards, new]).to_csv(path := tmp_path / "run.csv", index=False)
    for rows in ((standards, new), (path,)):
        found = lw.calibrate(fit, *rows, sample="id")
        assert_allclose(found.results[[term, *ENDS]], expected.results[["r", *ENDS]])
        assert found.results.flag.tolist() == [*expected.results.flag[:2], "no reading"]
        assert_allclose(found.standards.recovery, expected.standards.recovery)
        assert_allclose(found.curves, expected.curves)
    with pytest.raises(lw.InputError, match="no calibration curve"):
        lw.calibrate(lw.ols("I(signal / conc) ~ conc", standards), standards, new)


@pytest.mark.parametrize("terms", ["I({0})", "I({0}) + I(({0})^2)", "poly({0}, 2)", "sqrt({0})"])
@pytest.mark.parametrize("by", [None, "metal"])
@pytest.mark.filterwarnings("ignore:Below the lowest standard")
def test_a_ratio_of_amounts_is_as_a_column_of_them(terms, by, tmp_path):
    standards = (TWO if by else ONE).assign(added=lambda d: 1 + d.index % 3)
    standards = standards.assign(r=standards.conc, conc=standards.conc * standards.added)
    new = NEW.assign(added=[2, 3, 2, 3, 5], metal="Pb")
    plain, fit = (
        lw.ols("signal ~ " + terms.format(x), standards, weights=f"1/({x})", by=by)
        for x in ("r", "conc/added")
    )
    expected = lw.calibrate(plain, standards, new, sample="id", dilution="10 * added")
    pd.concat([standards, new]).to_csv(path := tmp_path / "run.csv", index=False)
    fit.save(tmp_path / "curve.json")
    for rows in ((None, new), (standards, new), (path,)):
        found = lw.calibrate(lw.load(tmp_path / "curve.json"), *rows, sample="id", dilution=10)
        assert_allclose(found.results[ENDS], expected.results[["r", "low", "high"]])
        assert found.results.flag.tolist() == expected.results.flag.tolist()
        assert_allclose(found.curves.detection, expected.curves.detection)
    assert_allclose(found.standards.recovery, expected.standards.recovery)
    assert_allclose(found.curves.lack_of_fit_p, expected.curves.lack_of_fit_p)
    assert_allclose(*((own["Pb"] if by else own).limits() for own in (fit, plain)))
    with pytest.raises(lw.InputError, match="'added' is not a positive number for unknown 1"):
        lw.calibrate(fit, standards, new.assign(added=np.nan))
