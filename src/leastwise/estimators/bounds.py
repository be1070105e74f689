"""The option `bounds`, from what the user gave to a low and a high end for each slope."""

from collections.abc import Mapping
from numbers import Integral
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from leastwise.kernels.arrays import Array, Floats
from leastwise.rows.block import Schema
from leastwise.rows.fields import Count, Invalid, must
from leastwise.support.errors import InputError, Note, counted, listing, suggestion
from leastwise.support.names import find_name

type Ends = tuple[ArrayLike | None, ArrayLike | None]
type Bounds = Ends | Mapping[str, Ends] | Mapping[int, Ends] | None
type Term = str | Count  # A name, or a predictor's position.
type _End = Annotated[float, must(lambda end: not np.isnan(end), "is no bound")]

_FORMS = 'Give (low, high), with None for an open end, or a dict such as {"x": (0, 1)}.'


def places_of(option: str, term: Any, schema: Schema) -> list[int]:
    """The predictors that a name or a position stands for."""
    count = len(schema.predictors)
    if not isinstance(term, str):
        if term >= count:
            raise InputError(
                f"{option} has the position {term}, and there are {counted(count, 'predictor')}. "
                "Count them from zero."
            )
        return [term]
    known = {name: places for name, places in schema.places().items() if 0 not in places}
    if (places := find_name(term, known)) is not None:
        return [place - 1 for place in places]
    if term == "Intercept":
        raise InputError(f"{option} is for slopes: the intercept is always free. Leave it out.")
    raise InputError(f"{option} names {term!r}, which is not a term. {suggestion(term, known)}")


def term_list(option: str, terms: Any) -> tuple[Term, ...]:
    """Names or positions of terms: one, or several."""
    items = [terms] if isinstance(terms, str) or not np.iterable(terms) else list(terms)
    for item in items:
        counts = isinstance(item, Integral) and not isinstance(item, bool) and int(item) >= 0
        if not (counts or isinstance(item, str)):
            raise InputError(
                f"{option} has {item!r}. Give terms by their names, or by their positions from zero."
            )
    return tuple(str(item) if isinstance(item, str) else int(item) for item in items)


class Limits(NamedTuple):
    """The ends for each of some `terms` or, with none, for all the slopes or for each."""

    low: tuple[_End, ...] = (-np.inf,)
    high: tuple[_End, ...] = (np.inf,)
    terms: tuple[Term, ...] = ()

    def box(self, schema: Schema) -> tuple[Floats, Floats]:
        """The low and the high end of every slope."""
        count = len(schema.predictors)
        if not self.terms and len(self.low) == len(self.high) == 1 and self.low < self.high:
            return np.array(self.low, float).repeat(count), np.array(self.high, float).repeat(count)
        low, high = np.full(count, -np.inf), np.full(count, np.inf)
        for ends in self.low, self.high:
            if len(ends) not in ((len(self.terms),) if self.terms else (1, count)):
                raise InputError(
                    f"bounds has {counted(len(ends), 'value')} for {counted(count, 'slope')}. Give "
                    "one number, or one for each slope. The intercept has none."
                )
        if not self.terms:
            low[:], high[:] = self.low, self.high
        for term, least, most in zip(self.terms, self.low, self.high, strict=False):
            places = places_of("bounds", term, schema)
            low[places] = np.maximum(low[places], least)
            high[places] = np.minimum(high[places], most)
        if (empty := ~(low <= high) | (low == np.inf) | (high == -np.inf)).any():
            j = int(empty.argmax())
            raise InputError(
                f"No slope of {schema.predictors[j]!r} lies within its bounds, {low[j]:g} and "
                f"{high[j]:g}. Give the low end first."
            )
        return low, high

    def require_fit(self, schema: Schema) -> None:
        """On loading, refuse limits that are not for these terms."""
        try:
            self.box(schema)
        except InputError:
            raise Invalid("do not suit the terms", "estimator", "limits") from None

    def held(self, slopes: Floats, schema: Schema) -> Array:
        """Which slopes are at a bound."""
        low, high = self.box(schema)
        return (slopes == low) | (slopes == high)

    def notes(self, slopes: Floats, schema: Schema) -> list[Note]:
        """What the bounds did, if there are any."""
        if self == UNLIMITED:
            return []
        places = dict.fromkeys(self.held(slopes, schema).nonzero()[1].tolist())
        if not places:
            return [Note("No bound is reached.")]
        some = " for some target" if len(slopes) > 1 else ""
        return [Note(f"At a bound{some}: {listing(schema.predictors[j] for j in places)}.")]


UNLIMITED = Limits()
NON_NEGATIVE = Limits((0.0,))


def names_where(chosen: Any, schema: Schema) -> list[list[str]]:
    """For each target's row of `chosen`, the names of those predictors."""
    return [[schema.predictors[j] for j in row.nonzero()[0].tolist()] for row in chosen]


def _ends(side: Any, open_end: float) -> tuple[float, ...]:
    if side is None:
        return (open_end,)
    if type(side) in (int, float) and abs(side) < 2**63:  # The usual end needs no array.
        return (float(side),)
    items = np.array(side, object, ndmin=1)
    try:
        ends = np.array([open_end if item is None else item for item in items.tolist()])
    except ValueError:
        ends = np.empty(0)
    if ends.dtype.kind not in "fiu" or ends.ndim != 1 or not ends.size or np.isnan(ends).any():
        raise InputError(f"bounds has {side!r} as an end, which is not a number. {_FORMS}")
    return tuple(ends.astype(float).tolist())


def _pair(pair: Any) -> tuple[tuple[float, ...], tuple[float, ...]]:
    # SciPy's list of a pair for each slope would be misread if there were two slopes.
    by_slope = isinstance(pair, list) and any(isinstance(side, tuple) for side in pair)
    if not isinstance(pair, tuple | list) or len(pair) != 2 or by_slope:
        raise InputError(f"bounds has {pair!r}, which is not a low and a high end. {_FORMS}")
    return _ends(pair[0], -np.inf), _ends(pair[1], np.inf)


def _is_named(side: Any) -> bool:
    """Whether an end is a pandas Series whose index names the terms."""
    return hasattr(type(side), "iloc") and all(isinstance(name, str) for name in side.index)


def _by_name(low: Any, high: Any) -> dict[str, Ends]:
    """Ends of which one or both are named. Taken in order, they could go to the wrong slopes."""
    names = dict.fromkeys(name for side in (low, high) if _is_named(side) for name in side.index)
    if not all(side is None or _is_named(side) for side in (low, high)):
        raise InputError(
            "One end of `bounds` is a Series that names the terms, and the other is not. Name both, "
            "or pass .to_numpy() to take the values in the order of the slopes."
        )
    lows, highs = ({} if side is None else dict(side) for side in (low, high))
    return {name: (lows.get(name), highs.get(name)) for name in names}


def limits_of(bounds: Bounds) -> Limits:
    """The option, checked as far as it can be without the data."""
    if isinstance(bounds, tuple | list) and len(bounds) == 2 and any(map(_is_named, bounds)):
        bounds = _by_name(*bounds)
    if not isinstance(bounds, Mapping):
        return UNLIMITED if bounds is None else Limits(*_pair(bounds))
    pairs = [_pair(pair) for pair in bounds.values()]
    if any(len(low) + len(high) > 2 for low, high in pairs):
        raise InputError("In a dict of bounds, each end is one number or None. Name each slope.")
    low, high = (tuple(pair[side][0] for pair in pairs) for side in (0, 1))
    return Limits(low, high, term_list("bounds", bounds)) if pairs else UNLIMITED
