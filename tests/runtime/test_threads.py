import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import kappastar as ks
from kappastar.runtime import threads
from kappastar.runtime.threads import quiet_blas, serial_blas
from kappastar.runtime.workers import run_together


def blas_threads():
    return {lib["filepath"]: lib["num_threads"] for lib in threadpool_info()}


def test_holds_that_overlap_restore_the_setting_of_the_user():
    with threadpool_limits(2, user_api="blas"):
        before, first, second = blas_threads(), quiet_blas("numpy"), serial_blas()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert blas_threads() != before
        second.__exit__(None, None, None)
        assert blas_threads() == before


def test_choose_from_four_threads_leaves_the_setting_alone():
    H = ks.io.gallery.diffusion(180)
    with threadpool_limits(2, user_api="blas"), ThreadPoolExecutor(4) as pool:
        before = blas_threads()
        list(pool.map(lambda solves: ks.choose(H, solves), [1, 2, 3, 4, 1, 2, 3, 4]))
        assert blas_threads() == before


@pytest.fixture
def _many_cores(monkeypatch):
    monkeypatch.delenv("VECLIB_MAXIMUM_THREADS", raising=False)
    monkeypatch.setattr(threads, "allotted_cores", lambda: 6)


@pytest.mark.usefixtures("_many_cores")
def test_the_count_is_the_user_s_setting_even_while_a_blas_is_held():
    for setting, expected in ((1, 1), (3, 3), (9, 6)):
        with threadpool_limits(setting, user_api="blas"):
            assert threads.thread_count() == expected
            with serial_blas():
                assert threads.thread_count() == expected


@pytest.mark.usefixtures("_many_cores")
@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, 6),
        ({"VECLIB_MAXIMUM_THREADS": "2"}, 2),
        ({"OMP_NUM_THREADS": "3,1"}, 3),
        ({"OMP_NUM_THREADS": "64", "MKL_NUM_THREADS": "many"}, 6),
    ],
)
def test_with_no_blas_in_sight_the_environment_decides(settings, expected, monkeypatch):
    monkeypatch.setattr(threads, "_libraries", list)
    monkeypatch.setattr(threads.os, "environ", settings)
    assert threads.thread_count() == expected


@pytest.mark.usefixtures("_many_cores")
def test_accelerate_s_setting_holds_beside_another_blas(monkeypatch):
    monkeypatch.setenv("VECLIB_MAXIMUM_THREADS", "2")
    monkeypatch.setattr(threads, "_bundled", lambda _: [])
    with threadpool_limits(4, user_api="blas"):
        assert threads.thread_count() == 2


def test_jobs_run_side_by_side_in_the_caller_s_error_state_and_may_start_others():
    meeting, states = threading.Barrier(4, timeout=10), []

    def inner():
        meeting.wait()
        states.append(np.geterr()["over"])

    with np.errstate(over="raise"):
        run_together([lambda: run_together([inner, inner])] * 2)
    assert states == ["raise"] * 4


def test_workers_are_used_again():
    run_together([int] * 3)
    before = threading.active_count()
    for _ in range(100):
        run_together([int] * 3)
    assert threading.active_count() <= before + 2


def test_an_error_on_a_worker_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        run_together([int, lambda: 1 / 0])


def test_shared_tasks_run_once_each_and_stop_at_an_error(monkeypatch):
    monkeypatch.setattr(threads, "thread_count", lambda: 3)
    done = []
    threads.share_out(done.append, range(500), np.inf)
    assert sorted(done) == list(range(500))
    with pytest.raises(IndexError):
        threads.share_out(done.pop, range(500, 1000), np.inf)


def test_rows_are_shared_after_a_fork_and_after_the_main_thread_has_ended():
    script = """
import os, threading
from kappastar.runtime import threads

def share():
    spans = []
    threads.by_rows(lambda *span: spans.append(span), 10, 1e9)
    print(sorted(spans), flush=True)

threads.thread_count = lambda: 2
share()
if hasattr(os, "fork") and os.fork() == 0:
    share()
    os._exit(0)
threading.Thread(target=lambda: (threading.main_thread().join(), share())).start()
"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert ran.stdout.count("[(0, 5), (5, 10)]") == 2 + hasattr(os, "fork")
