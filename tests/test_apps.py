# SPDX-License-Identifier: MIT
"""Programs from plain nvcc give the host's answers, on the CPU device and through each link."""

import pytest

from harness import APPS, ROOT, output, run_on_cpu

SAMPLES = sorted(path.stem for path in ROOT.glob("tests/apps/*.cu"))

each_sample = pytest.mark.parametrize("name", SAMPLES)
each_runtime = pytest.mark.parametrize("suffix", ["", "-shared"], ids=["static", "shared"])


@each_sample
@each_runtime
def test_directly_on_the_cpu_device(name, suffix):
    assert output(run_on_cpu(APPS / (name + suffix))).startswith(f"{name}: ok")


@each_sample
@each_runtime
def test_through_a_link(daemon, link, name, suffix):
    assert output(daemon.run(APPS / (name + suffix), link=link)).startswith(f"{name}: ok")


@pytest.mark.parametrize("seed", ["1", "2", "3"])
def test_pipeline_with_streams_delayed_at_random(start_daemon, seed):
    daemon = start_daemon(env={"VGPU_CPU_STRESS": seed})
    assert output(daemon.run(APPS / "pipeline")).startswith("pipeline: ok")
