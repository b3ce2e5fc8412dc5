# SPDX-License-Identifier: MIT
"""`vgpuctl run`, and the list of GPUs that a program then gets."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import threading
import uuid

import pytest

import control
from control import CLIENT, Client
from harness import LIBCUDA, VGPUCTL, environment, output, run, wait_for


@pytest.fixture(params=["--gpu", "--cpu"])
def wrapper(request, daemon):
    return daemon.wrapper() if request.param == "--gpu" else [VGPUCTL, "run", "--cpu", "--"]


@contextlib.contextmanager
def script_running(wrapper, script):
    """Gives the process, and the first line that the script prints."""
    command = [*wrapper, "sh", "-c", script]
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, text=True, env=environment()
    ) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            process.kill()


def uuids_of(daemon):
    return [gpu["uuid"] for gpu in daemon.status()["hosts"][0]["gpus"]]


def port_is_free(port):
    with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True
    return False


def test_the_programs_status_is_passed_on(wrapper):
    assert run(*wrapper, "sh", "-c", "exit 42").returncode == 42
    assert run(*wrapper, "sh", "-c", "kill -USR1 $$").returncode == -signal.SIGUSR1


def test_a_program_that_cannot_run_is_named(wrapper, tmp_path):
    for program, status in (tmp_path / "absent", 127), (tmp_path, 126):
        result = run(*wrapper, program)
        assert f"cannot run {program}" in control.the_one_line(result)
        assert result.returncode == status


@pytest.mark.parametrize("name", ["TERM", "HUP", "USR2"])
def test_signals_reach_the_program(wrapper, name):
    script = f"trap 'exit 7' {name}; echo ready; for i in $(seq 600); do sleep 0.05; done"
    # A shell cannot trap a signal that it inherits as ignored, as under nohup.
    with script_running(["env", "--default-signal", *wrapper], script) as (process, _):
        process.send_signal(signal.Signals[f"SIG{name}"])
        assert process.wait(60) == 7


def test_arguments_and_output_are_the_programs_own(wrapper):
    result = run(*wrapper[:-1], "printf", "%s|", "--help", "two words", "--", "")
    assert (result.stdout, result.stderr) == ("--help|two words|--||", "")


def test_the_library_path_is_extended(wrapper):
    show = ["printenv", "LD_LIBRARY_PATH"]
    folder = LIBCUDA.parent.resolve()
    assert output(run(*wrapper, *show, env={"LD_LIBRARY_PATH": "/mine"})) == f"{folder}:/mine\n"
    assert output(run(*wrapper, *show, env={"LD_LIBRARY_PATH": ""})) == f"{folder}\n"


def test_a_relative_key_survives_a_change_of_folder(daemon):
    words = ["run", "--key", os.path.relpath(daemon.key), "--gpu", daemon.gpu()]
    found = output(run(VGPUCTL, *words, "env", "--chdir=/usr/share", *CLIENT))
    assert json.loads(found) == uuids_of(daemon)


def test_the_private_daemon_serves_the_count_asked_for(link):
    result = run(VGPUCTL, "run", "--cpu=3", "--link", link, "--", *CLIENT)
    assert len(set(json.loads(output(result)))) == 3
    assert result.stderr == ""


def test_the_programs_choice_of_devices_does_not_bind_the_private_daemon():
    status = [VGPUCTL, "status", "--json"]
    result = run(VGPUCTL, "run", "--cpu=2", "--", *status, env={"CUDA_VISIBLE_DEVICES": "1"})
    assert len(json.loads(output(result))["hosts"][0]["gpus"]) == 2


@pytest.mark.parametrize("killed", [False, True])
def test_the_private_daemon_and_its_key_do_not_outlast_the_run(killed):
    script = "echo $VGPU_DEVICES $VGPU_KEY_FILE; read line"
    with script_running([VGPUCTL, "run", "--cpu", "--"], script) as (process, line):
        devices, key = line.split()
        port = int(devices.split(":")[1])
        assert os.path.exists(key)
        assert not port_is_free(port)
        if killed:
            process.kill()
        process.communicate(timeout=60)
    assert not os.path.exists(key)
    wait_for(lambda: port_is_free(port), "the daemon to end")


def test_gpus_come_in_the_order_given_each_once_over_one_connection_a_host(start_daemon):
    one, two = start_daemon("cpu:3"), start_daemon("cpu:2")
    a, b = uuids_of(one), uuids_of(two)
    assert len({*a, *b}) == 5
    gpus = [one.gpu(2), two.gpu(b[1].upper()), one.gpu("ALL"), two.gpu(0), one.gpu(a[0])]
    with Client(" ,\r\n".join(gpus), one.key) as client:
        assert client.uuids == [a[2], b[1], a[0], a[1], b[0]]
        assert [daemon.status()["hosts"][0]["totals"]["clients"] for daemon in (one, two)] == [1, 1]


def test_a_host_with_two_names_is_one_host(daemon):
    with Client(f"{daemon.gpu()},localhost:{daemon.port}:0", daemon.key) as client:
        assert client.uuids == uuids_of(daemon)


def test_a_host_that_fails_gets_a_line_and_keeps_its_place(daemon):
    with control.host(lambda peer: peer.sendall(bytes(8))) as address:
        result = daemon.run(*CLIENT, gpus=[f"{address}:0", daemon.gpu()])
    assert json.loads(output(result)) == [f"GPU-{uuid.UUID(int=0)}", *uuids_of(daemon)]
    assert result.stderr.count("\n") == 1
    assert address in result.stderr


def test_hosts_are_dialled_at_once_so_that_time_outs_do_not_add_up(daemon):
    everyone = threading.Barrier(4)

    def answer_when_all_are_called(peer):
        everyone.wait(60)
        peer.sendall(bytes(8))

    with contextlib.ExitStack() as stack:
        hosts = [stack.enter_context(control.host(answer_when_all_are_called)) for _ in range(4)]
        result = daemon.run(*CLIENT, gpus=[f"{address}:0" for address in hosts])
    assert result.stderr.count("is not vgpud") == 4


def test_links_close_on_exec(daemon, link):
    with Client(daemon.gpu(), daemon.key, link) as client:
        assert client.ask("inheritable") == [0, 1, 2]
