// SPDX-License-Identifier: MIT
/* The GPU's end of a copy whose caller waits: each chunk is followed by its slot's event. */
#include "copies.h"
#include "engine.h"
#include "piece.h"
#include "tools/vgpud/worker/account/account.h"

struct blocking_end {
	struct copy_end end;
	const struct copy_request *copy;
	enum direction direction;
	CUstream stream;
	struct staging *staging;
};

static CUevent event_of(const struct blocking_end *gpu, int64_t chunk)
{
	return gpu->staging->copied[(chunk + STAGING_SLOTS) % STAGING_SLOTS];
}

static CUresult await(struct copy_end *end, int64_t chunk)
{
	return account_cuEventSynchronize(
		event_of(container_of(end, struct blocking_end, end), chunk));
}

static CUresult post(struct copy_end *end, int64_t chunk)
{
	const struct blocking_end *gpu = container_of(end, struct blocking_end, end);
	/* An upload in another stream may still be reading the slot. */
	CUresult result =
		gpu->direction == DOWNLOAD ? await(end, chunk - STAGING_SLOTS) : CUDA_SUCCESS;

	return result ?:
	       piece_copy(gpu->copy, gpu->direction, chunk, staging_slot(gpu->staging, chunk), gpu->stream) ?:
	       driver.cuEventRecord(event_of(gpu, chunk), gpu->stream);
}

CUresult copy_blocking(struct copies *copies, const struct copy_request *copy,
		       enum direction direction, CUstream stream)
{
	struct blocking_end gpu = { { post, await }, copy, direction, stream, NULL };
	CUresult result = staging_take(&copies->staging, &gpu.staging);

	if (result)
		return result;
	result = engine_run_with_client(&gpu.end, gpu.staging, copy->transfer, direction,
					extent_size(&copy->extent));
	staging_return(&copies->staging, gpu.staging);
	return result;
}
