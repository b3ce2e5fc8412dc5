# SPDX-License-Identifier: MIT
"""vgpuctl doctor finds each fault and gives its cure. test_control_attach.py has those of nodes."""

import json
import shutil
import socket
import tempfile

import pytest

import control
from harness import LIBCUDA, VGPUCTL, cpu_device_environment, library_path, make_key, output, run
from network import DelayedLink


def doctor(key, gpus, env=None):
    env = library_path(LIBCUDA.parent) if env is None else env
    return control.complaints(
        run(VGPUCTL, "doctor", "--json", "--key", key, "--gpu", gpus, env=env)
    )


def unhurried(found):
    """On a loaded machine, even loopback may be slow."""
    return {check: said for check, said in found.items() if check != "latency"}


def test_a_sound_setup_passes_and_starts_no_worker(start_daemon):
    daemon = start_daemon()
    assert unhurried(doctor(daemon.key, daemon.gpu())) == {}
    checks = json.loads(output(daemon.run(VGPUCTL, "doctor", "--json")))["checks"]
    names = ["library", "module", "memlock", "key", "host", "driver", "latency", "rdma"]
    assert [check["check"] for check in checks] == names
    assert daemon.status()["hosts"][0]["totals"]["clients"] == 0
    assert "refused" not in daemon.log()


def test_another_driver_and_a_broken_one(daemon, tmp_path):
    other = doctor(daemon.key, daemon.gpu(), cpu_device_environment())["library"]
    assert other.startswith("warning: programs get /")
    assert other.endswith('not vgpu\'s; start them with "vgpuctl run"')
    (tmp_path / "libcuda.so.1").touch()
    assert "too short" in doctor(daemon.key, daemon.gpu(), library_path(tmp_path))["library"]


@pytest.mark.parametrize(
    ("spoil", "cure"),
    [
        (lambda path: path.unlink(), "vgpuctl keygen"),
        (lambda path: path.chmod(0o644), "chmod o="),
        (lambda path: path.write_text("vgpu-key-1:00"), "copy it again"),
        (lambda path: (path.unlink(), make_key(path)), "that its vgpud was started with"),
    ],
    ids=["missing", "open", "damaged", "wrong"],
)
def test_each_fault_of_a_key(spoil, cure, daemon, tmp_path):
    spoil(shutil.copy(daemon.key, tmp_path / "key"))
    (check, said), *others = doctor(tmp_path / "key", daemon.gpu()).items()
    assert (check, said.split(":")[0], others) == ("key", "fault", [])
    assert cure in said.partition("; ")[2]


def test_each_fault_of_a_host(daemon, key):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert "firewall" in doctor(key, f"127.0.0.1:{closed.getsockname()[1]}:0")["host"]
    with control.host(lambda peer: peer.sendall(b"HTTP/1.1")) as address:
        assert "is not vgpud" in doctor(key, f"{address}:0,{daemon.gpu()}")["host"]
    with control.host(lambda peer: peer.sendall(control.greeting(9))) as address:
        assert "upgrade vgpu on this machine" in doctor(key, f"{address}:0")["host"]
    with control.host(None) as address:
        assert (
            "did not answer" in doctor(key, f"{address}:0", {"VGPU_CONNECT_TIMEOUT": "1"})["host"]
        )
    assert "name an ordinal below 1" in doctor(key, daemon.gpu(3))["host"]


def test_a_draining_host_and_its_cure(start_daemon):
    with tempfile.TemporaryDirectory() as folder:
        daemon = start_daemon(options=["--socket", f"{folder}/s"])
        output(run(VGPUCTL, "drain", "--socket", f"{folder}/s"))
        result = daemon.run(VGPUCTL, "doctor")
        assert result.returncode == 1
        assert f"fault    host     {daemon.address} is draining\n         cure:" in result.stdout
        output(run(VGPUCTL, "undrain", "--socket", f"{folder}/s"))
        output(daemon.run(VGPUCTL, "doctor"))


def test_a_distant_host(daemon):
    with DelayedLink(daemon.port, 0.01) as link:
        grade, milliseconds, *_ = doctor(daemon.key, link.gpu())["latency"].split()
    assert grade == "warning:"
    assert float(milliseconds) >= 20
