"""The fields of a certificate's header, and their types."""

import reprlib
from collections.abc import Callable
from typing import Any, NamedTuple

from kappastar.checker.arrays import Data
from kappastar.checker.failure import ProofError, require

LATEST_VERSION = 3
# The kinds of claim and of witness that version 2 does not have.
_NEW_IN_VERSION_3 = ("phases", "solution")
# Far more than any use, and far less than would exhaust Python's stack.
_DEEPEST_FAMILY = 100

_FAMILIES = ("scalar", "diagonal", "full", "blocks", "sum", "kronecker", "lowrank",
             "diagonal+lowrank", "sparse", "cholesky", "corrected", "incomplete")  # fmt: skip
_WITNESSES = ("pair", "diagonal pair", "cut", "restricted cut", "ritz", "thin cut", "joint cut",
              "range pair", "phases")  # fmt: skip
_PROOFS = ("factorisation", "dominance", "inertia")


class _FieldType(NamedTuple):
    description: str
    admits: Callable[[Any], bool]


def _one_of(*names: str) -> _FieldType:
    return _FieldType(f"one of {', '.join(names)}", lambda x: type(x) is str and x in names)


def _list_of(description: str, kind: type) -> _FieldType:
    return _FieldType(description, lambda x: type(x) is list and set(map(type, x)) == {kind})


def _is_number(x: Any) -> bool:
    if type(x) is str:
        return x in ("inf", "-inf")
    return isinstance(x, float) or (type(x) is int and abs(x) <= 2**53)


_NUMBER = _FieldType("a number", _is_number)
_COUNT = _FieldType("a whole number", lambda x: type(x) is int and 0 <= x <= 2**53)
_FLAG = _FieldType("true or false", lambda x: isinstance(x, int) and x in (0, 1))
_SECTION = _FieldType("an object", lambda x: type(x) is dict)
_OPTIONAL_SECTION = _FieldType("an object or null", lambda x: x is None or type(x) is dict)
_COUNTS = _list_of("a list of whole numbers", int)
_SECTIONS = _list_of("a list of objects", dict)

_FAMILY_FIELDS = {
    "blocks": {"sizes": _COUNTS},
    "sum": {"parts": _SECTIONS},
    "kronecker": {"parts": _SECTIONS},
    "lowrank": {"size": _COUNT, "rank": _COUNT},
    "diagonal+lowrank": {"size": _COUNT, "rank": _COUNT},
    "sparse": {"size": _COUNT, "width": _COUNT},
    "corrected": {"base": _SECTION, "rank": _COUNT},
}


def check_header(header: Data) -> None:
    """Raise `ProofError`, naming the field, unless each is there and has the right type."""
    kinds = _one_of("threshold", "distance", "several", "solution")
    _require(header, "", kind=kinds, gram=_FLAG, shift=_NUMBER, claim=_SECTION)
    _allow(header, "", triangle=_FLAG, nullspace=_OPTIONAL_SECTION)
    if header.get("nullspace") is not None:
        require(header["kind"] != "several", "several matrices take no null space")
        _require(header["nullspace"], "nullspace.", dimension=_COUNT)
        _allow(header["nullspace"], "nullspace.", oblique=_FLAG)
    if header["kind"] == "solution":
        _require(header, "", least_squares=_FLAG, proof=_one_of("dominance", "floor"))
        _require(header["claim"], "claim.", error=_NUMBER)
        return
    _require(header, "", family=_SECTION, sandwich=_OPTIONAL_SECTION, witness=_OPTIONAL_SECTION)
    _check_family(header["family"], "family.")
    claim, sandwich, witness = header["claim"], header["sandwich"], header["witness"]
    _require(claim, "claim.", lower=_NUMBER, upper=_NUMBER)
    if header["kind"] == "distance":
        _require(claim, "claim.", target=_NUMBER, distance_lower=_NUMBER, distance_upper=_NUMBER)
    if header["kind"] == "several":
        _check_matrices(header)
    _check_sandwich(sandwich, "sandwich.")
    if witness is not None:
        _require(witness, "witness.", kind=_one_of(*_WITNESSES))
        if witness["kind"] in ("cut", "restricted cut"):
            _require(witness, "witness.", floor=_NUMBER, ceiling=_NUMBER)
            _allow(witness, "witness.", margin=_NUMBER)


def version_for(header: Data) -> int:
    """The version to write: 2 wherever that will do, so that the last release can read the file."""
    kinds = header["kind"], (header.get("witness") or {}).get("kind")
    return 3 if any(kind in _NEW_IN_VERSION_3 for kind in kinds) else 2


def proof_of(sandwich: Data, side: str) -> str:
    return sandwich.get(f"{side}_proof", "factorisation")


def _check_sandwich(sandwich: Data | None, path: str) -> None:
    if sandwich is not None:
        _require(sandwich, path, floor=_NUMBER, ceiling=_NUMBER)
        _allow(sandwich, path, floor_proof=_one_of(*_PROOFS), ceiling_proof=_one_of(*_PROOFS))


def _check_matrices(header: Data) -> None:
    _require(header, "", matrices=_SECTIONS)
    for i, entry in enumerate(header["matrices"]):
        _require(entry, f"matrices[{i}].", upper=_NUMBER, sandwich=_OPTIONAL_SECTION)
        _check_sandwich(entry["sandwich"], f"matrices[{i}].sandwich.")
    if header["witness"] is not None:
        _require(header["witness"], "witness.", matrices=_COUNTS)


def _check_family(family: Data, path: str) -> None:
    require(path.count(".") <= _DEEPEST_FAMILY, "the certificate's family is nested too deeply")
    _require(family, path, kind=_one_of(*_FAMILIES))
    fields = _FAMILY_FIELDS.get(family["kind"], {"size": _COUNT})
    _require(family, path, **fields)
    _allow(family, path, order=_COUNTS)
    if "base" in fields:
        _check_family(family["base"], f"{path}base.")
    for i, part in enumerate(family["parts"] if "parts" in fields else []):
        _check_family(part, f"{path}parts[{i}].")


def _require(section: Data, path: str, **fields: _FieldType) -> None:
    for name in fields:
        require(name in section, f"the certificate is malformed: it has no field {path}{name}")
    _allow(section, path, **fields)


def _allow(section: Data, path: str, **fields: _FieldType) -> None:
    for name, wanted in fields.items():
        if name in section and not wanted.admits(section[name]):
            raise ProofError(
                f"the certificate is malformed: its field {path}{name} must be "
                f"{wanted.description}, not {reprlib.repr(section[name])}"
            )
