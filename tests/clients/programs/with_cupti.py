# SPDX-License-Identifier: MIT
"""A profiler's first steps, with the CUPTI of major version $CUPTI_VERSION."""

import ctypes
import os
import sysconfig
from pathlib import Path

import cases

PACKAGES = Path(sysconfig.get_path("purelib"))


def subscribe():
    cuda = ctypes.CDLL("libcuda.so.1")
    cupti = ctypes.CDLL(
        next(PACKAGES.glob(f"nvidia/*/lib/libcupti.so.{os.environ['CUPTI_VERSION']}*"))
    )
    callback, words = ctypes.CFUNCTYPE(None)(lambda: None), ctypes.c_char_p()
    assert not cuda.cuInit(0)
    refusal = cupti.cuptiSubscribe(ctypes.byref(ctypes.c_void_p()), callback, None)
    assert refusal
    assert not cupti.cuptiGetResultString(refusal, ctypes.byref(words))
    assert words.value.startswith(b"CUPTI_ERROR_")
    assert not cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0)


cases.run(globals())
