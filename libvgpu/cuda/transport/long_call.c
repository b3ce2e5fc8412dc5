// SPDX-License-Identifier: MIT
#include <stdlib.h>
#include <string.h>

#include "base/valgrind.h"
#include "long_call.h"
#include "transfer.h"

static size_t request_size(const struct call *call)
{
	size_t size = 0;

	for (size_t i = 0; i < ARRAY_SIZE(call->request); i++)
		size += call->request[i].iov_len;
	return size;
}

bool call_is_long(const struct call *call)
{
	return request_size(call) > CALL_MAX_SIZE - sizeof(struct call_header);
}

static char *join_request(const struct call *call, size_t size)
{
	char *joined = malloc(size), *next = joined;

	for (size_t i = 0; joined && i < ARRAY_SIZE(call->request); i++)
		if (call->request[i].iov_len)
			next = mempcpy(next, call->request[i].iov_base, call->request[i].iov_len);
	return joined;
}

CUresult long_call(struct connection *connection, uint64_t context, struct call *call)
{
	struct long_request request = { .size = request_size(call), .number = call->number };
	struct call carrier = { .number = OP_LONG,
				.flags = call->flags,
				.request = { { &request, sizeof(request) } },
				.reply = call->reply,
				.reply_size = call->reply_size };
	struct transfer transfer = { .direction = UPLOAD, .extent = { request.size, 1, 1 } };
	CUresult result;
	char *joined;

	if (request.size > LONG_CALL_MAX_SIZE)
		return CUDA_ERROR_INVALID_VALUE;
	joined = join_request(call, request.size);
	if (!joined)
		return CUDA_ERROR_OUT_OF_MEMORY;
	valgrind_accept(joined, request.size);

	transfer.memory.address = (uintptr_t)joined;
	transfer_begin(connection, &transfer);
	request.transfer = transfer.id;
	result = connection_call(connection, context, &carrier);
	transfer_end(connection, &transfer);
	free(joined);

	call->reply = carrier.reply;
	call->reply_size = carrier.reply_size;
	call->id = carrier.id;
	call->end = carrier.end;
	return result;
}
