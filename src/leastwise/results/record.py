"""What a fit is made of, which never changes, and the details that its estimator adds."""

from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from leastwise.data.opening import Encoder
from leastwise.kernels.arrays import Array
from leastwise.results.solution import Solution, Spec
from leastwise.results.usage import Usage
from leastwise.support.threads import serial_blas
lazy from leastwise.results import pickling

# What users of statsmodels and scikit-learn will try first.
_ELSEWHERE = {
    "params": "coef", "coef_": "slopes", "bse": "se", "pvalues": "table()['p']", "tvalues": "table()",
    "summary": "print(fit)", "conf_int": "confint()", "rsquared": "r2", "rsquared_adj": "adjusted_r2",
    "resid": "residuals(data)", "fittedvalues": "predict(data)",
}  # fmt: skip


def read_only(array: Array) -> Array:
    """A view that cannot be written to."""
    view = array.view()
    view.setflags(write=False)
    return view


def called(value: Any) -> Any:
    """A value that may have been put off until now."""
    if not isinstance(value, partial):
        return value
    with serial_blas:
        return value()


def _unpickled(kind: type, encoder: Encoder, spec: Spec, solution: bytes, usage: Usage) -> Any:
    return kind(encoder, spec, pickling.unpacked(solution), usage)


class Record:
    """The four parts of a `Fit`. Each of the solution's details reads as an attribute."""

    encoder: Encoder
    spec: Spec
    solution: Solution
    usage: Usage

    def __init__(self, encoder: Encoder, spec: Spec, solution: Solution, usage: Usage) -> None:
        self.__dict__.update(encoder=encoder, spec=spec, solution=solution, usage=usage)

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError(f"A fit is immutable, so {name!r} cannot be changed.")

    __delattr__ = __setattr__

    def __reduce__(self) -> tuple[Any, ...]:
        if len(self.encoder.schema.predictors) <= pickling.FEW_PREDICTORS:
            return type(self), (self.encoder, self.spec, self.solution, self.usage)
        solution = pickling.packed_solution(
            self.solution, self.spec, self.encoder.schema, self._ridge
        )
        return _unpickled, (type(self), self.encoder, self.spec, solution, self.usage)

    @property
    def _ridge(self) -> float:
        """The r for which the covariance of the slopes may be a multiple of (XᵀWX + r²)⁻¹."""
        return 0.0

    def _detail(self, name: str) -> Any:
        """What is particular to the estimator."""
        if name.startswith("_") or name not in self.solution.details:
            hint = f" Use {_ELSEWHERE[name]}." if name in _ELSEWHERE else ""
            raise AttributeError(
                f"This {self.spec.title.lower()} fit has no attribute {name!r}.{hint}"
            )
        value = called(self.solution.details[name])
        self.__dict__[name] = read_only(value) if isinstance(value, np.ndarray) else value
        return self.__dict__[name]

    if not TYPE_CHECKING:  # So that checkers allow only the details that a fit's class declares.
        __getattr__ = _detail

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.solution.details]
