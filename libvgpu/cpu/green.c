// SPDX-License-Identifier: MIT
/*
 * Green contexts. One is a group of streams in the primary context, with a count of
 * multiprocessors that limits nothing: all kernels share the host's cores.
 */
#include "cpu/stream/stream.h"

/* What a resource hides in its padding. */
struct origin {
	int ordinal;
	uint32_t split; /* which split made it, or 0 */
};

struct description {
	struct cpu_object object;
	int ordinal;
	unsigned int multiprocessors;
};

static const struct cpu_class description_class;

static CUdevResource make_resource(struct origin origin, unsigned int count)
{
	CUdevResource resource = { .type = CU_DEV_RESOURCE_TYPE_SM, .sm = { count, 1, 1 } };

	memcpy(resource._internal_padding, &origin, sizeof(origin));
	return count ? resource : (CUdevResource){ 0 };
}

static CUresult read_resource(struct origin *origin, const CUdevResource *resource)
{
	if (!resource)
		return CUDA_ERROR_INVALID_VALUE;
	if (resource->type != CU_DEV_RESOURCE_TYPE_SM)
		return CUDA_ERROR_INVALID_RESOURCE_TYPE;
	memcpy(origin, resource->_internal_padding, sizeof(*origin));
	return CUDA_SUCCESS;
}

static CUresult answer(CUdevResource *resource, CUdevResourceType type, int ordinal,
		       unsigned int count)
{
	if (type != CU_DEV_RESOURCE_TYPE_SM)
		return CUDA_ERROR_INVALID_RESOURCE_TYPE;
	return ANSWER(resource, make_resource((struct origin){ .ordinal = ordinal }, count));
}

static CUresult get_green(struct cpu_green **green, CUgreenCtx handle)
{
	*green = cpu_lookup(&cpu_green_class, handle);
	return *green ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CALL(cuDeviceGetDevResource, NEEDS_INIT, CUdevice ordinal, CUdevResource *resource,
     CUdevResourceType type)
{
	struct cpu_device *device;

	TRY(cpu_device_get(&device, ordinal));
	return answer(resource, type, ordinal, cpu_settings.multiprocessors);
}

CALL(cuCtxGetDevResource, NEEDS_INIT, CUcontext handle, CUdevResource *resource,
     CUdevResourceType type)
{
	const struct cpu_green *green = cpu_green_find(handle);
	struct cpu_context *context;

	TRY(cpu_context_get(&context, handle));
	return answer(resource, type, context->device->ordinal,
		      green ? green->multiprocessors : cpu_settings.multiprocessors);
}

CALL(cuGreenCtxGetDevResource, NEEDS_INIT, CUgreenCtx handle, CUdevResource *resource,
     CUdevResourceType type)
{
	struct cpu_green *green;

	TRY(get_green(&green, handle));
	return call_cuCtxGetDevResource((CUcontext)handle, resource, type);
}

CALL(cuCtxGetExecAffinity, NEEDS_CONTEXT, CUexecAffinityParam *affinity, CUexecAffinityType type)
{
	CUdevResource resource;

	if (!affinity || type != CU_EXEC_AFFINITY_TYPE_SM_COUNT)
		return CUDA_ERROR_INVALID_VALUE;
	TRY(call_cuCtxGetDevResource(NULL, &resource, CU_DEV_RESOURCE_TYPE_SM));
	*affinity = (CUexecAffinityParam){ .type = type, .param.smCount.val = resource.sm.smCount };
	return CUDA_SUCCESS;
}

CALL(cuDevSmResourceSplitByCount, NEEDS_INIT, CUdevResource *groups, unsigned int *count,
     const CUdevResource *input, CUdevResource *remainder, unsigned int flags, unsigned int least)
{
	static uint32_t last_split;
	unsigned int size = MAX(least, 1), total;
	struct origin origin;

	TRY(read_resource(&origin, input));
	total = input->sm.smCount;
	if (!count || size > total || flags > CU_DEV_SM_RESOURCE_SPLIT_MAX_POTENTIAL_CLUSTER_SIZE)
		return CUDA_ERROR_INVALID_VALUE;
	if (origin.split)
		return CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION;
	origin.split = ++last_split;
	*count = groups ? MIN(*count, total / size) : total / size;
	for (unsigned int i = 0; groups && i < *count; i++)
		groups[i] = make_resource(origin, size);
	SET_IF_WANTED(remainder, make_resource(origin, total - *count * size));
	return CUDA_SUCCESS;
}

CALL(cuDevResourceGenerateDesc, NEEDS_INIT, CUdevResourceDesc *handle, CUdevResource *resources,
     unsigned int count)
{
	struct description *description =
		cpu_create(&description_class, sizeof(*description), NULL);
	struct origin first, origin;
	uint64_t total = 0;

	TRY(read_resource(&first, count ? resources : NULL));
	for (unsigned int i = 0; i < count; i++) {
		TRY(read_resource(&origin, &resources[i]));
		total += resources[i].sm.smCount;
		if (origin.ordinal != first.ordinal || origin.split != first.split ||
		    (i && !origin.split))
			return CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION;
	}
	if (!total || total > cpu_settings.multiprocessors)
		return CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION;
	description->ordinal = first.ordinal;
	description->multiprocessors = total;
	return ANSWER(handle, cpu_publish(description));
}

CALL(cuGreenCtxCreate, NEEDS_INIT, CUgreenCtx *handle, CUdevResourceDesc description_handle,
     CUdevice ordinal, unsigned int flags)
{
	const struct description *description = cpu_lookup(&description_class, description_handle);
	struct cpu_device *device;
	struct cpu_green *green;

	TRY(cpu_device_get(&device, ordinal));
	if (!handle || !description || description->ordinal != ordinal ||
	    flags != CU_GREEN_CTX_DEFAULT_STREAM)
		return CUDA_ERROR_INVALID_VALUE;
	green = cpu_create(&cpu_green_class, sizeof(*green), cpu_primary_context_retain(device));
	green->id = cpu_context_next_id();
	green->multiprocessors = description->multiprocessors;
	*handle = cpu_publish(green);
	return CUDA_SUCCESS;
}

CALL(cuGreenCtxDestroy, NEEDS_INIT, CUgreenCtx handle)
{
	struct cpu_green *green;

	TRY(get_green(&green, handle));
	cpu_scope_finish(green->object.context, &green->scope);
	if (!green->object.handle)
		return CUDA_ERROR_CONTEXT_IS_DESTROYED;
	cpu_context_ends((CUcontext)handle);
	cpu_close(green);
	return cpu_primary_context_release(green->object.context->device);
}

CALL(cuCtxFromGreenCtx, NEEDS_INIT, CUcontext *context, CUgreenCtx handle)
{
	struct cpu_green *green;

	TRY(get_green(&green, handle));
	return ANSWER(context, (CUcontext)handle);
}

CALL(cuGreenCtxGetId, NEEDS_INIT, CUgreenCtx handle, unsigned long long *id)
{
	const struct cpu_green *green = cpu_green_find((CUcontext)handle);

	return green ? ANSWER(id, green->id) : CUDA_ERROR_INVALID_CONTEXT;
}

CALL(cuGreenCtxStreamCreate, NEEDS_INIT, CUstream *stream, CUgreenCtx handle, unsigned int flags,
     int priority)
{
	struct cpu_green *green;

	TRY(get_green(&green, handle));
	if (flags != CU_STREAM_NON_BLOCKING)
		return CUDA_ERROR_INVALID_VALUE;
	return cpu_stream_open(stream, green->object.context, green, flags, priority);
}

CALL(cuGreenCtxRecordEvent, NEEDS_INIT, CUgreenCtx handle, CUevent event)
{
	return handle ? cpu_context_record((CUcontext)handle, event) : CUDA_ERROR_INVALID_CONTEXT;
}

CALL(cuGreenCtxWaitEvent, NEEDS_INIT, CUgreenCtx handle, CUevent event)
{
	return handle ? cpu_context_wait((CUcontext)handle, event) : CUDA_ERROR_INVALID_CONTEXT;
}
