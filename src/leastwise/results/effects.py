"""The fixed effects that a fit keeps: their values by level, and their part in a prediction."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Annotated, Any, NamedTuple

import numpy as np
lazy import pandas as pd

from leastwise.data.columns import Level, as_level
from leastwise.data.effects import Effect
from leastwise.data.labels import ValueLabel, in_natural_order, level_finder, value_of
from leastwise.data.levelkeys import label_keys
from leastwise.data.timetext import usual_start
from leastwise.kernels.arrays import Array, Floats
from leastwise.linalg.effects.numbering import Column, Index, Numbered, cell_keys
from leastwise.rows.block import Block, Schema
from leastwise.rows.fields import Count, Integers, PerPredictor, shape
from leastwise.rows.labelled import Labelled
from leastwise.rows.layout import layout_of
from leastwise.rows.residuals import Plane, read_residuals

_ISO_TIME = r"[0-9]{4}-[0-9]{2}-[0-9]{2}(T[0-9:.]+)?"


def _with_dates(levels: pd.Index) -> pd.Index:
    """Dates are kept as text. As dates again, they match the data's column and can be plotted."""
    if levels.inferred_type != "string" or not levels.str.fullmatch(_ISO_TIME).all():
        return levels
    dates = pd.to_datetime(levels, format="ISO8601", errors="coerce")
    return levels if dates.hasnans or dates.has_duplicates else dates


@dataclass(frozen=True)
class _Matching(Numbered):
    """Matches a number or a time with its other spellings, such as `01`, though their keys differ."""

    keys: Column
    levels: Any

    @cached_property
    def _find(self) -> Callable[[Level], int | None]:
        return level_finder([*map(as_level, self.levels)])

    def _place(self, label: Level) -> int | None:
        value = value_of(label)
        if isinstance(value, str):
            is_odd = isinstance(label, ValueLabel) or usual_start(value) is not None
        else:
            is_odd = not isinstance(self.levels, np.ndarray) or (
                isinstance(label, str) and (isinstance(value, float) or str(value) != label)
            )
        return self._find(label) if is_odd else None

    def places(self, block: Block) -> Array:
        """Each row's level, or -1 if it is not one of them."""
        places, values = super().places(block), block.groupings[self.keys.option]
        are_labels = isinstance(values, Labelled)
        if (are_labels or not isinstance(self.levels, np.ndarray)) and places.min(initial=0) < 0:
            rows = np.flatnonzero((places < 0) & (values >= 0 if are_labels else values == values))
            codes, which = np.unique(np.asarray(values)[rows], return_inverse=True)
            labels = [values.labels[n] for n in codes] if isinstance(values, Labelled) else codes
            found = [self._place(as_level(label)) for label in labels]
            places[rows] = np.array([-1 if n is None else n for n in found], np.int32)[which]
        return places


class FittedEffect(NamedTuple):
    """Level g adds (1, t - centre[g]) @ values[g] to each target, for the t that it has slopes in.

    After the targets' values comes a probe. Over all the effects and the predictors, the probes of
    a row add up to less than one only if the fitted rows determine its prediction.
    """

    effect: Effect
    labels: Sequence[Any]  # For each of its columns, whole numbers or a sequence of levels.
    cells: Annotated[Integers, shape(None)]  # Each level's place in the grid of those labels.
    values: Annotated[Floats, shape(None, None, "1+targets")]
    centre: Annotated[Floats, shape(None, None)]
    loose: Annotated[Integers, shape(None)]  # The levels whose rows do not determine their slopes.

    def numbered(self) -> Numbered:
        """What finds the level of each new row."""
        factors = [
            _Matching(
                Column(option), Index(own if isinstance(own, np.ndarray) else label_keys(own)), own
            )
            for option, own in zip(self.effect.factors, self.labels, strict=True)
        ]
        return Numbered(partial(cell_keys, factors), Index(self.cells))

    def at(self, block: Block, numbered: Numbered) -> Floats:
        """Each row's values, which are NaN for a level that was not fitted."""
        places = numbered.places(block)
        values = self.values.take(places, axis=0)[:, 0]
        for n, option in enumerate(self.effect.slopes):
            distance = block.extras[option] - self.centre[places, n]
            values += distance[:, None] * self.values[places, 1 + n]
        values[places < 0] = np.nan
        return values

    def ordered(self) -> tuple[pd.Index, Array]:
        """The levels in their natural order, and where each of those is among the `cells`."""
        sizes, levels, codes = [len(own) for own in self.labels], [], []
        for own, places in zip(self.labels, np.unravel_index(self.cells, sizes), strict=True):
            ordered: Any = np.sort(own) if isinstance(own, np.ndarray) else in_natural_order(own)
            levels.append(pd.Index(ordered))
            codes.append(levels[-1].get_indexer(pd.Index(own))[places])
        order, names = np.lexsort(codes[::-1]), self.effect.name.split(":")
        if len(sizes) == 1:
            return _with_dates(levels[0])[codes[0][order]].rename(self.effect.name), order
        names = names if len(names) == len(sizes) else None  # type: ignore[assignment]
        index = pd.MultiIndex(
            [*map(_with_dates, levels)], [own[order] for own in codes], names=names
        )
        return index.remove_unused_levels(), order


class Effects(NamedTuple):
    """All the effects. `probe` has the predictors' part of theirs, about the plane's origin."""

    each: tuple[FittedEffect, ...]
    rank: Count
    has_exact_rank: bool
    probe: PerPredictor

    def reader(self, origin: Floats) -> Callable[[Block], Floats]:
        """What gives the effects' part of each row's ŷ, or NaN where ŷ is not determined."""
        return partial(_read_effects, self, [own.numbered() for own in self.each], origin)


def _read_effects(
    effects: Effects, numbered: Sequence[Numbered], origin: Floats, block: Block
) -> Floats:
    if effects.each[0].effect.factors[0] not in block.groupings:  # A blank, that shows the shape.
        return np.full((block.rows, effects.each[0].values.shape[2] - 1), np.nan)
    each = (own.at(block, finder) for own, finder in zip(effects.each, numbered, strict=True))
    sums = reduce(np.add, each)
    values, probes = sums[:, :-1], sums[:, -1]
    if effects.probe.any():
        count, width = len(effects.probe), layout_of(block).width
        plane = Plane(np.zeros(width + 1), np.zeros((2, 1, 1 + width)))
        plane.origin[:count], plane.terms[0, 0, 1 : 1 + count] = origin[:count], effects.probe
        probes = probes - read_residuals(block, plane)[:, 0]
    return np.where(np.abs(probes[:, None]) <= 1, values, np.nan)


def read_with_effects(
    read: Callable[..., Floats],
    effects: Callable[[Block], Floats],
    sign: float,
    block: Block,
    **into: Floats,
) -> Floats:
    """What `read` gives for each row, with the effects added or taken away."""
    values = read(block, **into)
    values += sign * effects(block)
    return values


def by_level(
    effects: Effects, plane: Plane, schema: Schema, options: Any
) -> dict[str, pd.Series | pd.DataFrame]:
    """Each effect, and each of its slopes, by level. The first effect carries the constant."""
    count, found = len(schema.predictors), {}
    origin = plane.origin + schema.base
    constant = origin[count:] - plane.slopes @ origin[:count]
    for own in effects.each:
        index, order = own.ordered()
        values = own.values[:, :, :-1].copy()
        values[:, 0] += constant - np.einsum("gs,gst->gt", own.centre, values[:, 1:])
        values[own.loose], constant = np.nan, np.zeros_like(constant)
        names = [own.effect.name, *(f"{own.effect.name}[{options[o]}]" for o in own.effect.slopes)]
        for name, table in zip(names, values[order].swapaxes(0, 1), strict=True):
            frame = pd.DataFrame(table, index, schema.targets)
            found[name] = frame.iloc[:, 0].rename(name) if schema.single else frame
    return found


def written(effect: Effect, options: Any) -> str:
    """An effect as a formula would have it."""
    slopes = ", ".join(options[option] for option in effect.slopes)
    return f"{effect.name}[{slopes}]" if slopes else effect.name
