"""Predictors that sample one curve, such as a spectrum, as their names show."""

import re
from itertools import groupby
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Floats
from leastwise.rows.block import Schema

# Fewer terms than this are still read one by one.
MANY_TERMS = 64
# A name with one number in it, as in x_001, 1100.5, `NIR.900 nm`, 900,5 or "4000 cm-1".
_NUMBERED = re.compile(r"(\D*?)((?:(?<![\w.])-)?\d+(?:[.,]\d+)?)(\D*|\D*cm\D*1\D*)")


class Ordered(NamedTuple):
    """Neighbouring predictors whose names differ only in a number that steadily rises or falls."""

    places: slice  # Among the predictors.
    positions: Floats
    pattern: str  # Their names, with # for the number.


def _parts(name: str) -> tuple[str, float]:
    found = _NUMBERED.fullmatch(name)
    if found is None:
        return "", np.nan
    return f"{found[1]}#{found[3]}", float(found[2].replace(",", "."))


def ordered_predictors(schema: Schema) -> Ordered | None:
    """The longest such run, if it is long and has most of the predictors."""
    names = schema.predictors
    if len(names) - len(schema.coded) < MANY_TERMS:
        return None
    start = 0
    for pattern, members in groupby(map(_parts, names), key=lambda parts: parts[0]):
        positions = np.array([position for _, position in members])
        steps, end = np.diff(positions), start + len(positions)
        is_long = len(positions) >= max(MANY_TERMS, len(names) / 2)
        if is_long and start not in schema.coded and ((steps > 0).all() or (steps < 0).all()):
            return Ordered(slice(start, end), positions, pattern)
        start = end
    return None
