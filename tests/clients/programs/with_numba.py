# SPDX-License-Identifier: MIT
"""numba-cuda. For a dry run: only copies are compared."""

import numpy as np
from numba import cuda

import cases

VALUES = np.arange(1024, dtype=np.float32)


@cuda.jit
def add_up(values, total):
    own = cuda.shared.array(128, np.float32)
    own[cuda.threadIdx.x] = values[cuda.grid(1)]
    cuda.syncthreads()
    cuda.atomic.add(total, 0, own[127 - cuda.threadIdx.x])


def kernels():
    stream, start, end = cuda.stream(), cuda.event(), cuda.event()
    with cuda.pinned(VALUES):
        values = cuda.to_device(VALUES, stream)
        start.record(stream)
        for make in (cuda.device_array, cuda.mapped_array, cuda.managed_array):
            add_up[8, 128, stream](values, make(1, np.float32))
        end.record(stream)
        found = values.copy_to_host(cuda.pinned_array_like(VALUES), stream)
        stream.synchronize()
    assert start.elapsed_time(end) >= 0
    np.testing.assert_array_equal(found, VALUES)


cases.run(globals())
