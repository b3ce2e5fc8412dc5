# SPDX-License-Identifier: MIT
"""What the toolkit's headers say of the driver's entry points."""

import re
from collections import defaultdict
from dataclasses import dataclass

PER_THREAD_SUFFIX = re.compile(r"_pt(sz|ds)$")


@dataclass(frozen=True)
class Parameter:
    type: str
    name: str

    @property
    def is_pointer(self) -> bool:
        return self.type.endswith("*")

    @property
    def target(self) -> str:
        """The type that a pointer leads to."""
        return self.type.removeprefix("const ").removesuffix("*").strip()


@dataclass(frozen=True)
class Prototype:
    name: str
    parameters: tuple[Parameter, ...]

    def declaration(self, name: str = "", first: str = "") -> str:
        parameters = [first] if first else []
        parameters += [f"{p.type} {p.name}" for p in self.parameters]
        return f"CUresult {name or self.name}({', '.join(parameters) or 'void'})"

    @property
    def arguments(self) -> list[str]:
        return [p.name for p in self.parameters]


@dataclass(frozen=True)
class Headers:
    prototypes: dict[str, Prototype]  # by ABI name
    per_thread: dict[str, str]  # the ABI name for the per-thread default stream, where there is one
    since: dict[str, int]  # the version from which cuGetProcAddress gives an ABI name
    errors: list[str]


def api_name(abi_name: str) -> str:
    return re.sub(r"_v\d$", "", abi_name)


def parse_parameter(text: str) -> Parameter:
    *words, name = text.replace("*", " * ").split()
    return Parameter(" ".join(words), name)


def parse(text: str) -> Headers:
    """Reads the preprocessed driver.h, cudaTypedefs.h and cudaProfilerTypedefs.h."""
    prototypes = {}
    per_thread = {}
    for name, parameters in re.findall(r"CUresult\s+(cu\w+)\s*\(([^;{]*?)\)\s*;", text):
        if PER_THREAD_SUFFIX.search(name):
            per_thread[PER_THREAD_SUFFIX.sub("", name)] = name
        else:
            parts = [] if parameters.strip() == "void" else parameters.split(",")
            prototypes[name] = Prototype(name, tuple(map(parse_parameter, parts)))

    # Each ABI name has one typedef, named for its first version, and both rise together.
    versions = defaultdict(set)
    for name, version in re.findall(r"\*\s*PFN_(cu\w+?)_v(\d{4,})\s*\)", text):
        versions[name].add(int(version))
    variants = defaultdict(list)
    for name in sorted(prototypes):
        variants[api_name(name)].append(name)
    since = {
        abi_name: version
        for name, abi_names in variants.items()
        if name in versions
        for abi_name, version in zip(abi_names, sorted(versions[name]), strict=True)
    }

    return Headers(prototypes, per_thread, since, re.findall(r"\b(CUDA_ERROR_\w+)\s*=", text))
