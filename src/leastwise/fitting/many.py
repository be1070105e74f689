"""A fit for each group, by any estimator, or for each window."""

from dataclasses import replace
from functools import partial

import numpy as np

from leastwise.data.formula.design import Design
from leastwise.data.grouped import Groups, HeldGroups, holds_its_rows, streamed_groups
from leastwise.data.rowoptions import is_by, is_effect
from leastwise.kernels.arrays import Array, Floats
from leastwise.linalg.many import outcome
from leastwise.linalg.many.groups import NOT_SEEN, revisited
from leastwise.linalg.many.tile import Problem
from leastwise.results.fit import blas_hold
from leastwise.results.fits import Fits
from leastwise.results.many.bulk import bulk_of
from leastwise.results.many.indexes import ByGroup, Index
from leastwise.results.many.members import Listed, Members, Model, NoFit, Solver
from leastwise.results.many.overview import warning_of
from leastwise.results.many.summed import Summed
from leastwise.rows.block import Source
from leastwise.rows.gathered import Gathered
from leastwise.rows.merging import merged_sums
from leastwise.rows.piles import sums_of_block
from leastwise.rows.products import Sums, record_length, sums_of
from leastwise.support.errors import InputError, Note, counted, warn
from leastwise.support.threads import serial_blas
lazy from leastwise.data.windows import Window, require_suitable_times, series_of
lazy from leastwise.results.many.windows import ByWindow, Sliding

_LEARNT = (
    "Levels and learnt transforms come from all the rows, so a term means the same in every fit."
)
# Sums in double-double cost several times those of BLAS. With more than a few columns, that outweighs
# a copy and a call in groups of so many values.
_FEW_COLUMNS, _FEW_ROBUST_COLUMNS, _MOST_CELLS = 24, 12, 90_000
_LONGEST_RECORD = 4500  # In values: 64 columns, or a few predictors with hundreds of targets.
# So few groups, if they are small, are not worth the wait for more kernels to compile.
_FEW_GROUPS, _FEW_ROWS = 16, 2**13
_LONG_RUN = 150  # Rows of a group in a block, whose sums are then cheap to merge.
_MOST_PILES = 3000  # One for each column of each group. More would not stay in the cache.


def _names(model: Model) -> list[str]:
    """What `by` is called in tables: its columns' names, where it had any."""
    given = [value for option, value in model.usage.options.items() if is_by(option)]
    plain = ["group"] if len(given) == 1 else [f"group{n + 1}" for n in range(len(given))]
    return [own if isinstance(own, str) else name for own, name in zip(given, plain, strict=True)]


def _unless_all_fail(members: Members, groups: Groups) -> Members:
    """If no group has a fit, the cause is seldom in the groups, and so is an error."""
    if all(isinstance(members.fit(place), NoFit) for place in range(len(groups.keys))):
        first, cause = ByGroup(groups.keys).label(0), members.fit(0).solution.notes[0].text
        raise InputError(f"No group can be fitted. At {first}: {cause}")
    return members


def _one_by_one(model: Model, groups: Groups, solve: Solver) -> Members:
    with serial_blas:
        fits = [*model.fit_groups(groups, np.arange(len(groups.keys)), solve)]
    return _unless_all_fail(Listed(model, fits), groups)


def _seen(problem: Problem, records: Floats, rows: Gathered, places: Array | slice) -> Floats:
    return revisited(problem, records[places], rows)


def _from_sums(model: Model, groups: Groups, sums: Sums) -> Members:
    """Solve in compiled code, and go back to the rows only as far as that leaves a need."""
    members = Summed(model, sums, NOT_SEEN, {}, groups.gaps)
    problem = members.problem
    assert problem is not None
    if problem.robust or members.is_too_exact:
        members = replace(members, seen=groups.total(partial(_seen, problem, sums.records)))
    verdicts = members.figures.verdicts
    (places,) = (verdicts == outcome.IN_DOUBT).nonzero()
    if len(places):
        with serial_blas:
            fits = [*model.fit_groups(groups, places, model.spec.solve)]
        members = replace(members, redone=dict(zip(places.tolist(), fits, strict=True)))
    # Any other group with rows has a fit, which would take long to make.
    some_fitted = np.count_nonzero(verdicts != outcome.NO_ROWS) > len(places)
    return members if some_fitted else _unless_all_fail(members, groups)


def _suits_sums(source: Source, groups: int, is_robust: bool) -> bool:
    """Whether sums beat the ordinary solver."""
    size = 1 + len(source.schema.base)
    if groups <= _FEW_GROUPS and source.rows <= _FEW_ROWS:
        return False
    is_narrow = size <= (_FEW_ROBUST_COLUMNS if is_robust else _FEW_COLUMNS)
    return is_narrow or source.rows * size <= _MOST_CELLS * groups


def _by_group(model: Model, source: Source, solve: Solver) -> tuple[Groups, Members]:
    schema, names = source.schema, _names(model)
    size, targets = 1 + len(schema.base), len(schema.targets)
    bulk = (
        bulk_of(model, in_groups=True) if record_length(size, targets) <= _LONGEST_RECORD else None
    )
    is_robust = bulk is not None and bulk.covariance != "classical"
    summarise = partial(sums_of, targets=targets, centred=schema.intercept)
    merge = partial(merged_sums, size, targets)
    if not holds_its_rows(source):
        if bulk is None:
            groups = streamed_groups(source.keeping(), names)[0]
            return groups, _one_by_one(model, groups, solve)
        source = source.keeping() if is_robust or bulk.penalty else source
        groups, sums, order = streamed_groups(source, names, summarise, merge)
        return groups, _from_sums(model, groups, Sums(*(own[order] for own in sums)))
    held = HeldGroups(source, names)
    if bulk is None or not _suits_sums(source, len(held.keys), is_robust):
        groups = held.groups()
        return groups, _one_by_one(model, groups, solve)
    if held.mean_run >= _LONG_RUN and len(held.keys) * size <= _MOST_PILES and not is_robust:
        by_piles = partial(sums_of_block, **summarise.keywords, is_lone=len(held.blocks) == 1)
        gaps, sums = held.block_by_block(by_piles, merge)
    else:
        rows, runs = held.in_runs(once=not is_robust)
        gaps, sums = rows.gaps, summarise(rows, runs=runs)
    groups = held.groups(gaps)
    return groups, _from_sums(model, groups, sums)


def _by_window(model: Model, source: Source, window: Window) -> tuple[Index, Members]:
    options = model.usage.options
    if any(map(is_effect, options)):
        raise InputError(
            "Windows cannot absorb fixed effects. Put them among the terms, as in C(firm)."
        )
    has_lags = isinstance(model.encoder, Design) and model.encoder.formula.shifts
    if (
        "panel" in options
        and "by" not in options
        and not has_lags
        and bulk_of(model, in_groups=False)
    ):
        raise InputError(
            "`panel` would not keep a window within one unit. Give that column as `by`, or leave "
            "it out for windows of all the units together."
        )
    series = series_of(source, _names(model))
    require_suitable_times(window, series.rows)
    index = ByWindow(series, window, dict(options))
    return index, Sliding(model, index)


def fit_many(model: Model, source: Source, solve: Solver, window: Window | None) -> Fits:
    """Fit each group or window of a source, and give one warning for all that need it."""
    remarks = []
    if isinstance(model.encoder, Design) and (model.encoder.levels or model.encoder.states):
        remarks.append(Note(_LEARNT))
    if window is not None:
        index, members = _by_window(model, source, window)
    else:
        with blas_hold(source, on_rows=False):
            groups, members = _by_group(model, source, solve)
        index = ByGroup(groups.keys)
        if groups.unlabelled:
            remarks.append(
                Note(f"{counted(groups.unlabelled, 'row')} with a gap in `by` left out.")
            )
    if text := warning_of(index, members):
        warn(text)
    return Fits(index, members, remarks)
