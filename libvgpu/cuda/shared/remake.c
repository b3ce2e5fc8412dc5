// SPDX-License-Identifier: MIT
#include "base/log.h"
#include "share.h"

#define NAP_NS NSEC_PER_MSEC
#define PATIENCE_NS (10 * NSEC_PER_SEC)

static bool is_idle(const struct host *host)
{
	uint64_t work_end = host->connection.work_end;
	const struct context *each;

	if (host->shared.passed_mark >= work_end)
		return true;
	for (uint32_t cursor = 0; (each = object_next(HANDLE_CONTEXT, NULL, &cursor));)
		if (each->open && each->device->host == host && each->idle_before < work_end)
			return false;
	return true;
}

/* The work may be waiting for this very thread, so it is not synchronised. */
bool host_await_idleness(struct host *host, uint64_t patience_ns)
{
	const struct timespec nap = vgpu_timespec(NAP_NS);
	uint64_t deadline = vgpu_now_ns() + patience_ns;

	while (!is_idle(host) && vgpu_now_ns() < deadline && !host->connection.lost) {
		pthread_mutex_unlock(&host->shared.twins.sending);
		shared_precede_calls(&host->connection);
		nanosleep(&nap, NULL);
		pthread_mutex_lock(&host->shared.twins.sending);
	}
	return is_idle(host);
}

CUresult share_remake(struct share *share)
{
	uint64_t start = share_start(share);
	struct host *host = share->host;
	CUresult result;

	share_erase(share);
	result = share_tell_end(share, connection_call_ahead, false);
	share_free(share);
	return result ?: share_allocation(host, start, &share);
}

CUresult share_hold_still(struct host *host, uint64_t address)
{
	CUresult result = CUDA_SUCCESS;
	struct share *share;
	bool idle;

	pthread_mutex_lock(&host->shared.twins.sending);
	host->shared.remaking++;
	idle = host_await_idleness(host, PATIENCE_NS);
	share = share_find(&host->shared.by_address, address, 1);
	if (idle && share && share->remote.place == TWIN_MOVABLE)
		result = share_remake(share);
	host->shared.remaking--;
	pthread_mutex_unlock(&host->shared.twins.sending);
	if (idle)
		return result;
	vgpu_log(
		"a stream's first memory operation in a large pinned buffer needs the GPUs of %s to be idle for a moment, and they are not; keep that word in a small buffer",
		host->connection.name);
	return CUDA_ERROR_NOT_SUPPORTED;
}
