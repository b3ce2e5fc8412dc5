// SPDX-License-Identifier: MIT
/* The functions that a driver provides to device code. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cpu/ptx/text/parser.h"
#include "warp.h"

#define MAX_FIELD_WIDTH 65536

/* One thread's printf. Addresses are generic. */
struct printer {
	struct ptx_warp *warp;
	u32 lane;
	FILE *out;
	u64 format;
	u64 args;
	int arg_count;
};

struct field {
	char flags[8];
	int width;
	int precision; /* negative for none */
	int longs;
	int shorts;
};

static char char_at(const struct printer *printer, u64 address)
{
	return *(char *)ptx_locate(printer->warp, printer->lane, PTX_GENERIC, address, 1, false);
}

static bool skip(struct printer *printer, char wanted)
{
	bool found = char_at(printer, printer->format) == wanted;

	printer->format += found;
	return found;
}

static u64 next_arg(struct printer *printer, size_t size)
{
	u64 address = ALIGN_UP(printer->args, size), value = 0;

	memcpy(&value, ptx_locate(printer->warp, printer->lane, PTX_GENERIC, address, size, false),
	       size);
	printer->args = address + size;
	printer->arg_count++;
	return value;
}

static int read_number(struct printer *printer)
{
	int number = 0;
	char digit;

	if (skip(printer, '*')) {
		number = (int)next_arg(printer, sizeof(int));
		return MIN(MAX(number, -MAX_FIELD_WIDTH), MAX_FIELD_WIDTH);
	}
	for (; (digit = char_at(printer, printer->format)) >= '0' && digit <= '9';
	     printer->format++)
		number = MIN(10 * number + digit - '0', MAX_FIELD_WIDTH);
	return number;
}

static struct field read_field(struct printer *printer)
{
	struct field field = { .precision = -1 };
	char next;

	for (; (next = char_at(printer, printer->format)) && strchr("-+ #0", next);
	     printer->format++)
		if (!strchr(field.flags, next))
			field.flags[strlen(field.flags)] = next;
	field.width = read_number(printer);
	if (skip(printer, '.'))
		field.precision = read_number(printer);
	for (; (next = char_at(printer, printer->format)) && strchr("hlzjt", next);
	     printer->format++)
		++*(next == 'h' ? &field.shorts : &field.longs);
	return field;
}

static void print_string(struct printer *printer, const struct field *field, u64 address)
{
	bool left = field->width < 0 || strchr(field->flags, '-');
	size_t length = 0, width = abs(field->width);

	if (!address) {
		fprintf(printer->out, "%*s", left ? -(int)width : (int)width, "(null)");
		return;
	}
	while (length < (size_t)field->precision && char_at(printer, address + length))
		length++;
	width -= MIN(width, length);
	fprintf(printer->out, "%*s", left ? 0 : (int)width, "");
	for (size_t i = 0; i < length; i++)
		fputc(char_at(printer, address + i), printer->out);
	fprintf(printer->out, "%*s", left ? (int)width : 0, "");
}

/* The host's format is rebuilt from parts that were checked, never copied from the kernel's. */
static void print_number(struct printer *printer, const struct field *field, char conversion)
{
	bool integer = strchr("diouxX", conversion), wide = integer && field->longs;
	const char *shorts = field->shorts > 1 ? "hh" : field->shorts ? "h" : "";
	char format[24];

	snprintf(format, sizeof(format), "%%%s*.*%s%c", field->flags,
		 wide	   ? "l"
		 : integer ? shorts
			   : "",
		 conversion);
	if (wide || conversion == 'p')
		fprintf(printer->out, format, field->width, field->precision, next_arg(printer, 8));
	else if (integer || conversion == 'c')
		fprintf(printer->out, format, field->width, field->precision,
			(int)next_arg(printer, 4));
	else
		fprintf(printer->out, format, field->width, field->precision,
			ptx_bit_cast(double, next_arg(printer, 8)));
}

static void print_conversion(struct printer *printer)
{
	u64 start = printer->format - 1;
	struct field field = read_field(printer);
	char conversion = char_at(printer, printer->format);

	printer->format += !!conversion;
	if (conversion == '%')
		fputc('%', printer->out);
	else if (conversion == 's')
		print_string(printer, &field, next_arg(printer, 8));
	else if (conversion && strchr("diouxXcpaAeEfFgG", conversion))
		print_number(printer, &field, conversion);
	else
		while (start < printer->format)
			fputc(char_at(printer, start++), printer->out);
}

static struct printer start_message(struct ptx_warp *warp, u32 lane)
{
	struct ptx_run *run = warp->run;

	if (!run->message)
		run->message = open_memstream(&run->message_text, &run->message_length);
	if (!run->message)
		ptx_fault(warp, lane, CUDA_ERROR_OUT_OF_MEMORY, "out of host memory");
	rewind(run->message);
	return (struct printer){ .warp = warp, .lane = lane, .out = run->message };
}

static void send_message(struct ptx_run *run, int fd)
{
	const struct ptx_launch *launch = run->launch;

	if (!fflush(run->message) && launch->hooks->print)
		launch->hooks->print(launch->context, fd, run->message_text, run->message_length);
}

static u64 device_vprintf(struct ptx_warp *warp, u32 lane, bool last_lane, const u64 *args)
{
	struct printer printer = start_message(warp, lane);
	char next;

	if (!args[0])
		return UINT64_MAX;
	printer.format = args[0];
	printer.args = args[1];
	while ((next = char_at(&printer, printer.format++))) {
		if (next == '%')
			print_conversion(&printer);
		else
			fputc(next, printer.out);
	}
	send_message(warp->run, STDOUT_FILENO);
	return printer.arg_count;
}

/* (condition, file, line, function). Each thread of the warp reports before the kernel stops. */
static u64 assert_failed(struct ptx_warp *warp, u32 lane, bool last_lane, const u64 *args)
{
	struct printer printer = start_message(warp, lane);
	const struct field plain = { .precision = -1 };
	const u32 *block = warp->block->id;

	print_string(&printer, &plain, args[1]);
	fprintf(printer.out, ":%u: ", (u32)args[2]);
	print_string(&printer, &plain, args[3]);
	fprintf(printer.out, ": block: [%u,%u,%u], thread: [%u,%u,%u] Assertion `", block[0],
		block[1], block[2], warp->thread[0][lane], warp->thread[1][lane],
		warp->thread[2][lane]);
	print_string(&printer, &plain, args[0]);
	fputs("` failed.\n", printer.out);
	send_message(warp->run, STDERR_FILENO);
	if (last_lane)
		ptx_fault(warp, lane, CUDA_ERROR_ASSERT, "an assertion failed");
	return 0;
}

static u64 device_malloc(struct ptx_warp *warp, u32 lane, bool last_lane, const u64 *args)
{
	const struct ptx_launch *launch = warp->run->launch;

	return launch->hooks->heap_alloc ? launch->hooks->heap_alloc(launch->context, args[0]) : 0;
}

static u64 device_free(struct ptx_warp *warp, u32 lane, bool last_lane, const u64 *args)
{
	const struct ptx_launch *launch = warp->run->launch;

	if (args[0] &&
	    !(launch->hooks->heap_free && launch->hooks->heap_free(launch->context, args[0])))
		ptx_fault(warp, lane, CUDA_ERROR_ILLEGAL_ADDRESS,
			  "free of %#lx, which malloc did not give", args[0]);
	return 0;
}

static u64 set_conditional(struct ptx_warp *warp, u32 lane, bool last_lane, const u64 *args)
{
	const struct ptx_launch *launch = warp->run->launch;

	if (!launch->hooks->set_conditional ||
	    !launch->hooks->set_conditional(launch->context, args[0], args[1]))
		ptx_fault(warp, lane, CUDA_ERROR_ILLEGAL_ADDRESS,
			  "%#lx is not a conditional handle of this graph", args[0]);
	return 0;
}

ptx_builtin_fn *ptx_find_builtin(const char *name)
{
	static const struct {
		const char *name;
		ptx_builtin_fn *function;
	} builtins[] = {
		{ "vprintf", device_vprintf },
		{ "__assertfail", assert_failed },
		{ "malloc", device_malloc },
		{ "free", device_free },
		{ "cudaGraphSetConditional", set_conditional },
	};

	for (size_t i = 0; i < ARRAY_SIZE(builtins); i++)
		if (!strcmp(name, builtins[i].name))
			return builtins[i].function;
	return NULL;
}
