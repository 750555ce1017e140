"""Users' names and descriptions, made safe for each place in which they are shown."""

import re
from functools import lru_cache

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
}


def printable(text: str) -> str:
    """One line, with no control character that a terminal would obey."""
    return text if text.isprintable() else "".join(char if char.isprintable() else " " for char in text)


@lru_cache(4096)  # cells repeat
def markdown(text: str) -> str:
    # An underscore between two letters or digits is never emphasis, so method names stay readable as source.
    escaped = re.sub(r"[\\`*\[\]|~$#!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def latex(text: str) -> str:
    return "".join(f"\\{char}" if char in "&%$#_{}" else _LATEX.get(char, char) for char in printable(text))


def spreadsheet(text: str) -> str:
    """A spreadsheet would run a cell that begins with one of these as a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
