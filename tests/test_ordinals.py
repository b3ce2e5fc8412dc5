# SPDX-License-Identifier: MIT
"""A GPU's number never depends on which others answer."""

import json
import socket
import sys

import pytest

from control import CLIENT
from harness import APPS, FOR_PYTHON, TOOLKIT, output

UNAVAILABLE, GPU_IS_LOST = 46, 15
CUDART = min(TOOLKIT.glob("lib64/libcudart.so*"))
RUNTIME = f"""
import ctypes, sys
runtime, device = ctypes.CDLL("{CUDART}"), ctypes.c_int()
for ordinal in sys.argv[1:]:
    runtime.cudaSetDevice(int(ordinal))
result = runtime.cudaMalloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(1))
runtime.cudaGetDevice(ctypes.byref(device))
print([result, device.value])
"""
MANAGED = """
import ctypes
cuda, library, address = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
text = b".version 7.0 .target sm_70 .address_size 64 .visible .global .attribute(.managed) .u32 m;"
print(
    cuda.cuInit(0)
    or cuda.cuLibraryLoadData(ctypes.byref(library), text, None, None, 0, None, None, 0)
    or cuda.cuLibraryGetManaged(ctypes.byref(address), None, library, b"m")
)
"""
NVML = """
import ctypes
nvml, gpu, results = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_void_p(), []
assert nvml.nvmlInit_v2() == 0
while not nvml.nvmlDeviceGetHandleByIndex_v2(len(results), ctypes.byref(gpu)):
    results.append(nvml.nvmlDeviceGetMemoryInfo(gpu, ctypes.create_string_buffer(24)))
print(results)
"""


@pytest.fixture
def down():
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{port.getsockname()[1]}"


def python(daemon, gpus, *arguments):
    return json.loads(
        output(daemon.run(sys.executable, "-c", *arguments, gpus=gpus, env=FOR_PYTHON))
    )


def uuid_of(daemon):
    return daemon.status()["hosts"][0]["gpus"][0]["uuid"]


def test_the_runtime_uses_the_gpus_that_answer_and_never_takes_one_for_another(daemon, down):
    gpus = [f"{down}:0", daemon.gpu(), f"{down}:1"]
    assert python(daemon, gpus, RUNTIME) == [UNAVAILABLE, 0]
    assert python(daemon, gpus, RUNTIME, "1") == [0, 1]
    assert python(daemon, gpus, RUNTIME, "2") == [UNAVAILABLE, 2]
    assert python(daemon, gpus, RUNTIME, "0", "1") == [0, 1]


def test_a_managed_variable_needs_no_gpu_0(daemon, down):
    """A runtime asks for it as it starts, before it has a context."""
    assert python(daemon, [f"{down}:0", daemon.gpu()], MANAGED) == 0


def test_nvml_has_the_same_numbers(daemon, down):
    assert python(daemon, [f"{down}:0", f"{down}:0", daemon.gpu()], NVML) == [GPU_IS_LOST, 0]
    assert python(daemon, [daemon.gpu(), f"{down}:all", daemon.gpu()], NVML) == [0]


def test_visible_devices_counts_those_that_are_away(daemon, down):
    def choose(value):
        gpus, env = [f"{down}:0", daemon.gpu()], {"CUDA_VISIBLE_DEVICES": value}
        return daemon.run(APPS / "list_devices", gpus=gpus, env=env).stdout

    assert [choose("0"), choose("1")] == ["CUDA_ERROR_NO_DEVICE\n", f"0 {uuid_of(daemon)}\n"]


def test_gpus_after_an_unknown_count_are_found_only_by_uuid(daemon, start_daemon, down):
    later = start_daemon()
    gpus = [daemon.gpu(), f"{down}:all", later.gpu()]
    result = daemon.run(*CLIENT, gpus=gpus, env=FOR_PYTHON)
    assert json.loads(output(result)) == [uuid_of(daemon)]
    assert f"the GPUs listed after those of {down} have no numbers" in result.stderr

    for value, expected in ("0,1", [daemon]), (f"{uuid_of(later)},0", [later, daemon]):
        result = daemon.run(*CLIENT, gpus=gpus, env={**FOR_PYTHON, "CUDA_VISIBLE_DEVICES": value})
        assert json.loads(output(result)) == list(map(uuid_of, expected))
