# SPDX-License-Identifier: MIT
"""What shared memory costs, in pages touched, and what is said when it cannot work."""

import os
import re
import time
from pathlib import Path

import pytest

from control import Client
from harness import APPS, CONFORMANCE, SANITIZER_RUNTIME, output
from test_costs import START, assert_rests, listed

MIB = 1 << 20
SIZE = 256 * MIB
KERNEL = (
    b".version 7.0\n.target sm_75\n.address_size 64\n"
    b".visible .entry bump(.param .u64 p) { .reg .u64 a; ld.param.u64 a, [p];"
    b" red.global.add.u32 [a], 1; ret; }"
)
BUMP = f"""
bump_kernel = make("cuModuleGetFunction", make("cuModuleLoadData", {KERNEL!r}), b"bump")
def bump(address):
    word = c_uint64(address)
    pointers = (ctypes.c_void_p * 1)(ctypes.addressof(word))
    call("cuLaunchKernel", bump_kernel, 1, 1, 1, 1, 1, 1, 0, 0, pointers, 0)
    call("cuStreamSynchronize", 0)
"""
LINUX = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))


@pytest.fixture
def client(daemon):
    with Client(daemon.gpu(), daemon.key) as started:
        started.ask(f"{START}; exec({BUMP!r})")
        yield started


def mib_touched(pids, work):
    """By each process. A huge page counts whole."""
    for pid in pids:
        Path(f"/proc/{pid}/clear_refs").write_text("1")
    work()
    rollups = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids)
    return [int(re.findall(r"Referenced:\s*(\d+)", text)[0]) // 1024 for text in rollups]


def both_ends(daemon, client):
    return client.process.pid, listed(daemon, client)["worker_pid"]


def assert_turns_touch_little(daemon, client):
    turn = f"word.value += 1; bump(memory + {SIZE // 2}); answer = word.value"
    client.ask(f"ctypes.memset(memory, 1, {SIZE})")
    client.ask(f"word = c_int.from_address(memory + {SIZE // 2}); word.value = 0")
    assert [client.ask(turn) for _ in range(4)] == [2, 4, 6, 8]
    time.sleep(0.1)  # pages are compared for a moment after they were last written
    client.ask(turn)
    touched = mib_touched(both_ends(daemon, client), lambda: client.ask(turn))
    assert max(touched) < 32, touched


@pytest.mark.skipif(LINUX < (6, 7), reason="Linux tells which pages are written from 6.7 on")
@pytest.mark.skipif(bool(SANITIZER_RUNTIME), reason="a sanitizer's own memory is counted")
@pytest.mark.parametrize("memory", [f"make('cuMemHostAlloc', {SIZE}, 0)", "managed(256)"])
def test_a_launch_touches_only_the_pages_that_changed(daemon, client, memory):
    client.ask(f"memory = {memory}")
    assert_turns_touch_little(daemon, client)


@pytest.mark.skipif(LINUX < (6, 7), reason="Linux tells which pages are written from 6.7 on")
@pytest.mark.skipif(bool(SANITIZER_RUNTIME), reason="a sanitizer's own memory is counted")
@pytest.mark.parametrize("other", ["managed(1)", "call('cuMemFree_v2', managed(1))"])
def test_other_memory_does_not_make_aliased_memory_costly(start_daemon, other):
    daemon = start_daemon()
    with Client(daemon.gpu(), daemon.key, link="shm") as client:
        client.ask(f"{START}; exec({BUMP!r}); memory = make('cuMemHostAlloc', {SIZE}, 0); {other}")
        assert_turns_touch_little(daemon, client)


@pytest.mark.skipif(bool(SANITIZER_RUNTIME), reason="a sanitizer's own memory is counted")
def test_pinned_memory_that_is_only_copied_costs_a_launch_nothing(daemon, client):
    client.ask(f"buffers = [make('cuMemHostAlloc', {MIB // 2}, 0) for _ in range(256)]")
    client.ask("there = plain(1); flag = make('cuMemHostAlloc', 4, 0)")
    client.ask(f"for each in buffers: call('cuMemcpyDtoHAsync_v2', each, there, {MIB // 2}, 0)")
    client.ask(f"for each in buffers: call('cuMemcpyHtoDAsync_v2', there, each, {MIB // 2}, 0)")
    client.ask("bump(flag)")
    touched = mib_touched(both_ends(daemon, client), lambda: client.ask("bump(flag)"))
    assert max(touched) < 32, touched


def test_mirroring_ends_with_the_work(daemon, client):
    client.ask("memory = managed(1)")
    for _ in range(2):
        client.ask("bump(memory)")
        assert_rests(both_ends(daemon, client))


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("hidden_pointer_faults_and_reads_nothing_stale", "cannot reach.*VGPU_SHARE_PINNED=1"),
        ("atomics_of_both_sides_end_in_an_error", "same bytes.*system-wide atomics"),
    ],
)
def test_a_failure_names_its_cause(daemon, case, words):
    result = daemon.run(CONFORMANCE, f"shared.{case}", link="tcp")
    output(result)
    assert len(re.findall(f"^vgpu: .*{words}", result.stderr, re.MULTILINE)) == 1


def test_managed_memory_is_refused_on_a_gpu_without_concurrent_access(start_daemon):
    daemon = start_daemon(str(APPS / "shims/liar.so"), env={"LIE": "concurrency"})
    result = daemon.run(CONFORMANCE, "managed.linked_structures_work")
    assert "CUDA_ERROR_NOT_SUPPORTED" in result.stdout + result.stderr
    assert "without concurrent managed access" in result.stderr
