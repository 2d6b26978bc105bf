"""How much a file may hold or promise. Each limit is checked before the memory is asked for."""

import math
from collections.abc import Sequence

from kappastar.errors import InputError

# A dense matrix of side 22,000 fits; factorising a larger one would take hours.
MAX_BYTES = 4 * 2**30
MAX_ENTRIES = 500_000_000
# A sparse matrix costs memory for each row, however few entries it has.
MAX_SIDE = 50_000_000
# So a file of a few bytes could ask for minutes and gigabytes, only to be found singular.
MAX_EMPTY_ROWS = 1_000_000
# A table is held cell by cell while its layout is worked out, at many times its size.
MAX_TABLE_BYTES = 256 * 2**20
# Real matrices pack to a fiftieth at best. Any table that could be read may pass this ratio.
MAX_PACKING = 200


def check_bytes(size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"it is larger than the limit of {MAX_BYTES / 2**30:g} GiB, once unpacked. "
            "Load it yourself and pass the matrix to the Python functions."
        )


def check_unpacked(size: int, packed: int) -> None:
    if size > max(MAX_TABLE_BYTES, MAX_PACKING * packed):
        raise InputError(
            f"its {packed:,} bytes unpack to over {MAX_TABLE_BYTES / 2**20:g} MiB, past the limit "
            f"of {MAX_PACKING} times its size. If it is sound, unpack it first."
        )


def check_shape(shape: Sequence[int], entries: int | None = None) -> None:
    """Refuse an absurd size. `entries` is the number stored, if not all of them are."""
    entries = math.prod(shape) if entries is None else entries
    if max(shape, default=0) > MAX_SIDE or entries > MAX_ENTRIES:
        raise InputError(
            f"it promises a {describe_shape(shape)} array with {entries:,} stored "
            f"{'entry' if entries == 1 else 'entries'}, past the limit of {MAX_SIDE:,} rows or "
            f"columns and {MAX_ENTRIES:,} entries. Check that its header is sound."
        )


def check_filled(shape: Sequence[int], entries: int, *, may_be_vector: bool = True) -> None:
    """Refuse a sparse matrix that is far larger than its entries could fill, even if mirrored."""
    is_vector = may_be_vector and math.prod(shape) == max(shape)
    if not is_vector and max(shape) - 2 * entries > MAX_EMPTY_ROWS:
        raise InputError(
            f"it promises a {describe_shape(shape)} matrix, but stores so few entries "
            f"({entries:,}) that the limit of {MAX_EMPTY_ROWS:,} empty rows or columns is passed. "
            "Check that its header is sound, or remove them."
        )


def describe_shape(shape: Sequence[int]) -> str:
    return " × ".join(f"{side:,}" for side in shape) or "scalar"
