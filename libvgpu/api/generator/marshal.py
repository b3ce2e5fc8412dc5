# SPDX-License-Identifier: MIT
"""Both ends of the calls that have a number: layouts, the client's stubs, the worker's handlers."""

from dataclasses import dataclass, field

from .headers import Parameter
from .table import Call, TableError

HANDLES = {
    "CUcontext": "HANDLE_CONTEXT",
    "CUstream": "HANDLE_STREAM",
    "CUevent": "HANDLE_EVENT",
    "CUmodule": "HANDLE_MODULE",
    "CUfunction": "HANDLE_FUNCTION",
    "CUlibrary": "HANDLE_LIBRARY",
    "CUkernel": "HANDLE_KERNEL",
}
SENDERS = {"cached": "call_cached", "queued": "call_queue", "waited": "call_wait"}


@dataclass
class Pieces:
    """The C that the parameters of one call add to each place."""

    request_fields: list[str] = field(default_factory=list)
    reply_fields: list[str] = field(default_factory=list)
    stub_parameters: list[str] = field(default_factory=list)
    stub_values: list[str] = field(default_factory=list)
    stub_tail: str = "{ NULL, 0 }"
    stub_results: list[str] = field(default_factory=list)
    locals: list[str] = field(default_factory=list)
    checks: list[str] = field(default_factory=list)
    arguments: list[str] = field(default_factory=list)
    results: list[str] = field(default_factory=list)

    def send(self, c_type: str, name: str, value: str) -> None:
        self.request_fields.append(f"{c_type} {name};")
        self.stub_values.append(f".{name} = {value},")


def is_output(call: Call, p: Parameter) -> bool:
    return p.is_pointer and not p.type.startswith("const") and call.notes.get(p.name) != "new"


def add_handle(pieces: Pieces, p: Parameter, note: str) -> None:
    pieces.send("uint64_t", p.name, f"(uintptr_t){p.name}")
    pieces.locals.append(f"void *{p.name};")
    pieces.checks.append(f"handle_find({HANDLES[p.type]}, request->{p.name}, &{p.name})")
    pieces.arguments.append(p.name)
    if note == "drop":
        pieces.results.append(f"handle_forget(request->{p.name});")


def add_new_handle(pieces: Pieces, p: Parameter) -> None:
    pieces.send("uint64_t", p.name, f"(uintptr_t){p.name}")
    pieces.locals.append(f"{p.target} {p.name};")
    pieces.checks.append(f"handle_kind(request->{p.name}) == {HANDLES[p.target]}")
    pieces.arguments.append(f"&{p.name}")
    pieces.results.append(f"handle_bind(request->{p.name}, {p.name});")


def add_string(pieces: Pieces, p: Parameter) -> None:
    pieces.stub_tail = f"{{ (void *){p.name}, strlen({p.name}) + 1 }}"
    pieces.locals.append(f"const char *{p.name} = call_string(call, sizeof(*request));")
    pieces.checks.append(p.name)
    pieces.arguments.append(p.name)


def add_output(pieces: Pieces, p: Parameter) -> None:
    pieces.reply_fields.append(f"{p.target} {p.name};")
    pieces.stub_results.append(f"if ({p.name})\n\t\t*{p.name} = reply.{p.name};")
    pieces.locals.append(f"{p.target} {p.name} = {{ 0 }};")
    pieces.arguments.append(f"&{p.name}")
    pieces.results.append(f"reply->{p.name} = {p.name};")


def collect(call: Call) -> Pieces:
    pieces = Pieces()
    for p in call.prototype.parameters:
        note = call.notes.get(p.name, "")
        if note == "null":
            pieces.arguments.append("NULL")
            continue
        pieces.stub_parameters.append(f"{p.target if note == 'new' else p.type} {p.name}")
        if note == "new":
            add_new_handle(pieces, p)
        elif p.type in HANDLES:
            add_handle(pieces, p, note)
        elif p.type == "const char *":
            add_string(pieces, p)
        elif p.is_pointer and (p.target in HANDLES or p.target == "void" or "*" in p.target):
            raise TableError(f"{call.name}: the header cannot say how {p.name} travels")
        elif is_output(call, p):
            add_output(pieces, p)
        elif p.is_pointer:
            pieces.send(p.target, p.name, f"*{p.name}")
            pieces.locals.append(f"{p.target} {p.name} = request->{p.name};")
            pieces.arguments.append(f"&{p.name}")
        else:
            pieces.send(p.type, p.name, p.name)
            pieces.arguments.append(f"request->{p.name}")
    if call.kind == "queued" and pieces.reply_fields:
        raise TableError(f"{call.name} has outputs, so it cannot be queued")
    return pieces


def block(lines: list[str], depth: int = 1) -> str:
    return "".join("\t" * depth + line + "\n" for line in lines)


def layouts(call: Call) -> str:
    pieces = collect(call)
    return f"""
#define CALL_{call.name} {call.number}

struct {call.name}_request {{
{block(pieces.request_fields)}}} __attribute__((packed));

struct {call.name}_reply {{
{block(pieces.reply_fields)}}} __attribute__((packed));
"""


def stub_declaration(call: Call) -> str:
    parameters = ["const struct route *route", *collect(call).stub_parameters]
    return f"CUresult remote_{call.name}({', '.join(parameters)})"


def stub(call: Call) -> str:
    pieces = collect(call)
    effects = [f"CALL_{flag.upper()}" for flag in sorted(call.flags - {"wrapped"})]
    return f"""
{stub_declaration(call)}
{{
	struct {call.name}_request request = {{
{block(pieces.stub_values, 2)}	}};
	struct {call.name}_reply reply;
	struct call call = {{
		.number = CALL_{call.name},
		.effects = {" | ".join(effects) or 0},
		.request = {{ {{ &request, sizeof(request) }}, {pieces.stub_tail} }},
		.reply = &reply,
		.reply_size = sizeof(reply),
	}};
	CUresult result = {SENDERS[call.kind]}(route, &call);

	if (result)
		return result;
{block(pieces.stub_results)}	return CUDA_SUCCESS;
}}
"""


def handler(call: Call) -> str:
    pieces = collect(call)
    return f"""
static CUresult serve_{call.name}(struct call *call)
{{
	const struct {call.name}_request *request __attribute__((unused)) = call->request;
	struct {call.name}_reply *reply __attribute__((unused));
{block(pieces.locals)}	CUresult result;

	if (!({" && ".join(pieces.checks) or "true"}))
		return CUDA_ERROR_INVALID_HANDLE;
	result = driver.{call.name}({", ".join(pieces.arguments)});
	if (result)
		return result;
	reply = call_reply(call, sizeof(*reply));
{block(pieces.results)}	return CUDA_SUCCESS;
}}
"""


def handler_table(calls: list[Call]) -> str:
    rows = [f"[CALL_{c.name}] = {{ serve_{c.name}, sizeof(struct {c.name}_request) }}," for c in calls]
    return f"""
const struct handler generated_handlers[] = {{
{block(rows)}}};
const size_t generated_handler_count = ARRAY_SIZE(generated_handlers);
"""
