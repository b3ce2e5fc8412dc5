// SPDX-License-Identifier: MIT
/* Contexts: their lives, each thread's stack of them, and their settings. */
#include "cpu/graph/graph.h"
#include "private/private.h"

#define MAX_STACK_BYTES (512 * KIB)

uint64_t cpu_context_next_id(void)
{
	static uint64_t last_id;

	return ++last_id;
}

static struct cpu_context *create(struct cpu_device *device, unsigned int flags)
{
	struct cpu_context *context = cpu_create(&cpu_context_class, sizeof(*context), NULL);

	context->device = device;
	context->id = cpu_context_next_id();
	context->flags = flags;
	context->limits[CU_LIMIT_STACK_SIZE] = KIB;
	context->limits[CU_LIMIT_PRINTF_FIFO_SIZE] = 8 * MIB;
	context->limits[CU_LIMIT_MALLOC_HEAP_SIZE] = 8 * MIB;
	context->limits[CU_LIMIT_DEV_RUNTIME_SYNC_DEPTH] = 2;
	context->limits[CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT] = 2048;
	context->limits[CU_LIMIT_MAX_L2_FETCH_GRANULARITY] = 64;
	context->limits[CU_LIMIT_SHMEM_SIZE] = cpu_multiprocessor_shared_bytes();
	return context;
}

static void activate(struct cpu_context *context)
{
	struct cpu_stream *legacy = cpu_stream_create(context, CU_STREAM_DEFAULT);

	legacy->legacy = legacy->builtin = true;
	context->legacy_stream = legacy->object.handle;
	context->active = true;
}

void cpu_primary_context_create(struct cpu_device *device)
{
	device->primary = create(device, 0);
	cpu_publish(device->primary);
}

/* The runtime's destructors call the driver, so this call steps outside for them. */
void cpu_context_ends(CUcontext handle)
{
	struct cpu_list holds = cpu_thread.holds;

	cpu_thread.holds = (struct cpu_list){ 0 };
	cpu_unlock();
	vgpu_private_context_ends(handle);
	cpu_lock();
	cpu_list_clear(&cpu_thread.holds);
	cpu_thread.holds = holds;
}

/* Work that is still queued is dropped. A primary context's handle passes to a new one. */
static void end(struct cpu_context *context)
{
	struct cpu_device *device = context->device;

	cpu_hold(context);
	cpu_context_ends(context->object.handle);
	if (!context->object.handle)
		return;
	context->active = false;
	cpu_context_fail(context, CUDA_ERROR_CONTEXT_IS_DESTROYED);
	cpu_close_all(context);
	if (context == device->primary) {
		device->primary = create(device, 0);
		cpu_transfer_handle(context, device->primary);
	} else {
		cpu_close(context);
	}
}

static CUresult check_flags(unsigned int flags)
{
	if ((flags & ~CU_CTX_FLAGS_MASK) || __builtin_popcount(flags & CU_CTX_SCHED_MASK) > 1)
		return CUDA_ERROR_INVALID_VALUE;
	return CUDA_SUCCESS;
}

CUresult vgpu_driver_primary_context(CUcontext *context, CUdevice device)
{
	struct cpu_device *found;

	TRY(cpu_enter(__func__, NEEDS_INIT, false));
	return cpu_leave(__func__, cpu_device_get(&found, device)
					   ?: ANSWER(context, found->primary->object.handle));
}

struct cpu_context *cpu_primary_context_retain(struct cpu_device *device)
{
	if (!device->primary->active)
		activate(device->primary);
	device->primary_users++;
	return device->primary;
}

/* The runtime releases as the process exits, so this must not wait for a kernel. */
CUresult cpu_primary_context_release(struct cpu_device *device)
{
	if (!device->primary_users)
		return CUDA_ERROR_INVALID_CONTEXT;
	if (!--device->primary_users)
		end(device->primary);
	return CUDA_SUCCESS;
}

CALL(cuDevicePrimaryCtxRetain, NEEDS_INIT, CUcontext *handle, CUdevice ordinal)
{
	struct cpu_device *device;

	TRY(cpu_device_get(&device, ordinal));
	return ANSWER(handle, cpu_primary_context_retain(device)->object.handle);
}

CALL(cuDevicePrimaryCtxRelease_v2, NEEDS_INIT, CUdevice ordinal)
{
	struct cpu_device *device;

	TRY(cpu_device_get(&device, ordinal));
	return cpu_primary_context_release(device);
}

CALL(cuDevicePrimaryCtxReset_v2, NEEDS_INIT, CUdevice ordinal)
{
	struct cpu_context *context;
	struct cpu_device *device;

	TRY(cpu_device_get(&device, ordinal));
	context = cpu_hold(device->primary);
	cpu_context_finish(context);
	end(context);
	return CUDA_SUCCESS;
}

CALL(cuDevicePrimaryCtxSetFlags_v2, NEEDS_INIT, CUdevice ordinal, unsigned int flags)
{
	struct cpu_device *device;

	TRY(cpu_device_get(&device, ordinal));
	TRY(check_flags(flags));
	device->primary->flags = flags;
	return CUDA_SUCCESS;
}

CALL(cuDevicePrimaryCtxGetState, NEEDS_INIT, CUdevice ordinal, unsigned int *flags, int *active)
{
	struct cpu_device *device;

	TRY(cpu_device_get(&device, ordinal));
	TRY(ANSWER(flags, device->primary->flags));
	return ANSWER(active, device->primary->active);
}

CALL(cuCtxCreate_v2, NEEDS_INIT, CUcontext *handle, unsigned int flags, CUdevice ordinal)
{
	struct cpu_context *context;
	struct cpu_device *device;

	TRY(cpu_device_get(&device, ordinal));
	TRY(check_flags(flags));
	context = create(device, flags);
	TRY(ANSWER(handle, cpu_publish(context)));
	activate(context);
	cpu_list_add(&cpu_thread.contexts, *handle);
	return CUDA_SUCCESS;
}

CALL(cuCtxCreate_v3, NEEDS_INIT, CUcontext *handle, CUexecAffinityParam *affinities, int count,
     unsigned int flags, CUdevice ordinal)
{
	if (affinities && count)
		return CUDA_ERROR_UNSUPPORTED_EXEC_AFFINITY;
	return call_cuCtxCreate_v2(handle, flags, ordinal);
}

CALL(cuCtxCreate_v4, NEEDS_INIT, CUcontext *handle, CUctxCreateParams *params, unsigned int flags,
     CUdevice ordinal)
{
	if (!params)
		return call_cuCtxCreate_v2(handle, flags, ordinal);
	if (params->cigParams)
		return CUDA_ERROR_NOT_SUPPORTED;
	return call_cuCtxCreate_v3(handle, params->execAffinityParams,
				   params->numExecAffinityParams, flags, ordinal);
}

CALL(cuCtxDestroy_v2, NEEDS_INIT, CUcontext handle)
{
	struct cpu_context *context;

	if (!handle)
		return CUDA_ERROR_INVALID_VALUE;
	TRY(cpu_context_find(&context, handle));
	if (context == context->device->primary)
		return CUDA_ERROR_INVALID_CONTEXT;
	cpu_context_finish(context);
	end(context);
	if (handle == cpu_current_handle())
		cpu_thread.contexts.count--;
	return CUDA_SUCCESS;
}

CALL(cuCtxAttach, NEEDS_CONTEXT, CUcontext *handle, unsigned int flags)
{
	if (flags)
		return CUDA_ERROR_INVALID_VALUE;
	TRY(ANSWER(handle, cpu_current_handle()));
	cpu_thread.context->attachments++;
	return CUDA_SUCCESS;
}

CALL(cuCtxDetach, NEEDS_CONTEXT, CUcontext handle)
{
	if (handle != cpu_current_handle())
		return CUDA_ERROR_INVALID_CONTEXT;
	if (!cpu_thread.context->attachments)
		return call_cuCtxDestroy_v2(handle);
	cpu_thread.context->attachments--;
	return CUDA_SUCCESS;
}

CALL(cuCtxPushCurrent_v2, NEEDS_INIT, CUcontext handle)
{
	struct cpu_context *context;

	if (!handle)
		return CUDA_ERROR_INVALID_VALUE;
	TRY(cpu_context_find(&context, handle));
	cpu_list_add(&cpu_thread.contexts, handle);
	return CUDA_SUCCESS;
}

CALL(cuCtxPopCurrent_v2, NEEDS_INIT, CUcontext *handle)
{
	if (!cpu_current_handle())
		return CUDA_ERROR_INVALID_CONTEXT;
	SET_IF_WANTED(handle, cpu_current_handle());
	cpu_thread.contexts.count--;
	return CUDA_SUCCESS;
}

CALL(cuCtxSetCurrent, NEEDS_INIT, CUcontext handle)
{
	struct cpu_context *context;

	if (handle)
		TRY(cpu_context_find(&context, handle));
	if (cpu_current_handle())
		cpu_thread.contexts.count--;
	if (handle)
		cpu_list_add(&cpu_thread.contexts, handle);
	return CUDA_SUCCESS;
}

CALL(cuCtxGetCurrent, NEEDS_NOTHING, CUcontext *handle)
{
	TRY(cpu_check_initialized());
	return ANSWER(handle, cpu_current_handle());
}

CALL(cuCtxGetDevice_v2, NEEDS_INIT, CUdevice *ordinal, CUcontext handle)
{
	struct cpu_context *context;

	TRY(cpu_context_find(&context, handle));
	return ANSWER(ordinal, context->device->ordinal);
}

CALL(cuCtxGetDevice, NEEDS_INIT, CUdevice *ordinal)
{
	return call_cuCtxGetDevice_v2(ordinal, NULL);
}

CALL(cuCtxGetId, NEEDS_INIT, CUcontext handle, unsigned long long *id)
{
	const struct cpu_green *green = cpu_green_find(handle);
	struct cpu_context *context;

	TRY(cpu_context_find(&context, handle));
	return ANSWER(id, green ? green->id : context->id);
}

CALL(cuCtxGetApiVersion, NEEDS_INIT, CUcontext handle, unsigned int *version)
{
	struct cpu_context *context;

	TRY(cpu_context_find(&context, handle));
	return ANSWER(version, 3020);
}

CALL(cuCtxGetFlags, NEEDS_INIT, unsigned int *flags)
{
	struct cpu_context *context;

	TRY(cpu_context_find(&context, NULL));
	return ANSWER(flags, context->flags);
}

CALL(cuCtxSetFlags, NEEDS_CONTEXT, unsigned int flags)
{
	TRY(check_flags(flags));
	cpu_thread.context->flags = flags;
	return CUDA_SUCCESS;
}

CALL(cuCtxSynchronize_v2, NEEDS_INIT, CUcontext handle)
{
	const struct cpu_green *green = cpu_green_find(handle);
	struct cpu_context *context;

	TRY(cpu_context_find(&context, handle));
	if (!context->active)
		return CUDA_ERROR_CONTEXT_IS_DESTROYED;
	TRY(cpu_capture_check_context(context));
	return cpu_scope_finish(context, green ? &green->scope : &context->all_streams);
}

CALL(cuCtxSynchronize, NEEDS_INIT, void)
{
	return call_cuCtxSynchronize_v2(NULL);
}

CALL(cuCtxGetLimit, NEEDS_CONTEXT, size_t *value, CUlimit limit)
{
	if (limit >= CU_LIMIT_MAX)
		return CUDA_ERROR_INVALID_VALUE;
	return ANSWER(value, cpu_thread.context->limits[limit]);
}

CALL(cuCtxSetLimit, NEEDS_CONTEXT | NEEDS_NO_CAPTURE, CUlimit limit, size_t value)
{
	struct cpu_context *context = cpu_thread.context;

	if (limit > CU_LIMIT_PERSISTING_L2_CACHE_SIZE)
		return limit < CU_LIMIT_MAX ? CUDA_ERROR_UNSUPPORTED_LIMIT
					    : CUDA_ERROR_INVALID_VALUE;
	TRY(cpu_context_finish(context));
	if ((limit == CU_LIMIT_STACK_SIZE && value > MAX_STACK_BYTES) ||
	    (limit == CU_LIMIT_MAX_L2_FETCH_GRANULARITY && value > 128) ||
	    (limit == CU_LIMIT_MALLOC_HEAP_SIZE && context->heap))
		return CUDA_ERROR_INVALID_VALUE;
	if (value > cpu_settings.memory)
		return CUDA_ERROR_OUT_OF_MEMORY;
	context->limits[limit] = value;
	return CUDA_SUCCESS;
}

CALL(cuCtxGetCacheConfig, NEEDS_CONTEXT, CUfunc_cache *config)
{
	return ANSWER(config, cpu_thread.context->cache_config);
}

CALL(cuCtxSetCacheConfig, NEEDS_CONTEXT, CUfunc_cache config)
{
	if (config > CU_FUNC_CACHE_PREFER_EQUAL)
		return CUDA_ERROR_INVALID_VALUE;
	cpu_thread.context->cache_config = config;
	return CUDA_SUCCESS;
}

CALL(cuCtxGetSharedMemConfig, NEEDS_CONTEXT, CUsharedconfig *config)
{
	return ANSWER(config, CU_SHARED_MEM_CONFIG_FOUR_BYTE_BANK_SIZE);
}

/* As on any GPU whose banks have a fixed size, this changes nothing. */
CALL(cuCtxSetSharedMemConfig, NEEDS_CONTEXT, CUsharedconfig config)
{
	return config > CU_SHARED_MEM_CONFIG_EIGHT_BYTE_BANK_SIZE ? CUDA_ERROR_INVALID_VALUE
								  : CUDA_SUCCESS;
}

/* No cache line persists here. */
CALL(cuCtxResetPersistingL2Cache, NEEDS_CONTEXT, void)
{
	return CUDA_SUCCESS;
}

CALL(cuCtxGetStreamPriorityRange, NEEDS_CONTEXT, int *least, int *greatest)
{
	SET_IF_WANTED(least, 0);
	SET_IF_WANTED(greatest, CPU_GREATEST_PRIORITY);
	return CUDA_SUCCESS;
}

/* Peers are known by id, so that access ends when a primary context is reset. */
CALL(cuCtxEnablePeerAccess, NEEDS_CONTEXT, CUcontext handle, unsigned int flags)
{
	struct cpu_context *context = cpu_thread.context, *peer;

	if (flags)
		return CUDA_ERROR_INVALID_VALUE;
	if (!handle)
		return CUDA_ERROR_INVALID_CONTEXT;
	TRY(cpu_context_get(&peer, handle));
	if (peer->device == context->device)
		return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
	if (cpu_list_has(&context->peers, (void *)peer->id))
		return CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
	cpu_list_add(&context->peers, (void *)peer->id);
	return CUDA_SUCCESS;
}

CALL(cuCtxDisablePeerAccess, NEEDS_CONTEXT, CUcontext handle)
{
	struct cpu_context *peer;

	if (!handle)
		return CUDA_ERROR_INVALID_CONTEXT;
	TRY(cpu_context_find(&peer, handle));
	TRY(cpu_context_finish(cpu_thread.context));
	if (!cpu_list_remove(&cpu_thread.context->peers, (void *)peer->id))
		return CUDA_ERROR_PEER_ACCESS_NOT_ENABLED;
	return CUDA_SUCCESS;
}

/* These two only tell a profiler when to listen, and none can be attached. */
CALL(cuProfilerStart, NEEDS_CONTEXT, void)
{
	return CUDA_SUCCESS;
}

CALL(cuProfilerStop, NEEDS_CONTEXT, void)
{
	return CUDA_SUCCESS;
}
