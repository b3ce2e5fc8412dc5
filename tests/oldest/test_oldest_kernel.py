# SPDX-License-Identifier: MIT
"""The module on the oldest kernel that it supports, where it needs all of kmod/compat.h."""

import pytest
from guest import Guest
from kernels import OLDEST

import test_vm
from test_vm import SELFTESTS, attach, node  # noqa: F401

BEYOND_ITS_SOFT_ROCE = [
    # It does not answer a write that it refuses, so the writer times out.
    "with_a_false_inbox_is_cut_off",
    # It sends again at once when a peer is not ready, and so locks a CPU up.
    "that_stalls_is_cut_off_at_last",
    "that_stalls_does_not_hold_up_a_detach",
    "peer_that_stalls_does_not_hold_up_a_kill",
]


@pytest.fixture(scope="module")
def guest():
    with Guest(OLDEST) as oldest:
        # Before Linux 5.16 the default is 64 KiB, at which copies go through the rings.
        oldest.must(f"prlimit --pid 1 --memlock={8 << 20}")
        oldest.add_adapter()
        oldest.load_module()
        oldest.install_library()
        oldest.start_daemon("cpu:2")
        yield oldest


@pytest.mark.parametrize("program", SELFTESTS)
def test_selftests(guest, program):
    left_out = " ".join(f"-T {name}" for name in BEYOND_ITS_SOFT_ROCE)
    test_vm.run_selftest(guest, program, arguments=left_out)
    test_vm.assert_kernel_holds_nothing(guest)


def test_a_program_computes(guest, node):  # noqa: F811
    test_vm.run_sample(guest, "pipeline")


test_large_copy = test_vm.test_a_large_copy_bypasses_the_rings
test_detach = test_vm.test_unload_is_refused_while_in_use_and_detach_fails_the_program
test_unload = test_vm.test_unload_detaches_and_then_attach_says_what_is_missing
