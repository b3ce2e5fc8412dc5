# SPDX-License-Identifier: MIT
"""What is left when a client, a worker, the daemon or the network fails."""

import contextlib
import os
import resource
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from control import Client, the_one_line, visit
from faults import MIXED_WORK, FragileLink, Work, belongings, is_running, seconds_until_it_ends
from harness import APPS, SOCKET_LINKS, output, run, wait_for
from network import Network, unplugged

WORKER_ENDED = "their worker has ended"
PAST_GRACE = "the link broke, and did not come back within the grace period"
SPIN = """
text = b'.version 7.0 .target sm_70 .address_size 64 .entry spin() { again: bra again; }'
module, spin = ctypes.c_void_p(), ctypes.c_void_p()
answer = (
    cuda.cuModuleLoadData(ctypes.byref(module), text)
    or cuda.cuModuleGetFunction(ctypes.byref(spin), module, b'spin')
    or cuda.cuLaunchKernel(spin, 1, 1, 1, 1, 1, 1, 0, None, None, None)
    or cuda.cuStreamQuery(None)
)
"""
NOT_READY = 600


def clients(daemon):
    return daemon.status()["hosts"][0]["clients"]


def the_worker(daemon):
    (client,) = clients(daemon)
    return client["worker_pid"]


def grace(seconds):
    return ["--grace", str(seconds)]


def test_a_killed_client_is_freed_within_5_s_under_an_endless_kernel(start_daemon):
    daemon = start_daemon()
    with contextlib.ExitStack() as stack:
        for link in SOCKET_LINKS:
            client = stack.enter_context(Client(daemon.gpu(), daemon.key, link))
            assert client.ask("copy")
            assert client.ask(f"exec({SPIN!r}, globals())") == NOT_READY
            stack.callback(client.process.kill)
        assert daemon.status()["hosts"][0]["totals"]["device_memory"]
    wait_for(lambda: not clients(daemon), "their workers to end", 5)
    assert daemon.status()["hosts"][0]["totals"]["device_memory"] == 0


def test_a_client_that_exits_is_not_waited_for(start_daemon, link):
    daemon = start_daemon()
    with Client(daemon.gpu(), daemon.key, link) as client:
        worker = the_worker(daemon)
        client.process.stdin.write("sys.exit()\n")
        client.process.stdin.flush()
        client.process.wait(30)
        assert seconds_until_it_ends(worker) < 2.5


def test_a_killed_worker_fails_its_client_at_once(start_daemon, link):
    daemon = start_daemon()
    with Work(daemon.wrapper(link)) as work:
        os.kill(the_worker(daemon), signal.SIGKILL)
        work.assert_loses(daemon.address, WORKER_ENDED, 20)
    output(daemon.run(MIXED_WORK, link=link))


def test_either_side_may_be_stopped_for_a_while(start_daemon, link):
    daemon = start_daemon()
    with Work(daemon.wrapper(link)) as work:
        for pid in work.process.pid, the_worker(daemon), daemon.process.pid:
            os.kill(pid, signal.SIGSTOP)
            time.sleep(0.2)
            os.kill(pid, signal.SIGCONT)
        work.finish()


@pytest.mark.slow
def test_an_idle_client_may_be_stopped_past_the_grace_period(start_daemon):
    daemon = start_daemon(options=grace(2))
    with Client(daemon.gpu(), daemon.key) as client:
        client.process.send_signal(signal.SIGSTOP)
        time.sleep(6)
        client.process.send_signal(signal.SIGCONT)
        assert client.ask("copy")


@pytest.mark.slow
def test_a_client_that_is_stopped_in_a_download_goes_on(key):
    """Its socket fills, so the worker's times out, and then the grace period passes too."""

    def has_unsent_bytes(daemon):
        sockets = output(run(*daemon.prefix, "ss", "--no-header", "--tcp", "state", "established"))
        return any(int(line.split()[1]) for line in sockets.splitlines())

    with Network(key) as network:
        small_buffers = "echo 4096 65536 65536 >/proc/sys/net/ipv4/tcp_rmem"
        output(run(*network.client.prefix, "sh", "-c", small_buffers))
        daemon = network.daemon(network.machine(), options=grace(4))
        with Work(network.wrapper([daemon.gpu()], "tcp")) as work:
            for _ in range(100):
                work.process.send_signal(signal.SIGSTOP)
                time.sleep(0.2)
                if stuck := has_unsent_bytes(daemon):
                    time.sleep(9)
                work.process.send_signal(signal.SIGCONT)
                if stuck:
                    break
                time.sleep(0.03)
            work.finish()
        assert daemon.status()["hosts"][0]["totals"]["resumes"] == 1


@pytest.mark.slow
def test_a_worker_that_stays_stopped_is_evicted(start_daemon):
    daemon = start_daemon(options=grace(2))
    with Work(daemon.wrapper()) as work:
        worker = the_worker(daemon)
        os.kill(worker, signal.SIGSTOP)
        work.assert_loses(daemon.address, "", 30)
        seconds_until_it_ends(worker)
    assert "was stopped for the grace period" in daemon.log()


def test_with_no_grace_period_a_broken_link_is_the_end(start_daemon):
    daemon = start_daemon(options=grace(0))
    with FragileLink(daemon.port) as fragile, Work(daemon.wrapper(gpus=[fragile.gpu()])) as work:
        worker = the_worker(daemon)
        fragile.break_now()
        work.assert_loses(fragile.address, "", 20)
        seconds_until_it_ends(worker)
        assert len(fragile.requests) == 1


def test_a_client_that_exits_during_a_pause_is_not_held_up(daemon):
    with FragileLink(daemon.port) as fragile, Client(fragile.gpu(), daemon.key) as client:
        fragile.open.clear()
        fragile.break_now()
        client.ask("import threading; threading.Thread(target=copy, daemon=True).start()")
        client.process.stdin.write("sys.exit(7)\n")
        client.process.stdin.flush()
        assert client.process.wait(5) == 7


@pytest.mark.parametrize(
    ("seconds", "period"), [(3, 7), pytest.param(30, 60, marks=pytest.mark.slow)]
)
def test_a_partition_is_only_a_pause(key, seconds, period):
    with Network(key) as network, contextlib.ExitStack() as stack:
        daemon = network.daemon(network.machine(), options=grace(period))
        works = [
            stack.enter_context(Work(network.wrapper([daemon.gpu()], n))) for n in SOCKET_LINKS
        ]
        with unplugged(network.client):
            time.sleep(seconds)
        for work in works:
            work.finish()
        assert daemon.status()["hosts"][0]["totals"]["resumes"] >= len(works)


@pytest.mark.slow
@pytest.mark.parametrize("period", [4, 60])
def test_past_the_grace_period_both_ends_give_up(key, period):
    with Network(key) as network:
        daemon = network.daemon(network.machine(), options=grace(period))
        with Work(network.wrapper([daemon.gpu()])) as work, ThreadPoolExecutor() as pool:
            worker = the_worker(daemon)
            with unplugged(network.client):
                ends = [
                    pool.submit(seconds_until_it_ends, pid, period + 20)
                    for pid in (worker, work.process.pid)
                ]
                assert all(period - 2.5 < end.result() < period + 5 for end in ends)
            work.assert_loses(daemon.address, PAST_GRACE, 1)
        assert "was silent for the grace period" in daemon.log()
        assert not clients(daemon)


def test_another_hosts_gpus_work_while_one_is_away_and_after_it_is_lost(start_daemon):
    lost, other = start_daemon(options=grace(1)), start_daemon()
    script = """
import threading
def use(ordinal):
    context, address = ctypes.c_void_p(), ctypes.c_uint64()
    return (
        cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), ordinal)
        or cuda.cuCtxSetCurrent(context)
        or cuda.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(1))
    )
results = []
waiters = [threading.Thread(target=lambda: results.append(use(0))) for _ in range(3)]
"""
    with FragileLink(lost.port) as fragile, Client(f"{fragile.gpu()},{other.gpu()}", lost.key) as c:
        c.ask(f"exec({script!r}, globals())")
        assert c.ask("answer = use(0)") == 0
        fragile.open.clear()
        fragile.break_now()
        assert c.ask("[each.start() for each in waiters]; answer = use(1), results") == [0, []]
        assert c.ask("[each.join() for each in waiters]; answer = use(1), results") == [0, [46] * 3]


@contextlib.contextmanager
def limited(pid, limit, value):
    before = resource.prlimit(pid, limit)
    resource.prlimit(pid, limit, (value, before[1]))
    try:
        yield
    finally:
        resource.prlimit(pid, limit, before)


def processor_seconds(pid):
    with open(f"/proc/{pid}/stat") as stat:
        return sum(map(int, stat.read().split()[13:15])) / os.sysconf("SC_CLK_TCK")


@pytest.mark.parametrize(
    ("limit", "value"),
    [
        (resource.RLIMIT_NOFILE, 32),
        pytest.param(resource.RLIMIT_NOFILE, 4, marks=pytest.mark.slow),
        (resource.RLIMIT_AS, 1),
    ],
    ids=["descriptors", "too-few-to-poll", "memory"],
)
def test_a_starved_daemon_keeps_its_clients_and_recovers(start_daemon, limit, value):
    daemon = start_daemon()
    pid = daemon.process.pid
    with FragileLink(daemon.port) as fragile, Client(fragile.gpu(), daemon.key) as client:
        before, busy = belongings(pid), processor_seconds(pid)
        with contextlib.ExitStack() as stack:
            for _ in range(32):
                stack.enter_context(visit(daemon.port)[0])
            stack.enter_context(limited(pid, limit, value))
            assert client.ask("copy")
            refused = daemon.run(APPS / "list_devices", env={"VGPU_CONNECT_TIMEOUT": "1"})
            assert daemon.address in the_one_line(refused)
            fragile.break_now()
        assert processor_seconds(pid) - busy < 0.5
        assert client.ask("copy")
        output(daemon.run(APPS / "list_devices"))
        wait_for(lambda: belongings(pid) == before, "the daemon to close what it opened")
    assert is_running(pid)
