# SPDX-License-Identifier: MIT
"""Programs that are checked by a tool, or short of addresses or of stack."""

import shutil
import sys

import pytest

from harness import APPS, CONFORMANCE, VGPUCTL, output, run

CRAMPED = APPS / "cramped"
OK = "cramped: ok\n"
GIB = 1 << 30
OUT_OF_MEMORY = 2
# An older TSan cannot start where Linux spreads mappings widely.
WITH_TSAN = ["setarch", "--addr-no-randomize", APPS / "cramped-thread"]

PRELUDE = """
import mmap
from ctypes import *

GIB = 1 << 30
cuda, libc, context = CDLL("libcuda.so.1"), CDLL(None), c_void_p()
libc.mmap.restype = c_ssize_t
assert not (cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(byref(context), 0))
assert not cuda.cuCtxSetCurrent(context)

def occupy(address, size, protection=3):
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    return libc.mmap(c_void_p(address), c_size_t(size), protection, flags, -1, c_long(0))
"""


def limited(size):
    return ["prlimit", f"--as={size}"]


def test_a_program_needs_few_addresses(daemon, any_link):
    result = daemon.run(*limited(GIB), CRAMPED, link=any_link, env={"MALLOC_ARENA_MAX": "2"})
    assert (output(result), result.stderr) == (OK, "")


def test_its_worker_may_be_under_the_limit_too():
    cases = ["address.*", "shared.pinned_memory_needs_no_flag", "graph_host.*"]
    result = run(*limited(8 * GIB), VGPUCTL, "run", "--cpu", "--", CONFORMANCE, "--quick", *cases)
    assert " 0 failed" in output(result)


@pytest.mark.parametrize(
    ("take", "give_back"),
    [
        ("cuMemAlloc_v2(byref(address), size)", "cuMemFree_v2(address)"),
        ("cuMemAllocHost_v2(byref(address), size)", "cuMemFreeHost(address)"),
        (
            "cuMemAddressReserve(byref(address), size, *[c_size_t(0)] * 3)",
            "cuMemAddressFree(address, size)",
        ),
    ],
)
def test_the_limit_is_named_and_freed_addresses_are_the_programs_again(daemon, take, give_back):
    script = f"""
import resource
address, size = c_uint64(), c_size_t(GIB // 4)
used = int(open("/proc/self/statm").read().split()[0]) * mmap.PAGESIZE
resource.setrlimit(resource.RLIMIT_AS, (used + size.value * 7 // 4,) * 2)
own = occupy(0, size.value, 0)
print(cuda.{take})
assert not libc.munmap(c_void_p(own), size)
print(cuda.{take}, cuda.{give_back}, occupy(0, size.value, 0) > 0)
"""
    env = {"MALLOC_ARENA_MAX": "1"}
    result = daemon.run(sys.executable, "-c", PRELUDE + script, env=env)
    assert output(result).split() == [str(OUT_OF_MEMORY), "0", "0", "True"]
    assert result.stderr.count("\n") == 1
    assert "ulimit -v" in result.stderr


def test_the_programs_mappings_within_the_slices_stay_its_own(daemon):
    script = """
device, pinned, later, back = c_uint64(), c_uint64(), c_uint64(), create_string_buffer(5)
assert not cuda.cuMemAlloc_v2(byref(device), c_size_t(4))
assert not cuda.cuMemAllocHost_v2(byref(pinned), c_size_t(4))
for own in (pinned.value + mmap.PAGESIZE, (device.value & -GIB) - 64 * GIB):
    assert occupy(own, mmap.PAGESIZE) == own
    memmove(own, b"mine", 4)
    assert not cuda.cuMemAllocHost_v2(byref(later), c_size_t(4))
    assert not cuda.cuMemcpy(device, c_uint64(own), c_size_t(4))
    assert not cuda.cuMemcpy(back, device, c_size_t(4))
    print(back.value.decode())
"""
    assert output(daemon.run(sys.executable, "-c", PRELUDE + script)).split() == ["mine"] * 2


def test_a_stack_without_limit_moves_the_libraries_and_harms_nothing(daemon):
    assert output(daemon.run("prlimit", "--stack=unlimited", CRAMPED)) == OK


def test_stacks_of_32_kib_are_enough(daemon, any_link):
    assert output(daemon.run(CRAMPED, "32", link=any_link)) == OK


def test_they_are_enough_for_a_trace_too(daemon, tmp_path):
    assert output(daemon.run(CRAMPED, "32", env={"VGPU_TRACE": str(tmp_path)})) == OK


def test_the_address_sanitizer_finds_nothing(daemon, any_link):
    assert output(daemon.run(APPS / "cramped-address", link=any_link)) == OK


def test_the_thread_sanitizer_finds_nothing(daemon, any_link):
    assert output(daemon.run(*WITH_TSAN, link=any_link)) == OK


def test_the_thread_sanitizer_still_finds_a_race_in_a_callback(daemon):
    with pytest.raises(AssertionError, match=r"(?s)ThreadSanitizer: data race.*contested"):
        daemon.run(*WITH_TSAN, "race")


def test_valgrind_finds_nothing(daemon):
    if not shutil.which("valgrind"):
        pytest.skip("valgrind is not installed")
    command = "valgrind", "--quiet", "--error-exitcode=9", CRAMPED
    result = daemon.run(*command, link="tls", timeout=600)
    assert (output(result), result.stderr) == (OK, "")
