# SPDX-License-Identifier: MIT
"""What make does about the toolkit, and how CI counts."""

import os

import pytest

from harness import ROOT, output, run


def make(*arguments):
    clean = ["env", "-u", "MAKEFLAGS", "-u", "MAKELEVEL"]
    return run(*clean, "make", "--silent", "--directory", ROOT, *arguments)


def fake_toolkit(folder, version):
    for path in ("bin/nvcc", "include/cuda.h"):
        (folder / path).parent.mkdir(parents=True)
        (folder / path).write_text(f"#define CUDA_VERSION {version}\n")
    return folder


def test_plain_make_names_what_is_missing_and_installs_nothing(tmp_path):
    result = make("CUDA_SEARCH=", f"DEPS={tmp_path}/deps", f"B={tmp_path}/build")
    assert result.returncode != 0
    assert 'missing: a CUDA 13 toolkit. "make demo" installs that' in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_an_older_toolkit_is_passed_over(tmp_path):
    old, new = fake_toolkit(tmp_path / "old", 12090), fake_toolkit(tmp_path / "new", 13000)
    result = make(f"CUDA_SEARCH={old} {new}", "--eval=show: ; @echo $(CUDA_HOME)", "show")
    assert output(result) == f"{new}\n"


@pytest.mark.parametrize(
    ("test", "lint", "last_line", "status"),
    [
        ("echo 5 passed, 0 failed, 1 skipped", "true", "5 passed, 0 failed, 1 skipped", 0),
        ("echo 5 passed, 2 failed, 0 skipped; false", "true", "5 passed, 2 failed, 0 skipped", 1),
        ("echo 5 passed, 0 failed, 0 skipped", "false", "5 passed, 1 failed, 0 skipped", 1),
        ("false", "false", "0 passed, 2 failed, 0 skipped", 1),
        ("true", "true", "0 passed, 1 failed, 0 skipped", 1),
    ],
)
def test_ci_fails_if_anything_does(tmp_path, test, lint, last_line, status):
    stand_in = tmp_path / "make"
    stand_in.write_text(f"#!/bin/sh\ncase $1 in test) {test};; lint) {lint};; esac\n")
    stand_in.chmod(0o755)
    result = run(ROOT / ".ci/run", env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    assert (result.stdout.splitlines()[-1], result.returncode) == (last_line, status)
