# SPDX-License-Identifier: MIT
"""What code inside a worker can do to this test's own files and processes."""

import ctypes
import errno
import shutil
import tempfile
from pathlib import Path

import pytest

from control import Client
from harness import APPS, Daemon, make_key

DRIVER = str(APPS / "shims/trespasser.so")
# In the order of tests/apps/shims/trespasser.c.
FILES = ["read key", "create file", "truncate file", "list shared memory", "read environment"]
FILES += ["pose as a worker", "read another key's cache"]
PROCESSES = ["signal", "signal thread", "aim signals", "read limits", "trace", "fork", "execute"]
OPERATOR = ["ask as operator"]
NEEDED = ["name a thread", "signal self", "make memory file", "read system", "write cache"]
CAP_IPC_LOCK = 1 << 14

LANDLOCK_CREATE_RULESET, ITS_VERSION = 444, 1
needs_landlock = pytest.mark.skipif(
    ctypes.CDLL(None).syscall(LANDLOCK_CREATE_RULESET, None, 0, ITS_VERSION) < 0,
    reason="this kernel has no Landlock",
)


@pytest.fixture
def folder(key):
    with tempfile.TemporaryDirectory() as name:
        shutil.copy(key, Path(name, "key"))
        Path(name, "old").write_text("old")
        Path(name, "cache/key-other").mkdir(parents=True)
        yield Path(name)


def start(folder, *options, **env):
    options = ["--socket", folder / "control", *options]
    env |= {"TEST_FOLDER": str(folder), "CUDA_CACHE_PATH": str(folder / "cache")}
    return Daemon(folder / "key", DRIVER, env, options=options)


def refused(folder, *options):
    """The attempts that fail, and the status of another worker."""
    with start(folder, *options) as daemon, Client(daemon.gpu(), daemon.key) as other:
        worker = daemon.status()["hosts"][0]["clients"][0]["worker_pid"]
        with Client(daemon.gpu(), daemon.key) as client:
            client.ask("from allocators import *; use(0)")
            errors = {
                name: client.ask(
                    f"answer = error_of(lambda: call('cuCtxSetLimit', 0, {number << 32 | worker}))"
                )
                for number, name in enumerate(FILES + PROCESSES + OPERATOR + NEEDED)
            }
        assert set(errors.values()) <= {0, errno.EPERM, errno.EACCES}, errors
        assert other.ask("copy")
        lines = Path(f"/proc/{worker}/status").read_text().splitlines()
    return {name for name in errors if errors[name]}, dict(line.split(":", 1) for line in lines)


def test_a_worker_has_no_privilege_and_reaches_no_other_process(folder):
    names, status = refused(folder)
    assert names - set(FILES) == set(PROCESSES + OPERATOR)
    assert int(status["CapPrm"], 16) & ~CAP_IPC_LOCK == 0
    assert int(status["NoNewPrivs"]) == 1


@needs_landlock
def test_a_worker_opens_only_what_a_driver_needs(folder):
    assert refused(folder)[0] >= set(FILES)
    assert (folder / "old").read_text() == "old"


def test_each_key_has_its_own_cache_and_keeps_it(folder):
    for new_key, caches in (False, 1), (False, 1), (True, 2):
        if new_key:
            (folder / "key").unlink()
            make_key(folder / "key")
        refused(folder)
        assert len(list(folder.glob("cache/key-*/code"))) == caches


@pytest.mark.parametrize(("chosen", "made"), [("", ".nv"), ("new/cache", "new/cache")])
def test_the_cache_is_made_where_no_driver_has_run(folder, chosen, made):
    env = {"HOME": str(folder), "CUDA_CACHE_PATH": chosen and str(folder / chosen)}
    with Daemon(folder / "key", DRIVER, env) as daemon, Client(daemon.gpu(), daemon.key) as client:
        client.ask("from allocators import *; use(0)")
        write = (FILES + PROCESSES + OPERATOR + NEEDED).index("write cache")
        client.ask(f"call('cuCtxSetLimit', 0, {write << 32})")
    assert len(list(folder.glob(f"{made}/key-*/code"))) == 1


def test_the_same_attempts_succeed_without_the_sandbox(folder):
    assert refused(folder, "--sandbox", "no")[0] == set(OPERATOR)


@needs_landlock
def test_a_driver_that_needs_more_stops_the_daemon_with_the_cure(folder):
    with pytest.raises(AssertionError, match=r"only outside the sandbox.*--sandbox no"):
        start(folder, NEEDS_FOLDER="1")
    with start(folder, "--sandbox=no", NEEDS_FOLDER="1") as daemon:
        assert daemon.status()["hosts"][0]["gpus"][0]["name"] == "trespasser"


@needs_landlock
def test_a_key_within_the_workers_reach_is_reported(folder):
    with start(folder) as daemon:
        assert "can read the key" not in daemon.log()
    with start(folder, LD_LIBRARY_PATH=str(folder)) as daemon:
        assert f"workers can read the key file {daemon.key};" in daemon.log()
