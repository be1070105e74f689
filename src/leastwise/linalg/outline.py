"""What a fit keeps of an SVD. It holds no rows, and each part is found when it is first asked for."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from leastwise.kernels.arrays import Floats
from leastwise.linalg.spectrum import Spectrum, components
from leastwise.rows.block import Schema
from leastwise.rows.moments import Moments


class Outline:
    """`values` finds the singular values that are not null, and `spectrum` the whole SVD. A factor
    that cannot give one leaves it out, and what needs it is then None."""

    def __init__(
        self,
        moments: Moments,
        schema: Schema,
        values: Callable[[], Floats] | None = None,
        spectrum: Callable[[], Spectrum] | None = None,
    ) -> None:
        self._count, self._schema = min(moments.tally.rows, moments.predictors), schema
        self._find_values, self._find_spectrum = values, spectrum

    @cached_property
    def _values(self) -> Floats | None:
        return None if self._find_values is None else self._find_values()

    def padded(self, values: Floats) -> Floats:
        """Values for each direction, with zeros for the null ones, as many as an SVD of X has."""
        result = np.zeros((max(self._count, len(values)), *values.shape[1:]))
        result[: len(values)] = values
        return result

    def rank(self) -> float:
        return math.nan if self._values is None else len(self._values) + self._schema.intercept

    def singular_values(self) -> Floats | None:
        return None if self._values is None else self.padded(self._values)

    def filter_factors(self, filters: Callable[[Floats], Floats]) -> Floats | None:
        if self._values is None:
            return None
        return self._schema.by_target(self.padded(filters(self._values)))

    def components(self, count: int | None = None) -> Floats | None:
        return None if self._find_spectrum is None else components(self._find_spectrum(), count)
