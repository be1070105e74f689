"""The steps that every estimator shares."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Protocol, cast, get_args, overload

from leastwise.data.formula.parsing import parse
from leastwise.data.formula.parts import Parts, parts_of
from leastwise.data.opening import Encoder, open_for_fit
from leastwise.data.remarks import Remarks
from leastwise.data.rowoptions import given, is_effect, recalled
from leastwise.data.sparse import is_sparse_matrix
from leastwise.data.table import MISSING_CHOICES
from leastwise.fitting.options import Data, PerRow, WindowSize, flag
from leastwise.kernels.firstuse import first_fit
from leastwise.results.fit import Fit, blas_hold, warn_of
from leastwise.results.ranges import ranges_of
from leastwise.results.solution import Solution, Spec
from leastwise.results.usage import Usage
from leastwise.rows.block import Source
from leastwise.support.errors import InputError, require_choice, suggestion
from leastwise.support.threads import serial_blas
lazy from leastwise.data.effects import effect_options, effects_in
lazy from leastwise.data.windows import window_of
lazy from leastwise.fitting.absorbing import with_effects
lazy from leastwise.fitting.many import fit_many
lazy from leastwise.linalg.effects.within import absorb
lazy from leastwise.results.fits import Fits
lazy from leastwise.results.many.members import Model

_NO_EFFECTS = "Put the effects among the terms, as in C(firm)."


class UnknownOption(InputError, TypeError):
    """An option that the estimator does not have."""


class Estimator[**Options, Result](Protocol):
    """An estimator as type checkers see it: with `by` or `window` it gives `Fits`."""

    __name__: str

    @overload
    def __call__(self, X: Data, y: Data | None = None, *, by: Data, **options: Any) -> Fits: ...
    @overload
    def __call__(
        self, X: Data, y: Data | None = None, *, window: WindowSize, **options: Any
    ) -> Fits: ...
    @overload
    def __call__(self, *arguments: Options.args, **options: Options.kwargs) -> Result: ...


def estimator[**Options, Result](call: Callable[Options, Result]) -> Estimator[Options, Result]:
    """Refuse the options that an estimator cannot honour, and say which it has."""
    signature = _spelled_out(inspect.signature(call))
    known = frozenset(signature.parameters)

    @functools.wraps(call)
    def checked(*arguments: Any, **options: Any) -> Any:
        if not known.issuperset(options):
            name = next(name for name in options if name not in known)
            offered = [option for option in signature.parameters if option not in ("X", "y")]
            hint = _NO_EFFECTS if name == "absorb" else suggestion(name, offered, most=20)
            raise UnknownOption(f"{call.__name__} has no option {name!r}. {hint}")
        return call(*arguments, **options)

    checked.__signature__ = signature  # type: ignore[attr-defined]
    return cast(Any, checked)


def _spelled_out(signature: inspect.Signature) -> inspect.Signature:
    """The signature with `**common` replaced by those options, as `opened` declares them."""
    *own, last = signature.parameters.values()
    if last.kind is not last.VAR_KEYWORD:
        return signature
    names = get_args(last.annotation)[0].__optional_keys__
    common = [p for p in inspect.signature(opened).parameters.values() if p.name in names]
    return signature.replace(parameters=own + common)


def fit_with[Result: Fit](spec: Spec[Result], X: Data, y: Data | None, **options: Any) -> Result:
    """Open a source, solve, and wrap the solution. The `options` are those of `opened`.

    With `by` or `window` the result is `Fits`, as `Estimator` tells type checkers.
    """
    window, least = options.pop("window", None), options.pop("min_rows", None)
    if window is not None or least is not None:
        window = window_of(window, least, timed=options.get("time") is not None)
    encoder, source, usage = opened(spec, X, y, follows_time=window is not None, **options)
    size = functools.partial(_size, source)
    if window is not None or "by" in usage.options:
        solve = functools.partial(solved, spec, usage=usage)
        model = Model(spec.own_encoder(encoder), spec, usage, encoder)
        with first_fit(size):
            return cast(Result, fit_many(model, source, solve, window))
    with blas_hold(source, spec.multiplies_rows), first_fit(size):
        solution = solved(spec, source, usage)
    warn_of(solution)
    if ranges := ranges_of(encoder, source, solution):
        usage = usage._replace(ranges=ranges)
    return spec.fitted(encoder, solution, usage)


def _size(source: Source) -> tuple[int, int]:
    return source.rows, len(source.schema.base)


def _has_shifts(X: Data) -> bool:
    return isinstance(X, str) and bool(parse(X, ()).shifts)


def _as_one_grouping(by: Any) -> Any:
    first, *others = parts = given(by=by).values()
    if others and not all(isinstance(part, str) for part in parts):
        raise InputError("With lags, several groupings in `by` must be columns. Give their names.")
    return (
        ":".join(f"`{name}`" if not name.isidentifier() else name for name in parts)
        if others
        else first
    )


def solved(spec: Spec, source: Source, usage: Usage) -> Solution:
    """The spec's solution, with any fixed effects that the rows were opened with."""
    if not (usage.options and any(map(is_effect, usage.options))):
        return spec.solve(source)
    with serial_blas:
        within = absorb(source, effects_in(usage.options))
        solution = spec.solve(within)  # One that has other columns adds the effects itself.
        return solution if solution.effects else with_effects(solution, within)


def _effect_options(spec: Spec, X: Data, absorb: PerRow) -> dict[str, Any]:
    parts = parts_of(X) if isinstance(X, str) else Parts("")
    if parts.instruments:  # iv has made them terms by now.
        raise InputError(
            f"{spec.title} takes no instruments, and the formula has {parts.instruments!r}. Use iv."
        )
    if not parts.effects and absorb is None:
        return {}
    if not spec.takes_effects:
        raise InputError(f"{spec.title} cannot absorb fixed effects. {_NO_EFFECTS}")
    return effect_options(parts.effects, absorb, isinstance(X, str))


def _require_time(spec: Spec, time: PerRow, has_use: bool) -> None:
    """For a call that was given `time` or `panel`."""
    if not has_use:
        raise InputError(
            f"{spec.title} uses `{'panel' if time is None else 'time'}` only for lag, lead and diff "
            "in a formula, and there is none. Leave it out."
        )
    if time is None:
        raise InputError("`panel` needs `time`, which orders the rows of each unit. Give it too.")


def opened(
    spec: Spec,
    X: Data,
    y: Data | None,
    *,
    data: Data | None = None,
    absorb: PerRow = None,
    by: PerRow = None,
    sigma: PerRow = None,
    weights: PerRow = None,
    counts: PerRow = None,
    time: PerRow = None,
    panel: PerRow = None,
    intercept: bool = True,
    missing: str | None = None,
    follows_time: bool = False,
    earlier: Encoder | None = None,
    view: Callable[[Source], Source] | None = None,
    **by_row: Any,
) -> tuple[Encoder, Source, Usage]:
    """Check the shared options, and open the rows. The options `by_row` have a value for each row,
    or are None. Terms keep the meaning that an `earlier` encoder gave them."""
    if by is not None and time is not None and panel is None and _has_shifts(X):
        panel = _as_one_grouping(by)  # So that no lag comes from another group.
    by_row |= {"by": by, "time": time, "panel": panel}
    options = given(sigma=sigma, weights=weights, counts=counts, **by_row)
    by_formula = isinstance(X, str)
    if by_formula or absorb is not None:
        options |= _effect_options(spec, X, absorb)
    if time is not None or panel is not None:
        _require_time(spec, time, follows_time or spec.has_use_for_time or _has_shifts(X))
    if not spec.takes_sparse and is_sparse_matrix(X):
        raise InputError(
            f"{spec.title} cannot take sparse input: only plain ols, ridge and lasso can. "
            "Pass X.toarray() if it fits."
        )
    if data is not None and (y is not None or not by_formula):
        raise InputError("Give a formula and its `data`, or X and y, and not a mixture.")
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
