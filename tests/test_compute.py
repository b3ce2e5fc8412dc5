# SPDX-License-Identifier: MIT
"""The compute library, on up to four GPUs of two hosts. Its cases are in apps/compute/."""

import math
import os
import re
import shlex

import pytest

import harness
from harness import BUILD, ROOT, TOOLKIT, library_path, output, run

PROGRAM = BUILD / os.environ.get("VGPU_TEST_COMPUTE", "tests/apps/compute")
EXAMPLES = BUILD / "examples/compute"
LIBRARY = BUILD / "lib/libvgpu-compute.so.1"
NVRTC = library_path(TOOLKIT / "lib64")
ROUNDS = int(os.environ.get("VGPU_TEST_ROUNDS", "24"))
SMALL = {"VGPU_CPU_MEMORY": "8"}
CASES = [
    name
    for path in sorted(ROOT.glob("tests/apps/compute/*.c"))
    for name in re.findall(r"\bCASE\((\w+)\)", path.read_text())
]


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")
    return {
        **NVRTC,
        "VGPU_COMPUTE_CACHE": str(cache),
        "ASAN_OPTIONS": "allocator_may_return_null=1",
    }


@pytest.fixture(scope="module")
def hosts(key):
    with harness.Daemon(key, "cpu:2", SMALL) as a, harness.Daemon(key, "cpu:2", SMALL) as b:
        yield a, b


@pytest.fixture
def example(hosts, env):
    def run_example(name, *arguments):
        gpus = [host.gpu() for host in hosts]
        return hosts[0].run(EXAMPLES / name, *arguments, gpus=gpus, env=env)

    return run_example


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_skeletons_agree_with_host_loops(start_daemon, hosts, env, count):
    first, second = hosts[0], start_daemon("cpu:2", {"VGPU_CPU_STRESS": str(count)})
    gpus = [first.gpu(0), second.gpu(0), first.gpu(1), second.gpu(1)][:count]
    seeds = [str(count * 1_000_000), str(ROUNDS)]
    result = first.run(PROGRAM, "properties", *seeds, gpus=gpus, env=env, timeout=120 + ROUNDS)
    assert (int(output(result).split()[0]) > 0) == (count > 1)


@pytest.mark.parametrize("case", CASES)
def test_case(start_daemon, hosts, env, case):
    first, second = hosts
    if case.startswith("paced"):
        first, second = (start_daemon("cpu:2", {"VGPU_CPU_PACE": "100000"}) for _ in hosts)
    if "lost_host" in case:
        second = start_daemon("cpu:2", options=["--grace", "1"])
        env = {**env, "DOOMED_DAEMON": str(second.process.pid)}
    output(first.run(PROGRAM, case, gpus=[first.gpu(), second.gpu()], env=env))


def test_it_exports_its_header_with_versions():
    header = (ROOT / "libvgpu/compute/vgpu_compute.h").read_text()
    declared = re.findall(r"^(?!typedef)\w.*?\b(vgc_\w+)\(", header, re.MULTILINE)
    exported = output(run("nm", "-D", "--defined-only", "-j", LIBRARY)).split()
    assert set(exported) == {"VGPU_COMPUTE_1", *(f"{name}@@VGPU_COMPUTE_1" for name in declared)}
    manual = (ROOT / "Documentation/compute-reference.md").read_text()
    assert [name for name in declared if not re.search(rf"\b{name}\b", manual)] == []


def test_a_damaged_or_unwritable_cache_only_costs_time(tmp_path):
    def dot_product(cache):
        env = {**NVRTC, "VGPU_COMPUTE_CACHE": str(cache)}
        return output(run(EXAMPLES / "dot_product", env=env))

    expected = dot_product(tmp_path)
    files = list(tmp_path.iterdir())
    assert {file.name[:4] for file in files} == {"ptx1", "rate"}
    for file in files:
        file.write_bytes(file.read_bytes()[:-9])
    assert dot_product(tmp_path) == dot_product(files[0] / "below-a-file") == expected


def product(i, j):
    return sum((i + k) * (k - j) for k in range(100))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("dot_product", [100_000 * 99_999]),
        ("saxpy", [100_000**2]),
        ("prefix_sum", [10**n * (10**n + 1) // 2 for n in range(6)]),
        ("matrix_product", [product(i, 99 - i) for i in range(100)]),
        # A random walk of 40 steps comes back to its start with this probability.
        ("heat", [round(1000 * (math.comb(40, 20) / 2**40) ** 2, 6)]),
    ],
)
def test_example(example, name, expected):
    assert [float(word) for word in output(example(name)).split()] == expected


def test_monte_carlo_finds_pi_wherever_it_runs(example, env):
    estimate = output(example("monte_carlo"))
    assert float(estimate) == pytest.approx(math.pi, abs=0.005)
    assert output(run(EXAMPLES / "monte_carlo", env=env)) == estimate


def escape(row, column):
    z, c = 0, complex(column / 128 - 2, row / 128 - 1)
    for n in range(64):
        if z.real * z.real + z.imag * z.imag > 4:
            return 4 * n
        z = z * z + c
    return 0


def sobel(image, row, column):
    def at(y, x):
        return image[min(max(row + y, 0), 255) * 384 + min(max(column + x, 0), 383)]

    weights = {-1: 1, 0: 2, 1: 1}.items()
    across = sum(weight * (at(i, 1) - at(i, -1)) for i, weight in weights)
    down = sum(weight * (at(1, i) - at(-1, i)) for i, weight in weights)
    return min(abs(across) + abs(down), 255)


def test_mandelbrot_and_sobel_write_images(hosts, env, tmp_path):
    folder = shlex.quote(str(EXAMPLES))
    script = f'cd "$0" && {folder}/mandelbrot >set.pgm && {folder}/sobel <set.pgm >edges.pgm'
    output(hosts[0].run("sh", "-c", script, tmp_path, gpus=[h.gpu() for h in hosts], env=env))
    image, edges = (
        (tmp_path / name).read_bytes().removeprefix(b"P5\n384 256\n255\n")
        for name in ("set.pgm", "edges.pgm")
    )
    pixels = [divmod(i, 384) for i in range(0, 384 * 256, 7)]
    assert image[::7] == bytes(escape(*pixel) for pixel in pixels)
    assert edges[::7] == bytes(sobel(image, *pixel) for pixel in pixels)
    assert len((ROOT / "examples/compute/mandelbrot.c").read_text().splitlines()) < 57


def test_out_of_core_takes_eight_times_the_devices_memory(start_daemon, env):
    host = start_daemon("cpu", {"VGPU_CPU_MEMORY": "1"})
    result = host.run(EXAMPLES / "out_of_core", "1", env=env)
    assert output(result).startswith("1048576 of 1048576 right")
    assert result.stderr.endswith("100%\n")
