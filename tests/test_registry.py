# SPDX-License-Identifier: MIT
"""The client's registry of objects, listed by a program that makes every kind."""

import json
import re
import sys
from collections import namedtuple

import pytest

from harness import ROOT, output

Entry = namedtuple("Entry", "kind id host owner call dependencies")
API = ROOT / "libvgpu/api"
CALLS = {
    int(number): name
    for name, number in [
        *re.findall(r"^(cu\w+) +\w+ +(\d+)", (API / "calls.table").read_text(), re.M),
        *re.findall(r"(OP_\w+) = (\d+)", (API / "operation.h").read_text()),
    ]
}
# For each object of the program: its kind, its owner, its record and what that names.
MADE = {
    "context": ("context", None, "OP_CONTEXT_OPEN"),
    "stream": ("stream", "context", "cuStreamCreateWithPriority"),
    "event": ("event", "context", "cuEventCreate"),
    "module": ("module", "context", "OP_LOAD"),
    "function": ("function", "module", "OP_FUNCTION"),
    "variable": ("memory", "module", "OP_ALLOCATE"),
    "texture reference": ("texture-reference", "module", "cuModuleGetTexRef", "module"),
    "surface reference": ("surface-reference", "module", "cuModuleGetSurfRef", "module"),
    "library": ("library", None, "OP_LOAD"),
    "kernel": ("kernel", "library", "cuLibraryGetKernel", "library"),
    "link": ("link", None, "OP_LINK"),
    "memory": ("memory", "context", "OP_ALLOCATE"),
    "pinned": ("memory", "context", "OP_ALLOCATE"),
    "managed": ("memory", "context", "OP_ALLOCATE"),
    "import": ("import", "context", "cuIpcOpenMemHandle_v2"),
    "pool": ("pool", None, "cuMemPoolCreate"),
    "pooled": ("memory", None, "OP_ALLOCATE", "pool"),
    "physical": ("physical", None, "cuMemCreate"),  # released, but still mapped
    "reserved": ("mapping", None, "cuMemMap", "physical"),
    "array": ("array", "context", "cuArray3DCreate_v2"),
    "mipmap": ("mipmap", "context", "cuMipmappedArrayCreate"),
    "level": ("array", "mipmap", "cuMipmappedArrayGetLevel", "mipmap"),
    "texture": ("texture", "context", "cuTexObjectCreate", "array"),
    "surface": ("surface", "context", "cuSurfObjectCreate", "array"),
    "graph": ("graph", None, "cuGraphCreate"),
    "first node": ("node", "graph", "OP_NODE"),
    "second node": ("node", "graph", "OP_NODE", "event", "first node"),
    "executable": ("executable", None, "cuGraphInstantiateWithFlags", "graph"),
    "user object": ("user-object", None, "OP_HOST_FUNCTION"),
    "captured": ("graph", None, "cuStreamEndCapture", "stream"),
    "captured node": ("node", "captured", "cuGraphGetNodes", "captured"),
}
GREEN = {
    "resources": ("resources", None, "cuDevResourceGenerateDesc"),
    "green": ("green-context", None, "cuGreenCtxCreate", "resources"),
}


def parse(line):
    kind, *words = line.split()
    identity, host, owner, call, *dependencies = (int(word, 0) for word in words)
    return Entry(kind, identity, host, owner, CALLS.get(call), dependencies)


@pytest.mark.parametrize("ending", ["each", "context"])
def test_lists_every_kind_of_object_and_is_empty_after_teardown(daemon, any_link, ending):
    program = ROOT / "tests/registry_client.py"
    report = json.loads(output(daemon.run(sys.executable, program, ending, link=any_link)))
    ids = {None: 0, **report["ids"]}
    at = {
        moment: list(map(parse, text.splitlines())) for moment, text in report["listings"].items()
    }

    assert at["start"] == []
    for moment, objects in ("made", MADE), ("green made", GREEN):
        for name, (kind, owner, call, *used) in objects.items():
            assert Entry(kind, ids[name], 0, ids[owner], call, [ids[u] for u in used]) in at[moment]
    source = (ROOT / "libvgpu/cuda/objects/registry.c").read_text()
    every_kind = set(re.findall(r'\] = { "(.+)"', source))
    assert {entry.kind for entry in at["made"] + at["green made"]} == every_kind

    left = [entry.kind for entry in at["before the context"]]
    if ending == "each":
        assert sorted(left) == ["context", "stream"]  # the legacy stream
    else:
        assert {"array", "texture", "import", "function", "memory"} < set(left)
    assert at["ended"] == []
    # CUDA has no call that ends a description of resources, and it has no owner.
    assert [entry.kind for entry in at["green ended"]] == ["resources"]
