"""Writing a file whole or not at all."""

import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kappastar.errors import InputError


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise `InputError` unless `atomic_path` could write `path`. Call it before long work."""
    with _scratch_beside(Path(path)):
        pass


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` only if the block succeeds.

    It has the suffix of `path`, so writers that choose their format by suffix can use it.
    """
    with _scratch_beside(Path(path)) as (scratch, target):
        yield scratch
        if target.exists():
            shutil.copymode(target, scratch)
        scratch.replace(target)


@contextmanager
def _scratch_beside(path: Path) -> Iterator[tuple[Path, Path]]:
    """Yield a new empty file, and the file that it is meant to replace: `path`, through links."""
    try:
        target = Path(os.path.realpath(path))
        _check_target(path, target)
        scratch = target.with_name(f".kappastar-{secrets.token_hex(8)}{path.suffix}")
        try:
            scratch.touch(exist_ok=False)
            yield scratch, target
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot write {path}: {error.strerror or error}. Choose another place."
        ) from error


def _check_target(path: Path, target: Path) -> None:
    if not target.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}. Create it first.")
    try:
        mode = target.stat().st_mode  # From Python 3.14, `exists` hides that a name is too long.
    except FileNotFoundError:
        return
    if not stat.S_ISREG(mode):
        kind = "a folder" if stat.S_ISDIR(mode) else "not an ordinary file"
        raise InputError(f"cannot write {path}: it is {kind}. Give the name of a file.")
    if not os.access(target, os.W_OK):
        raise InputError(f"cannot write {path}: it is read-only. Choose another name.")
