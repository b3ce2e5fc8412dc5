# SPDX-License-Identifier: MIT
"""What a dead process held does not count against the one that comes next."""

import os
import signal
import threading

import pytest

from control import Client
from faults import freeze, watchers_of
from harness import wait_for
from test_keys import MIB, OUT_OF_MEMORY, START, error_of, host  # noqa: F401

FREE = (
    "free, size = ctypes.c_size_t(), ctypes.c_size_t();"
    "cuda.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(size)); answer = free.value"
)


@pytest.mark.parametrize(
    ("question", "answer"),
    [("answer = error_of(lambda: plain(64))", 0), (FREE, 100 * MIB)],
    ids=["allocation", "free"],
)
def test_the_next_process_waits_for_the_news(host, question, answer):  # noqa: F811
    host.reload(alice="memory = 100 MiB")
    with host.client(host.alice) as first, host.client(host.alice) as second:
        first.ask(f"{START}; plain(64)")
        second.ask(START)
        assert error_of(second, "plain(64)") == OUT_OF_MEMORY
        (watcher,) = wait_for(lambda: watchers_of(first.process.pid), "its watcher")
        freeze(watcher)
        late = threading.Timer(0.5, os.kill, (watcher, signal.SIGCONT))
        late.start()
        first.process.communicate("os._exit(0)\n")
        assert second.ask(question) == answer
        late.join()


def test_jobs_that_leave_by_exit_follow_each_other(host, any_link):  # noqa: F811
    host.reload(alice="memory = 100 MiB")
    jobs = [Client(host.daemon.gpu(0), host.alice, any_link).__enter__() for _ in range(4)]
    for job in jobs:
        job.ask(START)
    errors = []
    for job in jobs:
        errors.append(error_of(job, "plain(64)"))
        job.process.communicate("os._exit(0)\n")
    assert errors == [0] * len(jobs)
