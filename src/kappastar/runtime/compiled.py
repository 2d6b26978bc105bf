"""The one way in which a loop is compiled.

Loading Numba takes longer than a small problem does, so a module of kernels is imported only by
the function that needs it. Numba would renew a kernel's cache only when its own file changes. Ours
is renewed when any file of ours that it imports does.
"""

# mypy: allow-untyped-calls

import ast
import hashlib
import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.util import resolve_name
from typing import Any, TypeVar

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile

from kappastar.runtime.notices import announce_compilation

_Function = TypeVar("_Function", bound=Callable[..., Any])


@cache
def _source_and_imports(name: str) -> tuple[str, set[str]]:
    """A loaded module's text, and the modules of its package that its globals may come from."""
    module, names = sys.modules[name], set[str]()
    source = inspect.getsource(module)
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.Import):
            names |= {alias.name for alias in statement.names}
        elif isinstance(statement, ast.ImportFrom):
            base = resolve_name(
                "." * statement.level + (statement.module or ""), module.__package__
            )
            names |= {base, *(f"{base}.{alias.name}" for alias in statement.names)}
    package = name.partition(".")[0]
    return source, {n for n in names if n.partition(".")[0] == package and n in sys.modules}


@cache
def _stamp(name: str) -> str:
    """A digest of this module, and of all in its package that it imports, directly or not."""
    sources, waiting = {}, {name}
    while waiting:
        current = waiting.pop()
        sources[current], imported = _source_and_imports(current)
        waiting |= imported - sources.keys()
    return hashlib.sha256(repr(sorted(sources.items())).encode()).hexdigest()


class _CacheFiles(IndexDataCacheFile):
    """A damaged file, or a full or read-only disk, costs a compilation and not the result.

    Numba writes the index before the code, and reuses the names of stale files. So the code too
    says what it is for.
    """

    def load(self, key: Any) -> Any:
        with suppress(Exception):  # unpickling may raise anything
            stamp, saved_key, code = super().load(key)
            if (stamp, saved_key) == (self._source_stamp, key):
                return code
        return None

    def save(self, key: Any, data: Any) -> None:
        super().save(key, (self._source_stamp, key, data))

    def _load_index(self) -> Any:
        with suppress(Exception):
            return super()._load_index()
        return {}


class _Cache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = _stamp(function.__module__)
        self._cache_file = _CacheFiles(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, *arguments: Any) -> Any:
        if (cached := super().load_overload(*arguments)) is None:
            announce_compilation()
        return cached

    def save_overload(self, *arguments: Any) -> None:
        with suppress(OSError):
            super().save_overload(*arguments)


def compiled(
    *, reorder: bool = False, fuse: bool = False, inner: bool = False, **options: Any
) -> Callable[[_Function], _Function]:
    """Compile on first use, cache on disk, release the GIL, and divide by zero as NumPy does.

    `fuse` allows fused multiply-adds, and `reorder` also the reordered sums that a vectorised dot
    product needs; NaN and infinity keep their meaning. No kernel allocates an array, so all are
    spared the reference counts that threads would contend for. An `inner` one is called only by
    other kernels, and compiles faster. Other options go to `numba.njit`.
    """

    def decorate(function: _Function) -> _Function:
        kernel = numba.njit(  # type: ignore[call-overload]
            function,
            nogil=True,
            error_model="numpy",
            fastmath={"reassoc", "contract"} if reorder else fuse and {"contract"},
            no_cfunc_wrapper=True,
            no_cpython_wrapper=inner,
            _nrt=False,
            **options,
        )
        if not inner:
            with suppress(RuntimeError, OSError):  # no source, or no folder for a cache
                kernel._cache = _Cache(function)
        return kernel

    return decorate
