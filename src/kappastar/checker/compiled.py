"""The one way in which a loop is compiled.

Loading Numba takes longer than a small problem does, so a module of kernels is imported only by
the function that needs it. Numba renews its cache when a kernel's own file changes: keep kernels
that call each other in one file.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numba
from numba.core.caching import FunctionCache

_Function = TypeVar("_Function", bound=Callable[..., Any])


class _OptionalCache(FunctionCache):
    """A full or read-only disk costs a compilation, and not the result."""

    def load_overload(self, *arguments: Any) -> Any:
        with suppress(OSError):
            return super().load_overload(*arguments)  # type: ignore[no-untyped-call]
        return None

    def save_overload(self, *arguments: Any) -> None:
        with suppress(OSError):
            super().save_overload(*arguments)  # type: ignore[no-untyped-call]


def compiled(
    *,
    reorder: bool = False,
    fuse: bool = False,
    allocates: bool = True,
    inner: bool = False,
    **options: Any,
) -> Callable[[_Function], _Function]:
    """Compile on first use, cache on disk, release the GIL, and divide by zero as NumPy does.

    `fuse` allows fused multiply-adds, and `reorder` also the reordered sums that a vectorised dot
    product needs; NaN and infinity keep their meaning. A kernel that `allocates` no array is spared
    reference counts, which threads would contend for. An `inner` one is called only by other
    kernels, and compiles faster. Other options go to `numba.njit`.
    """

    def decorate(function: _Function) -> _Function:
        kernel = numba.njit(  # type: ignore[call-overload]
            function,
            nogil=True,
            error_model="numpy",
            fastmath={"reassoc", "contract"} if reorder else fuse and {"contract"},
            no_cfunc_wrapper=True,
            no_cpython_wrapper=inner,
            _nrt=allocates,
            **options,
        )
        if not inner:
            with suppress(RuntimeError, OSError):  # there is no folder to write a cache to
                kernel._cache = _OptionalCache(function)  # type: ignore[no-untyped-call]
        return kernel

    return decorate
