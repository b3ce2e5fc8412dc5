// SPDX-License-Identifier: MIT
/*
 * Before CUDA 12.5 no event stands for all of a context's work, so each stream is asked. A query
 * orders nothing, where an event in the legacy stream would.
 */
#include "share.h"
#include "tools/vgpud/worker/objects/handle.h"

/* One was destroyed with work in it, of whose end nothing can tell. */
static _Atomic bool lost_track;

static bool is_busy(void *stream, void *unused)
{
	return driver.cuStreamQuery(stream) == CUDA_ERROR_NOT_READY;
}

CUresult shared_cuStreamDestroy_v2(CUstream stream)
{
	CUstreamCaptureStatus capture;

	if (driver_lacks(driver.cuCtxRecordEvent) &&
	    (driver.cuStreamIsCapturing(stream, &capture) || capture || is_busy(stream, NULL)))
		lost_track = true;
	return driver.cuStreamDestroy_v2(stream);
}

bool streams_are_idle(struct context *current)
{
	return !lost_track && !is_busy(CU_STREAM_LEGACY, NULL) &&
	       !handle_search(HANDLE_STREAM, is_busy, NULL);
}
