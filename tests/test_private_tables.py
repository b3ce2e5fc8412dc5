# SPDX-License-Identifier: MIT
"""What NVIDIA's libraries were seen to ask of cuGetExportTable. tests/clients has real ones."""

import sys

import pytest

from harness import output

RUNTIME = "6bd5fb6c5bf4e74a8987d93912fd9df9"
PROFILER = "7cb63f9b9ca48e42a484beb66e6aed7f"
NEWER_PROFILER = "2c8e0ad80710ab4e90dd54719fe5f74b"
STORAGE = "c693336e1121df11a8c368f355d89593"
GEMM = "1734dc26800d47458726c0f1e7dd8bca"
LOG = "f8cff95121468b4eb9e2fb469e7c0dd9"
COMPILER = "da9151d33ae6cc41a5c04f26d533e328"

PRELUDE = """
from ctypes import *

cuda, context, table = CDLL("libcuda.so.1"), c_void_p(), POINTER(c_size_t)()
assert not (cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(byref(context), 0))
assert not cuda.cuCtxSetCurrent(context)

def get(name):
    return cuda.cuGetExportTable(byref(table), bytes.fromhex(name))

def call(slot, *arguments):
    return CFUNCTYPE(c_int)(table[slot])(*arguments)
"""


def drive(daemon, script):
    result = daemon.run(sys.executable, "-c", PRELUDE + script)
    return output(result).split(), result.stderr.splitlines()


def test_an_older_runtime_loads_its_code_through_a_table(daemon):
    script = f"""
code, module = b".version 7.8 .target sm_75 .address_size 64 .entry k() {{ ret; }}", c_void_p()
assert not get("{RUNTIME}")
out = byref(module)
for slot, pair in (1, (out, code)), (6, (out, code)), (8, (code, out)):
    print(call(slot, *pair, None, None, 0))
    print(cuda.cuModuleGetFunction(byref(c_void_p()), module, b"k"))
    assert not cuda.cuModuleUnload(module)
"""
    assert drive(daemon, script) == (["0"] * 6, [])


@pytest.mark.parametrize(
    ("steps", "said", "words"),
    [
        (f"get('{PROFILER}'), table[0], call(100)", "0 8 801", "CUPTI is not supported"),
        (f"get('{NEWER_PROFILER}')", "1", "CUPTI is not supported"),
        (f"get('{RUNTIME}'), call(3)", "0 801", "wants a private function"),
        (f"get('{'ab' * 16}')", "1", "wants a private table"),
    ],
)
def test_a_refusal_is_put_in_words_once(daemon, steps, said, words):
    results, (line,) = drive(daemon, f"print({steps})\n" * 2)
    assert results == said.split() * 2
    assert words in line


def test_a_refusal_that_does_no_harm_is_silent(daemon):
    assert drive(daemon, f"print(get('{COMPILER}'))") == (["1"], [])


def test_minus_one_is_the_current_context(daemon):
    script = f"""
key, value, current = c_void_p(8), c_void_p(), c_void_p(-1)
assert not get("{STORAGE}")
print(call(0, context, key, c_void_p(5), None), call(2, byref(value), current, key), value.value)
print(call(0, current, key, c_void_p(6), None), call(2, byref(value), None, key), value.value)
print(call(1, current, key), call(2, byref(value), context, key))
"""
    assert drive(daemon, script) == (["0", "0", "5", "0", "0", "6", "0", "400"], [])


def test_cublas_lt_is_told_that_the_gpu_has_no_data_for_it(daemon):
    script = f"print(get('{GEMM}'), table[0] // 8, call(4, byref(c_void_p()), byref(c_void_p())))"
    assert drive(daemon, script) == (["0", "17", "801"], [])


def test_a_runtime_that_logs_its_errors_is_told_only_which_host_is_too_old(start_daemon):
    script = f"""
def log(text, *numbers):
    "Makes x86-64's va_list, with its registers used up."
    stack = (c_long * 2)(*numbers)
    print(call(1, b"CUDA", 0, text, (c_size_t * 3)(304 << 32 | 48, addressof(stack), 0)))

assert not get("{LOG}")
log(b"Invalid device number %d provided, must be in the range of 0 to %d", 14000, 14000)
log(b"Insufficient driver: %d < %d", 12040, 13000)
"""
    older = start_daemon(env={"VGPU_CPU_CUDA_VERSION": "12.4"})
    results, (line,) = drive(older, script)
    assert results == ["0", "0"]
    assert f"asks for CUDA 13, but the driver of {older.address} has only 12.4" in line
