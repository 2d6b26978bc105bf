"""Numbers as programs and people spell them."""

import re
from collections.abc import Iterable
from typing import Literal, TypeAlias

from kappastar.errors import InputError

DecimalMark: TypeAlias = Literal[".", ","]

_PLAIN = str.maketrans("−－．Dd", "--.ee")  # typeset and full-width signs; Fortran's exponent
_GROUPED = r"[-+−]?[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+(?:[{mark}]\d*)?"
_WITH_THOUSANDS = {
    ".": re.compile(_GROUPED.format(group=",_ '’\u00a0\u202f", mark=".")),
    ",": re.compile(_GROUPED.format(group=". '’\u00a0\u202f", mark=",")),
}
_DECIMAL = r"[.,]*\d[\d.,]*(?:[ed][-+]?\d+)?"
_COMPLEX = re.compile(rf"\(?[-+]?(?:{_DECIMAL} ?[-+] ?)?{_DECIMAL}[ij]\)?", re.IGNORECASE)
_MISSING = re.compile(r"|na|n/a|null|none|missing|<na>|[-–—?.]|#[a-z/0]+[!?]?|###+", re.IGNORECASE)
_DECORATED = re.compile(r"[-+−–($€£ ]*(?:[.,'’\s]*\d)+[.,]*(?:[ed][-+]?\d+)?[-%*;)$€£\s]*", re.I)
_FRACTION = re.compile(r"[-+−]?\d+/\d+")
_LONGEST_NUMERAL = 100  # keeps the patterns above quick on any text
_QUOTED_LENGTH = 40


def parse(text: str, mark: DecimalMark = ".") -> float | None:
    """The number that the text spells with that decimal mark, or None."""
    if _WITH_THOUSANDS[mark].fullmatch(text):
        text = re.sub(rf"[^-+−\d{mark}]", "", text)
    elif "_" in text:
        return None  # a name such as 42_8, which Python would take for 428
    elif mark == "," and ("." in text or text.endswith(",")):
        return None  # a comma with nothing after it is a separator
    try:
        return float(text.replace(mark, ".").translate(_PLAIN))
    except ValueError:
        return None


def is_number(text: str) -> bool:
    return parse(text) is not None or parse(text, ",") is not None


def is_name(text: str) -> bool:
    """Whether the text is a label: neither a number nor a failed attempt at one."""
    if len(text) > _LONGEST_NUMERAL:
        return not is_number(text)
    attempts = _MISSING, _COMPLEX, _DECORATED, _FRACTION
    return not (is_number(text) or any(pattern.fullmatch(text) for pattern in attempts))


def decimal_mark(cells: Iterable[tuple[int, str]], *, point_is_usual: bool) -> DecimalMark:
    """The decimal mark that the cells, given with their line numbers, show to be in use."""
    doubt = None
    for line, text in cells:
        if "." not in text and "," not in text:
            continue
        with_point, with_comma = parse(text), parse(text, ",")
        if (with_point is None) != (with_comma is None):
            return "," if with_point is None else "."
        if with_point is not None and ("," in text or not point_is_usual):
            doubt = doubt or InputError(
                f"line {line} has {text!r}, which may mean {with_point:.15g} or {with_comma:.15g}, "
                "and no other number settles it. Save the numbers without thousands separators, "
                "and with another number of decimals than three."
            )
    if doubt:
        raise doubt
    return "."


def not_a_number(text: str, where: str) -> InputError:
    """The error for text that `parse` refused."""
    shown = repr(text if len(text) <= _QUOTED_LENGTH else text[:_QUOTED_LENGTH] + "…")
    if not text:
        return InputError(f"{where} is empty. Fill it in; write 0 for a zero.")
    if _MISSING.fullmatch(text):
        return InputError(f"{where} has {shown}, a missing value. Fill it in; write 0 for a zero.")
    if _COMPLEX.fullmatch(text[:_LONGEST_NUMERAL]):
        return InputError(f"{where} has {shown}, a complex number. Only real matrices are read.")
    if is_number(text):
        return InputError(
            f"{where} has {shown}, which has the wrong decimal mark for this file. "
            "Write every number with a decimal point."
        )
    return InputError(
        f"{where} has {shown}, which is not a number. Write plain numbers such as -1.5e3, with "
        "the same separator between all of them."
    )
