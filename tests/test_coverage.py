# SPDX-License-Identifier: MIT
"""Documentation/coverage.md against a fresh measurement."""

import re
import sys

import pytest

from harness import APPS, CONFORMANCE, ROOT, output, run


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    page = tmp_path_factory.mktemp("coverage") / "coverage.md"
    env = {"PYTHONPATH": str(ROOT / "libvgpu/api")}
    output(run(sys.executable, "-B", ROOT / "tests/coverage_page.py", page, env=env, timeout=900))
    return page.read_text()


def test_the_page_is_current(measured):
    assert (ROOT / "Documentation/coverage.md").read_text() == measured, "run make coverage-page"


def test_nine_in_ten_entry_points_work(measured):
    total, working = re.search(r"^\| API names \| (\d+) \| (\d+) ", measured, re.MULTILINE).groups()
    assert int(working) >= 0.9 * int(total)


def test_a_call_that_only_fails_is_not_counted(daemon, tmp_path):
    record = tmp_path / "record"
    recording = [f"LD_PRELOAD={APPS}/shims/recorder.so", f"RECORDER_FILE={record}"]
    output(daemon.run("env", *recording, CONFORMANCE, "ipc.bad_arguments_are_refused"))
    names = record.read_text().split()
    assert "cuMemAlloc_v2" in names
    assert not [name for name in names if name.startswith("cuIpc")]
