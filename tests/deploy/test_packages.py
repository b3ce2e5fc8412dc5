# SPDX-License-Identifier: MIT
"""The packages of "make deb", and "make install", in roots fresh from debootstrap."""

import hashlib
import shutil

import pytest
from kernels import MIRROR
from roots import INSTALL, Root, machine, minimal

from harness import APPS, BUILD, ROOT, TOOLKIT, output, run

PACKAGES = sorted((BUILD / "deb").glob("*.deb"))
NAMES = " ".join(file.name.split("_")[0] for file in PACKAGES)
LOADED = "ldd /opt/list_devices | awk '/libcuda/ { print $3 }' | xargs realpath"
# The CPU device, under the name of NVIDIA's driver.
STAND_IN = "cp /opt/libvgpu-cpu.so {folder}/libcuda.so.1; ldconfig"


def fresh(base, folder):
    root = Root(base, folder)
    programs = [APPS / "vector_add", APPS / "list_devices", BUILD / "lib/vgpu/libvgpu-cpu.so"]
    root.put("/opt", *PACKAGES, *programs)
    return root


@pytest.fixture
def scratch(tmp_path):
    """pytest keeps old folders, and these are large."""
    yield tmp_path
    shutil.rmtree(tmp_path)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The smallest Debian, with every package but the module's and only what they depend on."""
    root = fresh(minimal(), tmp_path_factory.mktemp("root"))
    root.must(f"apt-get -qq update; {INSTALL} $(ls /opt/*.deb | grep -v -e -dkms_)")
    yield root
    shutil.rmtree(root.folder)


def test_there_are_packages_for_each_role():
    assert {"vgpu-client", "vgpu-server", "vgpu-dev", "vgpu-dkms"} <= set(NAMES.split())


def test_no_package_has_a_file_of_the_toolkit(scratch):
    def digest(file):
        return hashlib.sha256(file.read_bytes()).digest()

    def files(folder):
        return [path for path in folder.rglob("*") if path.is_file() and not path.is_symlink()]

    for package in PACKAGES:
        output(run("dpkg-deb", "--extract", package, scratch))
    ours, theirs = files(scratch), files(TOOLKIT.resolve())
    assert ours and theirs
    sizes = {file.stat().st_size for file in ours}
    alike = {digest(file) for file in theirs if file.stat().st_size in sizes}
    assert [file for file in ours if digest(file) in alike] == []
    # The static runtime would be inside a file of ours.
    mark = b"CUDA driver version is insufficient for CUDA runtime version"
    assert mark in (APPS / "vector_add").read_bytes()
    assert [file for file in ours if mark in file.read_bytes()] == []


def test_a_program_runs_with_only_the_declared_dependencies(installed):
    assert "vector_add: ok" in installed.must("vgpuctl run --cpu -- /opt/vector_add")


def test_every_program_and_library_finds_what_it_links(installed):
    listed = installed.must(
        "ldd /usr/bin/vgpu* /usr/lib/vgpu/*.so* $(find /usr/lib -name libvgpu*)"
    )
    assert "not found" not in listed


def test_every_program_that_is_built_is_packaged_and_starts(installed):
    for program in (BUILD / "bin").iterdir():
        assert program.name in installed.must(f"{program.name} --version")


def test_programs_find_the_library_with_no_wrapper(installed):
    assert installed.must(LOADED) == "/usr/lib/vgpu/libcuda.so.1\n"


@pytest.mark.parametrize("folder", ["/usr/lib/x86_64-linux-gnu", "/usr/lib64", "/usr/lib"])
def test_a_driver_that_is_installed_later_is_not_hidden(installed, folder):
    try:
        installed.must(STAND_IN.format(folder=folder))
        assert installed.must(LOADED) == f"{folder}/libcuda.so.1\n"
    finally:
        installed.must(f"rm {folder}/libcuda.so.1; ldconfig")


def test_programs_build_against_the_development_package(installed):
    installed.put("/opt", ROOT / "tests/deploy/libraries.c")
    said = installed.must(
        f"{INSTALL} gcc libc6-dev pkg-config >&2\n"
        "cc -o /tmp/program /opt/libraries.c $(pkg-config --cflags --libs vgpu-compute vgpu-mpi)\n"
        "vgpuctl run --cpu=3 -- /tmp/program"
    )
    assert said == "3 GPUs, 0 bytes by IPC\n"


def test_the_daemon_is_not_enabled_but_attaching_is(installed):
    states = installed.run("systemctl is-enabled vgpud vgpu-attach").stdout
    assert states.split() == ["disabled", "enabled"]


def test_the_sample_settings_are_valid_with_every_line_turned_on(installed):
    installed.must(
        r"""for name in vgpud attachments keys; do
            sed -E 's/^#([a-z[])/\1/' /etc/vgpu/$name.conf >/tmp/$name.conf
            grep -q '^[a-z]* = ' /tmp/$name.conf
        done
        vgpuctl keygen /tmp/lab.key
        vgpuctl reload --check; vgpuctl reload --check --config /tmp/keys.conf
        vgpud --check; vgpud --check --config /tmp/vgpud.conf
        vgpuctl restore --check; vgpuctl restore --check --config /tmp/attachments.conf"""
    )


def test_installing_and_purging_leave_a_driver_and_the_rest_as_they_were(scratch):
    root = fresh(machine(), scratch)
    root.must(STAND_IN.format(folder="/usr/lib/x86_64-linux-gnu"))
    # The first round brings what the packages depend on, which stays.
    root.must(f"{INSTALL} $(ls /opt/*.deb | grep -v -e -dkms_); dpkg --purge {NAMES}")
    before = root.files()
    assert [path for path in before if "vgpu" in path and not path.startswith("/opt/")] == []

    root.must(f"{INSTALL} /opt/*.deb")
    assert root.must(LOADED) == "/usr/lib/x86_64-linux-gnu/libcuda.so.1\n"
    assert "installed" in root.must("dkms status vgpu")
    assert "/dkms/" in root.must("modinfo -k $(ls /lib/modules) --filename vgpu")

    root.must("echo 'quiet = yes' >>/etc/vgpu/vgpud.conf; dpkg --install /opt/vgpu-server_*.deb")
    assert "\nquiet = yes" in root.must("cat /etc/vgpu/vgpud.conf")

    root.must(f"apt-get -qq purge {NAMES}")
    # DKMS makes a key for signing modules, and keeps it for the next.
    assert {path for path in root.files() ^ before if "/dkms/mok." not in path} == set()
    assert "vgpu" not in root.must("ldconfig -p")
    root.must("cmp /opt/libvgpu-cpu.so /usr/lib/x86_64-linux-gnu/libcuda.so.1")


def test_dkms_builds_the_module_for_the_newest_kernel(scratch):
    root = fresh(minimal("trixie"), scratch)
    root.must(f"echo deb {MIRROR}/debian trixie-backports main >>/etc/apt/sources.list")
    root.must(f"apt-get -qq update; {INSTALL} -t trixie-backports linux-headers-amd64")
    root.must(f"{INSTALL} /opt/vgpu-dkms_*.deb")
    status = root.must("dkms status vgpu")
    print(status)
    assert "installed" in status
    assert "warning:" not in root.must("cat /var/lib/dkms/vgpu/*/*/*/log/make.log")


def test_what_make_installs_outlives_the_checkout(scratch):
    """Installs into the running system of a root, from a checkout that holds what was built."""
    root = fresh(machine(), scratch)
    make = "make -s -C /src KDIR=$(echo /lib/modules/*/build)"
    script = (
        'mkdir merged/src && git -C "$1" ls-files -z | tar -C "$1" --null -T - -c | '
        'tar -C merged/src -x && mkdir merged/src/build && cp -a "$2/bin" "$2/lib" merged/src/build'
    )
    root.outside("sh", "-c", script, "sh", ROOT, BUILD)
    root.must(f"{make} module")
    root.must(f"{make} -o all install; mv /src /elsewhere")

    assert "vector_add: ok" in root.must("vgpuctl run --cpu -- /opt/vector_add")
    assert root.must(LOADED) == "/usr/local/lib/vgpu/libcuda.so.1\n"
    assert "/updates/" in root.must("modinfo -k $(ls /lib/modules) --filename vgpu")
    assert root.must("systemd-analyze verify --man=no vgpud.service vgpu-attach.service 2>&1") == ""

    root.must(f"mv /elsewhere /src; {make} uninstall")
    ours = [path for path in root.files() if "vgpu" in path]
    assert [path for path in ours if not path.startswith(("/opt/", "/src/"))] == []
    assert "vgpu" not in root.must("ldconfig -p; cat /lib/modules/*/modules.dep")
