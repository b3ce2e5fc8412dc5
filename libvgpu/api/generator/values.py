# SPDX-License-Identifier: MIT
"""How each parameter of a numbered call travels."""

import re
from dataclasses import dataclass
from pathlib import Path

from .headers import Parameter
from .table import Call, TableError

VISIT_H = (Path(__file__).parent.parent / "visit.h").read_text()
HANDLES = dict(re.findall(r"X\((\w+), (HANDLE_\w+)\)", VISIT_H))
VISITED = {*HANDLES, *re.findall(r"X\((\w+)\)", VISIT_H)}
MINTED = {"CUcontext", "CUstream", "CUevent", "CUmodule", "CUfunction", "CUlibrary", "CUkernel"}


@dataclass(frozen=True)
class Value:
    name: str
    type: str  # of the value or of an array's items
    declared: str  # in the client's stub
    sent: bool = False
    returned: bool = False
    by_pointer: bool = False
    is_string: bool = False
    is_new: bool = False
    is_dropped: bool = False
    is_optional: bool = False
    count: str = ""  # of an array: a C expression of other parameters
    owner: str = "0"  # of the handles that it returns, as the worker computes it

    @property
    def visit(self) -> str:
        return f"visit_{self.type}" if self.type in VISITED else "NULL"

    @property
    def is_fixed(self) -> bool:
        return not (self.count or self.is_string)


def owner(call: Call, p: Parameter) -> str:
    if of := call.find(p, "of:(.+)"):
        return "context_handle(call)" if of == "context" else f"(uintptr_t)sent.{of}"
    if beside := call.find(p, "beside:(.+)"):
        return f"named_owner((uintptr_t)sent.{beside})"
    return "0"


def describe(call: Call, p: Parameter) -> Value:
    if call.has(p, "new"):
        return Value(p.name, p.target, p.target, sent=True, is_new=True, owner=owner(call, p))
    if p.type == "const char *":
        return Value(p.name, "char", p.type, sent=True, is_string=True)
    if not p.is_pointer or call.has(p, "address"):
        return Value(p.name, p.type, p.type, sent=True, is_dropped=call.has(p, "drop"))

    target = call.find(p, "as:(.+)") or p.target
    is_input = p.type.startswith("const") or call.has(p, "in")
    if target == "void" or "*" in target:
        raise TableError(f"{call.name}: the header cannot say how {p.name} travels")
    return Value(
        p.name,
        target,
        f"{'const ' if is_input else ''}{target} *",
        sent=is_input or call.has(p, "inout"),
        returned=not is_input,
        by_pointer=True,
        is_optional=call.has(p, "optional"),
        count=call.find(p, r"\[(.+)]"),
        owner=owner(call, p),
    )


def of(call: Call) -> list[Value]:
    values = [describe(call, p) for p in call.prototype.parameters if not call.has(p, "null")]
    if call.kind == "queued" and any(v.returned for v in values):
        raise TableError(f"{call.name} has outputs, so it cannot be queued")
    return values
