import io
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import leastwise as lw
from leastwise.data.files import text


def csv(frame, **options):
    return io.StringIO(pd.DataFrame(frame).to_csv(index=False, **options))


def groups(labels):
    """Four rows for each label, whose mean y is ten times the label's place."""
    places = np.repeat(np.arange(len(labels)), 4)
    return pd.DataFrame(
        {
            "g": np.array(labels)[places],
            "x": np.random.default_rng(0).normal(size=len(places)),
            "y": 10 * places + np.tile([-1, 1, 2, -2], len(labels)),
        }
    )


@pytest.mark.parametrize(
    "spellings",
    [("0.5", "0,5"), ("2024-01-15", "15/01/2024"), ("2024-01-15 00:00:00", "2024-01-15")],
)
def test_files_that_spell_a_level_differently_are_refused(spellings):
    for formula, cluster in [("y ~ C(g)", None), ("y ~ x | g", None), ("y ~ x", "g")]:
        with pytest.raises(lw.InputError, match="one level could count as two"):
            lw.ols(formula, [csv(groups([own])) for own in spellings], cluster=cluster)


SPELLINGS = [
    ["1.0", "1.1", "1.10", "1.2"],
    ["001", "01", "1", "10"],
    ["+1", "1", "1.0", "1.00", "1e0"],
    ["0.10000000000000000001", "0.10000000000000000002", "7"],
]


@pytest.mark.parametrize("labels", SPELLINGS)
def test_labels_are_the_text_as_written(labels, tmp_path):
    lw.ols("y ~ 0 + C(g)", csv(groups(labels))).save(tmp_path / "model.json")
    fit = lw.load(tmp_path / "model.json")
    assert list(fit.names) == [f"C(g)[{label}]" for label in labels]
    for place, label in enumerate(labels):
        assert fit.predict(csv({"g": [label]})) == pytest.approx(10 * place)


@pytest.mark.parametrize("labels", SPELLINGS)
def test_clusters_and_folds_are_the_text_as_written(labels):
    data = groups(labels)
    assert_allclose(
        lw.ols("y ~ x", csv(data), cluster="g").se, lw.ols("y ~ x", data, cluster="g").se
    )
    assert_allclose(
        lw.ridge("y ~ x", csv(data), folds="g").coef, lw.ridge("y ~ x", data, folds="g").coef
    )


@pytest.mark.parametrize(("labels", "unseen"), [(["1.1", "1.2"], "1.10"), (["1", "2"], "01")])
def test_another_spelling_is_an_unseen_level(labels, unseen):
    with pytest.raises(lw.InputError, match=f"'{unseen}' in data row 1"):
        lw.ols("y ~ C(g)", csv(groups(labels))).predict(csv({"g": [unseen]}))


@pytest.mark.parametrize("levels", [[10, 4, -6], [10.0, 4.0, 6.5], [4, 1e-5, 1e-4], [True, False]])
@pytest.mark.parametrize("term", ["C(g)", "C(g, Poly)", "C(g, Treatment({first}))"])
def test_plain_numbers_give_the_frames_model(levels, term):
    data, formula = groups(levels), "y ~ x + " + term.format(first=levels[0])
    fit, expected = lw.ols(formula, csv(data)), lw.ols(formula, data)
    assert fit.names == expected.names
    assert_allclose(fit.coef, expected.coef, atol=1e-12)
    assert_allclose(fit.predict(data), expected.predict(csv(data)), atol=1e-12)


def test_a_file_of_floats_shares_its_levels_with_a_file_of_integers():
    data = groups([4, 6, 10]).sample(frac=1, random_state=0)
    files = [csv(data[:6]), csv(data[6:].astype(float))]
    assert lw.ols("y ~ C(g)", files).names == lw.ols("y ~ C(g)", data).names


@pytest.mark.parametrize("copies", [1, 2000])
@pytest.mark.parametrize("kinds", [(int, float), (float, int)])
def test_floats_and_integers_in_one_file_share_their_levels(kinds, copies, monkeypatch):
    monkeypatch.setattr(text, "CHUNK_BYTES", 2**16)
    monkeypatch.setattr(text, "_WHOLE_BYTES", 0)
    data = pd.concat([groups([4, 6, 10, -1])] * copies)
    first, second = (data.astype({"g": kind}) for kind in kinds)
    joined = csv(first).read() + csv(second, header=False).read()
    for formula, options in ("y ~ C(g)", {}), ("y ~ x", {"cluster": "g"}):
        fit = lw.ols(formula, io.StringIO(joined), **options)
        assert_allclose(fit.se, lw.ols(formula, pd.concat([data, data]), **options).se)


def test_a_cluster_is_the_same_in_text_as_in_parquet(tmp_path):
    data = groups([4, 6, 10, -1]).sample(frac=1, random_state=0)
    data[:8].to_csv(tmp_path / "1.csv", index=False)
    data[8:].to_parquet(tmp_path / "2.parquet", index=False)
    assert_allclose(
        lw.ols("y ~ x", tmp_path / "*", cluster="g").se, lw.ols("y ~ x", data, cluster="g").se
    )


def test_levels_that_are_numbers_match_any_spelling():
    fit = lw.ols("y ~ C(g)", groups([1, 1.1, 20]))
    assert_allclose(fit.predict(csv({"g": ["01", "1.10", "20.00"]})), [0, 10, 20], atol=1e-12)


@pytest.mark.parametrize("regions", [["AS", "EU", "NA"], ["APAC", "EMEA", "NA"]])
def test_na_among_codes_must_be_settled(regions):
    data = groups(regions)
    for call in (
        lambda: lw.ols("y ~ g", csv(data)),
        lambda: lw.ols("y ~ C(g)", csv(data, quoting=1)),
        lambda: lw.ols("y ~ x", csv(data), cluster="g"),
        lambda: lw.ols(
            "y ~ x + g", csv(data.assign(x=data.x.astype(str).mask(data.index == 0, "NA")))
        ),
    ):
        with pytest.raises(lw.InputError, match=r"data row 9 .*'g' is 'NA'.*na=''"):
            call()
    assert lw.ols("y ~ g", lw.scan(csv(data), na="NA")).nobs == 8
    fit = lw.ols("y ~ g", lw.scan(csv(data), na=""))
    assert_allclose(fit.predict(csv({"g": ["NA"]})), [20])


def test_na_is_found_in_another_chunk_or_file_than_the_codes(monkeypatch):
    monkeypatch.setattr(text, "CHUNK_BYTES", 2**12)
    monkeypatch.setattr(text, "_WHOLE_BYTES", 0)
    data = groups(["NA"] * 200 + ["SA"] * 200)
    for source in (csv(data), [csv(data[:800]), csv(data[800:])], csv(data[::-1])):
        with pytest.raises(lw.InputError, match="'g' is 'NA'"):
            lw.ols("y ~ g", source)


@pytest.mark.parametrize("labels", [["F", "M"], ["NO", "YES"], ["A", "AB", "B"], ['"CA"', '"NY"']])
def test_na_is_a_gap_among_other_labels_and_in_what_r_writes(labels):
    content = csv(groups([*labels, "NA"]), quoting=3)
    assert lw.ols("y ~ g", content).nobs == 4 * len(labels)


def test_prediction_takes_na_as_a_gap_if_it_is_no_level():
    fit = lw.ols("y ~ g", groups(["AS", "EU"]))
    assert_allclose(fit.predict(csv({"g": ["EU", "NA"]})), [10, np.nan])
    with pytest.raises(lw.InputError, match="'g' is 'NA'"):
        fit.update(csv(groups(["EU", "NA"])))


@pytest.mark.parametrize("typed", ["NORTH", "North.", "Ｎｏｒｔｈ", "North "])
def test_levels_that_look_alike_are_pointed_out(typed):
    data = {"g": ["North", "North", typed, "a", "A"], "y": [1, 2, 3, 4, 5]}
    (note,) = lw.ols("y ~ g", data).notes
    assert "look alike" in note and repr(typed) in note and "'a'" not in note


def test_labels_with_decimal_commas_are_ordered_and_matched_by_value():
    data, style = groups([0.125, 2, 2.5, 10.25]), {"sep": ";", "decimal": ","}
    fit = lw.ols("y ~ C(g)", csv(data, **style))
    assert fit.names[1:] == ["C(g)[T.2,0]", "C(g)[T.2,5]", "C(g)[T.10,25]"]
    assert_allclose(fit.coef, [0, 10, 20, 30], atol=1e-12)
    assert list(lw.ols("y ~ x", csv(data, **style), by="g").keys) == [0.125, 2, 2.5, 10.25]
    forms = [data.copy, lambda: csv(data), lambda: csv(data, **style)]
    for formula, by in (("y ~ C(g)", None), ("y ~ x | g", None), ("y ~ x", "g")):
        expected = lw.ols(formula, data, by=by).predict(data)
        for fitted, new in permutations(forms, 2):
            assert_allclose(lw.ols(formula, fitted(), by=by).predict(new()), expected, atol=1e-12)


def test_a_comma_that_may_mark_thousands_is_no_decimal_mark():
    fit = lw.ols("y ~ x | g", groups([1, 1000]))
    assert np.isnan(fit.predict(csv({"g": ["1,000"], "x": [0]}))).all()


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2025-03-29 00:30:15", periods=3, tz="Europe/Paris"),
        pd.period_range("2024-11", periods=3, freq="M"),
        pd.period_range("2024Q3", periods=3, freq="Q"),
    ],
)
def test_zones_and_periods_match_their_text(times):
    data = groups([0, 1, 2]).assign(g=times.repeat(4))
    for formula, by in (("y ~ C(g)", None), ("y ~ x | g", None), ("y ~ x", "g")):
        fit = lw.ols(formula, data, by=by)
        for found in (fit.predict(csv(data)), lw.ols(formula, csv(data), by=by).predict(data)):
            assert_allclose(found, fit.predict(data), atol=1e-12, equal_nan=False)


def test_a_stated_format_of_dates_applies_to_labels():
    data = groups(pd.to_datetime(["2023-12-28", "2024-01-15", "2024-02-03"]))

    def files():
        parts = [csv(part, date_format="%d/%m/%Y") for part in (data[:6], data[6:])]
        return lw.scan(parts, dates="%d/%m/%Y")

    fit = lw.ols("y ~ C(g)", files())
    assert fit.names[1:] == ["C(g)[T.2024-01-15]", "C(g)[T.2024-02-03]"]
    assert_allclose(fit.coef, [0, 10, 20], atol=1e-12)
    as_written = lw.ols("y ~ C(g)", csv(data, date_format="%d/%m/%Y"))
    for other in (fit, as_written, lw.ols("y ~ x | g", data), lw.ols("y ~ x", data, by="g")):
        assert_allclose(other.predict(files()).reshape(3, 4).mean(1), [0, 10, 20], atol=1e-12)
