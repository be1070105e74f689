"""A fit for each group, by any estimator."""

import warnings

import numpy as np

from leastwise.data.formula.design import Design
from leastwise.data.grouped import Groups, held_groups, is_in_memory, streamed_groups
from leastwise.data.rowoptions import is_by
from leastwise.results.fits import Fits
from leastwise.results.many.indexes import ByGroup
from leastwise.results.many.members import Listed, Members, Model, NoFit, Solver
from leastwise.results.many.overview import warning_of
from leastwise.rows.block import Source
from leastwise.support.errors import FitWarning, InputError, Note, counted
from leastwise.support.threads import serial_blas

_LEARNT = (
    "Levels and learnt transforms come from all the rows, so a term means the same in every fit."
)


def _names(model: Model) -> list[str]:
    """What `by` is called in tables: its columns' names, where it had any."""
    given = [value for option, value in model.usage.options.items() if is_by(option)]
    plain = ["group"] if len(given) == 1 else [f"group{n + 1}" for n in range(len(given))]
    return [own if isinstance(own, str) else name for own, name in zip(given, plain, strict=True)]


def _one_by_one(model: Model, source: Source, solve: Solver) -> tuple[Groups, Members]:
    if is_in_memory(source):
        groups = held_groups(source, _names(model))[0]
    else:
        groups = streamed_groups(source.keeping(), _names(model))[0]
    fits = [*model.fit_groups(groups, np.arange(len(groups.keys)), solve)]
    if all(isinstance(fit, NoFit) for fit in fits):  # The cause is then seldom in the groups.
        first = ByGroup(groups.keys).label(0)
        raise InputError(f"No group can be fitted. At {first}: {fits[0].solution.notes[0].text}")
    return groups, Listed(model, fits)


def fit_many(model: Model, source: Source, solve: Solver) -> Fits:
    """Fit each group of a source, and give one warning for all that need it."""
    remarks = []
    if isinstance(model.encoder, Design) and (model.encoder.levels or model.encoder.states):
        remarks.append(Note(_LEARNT))
    with serial_blas:
        groups, members = _one_by_one(model, source, solve)
    if groups.unlabelled:
        remarks.append(Note(f"{counted(groups.unlabelled, 'row')} with a gap in `by` left out."))
    fits = Fits(ByGroup(groups.keys), members, remarks)
    if text := warning_of(fits.index, members):
        warnings.warn(text, FitWarning, stacklevel=5)
    return fits
