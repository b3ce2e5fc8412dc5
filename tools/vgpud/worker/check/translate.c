// SPDX-License-Identifier: MIT
#include "base/util.h"
#include "reach.h"
#include "tools/vgpud/worker/transport/session.h"
#include "translate.h"

struct exporter {
	struct visitor visitor;
	uint64_t owner;
};

static CUresult import_handle(const struct visitor *visitor, enum handle_kind kind,
			      uint64_t *handle)
{
	void *real;

	if (!(kind_is_named(kind) ? named_find : handle_find)(kind, *handle, &real))
		return kind_error(kind);
	*handle = (uintptr_t)real;
	return CUDA_SUCCESS;
}

static const struct visitor importer = { .handle = import_handle, .copy = reach_limit };

CUresult import(void *value, visit_fn *visit)
{
	return visit(value, &importer);
}

CUresult import_array(const struct array *array)
{
	return visit_array(array, &importer);
}

static bool is_same(void *real, void *wanted)
{
	return real == wanted;
}

static CUresult export_handle(const struct visitor *visitor, enum handle_kind kind,
			      uint64_t *handle)
{
	const struct exporter *exporter = container_of(visitor, struct exporter, visitor);
	void *real = (void *)*handle;

	*handle = kind_is_named(kind) ? named_give(kind, real, exporter->owner)
				      : handle_search(kind, is_same, real);
	return CUDA_SUCCESS;
}

void export(void *value, visit_fn *visit, uint64_t owner)
{
	export_array(&(struct array){ .items = value, .count = 1, .visit = visit }, owner);
}

void export_array(const struct array *array, uint64_t owner)
{
	struct exporter exporter = { { .handle = export_handle }, owner };

	visit_array(array, &exporter.visitor);
}

/* Returns whether the array is there. */
static bool read_array(const struct call *call, size_t *offset, struct array *array)
{
	const uint64_t *mark = call_part(call, *offset, sizeof(*mark));

	*offset += sizeof(*mark);
	if (!*mark)
		return false;
	if (*mark - 1 != array->count || array->count > ARRAY_MAX_SIZE / array->item_size)
		session_abort("an array has the wrong size");
	if (!array->output) {
		array->items = call_part(call, *offset, array_padded_size(array));
		*offset += array_padded_size(array);
	}
	return true;
}

CUresult call_lay_out(struct call *call, size_t request_size, size_t reply_size,
		      struct array *arrays, size_t count)
{
	size_t total = reply_size;
	uint64_t outputs = 0;
	char *next;

	for (size_t i = 0; i < count; i++) {
		bool present = read_array(call, &request_size, &arrays[i]);
		CUresult result = import_array(&arrays[i]);

		if (result)
			return result;
		if (present && arrays[i].output) {
			outputs |= 1ULL << i;
			total += array_padded_size(&arrays[i]);
		}
	}

	next = (char *)call_reply(call, total) + reply_size;
	for (; outputs; outputs &= outputs - 1) {
		arrays[__builtin_ctzll(outputs)].items = next;
		next += array_padded_size(&arrays[__builtin_ctzll(outputs)]);
	}
	return CUDA_SUCCESS;
}
