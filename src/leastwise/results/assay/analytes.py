"""One curve or many, and which of them each row belongs to."""

import numpy as np

from leastwise.data.rowoptions import is_by
from leastwise.kernels.arrays import Array
from leastwise.results.assay.sheets import Rows
from leastwise.results.fit import Fit
from leastwise.results.fits import Fits
from leastwise.results.many.indexes import ByGroup
from leastwise.results.many.members import NoFit
from leastwise.support.errors import InputError

_MOST_CURVES = 10_000


class Analytes:
    """`fits` has a curve for each of `keys`, which holds its values of the `columns` of `by`."""

    def __init__(self, fit: Fit | Fits) -> None:
        if not isinstance(fit, Fit | Fits):
            raise InputError(
                f"calibrate takes a fit first, and got a {type(fit).__name__}. Write "
                'lw.calibrate(lw.ols("signal ~ conc", standards), standards, unknowns).'
            )
        if isinstance(fit, Fit):
            self.fits, self.labels, self.reasons = [fit], [""], [""]
            self.columns: list[str] = []
            self.keys: list[dict[str, str]] = [{}]
            return
        by = [value for option, value in fit.members.model.usage.options.items() if is_by(option)]
        if not isinstance(fit.index, ByGroup) or not all(isinstance(name, str) for name in by):
            raise InputError(
                "calibrate takes one curve, or one for each analyte. Fit them with by= as the name "
                "of a column, and with no window or list of quantiles."
            )
        if len(fit) > _MOST_CURVES:
            raise InputError(
                f"{len(fit):,} curves are over {_MOST_CURVES:,}. Take fewer at a time."
            )
        self._parts, self.columns, self.fits = fit.index.parts, [*map(str, by)], list(fit)
        written = [self._parts.written(place) for place in range(len(fit))]
        self.keys = [dict(zip(self.columns, own, strict=True)) for own in written]
        self.labels, self.reasons = [", ".join(own) for own in written], fit.reasons.tolist()

    @property
    def first(self) -> Fit:
        """A curve that was fitted, to show what they all share."""
        return next((fit for fit in self.fits if not isinstance(fit, NoFit)), self.fits[0])

    def places(self, rows: Rows) -> Array:
        """The place of each row's curve, or -1."""
        if not self.columns or not rows.frame.rows:
            return np.zeros(rows.frame.rows, int)
        return self._parts.find([*rows.frame.columns(self.columns).values()])
