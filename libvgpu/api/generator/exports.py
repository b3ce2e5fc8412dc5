# SPDX-License-Identifier: MIT
"""The entry points of libcuda.so.1 that nobody has to write, and its tables of names."""

from .headers import Headers, Prototype, api_name
from .marshal import HANDLES, block
from .table import Call, TableError

# These decide where a call goes; failing them, the current context does.
DESTINATIONS = {
    "CUstream": "route_stream",
    "CUcontext": "route_context",
    "CUevent": "route_event",
    "CUdevice": "route_device",
}
# These must be known there.
PASSENGERS = {"CUfunction": "route_function", "CUkernel": "route_kernel"}


def define(prototype: Prototype, body: list[str], name: str = "") -> str:
    return f"\n{prototype.declaration(name)}\n{{\n{block(body)}}}\n"


def forwarder(call: Call) -> str:
    parameters = call.prototype.parameters
    for p in parameters:
        if (p.type in HANDLES and p.type not in DESTINATIONS | PASSENGERS) or call.notes.get(
            p.name
        ) in ("new", "drop"):
            raise TableError(f"{call.name} needs a wrapper for {p.name}")

    steps = [f"{DESTINATIONS[p.type]}(&route, &{p.name})" for p in parameters if p.type in DESTINATIONS]
    steps = steps or ["route_current(&route)"]
    steps += [f"{PASSENGERS[p.type]}(&route, &{p.name})" for p in parameters if p.type in PASSENGERS]
    for p in parameters:
        note = call.notes.get(p.name, "")
        if note.isdigit():
            steps.append(f"route_memory(&route, {p.name}, {note})")
        elif p.is_pointer and note != "optional":
            steps.append(f"require({p.name})")
    steps.append(f"remote_{call.name}({', '.join(['&route', *call.prototype.arguments])})")
    return define(
        call.prototype, ["struct route route = {};\n", "return " + " ?:\n\t       ".join(steps) + ";"]
    )


def entry_point(call: Call) -> str:
    if call.kind == "unsupported":
        return define(call.prototype, [f'return UNSUPPORTED("{call.name}");'])
    if "as" in call.notes:
        arguments = ", ".join(call.prototype.arguments)
        return define(call.prototype, [f"return {call.notes['as']}({arguments});"])
    if call.number and "wrapped" not in call.flags:
        return forwarder(call)
    return ""


def per_thread_variant(prototype: Prototype, name: str) -> str:
    body = [
        "CUresult result;\n",
        "this_thread.own_default_stream = true;",
        f"result = {prototype.name}({', '.join(prototype.arguments)});",
        "this_thread.own_default_stream = false;",
        "return result;",
    ]
    return define(prototype, body, name)


def entry_points(calls: list[Call], headers: Headers) -> str:
    variants = [per_thread_variant(headers.prototypes[n], v) for n, v in headers.per_thread.items()]
    return "".join([*map(entry_point, calls), *variants])


def name_tables(calls: list[Call], headers: Headers) -> str:
    entries = [
        f'{{ "{api_name(name)}", {version}, {name}, {headers.per_thread.get(name, name)} }},'
        for name, version in sorted(headers.since.items(), key=lambda e: (api_name(e[0]), e[1]))
    ]
    errors = [
        f'{{ {name}, "{name}", "{name.removeprefix("CUDA_ERROR_").lower().replace("_", " ")}" }},'
        for name in headers.errors
    ]
    numbers = [f'case {call.number}: return "{call.name}";' for call in calls if call.number]
    return f"""
const struct entry_point entry_points[] = {{
{block(entries)}}};
const size_t entry_point_count = ARRAY_SIZE(entry_points);

const struct error_text error_texts[] = {{
	{{ CUDA_SUCCESS, "CUDA_SUCCESS", "no error" }},
{block(errors)}}};
const size_t error_text_count = ARRAY_SIZE(error_texts);

const char *generated_call_name(unsigned int number)
{{
	switch (number) {{
{block(numbers)}	}}
	return NULL;
}}
"""
