"""A grouping that keeps its labels, for fixed effects, whose levels a fit must be able to name."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from leastwise.kernels.arrays import Array


class Labelled(np.ndarray):
    """Each row's place among some `labels`, or -1. They stay with any rows that are taken from it."""

    labels: Sequence[Any]

    def __array_finalize__(self, whole: Any) -> None:
        self.labels = getattr(whole, "labels", ())

    def __reduce__(self) -> tuple[Any, ...]:
        return labelled, (np.asarray(self), self.labels)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return self.__reduce__()


def labelled(places: Array, labels: Sequence[Any]) -> Labelled:
    """The places, with their labels."""
    values = places.view(Labelled)
    values.labels = labels
    return values


def end_to_end(parts: Sequence[Array]) -> Array:
    """The groupings of several blocks as one. Beside labels, plain numbers can only be gaps."""
    lists = [getattr(part, "labels", None) for part in parts]
    if all(own is lists[0] for own in lists):
        joined = np.concatenate(parts)
        return joined if lists[0] is None else labelled(joined, lists[0])
    places: dict[Any, int] = {}
    codes = [
        np.full(len(part), -1)
        if own is None
        else np.array([*(places.setdefault(label, len(places)) for label in own), -1])[part]
        for part, own in zip(parts, lists, strict=True)
    ]
    return labelled(np.concatenate(codes), list(places))
