// SPDX-License-Identifier: MIT
/* Replays a captured graph over managed variables and memory, and patches one of its kernels. */
#include <stdio.h>
#include <stdlib.h>

#define COUNT 1000
#define CHECK(call) check(!(call), #call)

static __managed__ int factor = 2;
static __managed__ unsigned long long total;

static void check(bool holds, const char *what)
{
	if (holds)
		return;
	fprintf(stderr, "managed_graph: %s failed: %s\n", what,
		cudaGetErrorName(cudaGetLastError()));
	exit(EXIT_FAILURE);
}

static __global__ void add_up(const int *values, int count)
{
	for (int i = threadIdx.x; i < count; i += blockDim.x)
		atomicAdd(&total, (unsigned long long)factor * values[i]);
}

static void expect_total(cudaGraphExec_t executable, cudaStream_t stream, unsigned int expected)
{
	total = 0;
	CHECK(cudaGraphLaunch(executable, stream));
	CHECK(cudaStreamSynchronize(stream));
	check(total == expected, "the sum");
}

static void set_count(cudaGraphExec_t executable, cudaGraph_t graph, int count)
{
	cudaKernelNodeParams parameters;
	cudaGraphNode_t node;
	size_t nodes = 1;

	CHECK(cudaGraphGetNodes(graph, &node, &nodes));
	CHECK(cudaGraphKernelNodeGetParams(node, &parameters));
	check(parameters.func == (void *)add_up, "finding the node's kernel");

	void *arguments[] = { parameters.kernelParams[0], &count };

	parameters.kernelParams = arguments;
	CHECK(cudaGraphExecKernelNodeSetParams(executable, node, &parameters));
}

int main(void)
{
	cudaGraphExec_t executable;
	cudaStream_t stream;
	cudaGraph_t graph;
	int *values;

	/* The program's first use of CUDA is this read. */
	check(factor == 2, "the initial value");
	CHECK(cudaMallocManaged(&values, COUNT * sizeof(*values)));
	CHECK(cudaStreamCreate(&stream));
	CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
	add_up<<<1, 64, 0, stream>>>(values, COUNT);
	CHECK(cudaStreamEndCapture(stream, &graph));
	CHECK(cudaGraphInstantiate(&executable, graph));

	for (int i = 0; i < COUNT; i++)
		values[i] = i + 1;
	expect_total(executable, stream, COUNT * (COUNT + 1));
	factor = 4;
	set_count(executable, graph, 10);
	expect_total(executable, stream, 2 * 10 * 11);
	puts("managed_graph: ok");
	return EXIT_SUCCESS;
}
