# SPDX-License-Identifier: MIT
"""Many clients, for long, and huge copies. "make test" runs a short form of each."""

import os
import re
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest

from harness import APPS, LINKS, output, wait_for

SOAK = APPS / "soak"

KIB, GIB = 1 << 10, 1 << 30


def short_and_long(names, short, *long):
    return pytest.mark.parametrize(
        names, [short, *(pytest.param(*each, marks=pytest.mark.slow) for each in long)]
    )


def memory_of(pid):
    """In bytes: what it has touched, other than files; and its addresses."""
    status = dict(re.findall(r"(\w+):\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text()))
    return (int(status["RssAnon"]) + int(status["RssShmem"])) * KIB, int(status["VmSize"]) * KIB


def descriptors_of(pid):
    """Only root may list the daemon's. For others, the size of its table shows a leak."""
    if os.geteuid() == 0:
        return len(os.listdir(f"/proc/{pid}/fd"))
    return int(re.findall(r"FDSize:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0])


def host_of(daemon):
    return daemon.status()["hosts"][0]


def footprint_when_idle(daemon):
    pid = daemon.process.pid
    children = Path(f"/proc/{pid}/task/{pid}/children")
    wait_for(lambda: not children.read_text(), "the workers to end")
    # It lets go of a worker's page just after it has collected it.
    wait_for(lambda: "State:\tS" in Path(f"/proc/{pid}/status").read_text(), "the daemon to rest")
    return (*memory_of(pid), descriptors_of(pid))


@short_and_long(("count", "seconds"), (6, 3), (64, 600))
def test_many_clients_get_right_answers_and_memory_stays_flat(start_daemon, count, seconds):
    daemon = start_daemon()

    def client(seed):
        command = (SOAK, "mixed", str(seed), str(seconds))
        return int(output(daemon.run(*command, link=LINKS[seed % 3], timeout=seconds + 300)))

    def all_workers():
        clients = host_of(daemon)["clients"]
        return [each["worker_pid"] for each in clients] if len(clients) == count else None

    with ThreadPoolExecutor(count) as pool:
        start = time.monotonic()
        clients = [pool.submit(client, seed) for seed in range(count)]
        workers = wait_for(all_workers, "all clients at once", 120)
        samples = []
        for share in range(2, 10):
            wait(clients, timeout=start + seconds * share / 10 - time.monotonic())
            samples.append((memory_of(daemon.process.pid)[0], *(memory_of(w)[0] for w in workers)))
        rounds = [each.result() for each in clients]

    own, *of_workers = zip(*samples, strict=True)
    growth = max(each[-1] - each[0] for each in of_workers)
    print(f"{sum(rounds)} rounds; the daemon held {min(own)} to {max(own)} bytes;", end=" ")
    print(f"no worker grew by more than {growth}")
    assert min(rounds) >= seconds // 10 + 1
    assert max(own) - min(own) <= 64 * KIB
    assert growth <= 16 * KIB * KIB
    assert "died" not in daemon.log()


@short_and_long("count", 30, (10000,))
def test_connecting_and_exiting_leaks_nothing(start_daemon, count):
    daemon = start_daemon(options=["--quiet"])
    sockets = set(Path("/dev/shm").glob("vgpu-*"))

    def cycles(each):
        for link in LINKS:
            output(daemon.run(SOAK, "cycles", str(each), link=link, timeout=3600))
        return footprint_when_idle(daemon)

    before, after = cycles(3), cycles(-(-count // len(LINKS)))
    print(f"memory, addresses and descriptors: {before} before, {after} after")
    assert after[0] - before[0] <= 64 * KIB
    assert after[1:] == before[1:]
    host = host_of(daemon)
    assert (host["clients"], host["gpus"][0]["usage"]["device_memory"]) == ([], 0)
    wait_for(lambda: set(Path("/dev/shm").glob("vgpu-*")) <= sockets, "the sockets to go")
    assert daemon.log().count("\n") <= 1, "only the line about its port"


@pytest.mark.parametrize("link", LINKS)
@short_and_long("size", 3 * KIB * KIB + 1, (2 * GIB + 1,), (4 * GIB + 1,))
def test_a_copy_is_exact(daemon, link, size):
    output(daemon.run(SOAK, "copy", str(size), link=link, timeout=1800))
