# SPDX-License-Identifier: MIT
"""make install, into a folder."""

import pytest

from harness import APPS, BUILD, ROOT, output, run

CONF = "etc/ld.so.conf.d/zz-vgpu.conf"


def make(target, root, known_libraries=""):
    loader = root.parent / "ldconfig"
    loader.write_text(f"#!/bin/sh\necho '{known_libraries}'\n")
    loader.chmod(0o755)
    settings = [f"B={BUILD.relative_to(ROOT)}", f"DESTDIR={root}", f"LDCONFIG={loader}"]
    return output(run("make", "-C", ROOT, "-s", "-o", "all", target, "PREFIX=/opt/v", *settings))


@pytest.fixture
def root(tmp_path):
    return tmp_path / "a root"


def test_an_installed_tree_runs_a_program(root):
    make("install", root)
    assert (root / CONF).read_text() == "/opt/v/lib/vgpu\n"
    vgpuctl = root / "opt/v/bin/vgpuctl"
    assert "vector_add: ok" in output(run(vgpuctl, "run", "--cpu", "--", APPS / "vector_add"))
    path = output(run(vgpuctl, "run", "--cpu", "--", "printenv", "LD_LIBRARY_PATH"))
    assert path.startswith(str(root / "opt/v/lib/vgpu"))


def test_installing_does_not_hide_a_driver(root):
    said = make("install", root, "libcuda.so.1 (libc6,x86-64) => /usr/lib64/libcuda.so.1")
    assert "vgpuctl run" in said
    assert not (root / CONF).exists()


def test_an_earlier_installation_is_not_taken_for_a_driver(root):
    make("install", root, "libcuda.so.1 (libc6,x86-64) => /opt/v/lib/vgpu/libcuda.so.1")
    assert (root / CONF).exists()


def test_uninstalling_leaves_no_file(root):
    make("install", root)
    make("uninstall", root)
    assert [path for path in root.rglob("*") if not path.is_dir()] == []
