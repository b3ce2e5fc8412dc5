// SPDX-License-Identifier: MIT
/* What libFuzzer or replay.c calls, and what the target calls in place of child.c. */
#include <stdio.h>

#include "in_process.h"
#include "tests/fuzz/child.h"

const bool child_is_a_process = false;

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	/* Nothing could stop a kernel that never ends, and the interpreter has its own target. */
	setenv("VGPU_CPU_DRY_RUN", "sm_80", true);
	setenv("VGPU_CPU_MEMORY", "16", true);
	forbid_sockets();
	if (subject.initialize)
		subject.initialize(argc, argv);
	image_save();
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	image_restore();
	return subject.test_one_input(data, size);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned int seed)
{
	return subject.mutate(data, size, room, seed);
}

void child_run(void (*body)(struct input input), struct input input)
{
	FILE *own_stdout = stdout, *own_stderr = stderr;

	threads_run(body, input);
	/* A worker has others, that lead to its client. */
	if (stdout != own_stdout)
		fclose(stdout);
	if (stderr != own_stderr)
		fclose(stderr);
	stdout = own_stdout;
	stderr = own_stderr;
	unsetenv("CUDA_DEVICE_MAX_CONNECTIONS");
	resources_release();
}
