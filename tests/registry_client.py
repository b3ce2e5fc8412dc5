# SPDX-License-Identifier: MIT
"""A CUDA program that makes every kind of object, and prints the registry as it ends them."""

import ctypes
import json
import struct
import subprocess
import sys
from ctypes import byref, c_char_p, c_size_t, c_uint, c_uint64, c_void_p

PTX = b"""
.version 7.0
.target sm_75
.address_size 64
.visible .global .u32 variable;
.global .texref image;
.global .surfref canvas;
.visible .entry nothing() { ret; }
"""
GRANULE, ZERO = c_size_t(2 << 20), c_size_t(0)
FLOAT, PINNED, DEVICE, SM, SURFACE_ACCESS, MOVE = 0x20, 1, 1, 1, 2, 1

cuda = ctypes.CDLL("libcuda.so.1")
ids: dict[str, int] = {}
listings: dict[str, str] = {}


class IpcHandle(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_ubyte * 64),)


def call(function: str, *arguments: object) -> None:
    result = getattr(cuda, function)(*arguments)
    assert result == 0, f"{function}: {result}"


def make(name: str, function: str, *arguments: object) -> c_void_p:
    handle = c_void_p()
    call(function, byref(handle), *arguments)
    ids[name] = handle.value or 0
    return handle


def end(function: str, *names: str) -> None:
    for name in names:
        call(function, c_void_p(ids[name]))


def packed(layout: str, *fields: object) -> bytes:
    return struct.pack(layout, *fields).ljust(1024, b"\0")


def note(moment: str) -> None:
    function = c_void_p()
    call("cuGetProcAddress_v2", b"vgpuListObjects", byref(function), 12000, c_uint64(0), None)
    listings[moment] = ctypes.CFUNCTYPE(c_char_p)(function.value or 0)().decode()


def make_code() -> None:
    module = make("module", "cuModuleLoadData", PTX)
    make("function", "cuModuleGetFunction", module, b"nothing")
    make("variable", "cuModuleGetGlobal_v2", None, module, b"variable")
    make("texture reference", "cuModuleGetTexRef", module, b"image")
    make("surface reference", "cuModuleGetSurfRef", module, b"canvas")
    library = make("library", "cuLibraryLoadData", PTX, None, None, 0, None, None, 0)
    kernel = make("kernel", "cuLibraryGetKernel", library, b"nothing")
    call("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, None, None, None)
    link = c_void_p()
    call("cuLinkCreate_v2", 0, None, None, byref(link))
    ids["link"] = link.value or 0


def make_memory(stream: c_void_p, exported: bytes) -> None:
    make("memory", "cuMemAlloc_v2", GRANULE)
    make("pinned", "cuMemHostAlloc", GRANULE, 0)
    make("managed", "cuMemAllocManaged", GRANULE, 1)
    make("import", "cuIpcOpenMemHandle_v2", IpcHandle.from_buffer_copy(exported), 1)
    pool = make("pool", "cuMemPoolCreate", packed("4i", PINNED, 0, DEVICE, 0))
    make("pooled", "cuMemAllocFromPoolAsync", GRANULE, pool, stream)

    physical = make("physical", "cuMemCreate", GRANULE, packed("4i", PINNED, 0, DEVICE, 0), ZERO)
    make("reserved", "cuMemAddressReserve", c_size_t(2 * GRANULE.value), ZERO, ZERO, ZERO)
    for offset in (0, GRANULE.value):
        call("cuMemMap", c_void_p(ids["reserved"] + offset), GRANULE, ZERO, physical, ZERO)
    end("cuMemRelease", "physical")

    shape = packed("3Q3I", 16, 16, 0, FLOAT, 1, SURFACE_ACCESS)
    array = make("array", "cuArray3DCreate_v2", shape)
    make("level", "cuMipmappedArrayGetLevel", make("mipmap", "cuMipmappedArrayCreate", shape, 2), 1)
    make("texture", "cuTexObjectCreate", packed("iQ", 0, array.value), packed(""), None)
    make("surface", "cuSurfObjectCreate", packed("iQ", 0, array.value))


def make_graphs(stream: c_void_p, event: c_void_p) -> None:
    graph = make("graph", "cuGraphCreate", 0)
    first = make("first node", "cuGraphAddEmptyNode", graph, None, ZERO)
    make("second node", "cuGraphAddEventRecordNode", graph, byref(first), c_size_t(1), event)
    make("executable", "cuGraphInstantiateWithFlags", graph, ZERO)
    user = make("user object", "cuUserObjectCreate", None, ctypes.CDLL(None).free, 2, 1)
    call("cuGraphRetainUserObject", graph, user, 1, MOVE)

    captured, node = c_void_p(), c_void_p()
    call("cuStreamBeginCapture_v2", stream, 0)
    call("cuMemsetD8Async", c_void_p(ids["memory"]), 0, GRANULE, stream)
    call("cuStreamEndCapture", stream, byref(captured))
    call("cuGraphGetNodes", captured, byref(node), byref(c_size_t(1)))
    ids.update({"captured": captured.value or 0, "captured node": node.value or 0})


def make_green_context() -> None:
    whole, part = ctypes.create_string_buffer(1024), ctypes.create_string_buffer(1024)
    call("cuDeviceGetDevResource", 0, whole, SM)
    call("cuDevSmResourceSplitByCount", part, byref(c_uint(1)), whole, None, 0, 1)
    resources = make("resources", "cuDevResourceGenerateDesc", part, 1)
    green = make("green", "cuGreenCtxCreate", resources, 0, 1)
    make("green stream", "cuGreenCtxStreamCreate", green, 1, 0)


def export() -> None:
    handle = IpcHandle()
    make("context", "cuCtxCreate_v2", 0, 0)
    call("cuIpcGetMemHandle", byref(handle), make("memory", "cuMemAlloc_v2", GRANULE))
    print(bytes(handle).hex(), flush=True)
    sys.stdin.read()


def tour(exported: bytes, ending: str) -> None:
    note("start")
    make("context", "cuCtxCreate_v2", 0, 0)
    stream, event = make("stream", "cuStreamCreate", 1), make("event", "cuEventCreate", 0)
    make_code()
    make_memory(stream, exported)
    make_graphs(stream, event)
    note("made")

    call("cuMemFreeAsync", c_void_p(ids["pooled"]), stream)
    call("cuCtxSynchronize")
    end("cuMemPoolDestroy", "pool")
    call("cuMemUnmap", c_void_p(ids["reserved"]), c_size_t(2 * GRANULE.value))
    call("cuMemAddressFree", c_void_p(ids["reserved"]), c_size_t(2 * GRANULE.value))
    end("cuGraphExecDestroy", "executable")
    end("cuGraphDestroy", "graph", "captured")
    call("cuUserObjectRelease", c_void_p(ids["user object"]), 1)
    end("cuLinkDestroy", "link")
    end("cuLibraryUnload", "library")
    if ending == "each":
        end("cuTexObjectDestroy", "texture")
        end("cuSurfObjectDestroy", "surface")
        end("cuArrayDestroy", "array")
        end("cuMipmappedArrayDestroy", "mipmap")
        end("cuIpcCloseMemHandle", "import")
        end("cuMemFree_v2", "memory", "managed")
        end("cuMemFreeHost", "pinned")
        end("cuModuleUnload", "module")
        end("cuEventDestroy_v2", "event")
        end("cuStreamDestroy_v2", "stream")
    note("before the context")
    end("cuCtxDestroy_v2", "context")
    note("ended")

    make_green_context()
    note("green made")
    end("cuGreenCtxDestroy", "green")
    note("green ended")
    print(json.dumps({"ids": ids, "listings": listings}))


def main() -> None:
    call("cuInit", 0)
    if sys.argv[1] == "export":
        export()
        return
    command = [sys.executable, __file__, "export"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as exporter:
        assert exporter.stdout
        tour(bytes.fromhex(exporter.stdout.readline().decode()), sys.argv[1])


main()
