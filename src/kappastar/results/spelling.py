"""Mathematical text for a stream that cannot hold it, such as a redirected one on Windows."""

import codecs
import re
import sys
import unicodedata
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

SPELL_OUT = "kappastar-spell-out"
"""The name of an error handler for `str.encode` and for streams."""

_Class = TypeVar("_Class", bound=type)

_SYMBOLS = {
    **dict.fromkeys("−–—", "-"),
    **dict.fromkeys("≤⪯", "<="),
    **dict.fromkeys("≥⪰", ">="),
    **dict.fromkeys("“”", '"'),
    **dict.fromkeys("’′", "'"),
    "≈": "~",
    "≠": "!=",
    "≻": ">",
    "±": "+/-",
    "×": "x",
    "·": "*",
    "⊗": "(x)",
    "‖": "||",
    "√": "sqrt",
    "∞": "inf",
    "∈": "in",
    "→": "->",
    "⟨": "<",
    "⟩": ">",
    "λ": "lambda",
    "…": "...",
    "½": "1/2",
    "¼": "1/4",
    "¾": "3/4",
    "⅔": "2/3",
    "Λ": "Lambda",
}
_GREEK = re.compile(r"GREEK (SMALL|CAPITAL) LETTER (\w+)")


def spelt_out(text: str) -> str:
    """The text as it is if standard output can hold it, and otherwise with `kappa <=` for κ ≤."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, SPELL_OUT).decode(encoding)


def legible(cls: _Class) -> _Class:
    """Let a class's own `str` and `repr` be printed whatever standard output's encoding is."""
    for name in {"__str__", "__repr__"} & vars(cls).keys():
        setattr(cls, name, _spelling(vars(cls)[name]))
    return cls


def _spelling(method: Callable[[Any], str]) -> Callable[[Any], str]:
    return wraps(method)(lambda self: spelt_out(method(self)))


def _spell(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    text, start = error.object, error.start
    end = start
    # All of an exponent is spelt, though the encoding may have the ¹ of ⁻¹.
    while end < len(text) and unicodedata.decomposition(text[end]).startswith("<super>"):
        end += 1
    if end == start:
        return _in_ascii(text[start]), start + 1
    exponent = "".join(map(_in_ascii, text[start:end]))
    return f"^{exponent}{' ' * text[end : end + 1].isalpha()}", end


def _in_ascii(symbol: str) -> str:
    if symbol in _SYMBOLS:
        return _SYMBOLS[symbol]
    if greek := _GREEK.fullmatch(unicodedata.name(symbol, "")):
        return greek[2].lower() if greek[1] == "SMALL" else greek[2].title()
    plain = unicodedata.normalize("NFKC", symbol).replace("−", "-")
    return plain if plain.isascii() else ascii(symbol)[1:-1]


codecs.register_error(SPELL_OUT, _spell)
