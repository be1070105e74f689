"""Many fits as JSON values, and back."""

import os
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple, cast

import numpy as np

from leastwise.data.keys import Keys
from leastwise.kernels.arrays import Array
from leastwise.results.fit import Fit
from leastwise.results.many.indexes import ByGroup, BySetting, Index
from leastwise.results.many.members import Listed, Members, Model, NoFit, at_settings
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
from leastwise.rows.fields import Count, Finite, Integers, Sizes, require, shape
from leastwise.support.errors import Note

type Parts = tuple[Index, Members, tuple[Note, ...]]


class _Level(NamedTuple):
    """One part of the keys. Its values are JSON's own or, for dates and truths, of this `dtype`."""

    name: str
    dtype: str
    values: list[object]
    codes: Annotated[Integers, shape("keys")]


class _Failure(NamedTuple):
    reason: Note
    nobs: Count


def write_keys(keys: Keys) -> Any:
    def plain(values: Array) -> list[object]:
        # JSON has no dates and no infinity, and their text is read back exactly.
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
        require(np.dtype(dtype).kind in "biufMO", "has keys of an unknown type")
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


def _read_groups(stored: dict[str, Any]) -> tuple[Index, Members]:
    encoder, spec, usage, sizes = read_head(stored)
    model, keys = Model(encoder, spec, usage), read_keys(stored.get("keys"), {})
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
        fields |= {"keys": write_keys(index.parts), "fits": [*map(write_fit, fits)]}
    write_fields(fields | {"notes": dump(remarks, tuple[Note, ...])}, path, read_many)
