// SPDX-License-Identifier: MIT
#include "api/driver.h"
#include "graphs.h"

CUmodule graph_module(void)
{
	static CUmodule module;

	if (!module)
		OK(cuModuleLoadData(&module, image_graph_kernels));
	return module;
}

CUfunction graph_kernel(const char *name)
{
	CUfunction function;

	OK(cuModuleGetFunction(&function, graph_module(), name));
	return function;
}

CUgraph new_graph(void)
{
	CUgraph graph;

	OK(cuGraphCreate(&graph, 0));
	return graph;
}

CUgraphExec instantiate(CUgraph graph)
{
	CUgraphExec executable;

	OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
	return executable;
}

void run_executable(CUgraphExec executable)
{
	OK(cuGraphLaunch(executable, gpu.side));
	OK(cuStreamSynchronize(gpu.side));
}

void run_graph(CUgraph graph)
{
	CUgraphExec executable = instantiate(graph);

	run_executable(executable);
	OK(cuGraphExecDestroy(executable));
}

void write_word(CUdeviceptr word, uint32_t value)
{
	OK(cuMemsetD32Async(word, value, 1, gpu.side));
	OK(cuStreamSynchronize(gpu.side));
}

uint32_t outcome_of(CUgraphExec executable, CUdeviceptr word)
{
	write_word(word, 1);
	OK(cuGraphLaunch(executable, gpu.side));
	return read_word(word, gpu.side);
}

size_t node_count(CUgraph graph)
{
	size_t count;

	OK(cuGraphGetNodes(graph, NULL, &count));
	return count;
}

size_t edge_count(CUgraph graph)
{
	size_t count;

	OK(cuGraphGetEdges_v2(graph, NULL, NULL, NULL, &count));
	return count;
}

CUgraphNode root_of(CUgraph graph)
{
	CUgraphNode roots[2];
	size_t count = ARRAY_SIZE(roots);

	OK(cuGraphGetRootNodes(graph, roots, &count));
	EXPECT_EQ(count, 1);
	return roots[0];
}

CUgraphNodeType type_of(CUgraphNode node)
{
	CUgraphNodeType type;

	OK(cuGraphNodeGetType(node, &type));
	return type;
}

CUDA_KERNEL_NODE_PARAMS_v2 *mix_node(CUdeviceptr word, uint32_t value)
{
	struct {
		CUDA_KERNEL_NODE_PARAMS_v2 node;
		void *arguments[2];
		CUdeviceptr word;
		uint32_t value;
	} *mix = host_alloc(PAGEABLE, sizeof(*mix));

	mix->word = word;
	mix->value = value;
	mix->arguments[0] = &mix->word;
	mix->arguments[1] = &mix->value;
	mix->node = (CUDA_KERNEL_NODE_PARAMS_v2){ .func = gpu.mix, .kernelParams = mix->arguments };
	mix->node.gridDimX = mix->node.gridDimY = mix->node.gridDimZ = 1;
	mix->node.blockDimX = mix->node.blockDimY = mix->node.blockDimZ = 1;
	return &mix->node;
}

CUDA_MEMCPY3D *copy_node(CUdeviceptr to, CUdeviceptr from, size_t size)
{
	CUDA_MEMCPY3D *copy = host_alloc(PAGEABLE, sizeof(*copy));

	copy->srcMemoryType = copy->dstMemoryType = CU_MEMORYTYPE_DEVICE;
	copy->srcDevice = from;
	copy->dstDevice = to;
	copy->WidthInBytes = size;
	copy->Height = copy->Depth = 1;
	return copy;
}

CUDA_MEMSET_NODE_PARAMS *memset_node(CUdeviceptr word, uint32_t value)
{
	CUDA_MEMSET_NODE_PARAMS *node = host_alloc(PAGEABLE, sizeof(*node));

	*node = (CUDA_MEMSET_NODE_PARAMS){
		.dst = word, .value = value, .elementSize = sizeof(value), .width = 1, .height = 1
	};
	return node;
}

CUgraphNode add_mix(CUgraph graph, CUgraphNode after, CUdeviceptr word, uint32_t value)
{
	CUgraphNode node;

	OK(cuGraphAddKernelNode_v2(&node, graph, after ? &after : NULL, after != NULL,
				   mix_node(word, value)));
	return node;
}

CUgraph graph_of_mix(CUdeviceptr word, uint32_t value)
{
	CUgraph graph = new_graph();

	add_mix(graph, NULL, word, value);
	return graph;
}

CUstream begin_capture(void)
{
	CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);

	OK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
	return stream;
}

CUgraph end_capture(CUstream stream)
{
	CUgraph graph;

	OK(cuStreamEndCapture(stream, &graph));
	return graph;
}

CUstreamCaptureStatus capture_status(CUstream stream)
{
	CUstreamCaptureStatus status;

	OK(cuStreamIsCapturing(stream, &status));
	return status;
}

void CUDA_CB mix_box(void *box)
{
	struct boxed_word *boxed = box;

	*boxed->word = mixed(*boxed->word, boxed->value);
}

struct boxed_word *new_box(uint32_t *word, uint32_t value)
{
	struct boxed_word *box = host_alloc(PAGEABLE, sizeof(*box));

	box->value = value;
	box->word = word;
	return box;
}

uint32_t *new_managed(size_t size)
{
	CUdeviceptr address;

	OK(cuMemAllocManaged(&address, size, CU_MEM_ATTACH_GLOBAL));
	return as_pointer(address);
}
