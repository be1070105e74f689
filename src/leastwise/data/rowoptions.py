"""`sigma`, `weights`, `counts`, `cluster`, `time` and the other options with a value for each row."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd

from leastwise.data.columns import Column, Kinds, label_column, label_hashes
from leastwise.data.series import as_column
from leastwise.data.timetext import TICKS_PER_DAY
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.ticks import NO_TICKS
from leastwise.rows.block import Weighting
from leastwise.support.arguments import MOST_GROUPINGS
from leastwise.support.errors import InputError, counted
lazy from leastwise.data.joining import as_first_seen
lazy from leastwise.data.labels import Numeral, integer_of
lazy from leastwise.data.levelkeys import level_column
lazy from leastwise.data.times import time_column

# As users give them: a value for each row, one for all, the name of a column, or a term.
type Options = Mapping[str, Any]

_NANOSECONDS = TICKS_PER_DAY["ns"]
_AFTER_DIGITS = ":"  # Text that sorts after this starts with neither a digit nor a minus.
_ERROR_SIZE = (
    lambda v: (v < 1e150) & ((v > 1e-150) | (v == 0)),
    "The size of an error must be positive and finite (1e-150 to 1e150), or zero if there is none.",
)
# Options that are no part of a row's weight. One given for each term is called `option[term]`.
_EXTRAS = ("slope", "sigma_x", "sigma_y", "rho")
# For each option: the test of a value, and what to say when it fails.
_RULES: dict[str, tuple[Callable[[Floats], Array], str]] = {
    "weights": (
        lambda v: (v >= 0) & (v < 1e150),
        "Weights must be finite and not negative, and under 1e150 to stay within the limits of float64.",
    ),
    "sigma": (
        lambda v: (v > 1e-150) & (v < 1e150),
        "A noise standard deviation must be positive and finite (1e-150 to 1e150).",
    ),
    "counts": (
        lambda v: (v >= 0) & (v < 2**53) & (v == np.floor(v)),
        "Counts must be whole numbers, zero or more. For other multipliers use `weights`.",
    ),
    "sigma_x": _ERROR_SIZE,
    "sigma_y": _ERROR_SIZE,
    "slope": (np.isfinite, "A column that an effect has slopes in must be finite."),
    "rho": (lambda v: np.abs(v) < 1, "A correlation must lie strictly between -1 and 1."),
}


class Term(str):
    """An option's text that has been checked as a term, and the columns that it reads."""

    columns: list[str]


class RowOption(NamedTuple):
    """An option's values, and its name in messages: the column's, if it was given as one."""

    name: str
    column: Column


def _family(option: str) -> str:
    return option.partition("[")[0]


def is_grouping(option: str) -> bool:
    """Whether an option holds labels, which reach passes in `Block.groupings`."""
    return _family(option) in ("absorb", "cluster", "folds", "time", "panel", "by")


def has_labels(option: str) -> bool:
    """Whether a grouping's values only tell its groups apart."""
    return is_grouping(option) and option != "time"


def is_by(option: str) -> bool:
    """Whether an option is `by`, or one of its several columns."""
    return _family(option) == "by"


def is_effect(option: str) -> bool:
    """Whether an option holds the labels of a fixed effect, or a column that it has slopes in."""
    return option.startswith(("absorb[", "slope["))


def is_extra(option: str) -> bool:
    """Whether an option reaches passes in `Block.extras`."""
    return _family(option) in _EXTRAS


def is_constant(value: Any) -> bool:
    """Whether an option is text, or one number for all the rows."""
    if hasattr(value, "ndim"):
        return value.ndim == 0
    return isinstance(value, str) or np.isscalar(value)  # NumPy knows no subclass of str.


def checked_number(option: str, value: Any) -> float:
    """One value for all the rows, held to the option's rule."""
    if np.asarray(value).dtype.kind not in "fiu":
        raise InputError(f"{option}={value!r} is not a number. Give a number, or one for each row.")
    test, rule = _RULES[_family(option)]
    if not test(np.asarray(value, np.float64)):
        raise InputError(f"{option} is {float(value):g}. {rule}")
    return float(value)


def groupings_in(labels: Any, option: str, most: int = MOST_GROUPINGS) -> list[Any]:
    """The groupings in an option: a list of names or of label vectors, a table of them, or just one."""
    if type(labels) is np.ndarray and labels.ndim == 1:
        return [labels]
    if getattr(labels, "ndim", len(getattr(labels, "shape", ()))) == 2 and labels.shape[1] > 1:
        columns = getattr(labels, "columns", None)
        found = list(labels.T) if columns is None else [labels[name] for name in columns]
    elif not isinstance(labels, list | tuple) or not labels:
        return [labels]
    elif all(isinstance(item, str) for item in labels[: most + 1]):
        are_names = len(labels) <= most and len(set(labels)) == len(labels)
        return list(labels) if are_names else [labels]
    elif any(np.ndim(item) == 1 for item in labels[:2]):
        found = list(labels)
    else:
        return [labels]
    if len(found) > most:
        raise InputError(
            f"{option} has {len(found):,} groupings, and at most {most} can be used. Give "
            "one label for each row, or a list of such vectors or of column names."
        )
    return found


def given(**options: Any) -> dict[str, Any]:
    """The options that were given."""
    if options.get("sigma") is not None and options.get("weights") is not None:
        raise InputError(
            "`sigma` and `weights` cannot both be given. Use `sigma` if the noise is known, or "
            "`weights` if only its relative size is."
        )
    for option in ("cluster", "by"):
        if options.get(option) is not None:
            first, *others = groupings_in(options[option], option)
            options |= {option: first} | {
                f"{option}[{n}]": more for n, more in enumerate(others, 1)
            }
    return {option: value for option, value in options.items() if value is not None}


def column_names(options: Options) -> list[str]:
    """The columns that options name, or that their terms read."""
    texts = [value for value in options.values() if isinstance(value, str)]
    return [name for text in texts for name in (text.columns if isinstance(text, Term) else [text])]


def recalled(options: Options, earlier: Options) -> dict[str, Any]:
    """What a fit remembers of its options: names and scalars that held for all its rows, else None."""
    kept = {**earlier}
    for option, value in options.items():
        if type(value) is np.ndarray or not np.isscalar(value):
            value = None
        elif not isinstance(value, str):
            value = float(value)  # type: ignore[arg-type]
        kept[option] = value if earlier.get(option, value) == value else None
    return kept


def resolve(
    options: Options, columns: Mapping[str, Column], rows: int, whole: bool = False
) -> dict[str, RowOption]:
    """Each option as a column of `rows` values. `columns` has a term's values under its text.
    Say if these are the `whole` of the rows, so that no other batch need agree with them."""
    resolved = {}
    for option, value in options.items():
        shown = "absorb" if is_effect(option) else option
        if isinstance(value, str):
            if value not in columns:
                raise InputError(
                    f"{shown}={value!r} names a column, which needs a formula and a frame. "
                    "With arrays, give the values themselves."
                )
            name, column = value, columns[value]
        elif is_constant(value):
            one = as_column(option, np.reshape(value, 1)).floats()
            if np.isnan(one[0]):
                raise InputError(f"{option} is NaN. Give a number, or one for each row.")
            name, column = option, Column("number", (np.broadcast_to(one, rows),))
        else:
            name, column = shown, as_column(shown, value)
        if len(column) != rows:
            raise InputError(
                f"{shown} has {counted(len(column), 'value')} for {counted(rows, 'row')}. Give "
                "one value for each row, or the name of one column."
            )
        if _family(option) not in _RULES:
            column = _grouping(option, name, column, columns, whole)
        elif _family(option) == "slope" and column.kind == "time":
            column = Column("number", (column.floats(),))
        elif column.kind == "label" and (column.codes or column.is_empty()):
            column = column.as_codes()
        elif column.kind != "number":
            raise InputError(
                f"{_family(option)} must hold numbers, and {name!r} does not. Convert it."
            )
        resolved[option] = RowOption(name, column)
    return resolved


def _kinds(column: Column, takes_numbers: bool) -> Kinds:
    """What a column may go with in other batches. If the option `takes_numbers` beside labels, a whole
    number is the same group in a text file as where it is stored. Nothing else is."""
    if column.kind != "label" or not takes_numbers:
        return (column.kind,)
    are_whole = all(
        type(text) is Numeral and integer_of(text) is not None for text in column.labels
    )
    return ("label", "number") if are_whole else ("label",)


def _grouping(
    option: str, name: str, column: Column, columns: Mapping[str, Column], whole: bool
) -> Column:
    """A grouping's keys. These would hide a change of type between batches, so it is kept too."""
    if column.chunks[0].dtype.kind == "f" and has_labels(option):
        if column.chunks[0].dtype not in (np.float32, np.float64):  # pandas can index no others.
            column = column.holding(column.floats())
        column = as_first_seen(column, np.empty(0))[0]
    sources, is_pair = {name: column}, isinstance(name, Term) and column.kind == "label"
    if option == "time":
        column = sources[name] = time_column(name, column)
    elif _family(option) == "absorb":
        column = level_column(column)
        sources = sources if sources[name].kind == "time" else {name: column}
    elif whole and column.kind == "label" and _family(option) == "cluster":
        codes = np.where(column.values < 0, NO_TICKS, column.values.astype(np.int64))
        column = Column("number", (codes,), 1)
    elif not is_by(option):
        column = _group_numbers(column)
    if isinstance(name, Term) and is_pair:
        sources = {own: columns[own] for own in name.columns}
    takes_numbers = column.kind == "number" or len(sources) > 1
    given = {n: _kinds(own, takes_numbers) for n, own in sources.items() if not own.is_empty()}
    return replace(column, given=given)


def _label_ticks(column: Column) -> Array:
    """An ID must be the same group whether it is written as text or stored as a number."""
    texts = list(map(str, column.labels))
    if min(texts, default="") > _AFTER_DIGITS:
        return label_hashes(column)
    own = list(map(integer_of, texts))
    if None not in own:
        return np.array([*own, NO_TICKS], np.int64)[column.values]
    ticks = np.array([NO_TICKS if n is None else n for n in (*own, None)], np.int64)[column.values]
    return np.where(ticks == NO_TICKS, label_hashes(column), ticks)


def _group_numbers(column: Column) -> Column:
    """Labels as ticks that depend on the label alone, so that every batch of rows agrees."""
    if column.kind == "label":
        return Column("number", (_label_ticks(column),), 1)
    dtype = column.chunks[0].dtype
    if column.kind == "time" and column.divisor < _NANOSECONDS and dtype.kind == "i":
        # Batches may count in different units. Times that wrap round here still stay apart.
        ticks = column.values * (_NANOSECONDS // column.divisor)
        return Column("number", (np.where(column.missing(), NO_TICKS, ticks),), 1)
    if not (dtype.kind == "O" or (dtype.kind == "u" and dtype.itemsize == 8)):
        return column
    values = column.values
    beyond = (values >= 2**63) | (values < -(2**63))
    ticks = np.where(beyond, 0, values).astype(np.int64)
    ticks[beyond] = label_hashes(label_column(*pd.factorize(values[beyond])))
    return Column("number", (ticks,), 1)


def _require_defined(option: str, term: str, values: Floats, place: Callable[[int], str]) -> None:
    if (undefined := np.isinf(values)).any():
        raise InputError(
            f"{option}={term!r} is infinite or undefined in {place(int(undefined.argmax()))}, as "
            "log(0), log(-1) and 1/0 are. Leave out such rows, or change the term."
        )


def weighting_of(
    options: Mapping[str, RowOption], rows: int, place: Callable[[int], str], gaps: Array | None
) -> Weighting | None:
    """The rows' weights, checked. They are NaN where an option has a gap, and at `gaps`."""
    values = {}
    for option, (name, column) in options.items():
        if (isinstance(name, Term) or option == "time") and column.values.dtype.kind == "f":
            _require_defined(option, name, column.values, place)
        if _family(option) not in _RULES:
            is_whole = column.kind == "number" and column.chunks[0].dtype.kind in "iub"
            if (column.divisor or not is_whole) and (missing := column.missing()).any():
                gaps = missing if gaps is None else gaps | missing
            continue
        # Kernels are compiled for writable, contiguous float64 alone.
        numbers = np.require(column.floats(), requirements=["C", "W", "A"])
        test, rule = _RULES[_family(option)]
        valid = test(numbers)
        if not valid.all() and (wrong := ~valid & ~np.isnan(numbers)).any():
            row = int(wrong.argmax())
            raise InputError(f"{name!r} is {numbers[row]:g} in {place(row)}. {rule}")
        if not is_extra(option):
            values[option] = numbers
        elif not valid.all():
            gaps = ~valid if gaps is None else gaps | ~valid
    if not values and gaps is None:
        return None
    loss = 1 / values["sigma"] ** 2 if "sigma" in values else values.get("weights")
    if "counts" in values:
        loss = values["counts"] if loss is None else loss * values["counts"]
    if gaps is not None:
        loss = np.ones(rows) if loss is None else loss
        loss = np.where(gaps & (loss != 0), np.nan, loss)
    assert loss is not None
    return Weighting(loss, **values)
