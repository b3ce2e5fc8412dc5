# SPDX-License-Identifier: MIT
"""CuPy, compared with NumPy."""

import cupy as cp
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import cases

random = np.random.default_rng(1)
X, Y = random.standard_normal((2, 40, 50), dtype=np.float32)
N = random.integers(-1000, 1000, 2000, dtype=np.int32)


def elementwise():
    x, y = cp.asarray(X), cp.asarray(Y)
    assert_allclose((cp.exp(x) * y).get(), np.exp(X) * Y, rtol=1e-5)
    assert_array_equal((x.T[::2] + y[0, :40]).get(), X.T[::2] + Y[0, :40])
    assert_array_equal(x.astype(cp.float16).get(), X.astype(np.float16))
    assert_array_equal((cp.asarray(N) // 7).get(), N // 7)
    distance = cp.ElementwiseKernel("T a, T b", "T c", "c = abs(a - b)", "distance")
    assert_array_equal(distance(x, y).get(), abs(X - Y))


def reductions():
    x, n = cp.asarray(X), cp.asarray(N)
    assert int(n.sum()) == N.sum()
    assert int(x.argmax()) == X.argmax()
    assert_allclose(x.mean(axis=0).get(), X.mean(axis=0), atol=1e-6)
    assert_array_equal(n.cumsum().get(), N.cumsum())
    squares = cp.ReductionKernel("T x", "T y", "x * x", "a + b", "y = a", "0", "squares")
    assert_allclose(squares(x, axis=1).get(), (X * X).sum(axis=1), rtol=1e-5)


def raw_kernels():
    source = """
    __constant__ int bias;
    extern "C" __global__ void histogram(const int *values, int count, int *bins)
    {
        extern __shared__ int own[];
        own[threadIdx.x] = 0;
        __syncthreads();
        for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
            atomicAdd(&own[(values[i] + bias) % blockDim.x], 1);
        __syncthreads();
        atomicAdd(&bins[threadIdx.x], own[threadIdx.x]);
    }
    """
    module, bins = cp.RawModule(code=source), cp.zeros(64, cp.int32)
    cp.ndarray(1, cp.int32, module.get_global("bias")).set(np.int32([1003]))
    arguments = cp.asarray(N), np.int32(N.size), bins
    module.get_function("histogram")((4,), (64,), arguments, shared_mem=bins.nbytes)
    assert_array_equal(bins.get(), np.bincount((N + 1003) % 64))


def streams_and_graphs():
    first, second = cp.cuda.Stream(non_blocking=True), cp.cuda.Stream(non_blocking=True)
    with first:
        n = cp.asarray(N)
        n += 1
        first.begin_capture()
        n += 2
        graph = first.end_capture()
    second.wait_event(first.record())
    with second:
        for _ in range(3):
            graph.launch()
        assert_array_equal(n.get(), N + 7)


def allocators():
    for allocate in (cp.cuda.malloc_managed, cp.cuda.MemoryAsyncPool().malloc):
        with cp.cuda.using_allocator(allocate):
            assert_array_equal((cp.asarray(N) + 1).get(), N + 1)


cases.run(globals())
