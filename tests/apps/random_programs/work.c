// SPDX-License-Identifier: MIT
#include "program.h"

/* A sum, since threads add to it in any order. */
_Atomic uint64_t digest;

static size_t number_of(const struct op *op)
{
	return op - program.ops;
}

static uint8_t *start_of(const struct span *span)
{
	return span->buffer ? span->buffer->base + span->offset : NULL;
}

static void add_to_digest(const struct op *op, uint32_t weight)
{
	digest += (number_of(op) * 2 + 1) * 0x9e3779b97f4a7c15 * weight;
}

static void check_bytes(struct op *op, const uint8_t *from)
{
	const struct span *span = &op->from.span;
	unsigned int run = op->started++;
	const uint8_t *expected = op->expected[run];
	uint32_t weight = 0;

	for (size_t i = 0; i < op->count; i++) {
		uint8_t byte = from[i * span->stride];

		if (byte != expected[i])
			fail("op %zu, in its run %u, read %u in place of %u at b%td+%zu",
			     number_of(op), run + 1, byte, expected[i],
			     span->buffer - program.buffers, span->offset + i * span->stride);
		weight += WEIGHT(byte, i);
	}
	add_to_digest(op, weight);
}

static void check_device_memory(struct op *op)
{
	uint8_t *bytes = malloc(op->count);

	use_device(op->device);
	OK(cuMemcpyDtoH(bytes, (CUdeviceptr)start_of(&op->from.span), op->count));
	check_bytes(op, bytes);
	free(bytes);
}

void access_here(struct op *op)
{
	uint8_t *to = start_of(&op->to.span), *from = start_of(&op->from.span);

	if (is(op->from.span.buffer, ONE(DEVICE)))
		check_device_memory(op);
	else if (from)
		check_bytes(op, from);
	for (size_t i = 0; to && i < op->count; i++)
		to[i * op->to.span.stride] =
			(from ? from[i * op->from.span.stride] : 0) + op->value + i * op->slope;
}

static void CUDA_CB host_function(void *op)
{
	access_here(op);
}

void check_kernels(int device)
{
	uint32_t seen[MAX_OPS];

	OK(cuMemcpyDtoH(seen, devices[device].seen, sizeof(seen)));
	for (size_t i = 0; i < program.op_count; i++) {
		const struct op *op = &program.ops[i];

		if (op->engine != KERNEL || op->device != device)
			continue;
		if (seen[i] != op->weight)
			fail("op %zu, a kernel, read the wrong bytes", i);
		add_to_digest(op, seen[i]);
	}
	OK(cuMemsetD32(devices[device].seen, 0, MAX_OPS));
	OK(cuCtxSynchronize());
}

/* Where in its buffer the pointer that a kernel gets points. */
static size_t anchor_of(const struct reference *reference)
{
	return reference->to_the_end ? reference->span.buffer->size : reference->span.offset;
}

void publish(struct step *step, CUstream stream)
{
	const struct reference *reference = step->reference;
	CUdeviceptr pointer = device_address(reference->span.buffer, anchor_of(reference));
	size_t offset = reference->table.offset, size = CELL_SIZE, within = 0;

	if (reference->way == SHARED_TABLE) {
		memcpy(cell_address(&reference->table), &pointer, sizeof(pointer));
		return;
	}
	if (reference->way == LARGE_TABLE) {
		size = LARGE_TABLE_SIZE;
		within = (offset - SMALL_TABLES_SIZE) % size;
	}
	step->upload = calloc(1, size);
	memcpy(step->upload + within, &pointer, sizeof(pointer));
	OK(cuMemcpyHtoDAsync(devices[device_of(step->stream)].tables + offset - within,
			     step->upload, size, stream));
}

static struct operand describe_span(const struct reference *reference, int device)
{
	const struct span *span = &reference->span;
	struct operand operand = { .stride = span->stride, .origin = AT_LOADED_POINTER };

	if (!span->buffer)
		return (struct operand){};
	operand.offset = span->offset - anchor_of(reference);
	if (reference->way == BY_NAME) {
		operand.origin = span->buffer->size == SMALL_VARIABLE ? AT_SMALL_VARIABLE
								      : AT_LARGE_VARIABLE;
		operand.offset = span->offset;
	} else if (reference->way == SHARED_TABLE) {
		operand.pointer = device_address(reference->table.buffer, reference->table.offset);
	} else if (reference->way >= SMALL_TABLE) {
		operand.pointer = devices[device].tables + reference->table.offset;
	} else {
		operand.origin = AT_POINTER;
		operand.pointer = device_address(span->buffer, anchor_of(reference));
	}
	return operand;
}

static struct operand describe_flag(const struct cell *flag)
{
	if (!flag->buffer)
		return (struct operand){};
	return (struct operand){ device_address(flag->buffer, flag->offset), .origin = AT_POINTER };
}

static void describe_kernel(struct op *const *ops, size_t count, struct phases *phases)
{
	/* The program gives up first, and says where it stands. */
	*phases = (struct phases){ .count = count, .patience_ns = 2 * patience_ns };
	for (size_t i = 0; i < count; i++) {
		const struct op *op = ops[i];

		phases->each[i] = (struct phase){ .wait = describe_flag(&op->wait),
						  .to = describe_span(&op->to, op->device),
						  .from = describe_span(&op->from, op->device),
						  .set = describe_flag(&op->set),
						  .count = op->count,
						  .value = op->value,
						  .slope = op->slope };
		if (op->from.span.buffer)
			phases->each[i].seen = (uint32_t *)devices[op->device].seen + number_of(op);
	}
}

static CUdeviceptr target_of(const struct op *op)
{
	return device_address(op->to.span.buffer, op->to.span.offset);
}

static CUmemorytype memory_type(const struct span *span)
{
	return is(span->buffer, ONE(DEVICE)) ? CU_MEMORYTYPE_DEVICE
	       : is(span->buffer, UNIFIED)   ? CU_MEMORYTYPE_UNIFIED
					     : CU_MEMORYTYPE_HOST;
}

static CUDA_MEMCPY3D describe_copy(const struct op *op)
{
	uint8_t *to = start_of(&op->to.span), *from = start_of(&op->from.span);

	return (CUDA_MEMCPY3D){ .srcMemoryType = memory_type(&op->from.span),
				.srcHost = from,
				.srcDevice = (CUdeviceptr)from,
				.dstMemoryType = memory_type(&op->to.span),
				.dstHost = to,
				.dstDevice = (CUdeviceptr)to,
				.WidthInBytes = op->count,
				.Height = 1,
				.Depth = 1 };
}

static void CUDA_CB callback(CUstream stream, CUresult status, void *op)
{
	check_result("a callback", status);
	access_here(op);
}

static void access_by_other_call(struct op *op, CUstream stream)
{
	bool blocks = op->may_block && stream == CU_STREAM_LEGACY;
	CUDA_MEMCPY3D copy = describe_copy(op);

	if (op->engine == COPY && blocks)
		OK(cuMemcpy(copy.dstDevice, copy.srcDevice, op->count));
	else if (op->engine == COPY)
		OK(cuMemcpy3DAsync(&copy, stream));
	else if (op->engine == MEMSET && blocks)
		OK(cuMemsetD8(target_of(op), op->value, op->count));
	else if (op->engine == MEMSET)
		OK(cuMemsetD2D8Async(target_of(op), op->count, op->value, op->count, 1, stream));
	else if (op->may_block)
		OK(cuStreamAddCallback(stream, callback, op, 0));
	else
		OK(cuLaunchHostFunc(stream, host_function, op));
}

void access_in_stream(struct op *const *ops, size_t count, CUstream stream)
{
	struct op *op = ops[0];
	struct phases phases;

	if (op->engine != KERNEL && takes_other_call(number_of(op))) {
		access_by_other_call(op, stream);
		return;
	}
	switch (op->engine) {
	case KERNEL:
		describe_kernel(ops, count, &phases);
		OK(cuLaunchKernel(devices[op->device].run_phases, 1, 1, 1, KERNEL_THREADS, 1, 1, 0,
				  stream, (void *[]){ &phases }, NULL));
		break;
	case COPY:
		OK(cuMemcpyAsync((CUdeviceptr)start_of(&op->to.span),
				 (CUdeviceptr)start_of(&op->from.span), op->count, stream));
		break;
	case MEMSET:
		OK(cuMemsetD8Async(target_of(op), op->value, op->count, stream));
		break;
	default:
		OK(cuLaunchHostFunc(stream, host_function, op));
	}
}

static CUDA_KERNEL_NODE_PARAMS describe_launch(const struct op *op, void **arguments)
{
	return (CUDA_KERNEL_NODE_PARAMS){
		devices[op->device].run_phases, 1, 1, 1, KERNEL_THREADS, 1, 1,
		.kernelParams = arguments
	};
}

/* Its node gets its arguments only in the executable graph. */
static bool is_set_late(const struct op *op)
{
	return op->engine == KERNEL && takes_other_call(number_of(op));
}

static void set_late(CUgraphExec executable, CUgraphNode node, struct op *op)
{
	struct phases phases;
	void *argument = &phases;
	CUDA_KERNEL_NODE_PARAMS launch = describe_launch(op, &argument);

	describe_kernel(&op, 1, &phases);
	OK(cuGraphExecKernelNodeSetParams(executable, node, &launch));
}

static CUgraphNode add_node(CUgraph graph, CUgraphNode last, struct op *op)
{
	const struct device *device = &devices[op->device];
	const CUgraphNode *after = last ? &last : NULL;
	struct phases phases = {};
	void *argument = &phases;
	CUDA_KERNEL_NODE_PARAMS launch = describe_launch(op, &argument);
	CUDA_MEMCPY3D copy;
	CUgraphNode node;

	switch (op->engine) {
	case KERNEL:
		if (!is_set_late(op))
			describe_kernel(&op, 1, &phases);
		OK(cuGraphAddKernelNode(&node, graph, after, !!last, &launch));
		break;
	case COPY:
		copy = describe_copy(op);
		OK(cuGraphAddMemcpyNode(&node, graph, after, !!last, &copy, device->context));
		break;
	case MEMSET:
		OK(cuGraphAddMemsetNode(&node, graph, after, !!last,
					(&(CUDA_MEMSET_NODE_PARAMS){ target_of(op), 0, op->value, 1,
								     op->count, 1 }),
					device->context));
		break;
	default:
		OK(cuGraphAddHostNode(&node, graph, after, !!last,
				      (&(CUDA_HOST_NODE_PARAMS){ host_function, op })));
	}
	return node;
}

void build_graph(struct graph *graph)
{
	CUstream stream = devices[graph->device].capturing;
	CUgraphNode nodes[MAX_NODES] = {};

	use_device(graph->device);
	if (graph->captured) {
		OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
		for (size_t i = 0; i < graph->count; i++)
			access_in_stream(&graph->nodes[i], 1, stream);
		OK(cuStreamEndCapture(stream, &graph->graph));
	} else {
		OK(cuGraphCreate(&graph->graph, 0));
		for (size_t i = 0; i < graph->count; i++)
			nodes[i] = add_node(graph->graph, i ? nodes[i - 1] : NULL, graph->nodes[i]);
	}
	OK(cuGraphInstantiate(&graph->executable, graph->graph, 0));
	for (size_t i = 0; i < graph->count; i++)
		if (nodes[i] && is_set_late(graph->nodes[i]))
			set_late(graph->executable, nodes[i], graph->nodes[i]);
}
