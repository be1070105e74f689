"""Figures show the fit's own numbers, for any fit and any number of rows."""

import pickle
import warnings

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import leastwise as lw
from leastwise.data.sources import MemorySource
from leastwise.results.plots.kinds import draw_all, save_plot

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 4)) * [1, 2, 3, 4]
Y = X @ [1, -1, 0.5, 0] + RNG.normal(size=40)
WIDE = RNG.normal(size=(8, 30))
FRAME = pd.DataFrame({"x": RNG.uniform(1, 9, 40), "y": Y, "s": RNG.uniform(0.5, 1, 40)})
close = np.testing.assert_allclose


def points(ax):
    return np.asarray(next(c for c in ax.collections if c.get_gid() == "rows").get_offsets()).T


def line(ax, name):
    return next(line for line in ax.lines if line.get_label().startswith(name)).get_data()


@pytest.mark.parametrize("terms", ["x", "log(x)", "poly(x, 3)"])
def test_curve_and_bands_are_the_fits_own_against_the_raw_column(terms):
    frame = FRAME.assign(y=FRAME.y.mask(FRAME.index == 3))
    fit = lw.ols(f"y ~ {terms}", frame)
    (ax,) = fit.plot(frame).axes
    close(points(ax), frame.dropna()[["x", "y"]].T)
    x, curve = line(ax, "Fit")
    close(curve, fit.predict({"x": x}))
    close(line(ax, "95% prediction")[1], fit.interval({"x": x})[:, 0])
    band = ax.collections[1].get_paths()[0].vertices[:, 1]
    close(np.unique(band), np.unique(fit.interval({"x": x}, "confidence")))


def test_dates_get_a_date_axis():
    frame = FRAME.assign(day=pd.date_range("2024-01-01", periods=40))
    fit = lw.ols("y ~ day", frame)
    (ax,) = fit.plot(frame).axes
    assert (
        ax.xaxis.get_major_formatter().format_data_short(points(ax)[0, 0]).startswith("2024-01-01")
    )
    close(line(ax, "Fit")[1][[0, -1]], fit.predict(frame)[[0, -1]])


def test_tls_has_bars_both_ways_and_residuals_that_sum_to_chi2():
    fit = lw.tls("y ~ x", FRAME, sigma_x="s", sigma_y=2.0, rho=0.3)
    across, up = (np.array(c.get_segments()) for c in fit.plot(FRAME).axes[0].containers[0][2])
    close(np.ptp(across[..., 0], axis=1), 2 * FRAME.s)
    close(np.ptp(up[..., 1], axis=1), 4)
    close(np.sum(points(fit.plot(FRAME, kind="residuals").axes[1])[1] ** 2), fit.chi2)


def test_per_row_arrays_are_asked_for_again():
    sizes = np.full(X.shape, 0.1) * FRAME.s.to_numpy()[:, None]
    fit = lw.tls(X, Y, sigma_x=sizes, sigma_y=1.0)
    close(np.sum(points(fit.plot(X, Y, sigma_x=sizes).axes[1])[1] ** 2), fit.chi2)
    with pytest.raises(lw.InputError, match="here too"):
        fit.plot(X, Y)


def test_diagnostics_agree_with_diagnose():
    fit = lw.ols(X, Y, weights=FRAME.s)
    axes = fit.plot(X, Y, weights=FRAME.s).axes
    close(points(axes[0]), [fit.predict(X), fit.residuals(X, Y)])
    (h, r), expected = points(axes[3]), fit.diagnose(X, Y, weights=FRAME.s)
    close(h, expected.leverage)
    close(r**2 * h / (1 - h) / fit.rank, expected.cooks_distance)
    assert len(lw.ols(X, Y).plot(X[:9], Y[:9]).axes) == 3


@pytest.mark.parametrize(("call", "law"), [(lw.ols, stats.norm), (lw.lad, stats.laplace)])
def test_quantiles_are_those_of_the_estimators_noise(call, law):
    close(points(call(X, Y).plot(X, Y).axes[1])[0], law.ppf((np.arange(40) + 0.5) / 40))


def test_many_rows_are_all_counted_in_two_picklable_passes(monkeypatch):
    x, y = np.random.default_rng(1).normal(size=(2, 300_000))
    y[77] = 40
    fit, run, passes = lw.ols(x, y), MemorySource.run, []

    def sent(source, task):
        passes.append(pickle.loads(pickle.dumps(task)))
        return run(source, passes[-1])

    monkeypatch.setattr(MemorySource, "run", sent)
    ax = fit.plot(x, y).axes[0]
    assert len(passes) == 2 and ax.images[0].get_array().sum() == len(x)
    close(points(ax)[:, points(ax)[1].argmax()], [x[77], 40], atol=0.2)
    expected, found = points(fit.plot(x, y, kind="residuals").axes[1])
    close(found[abs(expected) < 3], expected[abs(expected) < 3], atol=0.06)


AWKWARD = {
    "three rows": (X[:3, 0], Y[:3]),
    "constant y": (X[:, 0], np.ones(40)),
    "collinear": (X[:, [0, 0, 1]], Y),
    "wide": (WIDE, Y[:8]),
    "targets": (X[:, :2], np.c_[Y, -Y]),
}
REFUSED = [(call, "targets") for call in (lw.bayes, lw.tls, lw.lad)]
REFUSED += [(lw.tls, "collinear"), (lw.tls, "wide")]


@pytest.mark.parametrize("case", AWKWARD)
@pytest.mark.parametrize("call", [lw.ols, lw.ridge, lw.pcr, lw.bayes, lw.tls, lw.lad])
def test_awkward_fits_have_all_their_figures(call, case):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lw.FitWarning)
        try:
            fit = call(*AWKWARD[case])
        except lw.InputError:
            assert (call, case) in REFUSED
            return
    figures = dict(draw_all(fit, *AWKWARD[case], {}))
    y = AWKWARD[case][1]
    close(points(figures["The data and the fit"].axes[0])[1], y.reshape(len(y), -1)[:, 0])


def test_refusals_list_what_is_available(tmp_path):
    fit = lw.ols(X, Y)
    for kind, cause in {"fit": "needs the data", "path": "not suit", "pie": "not known"}.items():
        with pytest.raises(lw.InputError, match=f"{cause}.*'coefficients'.*'residuals'"):
            fit.plot(kind=kind)
    with pytest.raises(lw.InputError, match="Did you mean 'sigma'"):
        fit.plot(X, Y, sigmas=1)
    with pytest.raises(lw.InputError, match=r"\.png"):
        save_plot(fit.plot(), tmp_path / "plot.doc")
    save_plot(fit.plot(), tmp_path / "plot.PDF")
    assert [file.read_bytes()[:4] for file in tmp_path.iterdir()] == [b"%PDF"]


def test_names_stay_text_and_matplotlib_is_left_as_it_was(tmp_path):
    before = dict.copy(matplotlib.rcParams)
    frame = pd.DataFrame(X, columns=["_a", r"$\bad{$", "<script>", "c\x1b"])
    fit = lw.ridge(frame, Y, alpha=1.0)
    figure = fit.plot()
    assert {"_a", r"c\x1b"} < {text.get_text() for text in figure.legends[0].get_texts()}
    assert figure._repr_png_().startswith(b"\x89PNG") and figure.canvas.manager is None
    fit.report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert page.count('src="data:image/png') == page.count("src=") == 3
    assert "<script" not in page and "&lt;script&gt;" in page
    assert dict.copy(matplotlib.rcParams) == before


def test_a_mean_alone_has_one_fitted_value():
    fitted = points(lw.ols("y ~ 1", FRAME).plot(FRAME).axes[0])[0]
    close(np.unique(fitted), [Y.mean()])


def labelled(ax):
    return [text.get_text() for text in ax.texts]


@pytest.mark.parametrize("call", [lw.ols, lw.ridge, lw.pcr, lw.bayes])
def test_a_users_axes_get_the_first_panels_and_nothing_else_changes(call):
    fit, figure = call(X, Y), Figure(figsize=(3, 2))
    left, right = figure.subplots(1, 2)
    assert fit.plot(ax=left) is figure and left.lines and not right.lines
    fit.plot(X, Y, kind="residuals", ax=right)
    close(points(right), [fit.predict(X), fit.residuals(X, Y)])
    assert len(figure.axes) == 2 and not figure.legends and figure.get_figwidth() == 3


def test_log_axes_show_a_logged_response_in_its_own_units():
    frame = FRAME.assign(y=np.exp(Y / 4))
    fit = lw.ols("log(y) ~ log(x)", frame)
    (ax,) = fit.plot(frame, log=True).axes
    assert (ax.get_xscale(), ax.get_yscale(), ax.get_ylabel()) == ("log", "log", "y")
    close(points(ax), frame[["x", "y"]].T)
    x, curve = line(ax, "Fit")
    close(curve, np.exp(fit.predict({"x": x})))


@pytest.mark.parametrize("rows", [50, 20_000])
def test_log_axes_count_the_rows_that_they_leave_out(rows):
    x = np.r_[0, 0, np.geomspace(0.01, 100, rows)]
    y = 1 + x + np.sin(np.arange(len(x))) / 10
    ax = lw.ols(x, y).plot(x, y, log="x").axes[0]
    assert "2 rows at or below zero" in ax.get_title("right") and ax.get_xlim()[0] > 1e-3


@pytest.mark.parametrize("rows", [12, 200_000])
def test_outliers_are_named_as_their_user_knows_them(rows, tmp_path):
    x = np.arange(float(rows))
    frame = pd.DataFrame({"x": x, "y": x + np.sin(x), "id": np.char.add("s", x.astype(str))})
    assert not labelled(lw.ols("y ~ x", frame).plot(frame).axes[0])
    frame.loc[rows - 5, "y"] += 30
    frame.to_parquet(path := tmp_path / "rows.parquet")
    fit = lw.ols("y ~ x", frame)
    assert labelled(fit.plot(frame.set_index(frame.index + 100)).axes[0]) == [f"{rows + 95}"]
    assert labelled(fit.plot(path).axes[0]) == [f"{rows - 4}"]
    names = labelled(fit.plot(path, kind="residuals", labels="id", outliers=3).axes[0])
    assert len(names) == 3 and names[0] == f"s{rows - 5}.0"
    assert not labelled(fit.plot(frame, outliers=0).axes[0])


def test_compared_fits_share_a_plot_in_the_columns_units():
    frame = FRAME.assign(y=np.exp(Y / 4))
    plain, logged = lw.lad("y ~ x", frame), lw.ols("log(y) ~ x", frame)
    both = lw.compare(plain=plain, logged=logged)
    figure = both.plot(frame)
    (x, first), (_, second) = (curve.get_data() for curve in figure.axes[0].lines)
    close([first, second], [plain.predict({"x": x}), np.exp(logged.predict({"x": x}))])
    assert [text.get_text() for text in figure.legends[0].get_texts()][:2] == ["plain", "logged"]
    close(
        [dots.get_xdata() for dots in both.plot().axes[0].lines[:2]], [plain.slopes, logged.slopes]
    )


@pytest.mark.parametrize("log", [False, "y"])
def test_agreement_has_bland_and_altmans_limits(log):
    frame = FRAME.assign(y=FRAME.x * FRAME.s)
    (ax,) = lw.tls("y ~ x", frame).plot(frame, kind="agreement", log=log).axes
    gaps, back = (np.log(frame.s), np.exp) if log else (frame.y - frame.x, np.positive)
    close(points(ax), [(frame.x + frame.y) / 2, back(gaps)])
    expected = back(gaps.mean() + stats.norm.ppf([0.5, 0.025, 0.975]) * gaps.std())
    close([own.get_ydata()[0] for own in ax.lines[1:4]], expected)


def test_an_option_that_a_plot_cannot_honour_is_refused():
    fit = lw.ols(X, Y)
    for options in ({"log": True}, {"outliers": 2}, {"labels": "id"}, {"ax": 3}, {"log": "z"}):
        with pytest.raises(lw.InputError, match=next(iter(options))):
            fit.plot(**options)
    with pytest.raises(lw.InputError, match="Give log='x'"):
        fit.plot(X, Y, log="y")


def test_rows_are_plotted_with_their_fixed_effects():
    frame = FRAME.assign(g=np.arange(40) % 4)
    fit, dummies = lw.ols("y ~ x | g", frame), lw.ols("y ~ x + C(g)", frame)
    expected = [dummies.predict(frame), dummies.residuals(frame)]
    close(points(fit.plot(frame).axes[0]), expected)
    close(points(fit.plot(frame, kind="fit").axes[0]), [expected[0], frame.y])
    x, groups = frame.x.to_numpy(), frame.g.to_numpy()
    close(points(lw.ols(x, Y, absorb=groups).plot(x, Y, absorb=groups).axes[0]), expected)


@pytest.mark.filterwarnings("ignore::leastwise.FitWarning")
def test_an_unbounded_interval_among_compared_fits_runs_across_the_panel():
    data = FRAME.assign(z=np.arange(40) % 2, x=np.arange(40) // 2 + np.arange(40) % 2 / 100)
    plain, weak = lw.ols("y ~ x", data), lw.iv("y ~ 1 | x ~ z", data)
    assert weak.confint()[1].tolist() == [-np.inf, np.inf]
    (ax,) = lw.compare(plain, weak).plot().axes
    bounded, unbounded = (own.get_segments()[0][:, 0] for own in ax.collections)
    close([bounded, unbounded], [plain.confint()[1], ax.get_xlim()])
    assert lw.compare(lw.ridge(X, Y, alpha=1)).plot().axes[0].get_xlabel() == "Coefficient"
