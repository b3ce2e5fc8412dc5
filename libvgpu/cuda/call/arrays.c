// SPDX-License-Identifier: MIT
/* The arrays among a call's parameters, laid out as api/visit.h describes. */
#include "call.h"

static CUresult write_arrays(const struct route *route, char *next, const struct array *arrays,
			     size_t count)
{
	CUresult result = CUDA_SUCCESS;

	for (const struct array *array = arrays; array < arrays + count && !result; array++) {
		uint64_t mark = array->items ? array->count + 1 : 0;
		struct array copy = *array;

		next = mempcpy(next, &mark, sizeof(mark));
		if (!mark || array->output)
			continue;
		copy.items = memcpy(next, array->items, array->count * array->item_size);
		result = route_out_array(route, &copy);
		next += array_padded_size(array);
	}
	return result;
}

static void read_arrays(const struct route *route, const char *next, const struct array *arrays,
			size_t count)
{
	for (const struct array *array = arrays; array < arrays + count; array++) {
		if (!array->output || !array->items)
			continue;
		memcpy(array->items, next, array->count * array->item_size);
		route_in_array(route, array);
		next += array_padded_size(array);
	}
}

CUresult call_with_arrays(const struct route *route, struct call *call, call_sender *send,
			  const struct array *arrays, size_t count)
{
	size_t sizes[2] = { count * sizeof(uint64_t), call->reply_size }; /* in and out */
	struct call whole = *call;
	CUresult result;
	char *room;

	for (const struct array *array = arrays; array < arrays + count; array++) {
		if (!array->items)
			continue;
		if (array->count > ARRAY_MAX_SIZE / array->item_size)
			return CUDA_ERROR_INVALID_VALUE;
		sizes[array->output] += array_padded_size(array);
	}
	room = calloc(1, sizes[0] + sizes[1]);
	if (!room)
		return CUDA_ERROR_OUT_OF_MEMORY;

	whole.request[1] = (struct iovec){ room, sizes[0] };
	whole.reply = room + sizes[0];
	whole.reply_size = sizes[1];
	result = write_arrays(route, room, arrays, count) ?: send(route, &whole);
	if (!result) {
		memcpy(call->reply, whole.reply, call->reply_size);
		read_arrays(route, (char *)whole.reply + call->reply_size, arrays, count);
	}
	free(room);
	return result;
}
