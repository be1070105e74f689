"""Many fits as JSON values, and back."""

import os
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple, cast

import numpy as np

from leastwise.data.keys import Keys
from leastwise.data.windows import Series, Window, times_of
from leastwise.kernels.arrays import Array, Floats
from leastwise.linalg.many.tile import seen_length
from leastwise.results.fit import Fit
from leastwise.results.many.bulk import problem_of
from leastwise.results.many.indexes import ByGroup, BySetting, Index
from leastwise.results.many.members import Listed, Members, Model, NoFit, at_settings
from leastwise.results.many.summed import Summed
from leastwise.results.many.windows import ByWindow, Sliding
from leastwise.results.storage.codecs import dump, restore
from leastwise.results.storage.files import write_fields
from leastwise.results.storage.model import (
    Head,
    read_body,
    read_head,
    read_model,
    write_body,
    write_head,
    write_model,
)
from leastwise.rows.block import Weighting
from leastwise.rows.clock import time_kind
from leastwise.rows.fields import Count, Finite, Integers, Sizes, below, require, shape
from leastwise.rows.gathered import PADDING, Gathered
from leastwise.rows.products import Sums, record_length
from leastwise.support.errors import Note

type Parts = tuple[Index, Members, tuple[Note, ...]]

_REMAINDER = "time remainder"  # What float64 leaves of each instant.


class _Level(NamedTuple):
    """One part of the keys. Its values are JSON's own or, for dates and truths, of this `dtype`."""

    name: str
    dtype: str
    values: list[object]
    codes: Annotated[Integers, shape("keys")]


class _Failure(NamedTuple):
    reason: Note
    nobs: Count


class _SavedSums(NamedTuple):
    """Groups are solved again from their sums, which gives the same bits."""

    records: Annotated[Floats, shape("keys", "record")]
    checksums: Annotated[Integers, shape("keys")]
    seen: Annotated[Floats, shape(None, None)]
    places: Annotated[list[Count], below("keys")]  # Of the `fits` that the ordinary solver made.
    fits: list[object]
    gaps: tuple[str, ...]


class _SavedRows(NamedTuple):
    """Windows are solved again from their rows."""

    values: Annotated[Floats, shape("rows", "1+columns")]
    remainders: Annotated[Floats, shape(None, None)]
    starts: Annotated[Integers, shape("1+keys")]
    seats: Annotated[Integers, shape(None)]
    weighting: Mapping[str, Annotated[Floats, shape("rows")]]
    groupings: Mapping[str, Annotated[Array, shape("rows")]]
    extras: Mapping[str, Annotated[Floats, shape("rows")]]
    gaps: tuple[str, ...]


def write_keys(keys: Keys) -> Any:
    def plain(values: Array) -> list[object]:
        # JSON has no dates and no infinity, and their text is read back exactly.
        values = values.view(np.int64) if values.dtype.kind == "m" else values
        return (values.astype(str) if values.dtype.kind in "Mf" else values).tolist()

    parts = zip(keys.names, keys.levels, keys.codes, strict=True)
    return dump(
        [_Level(n, own.dtype.str, plain(own), codes) for n, own, codes in parts], list[_Level]
    )


def read_keys(stored: Any, sizes: Sizes) -> Keys:
    parts: list[_Level] = restore(stored, list[_Level], sizes, "keys")
    require(parts and sizes["keys"], "has no keys")
    levels = []
    for _, dtype, values, codes in parts:
        require(np.dtype(dtype).kind in "biufmMO", "has keys of an unknown type")
        require(all(isinstance(value, str | int | float) for value in values), "has a bad key")
        require(0 <= codes.min() <= codes.max() < len(set(values)) == len(values), "has a bad key")
        levels.append(np.array(values, dtype))
    return Keys(tuple(p.name for p in parts), tuple(levels), np.array([p.codes for p in parts]))


def write_fit(fit: Fit) -> Any:
    if isinstance(fit, NoFit):
        return dump(_Failure(fit.solution.notes[-1], fit.nobs), _Failure)
    return write_body(fit)


def read_fit(model: Model, stored: Any, sizes: Sizes) -> Fit:
    if isinstance(stored, dict) and "reason" in stored:
        return model.no_fit(*restore(stored, _Failure, {}, "fits"))
    return cast(Fit, read_body(stored, Head(model.encoder, model.spec, model.own_usage, sizes)))


def _read_settings(stored: dict[str, Any]) -> tuple[Index, Members]:
    values = restore(stored.get("keys"), list[Finite], {}, "keys")
    fits: list[Any] = [*map(read_model, restore(stored.get("fits"), list[object], {}, "fits"))]
    require(0 < len(fits) == len(values) == len(set(values)), "needs a key of its own for each fit")
    alike = all((fit.names, fit.coef.shape) == (fits[0].names, (len(fit.names),)) for fit in fits)
    require(alike, "has fits with different terms")
    return at_settings(restore(stored["by"], str, {}, "by"), values, fits)


def _read_summed(model: Model, stored: dict[str, Any], count: int, sizes: Sizes) -> Summed:
    problem = problem_of(model, in_groups=True)
    require(problem is not None, "has sums that its estimator cannot use")
    lengths = {"keys": count, "record": record_length(1 + sizes["columns"], sizes["targets"])}
    records, checksums, seen, places, fits, gaps = restore(
        stored["sums"], _SavedSums, lengths, "sums"
    )
    wanted = count, seen_length(model.terms, sizes["targets"])
    require(
        seen.shape == wanted or not (len(seen) or (problem and problem.robust)),
        "lacks robust errors",
    )
    require(len(places) == len(fits), "needs a key of its own for each fit")
    redone = {place: read_fit(model, own, sizes) for place, own in zip(places, fits, strict=True)}
    return Summed(model, Sums(records, checksums), seen, redone, gaps)


def _write_summed(members: Summed) -> Any:
    fits = [*map(write_fit, members.redone.values())]
    return dump(
        _SavedSums(*members.sums, members.seen, [*members.redone], fits, members.gaps), _SavedSums
    )


def _read_windows(model: Model, stored: dict[str, Any], sizes: Sizes) -> tuple[Index, Members]:
    keys = read_keys(stored.get("keys"), {}) if stored["by"] else None
    lengths = sizes | {"keys": len(keys) if keys else 1}
    saved: _SavedRows = restore(stored["rows"], _SavedRows, lengths, "rows")
    count, seats, size = len(saved.values), saved.seats, 1 + sizes["columns"]
    in_order = (np.diff(saved.starts) >= 0).all() and saved.starts[[0, -1]].tolist() == [0, count]
    seated = (seats >= -1).all() and np.array_equal(np.sort(seats[seats >= 0]), np.arange(count))
    require(count and in_order and seated, "has rows that are out of place")
    require(saved.remainders.shape in ((0, 0), (count, size)), "has remainders of other rows")
    groupings = {name: own for name, own in saved.groupings.items() if name != _REMAINDER}
    if _REMAINDER in saved.groupings:
        name = time_kind(groupings)
        groupings[name] = groupings[name] + 1j * saved.groupings[_REMAINDER]
    values, remainders = (
        np.pad(own, ((0, PADDING), (0, 0))) if len(own) else own for own in saved[:2]
    )
    weighting = Weighting(**saved.weighting) if saved.weighting else None
    rows = Gathered(
        values, remainders, saved.starts, weighting, groupings, saved.extras, saved.gaps
    )
    require(np.isfinite(times_of(rows)).all(), "has a gap among its times")
    require(bool(len(times_of(rows))) == ("time" in model.usage.options), "lacks its times")
    window = restore(stored.get("window"), Window, {}, "window")
    index = ByWindow(Series(rows, seats, keys), window, dict(model.usage.options))
    return index, Sliding(model, index)


def _write_windows(index: ByWindow) -> dict[str, Any]:
    rows, seats, keys = index.series
    groupings = {name: own.real for name, own in rows.groupings.items()}
    if np.iscomplexobj(times_of(rows)):
        groupings[_REMAINDER] = times_of(rows).imag
    options = rows.weighting._asdict() if rows.weighting else {}
    weighting = {name: own for name, own in options.items() if own is not None}
    values = rows.values[: rows.rows], rows.remainders[: rows.rows]
    saved = _SavedRows(*values, rows.starts, seats, weighting, groupings, rows.extras, rows.gaps)
    fields = {"window": dump(index.window, Window), "rows": dump(saved, _SavedRows)}
    return fields | ({"keys": write_keys(keys)} if keys else {})


def _read_groups(stored: dict[str, Any]) -> tuple[Index, Members]:
    encoder, spec, usage, sizes = read_head(stored)
    model = Model(encoder, spec, usage)
    if "rows" in stored:
        return _read_windows(model, stored, sizes)
    keys = read_keys(stored.get("keys"), {})
    if "sums" in stored:
        return ByGroup(keys), _read_summed(model, stored, len(keys), sizes)
    fits = [
        read_fit(model, own, sizes) for own in restore(stored.get("fits"), list[object], {}, "fits")
    ]
    require(len(fits) == len(keys), "needs a key of its own for each fit")
    return ByGroup(keys), Listed(model, fits)


def read_many(stored: dict[str, Any]) -> Parts:
    """What the fields describe. Fits at several settings each have their own estimator."""
    index, members = _read_groups(stored) if "estimator" in stored else _read_settings(stored)
    return index, members, restore(stored.get("notes", []), tuple[Note, ...], {}, "notes")


def write_many(
    index: Index, members: Members, remarks: Sequence[Note], path: str | os.PathLike[str]
) -> None:
    """Write many fits as one file, which has the field `by`."""
    model, fits = members.model, map(members.fit, range(len(index)))
    fields: dict[str, Any]
    if isinstance(index, BySetting):
        fields = {"by": index.by[0], "keys": index.keys.tolist(), "fits": [*map(write_model, fits)]}
    else:
        fields = {"by": [*index.by], "names": model.names, **write_head(*model[:3])}
        if isinstance(index, ByWindow):
            fields |= _write_windows(index)
        elif isinstance(members, Summed):
            fields |= {"keys": write_keys(index.parts), "sums": _write_summed(members)}
        else:
            fields |= {"keys": write_keys(index.parts), "fits": [*map(write_fit, fits)]}
    write_fields(fields | {"notes": dump(remarks, tuple[Note, ...])}, path, read_many)
