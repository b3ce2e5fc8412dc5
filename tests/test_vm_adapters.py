# SPDX-License-Identifier: MIT
"""The kernel path on adapters that are less kind than plain Soft-RoCE, in one QEMU guest."""

import contextlib

import pytest
from guest import Guest

from harness import BUILD
from test_vm import (
    SELFTESTS,
    assert_kernel_holds_nothing,
    run_selftest,
)

pytestmark = pytest.mark.vm

STINGY = "/sys/module/stingy_adapter/parameters"
UNLIMITED = 2**31 - 1
BOUNCING = BUILD / "vm/real_dma/vgpu.ko"
NOT_ON_IWARP = [
    # Soft-iWARP makes its socket in the caller's namespace.
    "connects_in_the_namespace_of_the_attach",
    # Their peer stalls by having no receive posted, which on iWARP ends the connection.
    "that_stalls_is_cut_off_at_last",
    "that_stalls_does_not_hold_up_a_detach",
    "peer_that_stalls_does_not_hold_up_a_kill",
]

# Each has what it changes: the adapter's type, the module's DMA, or limits of stingy_adapter.c.
ADAPTERS = {
    "iwarp": {"type": "siw"},
    "bounced": {"real_dma": True},
    # It says what it can do, and refuses more.
    "stingy": {"requests": 15, "completions": 24, "elements": 1, "reads": 1, "pages": 256},
    # It takes any request, and grants less. So bnxt_re does with inline bytes, and mlx4 and hfi1
    # grant the kernel none.
    "clamping": {"granted_requests": 7, "granted_inline": 96, "kernel_granted_inline": 0},
    "all_at_once": {
        "type": "siw",
        "real_dma": True,
        "requests": 16,
        "granted_inline": 0,
        "kernel_granted_inline": 0,
    },
}


@pytest.fixture(scope="module")
def booted():
    with Guest("6.12", options="swiotlb=force") as guest:
        guest.load_kernel_modules("libcrc32c")
        guest.must(f"insmod {BUILD}/vm/siw.ko")
        guest.must(f"insmod {BUILD}/vm/stingy_adapter/stingy_adapter.ko")
        guest.install_library()
        guest.start_daemon("cpu:2")
        yield guest


@contextlib.contextmanager
def equipped(guest, type="rxe", real_dma=False, **limits):
    def write(values):
        guest.must("\n".join(f"echo {value} >{STINGY}/{name}" for name, value in values.items()))

    guest.adapter_type = type
    guest.module = BOUNCING if real_dma else BUILD / "vm/6.12/vgpu.ko"
    write(limits)
    guest.add_adapter()
    guest.load_module()
    try:
        yield guest
        assert_kernel_holds_nothing(guest)
    finally:
        guest.must("rmmod vgpu")
        guest.remove_adapter()
        write(dict.fromkeys(limits, UNLIMITED))


@pytest.fixture
def guest(booted, request):
    with equipped(booted, **ADAPTERS[request.param]):
        yield booted


@pytest.mark.slow
@pytest.mark.parametrize("program", SELFTESTS)
@pytest.mark.parametrize("guest", ADAPTERS, indirect=True)
def test_selftests(guest, program):
    bounces = "VGPU_TEST_BOUNCES=1" if guest.module == BOUNCING else ""
    left_out = NOT_ON_IWARP if guest.adapter_type == "siw" else []
    run_selftest(guest, program, bounces, arguments=" ".join(f"-T {name}" for name in left_out))
