"""The types of arrays, and their rounding."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Array = NDArray[Any]

EPSILON = float(np.finfo(np.float64).eps)
