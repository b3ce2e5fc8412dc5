# SPDX-License-Identifier: MIT
"""vgpud.conf and attachments.conf as people save them, and vgpud as a service."""

import contextlib
import json
import os
import re
import shutil
import socket
import struct
import subprocess
import tempfile

import pytest

import harness
from control import the_one_line
from harness import VGPUCTL, VGPUD, output, run, wait_for

CLEAN = "[daemon]\nkey = the key#1\nlisten = 127.0.0.1:0\ndriver = cpu:3\nquiet = yes\n"
FORMS = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": "\ufeff" + CLEAN,
    "bom and comment": "\ufeff# ours\n" + CLEAN,
    "no last line end": CLEAN.rstrip(),
    "blank lines": "\n \n" + CLEAN.replace("\n", "\n\t\n\n"),
    "indented": CLEAN.replace("\n", " \n\t  "),
    "pasted": CLEAN.replace(" = ", "\u00a0=\u00a0"),
    "tight": CLEAN.replace(" = ", "="),
    "spaced": CLEAN.replace("[daemon]", " [ daemon ] ").replace(":", " : "),
    "upper case": CLEAN.upper().replace("THE KEY", "the key"),
    "comments": CLEAN.replace("\n", " # a = b\n; [c]\n"),
    "long comments": CLEAN.replace("\n", "\t; " + "driver = x " * 500 + "\n"),
    "quoted": re.sub(r"= (.*)", r'= "\1"', CLEAN),
    "two headings": CLEAN.replace("driver", "[daemon]\ndriver"),
}


@contextlib.contextmanager
def serving(*options, env=None):
    """Gives a daemon's address, and a function that reads its log."""
    with tempfile.TemporaryFile() as log:
        process = harness.start([VGPUD, *options], log, log, env)
        try:
            wait_for(lambda: "\n" in harness.contents(log), "vgpud to speak")
            said = re.match(r"vgpud: listening on (\S+)", harness.contents(log))
            assert said, harness.contents(log)
            yield said[1], lambda: harness.contents(log)
        finally:
            harness.kill(process)


def gpu_count(address, key):
    status = output(run(VGPUCTL, "status", "--json", "--key", key, "--gpu", f"{address}:all"))
    return len(json.loads(status)["hosts"][0]["gpus"])


@pytest.fixture
def config(key, tmp_path):
    """Writes a file beside a copy of the key."""
    shutil.copy(key, tmp_path / "the key#1")

    def write(text):
        (tmp_path / "test.conf").write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / "test.conf"

    return write


@pytest.mark.parametrize("form", FORMS)
def test_how_a_file_was_saved_changes_nothing(form, config, key):
    with serving("--config", config(FORMS[form])) as (address, _):
        assert address.startswith("127.0.0.1:")
        assert gpu_count(address, key) == 3


def test_options_win_over_the_file(config, key):
    with serving("--driver", "cpu:2", "--config", config(CLEAN)) as (address, log):
        assert gpu_count(address, key) == 2
        command = ["--key", key, "--gpu", f"{address}:0", "--", harness.APPS / "list_devices"]
        output(run(VGPUCTL, "run", *command))
        assert "serves" not in log()


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("[daemon]\n\n# port\nport = 1\n", 4, '"port" is not a setting'),
        ("[daemon]\nquiet\nport = 1\n", 2, "write NAME = VALUE"),
        ("[daemon]\nquiet = no\n  yes\n", 3, "write NAME = VALUE"),
        ("[daemon]\nport = 1\nquiet\n", 2, '"port" is not a setting'),
        ("[daemon]\n[demon]\n", 2, "write [daemon]"),
        ("[daemon\n", 1, "write [daemon]"),
        ("[\n", 1, "write [daemon]"),
        ("[daemon] quiet = no\n", 1, "write [daemon]"),
        ("quiet = no\n", 1, "put [daemon] above it"),
        ("[daemon]\nquiet = no\n[daemon]\nQuiet = yes\n", 4, "set twice"),
        ("[daemon]\nkey = # later\n", 2, "has no value"),
        ("[daemon]\nquiet = maybe\n", 2, "neither yes nor no"),
        ("[daemon]\nlisten = ::1\n", 2, "brackets"),
        ("[daemon]\ndriver = cpu:0\n", 2, "not a count"),
        ("[daemon]\nmetrics = a:b\n", 2, "not an address"),
        ("[daemon]\ngrace = 1 min\n", 2, "whole seconds"),
        ("[daemon]\nimage-cache = 1 GiB\n", 2, "whole MiB"),
        ("[daemon]\npeer-link = tcp\n", 2, "not a link between hosts"),
        ("[daemon]\npeer-address = node1\n", 2, "in numbers"),
        ("[daemon]\nrdma-device = mlx5_0/1\n", 2, "DEVICE[:PORT[:GID]]"),
        ("[daemon]\nrdma-device = mlx5_0:0\n", 2, "DEVICE[:PORT[:GID]]"),
        ("[daemon]\nrdma-tos = 256\n", 2, "not a type of service"),
        ("[daemon]\nkey = /" + "k" * 184 + "\n", 2, "over 190 bytes"),
        ("[daemon]\n\x1b[2J\u009b = 1\n", 2, '"?[2J??" is not a setting'),
    ],
)
def test_a_mistake_is_refused_with_its_line(text, line, cause, end, config):
    path = config(text.replace("\n", end))
    result = run(VGPUD, "--check", "--config", path)
    assert the_one_line(result).startswith(f"vgpud: {path}:{line}: ")
    assert cause in result.stderr
    assert result.returncode == 2


def test_the_longest_line_is_read_whole(config, key):
    name = "k" * 184
    shutil.copy(key, config("").with_name(name))
    with serving("--config", config(CLEAN.replace("the key#1", name))) as (address, _):
        assert gpu_count(address, key) == 3


def test_what_is_no_configuration_is_refused(config, tmp_path):
    def refusal(path):
        return the_one_line(run(VGPUD, "--check", "--config", path))

    assert "UTF-16" in refusal(config(CLEAN.encode("utf-16")))
    assert "over 256 KiB" in refusal(config("\n" * 300_000))
    assert "binary" in refusal("/dev/zero")
    assert "Is a directory" in refusal(tmp_path)
    assert "No such file" in refusal(tmp_path / "absent")


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("[attach]\ngpu = a:0\ngpu = b:0, c\n", 3, '"c" names no GPU'),
        ("[attach]\ngpu = a:0\n[attach]\nlink = tls\n", 3, "names no GPU"),
        ("[attach]\ngpu = a:0\nlink = tls\nlink = tcp\n", 4, "set twice"),
        ("[attach]\ngpu = a:0\nlink = udp\n", 3, "not a link"),
        ("[attach]\ngpu = a:0\nlink = shm\n", 3, "vgpuctl run --link shm"),
        ("[attach]\ngpu = a:0\nmode = 777\n", 3, "not a mode"),
        ("[attach]\ngpu = a:0\nrdma-device = mlx5_0:1:3:4\n", 3, "DEVICE[:PORT[:GID]]"),
        ("[attach]\ngpu = a:0\nrdma-tos = 0x68\n", 3, "decimal"),
        ("[attach]\ngpu = a:0\ngroup = no such\n", 3, "no group"),
        ("[node1]\ngpu = 0\n", 1, "write [attach]"),
        ("[attach]\ngpu = a:0\n" * 300, 513, "at most 256"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_mistake_among_attachments_is_refused_with_its_line(text, line, cause, config):
    result = run(VGPUCTL, "restore", "--check", "--config", config(text))
    assert f"test.conf:{line}: " in the_one_line(result)
    assert cause in result.stderr
    assert result.returncode == 2


def test_nothing_to_restore_needs_no_module(config):
    result = run(VGPUCTL, "restore", "--json", "--config", config("# [attach]\n"))
    assert json.loads(output(result)) == {"devices": []}


def test_a_service_takes_its_key_as_a_credential_and_says_when_it_is_ready(key, tmp_path):
    name = f"vgpu-test-{os.getpid()}"
    env = {"NOTIFY_SOCKET": f"@{name}", "CREDENTIALS_DIRECTORY": str(key.parent)}
    options = ["--config", "/dev/null", "--listen", "127.0.0.1:0", "--driver", "cpu"]
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0{name}")
        manager.settimeout(harness.TIMEOUT)
        with serving(*options, env=env) as (address, _):
            assert manager.recv(99) == b"READY=1"
            assert gpu_count(address, key) == 1


@pytest.mark.parametrize(("group", "others"), [(0, 0), (4, 0), (0, 4)])
def test_an_access_list_may_admit_some_users_but_not_all(group, others, daemon):
    """As systemd gives a credential to a service that is not root."""
    entries = [(1, 4, -1), (2, 4, os.geteuid()), (4, group, -1), (16, 4, -1), (32, others, -1)]
    access = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    with tempfile.NamedTemporaryFile(dir="/dev/shm", buffering=0) as copy:
        copy.write(daemon.key.read_bytes())
        os.setxattr(copy.name, "system.posix_acl_access", access)
        result = run(VGPUCTL, "status", "--key", copy.name, "--gpu", daemon.gpu())
    assert result.returncode == bool(others)
    assert ("open to every user" in result.stderr) == bool(others)


@pytest.mark.parametrize("is_journal", [True, False])
def test_lines_for_the_journal_have_a_priority(is_journal, config):
    with tempfile.TemporaryFile() as log:
        status = os.fstat(log.fileno())
        env = {"JOURNAL_STREAM": f"{status.st_dev}:{status.st_ino + (not is_journal)}"}
        command = [VGPUD, "--check", "--config", config("[")]
        subprocess.run(command, stderr=log, env=env, check=False, timeout=harness.TIMEOUT)
        assert harness.contents(log).startswith("<3>/" if is_journal else "vgpud: /")
