import os
import time
from concurrent.futures import BrokenExecutor

import pytest
from threadpoolctl import threadpool_info

from kappastar.analysis.executors import open_executor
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


@pytest.mark.parametrize(
    ("options", "message"),
    [({"workers": 0}, "at least 1"), ({"workers": 2, "scheduler": "127.0.0.1:1"}, "not both")],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message), open_executor(**options):
        pass
