# SPDX-License-Identifier: MIT
"""No size that a host tells makes a client send more of its program: tests/apps/shims/liar.c."""

import sys

import pytest

from harness import APPS, TOOLKIT, output, run

INVALID_IMAGE = 200
NVCC = TOOLKIT / "bin/nvcc"

SOURCE = """
struct small { char bytes[3]; };
struct large { double numbers[2500]; };
extern "C" __global__ void mixed(char a, small b, int *c, short d, float4 e) { *c = a + d; }
extern "C" __global__ void wide(int *c, large b) { *c = b.numbers[7]; }
"""
SIZES = {"mixed": [1, 3, 8, 2, 16], "wide": [8, 20000]}
FORMS = {
    "ptx": ["-ptx", "-arch=compute_80"],
    "cubin": ["-cubin", "-arch=sm_80"],
    "newest cubin": ["-cubin", "-arch=sm_120"],
    "zstd": ["-fatbin", "-arch=compute_80", "--compress-mode=size"],
    "lz4 cubin": ["-fatbin", "-gencode=arch=compute_80,code=sm_80", "--compress-mode=speed"],
}
BY_HAND = """
.version 8.0
.target sm_80
.address_size 64
.file 1 "sources/*/odd.cu"
// .visible .entry odd (.param .u32 before)
.visible .entry odd /* ( */ (
	.param .u64 .ptr .global .align 16 a, // .param .u64 no,
	.param .align 8 .b8 b[0x10],
	.param .u16 c[3]
) { ret; }
"""

PRELUDE = """
import sys
from ctypes import *

cuda, context, module, function = CDLL("libcuda.so.1"), c_void_p(), c_void_p(), c_void_p()
assert not (cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(byref(context), 0))
assert not cuda.cuCtxSetCurrent(context)

def launch(image, name, as_library=False):
    "Prints the result of a launch, and the sizes of the parameters."
    if as_library:
        assert not cuda.cuLibraryLoadData(byref(module), image, None, None, 0, None, None, 0)
        assert not cuda.cuLibraryGetKernel(byref(function), module, name)
    else:
        assert not cuda.cuModuleLoadData(byref(module), image)
        assert not cuda.cuModuleGetFunction(byref(function), module, name)
    zeros, size, sizes = create_string_buffer(32768), c_size_t(), []
    arguments = (c_void_p * 64)(*[addressof(zeros)] * 64)
    while not cuda.cuFuncGetParamInfo(function, c_size_t(len(sizes)), byref(size), byref(size)):
        sizes.append(size.value)
    print(cuda.cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, None, arguments, None), sizes)
"""


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    (folder / "source.cu").write_text(SOURCE)
    output(run(NVCC, *FORMS["ptx"], folder / "source.cu", "-o", folder / "source.ptx"))
    for form, options in FORMS.items():
        if form != "ptx":
            output(run(NVCC, *options, folder / "source.ptx", "-o", folder / form))
    (folder / "source.ptx").rename(folder / "ptx")
    return folder


@pytest.fixture
def drive(start_daemon):
    def run_script(lie, script, *arguments):
        env = {"LIE": lie, "VGPU_CPU_DRY_RUN": "sm_80"}
        daemon = start_daemon(str(APPS / "shims/liar.so"), env=env)
        result = daemon.run(sys.executable, "-c", PRELUDE + script, *arguments)
        return output(result).splitlines(), result.stderr

    return run_script


EACH_KERNEL = """
for as_library in False, True:
    for name in b"mixed", b"wide":
        launch(open(sys.argv[1], "rb").read(), name, as_library)
"""


@pytest.mark.parametrize("form", FORMS)
def test_true_sizes_are_found_in_every_form_of_image(drive, images, form):
    said, log = drive("nothing", EACH_KERNEL, images / form)
    assert (said, log) == ([f"0 {sizes}" for sizes in SIZES.values()] * 2, "")


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("lie", ["size", "count"])
def test_parameters_beyond_the_image_are_refused(drive, images, form, lie):
    said, log = drive(lie, EACH_KERNEL, images / form)
    assert said == [f"{INVALID_IMAGE} []"] * 4
    assert "parameters for mixed that its image does not declare" in log


@pytest.mark.parametrize(("lie", "outcome"), [("nothing", "0 [8, 16, 6]"), ("size", "200 []")])
def test_ptx_that_was_written_by_hand(drive, lie, outcome):
    assert drive(lie, "launch(sys.argv[1].encode(), b'odd')", BY_HAND)[0] == [outcome]


@pytest.mark.parametrize(
    ("lie", "outcome", "words"),
    [
        ("nothing", "0 [8, 16, 6]", ""),
        ("linked size", str(INVALID_IMAGE), "enlarged the parameters of odd"),
        ("linked length", str(INVALID_IMAGE), "made a damaged image"),
    ],
)
def test_a_linkers_output_is_held_to_its_inputs(drive, lie, outcome, words):
    script = """
link, image, text = c_void_p(), c_void_p(), sys.argv[1].encode()
assert not cuda.cuLinkCreate_v2(0, None, None, byref(link))
assert not cuda.cuLinkAddData_v2(link, 1, text, c_size_t(len(text) + 1), None, 0, None, None)
if error := cuda.cuLinkComplete(link, byref(image), None):
    print(error)
else:
    launch(image, b"odd")
"""
    said, log = drive(lie, script, BY_HAND)
    assert said == [outcome]
    assert words in log


def test_an_arrays_elements_keep_the_size_that_the_program_gave(drive):
    script = """
import struct
shape = create_string_buffer(struct.pack("<3Q4I", 64, 64, 0, 1, 2, 0, 0))
plain, mipmap, level = c_void_p(), c_void_p(), c_void_p()
assert not cuda.cuArray3DCreate_v2(byref(plain), shape)
assert not cuda.cuMipmappedArrayCreate(byref(mipmap), shape, 2)
assert not cuda.cuMipmappedArrayGetLevel(byref(level), mipmap, 1)
for array in plain, level:
    assert not cuda.cuArray3DGetDescriptor_v2(shape, array)
    print(*struct.unpack_from("<Q16x2I", shape))
"""
    assert drive("format", script)[0] == ["64 1 2", "32 1 2"]
