// SPDX-License-Identifier: MIT
/* No capture can begin, but libraries ask about it all the time. */
#include "route.h"
#include "this_thread.h"

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
	struct route route = {};

	return route_stream(&route, &stream) ?: give(status, CU_STREAM_CAPTURE_STATUS_NONE);
}

CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id)
{
	return cuStreamIsCapturing(stream, status);
}

CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
				   CUgraph *graph, const CUgraphNode **dependencies, size_t *count)
{
	return cuStreamIsCapturing(stream, status);
}

CUresult cuStreamGetCaptureInfo_v3(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
				   CUgraph *graph, const CUgraphNode **dependencies,
				   const CUgraphEdgeData **edges, size_t *count)
{
	return cuStreamIsCapturing(stream, status);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
	CUstreamCaptureMode previous = this_thread.capture_mode;
	CUresult result = library_ready() ?:
			  require(mode && (unsigned int)*mode <= CU_STREAM_CAPTURE_MODE_RELAXED);

	if (result)
		return result;
	this_thread.capture_mode = *mode;
	*mode = previous;
	return CUDA_SUCCESS;
}
