// SPDX-License-Identifier: MIT
/* What kernels print, and the text of their failed assertions. */
#include <sys/mman.h>

#include "graphs.h"

#define LINES 50

/* Returns a descriptor for what @file was. */
static int divert(FILE *file)
{
	int original = dup(fileno(file)), memory = memfd_create("text", 0);

	EXPECT(original >= 0 && dup2(memory, fileno(file)) >= 0);
	close(memory);
	return original;
}

static const char *restore(FILE *file, int original)
{
	static char text[8 * KIB];
	ssize_t length;

	fflush(file);
	length = pread(fileno(file), text, sizeof(text) - 1, 0);
	EXPECT(dup2(original, fileno(file)) >= 0 && length >= 0);
	text[length] = '\0';
	return text;
}

static void say_own_lines(void)
{
	char expected[8 * KIB], *end = expected;
	uint32_t pid = getpid();
	CUfunction say;
	int original;

	open_device(0);
	say = graph_kernel("say");
	original = divert(stdout);
	for (uint32_t i = 0; i < LINES; i++) {
		OK(launch_one(say, gpu.side, (void *[]){ &(uint32_t){ pid * LINES + i } }));
		end += sprintf(end, "kernel %u says 100%% of it\n", pid * LINES + i);
		if (i == LINES / 2)
			delay(gpu.side);
	}
	OK(cuStreamSynchronize(gpu.side));
	EXPECT_BYTES(restore(stdout, original), expected, end - expected + 1);
}

CASE(device_text, printf_reaches_only_its_own_process, 0)
{
	pid_t other = start_child(say_own_lines);

	say_own_lines();
	EXPECT_EQ(wait_child(other), 0);
}

static void fail_an_assertion(void)
{
	const char *text;
	CUresult result;
	int original;

	open_device(0);
	original = divert(stderr);
	result = launch_one(graph_kernel("insist"), NULL, (void *[]){ &(uint32_t){ 1 } })
			 ?: cuCtxSynchronize();
	text = restore(stderr, original);
	EXPECT_RESULT(result, CUDA_ERROR_ASSERT);
	EXPECT(strstr(text, "graph_kernels.cu") && strstr(text, "number == 0"));
	EXPECT_RESULT(cuCtxSynchronize(), CUDA_ERROR_ASSERT);
}

CASE(device_text, assertion_reaches_only_its_own_process, 0)
{
	pid_t failing = start_child(fail_an_assertion);
	int original, status;

	open_device(0);
	original = divert(stderr);
	status = wait_child(failing);
	expect_usable();
	EXPECT(!*restore(stderr, original));
	EXPECT_EQ(status, 0);
}
