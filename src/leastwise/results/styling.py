"""The options of a table of fits: which terms it shows, under what names, and how numbers look."""

import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

from leastwise.results.layout import Numeric, number
from leastwise.results.statistics import Statistics
from leastwise.support.errors import InputError, require_choice, suggestion
from leastwise.support.names import factors_in, find_name, spelt_alike, unordered

_STARS = (0.1, 0.05, 0.01)
_MOST_DIGITS = 15
# A number that its decimal places would turn into zero keeps this many significant digits.
_FEWEST_SIGNIFICANT = 2
_LARGEST_FIXED = 1e15
_LEVEL = re.compile(r"(.+?)\[(?:T\.)?(.*)\]", re.DOTALL)

type Names = str | Iterable[str]


@dataclass
class Style:
    """The options of `compare`, checked as far as they can be without the fits."""

    keep: Names | None = None
    drop: Names | None = None
    labels: Mapping[str, str] | None = None
    digits: int | None = None
    stars: bool | Sequence[float] = False
    beneath: str = "se"
    level: float | None = None
    statistics: Names | None = None
    thresholds: list[float] = field(init=False)  # A p-value gets a star for each that it is below.

    def __post_init__(self) -> None:
        for option in ("keep", "drop", "statistics"):
            if (names := getattr(self, option)) is not None:
                setattr(self, option, _names(option, names))
        if self.labels is not None and not (
            isinstance(self.labels, Mapping)
            and all(isinstance(text, str) for pair in self.labels.items() for text in pair)
        ):
            raise InputError("labels must map names to text, as in {'educ': 'Schooling'}.")
        whole = isinstance(self.digits, Integral) and not isinstance(self.digits, bool)
        if self.digits is not None and not (whole and 0 <= self.digits <= _MOST_DIGITS):
            raise InputError(
                f"digits={self.digits!r} is not a number of decimal places. Give 0 to {_MOST_DIGITS}."
            )
        require_choice("beneath", self.beneath, ("se", "interval", "none"))
        if self.level is not None and self.beneath != "interval":
            raise InputError(
                "`level` is for intervals. Give beneath='interval' too, or leave it out."
            )
        self.thresholds = _thresholds(self.stars)

    @property
    def coverage(self) -> float:
        """The level of the intervals."""
        return 0.95 if self.level is None else self.level

    def written(self, value: float, significant: int) -> str:
        """A value to `digits` decimal places or, if none were asked for, to `significant` digits."""
        if self.digits is None or not abs(value) < _LARGEST_FIXED:
            return number(value, significant)
        fixed = f"{value:z.{self.digits}f}"
        return f"{value:#.{_FEWEST_SIGNIFICANT}g}" if value and not float(fixed) else fixed

    def figure(self, value: float, significant: int, pattern: str = "{}") -> Numeric:
        """The cell for a value."""
        shown = pattern.format(self.written(value, significant))
        return Numeric(shown, value if math.isfinite(value) and "*" not in pattern else None)

    def terms(self, fits: Collection[Statistics]) -> list[str]:
        """The coefficients to show, in the order of `keep` or else of the fits."""
        every = dict.fromkeys(name for own in spelt_alike(f.names for f in fits) for name in own)
        kept = every if self.keep is None else _columns("keep", self.keep, fits)
        dropped = _columns("drop", self.drop or (), fits)
        if not (shown := [name for name in kept if name not in dropped]):
            raise InputError("`keep` and `drop` leave no term to show. Keep at least one.")
        return shown

    def label(self, name: str) -> str:
        """A term's label. Interactions and levels are spelt from the labels of their variables."""
        labels = self.labels or {}
        if (own := find_name(name, labels)) is not None:
            return own
        parts = factors_in(name)
        if len(parts) > 1:
            spelt = [*map(self.label, parts)]
            return name if spelt == parts else " × ".join(spelt)
        level = _LEVEL.fullmatch(name)
        stem = level and find_name(level[1], labels)
        return f"{stem}: {level[2]}" if level and stem else name

    def require_labelled(self, names: Iterable[str]) -> None:
        """Refuse a label that none of these names would get."""
        parts = [part for name in names for part in (name, *factors_in(name))]
        known = dict.fromkeys(parts + [m[1] for m in map(_LEVEL.fullmatch, parts) if m], True)
        for name in self.labels or ():
            if not find_name(name, known):
                raise InputError(f"labels: no fit has a term {name!r}. {suggestion(name, known)}")


def _names(option: str, given: Any) -> list[str]:
    names = [*given] if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"{option}={given!r} is not a list of names. Write it as ['a', 'b'].")
    return names


def _thresholds(stars: Any) -> list[float]:
    if isinstance(stars, bool):
        return [*_STARS] if stars else []
    levels = [*stars] if isinstance(stars, Iterable) else [stars]
    if not all(isinstance(level, Real) and 0 < float(level) < 1 for level in levels):
        raise InputError(f"stars={stars!r} is not known. Give True, or p-values such as {_STARS}.")
    return sorted(set(map(float, levels)), reverse=True)


def _columns(option: str, names: Names, fits: Collection[Statistics]) -> dict[str, None]:
    """The coefficients that some names stand for. A term's name stands for all its columns."""
    known: dict[str, list[str]] = {}
    schemas = [fit.encoder.schema for fit in fits]
    each = spelt_alike(["Intercept", *schema.predictors] for schema in schemas)
    for schema, columns in zip(schemas, each, strict=True):
        for name, places in schema.places().items():
            known.setdefault(name, []).extend(columns[j] for j in places)
    found: list[str] = []
    for name in names:
        spellings = (
            [name] if name in known else [k for k in known if unordered(k) == unordered(name)]
        )
        if not spellings:
            raise InputError(f"{option}: no fit has a term {name!r}. {suggestion(name, known)}")
        found += (column for spelling in spellings for column in known[spelling])
    return dict.fromkeys(found)
