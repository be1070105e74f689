"""Many fits at a glance: their table, their printout, and what is said of those that have NaN."""

from collections.abc import Iterable, Sequence

import numpy as np
lazy import pandas as pd

from leastwise.kernels.arrays import Array, Floats
from leastwise.results.distributions import critical_value, two_sided
from leastwise.results.layout import Sheet, number
from leastwise.results.many.indexes import Index
from leastwise.results.many.members import Figures, Members
from leastwise.support.errors import counted

_MOST_FITS, _MOST_TERMS, _MOST_NOTES, _MOST_KEYS = 20, 6, 6, 5  # That are printed.


def intervals(figures: Figures, level: float, rows: Array | slice = slice(None)) -> Floats:
    """The ends of the coefficients' intervals, on a last axis."""
    df, coef = figures.df[rows], figures.coef[rows]
    # Quantiles of t are slow, and few differ.
    distinct, places = np.unique(df, return_inverse=True)
    half = critical_value(level, distinct)[places].reshape(*df.shape, 1) * figures.se[rows]
    ends = np.stack([coef - half, coef + half], axis=-1)
    for n, place in enumerate(np.arange(len(figures.coef))[rows] if figures.not_by_t else ()):
        if place in figures.not_by_t:
            ends[n] = figures.not_by_t[place].confint(level).reshape(ends.shape[1:])
    return ends


def columns_of(members: Members, level: float) -> dict[str, Floats]:
    """The columns that the estimator supports, each of shape (fits, terms, targets)."""
    figures, inference = members.for_tests, members.model.spec.inference
    columns, df = {"coef": figures.coef}, figures.df[..., None]
    if inference == "none":
        return columns
    columns["se"] = figures.se
    if inference == "tests":
        se = figures.se
        if members.model.spec.constraints:  # A term that they fix has no test.
            se = np.where(se == 0, np.nan, se)
        with np.errstate(divide="ignore", invalid="ignore"):
            statistic = columns["z" if np.isinf(df).any() else "t"] = figures.coef / se
        if figures.df_by_term:
            columns["df"] = np.broadcast_to(df, statistic.shape)
        columns["p"] = two_sided(statistic, df)
        for place, fit in figures.not_by_t.items():
            columns["p"][place] = fit._term_pvalues(columns["p"][place])
    low, high = np.moveaxis(intervals(figures, level), -1, 0)
    return columns | {"low": low, "high": high}


def key_names(index: Index, others: Iterable[str]) -> list[str]:
    """What a table calls the parts of the keys. A time called `t` must not pass for the statistic."""
    names = list(others)
    for name in reversed(index.parts.names):
        while name in names:
            name += "_key"
        names.insert(0, name)
    return names[: len(index.parts.names)]


def table_of(index: Index, members: Members, level: float) -> pd.DataFrame:
    """A row for each fit, target and term."""
    schema, parts = members.model.encoder.schema, index.parts
    targets, terms = len(schema.targets), members.model.terms
    names, levels = [], [*parts.levels]
    codes = [own.repeat(targets * terms) for own in parts.codes]
    if not schema.single:
        names.append("target")
        levels.append(np.array(schema.targets, object))
        codes.append(np.tile(np.arange(targets).repeat(terms), len(index)))
    columns = {name: own.swapaxes(1, 2).ravel() for name, own in columns_of(members, level).items()}
    rows = pd.MultiIndex(
        [*levels, members.model.names],
        [*codes, np.tile(np.arange(terms), len(index) * targets)],
        names=[*key_names(index, [*names, "term", *columns]), *names, "term"],
        verify_integrity=False,
    )
    return pd.DataFrame(columns, index=rows)


def _where(index: Index, places: Sequence[int] | Array) -> str:
    """Which fits something is said of."""
    named = ("row",) if index.noun == "window" else index.by
    written = (lambda place: [str(place)]) if index.noun == "window" else index.parts.written
    keys = (", ".join(written(place)) for place in places[:_MOST_KEYS])
    shown = (", " if len(named) == 1 else "; ").join(keys)
    more = f" and {len(places) - _MOST_KEYS:,} more" if len(places) > _MOST_KEYS else ""
    return f"At {', '.join(named)} = {shown}{more}"


def _listed(index: Index, said: dict[str, Sequence[int] | Array]) -> list[str]:
    """Each thing once, with its keys unless it holds for all. Of very many, the commonest."""
    partial = sorted((t for t in said if len(said[t]) < len(index)), key=lambda t: -len(said[t]))
    hidden = set(partial[_MOST_NOTES:])
    lines = [
        text if len(places) == len(index) else f"{_where(index, places)}: {text}"
        for text, places in said.items()
        if text not in hidden
    ]
    more = f"There are {len(hidden):,} more, in `reasons` and in each fit's own `notes`."
    return [*lines, more] if hidden else lines


def _by_reason(figures: Figures, warnings_only: bool) -> dict[str, Sequence[int] | Array]:
    places = np.flatnonzero(figures.verdicts)
    if not len(places):
        return {}
    own = figures.verdicts[places]
    order = places[np.argsort(own, kind="stable")]
    runs = np.split(order, np.cumsum(np.bincount(own, minlength=len(figures.reasons))))
    return {
        reason.text: run
        for reason, run in zip(figures.reasons, runs, strict=False)
        if len(run) and (reason.warns or not warnings_only)
    }


def notes_of(index: Index, members: Members) -> list[str]:
    """All that the fits have to say."""
    reasons = _by_reason(members.figures, False) if index.divides_rows else {}
    return _listed(index, {**members.notes(), **reasons})


def warning_of(index: Index, members: Members) -> str:
    """One text that sums up the fits that should be looked at, or nothing."""
    said = _by_reason(members.figures, True)
    if not said:
        return ""
    count = f"{sum(map(len, said.values())):,} of {counted(len(index), index.noun)}"
    return " ".join([f"Look at {count}; `reasons` has each one's.", *_listed(index, said)])


def _cell(coef: float, se: float, with_error: bool) -> str:
    return f"{number(coef, 5)} ({number(se, 3)})" if with_error else number(coef, 5)


def sheet_of(
    index: Index, members: Members, notes: Sequence[str], rest: str = "table() has"
) -> Sheet:
    """The printout: a row for each fit, with standard errors in brackets."""
    model, figures, count = members.model, members.figures, len(index)
    targets, names = model.encoder.schema.targets, model.names[:_MOST_TERMS]
    errors, latest = model.spec.inference != "none", index.noun == "window"
    rows = [
        [
            *index.parts.written(n),
            *(_cell(figures.coef[n, j, 0], figures.se[n, j, 0], errors) for j in range(len(names))),
            number(figures.r2[n, 0], 4),
            f"{figures.nobs[n]:,}",
        ]
        for n in (range(count)[-_MOST_FITS // 2 :] if latest else range(count)[:_MOST_FITS])
    ]
    footer = []
    if count > len(rows) or model.terms > len(names) or len(targets) > 1:
        size = f"{counted(count, 'fit')} and {counted(model.terms, 'term')}"
        some = f", for {targets[0]!r} alone" if len(targets) > 1 else ""
        footer.append(f"Only some are shown of {size}{some}; {rest} them all.")
    if model.usage.weighting:
        footer.append(f"Rows are weighted: {model.usage.weighting}.")
    labels = members.labels()[:_MOST_NOTES] if errors else []
    footer += [f"Standard errors, in brackets: {label}." for label in labels]
    footer += [f"Note: {note}" for note in notes]
    subject = " ".join((getattr(model.encoder, "text", None) or targets[0]).split())
    title = f"{model.spec.title}, {counted(count, 'fit')} {index.heading()}: {subject}"
    return Sheet(title, [*index.parts.names, *names, "R²", "rows"], rows, footer)
