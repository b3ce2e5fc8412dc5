# SPDX-License-Identifier: MIT
"""A program may close any descriptor, and use its number for something else."""

import json
import sys

import pytest

from control import Client, client_environment
from harness import APPS, VGPUCTL, output, run

# Gives the number of each descriptor that the libraries have to a new file of the program's own.
TAKE_OVER = """
import socket, tempfile
def number_is_taken(number):
    return os.path.exists(f"/proc/self/fd/{number}")
numbers = list(filter(number_is_taken, range(3, 1024)))
near, far = socket.socketpair()
own = {"socket": near, "file": tempfile.TemporaryFile()}[kind]
far.send(b"for the program")
for number in numbers:
    os.dup2(own.fileno(), number)
def is_untouched():
    if not all(os.path.sameopenfile(own.fileno(), number) for number in numbers):
        return False
    if kind == "file":
        return os.fstat(own.fileno()).st_size == 0
    near.send(b"end")
    return (far.recv(99), near.recv(99, socket.MSG_DONTWAIT)) == (b"end", b"for the program")
answer = len(numbers)
"""
# Has the library's own thread wait on the link from now on.
LISTEN = (
    "function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda data: None);"
    "answer = cuda.cuLaunchHostFunc(None, function, None) or cuda.cuCtxSynchronize()"
)


def take_over(client, kind):
    assert client.ask(f"kind = {kind!r}; exec({TAKE_OVER!r}, globals())")


def test_no_descriptor_takes_a_standard_number(daemon, any_link, tmp_path):
    script = """
import ctypes, json, os
report = open(os.dup(1), "w")
os.closerange(0, 3)
results = [ctypes.CDLL("libcuda.so.1").cuInit(0), ctypes.CDLL("libnvidia-ml.so.1").nvmlInit_v2()]
json.dump([results, [os.path.exists(f"/proc/self/fd/{number}") for number in range(3)]], report)
report.close()
"""
    env = client_environment(daemon.gpu(), daemon.key, VGPU_LINK=any_link, VGPU_TRACE=str(tmp_path))
    assert json.loads(output(run(sys.executable, "-c", script, env=env))) == [[0, 0], [False] * 3]


def test_the_tools_work_without_standard_descriptors_and_leave_them_closed():
    script = f"""
        [ ! -e /proc/$$/fd/0 -a ! -e /proc/$$/fd/1 ] || exit
        echo a stray line >>/proc/$PPID/fd/0  # which must not be the key
        {APPS}/list_devices >/dev/null
    """
    closed = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "-"]
    output(run(*closed, VGPUCTL, "run", "--cpu", "--", "sh", "-c", script))


@pytest.mark.parametrize(
    ("kind", "listens"), [("file", False), ("socket", False), ("socket", True)]
)
def test_a_program_that_takes_our_numbers_goes_on(daemon, link, kind, listens):
    with Client(daemon.gpu(), daemon.key, link) as client:
        assert client.ask("copy")
        if listens:
            assert client.ask(LISTEN) == 0
        take_over(client, kind)
        assert client.ask("answer = os.waitpid(os.fork() or os._exit(is_untouched()), 0)[1]") == 256
        client.ask("far.send(b'for the program')")
        assert client.ask("copy")
        assert client.ask("answer = is_untouched()")


def test_a_program_that_closes_all_descriptors_goes_on_with_two_hosts(daemon, start_daemon):
    with Client(f"{daemon.gpu()},{start_daemon().gpu()}", daemon.key) as client:
        client.ask("from allocators import *")
        for _ in range(2):
            client.ask("os.closerange(3, 1024)")
            for ordinal in 1, 0:
                assert client.ask(f"answer = error_of(lambda: (use({ordinal}), plain(1)))") == 0


@pytest.mark.parametrize(("link", "period"), [("shm", "60"), ("tcp", "0")])
def test_a_link_that_cannot_resume_fails_in_words(start_daemon, link, period, capfd):
    daemon = start_daemon(options=["--grace", period])
    with Client(daemon.gpu(), daemon.key, link) as client:
        assert client.ask(f"allocate(); {LISTEN}") == 0
        take_over(client, "socket")
        assert not client.ask("answer = all(copy() for _ in range(1000))")
        assert client.ask("answer = is_untouched()")
    assert "this program has closed the link's descriptors; choose" in capfd.readouterr().err


def test_a_trace_is_not_written_into_the_programs_file(daemon, tmp_path, capfd):
    with Client(daemon.gpu(), daemon.key, VGPU_TRACE=str(tmp_path)) as client:
        take_over(client, "file")
        assert client.ask("copy")
        assert client.ask("answer = is_untouched()")
    assert "ends here: the program has closed it" in capfd.readouterr().err


def test_a_program_with_few_descriptors_to_spare_works(daemon, any_link):
    output(daemon.run("prlimit", "--nofile=20", APPS / "list_devices", link=any_link))
