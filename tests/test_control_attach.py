# SPDX-License-Identifier: MIT
"""What vgpuctl and the handshake do with real nodes. One kernel is enough for these."""

import json

import pytest
from guest import KEY, PATIENCE, Guest, as_user

from control import complaints, the_one_line
from harness import APPS

pytestmark = pytest.mark.vm

ATTACH = f"vgpuctl attach --key {KEY}"
USE_THE_GPUS = as_user([APPS / "list_devices"])


@pytest.fixture(scope="module")
def booted():
    with Guest("6.12") as guest:
        guest.add_adapter()
        guest.load_module()
        guest.install_library()
        guest.start_daemon("cpu:2")
        yield guest


@pytest.fixture
def guest(booted):
    yield booted
    booted.must("rmmod vgpu")
    booted.load_module()


def nodes(guest):
    return json.loads(guest.must("vgpuctl list --json"))["devices"]


def with_second_daemon(guest, script, key=KEY, count=2, options=""):
    """Runs `script` while another daemon listens on loopback, which has no RDMA device."""
    daemon = f"vgpud --quiet --key {key} --listen 127.0.0.1 --driver cpu:{count} {options}"
    return guest.run(
        "rm -f /run/ready; mkfifo /run/ready\n"
        f"{daemon} >/run/ready 2>/dev/null &\n"
        "trap 'kill $!; wait' EXIT\n"
        f"read line </run/ready\n{script}"
    )


def test_attach_list_and_detach_agree(guest):
    assert json.loads(guest.must("vgpuctl status --json")) == {"hosts": [], "devices": []}
    made = json.loads(guest.must(f"{ATTACH} --json {guest.address}:1 {guest.address}:0"))["devices"]
    assert made == nodes(guest)
    assert [(node["index"], node["ordinal"]) for node in made] == [(0, 0), (1, 1)]
    assert (made[0]["host"], made[0]["mode"]) == (f"{guest.address}:8478", "0666")

    row = guest.must(as_user(["vgpuctl", "list"])).splitlines()[2].split()
    assert row[:5] == ["/dev/vgpu1", f"{guest.address}:8478", "1", "rdma", made[1]["uuid"]]
    assert "DOORBELLS" in guest.must(as_user(["vgpuctl", "status"]))

    assert "/dev/vgpu5 is not attached" in the_one_line(guest.run("vgpuctl detach 0 5"))
    assert json.loads(guest.must("vgpuctl detach --json /dev/vgpu1 0 1"))["devices"] == made[::-1]
    assert nodes(guest) == []


def test_a_gpu_that_is_attached_already_undoes_the_whole_command(guest):
    guest.attach(f"{guest.address}:1")
    assert "attached already" in the_one_line(guest.run(f"{ATTACH} {guest.address}:all"))
    assert [node["ordinal"] for node in nodes(guest)] == [1]


def test_gpus_of_one_host_with_different_links_share_tls(guest):
    guest.attach(f"{guest.address}:0", "--link rdma")
    guest.attach(f"{guest.address}:1", "--link tcp")
    listed = guest.must(as_user(["vgpuctl", "run", "--", APPS / "list_devices"]))
    assert listed.split()[1::2] == [node["uuid"] for node in nodes(guest)]
    assert [node["counters"]["doorbells"] for node in nodes(guest)] == [0, 0]


def test_a_host_without_rdma_is_named(guest):
    result = with_second_daemon(guest, f"{ATTACH} --link rdma 127.0.0.1:0")
    assert "127.0.0.1:8478 has no RDMA device" in the_one_line(result)
    assert nodes(guest) == []


def test_restore_attaches_what_is_missing_whatever_else_fails(guest):
    text = (
        "[attach]\ngpu = 127.0.0.1:0\nkey = absent.key\n"
        f"[attach]\ngpu = 127.0.0.1:0\ngpu = {guest.address}:1\nkey = {KEY}\ngroup = 7\n"
        f"[Attach]\r\n  GPU = {guest.address}:all # the rest\r\nkey = vgpu.key\r\nlink = TLS\r\n"
    )
    restore = "vgpuctl restore --config /run/attachments.conf"
    first = guest.run(f"printf '{text}' >/run/attachments.conf\n{restore}")
    assert (first.returncode, first.stdout) == (1, "/dev/vgpu1\n/dev/vgpu2\n")
    no_key, dead = first.stderr.splitlines()
    assert "attachments.conf:1: cannot open the key file /run/absent.key" in no_key
    assert "attachments.conf:4: " in dead
    assert "127.0.0.1:8478" in dead
    made = [(node["ordinal"], node["link"], node["mode"], node["gid"]) for node in nodes(guest)]
    assert made[1:] == [(1, "rdma", "0660", 7), (0, "tls", "0666", 0)]

    again = with_second_daemon(guest, f"sed -i 1,3d /run/attachments.conf\n{restore}\n{restore}")
    assert (again.returncode, again.stdout, again.stderr) == (0, "/dev/vgpu0\n", "")


def restoring(gpus):
    return (
        f"printf '[attach]\\ngpu = {gpus}\\nkey = {KEY}\\n' >/run/attachments.conf\n"
        "vgpuctl restore --config /run/attachments.conf"
    )


@pytest.mark.slow
def test_a_host_that_is_down_at_boot_changes_no_number(guest):
    restore = restoring(f"127.0.0.1:1, 127.0.0.1:0, {guest.address}:0")
    guest.attach(f"{guest.address}:1")
    assert [guest.run(restore).stdout for _ in range(2)] == ["/dev/vgpu3\n", ""]
    assert [node["placeholder"] for node in nodes(guest)] == [False, True, True, False]
    chosen = guest.run(as_user(["env", "CUDA_VISIBLE_DEVICES=3", PATIENCE, APPS / "list_devices"]))
    assert chosen.stdout == f"0 {nodes(guest)[3]['uuid']}\n"
    assert "/dev/vgpu1 is a placeholder" in chosen.stderr

    guest.must("vgpuctl detach 0")
    assert with_second_daemon(guest, restore).stdout == "/dev/vgpu1\n/dev/vgpu2\n"
    assert [(node["ordinal"], node["placeholder"]) for node in nodes(guest)] == [
        (ordinal, False) for ordinal in (0, 1, 0)
    ]
    assert (guest.run(restore).returncode, len(nodes(guest))) == (1, 3)


@pytest.mark.slow
def test_later_gpus_wait_for_a_host_whose_count_is_unknown(guest):
    restore = restoring(f"127.0.0.1:all, {guest.address}:0")
    assert "wait for their numbers, since only 127.0.0.1:8478" in guest.run(restore).stderr
    assert nodes(guest) == []
    assert with_second_daemon(guest, restore).returncode == 0
    guest.must("vgpuctl detach 2")
    assert guest.run(restore).stdout == "/dev/vgpu2\n"


def test_attach_and_run_pick_among_gpus(guest):
    pick = f"{ATTACH} --pick 1 {guest.address}"
    assert guest.must(f"{pick}\n{pick}") == "/dev/vgpu0\n/dev/vgpu1\n"
    assert "has 0 of the 1 GPUs" in the_one_line(guest.run(pick))

    run = ["vgpuctl", "run", "--pick=1", "printenv", "CUDA_VISIBLE_DEVICES"]
    assert guest.must(as_user(["env", PATIENCE, *run])) == f"{nodes(guest)[0]['uuid']}\n"


def test_doctor_names_each_fault_of_the_kernel_path(guest):
    def doctor(before=""):
        command = as_user(["env", PATIENCE, "vgpuctl", "doctor", "--json"])
        found = complaints(guest.run(f"{before}\n{command}"))
        found.pop("latency", None)  # emulation is slow
        return found

    assert "sudo modprobe vgpu" in doctor("rmmod vgpu")["module"]
    guest.load_module()
    assert "no GPU is attached" in doctor()["module"]
    guest.attach(f"{guest.address}:0", "--link rdma --mode 600")
    assert "join the group" in doctor()["module"]
    guest.attach(f"{guest.address}:1")
    assert "only 1 of the 2 nodes" in doctor()["module"]
    assert doctor("chmod 666 /dev/vgpu0") == {}
    assert "the limit is 64 KiB" in doctor("ulimit -l 64")["memlock"]
    try:
        assert "has no RDMA device" in doctor("rdma link delete rxe0")["rdma"]
    finally:
        guest.add_adapter()
    assert doctor() == {}


def test_only_the_operator_may_drain(guest):
    drain = ["vgpuctl", "drain", "--socket", "/run/control"]
    refused = with_second_daemon(guest, as_user(drain), options="--socket /run/control")
    assert "use sudo" in the_one_line(refused)


# Last, since it renames the guest.
def test_an_attachment_outlasts_a_restart_and_explains_what_else_changed(guest):
    assert with_second_daemon(guest, f"{ATTACH} 127.0.0.1:1").stdout == "/dev/vgpu0\n"
    assert with_second_daemon(guest, USE_THE_GPUS).stdout == f"0 {nodes(guest)[0]['uuid']}\n"

    fewer = with_second_daemon(guest, USE_THE_GPUS, count=1)
    assert "no longer has GPU-" in the_one_line(fewer)

    guest.must("vgpuctl keygen /run/new.key")
    rekeyed = with_second_daemon(guest, USE_THE_GPUS, key="/run/new.key")
    assert "refused the key given at attach" in the_one_line(rekeyed)

    guest.must("echo renamed >/proc/sys/kernel/hostname")
    assert "has been renamed" in the_one_line(with_second_daemon(guest, USE_THE_GPUS))
