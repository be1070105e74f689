"""The unknowns' rows, gathered into samples."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from leastwise.data.files.dialect import NA_LABELS
from leastwise.kernels.arrays import Array, Floats
from leastwise.results.assay.sheets import Rows
from leastwise.support.errors import InputError

# Text that loses nothing as a number: no leading zero, and no more digits than a float holds.
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d*[1-9]|\.0)?|")


class Samples(NamedTuple):
    """Each is one row of the unknowns, or all the replicates that one curve is to read."""

    places: Array  # Each row's sample.
    firsts: Array  # Each sample's first row.
    used: Array  # Which rows have a reading.
    curves: Array  # The place of each sample's curve, or -1.
    readings: Floats
    counts: Floats

    def means(self, values: Floats) -> Floats:
        """Over each sample's rows that have a reading."""
        size, places = len(self.firsts), self.places[self.used]
        with np.errstate(invalid="ignore"):
            return np.bincount(places, values[self.used], size) / np.bincount(places, None, size)

    def factors(self, rows: Rows, term: str | float | None, is_dilution: bool) -> Floats:
        """Each sample's dilution, or its amount of internal standard, which its replicates share."""
        if term is None:
            return np.ones(len(self.firsts))
        factors, noun = rows.numbers(term), "dilution" if is_dilution else repr(term)
        shown, advice = repr(term), "Give the internal standard's concentration in each unknown."
        if is_dilution:
            shown, advice = f"dilution={term!r}", "Give 1 where a sample was not diluted."
        if (wrong := self.used & ~(np.isfinite(factors) & (factors > 0))).any():
            raise InputError(
                f"{shown} is not a positive number for unknown {wrong.argmax() + 1}, "
                f"counting rows from 1. {advice}"
            )
        shared = np.full(len(self.firsts), np.nan)
        shared[self.places[self.used]] = factors[self.used]
        if (mixed := self.used & (factors != shared[self.places])).any():
            raise InputError(
                f"Unknown {mixed.argmax() + 1}, counting rows from 1, has another {noun} than its "
                "replicates, so their readings cannot be averaged. Name it as another sample."
            )
        return shared


def samples_of(
    rows: Rows, curves: Array, sample: str | None, reading: str, replicates: float
) -> Samples:
    """The samples, in the order in which they first appear. A row with no name stands alone, and
    so does one called NA, which may be how its file writes that it has none."""
    readings, alone = rows.numbers(reading), np.arange(rows.frame.rows)
    if np.isinf(readings).any():
        raise InputError(
            f"{reading!r} is infinite for unknown {np.isinf(readings).argmax() + 1}, counting rows "
            "from 1. Correct it, or leave the cell empty."
        )
    places = alone
    if sample is not None and len(alone):
        names = rows.texts(sample)
        apart = np.where(np.isin(names, NA_LABELS) | (curves < 0), alone, -1)
        places = pd.MultiIndex.from_arrays([names, curves, apart]).factorize()[0]
    firsts, used = np.unique(places, return_index=True)[1], ~np.isnan(readings)
    counts = replicates * np.bincount(places[used], None, len(firsts)).astype(float)
    samples = Samples(places, firsts, used, curves[firsts], readings, counts)
    return samples._replace(readings=samples.means(readings))


def carried(
    rows: Rows, samples: Samples, hidden: Collection[str], labels: Sequence[str]
) -> Iterator[tuple[str, Array]]:
    """The unknowns' own columns, but for those that differ between replicates. `labels` stay text."""
    for name in (name for name in rows.frame.names if name not in hidden):
        texts = rows.texts(name)
        own = texts[samples.firsts]
        if (own[samples.places] != texts).any():
            continue
        filled = np.where(np.isin(own, NA_LABELS), "", own)
        if name not in labels and any(filled) and all(map(_PLAIN_NUMBER.fullmatch, filled)):
            own = pd.to_numeric(filled)
        yield name, own
