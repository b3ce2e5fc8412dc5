# SPDX-License-Identifier: MIT
"""The grace period holds however a link breaks, and only sure news of a death cuts it short."""

import contextlib
import json
import os
import signal
import sys
import time
from pathlib import Path

import pytest

from control import Client, client_environment, receive, request, visit
from faults import Tunnel, Work, freeze, is_running, seconds_until_it_ends, watchers_of
from harness import output, run, wait_for
from test_faults import NOT_READY, PAST_GRACE, SPIN, clients, grace, the_worker
from test_keys import host  # noqa: F401

DEATHS = {
    "kill": "os.kill(os.getpid(), 9)",
    "_exit": "os._exit(0)",
    "exec": "os.execlp('sleep', 'sleep', '60')",
    "closed and _exit": "os.closerange(0, 1024); os._exit(0)",
}


def resumes(daemon):
    return daemon.status()["hosts"][0]["totals"]["resumes"]


def the_watcher(client):
    (watcher,) = wait_for(lambda: watchers_of(client.process.pid), "its watcher")
    return watcher


def tell(client, code):
    print(code, file=client.process.stdin, flush=True)


def test_a_tunnel_that_resets_and_comes_back_is_only_a_pause(start_daemon):
    daemon = start_daemon()
    with (
        Tunnel(daemon.port) as tunnel,
        Client(tunnel.gpu(), daemon.key) as idle,
        Work(daemon.wrapper("tls", [tunnel.gpu()])) as work,
    ):
        tunnel.is_down = True
        time.sleep(4)
        tunnel.is_down = False
        assert idle.ask("copy")
        work.finish()
        assert resumes(daemon) == 2


@pytest.mark.parametrize("period", [1, pytest.param(0, marks=pytest.mark.slow)])
def test_a_relay_that_stalls_for_good_ends_both_sides(start_daemon, period):
    daemon = start_daemon(options=grace(period))
    with Tunnel(daemon.port) as tunnel, Work(daemon.wrapper(gpus=[tunnel.gpu()])) as work:
        worker = the_worker(daemon)
        tunnel.stalls = lambda *piece: True
        work.assert_loses(tunnel.address, PAST_GRACE, 60)
        seconds_until_it_ends(worker)
    assert "was silent for the grace period" in daemon.log()


@pytest.mark.parametrize("to_daemon", [True, False], ids=["calls", "replies"])
def test_a_connection_that_stalls_by_itself_is_replaced(start_daemon, to_daemon):
    daemon = start_daemon(options=grace(4))
    with Tunnel(daemon.port) as tunnel, Client(tunnel.gpu(), daemon.key) as client:
        tunnel.stalls = lambda number, data, way: number == 0 and way == to_daemon
        assert client.ask("copy")
        assert resumes(daemon) == 1


@pytest.mark.slow
def test_a_path_that_passes_only_handshakes_is_given_up(start_daemon):
    daemon = start_daemon(options=grace(4))
    with Tunnel(daemon.port) as tunnel, Client(tunnel.gpu(), daemon.key) as client:
        worker = the_worker(daemon)
        tunnel.stalls = lambda number, data, way: len(data) > 4096
        assert not client.ask("copy")
        seconds_until_it_ends(worker)


def test_no_wait_or_stop_behind_a_relay_is_taken_for_a_broken_link(start_daemon):
    """Nor is the freezing of a whole container, watcher and all, where there is no relay."""
    daemon = start_daemon(options=grace(2))
    with Tunnel(daemon.port) as tunnel, contextlib.ExitStack() as stack:
        idle, waiting, stopped, frozen = (
            stack.enter_context(Client(way.gpu(), daemon.key))
            for way in (tunnel, tunnel, tunnel, daemon)
        )
        assert waiting.ask("copy")
        assert waiting.ask(f"exec({SPIN!r}, globals())") == NOT_READY
        tell(waiting, "cuda.cuCtxSynchronize(); os._exit(1)")
        stack.callback(waiting.process.kill)
        with contextlib.ExitStack() as thaw:
            for pid in stopped.process.pid, frozen.process.pid, the_watcher(frozen):
                freeze(pid)
                thaw.callback(os.kill, pid, signal.SIGCONT)
            time.sleep(5)
        assert [client.ask("copy") for client in (idle, stopped, frozen)] == [True] * 3
        assert waiting.process.poll() is None
        assert (len(clients(daemon)), resumes(daemon)) == (4, 0)


@pytest.mark.slow
def test_a_busy_client_opens_no_line_for_heartbeats_and_one_that_exits_needs_no_news(start_daemon):
    daemon = start_daemon()
    with Tunnel(daemon.port) as tunnel, Work(daemon.wrapper(gpus=[tunnel.gpu()])) as work:
        watcher = the_watcher(work)
        time.sleep(7)
        work.finish()
        seconds_until_it_ends(watcher)
        assert tunnel.count == 1


@pytest.mark.parametrize("death", DEATHS)
def test_news_of_a_death_frees_the_gpu(start_daemon, death):
    daemon = start_daemon(options=grace(600))
    with Tunnel(daemon.port) as tunnel, Client(tunnel.gpu(), daemon.key) as client:
        worker, watcher = the_worker(daemon), the_watcher(client)
        tell(client, DEATHS[death])
        seconds_until_it_ends(worker)
        seconds_until_it_ends(watcher)
        client.process.kill()
    assert "refused" not in daemon.log()


def test_news_of_a_death_waits_for_the_tunnel(start_daemon):
    daemon = start_daemon(options=grace(600))
    with Tunnel(daemon.port) as tunnel, Client(tunnel.gpu(), daemon.key) as client:
        worker = the_worker(daemon)
        tunnel.is_down = True
        client.process.kill()
        client.process.wait()
        tries = tunnel.count
        wait_for(lambda: tunnel.count > tries + 2, "its watcher to try")
        assert is_running(worker)
        tunnel.is_down = False
        seconds_until_it_ends(worker)


def test_the_death_of_a_watcher_is_no_news(start_daemon):
    daemon = start_daemon(options=grace(2))
    with Client(daemon.gpu(), daemon.key) as client:
        worker, watcher = the_worker(daemon), the_watcher(client)
        os.kill(watcher, signal.SIGKILL)
        seconds_until_it_ends(watcher)
        assert client.ask("copy")
        client.process.kill()
        seconds_until_it_ends(worker)
    assert "was silent for the grace period" in daemon.log()


def test_the_end_of_a_forked_child_is_no_news(daemon):
    with Client(daemon.gpu(), daemon.key) as client:
        watcher = the_watcher(client)
        client.ask("os.waitpid(os.fork() or os._exit(0), 0)")
        assert client.ask("copy")
        assert is_running(watcher)


def test_a_watcher_holds_nothing_of_the_programs(daemon):
    with Client(daemon.gpu(), daemon.key) as client:
        watcher = Path(f"/proc/{the_watcher(client)}")
        assert [os.readlink(each) for each in (watcher / "fd").iterdir()] == [
            "/memfd:vgpu-watcher (deleted)"
        ]
        assert os.readlink(watcher / "cwd") == "/"
        assert not (watcher / "environ").read_text()
        assert "python" not in (watcher / "maps").read_text()
        assert os.getsid(int(watcher.name)) != os.getsid(client.process.pid)


@pytest.mark.parametrize("is_subreaper", [0, 1])
def test_a_program_sees_no_child(daemon, is_subreaper):
    script = f"""
import contextlib, ctypes, os, signal
ctypes.CDLL(None).prctl(36, {is_subreaper})  # PR_SET_CHILD_SUBREAPER
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
assert ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
# A thread starts the watcher, through a process that only __WALL sees, and then closes its page.
def is_page(fd):
    with contextlib.suppress(FileNotFoundError):
        return "vgpu-watcher" in os.readlink(f"/proc/self/fd/{{fd}}")
while any(map(is_page, os.listdir("/proc/self/fd"))):
    pass
try:
    print(os.waitpid(-1, os.WNOHANG | 0x40000000))  # __WALL
except ChildProcessError:
    print(list(signal.sigpending()))
"""
    result = run(sys.executable, "-c", script, env=client_environment(daemon.gpu(), daemon.key))
    assert json.loads(output(result)) == []


def test_the_next_process_waits_for_a_dead_ones_place(host):  # noqa: F811
    host.reload(alice="clients = 1")
    with host.client(host.alice) as first:
        watcher = the_watcher(first)
        freeze(watcher)
        first.process.communicate("os._exit(0)\n")
        connection, greeting = visit(host.daemon.port)
        with connection:
            connection.sendall(request(host.alice, greeting))
            os.kill(watcher, signal.SIGCONT)
            assert receive(connection, 8) == bytes(8)
