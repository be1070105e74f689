"""A fit's fixed effects as they are saved."""

import math

import numpy as np

from leastwise.results.effects import Effects, FittedEffect
from leastwise.results.storage.codecs import checked, record
from leastwise.results.storage.encoders import Levels
from leastwise.rows.fields import Integers, must


def _is_whole(fitted: FittedEffect) -> bool:
    effect, labels, cells, values, centre, loose = fitted
    count, slopes, grid = len(cells), len(effect.slopes), math.prod(map(len, labels))
    return (
        len(labels) == len(effect.factors)
        and all(np.ndim(own) == 1 for own in labels if isinstance(own, np.ndarray))
        and (values.shape[:2], centre.shape) == ((count, 1 + slopes), (count, slopes))
        and 0 < count == len(np.unique(cells))
        and 0 <= cells.min() <= cells.max() < grid < 2**63
        and bool(((loose >= 0) & (loose < count)).all())
    )


_EFFECT = checked(
    record(FittedEffect, labels=list[Integers | Levels]),
    must(_is_whole, "has parts that do not suit each other"),
)
EFFECTS = record(Effects, each=tuple[_EFFECT, ...])  # type: ignore[valid-type]
