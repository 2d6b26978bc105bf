import os
import socket
import time
from concurrent.futures import BrokenExecutor

import pytest
from threadpoolctl import threadpool_info

from kappastar.comparison.executors import open_executor
from kappastar.errors import InputError


def test_a_process_that_dies_fails_only_its_own_job():
    with open_executor(workers=1) as executor:
        dying, waiting = executor.submit(os._exit, 9), executor.submit(pow, 2, 10)
        assert waiting.result() == 1024
        with pytest.raises(BrokenExecutor):
            dying.result()


def test_workers_share_the_cores_and_stop_when_the_block_fails(monkeypatch):
    for name in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    libraries, started = [], time.monotonic()

    def interrupted():
        with open_executor() as executor:
            libraries.extend(executor.submit(threadpool_info).result())
            executor.submit(time.sleep, 600)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert {library["num_threads"] for library in libraries} == {1}
    assert time.monotonic() - started < 300


@pytest.fixture
def silent_address():
    """A port of this test's own, on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"tcp://127.0.0.1:{held.getsockname()[1]}"


def test_bad_options_are_refused(silent_address):
    with pytest.raises(InputError, match="at least 1"), open_executor(workers=0):
        pass
    with (
        pytest.raises(InputError, match="not both"),
        open_executor(workers=2, scheduler=silent_address),
    ):
        pass


def test_a_scheduler_that_is_not_there_is_named(silent_address, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("kappastar.comparison.executors._CONNECT_SECONDS", 0.2)
    with pytest.raises(InputError, match="cannot reach"), open_executor(scheduler=silent_address):
        pass
