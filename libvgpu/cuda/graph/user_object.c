// SPDX-License-Identifier: MIT
/* The registry counts the program's references. Graphs pass theirs on unseen. */
#include "api/remote.h"
#include "cuda/call/call.h"
#include "cuda/call/record.h"
#include "cuda/stream/callback.h"

static CUresult counted(CUuserObject object, int64_t change, CUresult result)
{
	if (!result)
		registry_count(handle_key((uintptr_t)object), change);
	return result;
}

CUresult cuUserObjectCreate(CUuserObject *object, void *data, CUhostFn destroy,
			    unsigned int references, unsigned int flags)
{
	struct host_function_request request = { .references = references, .flags = flags };
	struct call call = { .number = OP_HOST_FUNCTION,
			     .request = { { &request, sizeof(request) } },
			     .reply = object,
			     .reply_size = sizeof(*object) };
	struct route route = {};
	struct origin origin = { .route = &route, .call = &call };

	return route_location(&route, NULL) ?:
	       require(object) ?:
	       host_function_number(route.host, destroy, data, &request.function) ?:
	       call_wait(&route, &call) ?:
	       record_given(&origin, HANDLE_USER_OBJECT, (uintptr_t)*object, 0, true) ?:
	       counted(*object, (int64_t)references - 1, CUDA_SUCCESS);
}

CUresult cuUserObjectRetain(CUuserObject object, unsigned int count)
{
	struct route route = {};

	return route_named(&route, HANDLE_USER_OBJECT, (uintptr_t)object)
		       ?: counted(object, count, remote_cuUserObjectRetain(&route, object, count));
}

CUresult cuUserObjectRelease(CUuserObject object, unsigned int count)
{
	struct route route = {};

	return route_named(&route, HANDLE_USER_OBJECT, (uintptr_t)object)
		       ?: counted(object, -(int64_t)count,
				  remote_cuUserObjectRelease(&route, object, count));
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned int count,
				 unsigned int flags)
{
	int64_t moved = flags & CU_GRAPH_USER_OBJECT_MOVE ? count : 0;
	struct route route = {};

	return route_named(&route, HANDLE_GRAPH, (uintptr_t)graph) ?:
	       route_named(&route, HANDLE_USER_OBJECT, (uintptr_t)object) ?:
	       counted(object, -moved, remote_cuGraphRetainUserObject(&route, graph, object, count, flags));
}
