"""A sheet as LaTeX. Whatever a name holds is typeset, and never obeyed."""

import re
import unicodedata
from collections.abc import Sequence

from leastwise.results.layout import Numeric, Sheet, printable

_LINE = 14  # In characters, each about half an em wide.
_MATHEMATICS = {
    "≤": r"\leq", "≥": r"\geq", "≠": r"\neq", "≈": r"\approx", "−": "-", "∞": r"\infty",
    "√": r"\surd", "∑": r"\Sigma", "∆": r"\Delta", "∂": r"\partial", "∈": r"\in", "′": "'",
    "×": r"\times", "⋅": r"\cdot", "ℓ": r"\ell", "ϵ": r"\epsilon", "ϕ": r"\phi", "ς": r"\varsigma",
    "λ": r"\lambda", "Λ": r"\Lambda", "ο": "o",
}  # fmt: skip
_SYMBOLS = (
    {symbol: "\\" + symbol for symbol in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"`": r"\textasciigrave{}", '"': r"\texttt{\char34}"}
    | {"[": "{[}", "]": "{]}", "*": "{*}"}  # After a row's end these would be read as its options.
    | {symbol: f"${command}$" for symbol, command in _MATHEMATICS.items()}
    # LaTeX's default font has no such letters.
    | {
        letter: rf"{{\fontencoding{{T1}}\selectfont {letter}}}"
        for letter in "ĄąĘęĮįŲųÐðÞþĐđŊŋ«»‹›„‚"
    }
    # These Greek capitals look like Latin ones, and so have no commands.
    | dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧ", "ABEZHIKMNOPTX", strict=True))
)
_SCRIPTS = {"<super>": r"\textsuperscript", "<sub>": r"\textsubscript"}


def _character(symbol: str) -> str:
    """pdfLaTeX reads accented Latin letters by itself, but not Greek ones or most scripts."""
    if symbol in _SYMBOLS:
        return _SYMBOLS[symbol]
    if greek := re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", unicodedata.name(symbol, "")):
        return f"$\\{greek[2].lower() if greek[1] == 'SMALL' else greek[2].title()}$"
    if script := _SCRIPTS.get(unicodedata.decomposition(symbol).partition(" ")[0]):
        return f"{script}{{{_text(unicodedata.normalize('NFKC', symbol))}}}"
    return symbol


def _text(text: str) -> str:
    typeset = "".join(map(_character, printable(unicodedata.normalize("NFC", text))))
    return re.sub(r"([-'])(?=\1)", r"\1{}", typeset)  # TeX joins such pairs into one sign.


def _cell(cell: str) -> str:
    if not isinstance(cell, Numeric) or "NaN" in cell or "inf" in cell:
        return _text(cell)
    formula = re.sub(r",(?=\d)", "{,}", cell)
    formula = re.sub(r"e([-+]\d+)", lambda power: rf"\times{{10^{{{int(power[1])}}}}}", formula)
    return f"${re.sub(r'\*+', r'{}^{\g<0>}', formula)}$"


def _wrapped(cell: str) -> str:
    """A long phrase takes several lines, so that it does not push the table off the page."""
    if isinstance(cell, Numeric) or len(cell) <= _LINE or max(map(len, cell.split(" "))) > _LINE:
        return _cell(cell)
    return rf"\parbox[t]{{{_LINE // 2}em}}{{\centering\strut {_text(cell)}\strut}}"


def _row(cells: Sequence[str]) -> str:
    return " & ".join([_text(cells[0]), *map(_wrapped, cells[1:])]) + r" \\"


def as_latex(sheet: Sheet) -> str:
    """A `tabular` with the rules of the booktabs package, and its notes."""
    alignment = "l" + "c" * (len(sheet.header) - 1)
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", _row(sheet.header)]
    for index, cells in enumerate(sheet.rows):
        if index == 0 or index in sheet.rules:
            lines.append(r"\midrule")
        lines.append(_row(cells))
    lines += [r"\bottomrule", r"\end{tabular}"]
    if sheet.footer:
        lines += ["", rf"\smallskip{{\footnotesize {_text(' '.join(sheet.footer))}\par}}"]
    return "\n".join(lines)
