"""Many fits of one model, each under a key."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NoReturn, cast

import numpy as np
lazy import pandas as pd

from leastwise.data.accepted import Data
from leastwise.kernels.arrays import Array, Floats
from leastwise.results.fit import Fit
from leastwise.results.layout import Sheet, as_html, as_text, number
from leastwise.support.errors import InputError, counted, listing
lazy from leastwise.results.figure import Plot
lazy from leastwise.results.plots.bands import draw_bands
lazy from leastwise.results.plots.page import Page
lazy from leastwise.results.storage.files import read_file, write_file
lazy from leastwise.results.storage.model import Family

_MOST_FITS, _MOST_TERMS = 20, 6  # That are printed.
_KEY_ROUNDING = 1e-13  # So that 0.15 finds the 0.15000000000000002 of a range.


class UnknownKey(InputError, KeyError):
    """A key that no fit has."""

    __str__ = InputError.__str__


class Fits:
    """Fits of one model, such as at several quantiles. It is immutable and keeps no rows.

    Arrays have a row for each of `keys`. `fits[key]` is that `Fit`, and iterating gives each in turn.
    """

    by: str  # What the keys are values of.
    keys: Array
    _fits: Sequence[Fit]

    def __init__(self, by: str, keys: Sequence[Any] | Array, fits: Sequence[Fit]) -> None:
        self.__dict__.update(by=by, keys=np.array(keys), _fits=fits)
        self.keys.setflags(write=False)

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError(f"Fits are immutable, so {name!r} cannot be changed.")

    __delattr__ = __setattr__

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.by, self.keys, self._fits)

    def __len__(self) -> int:
        return len(self.keys)

    def __iter__(self) -> Iterator[Fit]:
        return iter(self._fits)

    def __contains__(self, key: object) -> bool:
        return self._place(key) is not None

    def __getitem__(self, key: Any) -> Fit:
        if (place := self._place(key)) is None:
            known = listing(map(_written, self.keys))
            raise UnknownKey(f"No fit has {self.by}={key!r}. Choose from {known}.")
        return self._fits[place]

    def __repr__(self) -> str:
        return as_text(self._sheet())

    def _repr_html_(self) -> str:
        return as_html(self._sheet())

    def _place(self, key: object) -> int | None:
        if not isinstance(key, float | np.floating):
            return None
        gaps = np.abs(self.keys - key)
        return int(gaps.argmin()) if gaps.min() <= _KEY_ROUNDING * abs(float(key)) else None

    def _stacked(self, name: str) -> Array:
        values = np.array([getattr(fit, name) for fit in self])
        values.setflags(write=False)
        return values

    @property
    def names(self) -> list[str]:
        """The terms' names, "Intercept" first."""
        return self._fits[0].names

    @cached_property
    def coef(self) -> Floats:
        """The coefficients, shape (keys, terms)."""
        return self._stacked("coef")

    @cached_property
    def se(self) -> Floats:
        """Their standard errors."""
        return self._stacked("se")

    @cached_property
    def r2(self) -> Floats:
        """Each fit's `r2`."""
        return self._stacked("r2")

    @cached_property
    def nobs(self) -> Array:
        """The number of rows in each fit."""
        return self._stacked("nobs")

    @property
    def notes(self) -> list[str]:
        """What the fits have to say, each thing once, with its keys unless it holds for all."""
        keys: dict[str, list[str]] = {}
        for key, fit in zip(self.keys, self, strict=True):
            for note in fit.notes:
                keys.setdefault(note, []).append(_written(key))
        return [
            note if len(own) == len(self) else f"At {self.by} = {', '.join(own)}: {note}"
            for note, own in keys.items()
        ]

    def labelled(self) -> dict[str, Fit]:
        """The fits under names such as "q=0.9", as `compare` takes them."""
        return {f"{self.by}={_written(key)}": fit for key, fit in zip(self.keys, self, strict=True)}

    def confint(self, level: float = 0.95) -> Floats:
        """Intervals for the coefficients, shape (keys, terms, 2)."""
        return np.array([fit.confint(level) for fit in self])

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """The coefficient tables as one pandas DataFrame, indexed by key and term."""
        tables = [fit.table(level) for fit in self]
        columns = max((table.columns for table in tables), key=len)
        return pd.concat(tables, keys=self.keys, names=[self.by, "term"])[columns]

    def predict(self, new: Data) -> Floats:
        """Each fit's predictions, shape (rows, keys). Planes of different quantiles can cross."""
        return np.stack([fit.predict(new) for fit in self], axis=1)

    def residuals(self, data: Data, y: Data | None = None) -> Floats:
        """y - ŷ for each fit, shape (rows, keys)."""
        return np.stack([fit.residuals(data, y) for fit in self], axis=1)

    def plot(self, *, ax: Any = None, level: float = 0.95) -> Plot:
        """A Matplotlib figure of each coefficient over the keys, with its interval."""
        page = Page(ax, level)
        draw_bands(self.by, self.keys, self._fits, page)
        return page.figure

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fits as one JSON file, which `lw.load` reads."""
        write_file(Family(self.by, self.keys.tolist(), self._fits), path)

    def _sheet(self) -> Sheet:
        """The printout: a row for each fit, with standard errors in brackets."""
        first, shown = self._fits[0], slice(_MOST_TERMS)
        rows = [
            [_written(key), *map(_cell, coef[shown], se[shown], strict=True), number(r2, 4)]
            for key, coef, se, r2 in zip(
                self.keys[:_MOST_FITS], self.coef, self.se, self.r2, strict=False
            )
        ]
        footer = [f"{counted(first.nobs, 'row')}."]
        if len(self) > _MOST_FITS or len(self.names) > _MOST_TERMS:
            size = f"{counted(len(self), 'fit')} and {counted(len(self.names), 'term')}"
            footer.append(f"Only the first are shown of {size}; table() has them all.")
        if first.usage.weighting:
            footer.append(f"Rows are weighted: {first.usage.weighting}.")
        labels = {errors.label for fit in self if (errors := fit.solution.uncertainty)}
        footer += [f"Standard errors, in brackets: {label}." for label in sorted(labels)]
        footer += [f"Note: {note}" for note in self.notes]
        subject = " ".join(first._formula.split()) if first._formula else first.targets[0]
        title = f"{counted(len(self), 'fit')} by {self.by}: {subject}"
        return Sheet(title, [self.by, *self.names[shown], "R²"], rows, footer)


def _written(key: float) -> str:
    return number(key, 12)


def _cell(coef: float, se: float) -> str:
    return f"{number(coef, 5)} ({number(se, 3)})"


def load(path: str | os.PathLike[str]) -> Fit | Any:
    """Read the `Fit` or `Fits` that `save` wrote. It predicts bit for bit as the saved one did.

    No code from the file is run. A file that is damaged, or from a newer format, raises InputError.
    """
    model = read_file(path)
    if isinstance(model, Family):
        return Fits(model.by, model.keys, cast(Sequence[Fit], model.fits))
    return model
