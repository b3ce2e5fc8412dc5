# SPDX-License-Identifier: MIT
"""libvgpu-mpi, on the CPU device. The cases of mpi-check compare each call with plain MPI's."""

import os
import re
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import mpi_job
from harness import BUILD, OLDER_DRIVER, OLDER_SETTINGS, ROOT, output, run, wait_for
from mpi_job import CHECK, LIBMPI, TUNE, figures, local_gpu, write_table

MIB = 1 << 20


@pytest.fixture
def check(tmp_path):
    """Runs cases with a rank on each of `gpus`, and returns what the ranks counted."""

    def run_cases(gpus, *cases, **env):
        table = write_table(tmp_path / "table", 30)
        return figures(mpi_job.run(gpus, CHECK, *cases, env={**table, **env}))

    return run_cases


@pytest.fixture
def two_hosts(daemon, start_daemon):
    return [daemon.wrapper(), start_daemon().wrapper("tls")]


def paced(factor):
    return {"VGPU_CPU_PACE": str(factor), "VGPU_CPU_ID": uuid.uuid4().hex}


@pytest.mark.parametrize("ranks", [1, 2, 8])
def test_collectives_on_a_local_gpu(check, ranks):
    counted = check([local_gpu()] * ranks, f"sample={ranks},80", VGPU_CPU_STRESS=str(ranks))
    assert counted["sample.gpu_collectives"] > 40 * ranks
    assert counted["sample.shadow_bytes"] == 0
    assert (counted["sample.staged_bytes"] > 0) == (ranks > 1)


def test_collectives_across_two_hosts(check, two_hosts):
    gpus = [two_hosts[host] for host in (0, 1, 1, 0, 1)]
    counted = check(gpus, "sum=1", "sample=5,120")
    assert counted["sum.groups_led"] == 2
    assert counted["sample.gpu_collectives"] > 60 * len(gpus)
    assert counted["sample.exchanged_bytes"] > 0
    assert counted["sample.shadow_bytes"] == 0


def test_reductions_run_on_the_gpu_of_an_older_driver(check, start_daemon):
    older = start_daemon(OLDER_DRIVER, OLDER_SETTINGS)
    counted = check([older.wrapper()] * 2, "sample=2,20")
    assert counted["sample.gpu_collectives"] > 0
    assert counted["sample.shadow_bytes"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("ranks", range(1, 9), ids="{}-ranks".format)
@pytest.mark.parametrize("hosts", [2, 1, 0], ids=["two-hosts", "one-host", "local"])
def test_matrix(start_daemon, tmp_path, hosts, ranks):
    choosers = 4  # dynamic, static, IPC and staged
    gpus = [start_daemon().wrapper() for _ in range(hosts)] or [local_gpu()]
    job = mpi_job.run(
        (gpus * ranks)[:ranks],
        CHECK,
        f"matrix=1,{64 << 10},{choosers}",
        env=write_table(tmp_path / "table", 30),
        timeout=1800,
    )
    counted = figures(job)
    # Of 18 small trials and a large one, the 6 that have no data are left to MPI.
    assert counted["matrix.gpu_collectives"] == 8 * choosers * 13 * ranks
    assert counted["matrix.shadow_bytes"] == 0
    assert (counted["matrix.exchanged_bytes"] > 0) == (min(hosts, ranks) == 2)


def test_collectives_that_take_several_rounds(check, two_hosts):
    counted = check([*two_hosts, two_hosts[0]], "traffic=40,1")
    assert counted["traffic.kernels"] == 2
    assert counted["traffic.exchanged_bytes"] == 2 * 40 * MIB


def test_the_gpus_of_one_host_form_one_group(check, start_daemon):
    counted = check([start_daemon("cpu:2").wrapper()] * 3, "sum=1000", "sample=6,24")
    assert (counted["sum.groups_led"], counted["sum.exchanged_bytes"]) == (1, 0)


def test_ranks_that_share_no_memory_still_share_a_remote_gpu(check, daemon):
    as_user = ["--map-current-user"] if os.geteuid() else []
    apart = ["unshare", *as_user, "--pid", "--fork", "--kill-child", "--mount-proc"]
    gpus = [daemon.wrapper(), [*apart, *daemon.wrapper()]]
    counted = check(gpus, "traffic=1,1", VGPU_MPI_CHOOSER="staged")
    assert (counted["traffic.groups_led"], counted["traffic.staged_bytes"]) == (1, 0)


def test_every_type_and_operation(check):
    counted = check([local_gpu()] * 3, "types")
    assert counted["types.kernels"] > 250
    assert counted["types.host_collectives"] == 3  # each rank's long double


@pytest.mark.parametrize("where", ["local", "remote"])
def test_other_calls_are_staged_or_refused(check, daemon, where):
    gpu = local_gpu() if where == "local" else daemon.wrapper()
    counted = check([gpu] * 3, "hosts_only", "shadowed", "messages", "refusals", "threads", "life")
    assert counted["shadowed.shadow_bytes"] > 0
    assert counted["messages.shadow_bytes"] > 0


def test_a_refusal_ends_a_job_with_no_handler():
    result = mpi_job.run([local_gpu()], CHECK, "unhandled")
    assert result.returncode != 0
    assert "MPI_Recv_init cannot take a device buffer" in result.stderr


def test_sums_do_not_depend_on_the_path(check):
    count, ranks = 1 << 16, 3
    moved = 2 * ranks * 4 * count
    # Only a paced GPU is sure to be slow enough for the dynamic chooser to divide a block.
    choosers = {"IPC": {}, " Static\r\n": paced(1000), "dynamic": paced(4000), "staged": {}}
    runs = {
        chooser: check([local_gpu()] * ranks, f"sum={count}", VGPU_MPI_CHOOSER=chooser, **env)
        for chooser, env in choosers.items()
    }
    assert len({counted["sum.hash"] for counted in runs.values()}) == 1
    assert runs["IPC"]["sum.unlike_rank_order"] == 0 < runs["IPC"]["sum.unlike_another_order"]

    ipc, static, dynamic, staged = (counted["sum.staged_bytes"] for counted in runs.values())
    assert (ipc, staged) == (0, moved)
    assert static == pytest.approx(0.3 * moved, rel=0.01)
    assert 0 < dynamic < moved / 4
    assert {c["sum.ipc_bytes"] + c["sum.staged_bytes"] for c in runs.values()} == {moved}


def test_sums_across_hosts_do_not_depend_on_the_path(check, two_hosts):
    runs = [check(two_hosts * 2, "sum=9999", VGPU_MPI_CHOOSER=name) for name in ("ipc", "staged")]
    assert runs[0]["sum.hash"] == runs[1]["sum.hash"]
    assert runs[0]["sum.staged_bytes"] == 0 < runs[1]["sum.staged_bytes"]


def test_the_dynamic_chooser_mixes_correctly_in_every_collective(check):
    counted = check([local_gpu()] * 2, "matrix=0,192,1", **paced(6000))
    assert counted["matrix.staged_bytes"] > 0


def test_an_allreduce_stays_on_the_remote_gpu(check, start_daemon):
    daemon, ranks, block = start_daemon(), 4, 16 * MIB

    def carried():
        totals = daemon.status()["hosts"][0]["totals"]
        return totals["stream_bytes"] + totals["window_bytes"]

    check([daemon.wrapper()] * ranks, "traffic=16,1", VGPU_MPI_CHOOSER="static")
    with_one = carried()
    check([daemon.wrapper()] * ranks, "traffic=16,4", VGPU_MPI_CHOOSER="dynamic")
    with_four = carried() - with_one
    print(f"a job with one allreduce: {with_one} bytes; with four: {with_four}")
    assert 0 < with_four < 0.01 * 4 * ranks * block  # the whole job, with the timing of the paths
    assert abs(with_four - with_one) / 3 < 0.01 * block  # one allreduce, on all links together


def test_without_room_for_a_workspace_collectives_go_through_the_host(tmp_path):
    env = {"VGPU_CPU_MEMORY": "40"}
    result = mpi_job.run([local_gpu()] * 2, CHECK, "traffic=8,2", env=env)
    assert figures(result)["traffic.host_collectives"] == 4
    assert result.stderr.count("cannot allocate 64 MiB for collectives") == 2


@pytest.mark.parametrize("rank", [0, 2])
def test_a_fault_on_one_gpu_fails_the_collective_everywhere(check, two_hosts, rank):
    assert check([*two_hosts, two_hosts[0]], f"fault={rank}")["fault.gpu_collectives"] == 6


def shared_memory():
    """What this library or Open MPI has named. Memory with no name goes with its processes."""
    return {name for name in os.listdir("/dev/shm") if re.search("mpi|segment", name)}


def processes_with(marker):
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        try:
            found += [path] if marker.encode() in path.read_bytes() else []
        except OSError:
            continue
    return found


@pytest.mark.parametrize("rank", [0, 2], ids=["leader", "member"])
def test_a_rank_that_dies_ends_the_job_and_leaves_nothing(start_daemon, rank):
    daemon, marker, before = start_daemon(), uuid.uuid4().hex, shared_memory()
    env = {"VGPU_MPI_CHOOSER": "50%", "MARKER": marker}
    result = mpi_job.run([daemon.wrapper()] * 3, CHECK, f"death={rank}", env=env)
    assert result.returncode == 128 + 9
    wait_for(lambda: not processes_with(marker), "the other ranks to end")
    wait_for(lambda: not daemon.status()["hosts"][0]["clients"], "the workers to end")
    wait_for(lambda: shared_memory() <= before, "shared memory to go")


def test_a_host_that_dies_ends_the_job_with_an_error(start_daemon):
    daemon = start_daemon(options=["--grace", "1"])
    with ThreadPoolExecutor() as pool:
        endless = pool.submit(mpi_job.run, [daemon.wrapper()] * 2, CHECK, "death=-1")
        wait_for(lambda: daemon.status()["hosts"][0]["totals"]["calls"] > 500, "some collectives")
        daemon.process.terminate()
    assert endless.result().returncode != 0
    assert (
        "allreduce failed on a rank's GPU: CUDA_ERROR_DEVICE_UNAVAILABLE" in endless.result().stderr
    )


def test_the_example_runs_preloaded_as_the_manual_says(daemon):
    preload = ["env", f"LD_PRELOAD={LIBMPI}"]
    program = BUILD / "examples/mpi/pi"
    result = mpi_job.run([daemon.wrapper()] * 4, *preload, program, env={"VGPU_MPI_VERBOSE": "1"})
    assert output(result) == "pi is about 3.14, say 4 ranks\n"
    assert output(result) in (ROOT / "Documentation/mpi.md").read_text()
    assert re.search(r"rank 0 leads 4 of 4 ranks: IPC .* \(left out\)", result.stderr)
    assert result.stderr.count(": gpu_collectives=1 host_collectives=0 shadow_bytes=0") == 4


def test_the_library_needs_no_driver_and_exports_only_its_calls():
    needed = re.findall(r"NEEDED.*\[(\w+)", output(run("readelf", "--dynamic", LIBMPI)))
    assert set(needed) - {"ld"} == {"libmpi", "libc"}
    names = output(run("nm", "--dynamic", "--defined-only", "--format=just-symbols", LIBMPI))
    own = [name for name in names.split() if not re.match("MPIX?_", name)]
    assert own == ["vgpu_mpi_choose", "vgpu_mpi_counter"]


def test_tuning_writes_a_table_that_jobs_read(check, tmp_path):
    path = tmp_path / "tuned"
    path.write_text("an old and damaged table")
    options = ["--collective", "Allgather", "--max-size", "64", "--runs", "1", path]
    env = {"VGPU_MPI_TABLE": str(path)}
    output(mpi_job.run([local_gpu()] * 3, TUNE, *options, env=env))
    rows = [line.split()[:3] for line in path.read_text().splitlines()[2:-1]]
    assert rows == [["allgather", r, size] for r in "23" for size in ("16384", "65536")]
    assert check([local_gpu()] * 2, "sum=1", **env)["sum.gpu_collectives"] == 2


def test_tuning_needs_ranks_that_share_a_gpu(two_hosts, tmp_path):
    result = mpi_job.run(two_hosts, TUNE, tmp_path / "table")
    assert result.returncode == 2
    assert "ranks that share a GPU" in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_damaged_table_stops_the_job(tmp_path):
    path = tmp_path / "table"
    path.write_text("vgpu-mpi-table 1\n\nbcast 2 0 101\nend\n")
    result = mpi_job.run([local_gpu()] * 2, CHECK, "sum=1", env={"VGPU_MPI_TABLE": str(path)})
    assert (result.returncode, result.stdout) == (1, "")
    assert f'{path}:3: percent is "101"' in result.stderr


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("VGPU_MPI_CHOOSER", "fastest", 'VGPU_MPI_CHOOSER is "fastest"'),
        ("VGPU_MPI_CHOOSER", "101%", "0% to 100%"),
        ("VGPU_MPI_CHOOSER", "static", "needs a table"),
        ("VGPU_MPI_TABLE", "/nonexistent", "/nonexistent: No such file"),
        ("VGPU_MPI_TABLE", "/", "Is a directory"),
        ("VGPU_MPI_TABLE", "/dev/zero", "over 1 MiB"),
        ("VGPU_MPI_VERBOSE", "2", "0 or 1"),
    ],
)
def test_a_bad_variable_is_named(name, value, words):
    result = run(*local_gpu(), CHECK, env={**mpi_job.SETTINGS, name: value})
    assert result.returncode == 1
    assert words in result.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ([], 2, "name one file"),
        (["--collective", "scan", "t"], 2, '"scan" is not one of'),
        (["--runs", "0", "t"], 2, '--runs is "0"'),
        (["--max-size", "1M", "t"], 2, '--max-size is "1M"'),
        (["--check", "/dev/null"], 1, "/dev/null:1: the table is cut short"),
    ],
)
def test_a_mistake_in_tuning_is_named(arguments, status, words):
    result = run(*local_gpu(), TUNE, *arguments)
    assert result.returncode == status
    assert words in result.stderr
