# SPDX-License-Identifier: MIT
"""Bad input gets one line with the cause and the cure, a failing status, and leaves nothing."""

import json
import os
import re
import socket
import stat
from pathlib import Path

import pytest

import control
from control import the_one_line
from harness import LIBCUDA, VGPUCTL, VGPUD, Daemon, make_key, output, run

CUDA_ERROR_NO_DEVICE = 100
without_module = pytest.mark.skipif(
    Path("/sys/module/vgpu").exists(), reason="this machine has vgpu.ko loaded"
)


def status(devices, key, **env):
    return run(VGPUCTL, "status", "--key", key, "--gpu", devices, env=env)


def cu_init(devices, key, **env):
    result = run(*control.CLIENT, env=control.client_environment(devices, key, **env))
    assert result.returncode in (0, CUDA_ERROR_NO_DEVICE), result
    return result


def attach(devices, key):
    return run(VGPUCTL, "attach", "--key", key, devices)


def run_program(devices, key):
    result = run(VGPUCTL, "run", "--key", key, "--gpu", devices, "--", "echo", "ran")
    assert not result.stdout
    return result


def serve(key, *options, env=None):
    result = run(VGPUD, "--key", key, "--listen", "127.0.0.1:0", *options, env=env)
    assert not result.stdout
    return result


def serve_cpu(devices, key):
    return serve(key, "--driver", "cpu")


connectors = pytest.mark.parametrize("connect", [status, cu_init])
key_readers = pytest.mark.parametrize("use", [status, cu_init, attach, run_program, serve_cpu])


def private_file(path, contents):
    path.write_bytes(contents)
    path.chmod(0o600)
    return path


def test_keygen_makes_a_private_versioned_key(tmp_path, key):
    path = tmp_path / 'a "new" key'
    assert json.loads(output(run(VGPUCTL, "keygen", "--json", path))) == {"key_file": str(path)}
    assert re.fullmatch(r"vgpu-key-1:[0-9a-f]{64}\n", path.read_text())
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert path.read_text() != key.read_text()


def test_keygen_overwrites_nothing(tmp_path):
    path = private_file(tmp_path / "key", b"precious")
    assert "exists" in the_one_line(run(VGPUCTL, "keygen", path))
    assert path.read_bytes() == b"precious"


def test_keygen_on_a_full_disk_leaves_no_file(tmp_path):
    script = 'trap "" XFSZ; ulimit -f 0; exec "$0" keygen "$1" 2>/dev/null'
    assert run("sh", "-c", script, VGPUCTL, tmp_path / "key").returncode == 1
    assert not list(tmp_path.iterdir())


@connectors
@pytest.mark.parametrize("form", ["{}", "{}\r\n", "\ufeff{}\r\n\r\n", "# node1\n  {}  \n"])
def test_a_copy_with_other_line_ends_is_the_same_key(connect, form, daemon, tmp_path):
    copy = private_file(tmp_path / "key", form.format(daemon.key.read_text().strip()).encode())
    assert "GPU-" in output(connect(daemon.gpu(), copy))


@key_readers
def test_missing_key(use, daemon, tmp_path):
    line = the_one_line(use(daemon.gpu(), tmp_path / "absent"))
    assert f"{tmp_path}/absent: No such file" in line
    assert "keygen" in line


@key_readers
@pytest.mark.parametrize("mode", [0o644, 0o604, 0o602])
def test_key_that_is_open_to_anyone(use, mode, daemon, tmp_path):
    copy = private_file(tmp_path / "key", daemon.key.read_bytes())
    copy.chmod(mode)
    line = the_one_line(use(daemon.gpu(), copy))
    assert f"chmod o= {copy}" in line
    assert "defaultMode: 0440" in line


@pytest.mark.parametrize("mode", [0o440, 0o640, 0o660], ids=oct)
def test_key_of_a_group_behind_links_as_in_a_kubernetes_secret(mode, key, tmp_path):
    (tmp_path / "..2024").mkdir()
    private_file(tmp_path / "..2024/key", key.read_bytes()).chmod(mode)
    (tmp_path / "..data").symlink_to("..2024")
    (secret := tmp_path / "key").symlink_to("..data/key")
    with Daemon(secret) as daemon:
        for connect in status, cu_init:
            assert "GPU-" in output(connect(daemon.gpu(), secret))


@key_readers
def test_damaged_key(use, daemon, tmp_path):
    copy = private_file(tmp_path / "key", daemon.key.read_bytes()[:-3])
    assert "damaged" in the_one_line(use(daemon.gpu(), copy))


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo])
def test_key_that_is_no_file(make, daemon, tmp_path):
    make(tmp_path / "key", 0o700)
    assert "not a regular file" in the_one_line(status(daemon.gpu(), tmp_path / "key"))


@connectors
def test_wrong_key(connect, daemon, tmp_path):
    other = make_key(tmp_path / "other")
    line = the_one_line(connect(daemon.gpu(), other))
    assert f"{daemon.address} refused the key in {other}" in line


@connectors
@pytest.mark.parametrize("gpu", ["1", "GPU-00000000-0000-0000-0000-000000000000"])
def test_no_such_gpu(connect, gpu, daemon):
    line = the_one_line(connect(f"{daemon.gpu(0)},{daemon.gpu(gpu)}", daemon.key))
    assert re.search(f"has no (GPU )?{gpu}, and serves 1 ", line)


@connectors
def test_unknown_host(connect, key):
    # The resolver refuses an empty label by itself, so no query leaves the machine.
    line = the_one_line(connect("no..such.invalid:0", key))
    assert "cannot find the host no..such.invalid" in line


@connectors
def test_closed_port(connect, key):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        line = the_one_line(connect(f"{address}:0", key))
    assert f"cannot reach {address}: Connection refused" in line


@connectors
@pytest.mark.parametrize(
    "words",
    [b"", control.greeting(), control.greeting() + bytes(8)],
    ids=["at once", "after greeting", "after accepting"],
)
def test_host_that_falls_silent(connect, words, key):
    with control.host(lambda peer: peer.sendall(words)) as address:
        line = the_one_line(connect(f"{address}:0", key, VGPU_CONNECT_TIMEOUT="1"))
    assert f"{address} did not answer within 1 s" in line


@connectors
def test_another_service_at_the_port(connect, key):
    with control.host(lambda peer: peer.sendall(b"SSH-2.0-other\r\n")) as address:
        assert "is not vgpud" in the_one_line(connect(f"{address}:0", key))


@connectors
@pytest.mark.parametrize(("version", "older"), [(7, "this machine"), (2, "that host")])
def test_another_protocol_version(connect, version, older, key):
    with control.host(lambda peer: peer.sendall(control.greeting(version)[:8])) as address:
        line = the_one_line(connect(f"{address}:0", key))
    assert f"protocol version {version}, and this client version 3; upgrade vgpu on {older}" in line


@connectors
def test_host_that_cannot_prove_the_key(connect, key):
    with control.host(lambda peer: peer.sendall(control.greeting() + bytes(64))) as address:
        assert "failed to prove" in the_one_line(connect(f"{address}:0", key))


@pytest.mark.parametrize("use", [status, cu_init, attach, run_program])
@pytest.mark.parametrize(
    ("devices", "cause"),
    [
        ("127.0.0.1", "the GPU is missing"),
        ("::1:0", "brackets"),
        (",", "empty"),
        (",".join(["127.0.0.1:0"] * 65), "over 64 times"),
        (",".join(f"127.0.0.{n}:0" for n in range(1, 66)), "at most 64 hosts"),
    ],
    ids=["no GPU", "bare IPv6", "empty", "too many GPUs", "too many hosts"],
)
def test_bad_list_of_gpus(use, devices, cause, tmp_path):
    assert cause in the_one_line(use(devices, tmp_path / "never read"))


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("VGPU_LINK", "udp", '"udp" is not a link'),
        ("VGPU_LINK", "rdma", "kernel module"),
        ("VGPU_CONNECT_TIMEOUT", "1.5", "whole seconds"),
    ],
)
def test_bad_variable(variable, value, cause, daemon):
    assert cause in the_one_line(cu_init(daemon.gpu(), daemon.key, **{variable: value}))


@without_module
def test_module_not_loaded(daemon):
    for result in (
        attach(daemon.gpu(), daemon.key),
        run(VGPUCTL, "list"),
        run(VGPUCTL, "detach", "0"),
    ):
        assert "module is not loaded" in the_one_line(result)


@without_module
@pytest.mark.parametrize(
    "connect", [lambda key: cu_init("", key), lambda key: run(VGPUCTL, "status")]
)
def test_nothing_attached(connect, key):
    result = connect(key)
    assert result.returncode
    assert re.fullmatch(r".*no GPU is attached.*vgpuctl attach.*\n", result.stderr)


def test_port_in_use(daemon):
    line = the_one_line(serve(daemon.key, "--driver", "cpu", "--listen", daemon.address))
    assert f"{daemon.address}: Address already in use" in line


def test_without_nvidias_driver_the_cpu_device_is_suggested(key, tmp_path):
    # Found first, so the test is the same on a machine that has the driver.
    (tmp_path / "libcuda.so.1").touch()
    assert "--driver cpu" in the_one_line(serve(key, env={"LD_LIBRARY_PATH": str(tmp_path)}))


def test_the_daemon_never_serves_vgpus_own_library(key):
    line = the_one_line(serve(key, env={"LD_LIBRARY_PATH": str(LIBCUDA.parent)}))
    assert "vgpu's own library" in line


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([VGPUCTL], "command is missing"),
        ([VGPUCTL, "atach"], '"atach" is not a command'),
        ([VGPUCTL, "keygen"], "too few"),
        ([VGPUCTL, "list", "0"], "too many"),
        ([VGPUCTL, "list", "--key", "k"], "--key is not an option"),
        ([VGPUCTL, "status", "--json", "-xy"], "-xy is not an option"),
        ([VGPUCTL, "status", "--gpu"], "--gpu needs a value"),
        ([VGPUCTL, "detach", "first"], "not a node"),
        ([VGPUCTL, "attach", "--mode", "rw", "127.0.0.1:0"], "not a mode"),
        ([VGPUCTL, "attach", "--group", "no such", "127.0.0.1:0"], "no group"),
        ([VGPUCTL, "attach", "--link", "udp", "127.0.0.1:0"], "not a link"),
        ([VGPUCTL, "run", "--cpu"], "too few"),
        ([VGPUCTL, "run", "--cpu=0", "true"], "not a count"),
        ([VGPUCTL, "run", "--cpu", "2", "--", "true"], "--cpu=2"),
        ([VGPUCTL, "run", "--cpu", "--gpu", "127.0.0.1:0", "true"], "leave out --gpu"),
        ([VGPUCTL, "run", "--link", "tcp", "true"], "add --gpu"),
        ([VGPUD, "--driver", "amd"], "not a driver"),
        ([VGPUD, "--driver", "cpu:65"], "not a count"),
        ([VGPUD, "stray"], "not an option"),
    ],
    ids=lambda value: value if isinstance(value, str) else value[0].name,
)
def test_bad_usage(words, cause):
    result = run(*words)
    assert cause in the_one_line(result)
    assert result.returncode == 2


@pytest.mark.parametrize("program", [VGPUCTL, VGPUD], ids=lambda path: path.name)
def test_help_and_version(program):
    assert output(run(program, "--help")).startswith(f"Usage: {program.name} ")
    version = output(run(program, "--version"))
    assert re.fullmatch(rf"{program.name} \d+\.\d+\.\d+ \(protocol 3\)\n", version)


@pytest.mark.parametrize("command", ["keygen", "attach", "detach", "list", "status", "run"])
def test_each_command_has_help(command):
    assert output(run(VGPUCTL, command, "--help")).startswith(f"Usage: vgpuctl {command} ")


def test_a_name_cannot_forge_a_line(key):
    assert "?[2J" in the_one_line(status("\x1b[2J:0", key))
