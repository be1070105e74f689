"""i() gives a column for each level but its references, and a plot against event time."""

import numpy as np
import pandas as pd
import pytest

import leastwise as lw

close = np.testing.assert_allclose
RNG = np.random.default_rng(0)
ROWS = pd.DataFrame({"t": np.tile([-1000, -3, -2, -1, 0, 1, 2], 20), "x": RNG.normal(size=140)})
ROWS = ROWS.assign(y=ROWS.x + (ROWS.t >= 0) + RNG.normal(size=140), g=np.repeat([*"abcd"], 35))


def dummies(levels):
    return np.equal.outer(ROWS.t.to_numpy(), levels).astype(float)


def drawn(ax, name):
    return next(artist for artist in ax.get_children() if artist.get_gid() == name)


def test_a_reference_is_the_baseline_of_a_category():
    fit = lw.ols("y ~ x + i(t, ref=-1)", ROWS)
    close(fit.coef, lw.ols("y ~ x + C(t, Treatment(-1))", ROWS).coef, rtol=1e-13)
    assert fit.names[3] == "i(t, ref=-1)[T.-3]"
    close(lw.ols("y ~ i(g)", ROWS).coef, lw.ols("y ~ g", ROWS).coef, rtol=1e-13)


@pytest.mark.parametrize(
    ("terms", "levels"),
    [
        ("i(t, x, ref=-1)", [-1000, -3, -2, 0, 1, 2]),
        ("i(t, ref=-1):x", [-1000, -3, -2, 0, 1, 2]),
        ("i(t, I(1 * x), ref=[-1, -1000])", [-3, -2, 0, 1, 2]),
        ("i(t, x)", [-1000, -3, -2, -1, 0, 1, 2]),
    ],
)
def test_slopes_within_levels_leave_out_the_references(terms, levels, tmp_path):
    fit = lw.ols(f"y ~ {terms}", ROWS)
    close(fit.coef, lw.ols(dummies(levels) * ROWS[["x"]].to_numpy(), ROWS.y).coef, rtol=1e-12)
    fit.save(tmp_path / "model.json")
    close(lw.load(tmp_path / "model.json").predict(ROWS), fit.predict(ROWS), rtol=0)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("i(t, ref=7)", "7 is not a level"),
        ("i(t, -1)", "ref=level"),
        ("i(t, base=0)", "ref=level"),
        ("log(i(t))", "must stand alone"),
    ],
)
def test_mistakes_are_named(term, message):
    with pytest.raises(lw.InputError, match=message):
        lw.ols(f"y ~ {term}", ROWS)


@pytest.mark.parametrize("in_file", [False, True])
def test_the_plot_shows_the_table_against_event_time(in_file, tmp_path):
    ROWS.to_csv(file := tmp_path / "rows.csv", index=False)
    fit = lw.ols("y ~ x + i(t, ref=[-1, -1000])", file if in_file else ROWS)
    (ax,), table = fit.plot().axes, fit.table().iloc[2:]
    close(drawn(ax, "estimates").get_data(), [[-3, -2, 0, 1, 2], table.coef])
    close(np.array(drawn(ax, "intervals").get_segments())[..., 1], table[["low", "high"]])
    close(drawn(ax, "references").get_data(), [[-1], [0]])


def test_levels_of_text_are_named_on_the_axis():
    (ax,) = lw.ols("y ~ i(g, x, ref='b')", ROWS).plot(kind="event").axes
    assert [label.get_text() for label in ax.get_xticklabels()] == [*"abcd"]
    with pytest.raises(lw.InputError, match="does not suit"):
        lw.ols("y ~ g", ROWS).plot(kind="event")


def staggered():
    """Units 0 to 3 are never treated. Unit 4 is, but its year is not known."""
    random, unit = np.random.default_rng(1), np.repeat(np.arange(12), 5)
    rows = pd.DataFrame({"unit": unit, "year": np.tile(np.arange(5), 12), "treated": unit > 3})
    rows = rows.assign(g=np.where(unit > 4, 2.0 + unit % 2, np.nan), y=random.normal(size=60))
    return rows.assign(t=np.where(rows.treated, rows.year - rows.g, -1), x=random.normal(size=60))


EVENT_TIME = "where(treated, year - g, -1)"


@pytest.mark.parametrize("form", ["frame", "batches", "file"])
@pytest.mark.parametrize(
    "formula",
    ["y ~ i({}, ref=-1) | unit + year", "y ~ scale(x) + poly({}, 2)", "y ~ x + offset({})",
     "I(y + {}) ~ C(unit % 4)", "y ~ where(x > 0, {}, x)"],
)  # fmt: skip
def test_a_gap_in_a_branch_that_is_not_taken_drops_no_row(formula, form, tmp_path):
    (rows := staggered()).to_csv(path := tmp_path / "rows.csv", index=False)
    data = {"frame": rows, "batches": iter([rows[:20], rows[20:]]), "file": path}[form]
    fit, expected = lw.ols(formula.format(EVENT_TIME), data), lw.ols(formula.format("t"), rows)
    lost = (rows.x[20:25] > 0).sum() if "where" in formula else 5
    assert fit.nobs == 60 - lost and f"(g: {lost})" in " ".join(fit.notes)
    close([fit.coef, fit.se], [expected.coef, expected.se])
    close(fit.predict(rows), expected.predict(rows))


def test_a_branch_that_is_not_taken_is_ignored_in_options_and_margins_too():
    rows = staggered().query("unit != 4")
    fit = lw.ols(f"y ~ x:poly({EVENT_TIME}, 2)", rows.fillna(np.inf), missing="raise")
    close(fit.margins("x", rows), lw.ols("y ~ x:poly(t, 2)", rows).margins("x", rows))
    fit = lw.ols("y ~ x", iter([rows[:20], rows[20:]]), weights=f"4 + {EVENT_TIME}")
    close(fit.coef, lw.ols("y ~ x", rows, weights="4 + t").coef)


def test_a_gap_still_counts_where_anything_else_reads_it():
    rows = staggered()
    assert lw.ols(f"y ~ g + {EVENT_TIME}", rows).nobs == 35
    assert lw.ols("y ~ where(g > 2, x, 0)", rows).nobs == 35
    fit = lw.ols(f"y ~ {EVENT_TIME}", rows, weights="g")
    assert fit.notes == ["25 rows dropped for missing values (g: 25)."]
