# SPDX-License-Identifier: MIT
"""Addresses stay apart wherever the driver puts them, and however Linux lays a process out."""

import sys

import pytest

from harness import APPS, CONFORMANCE, SANITIZER_RUNTIME, VGPUD, output, run, run_on_cpu

pytestmark = pytest.mark.skipif(
    bool(SANITIZER_RUNTIME), reason="a sanitizer has its own layout of addresses"
)

LOW_START, LOW_END = 0x302000000, 1 << 40
GIB = 1 << 30
NO_STACK_LIMIT = ["prlimit", "--stack=unlimited"]
UPWARDS = ["setarch", "--addr-compat-layout"]
HINTS = ["env", f"LD_PRELOAD={APPS / 'shims/hints.so'}"]
LAYOUTS = {
    "usual": [],
    "no-stack-limit": NO_STACK_LIMIT,
    "upwards": UPWARDS,
    "hints": HINTS,
    "all": [*NO_STACK_LIMIT, *UPWARDS, *HINTS],
}

PRELUDE = """
import mmap
from ctypes import *

cuda, libc = CDLL("libcuda.so.1"), CDLL(None)
libc.mmap.restype = c_ssize_t

def use(ordinal):
    context = c_void_p()
    assert not (cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(byref(context), ordinal))
    assert not cuda.cuCtxSetCurrent(context)

def allocate(call, size=4096):
    address, back = c_uint64(), c_uint64()
    assert not call(byref(address), c_size_t(size), None)
    assert not cuda.cuMemcpy(address, byref(address), c_size_t(8))
    assert not cuda.cuMemcpy(byref(back), address, c_size_t(8))
    assert back.value == address.value
    return address.value

def reserve(size):
    address = c_uint64()
    assert not cuda.cuMemAddressReserve(byref(address), c_size_t(size), None, None, None)
    return address.value

def owner(address):
    ordinal = c_int(-1)
    assert not cuda.cuPointerGetAttribute(byref(ordinal), 9, c_uint64(address))
    return ordinal.value
"""


def numbers(result):
    assert result.stderr == ""
    return [int(word) for word in output(result).split()]


def test_the_cpu_device_puts_pools_and_reservations_where_a_gpu_does():
    script = f"""{PRELUDE}
use(0)
print(allocate(cuda.cuMemAllocAsync), reserve(2 << 20), allocate(cuda.cuMemAlloc_v2))
"""
    pool, reservation, plain = numbers(run_on_cpu(sys.executable, "-c", script))
    assert pool == LOW_START
    assert LOW_START < reservation < 16 * GIB
    assert plain > LOW_END


@pytest.mark.parametrize("layout", LAYOUTS)
def test_hosts_get_addresses_of_their_own_from_every_allocator(start_daemon, layout):
    hosts = [start_daemon(prefix=LAYOUTS[layout]) for _ in range(3)]
    script = f"""{PRELUDE}
for ordinal in range(3):
    use(ordinal)
    pool, plain = allocate(cuda.cuMemAllocAsync), allocate(cuda.cuMemAlloc_v2, 1 << 30)
    assert owner(pool) == owner(plain) == ordinal
    print(pool, reserve(2 << 20), plain, reserve(400 << 30))
"""
    gpus = [host.gpu() for host in hosts]
    addresses = numbers(hosts[0].run(sys.executable, "-c", script, gpus=gpus))
    assert len(set(addresses)) == 12
    assert all(LOW_START <= each < LOW_END for each in addresses[0::4] + addresses[1::4])
    assert all(17 * LOW_END <= each < 80 * LOW_END for each in addresses[2::4] + addresses[3::4])
    assert not any("self-test" in host.log() for host in hosts)


@pytest.mark.parametrize("size", [32 * GIB, LOW_END - LOW_START], ids=["as-java", "as-asan"])
def test_pools_keep_clear_of_the_programs_own_low_addresses(daemon, size):
    script = f"""{PRELUDE}
flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
assert libc.mmap(c_void_p({LOW_START}), c_size_t({size}), 0, flags, -1, c_long(0)) == {LOW_START}
use(0)
print(allocate(cuda.cuMemAllocAsync), reserve(2 << 20))
"""
    assert min(numbers(daemon.run(sys.executable, "-c", script))) >= LOW_START + size


def test_low_addresses_are_reserved_in_few_steps(daemon, tmp_path):
    script = f"{PRELUDE}use(0)\nfor _ in range(2000): allocate(cuda.cuMemAllocAsync)"
    trace = tmp_path / "trace"
    output(daemon.run("strace", "-e", "mmap", "-o", trace, sys.executable, "-c", script))
    assert 0 < trace.read_text().count("MAP_FIXED_NOREPLACE") < 20


def test_a_limit_on_the_hosts_addresses_is_named():
    command = [VGPUD, "--config", "/dev/null", "--driver", "cpu", "--self-test"]
    assert "(ulimit -v)" in output(run("prlimit", f"--as={8 * GIB}", *command))


def test_the_conformance_suite_passes_in_the_oddest_layout(start_daemon):
    daemon = start_daemon("cpu:2", prefix=LAYOUTS["all"])
    assert " 0 failed" in output(daemon.run(CONFORMANCE, "--quick", timeout=600))
