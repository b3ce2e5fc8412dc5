// SPDX-License-Identifier: MIT
/* Questions about graphs whose answers are not plain outputs. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tools/vgpud/worker/check/translate.h"
#include "tools/vgpud/worker/driver/driver.h"
#include "tools/vgpud/worker/handlers.h"
#include "tools/vgpud/worker/transport/session.h"

CUresult serve_capture_info(struct call *call)
{
	CUstream *stream = call->request;
	const CUgraphEdgeData *edges = NULL;
	const CUgraphNode *dependencies = NULL;
	struct capture_info_reply reply = {};
	CUstreamCaptureStatus status;
	struct array nodes = { .item_size = sizeof(CUgraphNode), .visit = visit_CUgraphNode };
	CUresult result = import(stream, visit_CUstream)
				  ?: driver.cuStreamGetCaptureInfo_v3(*stream, &status, &reply.id,
								      &reply.graph, &dependencies,
								      &edges, &nodes.count);

	if (result)
		return result;
	if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE) {
		reply.graph = NULL;
		nodes.count = 0;
	}
	export(&reply.graph, visit_CUgraph, 0);
	reply.status = status;
	reply.count = nodes.count;
	memcpy(call_reply(call, sizeof(reply)), &reply, sizeof(reply));
	if (!nodes.count)
		return CUDA_SUCCESS;

	nodes.items = call_reply(call, nodes.count * (sizeof(*dependencies) + sizeof(*edges)));
	memcpy(nodes.items, dependencies, nodes.count * sizeof(*dependencies));
	if (edges)
		memcpy((CUgraphNode *)nodes.items + nodes.count, edges,
		       nodes.count * sizeof(*edges));
	export_array(&nodes, (uintptr_t)reply.graph);
	return CUDA_SUCCESS;
}

/* The file is the client's to write. The driver gets one that has no place on this host. */
CUresult serve_graph_print(struct call *call)
{
	struct graph_print_request *request = call->request;
	int file = memfd_create("graph", MFD_CLOEXEC);
	CUresult result;
	char path[64];
	off_t size;

	if (file < 0)
		return CUDA_ERROR_OPERATING_SYSTEM;
	snprintf(path, sizeof(path), "/proc/self/fd/%d", file);
	result = import(&request->graph, visit_CUgraph)
			 ?: driver.cuGraphDebugDotPrint(request->graph, path, request->flags);

	size = lseek(file, 0, SEEK_END);
	if (!result && (size < 0 || pread(file, call_reply(call, size), size, 0) != size))
		result = call_refuse(call, CUDA_ERROR_OPERATING_SYSTEM);
	close(file);
	return result;
}

static CUresult list_copies(struct call *call, CUgraph graph, CUgraphNode outermost);

static CUresult list_copies_of_node(struct call *call, CUgraphNode node, CUgraphNode outermost)
{
	struct graph_copy found = { .node = outermost ?: node };
	CUgraphNodeType type;
	CUgraph child;
	CUresult result = driver.cuGraphNodeGetType(node, &type);

	if (!result && type == CU_GRAPH_NODE_TYPE_GRAPH)
		return driver.cuGraphChildGraphNodeGetGraph(node, &child)
			       ?: list_copies(call, child, found.node);
	if (result || type != CU_GRAPH_NODE_TYPE_MEMCPY)
		return result;

	result = driver.cuGraphMemcpyNodeGetParams(node, &found.copy);
	found.copy.srcArray = found.copy.dstArray = NULL;
	export(&found.node, visit_CUgraphNode, (uintptr_t) * (CUgraph *)call->request);
	memcpy(call_reply(call, sizeof(found)), &found, sizeof(found));
	return result;
}

/* The body of a condition cannot copy pageable memory, so it is left out. */
static CUresult list_copies(struct call *call, CUgraph graph, CUgraphNode outermost)
{
	size_t count = 0;
	CUresult result = driver.cuGraphGetNodes(graph, NULL, &count);
	CUgraphNode *nodes = session_allocate(count * sizeof(CUgraphNode));

	if (!result && count)
		result = driver.cuGraphGetNodes(graph, nodes, &count);
	for (size_t i = 0; i < count && !result; i++)
		result = list_copies_of_node(call, nodes[i], outermost);
	free(nodes);
	return result;
}

CUresult serve_graph_copies(struct call *call)
{
	CUgraph graph = *(CUgraph *)call->request;

	return import(&graph, visit_CUgraph) ?: list_copies(call, graph, NULL);
}
