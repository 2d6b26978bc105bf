"""A cache that fails must not stop a kernel."""

import errno

import pytest
from numba.core import caching

from kappastar.checker.compiled import compiled


def half(x):
    return x / 2


@pytest.mark.parametrize("step", ["load", "save"])
def test_a_failing_cache_costs_only_a_compilation(monkeypatch, step):
    failures = []

    def fail(*_):
        failures.append(step)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(caching.IndexDataCacheFile, "load", lambda *_: None)
    monkeypatch.setattr(caching.IndexDataCacheFile, step, fail)
    assert compiled()(half)(3.0) == 1.5
    assert failures == [step]


def test_a_kernel_runs_where_no_folder_can_hold_a_cache(monkeypatch):
    monkeypatch.setattr(caching.CacheImpl, "_locator_classes", [])
    assert compiled()(half)(3.0) == 1.5
