# SPDX-License-Identifier: MIT
"""cuda-bindings: the driver API, the runtime API and NVRTC, compared with NumPy."""

import ctypes

import numpy as np
from cuda.bindings import driver, nvrtc, runtime

import cases

COUNT = 1000
SIZE = COUNT * 4
SOURCE = b"""
extern "C" __global__ void triple_and_add(int *values, int addend, int count)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count)
        values[i] = 3 * values[i] + addend;
}
"""
START = np.arange(COUNT, dtype=np.int32)


def check(answer):
    status, *values = answer
    assert status == 0, status
    return values[0] if len(values) == 1 else values


def load_kernel():
    program = check(nvrtc.nvrtcCreateProgram(SOURCE, b"kernel.cu", 0, [], []))
    check(nvrtc.nvrtcCompileProgram(program, 1, [b"--gpu-architecture=compute_80"]))
    ptx = bytes(check(nvrtc.nvrtcGetPTXSize(program)))
    check(nvrtc.nvrtcGetPTX(program, ptx))
    check(driver.cuInit(0))
    check(driver.cuCtxSetCurrent(check(driver.cuDevicePrimaryCtxRetain(0))))
    module = check(driver.cuModuleLoadData(ptx))
    return check(driver.cuModuleGetFunction(module, b"triple_and_add"))


def launch(kernel, address, addend, stream):
    arguments = (int(address), addend, COUNT), (ctypes.c_void_p, ctypes.c_int, ctypes.c_int)
    check(driver.cuLaunchKernel(kernel, 8, 1, 1, 128, 1, 1, 0, stream, arguments, 0))


def array_at(address):
    return np.ctypeslib.as_array((ctypes.c_int32 * COUNT).from_address(int(address)))


def driver_api():
    kernel, found = load_kernel(), np.zeros_like(START)
    values = check(driver.cuMemAlloc(SIZE))
    check(driver.cuMemcpyHtoD(values, START, SIZE))
    launch(kernel, values, 7, 0)
    check(driver.cuMemcpyDtoH(found, values, SIZE))
    check(driver.cuMemFree(values))
    np.testing.assert_array_equal(found, 3 * START + 7)


def runtime_api():
    kernel, found = load_kernel(), np.zeros_like(START)
    stream, either_way = check(runtime.cudaStreamCreate()), runtime.cudaMemcpyKind.cudaMemcpyDefault
    values = check(runtime.cudaMallocAsync(SIZE, stream))
    check(runtime.cudaMemcpyAsync(values, START, SIZE, either_way, stream))
    launch(kernel, values, 5, int(stream))
    check(runtime.cudaMemcpyAsync(found, values, SIZE, either_way, stream))
    check(runtime.cudaFreeAsync(values, stream))
    check(runtime.cudaStreamSynchronize(stream))
    np.testing.assert_array_equal(found, 3 * START + 5)
    print(f"runtime: cuda{check(runtime.cudaRuntimeGetVersion()) // 1000}")


def graph_with_pinned_copies():
    kernel, stream = load_kernel(), check(driver.cuStreamCreate(0))
    values, pinned = check(driver.cuMemAlloc(SIZE)), check(driver.cuMemAllocHost(SIZE))
    check(driver.cuStreamBeginCapture(stream, driver.CUstreamCaptureMode(0)))
    check(driver.cuMemcpyHtoDAsync(values, pinned, SIZE, stream))
    launch(kernel, values, 1, stream)
    check(driver.cuMemcpyDtoHAsync(pinned, values, SIZE, stream))
    graph = check(driver.cuGraphInstantiate(check(driver.cuStreamEndCapture(stream)), 0))
    for replay in range(3):
        array_at(pinned)[:] = START + replay
        check(driver.cuGraphLaunch(graph, stream))
        check(driver.cuStreamSynchronize(stream))
        np.testing.assert_array_equal(array_at(pinned), 3 * (START + replay) + 1)


def managed_memory():
    kernel = load_kernel()
    values = check(runtime.cudaMallocManaged(SIZE, runtime.cudaMemAttachGlobal))
    array_at(values)[:] = START
    launch(kernel, values, 2, 0)
    check(runtime.cudaDeviceSynchronize())
    np.testing.assert_array_equal(array_at(values), 3 * START + 2)
    check(runtime.cudaFree(values))


cases.run(globals())
