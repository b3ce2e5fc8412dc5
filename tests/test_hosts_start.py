# SPDX-License-Identifier: MIT
"""A program's start with many hosts: they are met all at once, and a stuck one is given up."""

import contextlib
import json
import threading

import pytest

from control import CLIENT
from harness import APPS, Daemon, output
from network import Answers, DelayedLink

HOSTS = 16
# The greeting, the verdict, TLS, the welcome, and the reply to the first call.
ANSWERS = 5


@pytest.fixture(scope="module")
def daemons(key):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(Daemon(key)) for _ in range(HOSTS)]


@pytest.mark.parametrize("count", [1, HOSTS])
def test_sixteen_hosts_take_the_round_trips_of_one(daemons, link, count):
    """No link delivers an answer until every link has one, so nothing may be done in turn."""
    together = threading.Barrier(count, timeout=30)
    answers = [Answers(lambda _: together.wait()) for _ in range(count)]
    with contextlib.ExitStack() as stack:
        gpus = [
            stack.enter_context(DelayedLink(daemon.port, 0.005, each)).gpu()
            for daemon, each in zip(daemons, answers, strict=False)
        ]
        result = daemons[0].run(*CLIENT, link=link, gpus=gpus, env={"VGPU_CONNECT_TIMEOUT": "60"})
    assert len(set(json.loads(output(result)))) == count
    assert [each.count for each in answers] == [ANSWERS] * count


def test_sixteen_hosts_are_one_space_of_ordinals(daemons):
    gpus = [daemon.gpu() for daemon in daemons]
    listed = output(daemons[0].run(APPS / "list_devices", gpus=gpus)).split()
    assert listed[::2] == [str(ordinal) for ordinal in range(HOSTS)]
    assert listed[1::2] == [daemon.status()["hosts"][0]["gpus"][0]["uuid"] for daemon in daemons]


@pytest.mark.slow
def test_a_host_whose_driver_never_starts_keeps_its_place(daemons):
    over = threading.Event()
    stuck = Answers(lambda count: count < ANSWERS or over.wait(60))
    with DelayedLink(daemons[0].port, on_data=stuck) as link:
        gpus = [link.gpu(), daemons[1].gpu()]
        result = daemons[0].run(*CLIENT, gpus=gpus, env={"VGPU_CONNECT_TIMEOUT": "1"})
        over.set()
    assert json.loads(output(result)) == [
        daemon.status()["hosts"][0]["gpus"][0]["uuid"] for daemon in daemons[:2]
    ]
    (line,) = result.stderr.splitlines()
    assert link.address in line
