// SPDX-License-Identifier: MIT
/* Host functions in a stream. */
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "tests/apps/conformance/conformance.h"

#define STEPS 20

struct call {
	uint32_t *word;
	uint32_t value;
	atomic_int runs;
};

static void CUDA_CB mix_on_host(void *argument)
{
	struct call *call = argument;

	*call->word = mixed(*call->word, call->value);
	call->runs++;
}

/* One word goes back and forth, and the device and the host take turns to change it. */
CASE(callback, runs_once_and_in_order, 0)
{
	struct call calls[STEPS] = {};
	uint32_t *pinned, expected = 0;
	CUdeviceptr word;
	CUstream stream;

	open_device(0);
	stream = new_stream(CU_STREAM_NON_BLOCKING);
	pinned = host_alloc(PINNED, sizeof(*pinned));
	word = new_word(0);
	for (uint32_t i = 0; i < STEPS; i++) {
		calls[i].word = pinned;
		calls[i].value = 100 + i;
		mix(word, i, stream);
		OK(cuMemcpyDtoHAsync(pinned, word, sizeof(*pinned), stream));
		OK(cuLaunchHostFunc(stream, mix_on_host, &calls[i]));
		OK(cuMemcpyHtoDAsync(word, pinned, sizeof(*pinned), stream));
		expected = mixed(mixed(expected, i), calls[i].value);
	}
	EXPECT_EQ(read_word(word, stream), expected);
	OK(cuCtxSynchronize());
	for (int i = 0; i < STEPS; i++)
		EXPECT_EQ(calls[i].runs, 1);
}

CASE(callback, needs_no_further_call, 0)
{
	uint32_t word = 0;
	struct call call = { .word = &word, .value = 7 };

	open_device(0);
	delay(NULL);
	OK(cuLaunchHostFunc(NULL, mix_on_host, &call));
	EVENTUALLY(call.runs);
	EXPECT_EQ(word, 7);
}

static void CUDA_CB check_stream(CUstream stream, CUresult status, void *argument)
{
	EXPECT(stream == gpu.side);
	OK(status);
	mix_on_host(argument);
}

CASE(callback, is_told_its_stream, 0)
{
	uint32_t word = 0;
	struct call call = { .word = &word };

	open_device(0);
	OK(cuStreamAddCallback(gpu.side, check_stream, &call, 0));
	OK(cuStreamSynchronize(gpu.side));
	EXPECT_EQ(call.runs, 1);
}

static atomic_bool entered, may_return;

static void CUDA_CB linger(void *unused)
{
	entered = true;
	EVENTUALLY(may_return);
}

static void start_lingering(CUstream stream)
{
	OK(cuLaunchHostFunc(stream, linger, NULL));
	EVENTUALLY(entered);
}

CASE(callback, holds_up_later_work, 0)
{
	CUdeviceptr word;
	CUstream stream;

	open_device(0);
	stream = new_stream(CU_STREAM_NON_BLOCKING);
	word = new_word(0);
	start_lingering(stream);
	EXPECT_RESULT(cuStreamQuery(stream), CUDA_ERROR_NOT_READY);
	mix(word, 1, stream);
	delay(gpu.side);
	EXPECT_EQ(read_word(word, gpu.side), 0);
	may_return = true;
	EXPECT_EQ(read_word(word, stream), 1);
}

CASE(callback, slow_one_stalls_no_other_stream, VGPU_ONLY)
{
	struct call call = { .value = 3 };
	CUdeviceptr word;

	open_device(0);
	call.word = host_alloc(PINNED, sizeof(*call.word));
	word = new_word(1);
	start_lingering(new_stream(CU_STREAM_NON_BLOCKING));

	mix(word, 2, gpu.side);
	OK(cuMemcpyDtoHAsync(call.word, word, sizeof(*call.word), gpu.side));
	OK(cuLaunchHostFunc(gpu.side, mix_on_host, &call));
	OK(cuMemcpyHtoDAsync(word, call.word, sizeof(*call.word), gpu.side));
	EXPECT_EQ(read_word(word, gpu.side), mixed(mixed(1, 2), 3));
	may_return = true;
	OK(cuCtxSynchronize());
}

static void unprotect(int number, siginfo_t *fault, void *context)
{
	mprotect(fault->si_addr, 1, PROT_READ | PROT_WRITE);
}

static void CUDA_CB write_one(void *byte)
{
	*(char *)byte = 1;
}

/* As for a garbage collector's write barrier, or a crash reporter. */
CASE(callback, its_fault_reaches_the_programs_handler, VGPU_ONLY)
{
	struct sigaction action = { .sa_sigaction = unprotect, .sa_flags = SA_SIGINFO };
	char *page = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	EXPECT(page != MAP_FAILED && !sigaction(SIGSEGV, &action, NULL));
	open_device(0);
	OK(cuLaunchHostFunc(NULL, write_one, page));
	OK(cuCtxSynchronize());
	EXPECT_EQ(*page, 1);
}
