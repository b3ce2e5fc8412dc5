# SPDX-License-Identifier: MIT
"""The CUDA 11.8 runtime, called as a program from nvcc calls it."""

import struct
import sysconfig
from ctypes import CDLL, Structure, addressof, byref, c_size_t, c_uint, c_void_p
from ctypes import create_string_buffer as buffer
from pathlib import Path

import numpy as np

import cases

LIBRARY = Path(sysconfig.get_path("purelib")) / "nvidia/cuda_runtime/lib/libcudart.so.11.0"
DEVICE_TO_HOST = 2
PTX = b"""
.version 7.8
.target sm_75
.address_size 64
.visible .entry squares(.param .u64 out) {
	.reg .u32 %i; .reg .u64 %at;
	mov.u32 %i, %tid.x;
	ld.param.u64 %at, [out];
	mad.wide.u32 %at, %i, 4, %at;
	mul.lo.u32 %i, %i, %i;
	st.global.u32 [%at], %i;
	ret;
}
""".ljust(512, b"\0")
ENTRY = struct.pack("<HHIQ8xHHI8xQ16x", 1, 0x101, 64, len(PTX), 8, 7, 75, 0x11) + PTX
FATBIN = buffer(struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(ENTRY)) + ENTRY)
WRAPPER = buffer(struct.pack("<IIQ8x", 0x466243B1, 1, addressof(FATBIN)))


class Dim3(Structure):
    _fields_ = [(axis, c_uint) for axis in "xyz"]


def launch():
    runtime, stub, name = CDLL(LIBRARY), buffer(1), buffer(b"squares")
    runtime.__cudaRegisterFatBinary.restype = c_void_p
    handle = c_void_p(runtime.__cudaRegisterFatBinary(WRAPPER))
    runtime.__cudaRegisterFunction(handle, stub, name, name, -1, *[None] * 5)
    runtime.__cudaRegisterFatBinaryEnd(handle)

    device, host = c_void_p(), np.zeros(32, np.uint32)
    size, arguments = c_size_t(host.nbytes), byref(c_void_p(addressof(device)))
    assert not runtime.cudaMalloc(byref(device), size)
    shape = Dim3(1, 1, 1), Dim3(32, 1, 1)
    assert not runtime.cudaLaunchKernel(stub, *shape, arguments, c_size_t(0), None)
    assert not runtime.cudaMemcpy(c_void_p(host.ctypes.data), device, size, DEVICE_TO_HOST)
    assert np.array_equal(host, np.arange(32) ** 2)


cases.run(globals())
