# SPDX-License-Identifier: MIT
"""The entry points of libcuda.so.1 that nobody has to write, and its tables of names.

Each entry point, written or generated, is compiled as body_NAME. What the library exports as NAME
jumps there, unless the call is to be traced or hidden from TSan. So a trace has none of the
library's calls to itself.
"""

from . import values
from .headers import Headers, Parameter, Prototype, api_name
from .marshal import block, chain
from .table import Call, TableError
from .values import HANDLES, MINTED

# These say in which context a call runs.
DESTINATIONS = {"CUstream": "route_stream", "CUcontext": "route_context", "CUevent": "route_event"}
# These must be known there.
PASSENGERS = {"CUfunction": "route_function", "CUkernel": "route_kernel"}
# Where in a parameter of each type its location is.
LOCATIONS = {
    "CUmemLocation *": "{}",
    "const CUmemAllocationProp *": "&{}->location",
    "const CUmemPoolProps *": "&{}->location",
}
# The members of struct trace_details, by a parameter's type or its whole declaration.
DETAILS = {
    "size_t ByteCount": {"bytes": "{}"},
    "size_t bytesize": {"bytes": "{}"},
    "CUstream": {"stream": "{}"},
    "CUfunction": {"kernel": "function_name({})"},
    "CUkernel": {"kernel": "function_name({})"},
    "const CUlaunchConfig *": {"stream": "{0} ? {0}->hStream : NULL"},
}


def define(prototype: Prototype, body: list[str], name: str = "") -> str:
    return f"\n{prototype.declaration(name)}\n{{\n{block(body)}}}\n"


def host_step(call: Call, p: Parameter) -> str:
    if p.type in HANDLES and p.type not in MINTED:
        return f"route_named(&route, {HANDLES[p.type]}, (uintptr_t){p.name})"
    if p.type == "CUdevice":
        return f"route_device(&route, &{p.name})"
    if call.has(p, "address"):
        return f"route_address(&route, (uintptr_t){p.name})"
    if p.type in LOCATIONS:
        return f"route_location(&route, {p.name} ? {LOCATIONS[p.type].format(p.name)} : NULL)"
    return ""


def forwarder(call: Call) -> str:
    parameters = call.prototype.parameters
    for p in parameters:
        unrouted = p.type in MINTED - DESTINATIONS.keys() - PASSENGERS.keys()
        if unrouted or call.has(p, "new") or (p.type in MINTED and call.has(p, "drop")):
            raise TableError(f"{call.name} needs a wrapper for {p.name}")

    def steps_for(routers: dict[str, str]) -> list[str]:
        return [f"{routers[p.type]}(&route, &{p.name})" for p in parameters if p.type in routers]

    steps = steps_for(DESTINATIONS) + [step for p in parameters if (step := host_step(call, p))]
    steps = (steps or ["route_current(&route)"]) + steps_for(PASSENGERS)

    every = values.of(call)
    needed = [v for v in every if v.is_string or (v.by_pointer and not v.count)]
    steps += [f"require({v.name})" for v in needed if not v.is_optional]
    steps.append(f"remote_{call.name}({', '.join(['&route', *(v.name for v in every)])})")
    return define(call.prototype, ["struct route route = {};\n", f"return {chain(steps)};"])


def entry_point(call: Call) -> str:
    if call.kind == "unsupported":
        return define(call.prototype, [f'return UNSUPPORTED("{call.name}");'])
    if call.same_as:
        arguments = ", ".join(call.prototype.arguments)
        return define(call.prototype, [f"return {call.same_as}({arguments});"])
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


def every_name(headers: Headers) -> dict[str, Prototype]:
    variants = {variant: headers.prototypes[name] for name, variant in headers.per_thread.items()}
    return headers.prototypes | variants


def body_names(headers: Headers) -> str:
    return "".join(f"#pragma redefine_extname {name} body_{name}\n" for name in every_name(headers))


def export(name: str, prototype: Prototype) -> str:
    details = {
        member: value.format(p.name)
        for p in prototype.parameters
        for member, value in DETAILS.get(f"{p.type} {p.name}", DETAILS.get(p.type, {})).items()
    }
    members = ", ".join(f".{member} = {value}" for member, value in details.items())
    arguments = ", ".join(prototype.arguments)
    return f"""
{prototype.declaration(f"body_{name}")};

static __attribute__((cold, noinline)) {prototype.declaration(f"traced_{name}")}
{{
	CUresult outcome;

	unseen_begin();
	trace_call("{name}", (struct trace_details){{ {members} }});
	outcome = trace_end(body_{name}({arguments}));
	unseen_end();
	return outcome;
}}

{prototype.declaration(name)}
{{
	if (trace_wanted || tsan_is_half_blind())
		return traced_{name}({arguments});
	return body_{name}({arguments});
}}
"""


def exported(headers: Headers) -> str:
    return "".join(export(name, prototype) for name, prototype in every_name(headers).items())


def entry_point_table(headers: Headers) -> str:
    entries = [
        f'{{ "{api_name(name)}", {version}, {name}, {headers.per_thread.get(name, name)} }},'
        for name, version in sorted(headers.since.items(), key=lambda e: (api_name(e[0]), e[1]))
    ]
    return f"""
const struct entry_point entry_points[] = {{
{block(entries)}}};
const size_t entry_point_count = ARRAY_SIZE(entry_points);
"""


def name_tables(calls: list[Call], headers: Headers) -> str:
    errors = [
        f'{{ {name}, "{name}", "{name.removeprefix("CUDA_ERROR_").lower().replace("_", " ")}" }},'
        for name in headers.errors
    ]
    numbers = [f'case {call.number}: return "{call.name}";' for call in calls if call.number]
    return f"""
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
