"""Small tables, as text and for notebooks, in which users' names stay text."""

import re
import textwrap
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from html import escape
from itertools import islice
from typing import Protocol, TypeVar, overload

from kappastar.results.spelling import spelt_out

_WIDTH = 80
_GAP = "  "
_NO_BREAK = "\N{NO-BREAK SPACE}"
# Cut any shorter, a name could not be told from its neighbours.
_LEAST_NAME = 20


@dataclass(frozen=True)
class Grid:
    header: Sequence[str]
    lines: Sequence[Sequence[str]]
    text_columns: int
    """How many columns, from the left, hold words. The others hold numbers, and align right."""

    def __str__(self) -> str:
        lines = [[spelt_out(plain(cell)) for cell in line] for line in (self.header, *self.lines)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        return "\n".join(self._aligned(line, widths) for line in lines)

    def narrowed(self) -> "Grid":
        """With the first column's names shortened, as far as a terminal's width needs."""
        _, *others = zip(self.header, *self.lines, strict=True)
        room = _WIDTH - sum(len(_GAP) + max(map(len, column)) for column in others)
        lines = [(shortened(name, max(room, _LEAST_NAME)), *rest) for name, *rest in self.lines]
        return replace(self, lines=lines)

    def html(self) -> str:
        body = "".join(self._html_line("td", line) for line in self.lines)
        head = self._html_line("th", self.header)
        return f"<table><thead>{head}</thead><tbody>{body}</tbody></table>"

    def _aligned(self, line: Sequence[str], widths: Sequence[int]) -> str:
        return _GAP.join(
            cell.ljust(width) if column < self.text_columns else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(line, widths, strict=True))
        ).rstrip()

    def _html_line(self, tag: str, line: Sequence[str]) -> str:
        cells = (
            f'<{tag} style="text-align: {"left" if column < self.text_columns else "right"}">'
            f"{_escaped(cell)}</{tag}>"
            for column, cell in enumerate(line)
        )
        return f"<tr>{''.join(cells)}</tr>"


@dataclass(frozen=True)
class Table:
    """A title, grids of cells, small print, and a closing paragraph or a few closing points."""

    title: str
    grids: Sequence[Grid]
    notes: Sequence[str]
    conclusion: str | Sequence[str]

    @property
    def _points(self) -> Sequence[str]:
        return [self.conclusion] if isinstance(self.conclusion, str) else self.conclusion

    def __str__(self) -> str:
        notes, points = ("\n".join(map(_wrapped, texts)) for texts in (self.notes, self._points))
        parts = (_wrapped(self.title), *map(str, self.grids), notes, points)
        return "\n\n".join(part for part in parts if part)

    def html(self) -> str:
        grids = "".join(grid.html() for grid in self.grids)
        notes, points = ("<br>".join(map(_escaped, texts)) for texts in (self.notes, self._points))
        # The classes keep a notebook from typesetting a name that holds dollar signs.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p>{_escaped(self.title)}</p>{grids}'
            f"<p><small>{notes}</small></p><p><b>{points}</b></p></div>"
        )


class _Named(Protocol):
    @property
    def name(self) -> str: ...


R = TypeVar("R", bound=_Named)


class NamedRows(Sequence[R]):
    """A result that is a sequence of rows, and shows itself as a table."""

    rows: Sequence[R]

    @abstractmethod
    def _table(self) -> Table: ...

    def __len__(self) -> int:
        return len(self.rows)

    @overload
    def __getitem__(self, key: int | str) -> R: ...
    @overload
    def __getitem__(self, key: slice) -> Sequence[R]: ...
    def __getitem__(self, key: int | str | slice) -> R | Sequence[R]:
        if not isinstance(key, str):
            return self.rows[key]
        for row in self.rows:
            if row.name == key:
                return row
        raise KeyError(f"no row is named {key!r}; there are {[row.name for row in self.rows]}")

    def __contains__(self, key: object) -> bool:
        return any(row is key or row.name == key for row in self.rows)

    def __repr__(self) -> str:
        return str(self._table())

    def _repr_html_(self) -> str:
        return self._table().html()


def estimate(value: float, digits: int = 3) -> str:
    return readable(f"{value:.{digits}g}", digits)


def duration(seconds: float) -> str:
    value, unit = (seconds * 1e3, "ms") if seconds < 0.9995 else (seconds, "s")
    return f"{value:,.0f} {unit}" if value >= 9.95 else f"{estimate(value, 2)} {unit}"


def first_few(texts: Iterable[str], most: int) -> str:
    """With an ellipsis for any others."""
    shown = list(islice(texts, most + 1))
    return ", ".join(shown[:most]) + ", …" * (len(shown) > most)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def readable(numeral: str, digits: int) -> str:
    """The same number, as 5.310, 22,270 or 7.569e8: with an exponent only if it would be long."""
    number = Decimal(numeral)
    if not number.is_finite():
        return numeral
    if number >= 10**6:
        return f"{number:.{digits - 1}e}".replace("+", "")
    return f"{number:,.{max(0, digits - 1 - number.adjusted())}f}"


def plain(text: str) -> str:
    """The text on one line, with anything that could drive a terminal spelt out."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def shortened(text: str, width: int = 24) -> str:
    """Cut out the middle, since names of files and families differ most at their ends."""
    text = plain(text)
    kept = (width - 1) // 2
    return text if len(text) <= width else f"{text[: width - 1 - kept]}…{text[-kept:]}"


def _wrapped(text: str) -> str:
    # A no-break space keeps a time with its unit. `plain` leaves none of the user's in the text.
    glued = re.sub(r"(?<=\d) (?=m?s\b)", _NO_BREAK, spelt_out(plain(text)))
    wrapped = textwrap.fill(
        glued, _WIDTH, subsequent_indent="  ", break_on_hyphens=False, break_long_words=False
    )
    return wrapped.replace(_NO_BREAK, " ")


def _escaped(text: str) -> str:
    return escape(plain(text))
