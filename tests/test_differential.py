# SPDX-License-Identifier: MIT
"""Seeded random programs leave the same bytes directly and through each link, under stress."""

import os

import pytest

from harness import CONFORMANCE, TIMEOUT, output, run_on_cpu

SEEDS = int(os.environ.get("VGPU_TEST_ROUNDS", "4"))
OPTIONS = {"env": {"VGPU_TEST_ROUNDS": str(SEEDS)}, "timeout": TIMEOUT + 10 * SEEDS}
CASES = "differential.*"


def digests(result):
    lines = [line for line in output(result).splitlines() if line.startswith("seed_")]
    assert len({line.split()[1] for line in lines}) == SEEDS
    return lines


@pytest.fixture(scope="module")
def direct():
    env = {**OPTIONS["env"], "VGPU_CPU_STRESS": "1"}
    return digests(run_on_cpu(CONFORMANCE, "--direct", CASES, **{**OPTIONS, "env": env}))


@pytest.mark.parametrize("start", ["start_daemon", "start_with_host_gates"])
def test_a_link_gives_the_same_bytes(direct, request, any_link, start):
    daemon = request.getfixturevalue(start)(env={"VGPU_CPU_STRESS": "2"})
    assert digests(daemon.run(CONFORMANCE, CASES, link=any_link, **OPTIONS)) == direct


def test_the_ordering_rules_hold_with_host_functions_as_gates(start_with_host_gates):
    daemon = start_with_host_gates()
    cases = ["async.*", "random.*", "graph_host.*", "shared.*", "callback.[hinr]*"]
    assert " 0 failed" in output(daemon.run(CONFORMANCE, "--quick", *cases))
