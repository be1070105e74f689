"""Annotations that say what a record's fields may hold.

Saved models are written from these and checked against them on loading. A fit never looks at them.
"""

import math
from collections.abc import Callable, Collection
from typing import Annotated, Any, NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.support.errors import listing

# The length of each named axis. One that the model does not fix is set by the first array to use it.
type Sizes = dict[str, int]
# What may follow the type in `Annotated`. It raises `Invalid`.
type Check = Callable[[Any, Sizes], None]


class Invalid(Exception):
    """A value that a saved model may not hold. `place` gathers the fields around it."""

    def __init__(self, problem: str, *place: str) -> None:
        super().__init__(problem)
        self.place = list(place)

    def __str__(self) -> str:
        return f"{'.'.join(self.place) or 'the model'} {self.args[0]}"


class SavedAs(NamedTuple):
    """In `Annotated`, for a value that is saved as one of another type."""

    stored: Any
    pack: Callable[[Any], Any]
    unpack: Callable[[Any], Any]


def require(condition: Any, problem: str) -> None:
    """Refuse the value being loaded, unless the condition holds."""
    if not condition:
        raise Invalid(problem)


def must(test: Callable[[Any], Any], problem: str) -> Check:
    """Values that pass a test."""
    return lambda value, _: require(test(value), problem)


def one_of(choices: Collection[str]) -> Check:
    """One of a few words."""
    return must(lambda value: value in choices, f"is not one of {listing(choices)}")


def _length(axis: str | int | None, found: int, sizes: Sizes) -> int:
    if not isinstance(axis, str):
        return found if axis is None else axis
    extra, _, name = axis.removesuffix("?").rpartition("+")
    return int(extra or 0) + sizes.setdefault(name, found - int(extra or 0))


def shape(*axes: str | int | None) -> Check:
    """Each axis is a length, a name in `Sizes` such as "1+predictors", or None for any length.
    The axis "targets?" is there only if y had one."""

    def check(value: Any, sizes: Sizes) -> None:
        found = np.shape(value)
        needed = [axis for axis in axes if not (axis == "targets?" and sizes["single"])]
        require(len(found) == len(needed), f"has {len(found)} axes, and needs {len(needed)}")
        wanted = tuple(_length(*pair, sizes) for pair in zip(needed, found, strict=True))
        require(found == wanted, f"has shape {found}, and needs {wanted}")

    return check


def below(axis: str) -> Check:
    """Whole numbers from zero up to, but not including, the length of an axis."""

    def check(value: Any, sizes: Sizes) -> None:
        end = _length(axis, 0, sizes)
        require(all(0 <= place < end for place in np.ravel(value)), f"is not from 0 to {end - 1}")

    return check


def read_only(array: Array, _: Sizes) -> None:
    """For an array that users are handed as it is."""
    array.setflags(write=False)


finite = must(lambda values: np.isfinite(values).all(), "is not finite")

type Unsaved[T] = T  # It has its default after loading.
type Count = Annotated[int, must(lambda value: 0 <= value < 2**64, "is out of range")]
type Number = Annotated[int, must(lambda value: abs(value) < 2**64, "is out of range")] | float
type Finite = Annotated[float, must(math.isfinite, "is not finite")]
type Positive = Annotated[Finite, must(lambda value: value > 0, "is not positive")]
type Magnitude = Annotated[float, must(lambda value: not value < 0, "is negative")]

type Integers = Array
# Arrays are loaded in C order, which kernels need. These keep theirs: BLAS rounds differently in each.
type BlasFloats = Floats
type PerPredictor = Annotated[Floats, shape("predictors")]
type PerTarget = Annotated[Floats, shape("targets")]
type PerColumn = Annotated[Floats, shape("columns")]  # Of [X y].
