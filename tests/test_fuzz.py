# SPDX-License-Identifier: MIT
"""Runs each fuzz target, without libFuzzer, on what it has found and on some of its seeds."""

import re

import pytest

import fuzz_seeds
from fuzz_seeds import FUZZ
from harness import ROOT, SANITIZER_RUNTIME, output, run

FINDINGS = sorted((ROOT / "tests/fuzz/findings").glob("*/*"))


@pytest.mark.parametrize("finding", FINDINGS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_finding_is_mended(finding):
    assert f"ok {finding}\n" in output(run(FUZZ / finding.parent.name, finding))


@pytest.fixture(scope="module")
def seeds(key, tmp_path_factory):
    folder = tmp_path_factory.mktemp("seeds")
    fuzz_seeds.save(folder, fuzz_seeds.handshakes())
    fuzz_seeds.save(folder, fuzz_seeds.peers())
    with fuzz_seeds.plain_daemon(key) as daemon:
        fuzz_seeds.save(folder, fuzz_seeds.conversations(daemon, []))
    return folder


@pytest.mark.parametrize("target", ["handshake", "frames", "peer", "calls", "replies"])
def test_what_real_peers_say_is_understood(seeds, target):
    files = sorted((seeds / target).iterdir())
    result = run(FUZZ / target, *files)
    assert re.findall("^ok (.*)", output(result), re.MULTILINE) == list(map(str, files))
    assert "broke the protocol" not in result.stderr


@pytest.mark.skipif(bool(SANITIZER_RUNTIME), reason="its threads share one, which confuses gcc's")
@pytest.mark.parametrize("target", ["frames", "calls", "replies"])
def test_a_simulated_process_answers_as_a_real_one_each_time(seeds, target):
    files = [*sorted((seeds / target).iterdir()), *(f for f in FINDINGS if f.parent.name == target)]
    as_simulated = {"VGPU_CPU_DRY_RUN": "sm_80", "VGPU_CPU_MEMORY": "16"}
    real = run(FUZZ / target, *files, env=as_simulated)
    simulated = run(FUZZ / "in_process" / target, *files, *files)
    assert output(simulated) == output(real) * 2
    assert simulated.stderr.count("broke the protocol") == 2 * real.stderr.count(
        "broke the protocol"
    )
