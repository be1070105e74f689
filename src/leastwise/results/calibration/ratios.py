"""A curve in a ratio of columns, such as I(conc / added), as a curve in one column of that name."""

import re
from dataclasses import replace

from leastwise.data.formula.design import Design
from leastwise.data.formula.syntax import Node, column
from leastwise.results.statistics import Statistics


def ratio_of(fit: Statistics) -> Node | None:
    """The ratio that the fit is a curve in, if it is."""
    return fit.encoder.formula.ratio if isinstance(fit.encoder, Design) else None


def in_one_column[Fit: Statistics](fit: Fit) -> Fit:
    """The same fit, whose terms and weights read the ratio from a column such as `conc / added`."""
    if (ratio := ratio_of(fit)) is None or not isinstance(design := fit.encoder, Design):
        return fit
    name = " / ".join(ratio.columns())

    def renamed(node: Node) -> Node:
        inner = tuple(map(renamed, node.arguments))
        return column(name) if node == ratio else node._replace(arguments=inner)

    terms = tuple(tuple(f._replace(node=renamed(f.node)) for f in t) for t in design.formula.terms)
    states = {renamed(node): state for node, state in design.states.items()}
    design = replace(design, formula=replace(design.formula, terms=terms), states=states)
    written = re.compile(r"\(\s*`?{}`?\s*/\s*`?{}`?\s*\)".format(*map(re.escape, ratio.columns())))
    options = {
        option: written.sub(lambda _: f"(`{name}`)", text) if isinstance(text, str) else text
        for option, text in fit.usage.options.items()
    }
    return type(fit)(design, fit.spec, fit.solution, fit.usage._replace(options=options))
