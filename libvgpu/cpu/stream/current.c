// SPDX-License-Identifier: MIT
/* Which context a handle, or the current one, stands for, and whether that still works. */
#include "cpu/memory/memory.h"
#include "stream.h"

static void free_context(void *object)
{
	struct cpu_context *context = object;

	cpu_output_flush(context);
	cpu_heap_destroy(context->heap);
	free(context->coredump);
	cpu_list_clear(&context->peers);
}

const struct cpu_class cpu_context_class = { .free = free_context };

static void close_green(void *object)
{
	struct cpu_green *green = object;
	CUstream stream;

	for_each_item(stream, &green->streams)
		cpu_close(cpu_lookup(&cpu_stream_class, stream));
	cpu_list_clear(&green->streams);
}

const struct cpu_class cpu_green_class = { .close = close_green };

void cpu_context_fail(struct cpu_context *context, CUresult error)
{
	if (!context->error)
		context->error = error;
	context->stopped = true;
}

CUcontext cpu_current_handle(void)
{
	const struct cpu_list *stack = &cpu_thread.contexts;

	return stack->count ? stack->items[stack->count - 1] : NULL;
}

struct cpu_green *cpu_green_find(CUcontext handle)
{
	return cpu_lookup(&cpu_green_class, handle ?: cpu_current_handle());
}

CUresult cpu_context_find(struct cpu_context **context, CUcontext handle)
{
	const struct cpu_green *green = cpu_green_find(handle);

	*context = green ? green->object.context
			 : cpu_lookup(&cpu_context_class, handle ?: cpu_current_handle());
	if (*context)
		return CUDA_SUCCESS;
	return !handle && cpu_current_handle() ? CUDA_ERROR_CONTEXT_IS_DESTROYED
					       : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cpu_context_get(struct cpu_context **context, CUcontext handle)
{
	TRY(cpu_context_find(context, handle));
	return (*context)->active ? (*context)->error : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}
