// SPDX-License-Identifier: MIT
/* Runs a launch: its queue's thread takes blocks in turn with any idle helper. */
#include "cpu/code/module.h"
#include "cpu/device/pace.h"
#include "cpu/graph/graph.h"

#define CHUNKS_PER_CORE 8

struct grid {
	struct ptx_launch launch;
	struct cpu_context *context;
	uint64_t next, total, chunk;
	uint64_t instructions;
	unsigned int running;
};

static struct cpu_list unclaimed; /* grids with blocks that nobody has taken */
static pthread_cond_t has_grids = PTHREAD_COND_INITIALIZER;
static pthread_cond_t chunk_done = PTHREAD_COND_INITIALIZER;

/* Hooks run without the lock. What they look up stays held until their chunk ends. */
#define LOCKED(expression)                                                                         \
	({                                                                                         \
		cpu_lock();                                                                        \
		__auto_type value_ = (expression);                                                 \
		cpu_unlock();                                                                      \
		value_;                                                                            \
	})

static bool resolve(void *context, uint64_t address, struct ptx_range *range)
{
	return LOCKED(cpu_memory_resolve(context, address, range));
}

static void print(void *context, int fd, const char *text, size_t length)
{
	cpu_lock();
	cpu_output_add(context, fd, text, length);
	cpu_unlock();
}

static uint64_t heap_alloc(void *context, uint64_t size)
{
	return LOCKED(cpu_heap_alloc(context, size));
}

static bool heap_free(void *context, uint64_t address)
{
	return LOCKED(cpu_heap_free(context, address));
}

static const struct ptx_texture *texture(void *context, uint64_t handle)
{
	return LOCKED(cpu_texture_find(context, handle));
}

static const struct ptx_texture *surface(void *context, uint64_t handle)
{
	return LOCKED(cpu_surface_find(context, handle));
}

static bool set_conditional(void *context, uint64_t handle, uint32_t value)
{
	return LOCKED(cpu_condition_set(handle, value));
}

static const struct ptx_hooks hooks = {
	.resolve = resolve,
	.written = cpu_managed_invalidate,
	.print = print,
	.heap_alloc = heap_alloc,
	.heap_free = heap_free,
	.texture = texture,
	.surface = surface,
	.set_conditional = set_conditional,
};

static void run_chunk(struct grid *grid)
{
	uint64_t first = grid->next, count = MIN(grid->chunk, grid->total - first);
	uint64_t instructions;
	struct vgpu_error error;
	CUresult result;

	grid->next = grid->context->error ? grid->total : first + count;
	if (grid->next == grid->total)
		cpu_list_remove(&unclaimed, grid);
	grid->running++;
	cpu_unlock();
	result = ptx_run(&grid->launch, first, count, &instructions, &error);
	cpu_lock();
	grid->instructions += instructions;
	cpu_drop_holds();
	if (result && !grid->context->error) {
		/* An assertion has its own message. */
		if (result != CUDA_ERROR_ASSERT)
			vgpu_log("%s", error.text);
		cpu_context_fail(grid->context, result);
	}
	if (!--grid->running)
		pthread_cond_broadcast(&chunk_done);
}

static void *run_helper(void *unused)
{
	cpu_lock();
	for (;;) {
		while (!unclaimed.count)
			cpu_wait(&has_grids);
		run_chunk(unclaimed.items[0]);
	}
	return NULL;
}

static void call_helpers(struct grid *grid)
{
	static unsigned int helpers;
	uint64_t wanted = MIN(grid->total, cpu_settings.cores) - 1;

	while (helpers < wanted && !cpu_start_thread("vgpu-cpu-block", run_helper, NULL))
		helpers++;
	cpu_list_add(&unclaimed, grid);
	while (wanted--)
		pthread_cond_signal(&has_grids);
}

CUresult cpu_launch_run(struct cpu_work *work, struct cpu_context *context)
{
	static uint64_t last_id;
	const struct cpu_launch *launch = (struct cpu_launch *)work;
	const CUDA_KERNEL_NODE_PARAMS_v3 *params = &work->params.kernel;
	struct cpu_memory *workspace = NULL;
	struct grid grid = {
		.launch = {
			.instance = launch->module->instance,
			.kernel = launch->code,
			.params = launch->arguments,
			.grid = { params->gridDimX, params->gridDimY, params->gridDimZ },
			.block = { params->blockDimX, params->blockDimY, params->blockDimZ },
			.dynamic_shared_bytes = params->sharedMemBytes,
			.multiprocessors = cpu_settings.multiprocessors,
			.id = ++last_id,
			.abort = &context->stopped,
			.hooks = &hooks,
			.context = context,
		},
		.context = context,
		.total = (uint64_t)params->gridDimX * params->gridDimY * params->gridDimZ,
	};

	if (cpu_settings.dry_run)
		return CUDA_SUCCESS;
	if (launch->module->image->is_outline) {
		vgpu_log("%s; so kernel %s cannot run", launch->module->image->no_code.text,
			 launch->code->name);
		return CUDA_ERROR_ILLEGAL_INSTRUCTION;
	}
	grid.chunk = DIV_ROUND_UP(grid.total, CHUNKS_PER_CORE * cpu_settings.cores);
	if (launch->attributes[CU_LAUNCH_ATTRIBUTE_COOPERATIVE].cooperative) {
		TRY(cpu_memory_allocate(&workspace, CPU_MEMORY_DEVICE, sizeof(uint64_t),
					context->device, context));
		grid.launch.grid_workspace = ((struct cpu_memory *)cpu_get(workspace))->start;
		grid.chunk = grid.total;
	}
	if (grid.chunk < grid.total)
		call_helpers(&grid);
	while (grid.next < grid.total)
		run_chunk(&grid);
	while (grid.running)
		cpu_wait(&chunk_done);
	cpu_close(workspace);
	cpu_put(workspace);
	cpu_pace_kernel(context, grid.instructions);
	return context->error;
}
