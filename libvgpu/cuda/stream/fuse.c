// SPDX-License-Identifier: MIT
#include "api/peer.h"
#include "cuda/call/fault.h"
#include "fuse.h"

static CUresult queue(const struct route *route, CUstream stream)
{
	struct fuse_request request = { .stream = stream };

	return call_queue(route, &(struct call){ .number = OP_FUSE,
						 .request = { { &request, sizeof(request) } } });
}

void fuse_fit(struct context *context)
{
	if (machine.host_count > 1)
		queue(&(struct route){ .host = context->device->host, .context = context }, NULL);
}

CUresult fuse_check(const struct route *route)
{
	return queue(route, stream_remote(route->stream));
}

void fuse_blow(uint64_t handle, unsigned int cause)
{
	struct context *context = object_find(HANDLE_CONTEXT, (void *)handle);

	if (!context)
		return;
	call_failed_later(handle, cause, CONNECTION_LOST);
	connection_send(&context->device->host->connection,
			(struct frame){ .type = FRAME_FAILED, .id = handle }, NULL);
}
