// SPDX-License-Identifier: MIT
#include <string.h>

#include "api/monitor.h"
#include "call.h"
#include "context.h"
#include "dispatch.h"
#include "driver.h"
#include "session.h"

static const struct handler operations[] = {
	[OP_HELLO] = { serve_hello, sizeof(struct hello_request) },
	[OP_CONTEXT_OPEN] = { serve_context_open, sizeof(struct context_open_request) },
	[OP_CONTEXT_CLOSE] = { serve_context_close, sizeof(struct context_close_request) },
	[OP_LOAD] = { serve_load, sizeof(struct load_request) },
	[OP_LAUNCH] = { serve_launch, sizeof(struct launch_request) },
	[OP_UPLOAD] = { serve_upload, sizeof(struct copy_request) },
	[OP_DOWNLOAD] = { serve_download, sizeof(struct copy_request) },
	[OP_DEVICE_COPY] = { serve_device_copy, sizeof(struct device_copy_request) },
	[OP_CALLBACK] = { serve_callback, sizeof(struct callback_request) },
	[OP_ALLOCATE] = { serve_allocate, sizeof(struct allocation_request) },
	[OP_FREE] = { serve_free, sizeof(struct free_request) },
	[OP_MONITOR] = { serve_monitor, sizeof(struct monitor_request) },
};

void *call_reply(struct call *call, size_t size)
{
	size_t start = call->reply_size;

	if (size > REPLY_MAX_SIZE - start)
		session_abort("a reply would be too long");
	call->reply_size += size;

	if (call->reply_size > sizeof(call->small_reply)) {
		void *grown = realloc(call->reply == call->small_reply ? NULL : call->reply,
				      call->reply_size);

		if (!grown)
			session_abort("out of memory");
		if (call->reply == call->small_reply)
			memcpy(grown, call->small_reply, start);
		call->reply = grown;
	}
	return memset((char *)call->reply + start, 0, size);
}

const void *call_part(const struct call *call, size_t offset, size_t size)
{
	if (offset > call->request_size || size > call->request_size - offset)
		session_abort("a call is too short");
	return (const char *)call->request + offset;
}

const char *call_string(const struct call *call, size_t offset)
{
	const char *string = call_part(call, offset, 1);

	return string[call->request_size - offset - 1] ? NULL : string;
}

static const struct handler *find_handler(unsigned int number)
{
	if (number < ARRAY_SIZE(operations))
		return &operations[number];
	return number < generated_handler_count ? &generated_handlers[number] : NULL;
}

static CUresult serve(const struct call_header *header, struct call *call)
{
	const struct handler *handler = find_handler(header->number);
	CUresult result;

	if (!handler || !handler->serve)
		return CUDA_ERROR_NOT_SUPPORTED;
	call_part(call, 0, handler->request_size);
	if (!driver.cuInit && header->number != OP_HELLO && header->number != OP_MONITOR)
		return CUDA_ERROR_NOT_INITIALIZED;
	if (!header->context)
		return handler->serve(call);

	result = context_enter(header->context, &call->context);
	if (result)
		return result;
	result = handler->serve(call);
	context_leave(call->context);
	return result;
}

/* A broken context fails every call alike. Once between two replies is enough to say so. */
static _Atomic uint64_t last_failure;

static void report_failure(const struct call_header *header, CUresult result)
{
	uint64_t failure = header->context << 16 | result;

	if (failure == last_failure)
		return;
	last_failure = failure;
	session_send((struct frame){ .type = FRAME_FAILED,
				     .result = result,
				     .length = sizeof(header->number),
				     .id = header->context,
				     .offset = dispatch_acknowledge() },
		     &header->number);
}

static void send_reply(const struct call *call, uint64_t id, CUresult result)
{
	last_failure = 0;
	session.usage->round_trips++;
	session_send((struct frame){ .type = FRAME_REPLY,
				     .result = result,
				     .length = call->reply_size,
				     .id = id,
				     .offset = dispatch_acknowledge() },
		     call->reply);
}

void call_run(const struct call_header *header, uint64_t id)
{
	struct call call;
	CUresult result;

	call.request = header + 1;
	call.request_size = header->size - sizeof(*header);
	call.context = NULL;
	call.waited = header->flags & CALL_WAITED;
	call.reply = call.small_reply;
	call.reply_size = 0;

	session.usage->calls++;
	result = serve(header, &call);
	if (call.waited)
		send_reply(&call, id, result);
	else if (result)
		report_failure(header, result);

	if (call.reply != call.small_reply)
		free(call.reply);
}
