// SPDX-License-Identifier: MIT
/* A host may lie about addresses and values, so only what the library itself owns is followed. */
#include <cuda.h>

#include "fuzz.h"
#include "tour.h"

#define ARGUMENTS_MAX_SIZE 32764
#define LARGE (MIB + 100)

static const char code[] = ".version 8.0\n.target sm_75\n.address_size 64\n"
			   ".visible .global .u32 plain;\n"
			   ".visible .global .attribute(.managed) .u32 managed;\n"
			   ".visible .entry set(.param .u64 to, .param .u32 value) {\n"
			   ".reg .b64 a; .reg .b32 v; ld.param.u64 a, [to];\n"
			   "ld.param.u32 v, [value]; st.u32 [a], v; }\n";

static unsigned int failures;
static CUcontext context;
static CUstream stream;

static bool ok(CUresult result)
{
	failures += result != CUDA_SUCCESS;
	return !result;
}

static void touch(const void *bytes, size_t size)
{
	for (size_t i = 0; i < size; i++)
		(void)((const volatile char *)bytes)[i];
}

static void touch_text(const char *text)
{
	touch(text, strlen(text));
}

static void do_nothing(void *unused)
{
}

static CUfunction load(void)
{
	CUfunction function = NULL;
	CUmodule module;

	if (ok(cuModuleLoadData(&module, code)))
		ok(cuModuleGetFunction(&function, module, "set"));
	return function;
}

/* The host says how long each argument is, and only the limit on all of them checks that. */
static void launch(CUfunction function, CUdeviceptr address)
{
	static uint64_t values[2][ARGUMENTS_MAX_SIZE / sizeof(uint64_t) + 1];
	size_t offset, size;

	values[0][0] = address;
	values[1][0] = 7;
	if (cuFuncGetParamInfo(function, ARRAY_SIZE(values), &offset, &size))
		ok(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream,
				  (void *[]){ values[0], values[1] }, NULL));
}

static void tour_devices(void)
{
	CUdevResource whole = {}, parts[2], left;
	unsigned int count = ARRAY_SIZE(parts);
	CUdevprop properties;
	size_t free, total;
	char text[32];
	int number;

	if (ok(cuDeviceGetName(text, sizeof(text), 0)))
		touch_text(text);
	if (ok(cuDeviceGetPCIBusId(text, sizeof(text), 0)))
		ok(cuDeviceGetByPCIBusId(&number, text));
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
	ok(cuDeviceGetProperties(&properties, 0));
	ok(cuMemGetInfo(&free, &total));
	ok(cuCtxGetLimit(&total, CU_LIMIT_STACK_SIZE));
	ok(cuCtxGetStreamPriorityRange(&number, &number));
	ok(cuDeviceGetDevResource(0, &whole, CU_DEV_RESOURCE_TYPE_SM));
	ok(cuDevSmResourceSplitByCount(parts, &count, &whole, &left, 0, 1));
}

static void tour_copies(void)
{
	char *bytes = calloc(1, LARGE);
	CUDA_MEMCPY2D rows = { .srcMemoryType = CU_MEMORYTYPE_DEVICE,
			       .dstMemoryType = CU_MEMORYTYPE_HOST,
			       .dstHost = bytes,
			       .dstPitch = LARGE / 100,
			       .WidthInBytes = 1000,
			       .Height = 100 };
	CUdeviceptr address = 0, start;
	size_t size;

	ok(cuMemAlloc(&address, LARGE));
	ok(cuMemcpyHtoD(address, bytes, LARGE));
	ok(cuMemcpyDtoH(bytes, address, LARGE));
	ok(cuMemcpyDtoH(bytes + LARGE - 10, address, 10));
	ok(cuMemGetAddressRange(&start, &size, address + 1));
	ok(cuMemAllocPitch(&rows.srcDevice, &rows.srcPitch, rows.WidthInBytes, rows.Height, 4));
	ok(cuMemcpy2D(&rows));
	ok(cuPointerGetAttribute(&size, CU_POINTER_ATTRIBUTE_BUFFER_ID, address));
	ok(cuMemFree(address));
	free(bytes);
}

static void tour_streams(void)
{
	CUdeviceptr address = 0;
	CUevent event = NULL;
	void *pinned;
	float time;

	if (!ok(cuMemAllocHost(&pinned, LARGE)))
		return;
	ok(cuMemAlloc(&address, LARGE));
	ok(cuEventCreate(&event, 0));
	ok(cuMemcpyHtoDAsync(address, pinned, LARGE, stream));
	ok(cuMemcpyDtoHAsync(pinned, address, LARGE, stream));
	ok(cuMemcpyDtoHAsync(pinned, address, 16, stream));
	ok(cuLaunchHostFunc(stream, do_nothing, NULL));
	ok(cuEventRecord(event, stream));
	ok(cuStreamSynchronize(stream));
	ok(cuEventQuery(event));
	ok(cuEventElapsedTime(&time, event, event));
	ok(cuMemFreeHost(pinned));
}

static void tour_shared_memory(void)
{
	CUfunction function = load();
	CUdeviceptr managed = 0, mapped = 0;
	int *own = memset(aligned_alloc(64, 128), 0, 128); /* its lines lie alike in each run */

	ok(cuMemAllocManaged(&managed, 100, CU_MEM_ATTACH_GLOBAL));
	ok(cuMemHostRegister(own, 100, CU_MEMHOSTREGISTER_DEVICEMAP));
	ok(cuMemHostGetDevicePointer(&mapped, own, 0));
	launch(function, managed);
	launch(function, mapped + 96);
	ok(cuCtxSynchronize());
	ok(cuMemHostUnregister(own));
	ok(cuMemFree(managed));
	free(own);
}

static void tour_modules(void)
{
	CUjit_option options[] = { CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES };
	char log[16];
	void *values[] = { log, (void *)sizeof(log) };
	CUfunction function = load();
	CUlibrary library = NULL;
	CUkernel kernels[2];
	CUdeviceptr address;
	size_t offset, size;
	const char *name;
	CUmodule module;
	int number;

	if (ok(cuFuncGetName(&name, function)))
		touch_text(name);
	ok(cuFuncGetParamInfo(function, 1, &offset, &size));
	ok(cuFuncGetAttribute(&number, CU_FUNC_ATTRIBUTE_NUM_REGS, function));
	ok(cuOccupancyMaxPotentialBlockSize(&number, &number, function, NULL, 0, 0));
	cuModuleLoadDataEx(&module, ".version", ARRAY_SIZE(options), options, values);
	ok(cuLibraryLoadData(&library, code, NULL, NULL, 0, NULL, NULL, 0));
	ok(cuLibraryEnumerateKernels(kernels, ARRAY_SIZE(kernels), library));
	ok(cuLibraryGetGlobal(&address, &size, library, "plain"));
	ok(cuLibraryGetManaged(&address, &size, library, "managed"));
	ok(cuLibraryUnload(library));
}

static void tour_linker(void)
{
	CUlinkState link = NULL;
	size_t size;
	void *image;

	ok(cuLinkCreate(0, NULL, NULL, &link));
	ok(cuLinkAddData(link, CU_JIT_INPUT_PTX, (void *)code, sizeof(code), "a", 0, NULL, NULL));
	if (ok(cuLinkComplete(link, &image, &size)))
		touch(image, size);
	ok(cuLinkDestroy(link));
}

static void tour_capture(void)
{
	CUgraphNode nodes[3] = {};
	CUfunction function = load();
	const CUgraphNode *last;
	CUDA_KERNEL_NODE_PARAMS kernel;
	CUDA_HOST_NODE_PARAMS host;
	CUstreamCaptureStatus status;
	CUgraphExec executable = NULL;
	CUdeviceptr address = 0;
	CUgraph graph = NULL;
	size_t count;

	ok(cuMemAlloc(&address, 4));
	ok(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
	launch(function, address);
	ok(cuLaunchHostFunc(stream, do_nothing, NULL));
	if (ok(cuStreamGetCaptureInfo(stream, &status, NULL, NULL, &last, NULL, &count)) &&
	    status == CU_STREAM_CAPTURE_STATUS_ACTIVE)
		touch(last, count * sizeof(*last));
	ok(cuStreamEndCapture(stream, &graph));
	count = ARRAY_SIZE(nodes);
	ok(cuGraphGetNodes(graph, nodes, &count));
	fuzz_assert(count <= ARRAY_SIZE(nodes));
	ok(cuGraphKernelNodeGetParams(nodes[0], &kernel));
	ok(cuGraphHostNodeGetParams(nodes[1], &host));
	ok(cuGraphDebugDotPrint(graph, "/dev/null", 0));
	ok(cuGraphInstantiate(&executable, graph, 0));
	ok(cuGraphLaunch(executable, stream));
	ok(cuStreamSynchronize(stream));
	ok(cuGraphDestroy(graph));
}

static void tour_nodes(void)
{
	CUmemAccessDesc access = { { CU_MEM_LOCATION_TYPE_DEVICE, 0 },
				   CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
	CUDA_MEM_ALLOC_NODE_PARAMS allocation = {
		.poolProps = { CU_MEM_ALLOCATION_TYPE_PINNED, .location = access.location },
		.accessDescs = &access,
		.accessDescCount = 1,
		.bytesize = 100,
	};
	CUgraphNodeParams choice = { .type = CU_GRAPH_NODE_TYPE_CONDITIONAL };
	CUgraphNode node = NULL;
	CUgraph graph = NULL;
	static char bytes[100];
	CUDA_MEMCPY3D copy = { .srcMemoryType = CU_MEMORYTYPE_DEVICE,
			       .dstMemoryType = CU_MEMORYTYPE_HOST,
			       .dstHost = bytes,
			       .WidthInBytes = sizeof(bytes),
			       .Height = 1,
			       .Depth = 1 };

	ok(cuGraphCreate(&graph, 0));
	ok(cuGraphAddMemAllocNode(&node, graph, NULL, 0, &allocation));
	if (ok(cuGraphMemAllocNodeGetParams(node, &allocation)))
		touch(allocation.accessDescs, allocation.accessDescCount * sizeof(access));
	ok(cuMemAlloc(&copy.srcDevice, sizeof(bytes)));
	ok(cuGraphAddMemcpyNode(&node, graph, NULL, 0, &copy, context));
	ok(cuGraphMemcpyNodeGetParams(node, &copy));
	choice.conditional = (CUDA_CONDITIONAL_NODE_PARAMS){ .size = 2, .ctx = context };
	ok(cuGraphConditionalHandleCreate(&choice.conditional.handle, graph, context, 0, 0));
	if (ok(cuGraphAddNode(&node, graph, NULL, NULL, 0, &choice)))
		touch(choice.conditional.phGraph_out, 2 * sizeof(CUgraph));
}

static void tour_allocators(void)
{
	CUDA_ARRAY_DESCRIPTOR shape = { 16, 16, CU_AD_FORMAT_FLOAT, 1 };
	CUmemAllocationProp properties = { CU_MEM_ALLOCATION_TYPE_PINNED,
					   .location.type = CU_MEM_LOCATION_TYPE_DEVICE };
	CUmemGenericAllocationHandle physical = 0;
	CUdeviceptr address = 0;
	CUipcMemHandle shared;
	CUarray array = NULL;
	CUmemoryPool pool;

	ok(cuMemAllocAsync(&address, 100, stream));
	ok(cuPointerGetAttribute(&pool, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, address));
	ok(cuMemFreeAsync(address, stream));
	ok(cuMemAddressReserve(&address, 2 * MIB, 0, 0, 0));
	ok(cuMemCreate(&physical, 2 * MIB, &properties, 0));
	ok(cuMemMap(address, 2 * MIB, 0, physical, 0));
	ok(cuMemUnmap(address, 2 * MIB));
	ok(cuMemAddressFree(address, 2 * MIB));
	ok(cuArrayCreate(&array, &shape));
	ok(cuArrayGetDescriptor(&shape, array));
	ok(cuMemAlloc(&address, 100));
	ok(cuIpcGetMemHandle(&shared, address));
}

static void (*const tours[])(void) = {
	tour_devices, tour_copies,  tour_streams, tour_shared_memory, tour_modules,
	tour_linker,  tour_capture, tour_nodes,	  tour_allocators,
};

const unsigned int tour_count = ARRAY_SIZE(tours);

unsigned int take_tour(unsigned int number)
{
	if (ok(cuInit(0)) && ok(cuDevicePrimaryCtxRetain(&context, 0)) &&
	    ok(cuCtxSetCurrent(context)) && ok(cuStreamCreate(&stream, 0))) {
		tours[number % tour_count]();
		ok(cuDevicePrimaryCtxRelease(0));
	}
	return failures;
}
