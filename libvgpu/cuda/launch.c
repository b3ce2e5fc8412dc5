// SPDX-License-Identifier: MIT
/*
 * What the driver refuses at the call must be refused at the call. So the client checks the grid,
 * and waits for the first launch of a function with any other settings; later ones are queued.
 */
#include <alloca.h>

#include "call.h"
#include "names.h"
#include "program.h"

struct launch {
	struct launch_request request;
	CUlaunchAttribute attributes[LAUNCH_MAX_ATTRIBUTES];
	bool grid_matters; /* to whether the driver accepts it */
	void **parameters;
	struct iovec arguments;
};

static CUresult check_grid(const struct device *device, const uint32_t grid[3])
{
	for (int i = 0; i < 3; i++)
		if (grid[i] - 1 >=
		    (uint32_t)device->facts.attributes[CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X + i])
			return CUDA_ERROR_INVALID_VALUE;
	return CUDA_SUCCESS;
}

static CUresult read_attributes(struct launch *launch, const CUlaunchConfig *config)
{
	if (config->numAttrs > LAUNCH_MAX_ATTRIBUTES || (config->numAttrs && !config->attrs))
		return CUDA_ERROR_INVALID_VALUE;

	for (unsigned int i = 0; i < config->numAttrs; i++) {
		const CUlaunchAttribute *given = &config->attrs[i];
		size_t size = launch_attribute_size(given->id);
		CUlaunchAttribute *kept;

		if (given->id == CU_LAUNCH_ATTRIBUTE_IGNORE)
			continue;
		if ((unsigned int)given->id >= CU_LAUNCH_ATTRIBUTE_MAX)
			return CUDA_ERROR_INVALID_VALUE;
		if (!size)
			return UNSUPPORTED("a launch attribute that names an event or a node");

		kept = memset(&launch->attributes[launch->request.attribute_count++], 0, sizeof(*kept));
		kept->id = given->id;
		memcpy(&kept->value, &given->value, size);
		launch->grid_matters |= given->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION ||
					given->id == CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION ||
					(given->id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE &&
					 given->value.cooperative);
	}
	return CUDA_SUCCESS;
}

static CUresult read_extra(struct launch *launch, void **extra)
{
	const size_t *size = NULL;

	for (; *extra != CU_LAUNCH_PARAM_END; extra += 2) {
		if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER)
			launch->arguments.iov_base = extra[1];
		else if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE)
			size = extra[1];
		else
			return CUDA_ERROR_INVALID_VALUE;
	}
	if (!launch->arguments.iov_base)
		return CUDA_SUCCESS;

	launch->request.flags |= LAUNCH_PACKED;
	launch->arguments.iov_len = size ? *size : 0;
	return require(size && *size <= ARGUMENTS_MAX_SIZE && !launch->parameters);
}

static CUresult pack(const struct signature *signature, void **parameters, char *arguments)
{
	memset(arguments, 0, signature->arguments_size);
	for (uint32_t i = 0; i < signature->parameter_count; i++) {
		const struct parameter *parameter = &signature->parameters[i];

		if (unlikely(!parameters || !parameters[i]))
			return CUDA_ERROR_INVALID_VALUE;
		memcpy(arguments + parameter->offset, parameters[i], parameter->size);
	}
	return CUDA_SUCCESS;
}

static uint64_t hash_settings(const struct route *route, const struct launch *launch,
			      uint32_t changes)
{
	const struct launch_request *request = &launch->request;
	const uint32_t *grid = request->grid, *block = request->block;
	const uint64_t settings[] = {
		route->context->id,
		request->function,
		(uint64_t)block[0] << 32 | block[1],
		(uint64_t)block[2] << 32 | request->shared_size,
		(uint64_t)changes << 32 | launch->arguments.iov_len << 8 | request->flags,
		launch->grid_matters ? (uint64_t)grid[0] << 32 | grid[1] << 16 | grid[2] : 0,
	};

	return memo_hash(memo_hash(0, settings, sizeof(settings)), launch->attributes,
			 request->attribute_count * sizeof(CUlaunchAttribute));
}

static CUresult send(const struct route *route, struct launch *launch, uint32_t changes)
{
	uint64_t hash = hash_settings(route, launch, changes);
	struct call call = {
		.number = OP_LAUNCH,
		.effects = CALL_HOLDS,
		.request = { { &launch->request, sizeof(launch->request) },
			     { launch->attributes,
			       launch->request.attribute_count * sizeof(CUlaunchAttribute) },
			     launch->arguments },
	};
	CUresult result;

	if (likely(memo_launch_known(&route->host->memo, hash)))
		return call_queue(route, &call);
	result = call_wait(route, &call);
	if (!result)
		memo_launch_keep(&route->host->memo, hash);
	return result;
}

static CUresult pack_and_send(const struct route *route, struct launch *launch, CUfunction handle)
{
	CUresult result = CUDA_ERROR_INVALID_HANDLE;
	const struct function *function;
	uint32_t changes = 0;

	pthread_rwlock_rdlock(&signatures_in_use);
	function = function_find(handle);
	if (likely(function && (function->library || function->object.context == route->context))) {
		const struct signature *signature = function->signature;

		changes = signature->changes;
		result = CUDA_SUCCESS;
		if (!(launch->request.flags & LAUNCH_PACKED)) {
			launch->arguments = (struct iovec){ alloca(signature->arguments_size + 1),
							    signature->arguments_size };
			result = pack(signature, launch->parameters, launch->arguments.iov_base);
		}
	}
	pthread_rwlock_unlock(&signatures_in_use);
	return result ?: send(route, launch, changes);
}

static CUresult run(const CUlaunchConfig *config, CUfunction function, void **parameters,
		    void **extra, unsigned int flags)
{
	CUstream stream = config->hStream;
	struct route route = {};
	struct launch launch;
	CUresult result = route_stream(&route, &stream);

	if (!result && handle_kind((uintptr_t)function) == HANDLE_KERNEL)
		result = route_kernel(&route, &(CUkernel){ (CUkernel)function });
	if (unlikely(result))
		return result;

	launch.request = (struct launch_request){
		.function = (uintptr_t)function,
		.stream = (uintptr_t)stream,
		.grid = { config->gridDimX, config->gridDimY, config->gridDimZ },
		.block = { config->blockDimX, config->blockDimY, config->blockDimZ },
		.shared_size = config->sharedMemBytes,
		.flags = flags,
	};
	launch.grid_matters = flags & LAUNCH_COOPERATIVE;
	launch.parameters = parameters;
	launch.arguments = (struct iovec){};

	return check_grid(route.context->device, launch.request.grid) ?:
	       read_attributes(&launch, config) ?:
	       (extra ? read_extra(&launch, extra) : CUDA_SUCCESS) ?:
	       pack_and_send(&route, &launch, function);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **parameters,
			  void **extra)
{
	return library_ready() ?: require(config) ?: run(config, function, parameters, extra, 0);
}

CUresult cuLaunchKernel(CUfunction function, unsigned int grid_x, unsigned int grid_y,
			unsigned int grid_z, unsigned int block_x, unsigned int block_y,
			unsigned int block_z, unsigned int shared_size, CUstream stream,
			void **parameters, void **extra)
{
	CUlaunchConfig config = { grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_size, stream, NULL, 0 };

	return run(&config, function, parameters, extra, 0);
}

CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned int grid_x, unsigned int grid_y,
				   unsigned int grid_z, unsigned int block_x, unsigned int block_y,
				   unsigned int block_z, unsigned int shared_size, CUstream stream,
				   void **parameters)
{
	CUlaunchConfig config = { grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_size, stream, NULL, 0 };

	return run(&config, function, parameters, NULL, LAUNCH_COOPERATIVE);
}
