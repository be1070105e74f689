"""The expressions inside a formula's terms, checked on the syntax tree and rebuilt as nodes."""

import ast
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from leastwise.support.errors import InputError, suggestion

# Each function of numbers, with the number of its arguments.
_OF_ONE = """I abs sign sqrt cbrt square exp exp2 exp10 expm1 log log2 log10 log1p floor ceil
    sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh"""
FUNCTIONS = dict.fromkeys(_OF_ONE.split(), 1) | {"power": 2, "minimum": 2, "maximum": 2, "where": 3}
# What R, Stata and NumPy also call them.
_OTHER_NAMES = {"cs": "cr", "absolute": "abs", "factor": "C", "ln": "log"} | {
    name.replace("arc", "a"): name for name in FUNCTIONS if name.startswith("arc")
}
_BOUNDS = ("lower_bound", "upper_bound")
# Functions that take one expression and then constant settings, with the settings' order.
TRANSFORMS = {
    "C": ("contrasts", "levels"),
    "center": (),
    "scale": ("center", "scale", "ddof"),
    "standardize": ("center", "rescale", "ddof"),
    "poly": ("degree", "raw"),
    "bs": ("df", "knots", "degree", "include_intercept", *_BOUNDS, "extrapolation"),
    "cr": ("df", "knots", *_BOUNDS, "constraints", "extrapolation"),
    "cc": ("df", "knots", *_BOUNDS, "constraints", "extrapolation"),
}
SPLINES = ("bs", "cr", "cc")
BASES = ("poly", *SPLINES)
# Transforms that give several columns or a category, and so cannot be part of arithmetic.
_WHOLE_FACTORS = ("C", *BASES)
# Functions of an expression in other rows, and how many steps back one of theirs goes.
SHIFTS = {"lag": 1, "lead": -1, "diff": 1}
CONTRASTS = ("treatment", "sas", "sum", "helmert", "diff", "poly")
_OPERATORS: dict[type, str] = {
    ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide", ast.Pow: "power",
    ast.FloorDiv: "floor_divide", ast.Mod: "mod", ast.USub: "negative", ast.UAdd: "I",
    ast.And: "logical_and", ast.Or: "logical_or",
    ast.Invert: "logical_not", ast.Not: "logical_not", ast.Eq: "equal", ast.NotEq: "not_equal",
    ast.Lt: "less", ast.LtE: "less_equal", ast.Gt: "greater", ast.GtE: "greater_equal",
}  # fmt: skip
_WORDS = {"and", "or", "not", "in", "True", "False", "None"}
_LEVELS_FORMS = "Write i(g), i(g, ref=level) or, for x within each level, i(g, x, ref=level)."
OFFSET_FORM = "Add an offset as a term of its own, as in 'y ~ x + offset(2 * z)'."
_DEEPEST, _LARGEST_SHIFTED = 100, 1000

_TOKEN = re.compile(
    r"""(?P<text>"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')
    |`(?P<quoted>[^`]*)`
    |(?P<caret>\^)
    |(?<![\w.])(?P<name>[^\W\d][\w.]*+)(?P<call>\s*\(|\s*=(?!=))?""",
    re.VERBOSE,
)
_ALIAS = re.compile(r"\b_lw(\d+)_\b")


class Node(NamedTuple):
    """`column` and `constant` hold a `value`. Functions have `arguments`; a transform's `value`
    is its settings, as pairs."""

    operation: str
    arguments: tuple[Node, ...] = ()
    value: Any = None

    @property
    def settings(self) -> dict[str, Any]:
        """The settings that a transform was given."""
        return dict(self.value) if self.operation in TRANSFORMS else {}

    @property
    def uncoded(self) -> Node:
        """The expression without any `C()` around it."""
        return self.arguments[0] if self.operation == "C" else self

    def walk(self) -> Iterator[Node]:
        """Every node, the innermost first."""
        for argument in self.arguments:
            yield from argument.walk()
        yield self

    def columns(self) -> list[str]:
        """The columns that the expression reads."""
        if self.operation == "column":
            return [self.value]
        return list(dict.fromkeys(n.value for n in self.walk() if n.operation == "column"))


_CONSTANTS = {"np.pi": Node("constant", (), math.pi), "np.e": Node("constant", (), math.e)}


def column(name: str) -> Node:
    """The node that reads a column."""
    return Node("column", (), name)


class Shifted(str):
    """The name of a column that holds what another `column` held so many `steps` earlier."""

    column: str
    steps: int


def stored_name(name: str) -> str:
    """The column of the data that a column comes from."""
    return name.column if isinstance(name, Shifted) else name


def _shifted(node: Node, steps: int) -> Node:
    """An expression some steps earlier, which is the same expression of shifted columns."""
    if node.operation != "column":
        return node._replace(arguments=tuple(_shifted(part, steps) for part in node.arguments))
    stored = stored_name(node.value)
    if not (steps := steps + getattr(node.value, "steps", 0)):
        return column(stored)
    count = f", {abs(steps)}" if abs(steps) > 1 else ""
    name = Shifted(f"{'lag' if steps > 0 else 'lead'}({stored}{count})")
    name.column, name.steps = stored, steps
    return column(name)


class Aliases:
    """Stands plain identifiers in for names and strings, so that any column name parses as Python."""

    def __init__(self) -> None:
        self.meanings: list[tuple[str, Any]] = []  # The spelling, and the name or string.

    def hide(self, formula: str) -> str:
        """The formula with its names and strings replaced, and `^` as a power."""
        return _TOKEN.sub(self._replace, formula)

    def _replace(self, match: re.Match[str]) -> str:
        if match["caret"]:
            return "**"
        if match["name"] in _WORDS:
            return match[0]
        if match["call"]:
            return match["name"] + match["call"].lstrip()
        if match["text"]:
            value = ast.literal_eval(match["text"])
            self.meanings.append((repr(value), Node("constant", (), value)))
        else:
            self.meanings.append((match[0], column(match["name"] or match["quoted"])))
        return f"_lw{len(self.meanings) - 1}_"

    def show(self, code: str) -> str:
        """Code with the names and strings put back."""
        return _ALIAS.sub(lambda match: self.meanings[int(match[1])][0], code)

    def meaning(self, alias: str) -> tuple[str, Node]:
        """The spelling and the node that an identifier stands for."""
        match = _ALIAS.fullmatch(alias)
        if match is None or int(match[1]) >= len(self.meanings):
            raise SyntaxError(f"{alias!r} is out of place")
        return self.meanings[int(match[1])]


def read_factor(code: str, aliases: Aliases) -> tuple[str, Node]:
    """The name and the node of one factor of a term. Nothing is evaluated."""
    tree = ast.parse(code.strip(), mode="eval").body
    if isinstance(tree, ast.Name):
        _, node = aliases.meaning(tree.id)
        if node.operation == "column":
            return node.value, node
    reader = _Reader(aliases, aliases.show(ast.unparse(tree)))
    # As in R, and unlike Python, & and | bind less tightly than comparisons.
    logical = code.replace("&", " and ").replace("|", " or ")
    return reader.name, reader.read(ast.parse(logical.strip(), mode="eval").body, 0)


def read_product(code: str, aliases: Aliases) -> list[tuple[str, Node]]:
    """The factors that one word stands for. That is one, except that i(g, x) is i(g):x."""
    match tree := ast.parse(code.strip(), mode="eval").body:
        case ast.Call(ast.Name(id="i"), [levels, slope], settings):
            parts = ast.Call(ast.Name("i"), [levels], settings), slope
            found = [read_factor(ast.unparse(part), aliases) for part in parts]
            if not found[1][1].columns():
                raise _Reader(aliases, aliases.show(ast.unparse(tree))).refuse(slope, _LEVELS_FORMS)
            return found
    return [read_factor(code, aliases)]


def _chained(operator: ast.boolop, parts: list[ast.expr]) -> ast.expr:
    return ast.BoolOp(operator, parts) if len(parts) > 1 else parts[0]


class _Reader(NamedTuple):
    aliases: Aliases
    name: str

    def refuse(self, tree: ast.AST, reason: str) -> InputError:
        part = self.aliases.show(ast.unparse(tree))
        return InputError(f"In the term {self.name!r}, {part!r} is not allowed. {reason}")

    def read(self, tree: ast.expr, depth: int) -> Node:
        if depth > _DEEPEST:
            raise RecursionError

        def apply(operation: str, *parts: ast.expr) -> Node:
            return Node(operation, tuple(self.read(part, depth + 1) for part in parts))

        match tree:
            case ast.Name(id=alias):
                spelling, node = self.aliases.meaning(alias)
                return _CONSTANTS.get(spelling, node)
            case ast.Constant(value=int() | float() as value):
                return Node("constant", (), float(value))
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return apply(_OPERATORS[type(operator)], left, right)
            case ast.UnaryOp(operator, operand):
                return apply(_OPERATORS[type(operator)], operand)
            case ast.BoolOp(operator, [first, *others]):
                return apply(_OPERATORS[type(operator)], first, _chained(operator, others))
            case ast.Compare(left, [ast.In()], [ast.List(options) | ast.Tuple(options)]) if options:
                tests: list[ast.expr] = [ast.Compare(left, [ast.Eq()], [o]) for o in options]
                return self.read(_chained(ast.Or(), tests), depth + 1)
            case ast.Compare(left, [ast.NotIn()], [ast.List() | ast.Tuple() as listed]) if (
                listed.elts
            ):
                return apply("logical_not", ast.Compare(left, [ast.In()], [listed]))
            case ast.Compare(left, [operator], [right]) if type(operator) in _OPERATORS:
                return apply(_OPERATORS[type(operator)], left, right)
            case ast.Compare(left, [operator, *operators], [middle, *others]) if operators:
                later = ast.Compare(middle, operators, others)
                return apply("logical_and", ast.Compare(left, [operator], [middle]), later)
            case ast.Call():
                return self.call(tree, depth)
        raise self.refuse(
            tree, "A term holds only columns, numbers, arithmetic, comparisons and known functions."
        )

    def call(self, tree: ast.Call, depth: int) -> Node:
        function = re.sub(r"^(np|numpy)\.", "", ast.unparse(tree.func))
        function = _OTHER_NAMES.get(function, function)
        if function == "Q" and len(tree.args) == 1 and not tree.keywords:
            return column(str(self.constant(tree.args[0])))
        if function in FUNCTIONS:
            if len(tree.args) != FUNCTIONS[function] or tree.keywords:
                raise self.refuse(
                    tree, f"{function} takes {FUNCTIONS[function]} unnamed argument(s)."
                )
            return Node(function, tuple(self.read(argument, depth + 1) for argument in tree.args))
        if function in SHIFTS:
            return self.shift(function, tree, depth)
        if function == "i":
            return self.each_level(tree, depth)
        if function == "offset":
            if depth or len(tree.args) != 1 or tree.keywords:
                raise self.refuse(tree, OFFSET_FORM)
            return Node(function, (self.read(tree.args[0], depth + 1),))
        if function not in TRANSFORMS:
            hint = suggestion(function, [*FUNCTIONS, *TRANSFORMS, *SHIFTS, "offset"])
            raise self.refuse(tree.func, f"It is not one of the known functions. {hint}")
        if depth and function in _WHOLE_FACTORS:
            raise self.refuse(
                tree, f"{function}() must stand alone, or in an interaction with `:`."
            )
        names = TRANSFORMS[function]
        named = {str(pair.arg): pair.value for pair in tree.keywords}
        settings = dict(zip(names, tree.args[1:], strict=False))
        if not 1 <= len(tree.args) <= 1 + len(names) or named.keys() - (set(names) - set(settings)):
            raise self.refuse(tree, f"Write {function}({', '.join(('x', *names))}).")
        values = tuple(
            (name, self.contrast(value) if name == "contrasts" else self.constant(value))
            for name, value in {**settings, **named}.items()
        )
        return Node(function, (self.read(tree.args[0], depth + 1),), values)

    def each_level(self, tree: ast.Call, depth: int) -> Node:
        """i() is a category whose setting `ref` lists the levels that never get a column."""
        if depth:
            raise self.refuse(tree, "i() must stand alone, or in an interaction with `:`.")
        if len(tree.args) != 1 or [pair.arg for pair in tree.keywords] not in ([], ["ref"]):
            raise self.refuse(tree, _LEVELS_FORMS)
        ref = self.constant(tree.keywords[0].value) if tree.keywords else None
        omitted = ref if isinstance(ref, tuple) else () if ref is None else (ref,)
        return Node("C", (self.read(tree.args[0], depth + 1),), (("ref", omitted),))

    def shift(self, function: str, tree: ast.Call, depth: int) -> Node:
        counts = tree.args[1:]
        steps = self.constant(counts[0]) if counts else 1
        whole = type(steps) is int and abs(steps) < 2**31
        if not tree.args or len(counts) > 1 or tree.keywords or not whole:
            raise self.refuse(tree, f"Write {function}(x) or, for 2 steps, {function}(x, 2).")
        node = self.read(tree.args[0], depth + 1)
        for inner in node.walk():
            if inner.operation in TRANSFORMS:
                raise self.refuse(tree, f"Write {inner.operation}({function}(x)) instead.")
        # Each diff doubles the expression.
        if sum(1 for _ in node.walk()) > _LARGEST_SHIFTED:
            raise RecursionError
        earlier = _shifted(node, SHIFTS[function] * steps)
        return Node("subtract", (node, earlier)) if function == "diff" else earlier

    def constant(self, tree: ast.expr) -> Any:
        match tree:
            case ast.Constant(value=int() | float() | None as value):
                return value
            case ast.UnaryOp(ast.USub(), ast.Constant(value=int() | float() as value)):
                return -value
            case ast.List(items) | ast.Tuple(items):
                return tuple(self.constant(item) for item in items)
            case ast.Name(id=alias) if self.aliases.meaning(alias)[1].operation == "constant":
                return self.aliases.meaning(alias)[1].value
        raise self.refuse(tree, "A setting must be a number, a quoted string or a list of them.")

    def contrast(self, tree: ast.expr) -> tuple[str, Any]:
        """The kind of coding, and the reference level of a treatment coding."""
        head, values = tree, []
        if isinstance(tree, ast.Call):
            head, values = tree.func, [*tree.args, *(k.value for k in tree.keywords)]
        kind = self.aliases.show(ast.unparse(head)).removeprefix("contr.").lower()
        if kind not in CONTRASTS or len(values) > (1 if kind == "treatment" else 0):
            raise self.refuse(
                tree, "Use Treatment('level'), Sum, Helmert, Diff, Poly or contr.SAS."
            )
        return kind, self.constant(values[0]) if values else None
