# SPDX-License-Identifier: MIT
"""Programs outlive faults of the RDMA link, in QEMU guests with Soft-RoCE and the CPU device."""

import contextlib

import pytest

from faults import MIXED_WORK
from harness import ROOT, output, wait_for
from test_vm import assert_all_released, daemon_on, detach_all, patiently, silenced, status

pytestmark = pytest.mark.vm


@pytest.fixture
def guest(guests):
    yield guests["6.1"]
    detach_all(guests["6.1"])


@contextlib.contextmanager
def without_adapter(guest):
    guest.must("rdma link delete rxe0")
    try:
        yield
    finally:
        guest.add_adapter()


def the_client(guest):
    (client,) = status(guest)["hosts"][0]["clients"]
    return client


def await_windows(guest):
    before = the_client(guest)["usage"]["window_bytes"]
    wait_for(lambda: the_client(guest)["usage"]["window_bytes"] > before, "a window's use", 300)


def start_work(guest):
    job = guest.start("exec " + patiently(MIXED_WORK, "endless"))
    job.wait_for_text("working in process")
    await_windows(guest)
    return job


def finish(guest, job):
    guest.must(f"kill -USR1 {job.said().split()[-1]}")
    result = job.wait(600)
    assert "mixed_work: ok" in output(result)
    assert not result.stderr


def test_a_link_that_was_chosen_falls_back_to_tls(guests, guest):
    with daemon_on(guests["6.12"], guest, 30, "auto"):
        job = start_work(guest)
        assert the_client(guest)["link"] == "rdma"
        with without_adapter(guest):
            wait_for(lambda: the_client(guest)["link"] == "tls", "it to fall back", 60)
            finish(guest, job)
        assert_all_released(guest)


@pytest.mark.slow
def test_a_link_that_was_asked_for_waits_for_rdma(guests, guest):
    with daemon_on(guests["6.12"], guest, 45, "rdma"):
        job = start_work(guest)
        with without_adapter(guest):
            guest.must("sleep 10")
        await_windows(guest)
        assert (the_client(guest)["link"], the_client(guest)["usage"]["resumes"]) == ("rdma", 1)
        finish(guest, job)

        job = start_work(guest)
        with without_adapter(guest):
            result = job.wait(120)
        assert result.returncode == 1
        assert "did not come back within the grace period" in result.stderr
        assert_all_released(guest)


@pytest.mark.slow
def test_an_idle_program_loses_its_worker_at_a_detach(guests, guest):
    host = guests["6.12"]
    idle = (
        "import ctypes, os, time;"
        "print(ctypes.CDLL('libcuda.so.1').cuInit(0), os.getpid(), 'idle');"
        "time.sleep(300)"
    )
    with daemon_on(host, guest, 60, "auto"):
        job = guest.start("exec " + patiently("python3", "-uc", idle))
        job.wait_for_text("idle")
        worker = the_client(guest)["worker_pid"]
        detach_all(guest)
        wait_for(lambda: host.run(f"kill -0 {worker}").returncode, "the worker to end", 30)
        guest.must(f"kill {job.said().split()[1]}")


@pytest.mark.slow
def test_rdma_resumes_after_a_partition_of_30_s(guests, guest):
    with daemon_on(guests["6.12"], guest, 60, "rdma"):
        job = start_work(guest)
        with silenced(guest):
            guest.must("sleep 30")
        await_windows(guest)
        client = the_client(guest)
        assert client["link"] == "rdma"
        assert client["usage"]["resumes"] >= 1
        finish(guest, job)
        assert_all_released(guest)


@pytest.mark.slow
def test_a_program_that_closes_all_descriptors_goes_on_over_rdma(guests, guest):
    script = (
        f"import os, sys; sys.path.insert(0, '{ROOT}/tests'); from control_client import *;"
        "assert not cuda.cuInit(0) and copy(); os.closerange(3, 1024); assert copy(); os._exit(0)"
    )
    with daemon_on(guests["6.12"], guest, 600, "rdma"):
        guest.must(patiently("python3", "-Bc", script))
        wait_for(lambda: not status(guest)["hosts"][0]["clients"], "news of its end", 120)
        assert status(guest)["hosts"][0]["totals"]["resumes"] == 1
        assert_all_released(guest)
