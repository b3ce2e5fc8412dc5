// SPDX-License-Identifier: MIT
/* The client counts the retains of a primary context; its worker holds one while it is open. */
#include "api/remote.h"
#include "context.h"
#include "cuda/stream/stream.h"

/*
 * A runtime that is refused its default device takes the next, which is meant for another job. So
 * on a lost host the context opens, and whatever is done in it fails.
 */
static CUresult open_primary(struct context *primary)
{
	CUresult result = context_open(primary);

	if (result != CONNECTION_LOST || !primary->device->host->connection.lost)
		return result;
	primary->legacy_stream = stream_create_legacy(primary);
	primary->fault = CONNECTION_LOST;
	primary->open = primary->legacy_stream;
	return primary->open ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *handle, CUdevice ordinal)
{
	struct device *device;
	CUresult result = device_find(ordinal, &device) ?: require(handle);

	if (result)
		return result;

	pthread_mutex_lock(&device->host->locks.primaries);
	if (!device->primary->open)
		result = open_primary(device->primary);
	if (!result) {
		device->primary->retains++;
		*handle = handle_of(device->primary);
	}
	pthread_mutex_unlock(&device->host->locks.primaries);
	return result;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice ordinal)
{
	struct device *device;
	CUresult result = device_find(ordinal, &device);

	if (result)
		return result;

	/* A runtime does this at exit, which must not wait for a kernel. */
	pthread_mutex_lock(&device->host->locks.primaries);
	if (!device->primary->retains)
		result = CUDA_ERROR_INVALID_CONTEXT;
	else if (!--device->primary->retains && device->primary->open)
		result = context_close(device->primary, false);
	pthread_mutex_unlock(&device->host->locks.primaries);
	return result;
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice ordinal)
{
	struct device *device;
	CUresult result = device_find(ordinal, &device);

	if (result)
		return result;

	pthread_mutex_lock(&device->host->locks.primaries);
	if (device->primary->open)
		result = context_close(device->primary, true);
	device->primary->flags = 0;
	pthread_mutex_unlock(&device->host->locks.primaries);
	return result;
}

CUresult cuDevicePrimaryCtxSetFlags_v2(CUdevice ordinal, unsigned int flags)
{
	struct route route = {};
	CUdevice remote = ordinal;
	CUresult result = route_device(&route, &remote)
				  ?: remote_cuDevicePrimaryCtxSetFlags_v2(&route, remote, flags);

	if (!result)
		machine.devices[ordinal].primary->flags = flags;
	return result;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice ordinal, unsigned int *flags, int *active)
{
	struct device *device;

	return device_find(ordinal, &device) ?:
	       give(flags, device->primary->flags) ?:
	       give(active, device->primary->open);
}
