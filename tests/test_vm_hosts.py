# SPDX-License-Identifier: MIT
"""Two hosts over RDMA: each guest is one, and the first is the client too. It is Soft-RoCE."""

import json
import re
import shlex

import pytest
from guest import KEY

import test_nvml
from harness import APPS, CONFORMANCE, output
from test_random_programs import ASKED, RANDOM_PROGRAMS, batches, direct
from test_vm import COPY_SIZE, detach_all, devices, patiently, status

pytestmark = pytest.mark.vm


@pytest.fixture(scope="module")
def client(guests):
    client, other = guests.values()
    client.must(
        f"umask 077; printf %s {shlex.quote(other.must(f'cat {KEY}'))} >/run/other-host.key"
    )
    client.attach(f"{client.address}:0")
    client.attach(f"{other.address}:0", key="/run/other-host.key")
    yield client
    detach_all(client)


def run_cases(client, *patterns):
    result = client.run(patiently(CONFORMANCE, *patterns), timeout=900)
    assert re.search(r"cases: [1-9]\d* ok, 0 failed, 0 skipped", output(result))
    assert result.stderr == ""


def test_a_large_copy_goes_from_host_to_host_by_rdma(client):
    def counts():
        now = status(client)
        links = [device["counters"] for device in now["devices"]]
        carried = sum(link["ring_bytes"] + link["window_bytes"] for link in links)
        return carried, sum(host["totals"]["peer_window_bytes"] for host in now["hosts"])

    before = counts()
    run_cases(client, "across.sixty_four_mib_arrive")
    carried, written = (after - earlier for after, earlier in zip(counts(), before, strict=True))
    assert 0 < carried < COPY_SIZE * 0.01
    assert written == COPY_SIZE


def test_hosts_share_no_address_and_keep_their_order(client):
    run_cases(client, "address.devices_share_no_address", "across.a_word_goes_*")


def test_random_programs_read_the_same_bytes_as_directly(client):
    for seeds in batches(ASKED or 10):
        command = patiently(RANDOM_PROGRAMS, "--patience", "300", *seeds)
        assert client.must(command, timeout=600 + 30 * int(seeds[1])) == direct(seeds)


@pytest.mark.slow
def test_one_kernel_runs_on_both_and_copies_of_any_size_are_exact(client):
    run_cases(client, "runtime.one_kernel_on_two_devices", "across.sizes_*", "peer.boxes_*")


@pytest.mark.slow
def test_cuda_and_nvml_agree_on_gpus_that_are_distinct(client):
    nvml, cuda = json.loads(client.must(shlex.join(test_nvml.command(test_nvml.both_views))))
    assert nvml == cuda
    assert len({gpu["uuid"] for gpu in nvml}) == len({gpu["bus"] for gpu in nvml}) == 2


def test_visible_devices_chooses_among_attached_hosts(client):
    first, second = (device["uuid"] for device in devices(client))
    listed = client.must(patiently(f"CUDA_VISIBLE_DEVICES=1,{first}", APPS / "list_devices"))
    assert listed == f"0 {second}\n1 {first}\n"
