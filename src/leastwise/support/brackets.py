"""Cutting text at a symbol, except inside brackets and quotes."""

import re

# Quoted text and names, and comparisons, are taken whole. An apostrophe in a word is no quote.
_TOKEN = re.compile(r"""`[^`]*`|(?<!\w)(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|[<>!=]=|[^\w\s]""")


def split_at(symbol: str, text: str) -> list[str]:
    """The pieces between the symbols, stripped. The comma in poly(x, 2) belongs to its term."""
    pieces, start, depth = [], 0, 0
    for match in _TOKEN.finditer(text):
        if match[0] in ("(", "[", "{"):
            depth += 1
        elif match[0] in (")", "]", "}"):
            depth -= 1
        elif match[0] == symbol and depth <= 0:
            pieces.append(text[start : match.start()].strip())
            start = match.end()
    return [*pieces, text[start:].strip()]
