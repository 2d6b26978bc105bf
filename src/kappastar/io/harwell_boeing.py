"""Harwell-Boeing and Rutherford-Boeing files: compressed columns in Fortran's fixed fields."""

import math
import re
from collections.abc import Iterable

import numpy as np
from fortranformat import FortranRecordReader

from kappastar.errors import InputError
from kappastar.io import limits
from kappastar.io.contents import Stored, Wanted, complex_error, no_load_error, reading
from kappastar.io.entries import Symmetry, assemble
from kappastar.linalg.arrays import Array, Indices

# The three lines after the title: how many lines each section has, type and size, and formats.
_HEADER = re.compile(
    r"^(?P<lines>(?:[ \t]*\d{1,14}\b){4,5})[ \t]*\n\s*"
    r"(?P<type>[rcpiq][suhzr][ae])(?P<sizes>(?:[ \t]+\d{1,30}){3,4})[ \t]*\n\s*"
    r"(?P<formats>\(.*)\n",
    re.IGNORECASE | re.MULTILINE,
)
_FORMAT = re.compile(r"\((?:[^()]|\([^()]*\))*\)")
_ZERO = re.compile(r"[-+]?[0.]+(E[-+]?\d+)?")
_SYMMETRIES: dict[str, Symmetry] = {"s": "symmetric", "h": "symmetric", "z": "skew-symmetric"}


def recognises(head: str) -> bool:
    return _HEADER.search(head) is not None


def read(text: Iterable[str], wanted: Wanted) -> Stored:
    source = "".join(text)
    header = _HEADER.search(source)
    assert header is not None
    field, structure, storage = list(header["type"].lower())
    rows, columns, count = map(int, header["sizes"].split()[:3])
    if field == "c":
        raise complex_error()
    if wanted.is_load and any(_line_counts(header)[3:]):
        with reading("Harwell-Boeing"):
            return _right_hand_sides(header, source[header.end() :], rows, storage == "e")
    if wanted.is_load and rows == columns > 1:
        raise no_load_error()
    if storage == "e":
        raise InputError(
            "it holds unassembled finite elements. Assemble the matrix, and save that."
        )
    limits.check_shape((rows, columns), count)

    has_values = field in "ri"
    counts = [columns + 1, count, count][: 2 + has_values]
    with reading("Harwell-Boeing"):
        pointers, indices, *values = _sections(header, source[header.end() :], counts)
        places = indices, _column_indices(pointers, count)
    symmetry = _SYMMETRIES.get(structure, "general")
    return assemble((rows, columns), *places, values[0] if has_values else None, symmetry)


def _column_indices(pointers: Array, count: int) -> Indices:
    lengths = np.diff(pointers).astype(np.intp)
    if pointers[0] != 1 or pointers[-1] != count + 1 or (lengths < 0).any():
        raise ValueError(f"its column pointers do not rise from 1 to {count + 1}")
    return np.repeat(np.arange(1, len(pointers)), lengths)


def _line_counts(header: re.Match[str]) -> list[int]:
    return [int(field) for field in header["lines"].split()[1:]]


def _formats(header: re.Match[str], count: int) -> list[str]:
    formats = _FORMAT.findall(header["formats"])
    if len(formats) < count or re.search(r"\d{4}", "".join(formats)):
        raise ValueError(f"its formats are {header['formats'].strip()!r}")
    return formats


def _right_hand_sides(header: re.Match[str], body: str, rows: int, by_elements: bool) -> Stored:
    """They follow the matrix, full (F) or stored like it (M). Guesses and solutions may follow."""
    description, *lines = (line for line in body.split("\n") if line.strip())
    columns, count = map(int, [*re.findall(r"\d+", description), "0"][:2])
    is_full = description.lstrip()[0] in "Ff"
    line_counts, formats = _line_counts(header), _formats(header, 3)
    if by_elements and not is_full:
        raise InputError("its right-hand side is unassembled. Assemble it, and save that.")
    limits.check_shape((rows, columns), None if is_full else count)
    lines = lines[sum(line_counts[:3]) :]
    if len(lines) != line_counts[3]:
        raise ValueError("its right-hand side has other lines than its header promises")
    if body.endswith(lines[-1]):
        _check_last_field(lines[-1], formats[-1])
    *earlier, last = [rows * columns] if is_full else [columns + 1, count, count]
    sections = []
    for numbers, layout in [*zip(earlier, formats, strict=False), (last, formats[-1])]:
        length = math.ceil(numbers / len(FortranRecordReader(layout).read("")))
        sections.append(_numbers(lines[:length], numbers, layout))
        lines = lines[length:]
    if is_full:
        return sections[0].reshape(columns, rows).T
    pointers, indices, values = sections
    return assemble((rows, columns), indices, _column_indices(pointers, count), values, "general")


def _sections(header: re.Match[str], body: str, counts: list[int]) -> list[Array]:
    """The column pointers, the row indices and any values, which have `counts` numbers each."""
    line_counts, formats = _line_counts(header), _formats(header, len(counts))
    lines = [line for line in body.split("\n") if line.strip()]
    # Right-hand sides add a line to the header. They come last.
    start = 1 if any(line_counts[3:]) else 0
    sections = []
    for count, line_count, layout in zip(counts, line_counts, formats, strict=False):
        section = lines[start : start + line_count]
        if len(section) < line_count:
            raise ValueError("it has fewer lines than its header promises")
        sections.append(_numbers(section, count, layout))
        start += line_count
    if len(lines) > start and not any(line_counts[len(counts) :]):
        raise ValueError("it has more lines than its header promises")
    is_unended = len(lines) == start and body.endswith(lines[-1])
    if is_unended and len(" ".join(section).split()) <= counts[-1]:
        _check_last_field(lines[-1], formats[len(counts) - 1])
    return sections


def _check_last_field(line: str, layout: str) -> None:
    """With no line break after it, only its width shows that the last number is whole."""
    width = re.search(r"[IEDFG](\d+)", layout.upper())
    if width and "X" not in layout.upper() and len(line.rstrip()) % int(width[1]):
        raise ValueError("its last number is cut short")


def _numbers(lines: list[str], count: int, layout: str) -> Array:
    numbers = _spaced_numbers(lines, count, layout)
    if numbers is not None:
        return numbers
    reader = FortranRecordReader(layout)
    fields = [field for line in lines for field in reader.read(line.rstrip()) if field is not None]
    if len(fields) < count or any(fields[count:]):  # zeros may pad the last line
        raise ValueError(f"a section in the format {layout} has {len(fields)} numbers, not {count}")
    return np.array(fields[:count], dtype=float)


def _spaced_numbers(lines: list[str], count: int, layout: str) -> Array | None:
    """The numbers, if spaces part them and the format adds nothing to their meaning.

    This is many times as fast as reading by the format, which can imply a decimal point or,
    with a P, scale a number that has no exponent.
    """
    fields, layout = " ".join(lines).upper().replace("D", "E").split(), layout.upper()
    if all(map(_ZERO.fullmatch, fields[count:])):
        del fields[count:]
    text = " ".join(fields)
    marks = "" if "I" in layout else ".E" if "P" in layout else "."
    if len(fields) != count or any(text.count(mark) != count for mark in marks):
        return None
    try:
        return np.array(fields, dtype=np.int64 if "I" in layout else float).astype(float)
    except ValueError:
        return None
