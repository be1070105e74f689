"""Each coefficient of many fits: a forest of groups, or a band over time or over quantiles."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from leastwise.kernels.arrays import Array, Floats
from leastwise.results.figure import Plot
from leastwise.results.many.indexes import ByGroup, BySetting, Index
from leastwise.results.many.members import Members
from leastwise.results.many.overview import intervals
from leastwise.results.many.windows import ByWindow
from leastwise.results.plots import style
from leastwise.results.plots.page import Page
from leastwise.results.plots.several import draw_several
from leastwise.results.plots.style import BLUE, GREY, PALETTE, literal
from leastwise.support.errors import InputError, suggestion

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
        self.shown, self.figures, self.level = pairs[:_MOST_PANELS], members.figures, page.level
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


def chosen_places(find: Any, keys: Sequence[Any]) -> Array:
    """The places of the keys that a user asked for."""
    places = [find(key) for key in keys] if np.iterable(keys) and not isinstance(keys, str) else []
    if not places or None in places:
        raise InputError(
            f"keys={keys!r} is not a list of the groups. See which there are in `keys`."
        )
    return np.array(places)


def _forest(ax: Axes, heights: Array, coef: Floats, low: Floats, high: Floats, size: float) -> None:
    ax.hlines(heights, low, high, color=BLUE, linewidth=size / 4, alpha=1 if size > 3 else 0.4)
    ax.plot(coef, heights, "o", color=BLUE, markersize=size)
    if (
        np.fmin.reduce(np.fmin(low, coef), initial=1)
        <= 0
        <= np.fmax.reduce(np.fmax(high, coef), initial=-1)
    ):
        ax.axvline(0, color=GREY, linewidth=0.7)


def _draw_named(index: Index, panels: _Panels, places: Array, page: Page) -> None:
    axes = page.panels(len(panels.shown), 3, (3.2, 1.2 + 0.2 * len(places)))
    heights = np.arange(len(places))
    names = [literal(", ".join(index.parts.written(place)), 24) for place in places]
    for n, ax in enumerate(axes):
        values = panels.values(n, places)
        _forest(ax, heights, *values, size=4.5)
        for height in heights[np.isnan(values[0])]:
            look: dict[str, Any] = {
                "ha": "center",
                "va": "center",
                "fontsize": 8,
                "color": GREY,
                "backgroundcolor": "white",
            }
            ax.text(0.5, height, "not determined", transform=ax.get_yaxis_transform(), **look)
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
    shown = (
        np.arange(len(starts) - 1)
        if keys is None or not groups
        else chosen_places(groups.place, keys)
    )
    axes, lines = (
        page.panels(
            len(panels.shown),
            1 if len(panels.shown) < 4 else 2,
            (6.0, 3.2 if len(panels.shown) == 1 else 2.4),
        ),
        {},
    )
    for n, ax in enumerate(axes):
        drawn = []
        for group, colour in zip(shown, PALETTE, strict=False):
            seats = np.arange(starts[group], starts[group + 1])
            if len(seats):
                seats = seats[_thinned(panels.figures.coef[index.order[seats], *panels.shown[n]])]
            x = index.times[seats] if index.time else seats - starts[group]
            coef, low, high = panels.values(n, index.order[seats])
            drawn += [coef, low, high]
            (lines[group],) = ax.plot(x, coef, color=colour, linewidth=1.1)
            ax.fill_between(x, low, high, color=colour, alpha=0.18, linewidth=0)
        ax.set_ylim(_trimmed(ax.get_ylim(), np.concatenate(drawn)))
        if index.time and index.times.dtype.kind == "M":
            ax.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))
            ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        along = literal(index.time or ("Row of the group" if groups else "Row"))
        style.label(ax, along, panels.names[n])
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
    if data is not None and (not is_settings or terms is not None):
        raise InputError(
            "The data is drawn only with the curves of quantiles. Leave it out, or draw one fit "
            "with fits[key].plot(data)."
        )
    if keys is not None and (is_settings or not index.by):
        raise InputError(
            "`keys` chooses among the groups of `by`, and there are none. Leave it out."
        )
    if data is not None:
        fits = {index.label(place): members.fit(place) for place in range(len(index))}
        return draw_several(fits, data, None, None, {}, page)
    panels = _Panels(members, terms, page)
    if isinstance(index, ByGroup):
        places = np.arange(len(index)) if keys is None else chosen_places(index.place, keys)
        if len(places) <= _MOST_NAMED:
            _draw_named(index, panels, places, page)
        else:
            _draw_ranked(panels, places, page)
    elif isinstance(index, ByWindow):
        _draw_windows(index, panels, keys, page)
    else:
        _draw_settings(index, panels, page)
    return page.figure
