"""What a formula and its options ask of a reader."""

from collections.abc import Mapping, Sequence

from leastwise.data.columns import Level
from leastwise.data.formula.parsing import Factor, Formula
from leastwise.data.formula.syntax import column, stored_name
from leastwise.data.remarks import Remarks
from leastwise.data.rowoptions import Options, Term, has_labels
from leastwise.data.streams import Request
from leastwise.data.terms import factors_of


def _option_columns(options: Options) -> tuple[set[str], set[str]]:
    """The columns that options take as labels, and those that they need as numbers."""
    labels: set[str] = set()
    numeric: set[str] = set()
    for option, text in options.items():
        if isinstance(text, str):
            for node in factors_of(text) if isinstance(text, Term) else [column(text)]:
                is_label = has_labels(option) and node.operation == "column"
                (labels if is_label else numeric).update(node.columns())
    return labels, numeric


def request_for(
    formula: Formula,
    levels: Mapping[Factor, Sequence[Level]],
    options: Options,
    responses: bool,
    remarks: Remarks | None = None,
) -> Request:
    """The columns to read. Those only ever used as labels need not be numbers, even if most are."""
    labels, numeric = _option_columns(options)
    known: dict[str, frozenset[Level]] = {}
    if labels or levels or formula.computed:
        for factor in formula.responses + formula.factors if responses else formula.factors:
            node = factor.node.uncoded
            if node.operation == "column" and (node is not factor.node or factor in levels):
                labels.add(stored_name(node.value))
                if factor in levels:
                    name = stored_name(node.value)
                    known[name] = known.get(name, frozenset()).union(levels[factor])
            else:
                numeric.update(map(stored_name, node.columns()))
    columns = formula.stored_columns(responses)
    targets = [name for factor in formula.responses for name in factor.node.columns()]
    return Request(
        columns,
        frozenset(labels - numeric),
        levels=known,
        fitting=responses,
        as_codes=targets if responses else [name for name in columns if name not in labels],
        remarks=remarks,
    )
