// SPDX-License-Identifier: MIT
#include <stdarg.h>
#include <unistd.h>

#include "program.h"

static void print_cell(FILE *file, const char *role, const struct cell *cell)
{
	if (cell->buffer)
		fprintf(file, " %s %s b%td+%zu", role, choice_names[cell->buffer->kind],
			cell->buffer - program.buffers, cell->offset);
}

static void print_reference(FILE *file, const char *role, const struct reference *reference)
{
	const struct span *span = &reference->span;

	print_cell(file, role, &(struct cell){ span->buffer, span->offset });
	if (span->stride > 1)
		fprintf(file, " stride %zu", span->stride);
	if (reference->way <= ARGUMENT)
		return;
	fprintf(file, " (%s", choice_names[reference->way]);
	print_cell(file, "in", &reference->table);
	fputs(reference->to_the_end && reference->way != PAST_THE_END ? " past-the-end)" : ")",
	      file);
}

static void print_ops(FILE *file, struct op *const *ops, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		const struct op *op = ops[i];

		fprintf(file, "%sop %td: %s", count > 1 ? "\n\t\t" : " ", op - program.ops,
			choice_names[op->engine]);
		if (op->engine != PROGRAM && takes_other_call(op - program.ops))
			fputs("*", file);
		print_cell(file, "awaits", &op->wait);
		fprintf(file, " %zu bytes", op->count);
		print_reference(file, "from", &op->from);
		print_reference(file, "to", &op->to);
		if (op->to.span.buffer && op->engine != COPY)
			fprintf(file, " adding %u+%u*i", op->value, op->slope);
		print_cell(file, "sets", &op->set);
	}
}

static void print_stream(FILE *file, int stream)
{
	fprintf(file, " gpu%d.%c", device_of(stream), "LBMN"[stream % STREAMS_PER_DEVICE]);
}

static void print_wait(FILE *file, const struct step *step)
{
	fprintf(file, " %s", choice_names[step->how]);
	if (step->how == FREE)
		fprintf(file, " of %s", choice_names[step->freed]);
	if (step->stream == NO_STREAM && !step->flag.buffer)
		print_stream(file, step->number);
}

static void print_step(FILE *file, const struct step *step)
{
	static const char *const verbs[] = {
		[FOLLOW] = "follow",	[ALLOCATE] = "allocate",
		[RELEASE] = "release",	[ACCESS] = "do",
		[PUBLISH] = "publish",	[RECORD] = "record",
		[SET_FLAG] = "set by",	[AWAIT] = "await",
		[HOLD] = "hold",	[LET_GO] = "let go",
		[PAUSE] = "pause",	[BUILD] = "build",
		[LAUNCH] = "launch",	[DESTROY] = "destroy",
		[ATTACH_TO] = "attach", [PREFETCH_TO] = "prefetch",
		[STALL_FOR] = "stall",
	};
	const struct buffer *buffer = step->buffer;

	fprintf(file, "%c%4td t%d",
		step->made    ? '.'
		: step->begun ? '>'
			      : ' ',
		step - program.steps, step->thread);
	if (step->stream != NO_STREAM)
		print_stream(file, step->stream);
	fprintf(file, " %s", verbs[step->verb]);
	if (step->verb == AWAIT)
		print_wait(file, step);
	else if (step->verb == SET_FLAG)
		fprintf(file, " %s", choice_names[step->how]);
	else if (step->number)
		fprintf(file, " %u", step->number);
	print_cell(file, "flag", &step->flag);
	print_ops(file, step->ops, step->count);

	if (step->other)
		fprintf(file, " step %td", step->other - program.steps);
	if (step->reference)
		print_reference(file, "a pointer to", step->reference);
	if (buffer)
		fprintf(file, " %s b%td, %zu bytes at %p, gpu%d%s", choice_names[buffer->kind],
			buffer - program.buffers, buffer->size, buffer->base, buffer->device,
			buffer->for_host ? ", for the host" : "");
	if (step->graph)
		fprintf(file, " graph %td", step->graph - program.graphs);
	if (step->graph && step->verb == BUILD) {
		fputs(step->graph->captured ? " by capture" : " by nodes", file);
		print_ops(file, step->graph->nodes, step->graph->count);
	}
	fputc('\n', file);
}

void print_program(FILE *file)
{
	fputs("A step has its thread and stream: L is the legacy one, B blocks, M and N do not.\n"
	      "\".\" marks a step that was made, and \">\" one that is being made.\n"
	      "\"*\" marks an op that takes a less usual call where it has one.\n",
	      file);
	for (size_t i = 0; i < program.step_count; i++)
		print_step(file, &program.steps[i]);
}

void fail(const char *format, ...)
{
	char reason[256];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(reason, sizeof(reason), format, arguments);
	va_end(arguments);

	/* For good, so that only the first failure is told. */
	flockfile(stderr);
	print_program(stderr);
	fprintf(stderr, "seed %u failed: %s\n", program.seed, reason);
	_exit(EXIT_FAILURE);
}

void check_result(const char *call, CUresult result)
{
	const char *name = "an unknown error";

	if (!result)
		return;
	cuGetErrorName(result, &name);
	fail("%.*s: %s", (int)strcspn(call, "("), call, name);
}
