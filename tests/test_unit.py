# SPDX-License-Identifier: MIT
"""Runs the cmocka programs."""

import pytest

from harness import BUILD, ROOT, output, run


@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("tests/unit/test_*.c")))
def test_unit(name):
    result = run(BUILD / "tests/unit" / name, timeout=300)
    assert "[       OK ]" in output(result)
    assert "[  SKIPPED ]" not in result.stdout
