"""Each coefficient of many fits: a forest of groups, or a band over time or over quantiles."""

from collections.abc import Sequence
from functools import partial
from typing import Any, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from leastwise.data.keys import Keys
from leastwise.kernels.arrays import Array, Floats
from leastwise.results.figure import Plot
from leastwise.results.many.indexes import ByGroup, BySetting, Index, places_in
from leastwise.results.many.members import Members, NoFit
from leastwise.results.many.overview import intervals
from leastwise.results.many.windows import ByWindow
from leastwise.results.plots import style
from leastwise.results.plots.line import draw_fit
from leastwise.results.plots.page import Page
from leastwise.results.plots.rows import open_rows
from leastwise.results.plots.several import draw_several
from leastwise.results.plots.style import BLUE, GREY, PALETTE, SMALL, literal
from leastwise.rows.block import Block, Source
from leastwise.support.errors import InputError, suggestion
from leastwise.support.threads import serial_blas

_MOST_PANELS, _MOST_NAMED = 12, 40  # What fits a page.
_MOST_STRETCHES = 1000  # Of a series: about one for each pixel.
_FLATTENED = 4.0  # Times the range of nearly all of a band.
_MOST_RANKED = 400  # More intervals than this would be a solid smear.


class _Panels:
    """The chosen terms of each target, and how to say what was left out."""

    def __init__(self, members: Members, terms: str | Sequence[str] | None, page: Page) -> None:
        names, targets = members.model.names, members.model.encoder.schema.targets
        wanted = names if terms is None else [terms] if isinstance(terms, str) else list(terms)
        for term in wanted or [""]:
            if term not in names:
                raise InputError(f"The fits have no term {term!r}. {suggestion(term, names)}")
        pairs = [(names.index(term), t) for t in range(len(targets)) for term in wanted]
        self.shown, self.figures, self.level = pairs[:_MOST_PANELS], members.for_tests, page.level
        self.names = [
            literal(names[j] if len(targets) == 1 else f"{targets[t]}: {names[j]}")
            for j, t in self.shown
        ]
        some = f"The first {_MOST_PANELS} of {len(pairs):,}" if pairs[_MOST_PANELS:] else "The"
        ends = f", with {100 * page.level:g}% intervals"
        self.title = f"{some} coefficients{'' if members.model.spec.inference == 'none' else ends}"

    def values(self, panel: int, places: Array) -> tuple[Floats, Floats, Floats]:
        """The coefficient of some fits, and the ends of its intervals."""
        j, t = self.shown[panel]
        low, high = intervals(self.figures, self.level, places)[:, j, t].T
        return self.figures.coef[places, j, t], low, high


def _chosen(groups: Keys | None, keys: Sequence[Any] | None) -> Array:
    """The places of the groups that a user asked for, or else of them all."""
    if groups is None or keys is None:
        return np.arange(len(groups) if groups else 1)
    places = [*map(groups.place, keys)] if np.iterable(keys) and not isinstance(keys, str) else []
    if not places or None in places:
        raise InputError(
            f"keys={keys!r} is not a list of the groups. See which there are in `keys`."
        )
    return np.array(places)


def _forest(ax: Axes, heights: Array, coef: Floats, low: Floats, high: Floats, size: float) -> None:
    ax.hlines(heights, low, high, color=BLUE, linewidth=size / 4, alpha=1 if size > 3 else 0.4)
    ax.plot(coef, heights, "o", color=BLUE, markersize=size)
    drawn = np.concatenate([low, coef, high])
    if (drawn <= 0).any() and (drawn >= 0).any():
        ax.axvline(0, color=GREY, linewidth=0.7)


def _say(ax: Axes, height: float, text: str) -> None:
    look: dict[str, Any] = {"fontsize": SMALL - 1, "color": GREY, "backgroundcolor": "white"}
    ax.text(0.5, height, text, transform=ax.get_yaxis_transform(), ha="center", va="center", **look)


def _is_at(groups: Keys, place: int, block: Block) -> Array:
    return places_in(groups, block) == place


def _draw_with_rows(index: Index, members: Members, places: Array, data: Any, page: Page) -> None:
    """A panel for each group, with its rows and its fit of the first response."""
    usage, shown = members.model.usage, places[:_MOST_PANELS].tolist()
    if None in index.matched_by(usage.options).values():
        raise InputError(
            "The rows cannot be matched to groups, as `by` did not name columns. Draw one group "
            "with fits[key].plot(its rows)."
        )
    axes = page.panels(len(shown), 3, (3.4, 2.9))
    for place, ax in zip(shown, axes, strict=True):
        if isinstance(fit := members.fit(place), NoFit):
            _say(ax, 0.5, "not fitted")
            ax.set_ylim(0, 1)
            ax.set_axis_off()
        else:
            own = Page(ax, page.level)
            own.data, own.chosen = data, partial(_is_at, index.parts, place)
            with_by = type(fit)(fit.encoder, fit.spec, fit.solution, usage)
            draw_fit(fit, own, cast(Source, open_rows(with_by, data, None, {})))
            if legend := ax.get_legend():  # One serves them all.
                legend.remove()
        ax.set_title(literal(index.label(place)), fontsize=SMALL + 1, loc="left")
    page.legend(axes)
    if len(shown) < len(places):
        page.title(f"The first {len(shown)} of {len(places):,} groups")


def _draw_named(index: Index, panels: _Panels, places: Array, page: Page) -> None:
    axes = page.panels(len(panels.shown), 3, (3.2, 1.2 + 0.2 * len(places)))
    heights = np.arange(len(places))
    names = [literal(", ".join(index.parts.written(place)), 24) for place in places]
    for n, ax in enumerate(axes):
        values = panels.values(n, places)
        _forest(ax, heights, *values, size=4.5)
        for height in heights[np.isnan(values[0])]:
            _say(ax, height, "not determined")
        first = n % 3 == 0
        ax.set_yticks(heights, names if first else [""] * len(names))
        ax.set_ylim(len(places) - 0.5, -0.5)
        style.label(ax, panels.names[n], literal(", ".join(index.by)) if first else "")
    page.title(panels.title)


def _draw_ranked(panels: _Panels, places: Array, page: Page) -> None:
    """Groups too many to name, in the order of each coefficient."""
    for n, ax in enumerate(page.panels(len(panels.shown), 3, (3.2, 3.4))):
        coef = panels.figures.coef[places, *panels.shown[n]]
        order = places[np.argsort(coef)[: np.count_nonzero(~np.isnan(coef))]]
        ranks = np.linspace(0, len(order) - 1, min(len(order), _MOST_RANKED)).round().astype(int)
        values = panels.values(n, order[ranks])
        _forest(ax, ranks + 1, *values, size=1.5)
        ax.set_xlim(_trimmed(ax.get_xlim(), np.ravel(values)))
        style.label(ax, panels.names[n], "Rank")
    some = f"{_MOST_RANKED}, evenly spaced, of " if len(places) > _MOST_RANKED else ""
    page.title(f"{panels.title}, in {some}{len(places):,} groups")


def _draw_settings(index: Index, panels: _Panels, page: Page) -> None:
    order = np.argsort(index.keys)
    for n, ax in enumerate(page.panels(len(panels.shown), 3, (3.2, 2.6))):
        coef, low, high = panels.values(n, order)
        ax.fill_between(index.keys[order], low, high, color=BLUE, alpha=0.2, linewidth=0)
        ax.plot(index.keys[order], coef, "o-", color=BLUE, markersize=3)
        style.label(ax, literal(index.by[0]), panels.names[n])
    page.title(panels.title)


def _thinned(coef: Floats) -> Array:
    """Places enough to draw a long series: the least, the greatest and any gap of each stretch."""
    step = -(-len(coef) // _MOST_STRETCHES)
    stretches = np.pad(coef, (0, -len(coef) % step), "edge").reshape(-1, step)
    filled = [np.where(np.isnan(stretches), fill, stretches) for fill in (np.inf, -np.inf)]
    own = [filled[0].argmin(axis=1), filled[1].argmax(axis=1), np.isnan(stretches).argmax(axis=1)]
    return np.unique(own + step * np.arange(len(stretches)))


def _draw_windows(index: ByWindow, panels: _Panels, keys: Sequence[Any] | None, page: Page) -> None:
    groups, starts = index.series.groups, index.series.rows.starts
    shown, count, lines = _chosen(groups, keys), len(panels.shown), {}
    axes = page.panels(count, 1 if count < 4 else 2, (6.0, 3.2 if count == 1 else 2.4))
    in_days = bool(index.time) and index.times.dtype.kind == "m"
    for n, ax in enumerate(axes):
        drawn = []
        for group, colour in zip(shown, PALETTE, strict=False):
            seats = np.arange(starts[group], starts[group + 1])
            if len(seats):
                seats = seats[_thinned(panels.figures.coef[index.order[seats], *panels.shown[n]])]
            x = index.times[seats] if index.time else seats - starts[group]
            x = x / np.timedelta64(1, "D") if in_days else x
            coef, low, high = panels.values(n, index.order[seats])
            drawn += [coef, low, high]
            (lines[group],) = ax.plot(x, coef, color=colour, linewidth=1.1)
            ax.fill_between(x, low, high, color=colour, alpha=0.18, linewidth=0)
        ax.set_ylim(_trimmed(ax.get_ylim(), np.concatenate(drawn)))
        if index.time and index.times.dtype.kind == "M":
            ax.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))
            ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        along = literal(index.time or ("Row of the group" if groups else "Row"))
        style.label(ax, f"{along} (days)" if in_days else along, panels.names[n])
    some = f", for {len(lines)} of {len(shown):,} groups" if len(lines) < len(shown) else ""
    page.title(f"{panels.title},\n{literal(index.heading(), 60)}{some}")
    if groups:
        page.legend(axes, [(line, ", ".join(groups.written(int(g)))) for g, line in lines.items()])


def _trimmed(limits: tuple[float, float], drawn: Floats) -> tuple[float, float]:
    """An axis without the few wild values, of fits with hardly any rows, that would flatten the rest."""
    if not len(drawn := drawn[np.isfinite(drawn)]):
        return limits
    (low, high), (least, most) = np.quantile(drawn, [0.02, 0.98]), limits
    if most - least > _FLATTENED * (high - low) > 0:
        return max(least, low - (high - low) / 2), min(most, high + (high - low) / 2)
    return limits


def draw_many(
    index: Index,
    members: Members,
    data: Any,
    terms: str | Sequence[str] | None,
    keys: Sequence[Any] | None,
    page: Page,
) -> Plot:
    """The figure that suits these fits."""
    is_settings = isinstance(index, BySetting)
    if data is not None and isinstance(index, ByWindow):
        raise InputError(
            "Windows are drawn without the data. Leave it out, or draw one with fits[row].plot(data)."
        )
    if data is not None and terms is not None:
        raise InputError("With the data the whole fit is drawn. Leave out `terms` or the data.")
    if keys is not None and (is_settings or not index.by):
        raise InputError(
            "`keys` chooses among the groups of `by`, and there are none. Leave it out."
        )
    if data is not None and not is_settings:
        with serial_blas:
            _draw_with_rows(index, members, _chosen(index.parts, keys), data, page)
        return page.figure
    if data is not None:
        fits = {index.label(place): members.fit(place) for place in range(len(index))}
        return draw_several(fits, data, None, None, {}, page)
    panels = _Panels(members, terms, page)
    if isinstance(index, ByGroup):
        places = _chosen(index.parts, keys)
        if len(places) <= _MOST_NAMED:
            _draw_named(index, panels, places, page)
        else:
            _draw_ranked(panels, places, page)
    elif isinstance(index, ByWindow):
        _draw_windows(index, panels, keys, page)
    else:
        _draw_settings(index, panels, page)
    return page.figure
