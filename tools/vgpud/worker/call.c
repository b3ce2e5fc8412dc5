// SPDX-License-Identifier: MIT
#include <string.h>

#include "api/fault.h"
#include "api/monitor.h"
#include "api/node.h"
#include "api/peer.h"
#include "call.h"
#include "channel.h"
#include "context.h"
#include "dispatch.h"
#include "session.h"
#include "shared/shared.h"
#include "translate.h"

static CUresult serve_long(struct call *call);

static const struct handler operations[] = {
	[OP_HELLO] = { serve_hello, sizeof(struct hello_request) },
	[OP_CONTEXT_OPEN] = { serve_context_open, sizeof(struct context_open_request) },
	[OP_CONTEXT_CLOSE] = { serve_context_close, sizeof(struct context_close_request) },
	[OP_LOAD] = { serve_load, sizeof(struct load_request) },
	[OP_LAUNCH] = { serve_launch, sizeof(struct launch_request) },
	[OP_UPLOAD] = { serve_upload, sizeof(struct copy_request) },
	[OP_DOWNLOAD] = { serve_download, sizeof(struct copy_request) },
	[OP_SHARE] = { serve_share, sizeof(struct share_request) },
	[OP_CALLBACK] = { serve_callback, sizeof(struct callback_request) },
	[OP_ALLOCATE] = { serve_allocate, sizeof(struct allocation_request) },
	[OP_FREE] = { serve_free, sizeof(struct free_request) },
	[OP_MONITOR] = { serve_monitor, sizeof(struct monitor_request) },
	[OP_UNSHARE] = { serve_unshare, sizeof(struct unshare_request) },
	[OP_NODE] = { serve_node, sizeof(struct node_request) },
	[OP_HOST_FUNCTION] = { serve_host_function, sizeof(struct host_function_request) },
	[OP_CAPTURE_INFO] = { serve_capture_info, sizeof(CUstream) },
	[OP_GRAPH_PRINT] = { serve_graph_print, sizeof(struct graph_print_request) },
	[OP_LINK] = { serve_link, sizeof(struct load_request) },
	[OP_TENSOR_MAP] = { serve_tensor_map, sizeof(struct tensor_map_request) },
	[OP_POINTER_ATTRIBUTE] = { serve_pointer_attribute,
				   sizeof(struct pointer_attribute_request) },
	[OP_QUERY] = { serve_query, sizeof(struct query_request) },
	[OP_MILESTONE] = { serve_milestone, sizeof(struct milestone_request) },
	[OP_FUNCTION] = { serve_function, sizeof(struct function_request) },
	[OP_OFFSETS] = { serve_offsets, sizeof(struct offsets_request) },
	[OP_NAME_WORD] = { serve_name_word, sizeof(struct name_word_request) },
	[OP_MARK] = { serve_mark, sizeof(uint64_t) },
	[OP_GRAPH_COPIES] = { serve_graph_copies, sizeof(CUgraph) },
	[OP_PEER_LISTEN] = { serve_peer_listen, sizeof(struct peer_meeting_request) },
	[OP_PEER_CONNECT] = { serve_peer_connect, sizeof(struct peer_meeting_request) },
	[OP_PEER_COPY] = { serve_peer_copy, sizeof(struct peer_copy_request) },
	[OP_FUSE] = { serve_fuse, sizeof(struct fuse_request) },
	[OP_LONG] = { serve_long, sizeof(struct long_request) },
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

CUresult call_refuse(struct call *call, CUresult error)
{
	call->reply_size = 0;
	return error;
}

void *call_part(const struct call *call, size_t offset, size_t size)
{
	if (offset > call->request_size || size > call->request_size - offset)
		session_abort("a call is too short");
	return (char *)call->request + offset;
}

const char *call_string(const struct call *call, size_t offset)
{
	const char *string = call_part(call, offset, 1);

	if (string[call->request_size - offset - 1])
		session_abort("a string has no end");
	return string;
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

static const struct handler *find_handler(unsigned int number)
{
	if (number < ARRAY_SIZE(operations))
		return &operations[number];
	return number < generated_handler_count ? &generated_handlers[number] : NULL;
}

static CUresult serve_long(struct call *call)
{
	const struct long_request request = *(struct long_request *)call->request;
	const struct handler *handler = find_handler(request.number);
	CUresult result;

	if (!call->waited || request.size > LONG_CALL_MAX_SIZE ||
	    (request.number < ARRAY_SIZE(operations) && request.number != OP_NODE &&
	     request.number != OP_FUNCTION))
		return CUDA_ERROR_INVALID_VALUE;
	if (!handler || !handler->serve)
		return CUDA_ERROR_NOT_SUPPORTED;

	call->request = session_allocate(request.size + 1);
	call->request_size = request.size;
	call_part(call, 0, handler->request_size);
	channel_fetch(request.transfer, call->request, request.size);
	result = handler->serve(call);
	free(call->request);
	return result;
}

static CUresult serve(const struct call_header *header, struct call *call)
{
	const struct handler *handler = find_handler(header->number);
	CUresult result;

	if (!handler || !handler->serve)
		return CUDA_ERROR_NOT_SUPPORTED;
	call_part(call, 0, handler->request_size);
	if (!session.greeted && header->number != OP_HELLO && header->number != OP_MONITOR)
		return CUDA_ERROR_NOT_INITIALIZED;
	if (!header->context)
		return handler->serve(call);

	result = context_enter(header->context, &call->context);
	if (result)
		return result;
	session_usage_of(call->context->device)->calls++;
	result = handler->serve(call);
	context_leave(call->context);
	return result;
}

/* A broken context fails every call alike. Once between two replies is enough to say so. */
static _Atomic uint64_t last_failure;

static void report_failure(const struct call_header *header, CUresult result)
{
	uint64_t failure = header->context << 16 | result;

	if (failure == last_failure && is_fault(result))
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

void call_run(struct call_header *header, uint64_t id)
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
	if (header->flags & CALL_COLLECTS && result != CUDA_ERROR_NOT_READY)
		shared_collect();
	if (call.waited)
		send_reply(&call, id, result);
	else if (result)
		report_failure(header, result);

	if (call.reply != call.small_reply)
		free(call.reply);
}
