# SPDX-License-Identifier: MIT
"""Writes the CPU device's exports and lookup tables, as C, to standard output.

usage: generate.py PREPROCESSED_HEADERS SOURCE...

Every entry point that the headers declare is exported. It runs the CALL() of its own name, or
else that of a later version with the same parameters; with neither, it is unsupported.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple


class Symbol(NamedTuple):
    name: str
    base: str
    revision: int
    per_thread: bool
    parameters: str

    @property
    def plain_name(self) -> str:
        return re.sub(r"_pt(sz|ds)$", "", self.name)

    @property
    def arguments(self) -> list[str]:
        return [] if self.parameters == "void" else re.findall(r"(\w+) ?(?:,|$)", self.parameters)

    @property
    def types(self) -> str:
        return re.sub(r"\w+ ?(,|$)| ", r"\1", self.parameters)


class Body(NamedTuple):
    needs: str
    parameters: str


def squeeze(text: str) -> str:
    return " ".join(text.split())


def read_symbols(headers: str) -> dict[str, Symbol]:
    pattern = r"CUresult\s+((cu[A-Za-z0-9]+)(?:_v(\d))?(_ptsz|_ptds)?)\s*\(([^)]*)\)\s*;"
    return {
        name: Symbol(name, base, int(revision or 1), bool(suffix), squeeze(parameters))
        for name, base, revision, suffix, parameters in re.findall(pattern, headers)
    }


def read_bodies(sources: list[str]) -> dict[str, Body]:
    return {
        name: Body(squeeze(needs), squeeze(parameters))
        for source in sources
        for name, needs, parameters in re.findall(
            r"^CALL\((\w+),([^,]+),([^)]*)\)", Path(source).read_text(), re.MULTILINE
        )
    }


def export(symbol: Symbol, family: list[Symbol], bodies: dict[str, Body]) -> Iterator[str]:
    candidates = (
        other.name
        for other in family
        if other.name in bodies
        and other.revision >= symbol.revision
        and (other.revision == symbol.revision or other.types == symbol.types)
    )
    name = next(candidates, None)
    call = f"call_{name}({', '.join(symbol.arguments)})"
    yield f"CUresult {symbol.name}({symbol.parameters})\n{{"
    if name is None:
        yield "\tstatic _Atomic bool logged;\n"
        yield f'\treturn cpu_unsupported("{symbol.name}", &logged);'
    elif bodies[name].needs == "NEEDS_NOTHING":
        yield f"\treturn {call};"
    else:
        enter = f"cpu_enter(__func__, {bodies[name].needs}, {str(symbol.per_thread).lower()})"
        yield f"\treturn {enter} ?: cpu_leave(__func__, {call});"
    yield "}\n"


def entry_points(headers: str, families: dict[str, list[Symbol]]) -> Iterator[str]:
    """The nth newest PFN_ typedef of a name is the version of its nth newest symbol."""
    versions = defaultdict(set)
    for base, version in re.findall(r"\*\s*PFN_(\w+?)_v(\d+)\)", headers):
        versions[base].add(int(version))
    for base, family in sorted(families.items()):
        per_thread = {symbol.plain_name: symbol.name for symbol in family if symbol.per_thread}
        names = [symbol.name for symbol in reversed(family) if not symbol.per_thread]
        for name, version in zip(names, sorted(versions[base], reverse=True), strict=False):
            yield f'\t{{ "{base}", {version}, {name}, {per_thread.get(name, name)} }},'


def errors(headers: str) -> Iterator[str]:
    yield '\t{ CUDA_SUCCESS, "CUDA_SUCCESS", "no error" },'
    for name in re.findall(r"\bCUDA_ERROR_(\w+)\s*=", headers):
        words = name.lower().replace("_", " ")
        yield f'\t{{ CUDA_ERROR_{name}, "CUDA_ERROR_{name}", "{words}" }},'


def generate(headers: str, bodies: dict[str, Body]) -> Iterator[str]:
    families = defaultdict(list)
    for symbol in sorted(read_symbols(headers).values(), key=lambda symbol: symbol.revision):
        families[symbol.base].append(symbol)

    yield "/* Written by libvgpu/cpu/generate.py. */"
    yield '#include "cpu/exports.h"'
    yield '#include "cpu/lookup.h"\n'
    for name, body in bodies.items():
        # Declared twice, so that the compiler holds each body to the header's prototype.
        yield f"typeof({name}) call_{name};\nCUresult call_{name}({body.parameters});"
    for family in families.values():
        for symbol in family:
            yield from export(symbol, family, bodies)
    yield "const struct cpu_entry_point cpu_entry_points[] = {"
    yield from entry_points(headers, families)
    yield "};\nconst size_t cpu_entry_point_count = ARRAY_SIZE(cpu_entry_points);\n"
    yield "const struct cpu_error cpu_errors[] = {"
    yield from errors(headers)
    yield "\t{ 0 },\n};"


if __name__ == "__main__":
    print(*generate(Path(sys.argv[1]).read_text(), read_bodies(sys.argv[2:])), sep="\n")
