# SPDX-License-Identifier: MIT
"""Device code from nvcc, optimised and not, run directly on the CPU device."""

import re

import pytest

from harness import APPS, ROOT, output, run_on_cpu

CASES = sorted(
    name
    for source in (ROOT / "tests/apps/kernels").glob("*.cu")
    for name in re.findall(r"^CASE\((\w+)\)", source.read_text(), re.MULTILINE)
)


@pytest.fixture(params=["kernels", "kernels-debug"])
def program(request):
    return APPS / request.param


def test_no_case_is_left_out(program):
    assert output(run_on_cpu(program)).split() == CASES


@pytest.mark.parametrize("case", CASES)
def test_device_code_agrees_with_the_host(program, case):
    assert output(run_on_cpu(program, case)).endswith(f"{case}: ok\n")


def test_printf_formats_as_the_host_does(program):
    device, host, _ = output(run_on_cpu(program, "printf_formats")).splitlines()
    assert device == host


def test_each_thread_reports_its_failed_assertion(program):
    reports = re.findall(
        r"language\.cu:\d+: void insist\(unsigned int\): block: \[0,0,0\], "
        r"thread: \[(\d),0,0\] Assertion `threadIdx\.x < limit` failed\.",
        run_on_cpu(program, "failed_assertion").stderr,
    )
    assert reports == ["6", "7"]


def test_separately_compiled_code_runs():
    cases = ["address_spaces", "calls_and_branches", "math_library", "virtual_calls_and_the_heap"]
    printed = output(run_on_cpu(APPS / "kernels-separate", *cases))
    assert printed.splitlines() == [f"{case}: ok" for case in cases]
