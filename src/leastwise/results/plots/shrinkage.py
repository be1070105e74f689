"""Ridge and PCR: what α or k does to the coefficients, and to the error on held-out rows."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from scipy import optimize

from leastwise.estimators.pcr import pcr_filters
from leastwise.estimators.ridge import Ridge, ridge_filters
from leastwise.kernels.arrays import Floats
from leastwise.linalg.factor import factor_of
from leastwise.results.fit import Fit
from leastwise.results.plots import style
from leastwise.results.plots.style import BLUE, GREY, PALE, PALETTE, RED, SMALL, Plot, label
from leastwise.rows.moments import column_norms

_PANEL = (4.2, 3.4)
_MARGIN = 1e3  # This far past the squared singular values, the path looks flat.
_PATH_POINTS = 120
_MOST_CURVES = 60  # More would fill the panel.
_MOST_MARKERS = 40  # More would touch.
_MOST_LOADINGS = (16, 12)  # The predictors and components whose labels fit.
_STEEP = 30  # Errors that span more than this factor hide their minimum on a linear axis.


def _values(fit: Fit) -> Floats:
    return fit.singular_values[fit.singular_values > 0]


def _marker(count: int, shape: str = "o") -> dict:
    return {"marker": shape if count <= _MOST_MARKERS else "", "markersize": 4}


def _mark_choice(ax: Axes, value: float, name: str) -> None:
    ax.axvline(value, color=GREY, linestyle="--", linewidth=0.9, label=name)


def _draw_scores(ax: Axes, fit: Fit, t: int, name: str) -> None:
    candidates, scores = fit.path
    order = np.argsort(candidates)
    scores = scores.reshape(len(candidates), -1)[order, t]
    ax.plot(candidates[order], scores, color=BLUE, **_marker(len(scores)))
    if 0 < _STEEP * scores.min() < scores.max():
        ax.set_yscale("log")
    label(ax, name, "Held-out mean squared error")


def _penalty_axis(ax: Axes, alphas: Floats) -> None:
    """A logarithmic axis, with a linear stretch at its start if it must reach zero."""
    if alphas.all():
        ax.set_xscale("log")
    else:
        least = alphas[alphas > 0].min(initial=alphas.max() or 1.0)
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(least)))
    ax.locator_params("x", numticks=6)


def draw_path(fit: Fit) -> Plot:
    """The coefficients against α or, without moments, the degrees of freedom; and the errors."""
    assert isinstance(fit.spec, Ridge)
    schema, moments, values = fit.encoder.schema, fit.solution.moments, _values(fit)
    chosen = np.atleast_1d(fit.alpha)
    ends = np.r_[chosen[chosen > 0], values[-1] ** 2 / _MARGIN, values[0] ** 2 * _MARGIN]
    alphas = np.union1d(np.geomspace(ends.min(), ends.max(), _PATH_POINTS), chosen)
    figure, groups = style.target_panels(fit.targets, 1 + (fit.path is not None), _PANEL)
    named: dict[int, Line2D] = {}
    if moments is not None:
        spectrum = factor_of(moments, schema, fit.spec.standardize).spectrum()
        spreads = column_norms(moments.triangle) / np.sqrt(moments.tally.weight)
        sizes = np.abs(fit.solution.plane.slopes * spreads).max(axis=0)
        largest = np.argsort(-sizes, kind="stable")[:_MOST_CURVES].tolist()
    for t, axes in enumerate(groups):
        if moments is None:
            axes[0].plot(alphas, ridge_filters(values, alphas).sum(axis=0), color=BLUE)
            label(axes[0], "Penalty α", "Effective degrees of freedom")
        else:
            own = spectrum._replace(image=spectrum.image[:, [t]])
            curves = own.slopes(ridge_filters(own.values, alphas)) * spreads
            for j, colour in zip(largest, PALETTE, strict=False):
                (named[j],) = axes[0].plot(alphas, curves[:, j], color=colour, zorder=3)
            for j in largest[len(PALETTE) :]:
                axes[0].plot(alphas, curves[:, j], color=PALE, linewidth=0.7)
            label(axes[0], "Penalty α", "Coefficient × sd of predictor")
        if fit.path is not None:
            _draw_scores(axes[1], fit, t, "Penalty α")
        for ax in axes:
            _penalty_axis(ax, np.asarray(ax.lines[0].get_xdata()))
            name = f"α = {chosen[t]:.3g}" if len(chosen) == 1 else "α of the fit"
            _mark_choice(ax, chosen[t], name)
    if len(figure.axes) == 1:
        figure.set_size_inches(6.2, 4.3)
    style.legend(figure, groups[0], [(line, schema.predictors[j]) for j, line in named.items()])
    return figure


def draw_components(fit: Fit) -> Plot:
    """The errors or, for a k that was given, the variance explained; and the loadings."""
    figure, groups = style.target_panels(fit.targets, 2, (4.4, 3.8))
    shares = np.cumsum((_values(fit) / _values(fit)[0]) ** 2)
    for t, (curve, table) in enumerate(groups):
        k = int(np.atleast_1d(fit.k)[t])
        if fit.path is not None:
            _draw_scores(curve, fit, t, "Components kept")
        else:
            counts = np.arange(1, len(shares) + 1)
            curve.plot(counts, shares / shares[-1], color=BLUE, **_marker(len(shares)))
            label(curve, "Components kept", "Share of X's variance")
        curve.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        _mark_choice(curve, k, f"k = {k}" if len(groups) == 1 else "k of the fit")
        if k:
            _draw_loadings(table, fit, fit.components[: min(k, _MOST_LOADINGS[1])])
        else:
            table.set_axis_off()
    style.legend(figure, groups[0])
    return figure


def _draw_loadings(ax: Axes, fit: Fit, loadings: Floats) -> None:
    names = fit.encoder.schema.predictors
    shown = np.sort(np.argsort(-np.abs(loadings).max(axis=0))[: _MOST_LOADINGS[0]])
    reach = np.abs(loadings).max()
    image = ax.imshow(
        loadings.T[shown], "RdBu_r", aspect="auto", interpolation="nearest", vmin=-reach, vmax=reach
    )
    ax.set_xticks(range(len(loadings)), [str(n + 1) for n in range(len(loadings))])
    ax.set_yticks(range(len(shown)), [style.literal(names[j], 20) for j in shown])
    some = f"The {len(shown)} largest of {len(names):,}" if len(shown) < len(names) else "Predictor"
    label(ax, "Component", some)
    bar = ax.figure.colorbar(image, ax=ax, aspect=30, pad=0.02)
    bar.set_label("Loading", fontsize=SMALL)
    bar.ax.tick_params(labelsize=SMALL)


def _alpha_for(values: Floats, freedom: int) -> float:
    """The α at which ridge uses this many degrees of freedom."""
    if not 0 < freedom < len(values):
        return 0.0 if freedom else np.inf

    def excess(log_alpha: float) -> float:
        return ridge_filters(values, np.exp([log_alpha])).sum() - freedom

    margin = np.log(2 * len(values))  # Beyond it Σf is within a half of its limits.
    low, high = 2 * np.log(values[[-1, 0]])
    return float(np.exp(optimize.brentq(excess, low - margin, high + margin)))


def draw_filters(fit: Fit) -> Plot:
    """The fit's filter factors beside the other method's at the same degrees of freedom."""
    values = _values(fit)
    figure, groups = style.target_panels(fit.targets, 1, (6.2, 3.8))
    places = np.arange(1, len(values) + 1)
    for t, (ax,) in enumerate(groups):
        if isinstance(fit.spec, Ridge):
            alpha = np.atleast_1d(fit.alpha)[t]
            k = round(ridge_filters(values, np.array([alpha])).sum())
        else:
            k = int(np.atleast_1d(fit.k)[t])
            alpha = _alpha_for(values, k)
        soft, hard = ridge_filters(values, np.array([alpha])), pcr_filters(values, np.array([k]))
        names = (
            (f"Ridge, α = {alpha:.3g}", f"PCR, k = {k}") if len(groups) == 1 else ("Ridge", "PCR")
        )
        ax.plot(places, soft, color=BLUE, label=names[0], zorder=3, **_marker(len(places)))
        ax.step(places, hard, where="mid", color=RED, label=names[1], **_marker(len(places), "s"))
        ax.set_ylim(-0.05, 1.05)
        ax.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
        label(ax, "Component, by falling singular value", "Filter factor")
    style.legend(figure, groups[0])
    return figure
