# SPDX-License-Identifier: MIT
"""What NVIDIA's libraries were seen to ask of cuGetExportTable. tests/clients has real ones."""

import sys

import pytest

from harness import output

RUNTIME = "6bd5fb6c5bf4e74a8987d93912fd9df9"
PROFILER = "7cb63f9b9ca48e42a484beb66e6aed7f"
NEWER_PROFILER = "2c8e0ad80710ab4e90dd54719fe5f74b"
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
