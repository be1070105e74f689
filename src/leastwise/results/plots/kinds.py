"""Which figures a fit has, which of them suits it best, and writing one to a file."""

import os
from collections.abc import Iterator, Mapping
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from leastwise.estimators.bayes.estimator import Bayes
from leastwise.estimators.pcr import PrincipalComponents
from leastwise.estimators.ridge import Ridge
from leastwise.results.fit import Fit
from leastwise.results.plots.rows import Rows, input_column, open_rows
from leastwise.results.solution import Spec
from leastwise.support.errors import InputError, listing
from leastwise.support.output import replacing
from leastwise.support.threads import serial_blas

if TYPE_CHECKING:
    from leastwise.results.plots.style import Plot

PLOT_SUFFIXES = (".png", ".pdf", ".svg", ".eps", ".jpg", ".jpeg", ".tif", ".tiff", ".webp")


class Kind(NamedTuple):
    """A figure, which the function `draw_<its name>` of `module` makes."""

    caption: str
    module: str
    specs: tuple[type[Spec], ...] = (Spec,)
    needs_rows: bool = False


# The most telling come first.
KINDS = {
    "path": Kind("The effect of the penalty", "shrinkage", (Ridge,)),
    "components": Kind("Principal components", "shrinkage", (PrincipalComponents,)),
    "posterior": Kind("Prior and posterior", "terms", (Bayes,)),
    "residuals": Kind("Residual diagnostics", "residuals", needs_rows=True),
    "fit": Kind("The data and the fit", "line", needs_rows=True),
    "coefficients": Kind("Coefficients", "terms"),
    "filters": Kind("Filter factors of ridge and PCR", "shrinkage", (Ridge, PrincipalComponents)),
}


def _available(fit: Fit, has_rows: bool) -> list[str]:
    """The kinds that can be drawn, the most useful first."""
    names = [
        name
        for name, kind in KINDS.items()
        if isinstance(fit.spec, kind.specs) and (has_rows or not kind.needs_rows)
        if kind.module != "shrinkage"
        or (fit.singular_values is not None and fit.singular_values.any())
    ]
    return sorted(names, key=lambda name: name != "fit") if input_column(fit) else names


def _figure(fit: Fit, name: str, rows: Rows | None) -> Plot:
    kind = KINDS[name]
    function = getattr(import_module(f"{__package__}.{kind.module}"), f"draw_{name}")
    with serial_blas:
        return function(fit, rows) if kind.needs_rows else function(fit)


def draw(fit: Fit, data: Any, y: Any, kind: str | None, options: Mapping[str, Any]) -> Plot:
    """The figure of this `kind` or, with none, the one that suits the fit and the data."""
    names = _available(fit, data is not None)
    if kind is not None and kind not in names:
        with_rows = [name for name in _available(fit, True) if name not in names]
        if kind in with_rows:
            cause = "needs the data"
        else:
            cause = "does not suit this fit" if kind in list(KINDS) else "is not known"
        more = f" or, given the data, {listing(with_rows)}" * bool(with_rows)
        raise InputError(f"The plot {kind!r} {cause}. Choose from {listing(names)}{more}.")
    name = kind or names[0]
    wanted = KINDS[name].needs_rows or data is None or options  # Opening also checks them.
    return _figure(fit, name, open_rows(fit, data, y, options) if wanted else None)


def draw_all(fit: Fit, data: Any, y: Any, options: Mapping[str, Any]) -> Iterator[tuple[str, Plot]]:
    """Every figure that suits the fit, after its caption."""
    rows = open_rows(fit, data, y, options)
    for name in _available(fit, rows is not None):
        yield KINDS[name].caption, _figure(fit, name, rows)


def save_plot(
    fit: Fit, path: str | os.PathLike[str], data: Any = None, y: Any = None, kind: str | None = None
) -> None:
    """Write a figure in the format that the suffix names. The file is replaced whole, or not at all."""
    suffix = Path(path).suffix.lower()
    if suffix not in PLOT_SUFFIXES:
        raise InputError(
            f"{os.fspath(path)!r} does not name a picture format. End it with one of "
            f"{', '.join(PLOT_SUFFIXES)}."
        )
    figure = draw(fit, data, y, kind, {})
    with replacing(path) as temporary:
        temporary.write_bytes(figure.as_bytes(suffix[1:]))
