"""Builds of the dependencies that differ from the usual wheels."""

import ctypes
import importlib
import sys
import tomllib

import numba
import pytest
from manual import ROOT
from packaging.requirements import Requirement

from kappastar.cholesky import native
from kappastar.cholesky.ordering import metis


@pytest.mark.parametrize("integer", [ctypes.c_int32, ctypes.c_int64])
def test_a_blas_of_either_width_reads_the_right_integers(integer, monkeypatch):
    seen, kinds = [], (ctypes.c_char, integer, integer, ctypes.c_double)

    @ctypes.CFUNCTYPE(None, *map(ctypes.POINTER, kinds))
    def routine(*pointers):
        seen.extend(pointer[0] for pointer in pointers)

    address = ctypes.cast(routine, ctypes.c_void_p).value
    monkeypatch.setattr(native, "get_cython_function_address", lambda *_: address)
    call, letter = native._blas(f"mock_{integer.__name__}"), native.LOWER
    numba.njit(lambda rows: call((letter, rows, numba.int32(-1), 0.5)))(2**31 - 1)
    assert seen == [b"L", 2**31 - 1, -1, 0.5]


@pytest.mark.parametrize(
    ("system", "machine", "has_a_wheel"),
    [
        ("linux", "x86_64", True),
        ("darwin", "arm64", True),
        ("linux", "aarch64", False),
        ("win32", "AMD64", False),
    ],
)
def test_pymetis_is_required_only_where_it_has_a_wheel(system, machine, has_a_wheel):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    (marker,) = (r.marker for r in map(Requirement, project["dependencies"]) if r.name == "pymetis")
    assert marker.evaluate({"sys_platform": system, "platform_machine": machine}) == has_a_wheel


def test_a_missing_pymetis_is_no_error(monkeypatch):
    monkeypatch.setattr(metis, "AVAILABLE", True)
    monkeypatch.setitem(sys.modules, "pymetis", None)
    assert not importlib.reload(metis).AVAILABLE
