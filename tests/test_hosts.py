# SPDX-License-Identifier: MIT
"""One program on several hosts, each in a network namespace. The GPUs are CPU devices."""

import functools
import os
import re
import select
import signal
import struct
import subprocess
import sys
import tempfile

import pytest

import harness
import test_nvml
from control import the_one_line
from faults import freeze
from harness import APPS, CONFORMANCE, ROOT, output
from network import DelayedLink, Network, separate

SCENE = [sys.executable, ROOT / "tests/hosts_client.py"]
COPY_SIZE = 64 << 20
RELAYED = "pass through this machine"
# A firewall's silence is waited out for a quarter of this, each way.
IMPATIENT = {"VGPU_CONNECT_TIMEOUT": "4"}


class Hosts:
    def __init__(self, network, *drivers, env=None):
        self.network = network
        self.machines = [network.machine() for _ in drivers]
        self.daemons = [
            network.daemon(machine, driver, env)
            for machine, driver in zip(self.machines, drivers, strict=True)
        ]
        self.gpus = [daemon.gpu(0) for daemon in self.daemons]

    def run(self, *command, **options):
        return self.network.run(*command, gpus=self.gpus, **options)

    def worker(self, index):
        (client,) = self.daemons[index].status()["hosts"][0]["clients"]
        return client["worker_pid"]

    def play(self, scene, env=None, link="tls", **actions):
        """Runs a scene of hosts_client.py to its end, and returns the lines that it logged."""
        command = [*self.network.wrapper(self.gpus, link), *SCENE, scene]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        with (
            tempfile.TemporaryFile() as log,
            subprocess.Popen(
                command, **pipes, stderr=log, env=harness.environment(env), start_new_session=True
            ) as process,
        ):
            try:
                while select.select([process.stdout], [], [], 60)[0]:
                    if not (word := process.stdout.readline().decode().strip()):
                        process.wait(60)
                        break
                    actions.pop(word)()
                    process.stdin.write(b"\n")
            finally:
                harness.kill(process)
            assert (process.returncode, list(actions)) == (0, []), harness.contents(log)
            return harness.contents(log).splitlines()

    def traffic_of_a_large_copy(self, **options):
        """Returns the bytes on the client's cable, and the lines logged."""
        marks = []

        def mark():
            marks.append(self.network.client.traffic())

        said = self.play("large_copy", before=mark, after=mark, **options)
        return marks[1] - marks[0], said


@pytest.fixture
def network(key):
    with Network(key) as network:
        yield network


@pytest.fixture(scope="module")
def three(key):
    with Network(key) as network:
        yield Hosts(network, "cpu", "cpu", "cpu")


def assert_cases_pass(result):
    assert re.search(r"cases: [1-9]\d* ok, 0 failed, 0 skipped", output(result))


def test_addresses_handles_and_kernels_of_several_hosts_stay_apart(three):
    cases = ["address.devices_*", "runtime.one_kernel_on_two_devices", "facts.a_bus_id_*", "peer.*"]
    assert_cases_pass(three.run(CONFORMANCE, *cases))


def test_visible_devices_chooses_among_hosts(three):
    uuids = output(three.run(APPS / "list_devices")).split()[1::2]
    assert len(set(uuids)) == 3
    chosen = three.run(APPS / "list_devices", env={"CUDA_VISIBLE_DEVICES": f"2,{uuids[0]}"})
    assert output(chosen) == f"0 {uuids[2]}\n1 {uuids[0]}\n"
    hidden = three.run(APPS / "list_devices", env={"CUDA_VISIBLE_DEVICES": ""})
    assert hidden.stdout == "CUDA_ERROR_NO_DEVICE\n"


def test_cuda_and_nvml_agree_on_gpus_that_are_all_distinct(three):
    nvml, cuda = test_nvml.inside(three, test_nvml.both_views)
    assert nvml == cuda
    assert len({gpu["uuid"] for gpu in nvml}) == len({gpu["bus"] for gpu in nvml}) == 3


def test_code_goes_only_to_the_hosts_that_run_it(network):
    hosts = Hosts(network, "cpu", "cpu", "cpu")
    assert_cases_pass(hosts.run(CONFORMANCE, "runtime.the_second_device_alone"))

    def calls(daemon):
        report = daemon.status()["hosts"][0]
        return not report["clients"] and report["totals"]["calls"] / report["totals"]["clients"]

    counts = [harness.wait_for(lambda d=d: calls(d), "the client to go") for d in hosts.daemons]
    assert counts[0] == counts[2] == 1  # the greeting
    assert counts[1] > 1


def test_a_large_copy_stays_off_the_clients_link(three):
    def sent():
        return three.daemons[0].status()["hosts"][0]["totals"]["peer_bytes"]

    before = sent()
    carried, said = three.traffic_of_a_large_copy()
    assert carried < COPY_SIZE * 0.001
    assert sent() - before == COPY_SIZE
    assert said == []


@pytest.mark.slow
def test_a_relayed_copy_crosses_the_clients_link_twice(three):
    carried, said = three.traffic_of_a_large_copy(env={"VGPU_PEER_LINK": " Relay\r\n"})
    assert 2 * COPY_SIZE < carried < 2.2 * COPY_SIZE
    assert said == []


@pytest.mark.slow
@pytest.mark.parametrize("way", ["auto", "relay"])
def test_copies_and_waits_keep_their_order_under_random_delays(network, way):
    hosts = Hosts(network, "cpu", "cpu", "cpu", env={"VGPU_CPU_STRESS": "1"})
    result = hosts.run(CONFORMANCE, "across.*", link="tcp", env={"VGPU_PEER_LINK": way})
    assert_cases_pass(result)
    assert RELAYED not in result.stderr


@pytest.mark.slow
def test_every_pair_of_sixteen_hosts_copies_directly(network):
    assert Hosts(network, *["cpu"] * 16).play("every_pair") == []


def test_hosts_that_cannot_meet_are_relayed_and_that_is_said_once(network):
    hosts = Hosts(network, "cpu", "cpu", "cpu")
    separate(*hosts.machines[:2])
    hosts.machines[0].ip(f"route add prohibit {hosts.machines[2].address}")
    hosts.machines[2].ip(f"route add prohibit {hosts.machines[0].address}")
    (line,) = hosts.play("every_pair", env=IMPATIENT)
    assert RELAYED in line
    assert all(daemon.address in line for daemon in hosts.daemons[:2])


def test_a_host_that_is_known_as_localhost_calls_the_other(network):
    hosts = Hosts(network, "cpu")
    with harness.Daemon(network.key, prefix=network.client.prefix) as local:
        hosts.gpus.append(local.gpu())
        assert hosts.play("every_pair") == []


def test_hosts_meet_on_a_network_of_their_own_if_told_to(network):
    hosts = Hosts(network)
    hosts.machines = first, second = [network.machine(), network.machine()]
    separate(first, second)
    first.ip(f"link add name fast type veth peer name fast netns {second.pid}")
    for number, machine in enumerate(hosts.machines, 1):
        machine.ip(f"address add 10.78.0.{number}/24 dev fast", "link set fast up")
        daemon = network.daemon(machine, env={"VGPU_PEER_ADDRESS": f" 10.78.0.{number}\r\n"})
        hosts.gpus.append(daemon.gpu())
    assert hosts.play("every_pair") == []


def test_a_relay_is_queued_too(three):
    cases = ["across.queued_*", "across.a_w*", "across.any_*", "across.large_*"]
    assert_cases_pass(three.run(CONFORMANCE, *cases, env={"VGPU_PEER_LINK": "relay"}))


def test_three_hosts_form_no_cycle_of_waits_with_one_queue_each(three):
    cases = ["across.any_*", "across.random_*", "across.threads_*"]
    assert_cases_pass(three.run(CONFORMANCE, *cases, env={"CUDA_DEVICE_MAX_CONNECTIONS": "1"}))


@pytest.mark.slow
def test_copies_that_overflow_the_drivers_queues_pass_each_other(three):
    assert three.play("head_on", link="tcp") == []


def test_asking_for_rdma_without_it_gives_tls_and_says_so(three):
    (line,) = three.play("every_pair", env={"VGPU_PEER_LINK": "rdma"})
    assert "go by TLS" in line


def test_a_misspelt_way_is_refused(three):
    result = three.run(APPS / "list_devices", env={"VGPU_PEER_LINK": "tcp"})
    assert "auto, rdma, tls or relay" in the_one_line(result)


def test_a_stopped_host_stalls_no_other(network):
    hosts = Hosts(network, "cpu:2", "cpu", "cpu")
    hosts.gpus.append(hosts.daemons[0].gpu(1))
    actions = {
        "stop": lambda: freeze(hosts.worker(0)),
        "continue": lambda: os.kill(hosts.worker(0), signal.SIGCONT),
    }
    assert hosts.play("one_stopped", **actions) == []


BLOCKING_CALLS = (
    "synchronization allocation download context_destroy sharing host_free unsafe_in_capture"
    " last_capture log_callback get_function library_unload"
)


def test_a_host_that_stops_inside_a_call_holds_no_lock_that_another_needs(network):
    hosts = Hosts(network, "cpu", "cpu")
    worker = functools.cache(lambda: hosts.worker(0))
    actions = {}
    for call in BLOCKING_CALLS.split():
        actions[f"stop_{call}"] = lambda: freeze(worker())
        actions[f"continue_{call}"] = lambda: os.kill(worker(), signal.SIGCONT)
    assert hosts.play("stopped_in_each", {"CALLS": BLOCKING_CALLS}, **actions) == []


def test_a_user_objects_destructor_holds_up_no_reply(three):
    assert three.play("slow_destructor") == []


def stop_then_kill(hosts):
    return {
        "stop": lambda: freeze(hosts.worker(0)),
        "kill": lambda: os.kill(hosts.worker(0), signal.SIGKILL),
    }


@pytest.mark.parametrize("way", ["auto", "relay"])
def test_a_host_that_dies_fails_what_waits_for_it_and_no_more(network, way):
    hosts = Hosts(network, "cpu", "cpu")
    env = {"VGPU_PEER_LINK": way}
    said = hosts.play("one_killed", env, **stop_then_kill(hosts))
    assert sum(f"lost the GPUs of {hosts.daemons[0].address}" in line for line in said) == 1


@pytest.mark.parametrize("way", ["auto", "relay"])
def test_a_fault_on_one_host_fails_what_waits_for_it_and_no_more(three, way):
    said = three.play("one_faults", {"VGPU_PEER_LINK": way})
    assert not any("lost" in line for line in said)


def test_a_stream_that_failed_writes_no_flag_even_where_kernels_reach_the_program(start_daemon):
    daemons = [start_daemon(), start_daemon()]
    output(daemons[0].run(*SCENE, "one_faults", link="shm", gpus=[d.gpu() for d in daemons]))


def test_a_copy_fails_when_its_link_breaks_and_the_next_gets_another(network):
    hosts = Hosts(network, "cpu", "cpu")
    first, second = hosts.machines

    def part():
        """The first host's packets go to a machine that knows of no connection, and resets it."""
        impostor = network.machine()
        impostor.ip(f"address add {second.address}/32 dev eth0")
        first.ip(f"route add {second.address} via {impostor.address}")

    said = hosts.play("parted", IMPATIENT, part=part)
    assert "a copy between hosts failed" in said[0]
    assert sum(RELAYED in line for line in said) == 1
    assert len(said) == 3  # one for each context that failed


class Features:
    """A link's filter that rewrites the features in the client's first call, on plain tcp."""

    # A frame of calls from offset 0, then the header of a waited HELLO.
    FIRST_CALL = re.compile(rb"\A\x01\0\0\0.{4}\0{16}.{4}\x01\0\x01\0\0{8}(.{8})", re.DOTALL)

    def __init__(self, offer):
        self.offer, self.wanted, self.agreed = offer, None, None

    def __call__(self, data, to_daemon):
        if to_daemon and self.wanted is None and (match := self.FIRST_CALL.match(data)):
            (self.wanted,) = struct.unpack("<Q", match[1])
            offer = struct.pack("<Q", self.offer(self.wanted))
            return data[: match.start(1)] + offer + data[match.end(1) :]
        if not to_daemon and self.wanted is not None and self.agreed is None:
            (self.agreed,) = struct.unpack_from("<Q", data, 24)
        return data


def run_with_features(daemons, offer, *command):
    """The second host hears another offer than the client made."""
    features = Features(offer)
    with DelayedLink(daemons[1].port, on_data=features) as link:
        return features, daemons[0].run(*command, gpus=[daemons[0].gpu(), link.gpu()])


def test_a_host_that_agrees_to_no_feature_works_beside_one_that_does(daemon, start_daemon):
    """Which is also an older client, as the host sees it."""
    features, result = run_with_features(
        [daemon, start_daemon()], lambda _: 0, *SCENE, "every_pair"
    )
    output(result)
    assert (features.wanted & 3, features.agreed) == (3, 0)
    (line,) = result.stderr.splitlines()
    assert RELAYED in line
    assert "vgpuctl doctor" in line


def test_a_host_agrees_to_no_feature_of_a_newer_client(daemon, start_daemon):
    future = 0xFFFF << 48
    features, result = run_with_features(
        [daemon, start_daemon()], lambda wanted: wanted | future, *SCENE, "every_pair"
    )
    assert (output(result), result.stderr) == ("", "")
    assert features.agreed & (future | 3) == 3


@pytest.mark.slow
@pytest.mark.parametrize("lacking", [0, 1])
def test_with_a_host_whose_streams_cannot_wait_the_caller_does(
    daemon, start_with_host_gates, lacking
):
    gpus = [daemon.gpu()]
    gpus.insert(lacking, start_with_host_gates().gpu())
    cases = ["across.a*", "across.large_*", "across.the_default_*", "across.threads_*"]
    assert_cases_pass(daemon.run(CONFORMANCE, *cases, gpus=gpus))


def test_a_host_that_is_set_to_meet_no_other_is_relayed(daemon, start_daemon):
    closed = start_daemon(env={"VGPU_PEER_LINK": "relay"})
    result = daemon.run(
        CONFORMANCE, "across.queued_copy_reads_*", gpus=[daemon.gpu(), closed.gpu()]
    )
    assert_cases_pass(result)
    assert f"{closed.address} makes no direct copies" in result.stderr
