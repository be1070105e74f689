"""Many fits of one model, each under a key."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
lazy import pandas as pd

from leastwise.data.accepted import Data, PerRow
from leastwise.data.rowoptions import given
from leastwise.data.sources import in_blocks_for
from leastwise.kernels.arrays import Array, Floats
from leastwise.results.fit import Fit, UnknownKey
from leastwise.results.layout import as_html, as_text
from leastwise.results.prediction import Reader, read_predictions
from leastwise.results.record import read_only
from leastwise.rows.block import Block
from leastwise.rows.inplace import PackedPlane
from leastwise.rows.residuals import Plane
from leastwise.support.errors import InputError, Note, listing
lazy from leastwise.results.figure import Plot
lazy from leastwise.results.many import overview
lazy from leastwise.results.many.files import read_many, write_many
lazy from leastwise.results.many.indexes import Index, Locator
lazy from leastwise.results.many.members import Members
lazy from leastwise.results.many.plots import draw_many
lazy from leastwise.results.plots.page import Page
lazy from leastwise.results.storage.files import read_file

_MOST_LISTED = 8  # Keys that an error offers.


_MATCHING_WORK = 10  # Matching a row to its fit takes as long as reading this many values.


def _read(members: Members, locate: Locator, responses: bool, block: Block) -> Floats:
    return members.read(block, members.usable(locate(block)), responses)


def _read_each(readers: Sequence[Reader], block: Block) -> Floats:
    return np.stack([read(block) for read in readers], axis=1)


def _read_jointly(plane: PackedPlane, base: Floats, block: Block) -> Floats:
    return read_predictions(block, plane, base.ravel()).reshape(block.rows, *base.shape)


class Fits:
    """Fits of one model: for each group, for each window, or at several quantiles. It is immutable.

    Arrays have a row for each of `keys`, with NaN for what the rows cannot determine. `fits[key]`
    is that `Fit`, and iterating gives each in turn.
    """

    index: Index
    members: Members
    remarks: tuple[Note, ...]  # What is said of every fit.

    def __init__(self, index: Index, members: Members, remarks: Sequence[Note] = ()) -> None:
        self.__dict__.update(index=index, members=members, remarks=tuple(remarks))

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError(f"Fits are immutable, so {name!r} cannot be changed.")

    __delattr__ = __setattr__

    if not TYPE_CHECKING:  # So that checkers still refuse such names.

        def __getattr__(self, name: str) -> NoReturn:
            of_one = not name.startswith("_") and hasattr(Fit, name)
            hint = f" Ask one of them, as in fits[key].{name}, or each in a loop." if of_one else ""
            raise AttributeError(f"These fits have no attribute {name!r}.{hint}")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.index, self.members, self.remarks)

    def __len__(self) -> int:
        return len(self.index)

    def __iter__(self) -> Iterator[Fit]:
        return map(self._fit, range(len(self)))

    def __contains__(self, key: object) -> bool:
        return self.index.place(key) is not None

    def __getitem__(self, key: Any) -> Fit:
        if (place := self.index.place(key)) is None:
            known = listing(map(self.index.label, range(min(len(self), _MOST_LISTED))))
            more = f" and {len(self) - _MOST_LISTED:,} more" if len(self) > _MOST_LISTED else ""
            raise UnknownKey(f"No fit has the key {key!r}. There are fits for {known}{more}.")
        return self._fit(place)

    def __repr__(self) -> str:
        return as_text(overview.sheet_of(self.index, self.members, self.notes))

    def _repr_html_(self) -> str:
        return as_html(overview.sheet_of(self.index, self.members, self.notes))

    def _fit(self, place: int) -> Fit:
        return with_notes(self.members.fit(place), self.remarks)

    def _by_target(self, values: Floats) -> Floats:
        return values[..., 0] if self.members.model.encoder.schema.single else values

    @property
    def by(self) -> str | tuple[str, ...] | None:
        """What the fits are grouped by: one name, or several."""
        names = self.index.by
        return names[0] if len(names) == 1 else names or None

    @property
    def keys(self) -> Array:
        """The sorted groups, as tuples if `by` was a list; the rows' numbers; or the quantiles."""
        return self.index.keys

    @property
    def names(self) -> list[str]:
        """The terms' names, "Intercept" first."""
        return self.members.model.names

    @property
    def targets(self) -> list[str]:
        """The responses' names."""
        return list(self.members.model.encoder.schema.targets)

    @property
    def coef(self) -> Floats:
        """The coefficients, shape (keys, terms)."""
        return read_only(self._by_target(self.members.figures.coef))

    @property
    def se(self) -> Floats:
        """Their standard errors."""
        return read_only(self._by_target(self.members.figures.se))

    @property
    def r2(self) -> Floats:
        """Each fit's `r2`."""
        return read_only(self._by_target(self.members.figures.r2))

    @property
    def nobs(self) -> Array:
        """The number of rows in each fit."""
        return read_only(self.members.figures.nobs)

    @cached_property
    def reasons(self) -> Array:
        """For each fit, why it has NaN or should be looked at. The text is empty if all is well."""
        figures = self.members.figures
        return read_only(
            np.array([note.text for note in figures.reasons], object)[figures.verdicts]
        )

    @property
    def notes(self) -> list[str]:
        """What the fits have to say, each thing once, with its keys unless it holds for all."""
        return [note.text for note in self.remarks] + overview.notes_of(self.index, self.members)

    def labelled(self) -> dict[str, Fit]:
        """The fits under names such as "q=0.9", as `compare` takes them."""
        return {self.index.label(place): fit for place, fit in enumerate(self)}

    def confint(self, level: float = 0.95) -> Floats:
        """Intervals for the coefficients, shape (keys, terms, 2)."""
        model = self.members.model
        if model.spec.inference == "none":
            raise InputError(
                f"confint is not offered for {model.spec.title.lower()}. {model.spec.instead}"
            )
        ends = overview.intervals(self.members.for_tests, level)
        return ends[:, :, 0] if model.encoder.schema.single else ends

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """The coefficient tables as one pandas DataFrame, indexed by key and term."""
        return overview.table_of(self.index, self.members, level)

    def predict(
        self, new: Data, *, by: PerRow = None, time: PerRow = None, absorb: PerRow = None
    ) -> Floats:
        """Each row's prediction by the fit of its group, or NaN if there is none. Of windows, it is
        by the latest that ends before the row. Quantiles give shape (rows, keys), and can cross.

        Give `by`, `time` and `absorb` where the fit had them as arrays.
        """
        return self._along(new, None, given(by=by, time=time), absorb, responses=False)

    def residuals(
        self,
        data: Data,
        y: Data | None = None,
        *,
        by: PerRow = None,
        time: PerRow = None,
        absorb: PerRow = None,
    ) -> Floats:
        """y less what `predict` gives."""
        return self._along(data, y, given(by=by, time=time), absorb, responses=True)

    def _matching(self, options: dict[str, Any]) -> dict[str, Any]:
        """The options that match rows to fits: those given, or else the columns that the fit had."""
        needed = self.index.matched_by(self.members.model.usage.options)
        for option in sorted(options.keys() - needed.keys()):
            raise InputError(f"These fits have no use for `{option}`. Leave it out.")
        options = {o: name for o, name in needed.items() if name is not None} | options
        for option in sorted(needed.keys() - options.keys()):
            if self.index.knows_rows:
                return {}
            name = option.partition("[")[0]
            raise InputError(
                f"The fits were made with `{name}` for each row. Give {name}= here too."
            )
        return options

    @cached_property
    def _joint_plane(self) -> PackedPlane | None:
        """The fits as the targets of one plane, if they have one origin and need nothing else."""
        planes = [fit.solution.plane for fit in self]
        count = len(self.members.model.encoder.schema.predictors)
        shared = planes[0].origin[:count]
        if any(fit._span is not None or fit.solution.effects is not None for fit in self):
            return None
        if any((own.origin[:count] != shared).any() for own in planes):
            return None
        origin = np.concatenate([shared, *(own.origin[count:] for own in planes)])
        return PackedPlane(Plane(origin, np.concatenate([own.terms for own in planes], axis=1)))

    def _along(
        self, data: Data, y: Data | None, options: dict[str, Any], absorb: PerRow, responses: bool
    ) -> Floats:
        model = self.members.model
        options = self._matching(options) | model.usage.for_levels(absorb)
        source = model.usage.new_rows(model.encoder, data, y, options, responses)
        if not self.index.divides_rows:
            if not responses and (plane := self._joint_plane):
                schema = model.encoder.schema
                base = np.tile(schema.base[len(schema.predictors) :], (len(self), 1))
                read = partial(_read_jointly, plane, base)
                return self._by_target(in_blocks_for(source, plane.work).per_row(read))
            readers = [fit._reader(responses) for fit in self]
            return self._by_target(source.per_row(partial(_read_each, readers)))
        self.members.prepare()
        read = partial(_read, self.members, self.index.locator(source), responses)
        found = in_blocks_for(source, len(source.schema.base) + _MATCHING_WORK).per_row(read)
        self.index.check_rows(len(found) if isinstance(found, np.ndarray) else None)
        return self._by_target(found)

    def plot(
        self,
        data: Data | None = None,
        *,
        terms: str | Sequence[str] | None = None,
        keys: Sequence[Any] | None = None,
        ax: Any = None,
        level: float = 0.95,
    ) -> Plot:
        """A Matplotlib figure with a panel for each of `terms`: a forest of the groups, or a band
        over time or over the quantiles. `keys` chooses groups. Given `data`, each group has a
        panel with its rows and its fit, and quantiles are drawn as curves through it.
        """
        return draw_many(self.index, self.members, data, terms, keys, Page(ax, level))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fits as one JSON file, which `lw.load` reads. That of windows holds their rows."""
        write_many(self.index, self.members, self.remarks, path)


def with_notes[Noted: Fit | Fits](model: Noted, notes: Sequence[Note]) -> Noted:
    """A fit, or many, with more notes, which are then saved and reported with it."""
    if isinstance(model, Fits):
        return type(model)(model.index, model.members, (*notes, *model.remarks))
    assert isinstance(model, Fit)
    solution = model.solution._replace(notes=(*notes, *model.solution.notes))
    return type(model)(model.encoder, model.spec, solution, model.usage) if notes else model


def load(path: str | os.PathLike[str]) -> Fit | Any:
    """Read the `Fit` or `Fits` that `save` wrote. It predicts bit for bit as the saved one did.

    No code from the file is run. A file that is damaged, or from a newer format, raises InputError.
    """
    return read_file(path, lambda stored: Fits(*read_many(stored)))
