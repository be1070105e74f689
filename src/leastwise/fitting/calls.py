"""The steps that every estimator shares."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, cast, get_args

from leastwise.data.formula.parsing import parse
from leastwise.data.opening import Encoder, open_for_fit
from leastwise.data.remarks import Remarks
from leastwise.data.rowoptions import given, recalled
from leastwise.data.sparse import is_sparse_matrix
from leastwise.data.table import MISSING_CHOICES
from leastwise.fitting.options import Data, PerRow, flag
from leastwise.results.fit import Fit, blas_hold, warn_of
from leastwise.results.ranges import ranges_of
from leastwise.results.solution import Spec
from leastwise.results.usage import Usage
from leastwise.rows.block import Source
from leastwise.support.errors import InputError, require_choice, suggestion


class UnknownOption(InputError, TypeError):
    """An option that the estimator does not have."""


def estimator[Call: Callable[..., Any]](call: Call) -> Call:
    """Refuse the options that an estimator cannot honour, and say which it has."""
    signature = _spelled_out(inspect.signature(call))
    known = signature.parameters.keys()

    @functools.wraps(call)
    def checked(*arguments: Any, **options: Any) -> Any:
        for name in options.keys() - known if options else ():
            hint = suggestion(
                name, [option for option in known if option not in ("X", "y")], most=20
            )
            raise UnknownOption(f"{call.__name__} has no option {name!r}. {hint}")
        return call(*arguments, **options)

    checked.__signature__ = signature  # type: ignore[attr-defined]
    return cast(Call, checked)


def _spelled_out(signature: inspect.Signature) -> inspect.Signature:
    """The signature with `**common` replaced by those options, as `opened` declares them."""
    *own, last = signature.parameters.values()
    if last.kind is not last.VAR_KEYWORD:
        return signature
    names = get_args(last.annotation)[0].__optional_keys__
    common = [p for p in inspect.signature(opened).parameters.values() if p.name in names]
    return signature.replace(parameters=own + common)


def fit_with[Result: Fit](spec: Spec[Result], X: Data, y: Data | None, **options: Any) -> Result:
    """Open a source, solve, and wrap the solution. The `options` are those of `opened`."""
    encoder, source, usage = opened(spec, X, y, **options)
    with blas_hold(source, spec.multiplies_rows):
        solution = spec.solve(source)
    warn_of(solution, stacklevel=4)
    if ranges := ranges_of(encoder, source, complete=solution.tally.rows == source.rows):
        usage = usage._replace(ranges=ranges)
    return spec.result(encoder, spec, solution, usage)


def opened(
    spec: Spec,
    X: Data,
    y: Data | None,
    *,
    data: Data | None = None,
    sigma: PerRow = None,
    weights: PerRow = None,
    counts: PerRow = None,
    time: PerRow = None,
    panel: PerRow = None,
    intercept: bool = True,
    missing: str | None = None,
    earlier: Encoder | None = None,
    view: Callable[[Source], Source] | None = None,
    **by_row: Any,
) -> tuple[Encoder, Source, Usage]:
    """Check the shared options, and open the rows. The options `by_row` have a value for each row,
    or are None. Terms keep the meaning that an `earlier` encoder gave them."""
    options = given(sigma=sigma, weights=weights, counts=counts, time=time, panel=panel, **by_row)
    if panel is not None and time is None:
        raise InputError("`panel` needs `time`, which orders the rows of each unit. Give it too.")
    if not spec.takes_sparse and is_sparse_matrix(X):
        raise InputError(
            f"{spec.title} cannot take sparse input: only ols and ridge can. Pass X.toarray() if it fits."
        )
    by_formula = isinstance(X, str)
    if data is not None and (y is not None or not by_formula):
        raise InputError("Give a formula and its `data`, or X and y, and not a mixture.")
    if time is not None and not (
        spec.has_use_for_time or (isinstance(X, str) and parse(X, ()).shifts)
    ):
        raise InputError(
            f"{spec.title} uses `time` only for lag, lead and diff in a formula, and there is none. "
            "Leave it out."
        )
    if missing is None:
        missing = "drop" if by_formula else "raise"
    else:
        require_choice("missing", missing, MISSING_CHOICES)
    remarks = Remarks([], {})
    encoder, source = open_for_fit(
        X,
        data if y is None else y,
        options,
        flag("intercept", intercept),
        missing,
        earlier,
        remarks,
    )
    if view is not None:
        source = view(source)
    return encoder, source, Usage(missing, recalled(options, {}) if options else {}, remarks)
