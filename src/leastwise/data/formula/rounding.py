"""How the rounding of the stored columns reaches the terms, so that rank can be judged by it."""

from collections.abc import Mapping, Sequence

import numpy as np

from leastwise.data.columns import Column
from leastwise.data.formula.evaluation import States, numbers
from leastwise.data.formula.parsing import Factor
from leastwise.data.formula.syntax import BASES
from leastwise.data.table import Table
from leastwise.kernels.arrays import EPSILON, Floats

_SAMPLE_ROWS = 256
# About how much nearer to dependent each further power of a centred column is.
_PER_POWER = 4.0


def _stands_apart(values: Floats, epsilon: float, uses: int) -> bool:
    """Whether terms made from one column, such as its powers, differ by more than its rounding.

    They are exact functions of the rounded values, so it must not make them look dependent.
    """
    with np.errstate(all="ignore"):
        nearness = _PER_POWER * (1 + abs(values.mean()) / values.std())
        return uses == 1 or bool(epsilon * nearness**uses < 1)


def _response_to_nudge(factor: Factor, name: str, sample: Table, states: States) -> float:
    """How far an ulp of one column moves a term. The median passes over steps and poles."""
    column = sample.columns[name]
    nudged = {**sample.columns, name: Column("number", (column.floats() * (1 + column.epsilon),))}
    after = numbers(factor.node, sample._replace(columns=nudged), states)
    with np.errstate(all="ignore"):
        change = after - numbers(factor.node, sample, states)
    return float(np.median(np.nan_to_num(np.abs(change))))


def input_rounding(
    factors: Sequence[Factor], uses: Mapping[str, int], table: Table, states: States
) -> tuple[dict[str, float], dict[str, float]]:
    """The relative rounding of bare columns coarser than float64, and the absolute rounding that
    computed terms inherit. Each column's rounding is charged to one term, itself if it is one."""
    epsilons: dict[str, float] = {}
    inherited: dict[str, float] = {}
    charged = set()
    for factor in sorted(factors, key=lambda factor: factor.node.operation != "column"):
        bare, names = factor.node.operation == "column", factor.node.columns()
        for name in [name for name in names if name not in charged]:
            charged.add(name)
            column = table.columns[name]
            exact = column.chunks[0].dtype.kind != "f" or (bare and column.epsilon == EPSILON)
            if exact or factor.node.operation in BASES:
                continue
            own_columns = Table({n: table.columns[n] for n in names}, {}, table.rows)
            sample = own_columns.cut(0, min(table.rows, _SAMPLE_ROWS))
            values = sample.columns[name].floats()
            values = values[np.isfinite(values)]
            if not len(values) or not _stands_apart(values, column.epsilon, uses[name]):
                continue
            if bare:
                epsilons[factor.name] = column.epsilon
            elif (values != np.floor(values)).any():
                own = _response_to_nudge(factor, name, sample, states)
                inherited[factor.name] = max(inherited.get(factor.name, 0.0), own)
    return epsilons, inherited
