# SPDX-License-Identifier: MIT
"""The numbers of released.txt stay. Other tests cannot tell, since both ends share a header."""

import re

import pytest

from harness import ROOT, TOOLKIT, output, run

SECTIONS = re.findall(r"^\[(.+)]$([^[]+)", (ROOT / "tests/released.txt").read_text(), re.M)
RELEASED = {path: re.findall(r"((?:struct )?\S+)=(\S+)", text) for path, text in SECTIONS}


def expressions(numbers):
    structure = None
    for name, value in numbers:
        if name.startswith("struct "):
            structure = name
            yield f"sizeof({structure}) == {value}"
        elif name.startswith("."):
            yield f"offsetof({structure}, {name[1:]}) == {value}"
        else:
            yield f"{name} == {value}"


@pytest.mark.parametrize("header", RELEASED)
def test_a_header_keeps_its_numbers_and_layouts(header, tmp_path):
    checks = [f'_Static_assert({each}, "{each}");' for each in expressions(RELEASED[header])]
    assert checks
    source = tmp_path / "released.c"
    source.write_text("\n".join(["#include <stddef.h>", f'#include "{header}"', *checks]))
    includes = [f"-I{folder}" for folder in (ROOT, ROOT / "libvgpu", TOOLKIT / "include")]
    output(run("cc", "-fsyntax-only", "-D_GNU_SOURCE", *includes, source))
