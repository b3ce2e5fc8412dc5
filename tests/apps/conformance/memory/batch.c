// SPDX-License-Identifier: MIT
/* Batches of copies, and a stream's memory operations. */
#include "tests/apps/conformance/array.h"

CASE(batch, copies_go_every_way_in_stream_order, 0)
{
	CUmemcpyAttributes attributes[] = {
		{ .srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL },
		{ .srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM }
	};
	size_t sizes[] = { MIB, WORD, WORD }, firsts[] = { 0, 1 };
	CUdeviceptr large, source, copied;
	uint32_t *pinned;
	char *sent, *got;

	open_device(0);
	large = device_alloc(MIB);
	source = new_word(1);
	copied = new_word(0);
	pinned = host_alloc(PINNED, WORD);
	sent = host_alloc(PINNED, MIB);
	got = host_alloc(PAGEABLE, MIB);
	randomize(sent, MIB, 1);

	delay(gpu.side);
	mix(source, 2, gpu.side);
	OK(cuMemcpyBatchAsync((CUdeviceptr[]){ large, copied, as_address(pinned) },
			      (CUdeviceptr[]){ as_address(sent), source, source }, sizes, 3,
			      attributes, firsts, 2, gpu.side));
	memset(sent, 0, MIB);
	EXPECT_EQ(read_word(copied, gpu.side), mixed(1, 2));
	EXPECT_EQ(*pinned, mixed(1, 2));
	OK(cuMemcpyDtoH(got, large, MIB));
	randomize(sent, MIB, 1);
	EXPECT_BYTES(got, sent, MIB);
}

CASE(batch, boxes_count_an_arrays_elements, 0)
{
	CUDA_MEMCPY3D_BATCH_OP copy = { .src = { .type = CU_MEMCPY_OPERAND_TYPE_POINTER,
						 .op.ptr = { .rowLength = 4, .layerHeight = 3 } },
					.dst = { .type = CU_MEMCPY_OPERAND_TYPE_ARRAY,
						 .op.array.offset = { 5, 4, 1 } },
					.extent = { 3, 2, 2 },
					.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM };
	uint32_t sent[2][3][4], got[4][8][8];

	open_device(0);
	randomize(sent, sizeof(sent), 2);
	copy.src.op.ptr.ptr = as_address(sent);
	copy.dst.op.array.array = new_array(8, 8, 4);
	OK(cuMemcpy3DBatchAsync(1, &copy, 0, gpu.side));
	OK(cuStreamSynchronize(gpu.side));
	read_array(copy.dst.op.array.array, got);
	for (size_t z = 0; z < 2; z++)
		for (size_t y = 0; y < 2; y++)
			EXPECT_BYTES(&got[1 + z][4 + y][5], sent[z][y], 3 * WORD);
}

CASE(batch, bad_copies_are_refused, 0)
{
	CUmemcpyAttributes in_order = { .srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM },
			   unset = {};
	size_t size = WORD, first = 0, second = 1;
	CUDA_MEMCPY3D_BATCH_OP empty = {};
	CUdeviceptr to, from;

	open_device(0);
	to = new_word(1);
	from = new_word(2);
	EXPECT_RESULT(cuMemcpyBatchAsync(&to, &from, &size, 1, &in_order, &first, 1, NULL),
		      CUDA_ERROR_INVALID_VALUE);
	EXPECT_RESULT(cuMemcpyBatchAsync(&to, &from, &size, 1, &in_order, &second, 1, gpu.side),
		      CUDA_ERROR_INVALID_VALUE);
	EXPECT_RESULT(cuMemcpyBatchAsync(&to, &from, &size, 1, &unset, &first, 1, gpu.side),
		      CUDA_ERROR_INVALID_VALUE);
	EXPECT_RESULT(cuMemcpy3DBatchAsync(1, &empty, 0, gpu.side), CUDA_ERROR_INVALID_VALUE);
	EXPECT_EQ(read_word(to, gpu.side), 1);
}

CASE(batch, wide_values_are_written_and_awaited, 0)
{
	const uint64_t wide = 3ULL << 32 | 4;
	CUdeviceptr flag;
	CUstream stream;

	open_device(0);
	NEED(CAN_USE_64_BIT_STREAM_MEM_OPS);
	stream = new_stream(CU_STREAM_NON_BLOCKING);
	flag = device_alloc(sizeof(wide));
	OK(cuStreamWriteValue64(gpu.side, flag, (uint32_t)wide, 0));
	OK(cuStreamSynchronize(gpu.side));
	OK(cuStreamWaitValue64(stream, flag, wide, CU_STREAM_WAIT_VALUE_EQ));
	usleep(DELAY_MS * 1000);
	EXPECT_RESULT(cuStreamQuery(stream), CUDA_ERROR_NOT_READY);
	OK(cuStreamWriteValue64(gpu.side, flag, wide, 0));
	EXPECT_EQ(read_word(flag + WORD, stream), 3);
}

CASE(batch, memory_operations_run_in_order, 0)
{
	CUstreamBatchMemOpParams operations[] = {
		{ .waitValue = { .operation = CU_STREAM_MEM_OP_WAIT_VALUE_32,
				 .value = 5,
				 .flags = CU_STREAM_WAIT_VALUE_GEQ } },
		{ .writeValue = { .operation = CU_STREAM_MEM_OP_WRITE_VALUE_32, .value = 9 } },
	};
	CUdeviceptr flag, word;
	CUstream stream;

	open_device(0);
	stream = new_stream(CU_STREAM_NON_BLOCKING);
	operations[0].waitValue.address = flag = new_word(0);
	operations[1].writeValue.address = word = new_word(0);
	OK(cuStreamBatchMemOp(stream, 2, operations, 0));
	EXPECT_EQ(read_word(word, gpu.side), 0);
	OK(cuStreamWriteValue32(gpu.side, flag, 6, 0));
	EXPECT_EQ(read_word(word, stream), 9);

	operations[0].operation = 99;
	EXPECT_RESULT(cuStreamBatchMemOp(stream, 2, operations, 0), CUDA_ERROR_INVALID_VALUE);
	EXPECT_RESULT(cuStreamWriteValue64(stream, word + 1, 0, 0), CUDA_ERROR_INVALID_VALUE);
	expect_usable();
}
