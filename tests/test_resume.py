# SPDX-License-Identifier: MIT
"""A client whose link breaks goes on where it was, and nobody else can."""

import random
import socket
import struct

import pytest

import control
from control import Client, request, verdict, visit
from faults import MIXED_WORK, FragileLink, Work, belongings
from harness import SOCKET_LINKS, output, run_on_cpu, wait_for
from network import DelayedLink

POINTS, QUICK_POINTS = 200, 6
WAYS = ["reset", "close", "client"]


class Traffic:
    def __init__(self):
        self.bytes = self.pieces = 0

    def __call__(self, data, to_daemon):
        self.bytes += len(data)
        self.pieces += 1


class Point(Traffic):
    """Most bytes are in large copies and most pieces in small calls, so points go by either."""

    def __init__(self, seed, whole):
        super().__init__()
        self.random = random.Random(seed)
        share = self.random.random()
        by_bytes = self.random.random() < 0.5
        self.byte = whole.bytes * 0.98 * (share if by_bytes else 1)
        self.piece = whole.pieces * share if not by_bytes else float("inf")

    def __call__(self, data, to_daemon):
        super().__call__(data, to_daemon)
        if self.bytes < self.byte and self.pieces < self.piece:
            return None
        self.byte = self.piece = float("inf")
        return self.random.randrange(len(data) + 1)


def run_through(daemon, fragile, link):
    with fragile:
        result = daemon.run(MIXED_WORK, link=link, gpus=[fragile.gpu()])
    assert not result.stderr
    return output(result)


def resumes(daemon):
    return daemon.status()["hosts"][0]["totals"]["resumes"]


def the_client(daemon, process):
    clients = daemon.status()["hosts"][0]["clients"]
    return next(client for client in clients if client["pid"] == process.pid)


@pytest.fixture(scope="module")
def unbroken(daemon):
    """What the work prints when nothing breaks, and how much traffic it makes."""
    traffic = Traffic()
    said = run_through(daemon, FragileLink(daemon.port, traffic), "tcp")
    assert said == output(run_on_cpu(MIXED_WORK))
    return said, traffic


@pytest.mark.parametrize(
    "seed",
    [pytest.param(n, marks=[] if n < QUICK_POINTS else pytest.mark.slow) for n in range(POINTS)],
)
def test_a_reset_at_any_point_changes_no_byte(daemon, unbroken, seed):
    said, traffic = unbroken
    before = resumes(daemon)
    fragile = FragileLink(daemon.port, Point(seed, traffic), WAYS[seed % 3])
    assert run_through(daemon, fragile, SOCKET_LINKS[seed % 2]) == said
    assert (fragile.breaks, resumes(daemon) - before) == (1, 1)


def test_resets_upon_resets_change_no_byte(daemon, unbroken, link):
    """Some fall into the bytes that are being sent again."""
    chance = random.Random(link)

    def often(data, to_daemon):
        return chance.randrange(len(data)) if chance.random() < 0.05 else None

    fragile = FragileLink(daemon.port, often)
    assert run_through(daemon, fragile, link) == unbroken[0]
    assert fragile.breaks > 10


def test_damage_on_tls_is_only_a_pause(daemon, unbroken):
    damaged = set()

    def damage(data, to_daemon):
        if len(data) < 4096 or to_daemon in damaged:
            return data
        damaged.add(to_daemon)
        return data[:2000] + bytes([data[2000] ^ 1]) + data[2001:]

    before = resumes(daemon)
    assert run_through(daemon, DelayedLink(daemon.port, on_data=damage), "tls") == unbroken[0]
    assert damaged == {True, False}
    assert resumes(daemon) > before


def test_an_idle_client_comes_back_by_itself_and_nothing_leaks(daemon, link):
    with FragileLink(daemon.port) as fragile, Client(fragile.gpu(), daemon.key, link) as client:
        pids = client.process.pid, the_client(daemon, client.process)["worker_pid"]
        before = [belongings(pid) for pid in pids]
        for count in range(1, 6):
            fragile.break_now()
            wait_for(
                lambda n=count: the_client(daemon, client.process)["usage"]["resumes"] == n,
                "it to come back",
            )
        wait_for(lambda: [belongings(pid) for pid in pids] == before, "all to be as it was")
        assert client.ask("copy")
        assert client.ask("inheritable") == [0, 1, 2]


def test_neither_the_key_nor_an_overheard_request_takes_over_a_worker(daemon):
    with FragileLink(daemon.port) as fragile, Work(daemon.wrapper("tcp", [fragile.gpu()])) as work:
        fragile.break_now()
        wait_for(lambda: the_client(daemon, work.process)["usage"]["resumes"], "it to come back")
        overheard = fragile.requests[1]
        assert struct.unpack_from("<H", overheard, 8) == (control.RESUME,)

        def attempt(make):
            connection, greeting = visit(daemon.port)
            with connection:
                return verdict(connection, make(greeting))

        def with_the_key(worker):
            entries = [(control.UUID, 0, worker)]
            return lambda greeting: request(
                daemon.key, greeting, entries, purpose=control.RESUME, pid=1000
            )

        assert attempt(lambda greeting: overheard) == control.WRONG_KEY
        assert attempt(with_the_key(overheard[56:72])) == control.WRONG_KEY
        assert attempt(with_the_key(bytes(16))) == control.GONE
        assert the_client(daemon, work.process)["usage"]["resumes"] == 1
        work.finish()


def test_a_draining_host_lets_its_clients_back(start_daemon, tmp_path):
    daemon = start_daemon(options=["--socket", tmp_path / "control"])
    with FragileLink(daemon.port) as fragile, Client(fragile.gpu(), daemon.key) as client:
        with socket.socket(socket.AF_UNIX) as control:
            control.connect(str(tmp_path / "control"))
            control.sendall(b'{"command": "drain"}\n')
            assert b'"draining":true' in control.recv(1 << 16)
        fragile.break_now()
        assert client.ask("copy")
        assert resumes(daemon) == 1


def test_nvml_comes_back_too(daemon):
    read = (
        "nvml.nvmlDeviceGetHandleByIndex_v2(0, ctypes.byref(gpu));"
        "answer = nvml.nvmlDeviceGetMemoryInfo(gpu, ctypes.create_string_buffer(24))"
    )
    with FragileLink(daemon.port) as fragile, Client(fragile.gpu(), daemon.key) as client:
        client.ask("nvml, gpu = ctypes.CDLL('libnvidia-ml.so.1'), ctypes.c_void_p()")
        assert client.ask("answer = nvml.nvmlInit_v2()") == 0
        assert client.ask(read) == 0
        before = resumes(daemon)
        fragile.break_now()
        wait_for(lambda: resumes(daemon) == before + 2, "both libraries to come back")
        assert client.ask(read) == 0


@pytest.mark.slow
def test_changes_with_no_answer_are_not_kept_for_ever(daemon):
    """Each memset sends 16 MiB of mapped memory, and nothing makes the client read."""
    script = """
c, size = ctypes, 16 << 20
host, device, scratch = c.c_void_p(), c.c_uint64(), allocate()
assert not cuda.cuMemHostAlloc(c.byref(host), c.c_size_t(size), 2)
assert not cuda.cuMemHostGetDevicePointer_v2(c.byref(device), host, 0)
def peak():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) >> 10
for value in range(1, 17):
    c.memset(host, value, size)
    assert not cuda.cuMemsetD8Async(scratch, 0, c.c_size_t(1), None)
    before = peak() if value == 1 else before
answer = peak() - before
"""
    with Client(daemon.gpu(), daemon.key) as client:
        before = the_client(daemon, client.process)["usage"]["stream_bytes"]
        assert client.ask(f"exec({script!r}, globals())") < 64
        assert client.ask("copy")
        assert the_client(daemon, client.process)["usage"]["stream_bytes"] - before > 250 << 20
