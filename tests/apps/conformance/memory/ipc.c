// SPDX-License-Identifier: MIT
/* Memory and events that two processes share. */
#include "tests/apps/conformance/ipc.h"

static int channel[2];

pid_t start_importer(void (*function)(void))
{
	EXPECT(!pipe(channel));
	return start_child(function);
}

void send_exports(const struct exports *exports)
{
	EXPECT_EQ(write(channel[1], exports, sizeof(*exports)), sizeof(*exports));
}

struct exports receive_exports(void)
{
	struct exports exports;

	close(channel[1]);
	EXPECT_EQ(read(channel[0], &exports, sizeof(exports)), sizeof(exports));
	return exports;
}

static void mix_after_the_event(void)
{
	struct exports exports = receive_exports();
	CUdeviceptr word, again, base;
	CUevent event;
	size_t size;

	open_device(0);
	OK(cuIpcOpenMemHandle(&word, exports.memory, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
	OK(cuIpcOpenMemHandle(&again, exports.memory, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
	EXPECT_EQ(again, word);
	OK(cuMemGetAddressRange(&base, &size, word + 8));
	EXPECT(base == word && size == 2 * MIB);
	OK(cuIpcCloseMemHandle(again));

	OK(cuIpcOpenEventHandle(&event, exports.event));
	OK(cuStreamWaitEvent(gpu.side, event, 0));
	mix(word, 3, gpu.side);
	EXPECT_EQ(read_word(word, gpu.side), mixed(2, 3));
	OK(cuEventQuery(event));
	OK(cuEventDestroy(event));
	OK(cuIpcCloseMemHandle(word));
	EXPECT_RESULT(cuIpcCloseMemHandle(word), CUDA_ERROR_INVALID_VALUE);
}

CASE(ipc, another_process_shares_memory_and_an_event, 0)
{
	pid_t importer = start_importer(mix_after_the_event);
	struct exports exports;
	CUdeviceptr word;
	CUevent event;

	open_device(0);
	NEED(IPC_EVENT_SUPPORTED);
	word = device_alloc(2 * MIB);
	event = new_event(CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING);
	OK(cuIpcGetMemHandle(&exports.memory, word));
	OK(cuIpcGetEventHandle(&exports.event, event));
	for (int i = 0; i < 5; i++)
		delay(gpu.side);
	fill(word, 2, 1, gpu.side);
	OK(cuEventRecord(event, gpu.side));
	send_exports(&exports);
	EXPECT_EQ(wait_child(importer), 0);
	EXPECT_EQ(read_word(word, NULL), mixed(2, 3));
}

CASE(ipc, bad_arguments_are_refused, 0)
{
	struct exports exports = {};
	CUdeviceptr address;

	open_device(0);
	EXPECT_ERROR(
		cuIpcOpenMemHandle(&address, exports.memory, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
	EXPECT_RESULT(cuIpcGetMemHandle(&exports.memory, as_address(&address)),
		      CUDA_ERROR_INVALID_VALUE);
	EXPECT_RESULT(cuIpcGetEventHandle(&exports.event, new_event(0)), CUDA_ERROR_INVALID_HANDLE);
	EXPECT_RESULT(cuIpcCloseMemHandle(device_alloc(MIB)), CUDA_ERROR_INVALID_VALUE);
	expect_usable();
}
